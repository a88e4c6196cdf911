"""Which blob of a message goes where. A bucket's table never changes, so its plan is cached.

Note [Tied in the worker]
Keys that are tied only in the worker each get blobs, perhaps in different messages. The first key
is written. The others must bring the same blobs, which their checksums tell.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._state import _boxes
from . import _cells
from ._bands import pieces_of
from ._message import Flag, Header, Message
from ._placement import Destinations, Placement, SlotId
from ._records import Record, catalog_of


class Cell(NamedTuple):
    """The part of a piece that one destination holds."""

    slot: SlotId
    blob: int
    box: _boxes.Box
    is_whole_piece: bool


def is_sharded_alike(placement: Placement, header: Header, records: Sequence[Record]) -> bool:
    """Whether a worker of DTensors holds just what the Sender of an opening message does."""
    if header.flags & Flag.UNEQUAL:
        return False
    shards = {key: record.shard for record in records for key in record.keys}
    slots = [(shards[name], slot) for name, each in placement.slots.items() for slot in each]
    return any(x.is_dtensor for _, x in slots) and all(shard == x.box for shard, x in slots)


class Plan:
    def __init__(
        self, records: Sequence[Record], placement: Placement, with_replicas: bool
    ) -> None:
        if not catalog_of(records).items() <= placement.catalog.items():
            raise ValueError("message is malformed: its entries are not those of its run")
        self.records = records
        self.cells: list[Cell] = []
        self.names: dict[str, None] = {}  # All that the cells write to, tied ones included.
        # For each blob of a key that is tied only in the worker: the tie, its piece, and its keys.
        self._ties: list[tuple[int, tuple[SlotId, ...], _boxes.Box, tuple[str, ...]]] = []
        self._in_pieces, in_destinations = [], []
        for blob, (record, piece) in enumerate(pieces_of(records)):
            if record.replica and not with_replicas:
                continue
            slots = (slot for key in record.keys for slot in placement.slots.get(key, ()))
            for tied, outer in {slot.tied: slot.box for slot in slots}.items():
                if (box := _boxes.overlap(piece, outer)) is None:
                    continue
                if any(name not in record.keys for name, _ in tied):
                    self._ties.append((blob, tied, piece, record.keys))
                if tied[0][0] in record.keys:
                    self.cells.append(Cell(tied[0], blob, box, box == piece))
                    self.names.update((name, None) for name, _ in tied)
                    self._in_pieces.append(_cells.geometry(box, piece, record.shape))
                    in_destinations.append(_cells.geometry(box, outer, record.shape))
        self.geometry = _cells.joined(in_destinations)
        self._groups: list[_cells.Group] | None = None

    def tensors(self, destinations: Destinations) -> list[Tensor]:
        """The destination of each cell."""
        return [destinations[name][index].tensor for (name, index), _, _, _ in self.cells]

    def stage(self, message: Message, tensors: Sequence[Tensor]) -> _cells.Changes:
        if self._groups is None:
            by_device: dict[torch.device, list[int]] = {}
            for cell, tensor in enumerate(tensors):
                by_device.setdefault(tensor.device, []).append(cell)
            self._groups = [
                _cells.Group(
                    cells,
                    np.array([self.cells[cell].blob for cell in cells], np.int64),
                    _cells.joined(self._in_pieces[cell] for cell in cells),
                )
                for cells in by_device.values()
            ]
        try:
            changes = _cells.stage(message, tensors, self._groups)
            if message.head.header.is_keyframe and not changes.dense.all():
                raise ValueError("a keyframe holds a delta")
        except ValueError as error:
            raise ValueError(f"message is damaged or malformed: {error}") from None
        return changes

    def note_ties(self, ties: "Ties", message: Message) -> "Ties":
        """See Note [Tied in the worker]."""
        header, ties = message.head.header, dict(ties)
        for blob, tied, piece, keys in self._ties:
            checksum, place = int(message.blob_heads[blob, -1]), (header.step, tied, piece)
            sent = ties.get(place, {})
            for (_, is_keyframe), other in sent.items():
                if is_keyframe == header.is_keyframe and other != checksum:
                    raise _differing(tied)
            ties[place] = {**sent, **{(key, header.is_keyframe): checksum for key in keys}}
        return ties


# For a step, a tie and a piece: the checksum of each key's delta, or of its blob in a keyframe.
Ties = Mapping[tuple[int, tuple[SlotId, ...], _boxes.Box], Mapping[tuple[str, bool], int]]


def _differing(tied: Sequence[SlotId]) -> ValueError:
    names = " and ".join(f"worker[{name!r}]" for name in dict(tied))
    return ValueError(
        f"{names} are tied, but the trainer sends them different values or shards: tie them in "
        "both or in neither"
    )


def ties_after(ties: Ties, header: Header) -> Ties:
    """Checks that every tied key was compared in a step that is complete, and forgets that step."""
    for (step, tied, _), sent in ties.items():
        if step == header.step and not dict(tied).keys() <= {key for key, _ in sent}:
            raise _differing(tied)
    return {place: sent for place, sent in ties.items() if place[0] > header.step}
