"""The functions of `pycocotools.mask`, for tensors."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _checks, _native
from . import _arguments
from ._masks import MAX_BYTES, Device, Masks, Rle

Encoded = Masks | Iterable[Rle | Masks] | Rle

_ops = torch.ops.rle


def _like_input(result: Tensor, encoded: Encoded) -> Tensor:
    return result[0] if isinstance(encoded, Mapping) else result


def encode(masks: object, *, threshold: float | Tensor | None = None) -> Any:
    """A list of RLE dicts for masks of shape (N, H, W) or (N, 1, H, W), or one dict for (H, W).

    Foreground is `!= 0`, or `> threshold` if one is given.

    >>> rle.coco.encode(torch.tensor([[-1.5, 0.2], [0.7, 3.0]]), threshold=0.5)
    {'size': [2, 2], 'counts': '1110'}
    """
    dense = _checks.source(masks, "masks")
    rles = Masks.from_dense(dense, threshold).to_dicts()
    return rles[0] if dense.dim() == 2 else rles


def decode(rles: Encoded, *, device: Device | None = None, max_bytes: int = MAX_BYTES) -> Tensor:
    """Contiguous bool masks of shape (N, H, W), or (H, W) for one dict, made on `device`.

    A result of more than `max_bytes` is refused before it is allocated.

    >>> rle.coco.decode({"size": [2, 2], "counts": [1, 3]}).tolist()
    [[False, True], [True, True]]
    """
    masks = Masks._read(rles, "rles")
    masks._decoded_size("rles", max_bytes)
    placed = masks if device is None else masks.to(device)
    return _like_input(placed.to_dense(max_bytes=max_bytes), rles)


def area(m: Encoded) -> Tensor:
    """The number of foreground pixels of each mask, as int64.

    >>> rle.coco.area([{"size": [2, 2], "counts": "13"}]).tolist()
    [3]
    """
    areas = Masks._read(m, "m")._extents()[:, 0]
    return _like_input(areas.clone(memory_format=torch.contiguous_format), m)


def bbox(m: Encoded) -> Tensor:
    """The x, y, width and height of each mask's box, as float64. An empty mask has zeros.

    >>> rle.coco.bbox([{"size": [2, 3], "counts": [3, 1, 1, 1]}]).tolist()
    [[1.0, 1.0, 2.0, 1.0]]
    """
    boxes = Masks._read(m, "m")._extents()[:, 1:].double()
    boxes[:, 2:] -= boxes[:, :2]
    return _like_input(boxes, m)


def iou(a: Encoded, b: Encoded, iscrowd: object = None) -> Tensor:
    """The intersection over union of each pair, as float64 of shape (len(a), len(b)).

    Where `iscrowd[j]` is set, the intersection is divided by the area of `a[i]` instead. Two empty
    masks have IoU 0. Dicts join the other argument's `Masks` on their device.

    >>> a, b = rle.coco.encode(torch.tensor([[[1, 1, 0, 0]], [[0, 1, 1, 1]]]))
    >>> rle.coco.iou([a], [b, b], iscrowd=[False, True]).tolist()
    [[0.25, 0.5]]
    """
    rows, columns = Masks._read(a, "a"), Masks._read(b, "b")
    a_size, b_size = rows._common_size("a"), columns._common_size("b")
    if a_size != b_size and len(rows) > 0 and len(columns) > 0:
        raise ValueError(
            f"a and b must have one size, but mask 0 of a has {list(a_size)} "
            f"and mask 0 of b has {list(b_size)}"
        )
    if rows.device != columns.device:
        if not isinstance(a, Masks) and rows.device.type == "cpu":
            rows = rows.to(columns.device)
        elif not isinstance(b, Masks) and columns.device.type == "cpu":
            columns = columns.to(rows.device)
        else:
            raise ValueError(
                f"b must be on the device of a, {rows.device}, but is on {columns.device}"
            )
    crowds = None
    if iscrowd is not None:
        crowds = _arguments.one_per_mask(iscrowd, "iscrowd", columns._count(), "b")
        crowds = crowds.to(rows.device, torch.bool).contiguous()
    ious: Tensor = _ops._coco_iou.default(*rows._measured(), *columns._measured(), crowds)
    return ious


def merge(m: Encoded, intersect: bool = False) -> dict[str, Any]:
    """The union of one or more masks, or their intersection, as one RLE dict.

    >>> rles = rle.coco.encode(torch.tensor([[[1, 1, 0, 0]], [[0, 1, 1, 0]]]))
    >>> rle.coco.merge(rles)["counts"], rle.coco.merge(rles, intersect=True)["counts"]
    ('031', '112')
    """
    masks = Masks._read(m, "m")
    return _native.merge_coco_masks(*masks._on_host(), *masks._common_size("m"), bool(intersect))


def nms(m: Encoded, scores: object, iou_threshold: float | Tensor) -> Tensor:
    """The int64 indices of the masks that non-maximum suppression keeps, best first.

    A mask is dropped if its IoU with a better one that is kept is above `iou_threshold`. Of equal
    scores, the earlier is the better.

    >>> rles = rle.coco.encode(torch.tensor([[[1, 1, 0, 0]], [[1, 1, 1, 0]], [[0, 0, 0, 1]]]))
    >>> rle.coco.nms(rles, [0.8, 0.9, 0.1], 0.5).tolist()
    [1, 2]
    """
    masks = Masks._read(m, "m")
    masks._common_size("m")
    if not isinstance(iou_threshold, float):
        iou_threshold = float(_arguments.number(iou_threshold, "iou_threshold"))
    ranking = _arguments.one_per_mask(scores, "scores", masks._count(), "m")
    if ranking.dtype != torch.int64:
        ranking = ranking.double()  # torch cannot sort every dtype on every device.
    if torch.compiler.is_compiling():
        torch._assert_async(~ranking.isnan().any(), "scores must not be NaN")
    elif ranking.isnan().any():
        first = int(ranking.isnan().nonzero()[0])
        raise ValueError(f"scores must not be NaN, but that of mask {first} is")
    order = ranking.to(masks.device).argsort(descending=True, stable=True)
    return order[_ops._coco_suppress.default(*masks._measured(), order, iou_threshold)]
