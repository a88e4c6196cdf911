"""The messages that are staged, and when they make up a step."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ._bands import add_fingerprints
from ._cells import Changes, Sums
from ._message import Header
from ._order import Held, Order
from ._plan import Plan

BucketId = tuple[int, int]  # A rank, and the index among its buckets.


class Known(NamedTuple):
    """The sums of a bucket's cells, as they were last written or verified."""

    run: bytes | None
    plan: Plan
    sums: Sums


class Staged(NamedTuple):
    header: Header
    run: bytes | None
    plan: Plan
    changes: Changes
    signatures: object  # Those of the Placement for whose devices the changes were decoded.
    # What the bucket held when this was staged, and the sums of the elements that it overwrites.
    base: Known | None = None
    overwritten: Sums | None = None

    @property
    def bucket(self) -> BucketId:
        return self.header.rank, self.header.bucket


def _needed(messages: Iterable[Staged]) -> tuple[Staged, ...]:
    """Leaves out what a later keyframe overwrites, and what is of an earlier run."""
    kept: list[Staged] = []
    overwritten = set()
    for staged in reversed(list(messages)):
        if staged.bucket not in overwritten and (not kept or staged.run == kept[0].run):
            kept.append(staged)
        if staged.header.is_keyframe:
            overwritten.add(staged.bucket)
    return tuple(reversed(kept))


class Backlog(NamedTuple):
    ready: tuple[Staged, ...] = ()  # Writing these gives the weights of `complete`.
    complete: Held | None = None
    waiting: Mapping[int, tuple[Staged, ...]] = {}  # By rank, those that come after `ready`.
    # By rank, the message that completed its step before `waiting`, or None if it was midway.
    ends: Mapping[int, Header | None] = {}
    keyframed: frozenset[int] = frozenset()  # The ranks whose keyframe has ended since `complete`.

    def of_bucket(self, header: Header) -> list[Staged]:
        messages = *self.ready, *self.waiting.get(header.rank, ())
        return [x for x in messages if x.bucket == (header.rank, header.bucket)]

    def add(self, staged: Staged) -> "Backlog":
        header = staged.header
        queue = list(self.waiting.get(header.rank, ()))
        if header.is_keyframe and header.bucket == 0:  # It replaces one that was broken off.
            while queue and queue[-1].header.is_keyframe and not queue[-1].header.completes:
                queue.pop()
        ended = {header.rank} if header.is_keyframe and header.completes else set()
        waiting = {**self.waiting, header.rank: (*queue, staged)}
        return self._replace(waiting=waiting, keyframed=self.keyframed | ended)

    def flushed(self, order: Order) -> "Backlog":
        """Makes every message ready, whether or not they make up a step."""
        ready = _needed(x for queue in (self.ready, *self.waiting.values()) for x in queue)
        ends = {rank: at.end for rank, at in order.positions.items()}
        return self._replace(ready=ready, waiting={}, ends=ends)

    def completed_by(self, header: Header, order: Order) -> "Backlog | None":
        """Makes the step of a message that was just added ready, if every rank has completed it."""
        if not header.completes:
            return None
        # A step that was complete already counts again once every rank has sent its keyframe.
        is_again = self.complete is not None and self.complete[:2] == (order.run, header.step)
        ready, waiting, ends = list(self.ready), dict(self.waiting), {}
        for rank in order.ranks:
            queue, end, count = waiting.get(rank, ()), self.ends.get(rank), 0
            for at, staged in enumerate(queue, 1):
                if staged.header.completes and staged.header.step == header.step:
                    end, count = staged.header, at
            if end is None or end.step != header.step or (is_again and rank not in self.keyframed):
                return None
            ready += queue[:count]
            waiting[rank], ends[rank] = queue[count:], end
        shares = [] if len(ends) < header.ranks else [end.fingerprint for end in ends.values()]
        complete = Held(order.run, header.step, add_fingerprints(shares))
        return Backlog(_needed(ready), complete, waiting, ends)

    def is_at(self, held: Held | None, order: Order) -> bool:
        """Whether every rank ends at that step."""
        if held is None or held.run != order.run:
            return False
        return all(end and end.step == held.step for end in map(self.ends.get, order.ranks))
