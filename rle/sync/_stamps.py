"""Tells autograd of the receiver's writes, and tells the receiver of anyone else's."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ._placement import Destination, Destinations
from ._run import count_writes


def _stamp(destination: Destination) -> tuple[int, int]:
    return destination.tensor.untyped_storage().data_ptr(), count_writes(destination.original)


class Stamps:
    """The version counters of what the earlier messages of a step have written.

    A difference only makes the receiver read those weights again, so a false alarm does no harm.
    """

    def __init__(self) -> None:
        self._versions: dict[int, int] = {}  # By storage, because views share their counter.
        self._differed = False

    def differ(self, destinations: Destinations, names: Iterable[str]) -> bool:
        stamps = (_stamp(x) for name in names for x in destinations[name] if x.tensor.numel())
        return self._differed or any(self._versions.get(at, -1) != count for at, count in stamps)

    def bump(self, written: Destinations, completes: bool) -> None:
        destinations = [x for each in written.values() for x in each]
        if self._versions and not completes:
            stamps = map(_stamp, destinations)
            self._differed |= any(self._versions.get(at, count) != count for at, count in stamps)
        tensors = {id(x): x for pair in destinations for x in pair if isinstance(x, Tensor)}
        torch.autograd.graph.increment_version(list(tensors.values()))
        if completes:
            self._versions, self._differed = {}, False
        else:
            self._versions.update(map(_stamp, destinations))
