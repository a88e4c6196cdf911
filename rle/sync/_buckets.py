"""The sender's copy of the weights, in buckets of one message each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _bits, _torch
from .._state import _boxes
from . import _records
from ._bands import Bands, cuts_for
from ._records import Record
from ._trainer import Source

_ALIGNMENT = 64


def _bytes(size: int, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(size, dtype=torch.uint8, device=device)
    # NumPy asks for huge pages, which spares most of the page faults.
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return torch.from_numpy(memory[-memory.ctypes.data % _ALIGNMENT :][:size])


def _copy_all(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Copies and casts. Torch fuses a list only if all of it is alike, so this sorts it first."""
    groups: dict[object, tuple[list[Tensor], list[Tensor]]] = {}
    for target, source in pairs:
        if target.dtype == source.dtype and not (source.is_complex() or source.is_neg()):
            # The fused kernel lacks some dtypes.
            target, source = _bits.as_integers(target), _bits.as_integers(source)
        kind = target.dtype, source.dtype, source.device, target.stride() == source.stride()
        group = groups.setdefault(kind, ([], []))
        group[0].append(target)
        group[1].append(_bits.aligned(source))
    for group in groups.values():
        _torch.copy_each_(*group)


class Piece(NamedTuple):
    source: int  # Its index among the trainer's tensors.
    box: _boxes.Box
    dtype: torch.dtype

    @property
    def nbytes(self) -> int:
        return _boxes.volume(self.box) * self.dtype.itemsize


class Bucket:
    """Pieces whose weights are on one device. Their copies lie side by side in one tensor."""

    def __init__(self, pieces: list[Piece], device: torch.device, offload: bool) -> None:
        self.pieces, self.device = pieces, device
        self._offsets, self.nbytes = [], 0
        for piece in pieces:
            self._offsets.append(self.nbytes)
            self.nbytes += piece.nbytes + -piece.nbytes % _ALIGNMENT
        on_host = offload and device.type != "cpu"
        with torch.inference_mode(False):  # Later steps write to the copy, in any mode.
            if on_host:
                self._memory = torch.empty(
                    self.nbytes, dtype=torch.uint8, device="cpu", pin_memory=True
                )
            else:
                self._memory = _bytes(self.nbytes, device)
            self.copies = self.views(self._memory)

    def views(self, memory: Tensor) -> list[Tensor]:
        return [
            memory[at : at + piece.nbytes].view(piece.dtype).view(_boxes.sizes(piece.box))
            for at, piece in zip(self._offsets, self.pieces, strict=True)
        ]

    def copies_on_device(self) -> list[Tensor]:
        if self._memory.device == self.device:
            return self.copies
        return self.views(self._memory.to(self.device, non_blocking=True))

    def fill(self, weights: Sequence[Tensor]) -> None:
        _copy_all(zip(self.copies, weights, strict=True))

    def describe(self, records: Sequence[Record], lists_all: bool) -> None:
        """Takes the records of the trainer's tensors, followed by those of other ranks."""
        boxes: dict[int, tuple[_boxes.Box, ...]] = {}
        for source, box, _ in self.pieces:
            boxes[source] = (*boxes.get(source, ()), box)
        listed = []
        for at in range(len(records)) if lists_all else boxes:
            has_bands = at in boxes and not records[at].replica
            cuts = cuts_for(records[at].shape) if has_bands else ()
            listed.append(records[at]._replace(pieces=boxes.get(at, ()), cuts=cuts))
        self.table, self.bands = _records.pack(listed), Bands(listed)


def filled_buckets(
    sources: Iterable[Source], bucket_bytes: int, *, is_lazy: bool, offload: bool
) -> list[Bucket]:
    """Copies the weights into buckets, each on one device and in the order of the sources."""
    buckets: list[Bucket] = []
    waiting: dict[torch.device, list[tuple[Piece, Tensor]]] = {}
    room: dict[torch.device, int] = {}

    def close(device: torch.device) -> None:
        pieces, weights = zip(*waiting.pop(device), strict=True)
        buckets.append(Bucket(list(pieces), device, offload))
        buckets[-1].fill(weights)

    for number, (_, entry, dtype) in enumerate(sources):
        device = entry.tensor.device
        limit = min(max(bucket_bytes // dtype.itemsize, 1), _records.MAX_PIECE_ELEMENTS)
        for box in _boxes.split(entry.shard, limit):
            piece, weight = Piece(number, box, dtype), entry.view(box)
            if device in waiting and piece.nbytes > room[device]:
                close(device)
            if is_lazy:
                _copy_all([(copy := _bits.empty(weight.shape, dtype, device), weight)])
                weight = copy
            room[device] = (room[device] if device in waiting else bucket_bytes) - piece.nbytes
            waiting.setdefault(device, []).append((piece, weight))
    for device in list(waiting):
        close(device)
    return buckets


def snapshots(
    buckets: Sequence[Bucket], sources: Iterable[Source], *, is_lazy: bool
) -> Iterator[tuple[int, list[Tensor]]]:
    """Reads each weight once. Yields each bucket's index, and its present weights in scratch."""
    homes: dict[int, list[tuple[int, int]]] = {}
    sizes: dict[torch.device, int] = {}
    for index, bucket in enumerate(buckets):
        sizes[bucket.device] = max(sizes.get(bucket.device, 0), bucket.nbytes)
        for place, piece in enumerate(bucket.pieces):
            homes.setdefault(piece.source, []).append((index, place))
    scratch = {at: _bytes(size, at) for at, size in sizes.items()}
    views: dict[torch.device, list[Tensor]] = {}
    pairs: list[tuple[Tensor, Tensor]] = []
    yield from ((index, []) for index, bucket in enumerate(buckets) if not bucket.pieces)
    for number, source in enumerate(sources):
        for index, place in homes.get(number, ()):
            bucket = buckets[index]
            if place == 0:
                views[bucket.device] = bucket.views(scratch[bucket.device])
            pairs.append((views[bucket.device][place], source.entry.view(bucket.pieces[place].box)))
            is_full = place == len(bucket.pieces) - 1
            if is_lazy or is_full:
                _copy_all(pairs)
                pairs.clear()
            if is_full:
                yield index, views[bucket.device]
