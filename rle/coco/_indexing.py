"""Which masks an index picks, and their edges. See Note [Edges] in csrc/core/coco/edges.h."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runs._decode import decode
from .._symbolic import holds, require
from .._uploads import uploaded
from . import _arguments


def _out_of_range(index: int, count: int) -> IndexError:
    return IndexError(f"index {index} is out of range for {count} masks")


def _is_int(index: object) -> bool:
    return isinstance(index, (int, np.integer)) and not isinstance(index, bool)


def alone(index: Any) -> Any:
    """The index in a tuple of one, such as `torch.where` gives."""
    return index[0] if isinstance(index, tuple) and len(index) == 1 else index


def stretch(index: Any, count: int) -> slice | None:
    """The bounds of an int or a unit-step slice, whose masks are contiguous, or else None."""
    if torch.compiler.is_compiling():
        return None
    if _is_int(index):
        if not -count <= int(index) < count:
            raise _out_of_range(index, count)
        first = int(index) % count
        return slice(first, first + 1)
    if isinstance(index, slice):
        start, stop, step = index.indices(count)
        return slice(start, max(start, stop)) if step == 1 else None
    return None


def _wrapped(row: Tensor, count: int) -> Tensor:
    """Indices as int64, with negative ones counted from the end."""
    picked = row.long()
    lowest = -count if row.dtype.is_signed else 0  # The cast makes a huge uint64 negative.
    require(
        (picked >= lowest) & (picked < count),
        "index is out of range for the masks",
        lambda at: _out_of_range(row.tolist()[at], count),
    )
    return torch.where(picked < 0, picked + count, picked)


def positions(index: Any, count: int) -> Tensor:
    """The int64 position of each mask picked. Tensors follow torch's rules, and arrays NumPy's."""
    if isinstance(index, slice):
        if index.step is None or index.step > 0:
            return torch.arange(count, device="cpu")[index]
        start, stop, step = index.indices(count)
        return torch.arange(start, min(start, stop), step, device="cpu")
    if _is_int(index):
        return _wrapped(torch.tensor([index], device="cpu"), count)
    row = None if isinstance(index, tuple) else _arguments.numbers_of(index, "index")
    # An empty list converts to a float tensor, and is a valid index.
    if row is None or row.dim() > 1 or (row.is_floating_point() and row.numel() > 0):
        raise TypeError(
            f"index must be an int, a slice, or a row of ints or bools, but got {index!r}"
        )
    row = row.reshape(-1)
    if isinstance(index, Tensor):
        is_flags = row.dtype in (torch.bool, torch.uint8)
    else:
        is_flags = row.dtype == torch.bool and row.numel() > 0
    if not is_flags:
        return _wrapped(row, count)
    if not holds(row.shape[0] == count):
        raise IndexError(f"index has {len(row)} flags, but there are {count} masks")
    return row.nonzero()[:, 0]


def copy_stretch(edges: Tensor, offsets: Tensor, bounds: slice) -> tuple[Tensor, Tensor]:
    kept = offsets[bounds.start : bounds.stop + 1]
    # Reads the first and last offset with one synchronization. An empty slice has only one.
    first, last = kept[:: max(bounds.stop - bounds.start, 1)].expand(2).tolist()
    return edges[first:last].clone(), kept - first


def gather(edges: Tensor, offsets: Tensor, picked: Tensor) -> tuple[Tensor, Tensor]:
    picked = uploaded(picked, edges.device)
    starts = offsets.index_select(0, picked)
    lengths = offsets.index_select(0, picked + 1) - starts
    ends = lengths.cumsum(0)
    places = decode(starts - ends + lengths, lengths)
    places += torch.arange(places.shape[0], device=edges.device)
    return edges.index_select(0, places), torch.cat((ends.new_zeros(1), ends))


def join(edges: Sequence[Tensor], offsets: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    starts, total = [], 0
    for part_edges, part_offsets in zip(edges, offsets, strict=True):
        starts.append(part_offsets[:-1] + total)
        total += part_edges.shape[0]
    return torch.cat(list(edges)), torch.cat((*starts, offsets[0].new_full((1,), total)))
