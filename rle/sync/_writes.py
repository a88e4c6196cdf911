"""Which blob of a message is written where.

Note [Tied in the worker]
Keys that are tied only in the worker each get blobs, perhaps in different messages. The first key
is written. The others must bring the same blobs, which their checksums tell.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._blobs._deltas._heads import moved
from .._subclasses import storage_of
from ._boxes import Box
from ._message import Message
from ._worker import Worker

_ops = torch.ops.rle


class Tie(NamedTuple):
    """What tied weights have been given since the first bucket."""

    key: str
    checksums: Mapping[Box, bytes]


class Writes:
    def __init__(
        self, worker: Worker, message: Message, ties: Mapping[str, Tie], with_replicas: bool
    ) -> None:
        self.ties = dict(ties)
        self._keys: list[str] = []
        self._views: list[Tensor] = []
        rows, row = [], 0
        for record in message.records:
            keys = {worker.first[key]: key for key in reversed(record.keys)}
            for box in record.pieces:
                for first, key in keys.items() if with_replicas or not record.replica else ():
                    checksum = message.heads[row, -8:] if first in worker.tied else None
                    if checksum is None or self._is_new(first, key, box, checksum):
                        self._keys.append(key)
                        self._views.append(worker.entries[key].view(box))
                        rows.append(row)
                row += 1
        self._heads = message.heads[rows]
        self._blobs = self._cut(message, rows)
        written = {worker.first[key] for key in self._keys}
        entries = (x for key, x in worker.entries.items() if worker.first[key] in written)
        self._versioned = [x for entry in entries for x in (entry.given, entry.tensor)]

    def _is_new(self, first: str, key: str, box: Box, last_word: Tensor) -> bool:
        """See Note [Tied in the worker]."""
        tie, checksum = self.ties.get(first, Tie(key, {})), last_word.numpy().tobytes()
        if tie.key == key:
            self.ties[first] = Tie(key, {**tie.checksums, box: checksum})
        elif tie.checksums.get(box) != checksum:
            raise ValueError(
                f"worker[{tie.key!r}] and worker[{key!r}] are tied, but the trainer sends them "
                "different values or changes: tie them in both or in neither"
            )
        return tie.key == key

    def _cut(self, message: Message, rows: list[int]) -> list[Tensor]:
        data, borders = message.data, message.borders
        if storage_of(data) in {storage_of(view) for view in self._views}:
            data = data.clone()
        copies = {device: moved(data, device) for device in {view.device for view in self._views}}
        pairs = zip(self._views, rows, strict=True)
        return [copies[view.device][borders[row] : borders[row + 1]] for view, row in pairs]

    def carry_out(self, applied: Tensor) -> None:
        """All or none, which `applied` tells."""
        if self._views:
            _ops._patch_all.default(self._views, self._blobs, self._heads, applied)
        else:
            applied.fill_(True)

    def tell_autograd(self) -> None:
        torch.autograd.graph.increment_version(x for x in self._versioned if isinstance(x, Tensor))

    def refused_key(self) -> str | None:
        """The first whose delta fails."""
        for key, view, blob in zip(self._keys, self._views, self._blobs, strict=True):
            try:
                _ops._check_delta.default(view, blob)
            except ValueError:
                return key
        return None
