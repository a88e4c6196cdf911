"""Stands in for `pycocotools.mask`, with its NumPy layouts and dtypes, and `bytes` counts.

Malformed masks, and masks of different sizes in one call, raise `ValueError`.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._memory import reports_out_of_memory
from ._typing import Rle, Segmentation

__all__ = ["area", "decode", "encode", "frPyObjects", "iou", "merge", "toBbox"]

_Written: TypeAlias = dict[str, Any]
_Shapes: TypeAlias = Sequence[Rle] | Sequence[Sequence[float]] | NDArray[Any]


@reports_out_of_memory
def encode(bimask: NDArray[Any]) -> _Written | list[_Written]:
    """Encodes masks, in which every nonzero pixel is foreground.

    Args:
        bimask: An array of shape (H, W, N) or (H, W). Any but uint8 or bool in Fortran order is
            copied first.

    Returns:
        A list of dicts, or one dict for (H, W).

    Raises:
        ValueError: If it has another shape, or a float that is negative, fractional or NaN.

    Examples:
        >>> rle.coco.mask.encode(torch.eye(2).numpy())
        {'size': [2, 2], 'counts': b'0120'}
    """
    rles = _native.mask_encode(bimask) if isinstance(bimask, np.ndarray) else None
    if rles is not None:
        return rles
    array = np.asarray(bimask)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"bimask must hold real numbers, but got {array.dtype}")
    if array.dtype.kind == "f" and not (np.abs(np.trunc(array)) == array).all():
        raise ValueError(
            "bimask has a pixel that is negative, fractional or NaN, so it needs a threshold: pass "
            "bimask > 0.5 for probabilities, or bimask > 0 for logits"
        )
    return encode(np.asfortranarray(array != 0))


@reports_out_of_memory
def decode(rleObjs: Rle | Sequence[Rle]) -> NDArray[np.uint8]:
    """Decodes masks of one size.

    Args:
        rleObjs: A list of dicts, or one.

    Returns:
        A uint8 array in Fortran order, of shape (H, W, N), or (H, W) for one dict.
    """
    return _native.mask_decode(rleObjs)


@reports_out_of_memory
def area(rleObjs: Rle | Sequence[Rle]) -> NDArray[np.uint32] | np.uint32:
    """Counts the foreground pixels of each mask.

    Args:
        rleObjs: A list of dicts, or one.

    Returns:
        A uint32 array, or number for one dict.
    """
    return _native.mask_area(rleObjs, "rleObjs")


@reports_out_of_memory
def toBbox(rleObjs: Rle | Sequence[Rle]) -> NDArray[np.float64]:
    """Finds the bounding box of each mask.

    Args:
        rleObjs: A list of dicts, or one.

    Returns:
        x, y, width and height, as a float64 array of shape (N, 4), or (4,) for one dict.
    """
    return _native.mask_bbox(rleObjs, "rleObjs")


@reports_out_of_memory
def merge(rleObjs: Sequence[Rle], intersect: int = 0) -> _Written:
    """Merges masks of one size.

    Args:
        rleObjs: A list of dicts.
        intersect: If true, gives their intersection in place of their union.

    Returns:
        One dict. For no masks it has the size [0, 0].
    """
    return _native.mask_merge(rleObjs, intersect)


@reports_out_of_memory
def iou(
    dt: _Shapes, gt: _Shapes, pyiscrowd: Sequence[int] | NDArray[Any]
) -> NDArray[np.float64] | list[float]:
    """Computes the intersection over union of each pair of masks, or of boxes.

    Args:
        dt: M dicts, or M boxes of x, y, width and height.
        gt: N of the same kind.
        pyiscrowd: A flag for each of `gt`. Where it is set, the intersection is divided by the area
            of the one of `dt`.

    Returns:
        A float64 array of shape (M, N), or `[]` if M or N is 0.

    Raises:
        TypeError: If one holds masks and the other boxes.
        ValueError: If a dict or box is malformed, the masks differ in size, or there are not N
            flags.
    """
    return _native.mask_iou(dt, gt, pyiscrowd)


@reports_out_of_memory
def frPyObjects(
    pyobj: _Shapes | Segmentation | Sequence[float], h: int, w: int
) -> _Written | list[_Written]:
    """Converts polygon rings, boxes or dicts with lists of counts.

    Args:
        pyobj: One of those, or a list or array of them. Only an array of shape (N, 4) or (4,)
            holds boxes, of x, y, width and height. Rings are as in `Masks.from_coco`.
        h: The height of the masks. A dict keeps its own size.
        w: Their width.

    Returns:
        A dict for each, or one dict.

    Raises:
        ValueError: If a dict is malformed, a ring has an odd count of numbers, there are points but
            no ring of three, or a coordinate is NaN or beyond ±4e8.

    Examples:
        >>> rle.coco.mask.frPyObjects([[0, 0, 4, 0, 0, 4, 4, 4]], 4, 5)
        [{'size': [4, 5], 'counts': b'32110O2O1'}]
    """
    return _native.mask_convert(pyobj, h, w)
