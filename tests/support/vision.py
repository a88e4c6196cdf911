"""Imports torchvision, even beside a torch for which its compiled operators were not built."""

import torch

try:
    import torchvision
except RuntimeError:
    # It registers fake kernels for these two whether or not its library has loaded.
    for _name in ("nms", "qnms"):
        torch.library.define(
            f"torchvision::{_name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        )
    import torchvision

from torchvision import tv_tensors
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.transforms import v2

__all__ = ["paste_masks_in_image", "torchvision", "tv_tensors", "v2"]
