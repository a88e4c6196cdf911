"""The shapes and dtypes of the results of the operators on runs."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .._fake import register_fake, unknown_size


def new_steps(like: Tensor, size: int, wide: bool) -> Tensor:
    return like.new_empty(size, dtype=torch.int64 if wide else torch.int32)


def _entries(x: Tensor, size: int, wide: bool) -> tuple[Tensor, Tensor]:
    return x.new_empty(size), new_steps(x, size, wide)


@register_fake("rle::encode")
@register_fake("rle::encode_sparse")
def _encode(x: Tensor, *_: Any, wide: bool = False, **__: Any) -> tuple[Tensor, Tensor]:
    return _entries(x, unknown_size(), wide)


@register_fake("rle::_encode_fixed")
def _encode_fixed(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, wide, capacity, _check = rest
    return *_entries(x, capacity, wide), x.new_empty((), dtype=torch.int64)


@register_fake("rle::_encode_batch")
def _encode_batch(xs: list[Tensor], *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, wide, stacked = rest
    items = xs[0].shape[0] if stacked else len(xs)
    return *_entries(xs[0], unknown_size(), wide), xs[0].new_empty(items + 1, dtype=torch.int64)


@register_fake("rle::_encode_batch_fixed")
def _encode_batch_fixed(xs: list[Tensor], *rest: Any) -> tuple[Tensor, ...]:
    *_, wide, stacked, capacity, _check = rest
    items = xs[0].shape[0] if stacked else len(xs)
    numbers = (xs[0].new_empty(shape, dtype=torch.int64) for shape in ([items + 1], []))
    return *_entries(xs[0], capacity, wide), *numbers


@register_fake("rle::_encode_ragged")
def _encode_ragged(x: Tensor, starts: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    *_, wide, capacity, _check = rest
    items = x.shape[0] if starts is None else starts.shape[0] - 1
    numbers = (x.new_empty(shape, dtype=torch.int64) for shape in ([items + 1], [], [items]))
    return *_entries(x, unknown_size() if capacity is None else capacity, wide), *numbers


@register_fake("rle::encode_topk")
def _encode_topk(x: Tensor, k: int, *, wide: bool = False) -> tuple[Tensor, Tensor]:
    return _entries(x, k, wide)


@register_fake("rle::decode")
@register_fake("rle::decode_sparse")
@register_fake("rle::_decode")
def _decode(values: Tensor, steps: Tensor, shape: Sequence[int], *_: Any) -> Tensor:
    return values.new_empty(shape)


@register_fake("rle::_decode_flat")
def _decode_flat(values: Tensor, lengths: Tensor) -> Tensor:
    return values.new_empty(unknown_size())


@register_fake("rle::_decode_list")
def _decode_list(
    values: Tensor, steps: Tensor, dims: Sequence[int], ranks: Sequence[int], *_: Any
) -> list[Tensor]:
    ends = accumulate(ranks)
    return [values.new_empty(dims[end - rank : end]) for rank, end in zip(ranks, ends, strict=True)]


@register_fake("rle::_collect")
def _collect(xs: list[Tensor], steps: Tensor, *rest: Any) -> Tensor:
    *_, sparse, _stacked = rest
    sum_dtype = torch.complex128 if xs[0].is_complex() else torch.float64
    return xs[0].new_empty(steps.shape, dtype=xs[0].dtype if sparse else sum_dtype)


@register_fake("rle::_live_steps")
def _live_steps(steps: Tensor, shape: Sequence[int], count: Tensor | None, sparse: bool) -> Tensor:
    return steps.new_empty(steps.shape[0] if count is None else unknown_size(), dtype=torch.int64)


@register_fake("rle::_decode_into")
@register_fake("rle::_patch")
@register_fake("rle::_add")
def _in_place(*_: Any) -> None:
    return None
