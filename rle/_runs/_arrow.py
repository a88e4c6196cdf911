"""Value runs to and from Arrow's run-end encoded arrays. pyarrow is imported on first use."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _checks
from .._symbolic import needs_wide
from ._encoding import Encoding, join_items, merge_neighbours

_DTYPES = _checks.INTEGER_DTYPES | {torch.bool, torch.float16, torch.float32, torch.float64}


def to_arrow(runs: Encoding, shape: torch.Size) -> Any:
    import pyarrow as pa

    if runs.dtype not in _DTYPES:
        raise TypeError(
            "Arrow holds bool, integers, float16, float32 and float64, "
            f"but the values are {runs.dtype}"
        )
    if runs._sliced:
        raise ValueError(f"Arrow holds runs of elements, but these are along dim {runs.dim}")
    size = math.prod(shape)
    with torch.no_grad():  # Arrow allows no empty runs, which this leaves out.
        values, lengths = runs._window(0, size)
    ends = lengths.cumsum(0, dtype=torch.int64 if needs_wide(size) else torch.int32)
    return pa.RunEndEncodedArray.from_arrays(ends.cpu().numpy(), values.cpu().numpy())


def _filler(fill_value: Any, kind: Any) -> Any:
    import pyarrow as pa

    number = fill_value.item() if isinstance(fill_value, (Tensor, np.generic)) else fill_value
    if not isinstance(number, (int, float)):
        raise TypeError(f"fill_value must be a real number, but got {type(fill_value).__name__}")
    dtype = np.dtype(kind.to_pandas_dtype())
    if pa.types.is_floating(kind):
        fits = abs(number) <= float(np.finfo(dtype).max) or not abs(number) < math.inf
    else:
        low, high = (
            (0, 1) if pa.types.is_boolean(kind) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        fits = low <= number <= high and number == int(number)
    if not fits:
        raise ValueError(f"fill_value must fit in the array's type, {kind}, but got {fill_value}")
    return pa.array(np.array([number], dtype))[0]


def _read_chunk(chunk: Any, filler: Any) -> tuple[Tensor, Tensor]:
    """A slice of an array shares all runs of the whole, so those outside it are cut off here."""
    first = chunk.find_physical_offset() if len(chunk) > 0 else 0
    count = chunk.find_physical_length() if len(chunk) > 0 else 0
    values, ends = chunk.values.slice(first, count), chunk.run_ends.slice(first, count)
    if values.null_count > 0:
        if filler is None:
            raise ValueError("array has nulls, which a tensor cannot hold: pass fill_value=")
        values = values.fill_null(filler)
    within = np.minimum(ends.to_numpy().astype(np.int64) - chunk.offset, len(chunk))
    copied = values.to_numpy(zero_copy_only=False, writable=True)
    return torch.from_numpy(copied), torch.from_numpy(np.diff(within, prepend=0))


def from_arrow(array: Any, fill_value: Any) -> tuple[Tensor, Tensor, int]:
    """The values, the lengths and the size."""
    import pyarrow as pa

    if not isinstance(array, (pa.Array, pa.ChunkedArray)):
        raise TypeError(f"array must be a pyarrow Array or ChunkedArray, but got {type(array)}")
    if not pa.types.is_run_end_encoded(array.type):
        raise TypeError(
            f"array must be run-end encoded, but has type {array.type}: "
            "use pyarrow.compute.run_end_encode"
        )
    kind = array.type.value_type
    if not (pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise TypeError(f"array must hold bools, integers or floats, but holds {kind}")
    filler = None if fill_value is None else _filler(fill_value, kind)
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    chunks = chunks or [pa.RunEndEncodedArray.from_arrays([], pa.array([], kind), array.type)]
    entries = [_read_chunk(chunk, filler) for chunk in chunks]
    values, lengths = join_items(entries, [*map(len, chunks)], 0, sparse=False)
    return *merge_neighbours(values, lengths, 0, len(array)), len(array)
