"""Which message may come next, and when a step is complete."""

from collections.abc import Mapping
from typing import NamedTuple

from ._message import Flag, Header


class OutOfStep(ValueError):
    """A message was missed or repeated. Nothing has been written.

    Args:
        text: Says which message came, and what was expected.
        repeated: Kept as an attribute. If True, the worker is past this message and can drop it.
            If False, it needs the messages that it missed, or a keyframe.

    Raises:
        TypeError: If it is given other arguments.
    """

    def __init__(self, text: str, repeated: bool = False) -> None:
        super().__init__(text)
        self.repeated = repeated


class Position(NamedTuple):
    """How far a receiver has followed one Sender."""

    last: Header  # Of the last message that it applied.
    has_base: bool  # False while it has only part of a keyframe.
    is_whole: bool  # Whether it holds the weights of `last.step`.

    @property
    def serial(self) -> int:
        """The serial number of the next delta."""
        return self.last.serial + (not self.last.is_keyframe)


def _name(header: Header) -> str:
    kind = "the keyframe of step" if header.is_keyframe else "step"
    rank = f" from rank {header.rank}" if header.ranks > 1 else ""
    return f"message {header.bucket + 1} of {header.buckets} of {kind} {header.step}{rank}"


def missed(header: Header, why: str) -> OutOfStep:
    return OutOfStep(f"a message was missed: got {_name(header)}, but {why}; send a keyframe")


def _repeated(header: Header, at: Position) -> OutOfStep:
    return OutOfStep(
        f"a message was repeated: got {_name(header)}, but the worker is at {_name(at.last)}", True
    )


def _after(at: Position | None, header: Header) -> Position | None:
    completes = bool(header.flags & Flag.COMPLETES)
    if at is None:
        if not header.opens:
            raise missed(header, "the worker has had no keyframe from this Sender")
    elif header.serial < at.serial:
        if header.flags & Flag.COVERED:
            return None
        raise _repeated(header, at)
    elif header.is_keyframe and header.bucket > 0:
        goes_on = at.last.is_keyframe and header.serial == at.serial
        if goes_on and header.bucket <= at.last.bucket:
            raise _repeated(header, at)
        if not goes_on or header.bucket > at.last.bucket + 1:
            raise missed(header, f"the worker is at {_name(at.last)}")
    elif not header.is_keyframe and (header.serial > at.serial or not at.has_base):
        raise missed(header, f"the worker is at {_name(at.last)}")
    if not header.is_keyframe or header.bucket == header.buckets - 1:
        return Position(header, True, completes)
    if at is not None and header.serial == at.serial:  # It overwrites like with like.
        return at._replace(last=header)
    return Position(header, False, False)


class Order(NamedTuple):
    """How far a receiver has followed the Senders of all ranks."""

    positions: Mapping[int, Position] = {}
    alone: bool = False  # Whether it is sharded as one Sender, and follows only that.

    def position(self, header: Header) -> Position | None:
        at = self.positions.get(header.rank)
        return at if at is not None and at.last.stream == header.stream else None

    def after(self, header: Header, alone: bool) -> "Order | None":
        """None if the message is to be dropped. `alone` counts only for a message that opens."""
        at, others = self.position(header), self.positions
        if self.alone and header.rank not in others and not (header.opens and header.is_keyframe):
            raise ValueError(
                f"got {_name(header)}, but a sharded worker takes the messages of its own rank"
            )
        if (position := _after(at, header)) is None:
            return None
        if at is not None:
            alone = self.alone
        elif others and (
            alone
            or self.alone
            or header.rank in others
            or header.ranks != next(iter(others.values())).last.ranks
        ):
            if not header.is_keyframe:
                raise missed(header, "the worker has had no keyframe from this Sender")
            others = {}  # The trainer was restarted, so the other ranks' steps no longer count.
        return Order({**others, header.rank: position}, alone)

    @property
    def step(self) -> int | None:
        """The one step whose weights it holds."""
        steps = {at.last.step if at.is_whole else None for at in self.positions.values()}
        if len(steps) != 1:
            return None
        ranks = 1 if self.alone else next(iter(self.positions.values())).last.ranks
        return steps.pop() if len(self.positions) == ranks else None

    def completes(self, before: "Order") -> bool:
        """A keyframe of the step that it held already counts once all ranks have sent theirs."""
        ends = (at.last.flags == Flag.KEYFRAME | Flag.COMPLETES for at in self.positions.values())
        return self.step is not None and (self.step != before.step or all(ends))
