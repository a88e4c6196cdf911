"""The shapes and dtypes of the results of the operators that work by the bounds of runs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._fake import register_fake, unknown_size
from ._encoding import REDUCTIONS, resized
from ._fake import new_steps


def _slices(x: Tensor, dim: int, count: int) -> Tensor:
    return x.new_empty(resized(x.shape, dim, count))


def _numbers(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


def _items(offsets: Tensor | None) -> int:
    return 1 if offsets is None else offsets.shape[0] - 1


@register_fake("rle::encode_slices")
@register_fake("rle::encode_sparse_slices")
def _encode(x: Tensor, dim: int, *_: Any, wide: bool = False, **__: Any) -> tuple[Tensor, ...]:
    count = unknown_size()
    return _slices(x, dim, count), new_steps(x, count, wide)


@register_fake("rle::_encode_slices_fixed")
def _encode_fixed(x: Tensor, dim: int, *rest: Any) -> tuple[Tensor, ...]:
    *_, wide, capacity, _check = rest
    return _slices(x, dim, capacity), new_steps(x, capacity, wide), _numbers(x)


@register_fake("rle::decode_slices")
@register_fake("rle::decode_sparse_slices")
@register_fake("rle::_spread")
def _spread(values: Tensor, steps: Tensor, dim: int, size: int | None = None, *_: Any) -> Tensor:
    return _slices(values, dim, unknown_size() if size is None else size)


@register_fake("rle::_spread_into")
def _spread_into(*_: Any) -> None:
    return None


@register_fake("rle::_gather")
def _gather(values: Tensor, numbers: Tensor, dim: int) -> Tensor:
    return _slices(values, dim, numbers.shape[0])


@register_fake("rle::_reduce")
def _reduce(y: Tensor, bounds: Tensor, dim: int, op: int) -> Tensor:
    promotes = REDUCTIONS[op] == "sum" and not (y.is_floating_point() or y.is_complex())
    shape = resized(y.shape, dim, bounds.shape[1])
    return y.new_empty(shape, dtype=torch.int64 if promotes else y.dtype)


@register_fake("rle::_bounds")
def _bounds(steps: Tensor, *_: Any) -> Tensor:
    return _numbers(steps, 2, steps.shape[0])


@register_fake("rle::_borders")
def _borders(lengths: Tensor, count: Tensor | None, *_: Any) -> Tensor:
    return _numbers(lengths, lengths.shape[0] if count is None else unknown_size())


@register_fake("rle::_boundaries")
def _boundaries(lengths: Tensor, count: Tensor | None, *_: Any) -> Tensor:
    return lengths.new_empty(lengths.shape[0] + 1 if count is None else unknown_size())


@register_fake("rle::_label")
def _label(
    lengths: Tensor, count: Tensor | None, offsets: Tensor | None, sizes: Sequence[int], *_: Any
) -> Tensor:
    return _numbers(lengths, sizes[0] * _items(offsets) if len(sizes) == 1 else sum(sizes))


@register_fake("rle::_find")
def _find(steps: Tensor, *rest: Any) -> Tensor:
    *_, index, _check = rest
    return _numbers(steps, index.shape[0])


@register_fake("rle::_window")
def _window(values: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, dim, _sparse, _begin, _end, wide = rest
    count = unknown_size()
    return _slices(values, dim, count), new_steps(values, count, wide), _numbers(values, count)


@register_fake("rle::_cut")
def _cut(a: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    count = unknown_size()
    return new_steps(a, count, wide=rest[-1]), _numbers(a, count), _numbers(a, count)


@register_fake("rle::_merge")
def _merge(values: Tensor, lengths: Tensor, dim: int, size: int, wide: bool) -> tuple[Tensor, ...]:
    count = unknown_size()
    return _slices(values, dim, count), new_steps(values, count, wide), _numbers(values, count)


@register_fake("rle::_select")
def _select(values: Tensor, lengths: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    _count, offsets, _sizes, dim, _keep, capacity, _check = rest
    count, items = unknown_size() if capacity is None else capacity, _items(offsets)
    numbers = (_numbers(values, *shape) for shape in ([count], [items + 1], [], [items]))
    return _slices(values, dim, count), lengths.new_empty(count), *numbers
