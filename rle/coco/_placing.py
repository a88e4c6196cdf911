"""Where small logits lie in a large mask, as the `places` of `_coco_encode`."""

import math
from typing import Any

import torch
from torch import Tensor

from . import _arguments

# A window that overshoots the logits by less than this is taken to end with them.
_ROUNDING = 1e-3


def window_of(logits: Tensor, window: Any, size: torch.Size) -> tuple[Tensor, Tensor | None]:
    """The logits that a window touches, and their places unless they fill the result exactly."""
    numbers = window.tolist() if hasattr(window, "tolist") else window
    if not isinstance(numbers, (list, tuple)) or len(numbers) != 4:
        raise ValueError(f"window must be top, left, height and width, but got {window!r}")
    top, left, height, width = (
        side if isinstance(side, (int, float)) else float(_arguments.number(side, "window"))
        for side in numbers
    )
    spans = []
    for dim, start, length in ((1, top, height), (2, left, width)):
        limit = logits.shape[dim]
        low, high = max(start, 0), min(start + length, limit)
        if not (
            start > -_ROUNDING and start + length < limit + _ROUNDING and high - low > _ROUNDING
        ):
            raise ValueError(
                "window must be the top, left, height and width of a part of the logits, which "
                f"have size {list(logits.shape[1:])}, but got {list(numbers)}"
            )
        first, end = math.floor(low + 1e-6), math.ceil(high - 1e-6)
        logits = logits.narrow(dim, first, end - first)
        scale = size[dim - 1] / (high - low)
        spans.append(((first - low) * scale, (end - low) * scale, first == low and end == high))
    (y1, y2, whole_rows), (x1, x2, whole_columns) = spans
    if whole_rows and whole_columns:
        return logits, None
    place = torch.tensor([x1, y1, x2, y2], dtype=torch.float64, device="cpu")
    return logits, place.repeat(logits.shape[0], 1)


def places_of_rois(boxes: Tensor, height: int, width: int) -> Tensor:
    """The places of probabilities of this size, once they have a frame of one zero."""
    low, high = boxes.double().chunk(2, 1)
    sides = high - low
    cell = torch.stack([sides[:, 0] / width, sides[:, 1] / height], 1)
    return torch.cat([low - cell, high + cell], 1)


def arithmetic_of(boxes: Any) -> torch.dtype:
    """The dtype in which torch would halve these boxes."""
    dtype = (
        None if isinstance(boxes, (list, tuple)) else _arguments.numbers_of(boxes, "boxes").dtype
    )
    if dtype is None or not dtype.is_floating_point or dtype.itemsize == 1:
        return torch.float32
    return dtype


def places_as_in_torchvision(boxes: Tensor, width: int) -> Tensor:
    """The same for `paste_masks_in_image`.

    It grows both axes by the ratio of the widths, cuts the corners to integers, and includes the
    second corner. The cut makes rounding matter, so this computes in the dtype of `boxes`.
    """
    low, high = boxes.chunk(2, 1)
    middle, reach = (high + low) * 0.5, (high - low) * 0.5 * ((width + 2) / width)
    return torch.cat([(middle - reach).trunc().double(), (middle + reach).trunc().double() + 1], 1)
