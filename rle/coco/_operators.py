"""Declares the operators on masks."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._op import declare, unknown_size
from .._symbolic import holds, known_true

# Masks are discrete, so no result has a derivative.
_declare = functools.partial(declare, derivative=None)


def _new_masks(like: Tensor, count: int) -> tuple[Tensor, Tensor]:
    edges = like.new_empty(unknown_size(), dtype=torch.int32)
    return edges, like.new_empty(count + 1, dtype=torch.int64)


def _paired_count(a: int, b: int) -> int:
    """A number that depends on the data is taken to be the other's, unless that is 1."""
    return b if known_true(a == 1) else a


@_declare("_coco_encode")
def _encode(masks: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _new_masks(masks, masks.shape[0])


@_declare("_coco_crop")
@_declare("_coco_flip")
@_declare("_coco_resize")
@_declare("_coco_affine")
@_declare("_coco_morph")
def _transform(edges: Tensor, offsets: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _new_masks(edges, offsets.shape[0] - 1)


@_declare("_coco_combine")
def _combine(
    edges: Tensor,
    a: Tensor,
    b_edges: Tensor,
    b: Tensor,
    sizes: Any,
    size: Any,
    logic: int,
    pairs: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if pairs is not None:
        return _new_masks(edges, pairs.shape[0])
    return _new_masks(edges, _paired_count(a.shape[0] - 1, b.shape[0] - 1))


@_declare("_coco_merge")
def _merge(edges: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _new_masks(edges, 1)


@_declare("_coco_split")
@_declare("_coco_group")
def _split(edges: Tensor, offsets: Tensor, *_: Any) -> tuple[Tensor, ...]:
    new_edges = edges.new_empty(unknown_size(), dtype=torch.int32)
    new_offsets = offsets.new_empty(unknown_size())
    holds(new_offsets.shape[0] >= 1)
    return new_edges, new_offsets, offsets.new_empty(new_offsets.shape[0] - 1)


@_declare("_coco_paint", capture=True)
def _paint(edges: Tensor, offsets: Tensor, size: Sequence[int], ids: Tensor) -> Tensor:
    return ids.new_empty(size)


@_declare("_coco_roi_align", capture=True)
def _roi_align(*parts: Any) -> Tensor:
    boxes: Tensor = parts[4]
    return boxes.new_empty((boxes.shape[0], *parts[6]))


@_declare("_coco_sample", capture=True)
def _sample(*parts: Any) -> Tensor:
    points: Tensor = parts[5]
    return points.new_empty((parts[2].shape[0], points.shape[1]))


@_declare("_coco_compare", capture=True)
def _compare(*parts: Any) -> Tensor:
    a: Tensor = parts[2]
    rows, columns, (paired, empty) = a.shape[0], parts[5].shape[0], parts[-2:]
    shape = [_paired_count(rows, columns)] if paired else [rows, columns]
    return a.new_empty(shape, dtype=torch.int64 if empty is None else torch.float64)


@_declare("_coco_decode", capture=True)
def _decode(edges: Tensor, offsets: Tensor, height: int, width: int) -> Tensor:
    return edges.new_empty((offsets.shape[0] - 1, height, width), dtype=torch.bool)


@_declare("_coco_measure", capture=True)
def _measure(edges: Tensor, offsets: Tensor, heights: Tensor | None, height: int | None) -> Tensor:
    columns = () if heights is None and height is None else (5,)
    return offsets.new_empty((offsets.shape[0] - 1, *columns))


@_declare("_coco_suppress", capture=True)
def _suppress(edges: Tensor, offsets: Tensor, extents: Tensor, *_: Any) -> Tensor:
    return edges.new_empty(extents.shape[0], dtype=torch.bool)
