"""Which blob of a message is written where.

Note [Tied in the worker]
Keys that are tied only in the worker each get blobs, perhaps in different messages. The first key
is written. The others must bring the same blobs, which their checksums tell.
"""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from .._state._boxes import Box
from .._state._heads import moved
from .._state._local import Entry
from .._subclasses import storage_of
from ._message import Message

_ops = torch.ops.rle


class Tie(NamedTuple):
    """The checksums already applied to a tied weight in this step."""

    key: str
    checksums: Mapping[Box, bytes]


class Writes:
    def __init__(
        self,
        message: Message,
        entries: Mapping[str, Entry],
        first_keys: Mapping[str, str],
        ties: Mapping[str, Tie],
        with_replicas: bool,
    ) -> None:
        self.ties = dict(ties)
        self.keys: list[str] = []
        self._views: list[Tensor] = []
        self._versioned: list[object] = []
        rows, end = [], 0
        for record in message.records:
            begin, end = end, end + len(record.pieces)
            if begin == end or (record.replica and not with_replicas):
                continue
            for key in record.keys:
                self._versioned += entries[key].original, entries[key].tensor
            distinct = {first_keys.get(key, key): key for key in reversed(record.keys)}
            for (row, box), key in product(enumerate(record.pieces, begin), distinct.values()):
                if key not in first_keys or self._is_new(
                    first_keys[key], key, box, message.heads[row, -8:]
                ):
                    self.keys.append(key)
                    self._views.append(entries[key].view(box))
                    rows.append(row)
        self._heads = message.heads[rows]
        self._blobs = self._cut(message, rows)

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
        """Writes every tensor or none, and sets `applied` if it has."""
        if self._views:
            _ops._patch.default(self._views, self._blobs, self._heads, True, True, applied)
        else:
            applied.fill_(True)

    def tell_autograd(self) -> None:
        torch.autograd.graph.increment_version(x for x in self._versioned if isinstance(x, Tensor))
