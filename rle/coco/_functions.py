"""The functions of `pycocotools.mask`, for tensors."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from .. import _checks, _native
from .._dispatch import call_detached
from .._memory import reports_out_of_memory
from .._symbolic import require
from .._typing import ArrayLike, Device
from .._uploads import uploaded
from . import _arguments
from ._masks import Encoded, Masks
from ._store import MAX_BYTES
from ._typing import Boxes, Numbers, RleDict

_ops = torch.ops.rle


def _like_input(result: Tensor, encoded: Encoded) -> Tensor:
    return result[0] if isinstance(encoded, Mapping) else result


def encode(
    masks: ArrayLike,
    *,
    threshold: float | Tensor | None = None,
    size: Sequence[int] | None = None,
    boxes: Boxes | None = None,
    window: Sequence[float] | ArrayLike | None = None,
) -> list[RleDict] | RleDict:
    """Encodes dense masks as COCO's dicts.

    Args:
        masks: An array of shape (N, H, W), (N, 1, H, W) or (H, W), of any real dtype and strides.
            Without a `threshold`, foreground is `!= 0`, and floats must be whole numbers from 0 on.
        threshold: A number or 0-dim tensor. Foreground is then `> threshold`, which excludes NaN.
            As in torch, it is rounded to a floating dtype, or for float8 to float32. Integers
            compare exactly.
        size: First resizes to this height and width, without making the resized logits. That equals
            `interpolate(mode="bilinear", align_corners=False)` in float32 on the CPU, to rounding.
            It needs a `threshold`, which is then compared in float32.
        boxes: x1, y1, x2 and y2 for each mask, in pixels of the result. Only pixels with
            `x1 <= column < x2` and `y1 <= row < y2` are kept. These are corners, and not the widths
            and heights that `bbox` gives. They only cut: `Masks.from_rois` pastes masks into boxes.
        window: The top, left, height and width of the part of the logits that is resized to `size`,
            in pixels of the logits. They may be fractional. This removes padding and letterboxes.

    Returns:
        A list with a dict for each mask, or one dict for (H, W).
        `Masks.from_dense(masks).to_dicts()` always gives a list.

    Raises:
        ValueError: If `masks` or `boxes` has another shape, a mask has 2³² pixels or more,
            a pixel is negative, fractional or NaN in a float mask without a `threshold`,
            `threshold` is NaN, `size` has no `threshold` or no pixels to take from, a box has
            `x2 < x1` or `y2 < y1`, or `window` has no `size`, is empty or leaves the logits.

    Examples:
        >>> rle.coco.encode(torch.tensor([[-1.5, 0.2], [0.7, 3.0]]), threshold=0.5)
        {'size': [2, 2], 'counts': '1110'}
    """
    dense = _checks.source(masks, "masks")
    rles = Masks.from_dense(dense, threshold, size=size, boxes=boxes, window=window).to_dicts()
    return rles[0] if dense.dim() == 2 else rles


def decode(rles: Encoded, *, device: Device | None = None, max_bytes: int = MAX_BYTES) -> Tensor:
    """Decodes masks.

    Args:
        rles: Masks of one size.
        device: Where to make the result. By default that is the device of the `Masks`, or for dicts
            the CPU.
        max_bytes: The largest result to allocate, 16 GiB by default. A short string can describe
            gigabytes.

    Returns:
        A contiguous bool tensor of shape (N, H, W), or (H, W) for one dict.

    Raises:
        ValueError: If a dict is malformed, the masks differ in size, or the result would exceed
            `max_bytes`.

    Examples:
        >>> rle.coco.decode({"size": [2, 2], "counts": [1, 3]}).tolist()
        [[False, True], [True, True]]
    """
    masks = Masks._read(rles, "rles")
    masks._decoded_size("rles", max_bytes)
    placed = masks if device is None else masks.to(device)
    return _like_input(placed.to_dense(max_bytes=max_bytes), rles)


@reports_out_of_memory
def area(m: Encoded) -> Tensor:
    """Counts the foreground pixels of each mask.

    Args:
        m: The masks, which may differ in size.

    Returns:
        An int64 tensor of shape (N,), or 0-dim for one dict.

    Examples:
        >>> rle.coco.area([{"size": [2, 2], "counts": "13"}]).tolist()
        [3]
    """
    batch = Masks._masks_or_dicts(m, "m")
    if not isinstance(batch, Masks):
        return _like_input(torch.from_numpy(np.asarray(_native.mask_area(batch, "m"), np.int64)), m)
    return batch.area()


@reports_out_of_memory
def bbox(m: Encoded, format: Literal["xywh", "xyxy"] = "xywh") -> Tensor:
    """Finds the bounding box of each mask.

    Args:
        m: The masks, which may differ in size.
        format: `"xywh"` for x, y, width and height, or `"xyxy"` for the corners x1, y1, x2 and y2.
            The second corner lies just outside the mask.

    Returns:
        A float64 tensor of shape (N, 4), or (4,) for one dict. An empty mask has zeros.

    Examples:
        >>> rle.coco.bbox([{"size": [2, 3], "counts": [3, 1, 1, 1]}]).tolist()
        [[1.0, 1.0, 2.0, 1.0]]
    """
    batch = Masks._masks_or_dicts(m, "m")
    if isinstance(batch, Masks):
        return batch.bbox(format)
    boxes = _native.mask_bbox(batch, "m")
    if _arguments.has_corners(format):
        boxes[:, 2:] += boxes[:, :2]
    return _like_input(torch.from_numpy(boxes), m)


@reports_out_of_memory
def _compare(
    a: Encoded, b: Encoded, iscrowd: Numbers | None, paired: bool, empty: float | None
) -> Tensor:
    """The IoUs, or without `empty` the shared pixels."""
    rows, columns = Masks._read(a, "a"), Masks._read(b, "b")
    if paired:
        if (reason := rows._size_mismatch(columns)) is not None:
            raise ValueError(reason)
    else:
        a_size, b_size = rows._common_size("a"), columns._common_size("b")
        if a_size != b_size and len(rows) > 0 and len(columns) > 0:
            raise ValueError(
                f"a and b must have one size, but mask 0 of a has {list(a_size)} "
                f"and mask 0 of b has {list(b_size)}"
            )
    if rows.device != columns.device:
        if not isinstance(a, Masks) and rows.device.type == "cpu":
            rows = rows._uploaded(columns.device)
        elif not isinstance(b, Masks) and columns.device.type == "cpu":
            columns = columns._uploaded(rows.device)
        else:
            raise ValueError(
                f"b must be on the device of a, {rows.device}, but is on {columns.device}"
            )
    crowds = None
    if iscrowd is not None:
        crowds = _arguments.one_per_mask(iscrowd, "iscrowd", columns._count(), "b")
        crowds = uploaded(crowds.bool(), rows.device).contiguous()
    parts = *rows._measured(), *columns._measured(), crowds, bool(paired), empty
    results: Tensor = call_detached(_ops._coco_compare.default, *parts)
    return results


def iou(
    a: Encoded,
    b: Encoded,
    iscrowd: Numbers | None = None,
    *,
    paired: bool = False,
    empty: float = 0.0,
) -> Tensor:
    """Computes the intersection over union of each pair of masks.

    Args:
        a: N masks of one size.
        b: M masks of that size. If one argument is dicts, it goes to the device of the other.
        iscrowd: A flag for each mask of `b`. Where it is set, the intersection is divided by the
            area of the mask of `a`, and not by the union.
        paired: Compares only mask `i` of `a` with mask `i` of `b`. A batch of one serves for all,
            and only the two of a pair need one size.
        empty: The IoU of two empty masks. Video benchmarks want 1.

    Returns:
        A float64 tensor of shape (N, M), or (N,) if `paired`.

    Raises:
        ValueError: If a dict is malformed, the masks differ in size or device, `iscrowd` does
            not have M entries, or `paired` masks differ in number.

    Examples:
        >>> a, b = rle.coco.encode(torch.tensor([[[1, 1, 0, 0]], [[0, 1, 1, 1]]]))
        >>> rle.coco.iou([a], [b, b], iscrowd=[False, True]).tolist()
        [[0.25, 0.5]]
    """
    if not isinstance(empty, float):
        empty = float(_arguments.number(empty, "empty"))
    return _compare(a, b, iscrowd, paired, empty)


def intersection(a: Encoded, b: Encoded, *, paired: bool = False) -> Tensor:
    """Counts the pixels that each pair of masks shares.

    Args:
        a: As in `iou`.
        b: As in `iou`.
        paired: As in `iou`.

    Returns:
        An int64 tensor of shape (N, M), or (N,) if `paired`.

    Examples:
        >>> rles = rle.coco.encode(torch.tensor([[[1, 1, 0, 0]], [[0, 1, 1, 1]]]))
        >>> rle.coco.intersection(rles, rles).tolist()
        [[2, 1], [1, 3]]
    """
    return _compare(a, b, None, paired, None)


@reports_out_of_memory
def merge(m: Encoded, intersect: bool = False) -> RleDict:
    """Merges masks into one. `Masks` are merged on their device, as by `Masks.merge`.

    Args:
        m: Masks of one size. There may be none, if `m` is `Masks` that have a size.
        intersect: Gives their intersection in place of their union.

    Returns:
        The merged mask.

    Raises:
        ValueError: If a dict is malformed, the masks differ in size, or there are none and their
            size is unknown.

    Examples:
        >>> rles = rle.coco.encode(torch.tensor([[[1, 1, 0, 0]], [[0, 1, 1, 0]]]))
        >>> rle.coco.merge(rles)["counts"], rle.coco.merge(rles, intersect=True)["counts"]
        ('031', '112')
    """
    masks = Masks._read(m, "m")
    size = masks._common_size("m")
    if masks._size is not None and (len(masks) == 0 or not masks._edges.is_cpu):
        return masks.merge(intersect).to_dicts()[0]
    return _native.merge_coco_masks(*masks._on_host(), *size, bool(intersect))


@reports_out_of_memory
def nms(
    m: Encoded,
    scores: Numbers,
    iou_threshold: float | Tensor,
    *,
    groups: Numbers | None = None,
    metric: Literal["iou", "ios"] = "iou",
) -> Tensor:
    """Does non-maximum suppression on masks.

    Args:
        m: Masks of one size.
        scores: A number for each mask. Higher is better, and of equal scores the earlier is.
        iou_threshold: A number or 0-dim tensor. A mask is dropped if its IoU with a better one that
            is kept is above this.
        groups: An integer for each mask, such as its class. Only masks of one group suppress each
            other.
        metric: With `"ios"`, the intersection over the smaller area takes the place of the IoU.
            That also drops the parts of an object that the borders of tiles have cut off.

    Returns:
        The int64 indices of the masks that are kept, best first.

    Raises:
        ValueError: If a dict is malformed, the masks differ in size, there is not one score or
            group for each, a score or `iou_threshold` is NaN, or `metric` is unknown.

    Examples:
        >>> rles = rle.coco.encode(torch.tensor([[[1, 1, 0, 0]], [[1, 1, 1, 0]], [[0, 0, 0, 1]]]))
        >>> rle.coco.nms(rles, [0.8, 0.9, 0.1], 0.5).tolist()
        [1, 2]
    """
    if metric not in ("iou", "ios"):
        raise ValueError(f"metric must be 'iou' or 'ios', but got {metric!r}")
    masks = Masks._read(m, "m")
    masks._common_size("m")
    if not isinstance(iou_threshold, float):
        iou_threshold = float(_arguments.number(iou_threshold, "iou_threshold"))
    ranking = _arguments.one_per_mask(scores, "scores", masks._count(), "m")
    if ranking.dtype not in (torch.int64, torch.float32):
        ranking = ranking.double()  # torch cannot sort every dtype on every device.
    rule = "scores must not be NaN"
    require(
        ranking == ranking, rule, lambda mask: ValueError(f"{rule}, but that of mask {mask} is")
    )
    order = uploaded(ranking, masks.device).argsort(descending=True, stable=True)
    ids = None
    if groups is not None:
        ids = _arguments.integers_per_mask(groups, "groups", masks._count(), bools=True)
        ids = uploaded(ids.long(), masks.device).contiguous()
    parts = *masks._measured(), order, iou_threshold, ids, metric == "ios"
    return order[_ops._coco_suppress.default(*parts)]
