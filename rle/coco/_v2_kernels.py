"""The geometry of `torchvision.transforms.v2.functional`, for `Masks`.

Wherever it is cheap, torchvision itself is asked for sizes and modes, on tensors without pixels. So
its rules and its errors hold in whichever version is installed.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional

from ._masks import Masks

Size = Sequence[int]


def _fills_foreground(fill: Any) -> bool:
    values = set(fill) if isinstance(fill, (list, tuple)) else {fill or 0}
    if values not in ({0}, {1}):
        raise ValueError(
            f"the fill of Masks must be 0 or 1, but got {fill}. To fill only the image with that, "
            f'pass fill={{tv_tensors.Mask: 0, "others": {fill}}}'
        )
    return values == {1}


def _filled(masks: Masks, fill: Any, move: Callable[[Masks], Masks]) -> Masks:
    """`move` brings in background, so foreground is brought in on the inverse."""
    return ~move(~masks) if _fills_foreground(fill) else move(masks)


def _unchanged(masks: Masks, *_: Any, **__: Any) -> Masks:
    return masks


def _center_crop(masks: Masks, output_size: Any) -> Masks:
    size = functional.center_crop(torch.empty(0, 1, 1), output_size).shape[1:]
    top, left = (
        round((old - new) / 2) if new <= old else -((new - old) // 2)
        for old, new in zip(masks.shape[1:], size, strict=True)
    )
    return masks.crop(top, left, *size)


@functools.cache
def _resize_mode(interpolation: Any, cropped: bool) -> Literal["nearest", "nearest-exact"]:
    """Of two pixels, only "nearest-exact" keeps the second."""
    probe = tv_tensors.Mask(torch.tensor([[0, 1]], dtype=torch.uint8, device="cpu"))
    if cropped:
        kept = functional.resized_crop(probe, 0, 0, 1, 2, [1, 1], interpolation)
    else:
        kept = functional.resize(probe, [1, 1], interpolation)
    return "nearest-exact" if kept.item() else "nearest"


def _new_size(old: Size, size: Any, max_size: int | None = None) -> Size:
    if isinstance(size, (list, tuple)) and len(size) == 2 and max_size is None:
        return size
    new: Size = functional.resize(torch.empty(0, *old), size, max_size=max_size).shape[1:]
    return new


def _resize(
    masks: Masks, size: Any, interpolation: Any, max_size: int | None = None, **_: Any
) -> Masks:
    new = _new_size(masks.shape[1:], size, max_size)
    return masks.resize(new, _resize_mode(interpolation, False))


def _resized_crop(
    masks: Masks, top: int, left: int, height: int, width: int, size: Any, **options: Any
) -> Masks:
    new = _new_size((height, width), size)
    mode = _resize_mode(options["interpolation"], True)
    return masks.crop(top, left, height, width).resize(new, mode)


def _extend(masks: Masks, before: int, after: int, mode: str, vertical: bool) -> Masks:
    """Pads one axis with copies of the masks' own pixels. A negative amount removes some."""
    length, breadth = masks.shape[1:] if vertical else masks.shape[:0:-1]
    total = before + length + after

    def window(source: Masks, start: int, count: int) -> Masks:
        if vertical:
            return source.crop(start, 0, count, breadth)
        return source.crop(0, start, breadth, count)

    result = window(masks, -before, total)
    for amount, is_before in ((before, True), (after, False)):
        if amount <= 0:
            continue
        repeats = 1 if mode == "reflect" else 0  # The mirror image then overlaps by one pixel.
        if length == 0 or (mode != "edge" and amount + repeats > length):
            raise ValueError(f"{length} pixels are too few for a padding of {amount} by {mode!r}")
        if mode == "edge":
            line = window(masks, 0 if is_before else length - 1, 1)
            part = line.resize((amount, breadth) if vertical else (breadth, amount))
            start = 0 if is_before else before + length
        else:
            part = masks.vflip() if vertical else masks.hflip()
            start = before - length + repeats if is_before else before + length - repeats
        result |= window(part, -start, total)
    return result


def _pad(masks: Masks, padding: Any, fill: Any = None, padding_mode: str = "constant") -> Masks:
    amounts = [padding] if isinstance(padding, int) else list(padding)
    if len(amounts) not in (1, 2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 integers, but got {padding}")
    left, top, right, bottom = amounts * (4 // len(amounts))
    if padding_mode == "constant":
        return _filled(masks, fill, lambda source: source.pad(left, right, top, bottom))
    if padding_mode not in ("edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode is unknown: {padding_mode!r}")
    if padding_mode == "symmetric" and min(amounts) < 0:  # Only this mode cuts before it mirrors.
        masks = masks.pad(*(min(amount, 0) for amount in (left, right, top, bottom)))
        left, top, right, bottom = (max(amount, 0) for amount in (left, top, right, bottom))
    wider = _extend(masks, left, right, padding_mode, vertical=False)
    return _extend(wider, top, bottom, padding_mode, vertical=True)


def _rotation(degrees: float) -> list[list[float]]:
    """Turns clockwise in an image, whose y points down."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [[cos, -sin], [sin, cos]]


def _warp(
    masks: Masks, linear: list[list[float]], center: Any, shift: Any, size: Size, fill: Any
) -> Masks:
    """Applies `linear` about the centre and shifts. The two canvases have one middle."""
    _, height, width = masks.shape
    x, y = (width / 2, height / 2) if center is None else center
    moved = x + shift[0] + (size[1] - width) / 2, y + shift[1] + (size[0] - height) / 2
    rows = [[a, b, to - a * x - b * y] for (a, b), to in zip(linear, moved, strict=True)]
    matrix = torch.from_numpy(np.array(rows, np.float64))
    return _filled(masks, fill, lambda source: source.affine(matrix, size))


def _rotate(
    masks: Masks, angle: float, expand: bool = False, center: Any = None, fill: Any = None, **_: Any
) -> Masks:
    size = masks.shape[1:]
    if expand:
        nothing = torch.empty(0, *size, device="meta")
        size = functional.rotate(nothing, angle, expand=True, center=center).shape[1:]
    return _warp(masks, _rotation(-(angle % 360)), center, (0, 0), size, fill)


def _affine(
    masks: Masks, angle: float, translate: Any, scale: float, shear: Any, **options: Any
) -> Masks:
    if not scale > 0:
        raise ValueError(f"scale must be positive, but got {scale}")
    center, fill = options["center"], options["fill"]
    shears = [shear, 0] if np.ndim(shear) == 0 else shear
    across, down = np.tan(np.radians(np.broadcast_to(shears, 2)))
    linear = scale * np.array(_rotation(angle)) @ [[1, 0], [-down, 1]] @ [[1, -across], [0, 1]]
    return _warp(masks, linear.tolist(), center, translate, masks.shape[1:], fill)


def _on_pixels(transform: Any, masks: Masks, *args: Any, fill: Any = None, **options: Any) -> Masks:
    """Decodes about 2^24 pixels at a time, since torchvision copies them as floats."""
    step = max(2**24 // max(masks.shape[1:].numel(), 1), 1)
    value = 1 if _fills_foreground(fill) else None
    parts = []
    for first in range(0, len(masks), step):
        dense = tv_tensors.Mask(masks[first : first + step].to_dense().view(torch.uint8))
        moved = transform(dense, *args, fill=value, **options)
        parts.append(Masks.from_dense(moved.as_subclass(torch.Tensor)))
    return Masks.cat(parts) if parts else masks


_perspective = functools.partial(_on_pixels, functional.perspective)
_elastic = functools.partial(_on_pixels, functional.elastic)

# By the name of the functional. All others, such as those for colours, leave masks alone.
KERNELS: dict[str, Callable[..., Masks]] = {
    "horizontal_flip": Masks.hflip,
    "vertical_flip": Masks.vflip,
    "crop": Masks.crop,
    "center_crop": _center_crop,
    "resize": _resize,
    "resized_crop": _resized_crop,
    "pad": _pad,
    "rotate": _rotate,
    "affine": _affine,
    "perspective": _perspective,
    "elastic": _elastic,
    "to_dtype": _unchanged,
}
FILLING = (_pad, _rotate, _affine, _perspective, _elastic)
