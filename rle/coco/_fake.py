"""The shapes and dtypes of the results of the operators on masks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _checks
from .._fake import register_fake, unknown_size


def _new_masks(like: Tensor, count: int) -> tuple[Tensor, Tensor]:
    edges = like.new_empty(unknown_size(), dtype=torch.int32)
    return edges, like.new_empty(count + 1, dtype=torch.int64)


def _paired_count(a: int, b: int) -> int:
    """A number that depends on the data is taken to be the other's, unless that is 1."""
    return b if _checks.surely(a == 1) else a


@register_fake("rle::_coco_encode")
@register_fake("rle::_coco_upsample")
def _encode(masks: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _new_masks(masks, masks.shape[0])


@register_fake("rle::_coco_crop")
@register_fake("rle::_coco_flip")
@register_fake("rle::_coco_resize")
@register_fake("rle::_coco_transpose")
@register_fake("rle::_coco_grow")
@register_fake("rle::_coco_clean")
@register_fake("rle::_coco_tidy")
def _transform(edges: Tensor, offsets: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _new_masks(edges, offsets.shape[0] - 1)


@register_fake("rle::_coco_combine")
def _combine(edges: Tensor, a: Tensor, b_edges: Tensor, b: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return _new_masks(edges, _paired_count(a.shape[0] - 1, b.shape[0] - 1))


@register_fake("rle::_coco_merge")
def _merge(edges: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _new_masks(edges, 1)


@register_fake("rle::_coco_split")
@register_fake("rle::_coco_group")
def _split(edges: Tensor, offsets: Tensor, *_: Any) -> tuple[Tensor, ...]:
    new_edges = edges.new_empty(unknown_size(), dtype=torch.int32)
    new_offsets = offsets.new_empty(unknown_size())
    torch._check(new_offsets.shape[0] >= 1)
    return new_edges, new_offsets, offsets.new_empty(new_offsets.shape[0] - 1)


@register_fake("rle::_coco_paint")
def _paint(edges: Tensor, offsets: Tensor, size: Sequence[int], ids: Tensor) -> Tensor:
    return ids.new_empty(size)


@register_fake("rle::_coco_compare")
def _compare(*parts: Any) -> Tensor:
    a: Tensor = parts[2]
    rows, columns, (paired, empty) = a.shape[0], parts[5].shape[0], parts[-2:]
    shape = [_paired_count(rows, columns)] if paired else [rows, columns]
    return a.new_empty(shape, dtype=torch.int64 if empty is None else torch.float64)


@register_fake("rle::_coco_decode")
def _decode(edges: Tensor, offsets: Tensor, height: int, width: int) -> Tensor:
    return edges.new_empty((offsets.shape[0] - 1, height, width), dtype=torch.bool)


@register_fake("rle::_coco_area")
def _area(edges: Tensor, offsets: Tensor) -> Tensor:
    return offsets.new_empty(offsets.shape[0] - 1)


@register_fake("rle::_coco_measure")
def _measure(edges: Tensor, offsets: Tensor, heights: Tensor | None, height: int = 0) -> Tensor:
    return offsets.new_empty((offsets.shape[0] - 1, 5))


@register_fake("rle::_coco_iou")
def _iou(*parts: Any) -> Tensor:
    a_extents: Tensor = parts[2]
    b_extents: Tensor = parts[5]
    return a_extents.new_empty((a_extents.shape[0], b_extents.shape[0]), dtype=torch.float64)


@register_fake("rle::_coco_suppress")
@register_fake("rle::_coco_suppress_groups")
def _suppress(edges: Tensor, offsets: Tensor, extents: Tensor, *_: Any) -> Tensor:
    return edges.new_empty(extents.shape[0], dtype=torch.bool)
