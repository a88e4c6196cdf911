"""Declares the operators that work by the bounds of runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._op import Arguments, declare, unknown_size
from . import _segment_derivatives as sliced
from ._encoding import BORDERS, REDUCTIONS, resized
from ._operators import (
    NO_DERIVATIVE_IN_PLACE,
    is_unchecked,
    is_unchecked_and_fixed,
    new_numbers,
    new_steps,
)


def _needs_no_table(arguments: Arguments) -> bool:
    """Whether the call is unchecked and its items have one size, so that it uploads no table."""
    return is_unchecked(arguments) and len(arguments["sizes"]) <= 1


def _slices(x: Tensor, dim: int, count: int) -> Tensor:
    return x.new_empty(resized(x.shape, dim, count))


def _items(offsets: Tensor | None) -> int:
    return 1 if offsets is None else offsets.shape[0] - 1


@declare("encode_slices", derivative=partial(sliced.of_encode, sparse=False), jit_trace=True)
@declare("encode_sparse_slices", derivative=partial(sliced.of_encode, sparse=True), jit_trace=True)
def _encode(x: Tensor, dim: int, *_: Any, wide: bool = False, **__: Any) -> tuple[Tensor, ...]:
    count = unknown_size()
    return _slices(x, dim, count), new_steps(x, count, wide)


@declare("decode_slices", derivative=sliced.of_decode, jit_trace=True)
@declare("decode_sparse_slices", derivative=sliced.of_decode)
@declare("_spread", derivative=sliced.of_spread, capture=True, jit_trace=True)
def _spread(values: Tensor, steps: Tensor, dim: int, size: int | None = None, *_: Any) -> Tensor:
    return _slices(values, dim, unknown_size() if size is None else size)


@declare("_spread_into", derivative=NO_DERIVATIVE_IN_PLACE, capture=True, jit_trace=True)
def _spread_into(*_: Any) -> None:
    return None


@declare("_gather", derivative=sliced.of_gather, capture=True, jit_trace=True)
def _gather(values: Tensor, numbers: Tensor, dim: int) -> Tensor:
    return _slices(values, dim, numbers.shape[0])


@declare("_reduce", derivative=sliced.of_reduce, capture=True, jit_trace=True)
def _reduce(y: Tensor, bounds: Tensor, dim: int, op: int) -> Tensor:
    promotes = REDUCTIONS[op] == "sum" and not (y.is_floating_point() or y.is_complex())
    shape = resized(y.shape, dim, bounds.shape[1])
    return y.new_empty(shape, dtype=torch.int64 if promotes else y.dtype)


@declare(
    "_reduce_entries", derivative=sliced.of_reduce_entries, capture=is_unchecked, jit_trace=True
)
def _reduce_entries(
    y: Tensor, steps: Tensor, count: Tensor | None, dim: int, op: int, *_: Any
) -> Tensor:
    return _reduce(y, steps[None], dim, op)


@declare("_bounds", derivative=None, capture=_needs_no_table, jit_trace=True)
def _bounds(steps: Tensor, *_: Any) -> Tensor:
    return new_numbers(steps, 2, steps.shape[0])


@declare("_borders", derivative=None, jit_trace=True)
def _borders(steps: Tensor, count: Tensor | None, *rest: Any) -> Tensor:
    *_, sparse, border = rest
    is_boundaries = BORDERS[border] == "boundaries"
    size = unknown_size() if sparse or count is not None else steps.shape[0] + int(is_boundaries)
    return steps.new_empty(size) if is_boundaries else new_numbers(steps, size)


@declare("_label", derivative=None, capture=_needs_no_table, jit_trace=True)
def _label(
    lengths: Tensor, count: Tensor | None, offsets: Tensor | None, sizes: Sequence[int], *_: Any
) -> Tensor:
    return new_numbers(lengths, sizes[0] * _items(offsets) if len(sizes) == 1 else sum(sizes))


@declare("_find", derivative=None, capture=is_unchecked, jit_trace=True)
def _find(steps: Tensor, *rest: Any) -> Tensor:
    *_, index, _check = rest
    return new_numbers(steps, index.shape[0])


@declare("_window", derivative=sliced.of_gather, jit_trace=True)
def _window(values: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, dim, _sparse, _begin, _end, wide = rest
    count = unknown_size()
    return _slices(values, dim, count), new_steps(values, count, wide), new_numbers(values, count)


@declare("_cut", derivative=None, jit_trace=True)
def _cut(a: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    count = unknown_size()
    return new_steps(a, count, wide=rest[-1]), new_numbers(a, count), new_numbers(a, count)


@declare("_merge", derivative=sliced.of_merge, jit_trace=True)
def _merge(values: Tensor, lengths: Tensor, dim: int, size: int, wide: bool) -> tuple[Tensor, ...]:
    count = unknown_size()
    return _slices(values, dim, count), new_steps(values, count, wide), new_numbers(values, count)


@declare(
    "_select",
    derivative=sliced.of_gather,
    capture=lambda arguments: _needs_no_table(arguments) and is_unchecked_and_fixed(arguments),
)
def _select(values: Tensor, lengths: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    _count, offsets, _sizes, dim, _keep, capacity, _check = rest
    count, items = unknown_size() if capacity is None else capacity, _items(offsets)
    numbers = (new_numbers(values, *shape) for shape in ([count], [items + 1], [], [items]))
    return _slices(values, dim, count), lengths.new_empty(count), *numbers
