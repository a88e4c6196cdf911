"""COCO segmentation masks, with the strings that pycocotools writes."""

from . import _operators, _pytree, mask  # noqa: F401
from ._evaluate import evaluate
from ._functions import area, bbox, decode, encode, intersection, iou, merge, nms
from ._masks import Masks
from ._metric import MaskAP

__all__ = [
    "MaskAP",
    "Masks",
    "area",
    "bbox",
    "decode",
    "encode",
    "evaluate",
    "intersection",
    "iou",
    "mask",
    "merge",
    "nms",
]
