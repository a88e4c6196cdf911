"""Batches whose items are padded to one number of runs."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from .. import _bits, _checks
from .._dispatch import call_detached, call_op
from .._jit_trace import refuse_trace
from .._symbolic import as_size, require, same_sizes
from .._typing import ArrayLike
from ._encoding import Encoding

_ops = torch.ops.rle


def _longest(sizes: Tensor) -> int:
    """Waits for the device. The zero serves a batch without items, and one with faults."""
    refuse_trace("the size of a padded batch without size=")
    return as_size(torch.nn.functional.pad(sizes, (0, 1)).max().item())


def decode_padded(
    values: ArrayLike, lengths: ArrayLike, size: int | None = None, *, check: bool = True
) -> Tensor:
    """Repeats the values of each item of a batch, and pads the items to one size with zeros.

    Args:
        values: An array of shape (B, N, ...).
        lengths: How often each value repeats, as integers of shape (B, N). Padding has 0.
        size: The size of the result in dim 1. By default it is that of the longest item, and the
            call waits for the device to learn it.
        check: If False, the lengths are not validated, and an item that is longer than `size` is
            cut off. With a `size`, the call then never waits for the device.

    Returns:
        A contiguous tensor of shape (B, size, ...). Gradients flow to `values`.

    Raises:
        ValueError: If the shapes or devices differ, a length is negative, or an item is longer than
            `size`.

    Examples:
        >>> values, lengths = torch.tensor([[7, 8], [9, 5]]), torch.tensor([[2, 1], [1, 0]])
        >>> rle.decode_padded(values, lengths).tolist()
        [[7, 7, 8], [9, 0, 0]]
    """
    values, lengths = _checks.source(values, "values"), _checks.integers(lengths, "lengths")
    if lengths.dim() != 2 or not same_sizes(values.shape[:2], lengths.shape):
        raise ValueError(
            "values must have a shape (B, N, ...) and lengths (B, N), "
            f"but they have {tuple(values.shape)} and {tuple(lengths.shape)}"
        )
    if lengths.device != values.device:
        raise ValueError(
            f"lengths must be on the device of values, {values.device}, but is on {lengths.device}"
        )
    items, runs = lengths.shape
    size = _longest(lengths.long().sum(1)) if size is None else _checks.whole_number(size, "size")
    if not check and lengths.itemsize == 8:  # A sum that overflows would spoil the later items.
        lengths = lengths.long().clamp(max=size)
    offsets = torch.arange(items + 1, device=values.device) * runs
    parts = _bits.flatten(lengths), None, offsets, [size], True, False, None, check
    bounds = call_detached(_ops._bounds.default, *parts)
    frames: Tensor = call_op(
        _ops._spread.default, _bits.flatten(values, 1), bounds, 0, items * size
    )
    return frames.view(items, size, *values.shape[2:])


def _holds(dtype: torch.dtype, number: Any) -> bool:
    """Whether the dtype has the number, or for floats one that it rounds to."""
    if dtype.is_complex or number.imag != 0 or dtype == torch.float4_e2m1fn_x2:
        return dtype.is_complex
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        if math.isinf(number.real):  # Most floats of one byte have no infinity.
            return dtype.itemsize > 1 or dtype == torch.float8_e5m2
        return math.isnan(number.real) or bool(limits.min <= number.real <= limits.max)
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return bool(low <= number.real <= high and number.real == int(number.real))


def _filler(values: Tensor, fill_value: Any) -> Tensor:
    """One slice of the fill value, to follow `values` along dim 0."""
    if not isinstance(fill_value, numbers.Number):
        raise TypeError(f"fill_value must be a number, but got {type(fill_value).__name__}")
    number: Any = fill_value
    if not _holds(dtype := values.dtype, number):
        raise ValueError(f"fill_value must be a value of {dtype}, but got {number}")
    return torch.full((1, *values.shape[1:]), number, dtype=dtype, device=values.device)


def to_padded(
    batch: Encoding, offsets: Tensor, fill_value: Any, size: int | None, check: bool
) -> tuple[Tensor, Tensor]:
    size = None if size is None else _checks.whole_number(size, "size")
    if batch._needs(check):
        batch._check()
    counts = offsets[1:] - offsets[:-1]
    if size is None:
        size = _longest(counts)
    elif check:
        require(counts <= size, "size must be at least the number of runs of each item")
    values, places = batch.values.movedim(batch._axis, 0), torch.arange(size, device=batch.device)
    # Entries are numbered from 1, and a number that names none gives zeros.
    entries = offsets[:-1, None] + places + 1
    is_used = (places < counts[:, None]) & (entries <= values.shape[0])
    lengths = call_detached(_ops._gather.default, batch._steps, (entries * is_used).view(-1), 0)
    padding = 0
    if type(fill_value) is not int or fill_value != 0:
        values = _bits.cat([values, _filler(values, fill_value)])
        padding = values.shape[0]
    padded = call_op(_ops._gather.default, values, entries.where(is_used, padding).view(-1), 0)
    return padded.view(*entries.shape, *values.shape[1:]), lengths.view(entries.shape)
