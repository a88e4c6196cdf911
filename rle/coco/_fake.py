"""The shapes and dtypes of the results of the operators on masks."""

from typing import Any

import torch
from torch import Tensor

from .._fake import register_fake


@register_fake("rle::_coco_encode")
def _encode(masks: Tensor, threshold: Tensor | None) -> tuple[Tensor, Tensor]:
    edges = masks.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int32)
    return edges, masks.new_empty(masks.shape[0] + 1, dtype=torch.int64)


@register_fake("rle::_coco_decode")
def _decode(edges: Tensor, offsets: Tensor, height: int, width: int) -> Tensor:
    return edges.new_empty((offsets.shape[0] - 1, height, width), dtype=torch.bool)


@register_fake("rle::_coco_measure")
def _measure(edges: Tensor, offsets: Tensor, heights: Tensor) -> Tensor:
    return offsets.new_empty((offsets.shape[0] - 1, 5))


@register_fake("rle::_coco_iou")
def _iou(*parts: Any) -> Tensor:
    a_extents: Tensor = parts[2]
    b_extents: Tensor = parts[5]
    return a_extents.new_empty((a_extents.shape[0], b_extents.shape[0]), dtype=torch.float64)


@register_fake("rle::_coco_suppress")
def _suppress(edges: Tensor, offsets: Tensor, extents: Tensor, *_: Any) -> Tensor:
    return edges.new_empty(extents.shape[0], dtype=torch.bool)
