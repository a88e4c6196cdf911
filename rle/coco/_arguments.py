"""Checks of the arguments that come with masks."""

import math
import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _checks


def fails(condition: bool) -> bool:
    """Whether `condition` is false. In tracing, a data-dependent one becomes a run-time assert."""
    if not torch.compiler.is_compiling():
        return not condition
    # Imported here because it brings in SymPy.
    from torch.fx.experimental.symbolic_shapes import guard_or_true

    if not guard_or_true(condition):
        return True
    torch._check(condition)
    return False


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


def numbers_of(obj: Any, name: str) -> Tensor:
    """An array or a list of numbers as a tensor. Python's floats keep all their digits."""
    if isinstance(obj, (list, tuple, range)) and torch.compiler.is_compiling():
        floats = any(isinstance(item, (float, torch.SymFloat)) for item in obj)
        obj = torch.tensor(obj, dtype=torch.float64 if floats else None, device="cpu")
    elif isinstance(obj, (list, tuple, range)):
        array = np.asarray([item.tolist() if isinstance(item, Tensor) else item for item in obj])
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, but got {array.dtype.name}")
        obj = torch.from_numpy(array)
    return real(obj, name)


def one_per_mask(obj: object, name: str, count: int, owner: str) -> Tensor:
    tensor = numbers_of(obj, name)
    if tensor.dim() != 1 or fails(tensor.shape[0] == count):
        raise ValueError(
            f"{name} must have shape ({count},), one entry for each mask of {owner}, "
            f"but got {tuple(tensor.shape)}"
        )
    return tensor
