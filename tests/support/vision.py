"""Imports torchvision, even beside a torch for which its compiled operators were not built.

Such a copy would break `import transformers`, so the Makefile installs it into a folder of its own.
"""

import os
import sys

import pytest
import torch

_FOLDER = os.path.join(sys.prefix, "torchvision")
sys.path.append(_FOLDER)
try:
    torchvision = pytest.importorskip("torchvision")
except RuntimeError:
    # It registers fake kernels for these two whether or not its library has loaded.
    for _name in ("nms", "qnms"):
        torch.library.define(
            f"torchvision::{_name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        )
    import torchvision
finally:
    sys.path.remove(_FOLDER)

from torchvision import tv_tensors  # noqa: E402
from torchvision.models.detection.roi_heads import paste_masks_in_image  # noqa: E402
from torchvision.transforms import v2  # noqa: E402

__all__ = ["paste_masks_in_image", "torchvision", "tv_tensors", "v2"]
