"""Dense ways to bring small masks to an image's size."""

import torch
from torch.nn import functional


def resized(logits, size):
    return functional.interpolate(logits[None], size, mode="bilinear")[0]


def pasted_bilinearly(small, boxes, size):
    """Samples each small mask at the image's pixel centres, with zeros around it."""
    x1, y1, x2, y2 = boxes.double().T[..., None, None]
    x = (torch.arange(size[1]) + 0.5 - x1) / (x2 - x1)
    y = (torch.arange(size[0])[:, None] + 0.5 - y1) / (y2 - y1)
    grid = torch.stack(torch.broadcast_tensors(x, y), 3) * 2 - 1
    return functional.grid_sample(small[:, None].double(), grid, align_corners=False)[:, 0]
