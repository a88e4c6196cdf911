"""COCO segmentation masks, with the strings that pycocotools writes."""

from . import _operators, _pytree, mask  # noqa: F401
from ._functions import area, bbox, decode, encode, intersection, iou, merge, nms
from ._masks import Masks

__all__ = [
    "Masks",
    "area",
    "bbox",
    "decode",
    "encode",
    "intersection",
    "iou",
    "mask",
    "merge",
    "nms",
]
