"""The sender's copy of the weights, in buckets of one message each."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _bits, _torch
from .._memory import raise_if_out_of_memory
from .._state import _boxes
from .._state._local import Entry
from . import _records
from ._message import MAX_PIECE_ELEMENTS
from ._records import Record


def _empty_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    try:
        return _bits.allocated(
            lambda stored_dtype: torch.empty_like(tensor, dtype=stored_dtype), dtype
        )
    except RuntimeError as error:
        raise_if_out_of_memory(error)
        raise


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copies and casts. Torch fuses a list only if all of it is alike, so this sorts it first."""
    groups: dict[object, tuple[list[Tensor], list[Tensor]]] = {}
    for target, source in zip(targets, sources, strict=True):
        if target.dtype == source.dtype and not (source.is_complex() or source.is_neg()):
            # The fused kernel lacks some dtypes.
            target, source = _bits.as_integers(target), _bits.as_integers(source)
        kind = target.dtype, source.dtype, source.device, target.stride() == source.stride()
        group = groups.setdefault(kind, ([], []))
        group[0].append(target)
        group[1].append(source)
    for group in groups.values():
        _torch.copy_each_(*group)


class Piece(NamedTuple):
    key: str
    box: _boxes.Box
    copy: Tensor


class Bucket:
    def __init__(self, records: Sequence[Record], pieces: list[Piece]) -> None:
        self._records, self._pieces = records, pieces
        self.copies = [piece.copy for piece in pieces]
        self.keys = {piece.key for piece in pieces}

    def views(self, entries: Mapping[str, Entry]) -> list[Tensor]:
        return [entries[key].view(box) for key, box, _ in self._pieces]

    def current_weights(self, entries: Mapping[str, Entry]) -> list[Tensor]:
        """The weights in the dtype and on the device of their copy."""
        weights, targets, sources = [], [], []
        for view, copy in zip(self.views(entries), self.copies, strict=True):
            if (view.dtype, view.device) != (copy.dtype, copy.device):
                sources.append(view)
                targets.append(view := _empty_like(copy, copy.dtype))
            weights.append(view)
        copy_all(targets, sources)
        return weights

    def _table(self, lists_all: bool) -> bytes:
        boxes: dict[str, list[_boxes.Box]] = {}
        for key, box, _ in self._pieces:
            boxes.setdefault(key, []).append(box)
        return _records.pack(
            [
                record._replace(pieces=tuple(boxes.get(record.keys[0], ())))
                for record in self._records
                if lists_all or record.keys[0] in boxes
            ]
        )

    @functools.cached_property
    def table(self) -> bytes:
        return self._table(lists_all=False)

    @functools.cached_property
    def opening_table(self) -> bytes:
        return self._table(lists_all=True)


def _pieces(record: Record, entry: Entry, bucket_bytes: int) -> Iterator[Piece]:
    dtype = getattr(torch, record.dtype)
    limit = min(max(bucket_bytes // dtype.itemsize, 1), MAX_PIECE_ELEMENTS)
    for box in _boxes.split(record.shard, limit):
        yield Piece(record.keys[0], box, _empty_like(entry.view(box), dtype))


def filled_buckets(
    records: Sequence[Record], entries: Mapping[str, Entry], bucket_bytes: int
) -> list[Bucket]:
    """Copies the weights into one bucket or more, each on one device and in the records' order."""
    by_device: dict[torch.device, list[list[Piece]]] = {}
    room: dict[torch.device, int] = {}
    for record in records:
        for piece in _pieces(record, entries[record.keys[0]], bucket_bytes):
            device = piece.copy.device
            if piece.copy.nbytes > room.get(device, 0):
                by_device.setdefault(device, []).append([])
                room[device] = bucket_bytes
            by_device[device][-1].append(piece)
            room[device] -= piece.copy.nbytes
    lists = [pieces for on_device in by_device.values() for pieces in on_device] or [[]]
    buckets = [Bucket(records, pieces) for pieces in lists]
    for bucket in buckets:
        copy_all(bucket.copies, bucket.views(entries))
    return buckets
