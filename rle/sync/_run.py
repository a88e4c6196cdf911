"""What the Senders of all ranks agree on when they are made, and how their steps are matched.

Note [Clock]
`step()` never communicates, because a rank that called it once too often would hang. Instead each
message tells how far training had come, by a count that all ranks share, and a worker compares the
counts of one step. The count is that of optimizer steps. If no optimizer has stepped, it is that of
the in-place operations on the DTensors, which every rank must make alike.
"""

import functools
import os
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _subclasses, _torch
from .._state import _boxes
from .._state._shards import Ranks
from ._records import Record


class Run(NamedTuple):
    id: bytes
    born: int
    rank: int
    ranks: int
    groups: Sequence[Any]  # Gathering in each of these in turn reaches every rank.

    def gather(self, value: object) -> list[Any]:
        values = [value]
        for group in self.groups:
            parts: list[Any] = [None] * dist.get_world_size(group)
            dist.all_gather_object(parts, values, group)
            values = [value for part in parts for value in part]
        return values


def begin(ranks: Ranks, group: Any) -> Run:
    """Takes the first rank's identity for the run. Every rank must call it."""
    groups, rank, count = ranks.groups, ranks.index, ranks.count
    if group is not None:
        groups, rank, count = [group], dist.get_rank(group), dist.get_world_size(group)
        if rank < 0:
            raise ValueError("group does not include this rank")
    # A seed must not give a restarted Sender the same identity.
    run = Run(os.urandom(8), time.time_ns(), rank, count, groups)
    identity, born = run.gather((run.id, run.born))[0]
    return run._replace(id=identity, born=born)


def share_out(run: Run, records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """For ranks that hold different entries, lets the first holder of each shard speak for it.

    Returns this rank's records, and records without elements for all other keys of the run.
    """
    speakers: dict[tuple[str, _boxes.Box], int] = {}
    firsts: dict[str, Record] = {}
    for rank, theirs in enumerate(run.gather(records)):
        for record, key in ((x, key) for x in theirs for key in x.keys):
            if firsts.setdefault(key, record)[1:3] != record[1:3]:
                raise ValueError(f"the ranks of group give {key!r} different dtypes or shapes")
            speakers.setdefault((key, record.shard), rank)
    volumes = dict.fromkeys(firsts, 0)
    for key, shard in speakers:
        volumes[key] += _boxes.volume(shard)
    for key, first in firsts.items():
        if volumes[key] != _boxes.volume(_boxes.whole(first.shape)):
            raise ValueError(f"the shards of {key!r} in group do not make up one whole tensor")
    own = []
    for record in records:
        keys = tuple(key for key in record.keys if speakers[key, record.shard] == run.rank)
        own.append(record._replace(keys=keys or record.keys, replica=not keys))
    own_keys = {key for record in own for key in record.keys}
    return own, [
        Record((key,), first.dtype, first.shape, ((0, 0),) * len(first.shape), True)
        for key, first in firsts.items()
        if key not in own_keys
    ]


def count_writes(tensor: object) -> int:
    """The version counter, or 0 for what has none."""
    if isinstance(tensor, torch.Tensor) and not tensor.is_inference():
        return _torch.version_of(tensor)
    return 0


class Clock:
    """See Note [Clock]."""

    def __init__(self, writes: int, *, has_one_mesh: bool) -> None:
        self._first_writes, self._has_one_mesh = writes, has_one_mesh
        self._updates = 0
        self._recent: dict[int, int] = {}  # The steps of each optimizer since the last reading.
        _running_clocks().add(self)

    def count(self, optimizer: torch.optim.Optimizer) -> None:
        # An optimizer of plain tensors may be one rank's own.
        tensors = (x for group in optimizer.param_groups for x in group["params"])
        if not self._has_one_mesh or any(map(_subclasses.is_dtensor, tensors)):
            self._recent[id(optimizer)] = self._recent.get(id(optimizer), 0) + 1

    def read(self, writes: int) -> int:
        # The stages of a pipeline may have different numbers of optimizers.
        recent, self._recent = self._recent, {}
        self._updates += max(recent.values(), default=0)
        return self._updates or (self._first_writes - writes if self._has_one_mesh else 0)


@functools.cache
def _running_clocks() -> weakref.WeakSet[Clock]:
    clocks = weakref.WeakSet[Clock]()

    def count(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for clock in list(clocks):
            clock.count(optimizer)

    register_optimizer_step_post_hook(_torch.never_inlined(count, "rle counts optimizer steps"))
    return clocks
