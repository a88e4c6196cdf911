"""Which message may come next."""

from collections.abc import Mapping
from typing import NamedTuple

from ._message import Flag, Header


class OutOfStep(ValueError):
    """A message was missed or repeated. Nothing has been written.

    Args:
        text: Says which message came, and what was expected.
        repeated: Kept as an attribute. If True, the worker is past this message and can drop it.
            If False, it needs the messages that it missed, or a keyframe.
    """

    def __init__(self, text: str, repeated: bool = False) -> None:
        super().__init__(text)
        self.repeated = repeated


class Held(NamedTuple):
    """Names the weights of one step."""

    run: bytes | None  # None if only the user has said that the worker holds them.
    step: int
    fingerprint: int = 0  # 0 if it is unknown.


class Position(NamedTuple):
    """How far a receiver has followed one rank."""

    last: Header  # Of the last message that it took.
    has_base: bool  # False while it has only part of a keyframe.
    end: Header | None  # The message that completed the rank's step, or None midway.

    @property
    def serial(self) -> int:
        """The serial number of the next delta."""
        return self.last.serial + (not self.last.is_keyframe)


def missed(header: Header, why: str) -> OutOfStep:
    return OutOfStep(f"a message was missed: got {header}, but {why}; send a keyframe")


def _repeated(header: Header, why: str) -> OutOfStep:
    return OutOfStep(f"a message was repeated: got {header}, but {why}", True)


def _after(at: Position | None, header: Header) -> Position | None:
    end = header if header.completes else None
    if at is not None:
        where = f"the worker is at {at.last}"
        if header.serial < at.serial:
            if header.flags & Flag.COVERED:
                return None
            raise _repeated(header, where)
        if header.is_keyframe and header.bucket > 0:
            goes_on = at.last.is_keyframe and header.serial == at.serial
            if goes_on and header.bucket <= at.last.bucket:
                raise _repeated(header, where)
            if not goes_on or header.bucket > at.last.bucket + 1:
                raise missed(header, where)
        elif not header.is_keyframe and (header.serial > at.serial or not at.has_base):
            raise missed(header, where)
    if not header.is_keyframe or header.bucket == header.buckets - 1:
        return Position(header, True, end)
    if at is not None and header.serial == at.serial:  # It overwrites like with like.
        return at._replace(last=header)
    return Position(header, False, None)


class Order(NamedTuple):
    """How far a receiver has followed the ranks of one run."""

    first: Header | None = None  # The first message that it took from this run.
    start: Held | None = None  # What the worker held before that.
    positions: Mapping[int, Position] = {}
    alone: bool = False  # Whether it is sharded as one rank, and has heard from no other.
    retired: frozenset[bytes] = frozenset()  # The runs that it has left.
    clocks: Mapping[int, Header] = {}  # A message of each step that is not yet complete.

    @property
    def run(self) -> bytes | None:
        return None if self.first is None else self.first.run

    @property
    def ranks(self) -> Mapping[int, Position] | range:
        """The ranks that a step needs."""
        return self.positions if self.alone or self.first is None else range(self.first.ranks)

    def follows(self, header: Header) -> bool:
        if self.first is None or header.run in self.retired:
            return False
        if (header.version, header.ranks) != (self.first.version, self.first.ranks):
            return False
        if header.version == 1:  # Its ranks share no identity.
            at = self.positions.get(header.rank)
            return at is None or at.last.run == header.run
        return header.run == self.first.run

    def after(self, header: Header, held: Held | None) -> "Order | None":
        """Returns None if the message is to be dropped."""
        order = self if self.follows(header) else self._next_run(header, held)
        at = order.positions.get(header.rank)
        if at is None:
            order._check_opens(header)
        if (position := _after(at, header)) is None:
            return None
        other = order.clocks.get(header.step, header)
        if other.clock != header.clock:
            raise drifted(header, other)
        return order._replace(
            positions={**order.positions, header.rank: position},
            alone=order.alone and at is not None,
            clocks={**order.clocks, header.step: other},
        )

    def completed(self, step: int) -> "Order":
        return self._replace(clocks={at: x for at, x in self.clocks.items() if at >= step})

    def _next_run(self, header: Header, held: Held | None) -> "Order":
        if self.first and (header.run in self.retired or header.born < self.first.born):
            raise _repeated(header, "its Sender was made before the one that the worker follows")
        streams = {at.last.run for at in self.positions.values()}
        return Order(header, held, retired=self.retired | streams)

    def _check_opens(self, header: Header) -> None:
        """A rank begins with a keyframe, or with a delta that builds on what the worker held."""
        start = self.start
        if start is None:
            builds_on_start = header.serial == 0 and not self.retired
        elif start.run is None and header.step <= start.step and not header.is_keyframe:
            raise _repeated(header, f"the worker holds step {start.step}")
        else:
            builds_on_start = header.previous == start.step
        if not (header.opens and (header.is_keyframe or builds_on_start)):
            raise missed(header, "the worker has had no keyframe from this Sender")


def drifted(first: Header, second: Header) -> ValueError:
    early, late = sorted((first, second), key=lambda header: abs(header.clock))
    return ValueError(
        f"rank {early.rank} and rank {late.rank} took step {first.step} at different points of "
        f"training: rank {early.rank} has called step() more often. Call it equally often on all "
        "ranks, or give them all the same number with step(number), and then send a keyframe"
    )
