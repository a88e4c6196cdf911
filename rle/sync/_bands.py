"""Sums by which a worker checks weights that no keyframe gave it.

Note [Bands]
A blob holds a checksum of its whole piece, which a worker with a part of that piece cannot compute.
So a delta also has a sum of each piece, and one of the piece up to each cut. Cuts lie where tensor
parallelism splits weights. Sums of parts add up, so a difference of two gives the band in between.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from torch import Tensor

from .._state._boxes import Box
from . import _cells
from ._cells import Sums
from ._records import Record

_LARGE = 2**22  # From this many elements on, further cuts cost a negligible share of a delta.
_SMALL = 2**16  # Up to this many elements, narrow bands cost little time.


def _chunk_cuts(size: int, counts: Sequence[int]) -> set[int]:
    """Where `torch.chunk` cuts."""
    return {-(-size // count) * part for count in counts for part in range(1, count)}


def cuts_for(shape: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    elements, cuts = math.prod(shape), []
    counts = (2, 3, 4, 6, 8, 16) if elements >= _LARGE else (2, 3, 4, 6, 8)
    for dim, size in enumerate(shape[:3]):
        places = _chunk_cuts(size, counts)
        if dim == 0:  # Padded vocabularies, fused projections and heads are cut here.
            places |= _chunk_cuts(size + -size % 64, (8,))
            spacing = 1 << (max(size - 1, 0) // (128 if elements >= _LARGE else 32)).bit_length()
            places.update(range(0, size, spacing))
        elif elements > _SMALL and math.prod(shape[dim:]) < 128:
            break
        cuts.append(tuple(sorted(place for place in places if 0 < place < size)))
    return tuple(cuts)


def _borders(record: Record, piece: Box) -> list[list[int]]:
    """For each dim that has cuts: the piece's start, the cuts within it, and its stop."""
    dims = zip(record.cuts, piece, strict=False)
    return [[start, *(x for x in cuts if start < x < stop), stop] for cuts, (start, stop) in dims]


def folded(sums: Sums) -> Sums:
    """A message has 32 bits for each sum."""
    return sums[..., 0] + sums[..., 1] * np.uint32(0x9E3779B1)


def pieces_of(records: Sequence[Record]) -> Iterator[tuple[Record, Box]]:
    return ((record, piece) for record in records for piece in record.pieces)


def _fingerprint_key(record: Record) -> list[int]:
    """Makes the fingerprint depend on names, dtypes and shapes, and count no replica."""
    texts = (f"{key} {record.dtype} {list(record.shape)}" for key in record.keys)
    digests = (hashlib.sha256(text.encode(errors="surrogatepass")).digest() for text in texts)
    keys = [np.frombuffer(digest, "<u4", 2) | 1 for digest in digests]
    return [0, 0] if record.replica else list(np.sum(keys, 0, np.uint32))


def add_fingerprints(fingerprints: Sequence[int]) -> int:
    halves = np.array(fingerprints, np.uint64).view(np.uint32).reshape(-1, 2)
    return int(halves.sum(0, np.uint32).view(np.uint64)[0])


class Bands:
    """The bands of the pieces of one bucket, on the sender's side."""

    def __init__(self, records: Sequence[Record]) -> None:
        geometries: list[list[int]] = []
        owners: list[int] = []
        spans: list[tuple[int, int]] = []  # For each sum of the message, the bands that it adds up.
        self._totals = []
        for number, (record, piece) in enumerate(pieces_of(records)):
            dims = [(dim, x) for dim, x in enumerate(_borders(record, piece)) if len(x) > 2]
            self._totals.append(len(spans))
            spans.append((len(owners), len(owners) + (len(dims[0][1]) - 1 if dims else 1)))
            bands = [] if dims else [piece]
            for dim, borders in dims:
                first = len(owners) + len(bands)
                spans += ((first, first + count) for count in range(1, len(borders) - 1))
                bands += ((*piece[:dim], pair, *piece[dim + 1 :]) for pair in pairwise(borders))
            geometries += (_cells.geometry(band, piece, record.shape) for band in bands)
            owners += [number] * len(bands)
        self._geometry, self._owners = _cells.joined(geometries), np.array(owners, np.int64)
        self._spans = np.array(spans, np.int64).reshape(-1, 2)
        keys = [_fingerprint_key(record) for record, _ in pieces_of(records)]
        self._keys = np.array(keys, np.uint32).reshape(-1, 2)

    def measure(self, pieces: Sequence[Tensor]) -> tuple[bytes, int]:
        """Returns the sums for a message, and the bucket's share of the fingerprint."""
        update = _cells.Update()
        update.add(pieces, self._geometry, tensor_of_cell=self._owners)
        running = np.zeros((len(self._owners) + 1, 2), np.uint32)
        update.run()[:, 0].cumsum(0, np.uint32, out=running[1:])
        sums = running[self._spans[:, 1]] - running[self._spans[:, 0]]
        fingerprint = (sums[self._totals] * self._keys).sum(0, np.uint32)
        return folded(sums).tobytes(), int(fingerprint.view(np.uint64)[0])


class StatedSums:
    """The sums of one message, on the receiver's side."""

    def __init__(self, records: Sequence[Record], sums: Sums) -> None:
        self._pieces = []
        numbers = iter(sums.tolist())
        try:
            for record, piece in pieces_of(records):
                total, dims = next(numbers), []
                for start, *cuts, stop in _borders(record, piece):
                    dims.append({start: 0, **{cut: next(numbers) for cut in cuts}, stop: total})
                self._pieces.append((piece, total, dims))
        except StopIteration:
            raise ValueError("message is malformed: it has too few sums") from None

    def of(self, blob: int, cell: Box) -> int | None:
        """The folded sum of a part of a blob's piece, or None if that part is no band."""
        piece, total, dims = self._pieces[blob]
        narrowed = [dim for dim, pair in enumerate(cell) if pair != piece[dim]]
        if not narrowed:
            return int(total)
        if len(narrowed) > 1 or (dim := narrowed[0]) >= len(dims):
            return None
        start, stop = (dims[dim].get(place) for place in cell[dim])
        return None if start is None or stop is None else int(stop - start) % 2**32
