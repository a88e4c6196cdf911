"""Checks of the arguments that come with masks."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _checks
from .._symbolic import holds, known_true, require

# As for polygons. With it, an affine map of any mask stays within int64.
MAX_COORDINATE = 4e8


def real(obj: object, name: str) -> Tensor:
    tensor = _checks.source(obj, name)
    if tensor.is_complex():
        raise TypeError(f"{name} must have a real dtype, but got {tensor.dtype}")
    if tensor.dtype == torch.float4_e2m1fn_x2:
        raise TypeError(f"{name} must have one number to an element, but got {tensor.dtype}")
    return tensor.detach()


def number(value: object, name: str) -> Tensor:
    """`value` as a 0-dim CPU tensor that holds it exactly, if any dtype can."""
    if isinstance(value, Tensor):
        if value.dim() != 0:
            raise ValueError(
                f"{name} must be a number or 0-dim, but got shape {tuple(value.shape)}"
            )
        return real(value, name).cpu()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, but got {type(value).__name__}")
    if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**64:
        return _checks.scalar(int(value))
    try:
        rounded = float(value)
    except OverflowError:
        rounded = -math.inf if value < 0 else math.inf
    return _checks.scalar(rounded)


def area(value: Any, name: str, rounded: Callable[[float], int]) -> int:
    """A limit on an area, which may be any real number, as a whole number of pixels."""
    if isinstance(value, (int, torch.SymInt)):
        return _checks.whole_number(value, name)
    exact = value if isinstance(value, float) else float(number(_plain(value), name))
    if not exact >= 0:
        raise ValueError(f"{name} must be 0 or more, but got {exact}")
    return rounded(min(exact, 2.0**32))


def _is_table(obj: object) -> bool:
    """True for a DataFrame or a Series of pandas."""
    return hasattr(obj, "iloc")


def numbers_of(obj: Any, name: str) -> Tensor:
    """An array or a list of numbers as a tensor. Python's floats keep all their digits."""
    if _is_table(obj):
        obj = obj.to_numpy().tolist()
    if isinstance(obj, (list, tuple, range)) and torch.compiler.is_compiling():
        floats = any(isinstance(item, (float, torch.SymFloat, list, tuple)) for item in obj)
        obj = torch.tensor(obj, dtype=torch.float64 if floats else None, device="cpu")
    elif isinstance(obj, (list, tuple, range)):
        array = np.asarray([item.tolist() if isinstance(item, Tensor) else item for item in obj])
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, but got {array.dtype.name}")
        obj = torch.from_numpy(array)
    return real(obj, name)


def one_per_mask(obj: object, name: str, count: int, owner: str) -> Tensor:
    tensor = numbers_of(obj, name)
    if tensor.dim() != 1 or not holds(tensor.shape[0] == count):
        raise ValueError(
            f"{name} must have shape ({count},), one entry for each mask of {owner}, "
            f"but got {tuple(tensor.shape)}"
        )
    return tensor


def integers_per_mask(obj: object, name: str, count: int, bools: bool = False) -> Tensor:
    tensor = one_per_mask(obj, name, count, "the batch")
    if isinstance(obj, (list, tuple, range)) and len(obj) == 0:
        return tensor.long()
    return tensor if bools and tensor.dtype == torch.bool else _checks.integers(tensor, name)


def boxes(obj: object, count: int | None = None) -> Tensor:
    """Reads boxes as contiguous float64 of shape (N, 4)."""
    try:
        tensor = numbers_of(obj, "boxes")
    except ValueError:  # NumPy refuses rows of different lengths.
        raise ValueError("boxes must have four numbers for each mask") from None
    if tensor.dim() == 1 and tensor.shape[0] in (0, 4):
        tensor = tensor.view(-1, 4)
    if (
        tensor.dim() != 2
        or tensor.shape[1] != 4
        or (count is not None and not holds(tensor.shape[0] == count))
    ):
        wanted = "N" if count is None else count
        raise ValueError(f"boxes must have shape ({wanted}, 4), but got {tuple(tensor.shape)}")
    return tensor.double().contiguous()


def require_corners(boxes: Tensor) -> None:
    """Refuses boxes whose second corner lies before the first. Eager calls give them on the CPU."""
    rule = "boxes must be corners x1, y1, x2, y2 with x1 <= x2 and y1 <= y2"
    cause = "If they are x, y, width and height, as bbox gives them, add x and y to the last two"
    require(
        ~(boxes[:, 2:] < boxes[:, :2]).any(1),
        f"{rule}. {cause}",
        lambda box: ValueError(f"{rule}, but box {box} is {boxes[box].tolist()}. {cause}"),
    )


def require_bounded_corners(boxes: Tensor) -> None:
    """As `require_corners`, and refuses NaN and huge corners too. This waits for their device."""
    if not torch.compiler.is_compiling():
        boxes = boxes.cpu()
        seen = boxes.numpy()  # NumPy clears good boxes several times faster than torch does.
        if (abs(seen) <= MAX_COORDINATE).all() and (seen[:, :2] <= seen[:, 2:]).all():
            return
    rule = "boxes must be finite and within ±4e8"
    require(
        (boxes.abs() <= MAX_COORDINATE).all(1),
        rule,
        lambda box: ValueError(f"{rule}, but box {box} is {boxes[box].tolist()}"),
    )
    require_corners(boxes)


def has_corners(format: object) -> bool:
    """Reads the name of a format of boxes."""
    if format not in ("xywh", "xyxy"):
        raise ValueError(f"format must be 'xywh' or 'xyxy', but got {format!r}")
    return format == "xyxy"


def _require_matrices(flags: Any, rule: str, each: Any) -> None:
    if isinstance(flags, Tensor):
        require(flags, rule)
    elif not flags.all():
        mask = flags.argmin()
        which = "it" if len(each) == 1 else f"that of mask {mask}"
        raise ValueError(f"{rule}, but {which} is {each[mask].tolist()}")


def matrices(obj: object, count: int) -> Tensor:
    """Reads affine maps as a float64 copy of shape (count, 2, 3) or (1, 2, 3)."""
    try:
        tensor = numbers_of(obj, "matrix")
    except ValueError:  # NumPy refuses rows of different lengths.
        raise ValueError("matrix must have two rows of three numbers") from None
    if tensor.shape[-2:] != (2, 3) or not (
        tensor.dim() == 2
        or (
            tensor.dim() == 3
            and (known_true(tensor.shape[0] == 1) or holds(tensor.shape[0] == count))
        )
    ):
        raise ValueError(
            f"matrix must have shape (2, 3) or ({count}, 2, 3), but got {tuple(tensor.shape)}"
        )
    each = tensor.to(torch.float64, copy=True, memory_format=torch.contiguous_format).view(-1, 2, 3)
    # NumPy checks these few numbers several times faster than torch does.
    seen: Any = each if torch.compiler.is_compiling() else each.cpu().numpy()
    bounded = (abs(seen) <= MAX_COORDINATE).reshape(-1, 6).all(1)
    _require_matrices(bounded, "matrix must be finite and within ±4e8", seen)
    falling, rising = seen[:, 0, 0] * seen[:, 1, 1], seen[:, 0, 1] * seen[:, 1, 0]
    regular = abs(falling - rising) > 1e-14 * abs(falling)
    _require_matrices(regular, "matrix must not be singular", seen)
    return each


def _plain(obj: Any) -> Any:
    if _is_table(obj):
        # Tables often have the width first, which would go unnoticed.
        swapped = [str(label).lower() for label in obj.axes[-1][:3]] == ["width", "height"]
        return (obj.to_numpy()[..., ::-1] if swapped else obj.to_numpy()).tolist()
    return obj.tolist() if isinstance(obj, (Tensor, np.ndarray)) else obj


def _is_whole_float(value: object) -> bool:
    return isinstance(value, (float, np.floating)) and float(value).is_integer()


def size(obj: Any, name: str = "size") -> torch.Size:
    """A height and a width. JSON often has whole floats for them."""
    sides = _plain(obj)
    if not isinstance(sides, (list, tuple)):
        raise TypeError(f"{name} must be a height and a width, but got {type(obj).__name__}")
    if len(sides) != 2:
        raise ValueError(f"{name} must be a height and a width, but got {obj!r}")
    height, width = (
        _checks.integer(int(side) if _is_whole_float(side) else side, name) for side in sides
    )
    if not torch.compiler.is_compiling() and not (
        min(height, width) >= 0 and max(height, width, height * width) < 2**32
    ):
        raise ValueError(
            f"{name} must not be negative, and must have fewer than 2^32 pixels, "
            f"but got [{height}, {width}]"
        )
    return torch.Size([height, width])


def is_one_size(obj: Any) -> bool:
    sides = _plain(obj)
    return not isinstance(sides, (list, tuple)) or (len(sides) > 0 and np.ndim(sides[0]) == 0)


def sizes(obj: Any, count: int) -> NDArray[np.int64]:
    """One size or one for each mask, as an array of shape (count, 2)."""
    if is_one_size(obj):
        return np.array([size(obj)], np.int64).repeat(count, 0)
    each = [size(pair, f"the size of mask {index}") for index, pair in enumerate(_plain(obj))]
    if len(each) != count:
        raise ValueError(
            f"size must have a pair for each of the {count} masks, but has {len(each)}"
        )
    return np.array(each, np.int64).reshape(count, 2)
