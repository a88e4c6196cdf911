"""Conversions between tensors, other libraries' arrays and lists."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _bits, _checks, _native
from .._jit_trace import in_jit_trace, refuse_trace
from .._op import check_constant
from .._subclasses import naming_wrappers
from .._torch import tree_leaves
from .._typing import Array, ArrayLike
from ._arrays import readable, view_or_copy, viewed, writable

NestedNumbers: TypeAlias = complex | Sequence["NestedNumbers | ArrayLike"]
"""A number, or nested lists, tuples or ranges of numbers or arrays."""

_ML_DTYPES = _checks.FLOAT8_DTYPES | _checks.MICROSCALING_DTYPES | {torch.bfloat16}


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _safe_to_write(obj: object, name: str, readonly: bool) -> Tensor:
    imported = view_or_copy(obj, name)
    return _bits.clone(imported.tensor) if imported.readonly and not readonly else imported.tensor


@naming_wrappers
def as_tensor(obj: ArrayLike, *, copy: bool | None = None, readonly: bool = False) -> Tensor:
    """Turns an array of any library into a tensor on the same device.

    Args:
        obj: The array.
        copy: None views where it can and copies otherwise. False never copies, and True always
            does.
        readonly: Lets read-only memory be viewed. It is a promise not to write to the result, which
            nothing checks: a write to a read-only memory map kills the process.

    Returns:
        A view, which keeps the array's memory alive, or a copy.

    Raises:
        ValueError: If `copy` is False and `obj` cannot be viewed, or if it is masked or its
            interface is malformed. The message says which.

    Examples:
        >>> pixels = bytearray([1, 2, 3])
        >>> rle.as_tensor(pixels)[0] = 9
        >>> list(pixels)
        [9, 2, 3]
    """
    if copy is None:
        return _safe_to_write(obj, "obj", readonly)
    if not isinstance(copy, (bool, np.bool_)):
        raise TypeError(f"copy must be None, True or False, but got {type(copy).__name__}")
    if not copy:
        return viewed(obj, "obj", readonly)
    imported = view_or_copy(obj, "obj")
    if not imported.shared:
        return imported.tensor
    return _bits.clone(_checks.in_memory(imported.tensor, "obj"))


@naming_wrappers
def to_numpy(x: ArrayLike, *, raw: bool = False) -> NDArray[Any]:
    """Turns an array on any device into a NumPy array, detached from autograd.

    Args:
        x: The array.
        raw: Gives bfloat16, float8 and `float4_e2m1fn_x2` as their unsigned bits. Without it, the
            first two become arrays of the `ml_dtypes` package.

    Returns:
        The values. On the CPU they share memory with `x`, unless that is a lazy conjugate or
        negative view, or `as_tensor` would copy it.

    Raises:
        TypeError: If `x` is not a dense array of a supported dtype, or is `float4_e2m1fn_x2`
            without `raw`.
        ValueError: If `x` is on the meta device.
        ImportError: If `ml_dtypes` is needed and not installed.

    Examples:
        >>> hex(rle.to_numpy(torch.tensor([1.5], dtype=torch.bfloat16), raw=True)[0])
        '0x3fc0'
    """
    refuse_trace("to_numpy")
    tensor = _checks.in_memory(_safe_to_write(x, "x", readonly=False), "x")
    if tensor.is_meta:
        raise ValueError("x must have values, but is on the meta device")
    if tensor.dtype not in _ML_DTYPES:
        return _checks.source(tensor, "x").numpy(force=True)
    unsigned = torch.uint8 if tensor.itemsize == 1 else torch.uint16
    bits = tensor.detach().resolve_neg().view(unsigned).numpy(force=True)
    if raw:
        return bits
    if tensor.dtype == torch.float4_e2m1fn_x2:
        raise TypeError(f"no NumPy dtype holds two numbers as {tensor.dtype} does: pass raw=True")
    try:
        import ml_dtypes
    except ImportError as error:
        raise ImportError(
            f"NumPy has no {_name_of(tensor.dtype)}: pip install ml_dtypes, or pass raw=True"
        ) from error
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _name_of(tensor.dtype)))
    return bits.view(dtype)


def _read_list(source: Any, dst: Tensor) -> Tensor:
    if in_jit_trace() and any(isinstance(item, Tensor) for item in tree_leaves(source)):
        refuse_trace("a list of tensors as source")
    check_constant(source, "a list is read as plain numbers")
    try:
        values = np.array(source)
    except ValueError as error:
        raise ValueError(
            f"source must have the shape of dst, {tuple(dst.shape)}, but is ragged"
        ) from error
    if values.dtype.kind in "OSU":
        for value in values.flat:
            if not isinstance(value, numbers.Number):
                raise TypeError(f"source must hold numbers, but holds {type(value).__name__}")
    if values.size == 0 and values.shape == dst.shape[: values.ndim]:
        # A list cannot show the dims after an empty one.
        return _bits.empty(dst.shape, dst.dtype, dst.device)
    try:
        # Straight to the dtype, since NumPy's own choice may be float64, which rounds integers.
        if dst.dtype in _checks.INTEGER_DTYPES and values.dtype.kind != "c":
            values = np.array(source, dtype=_name_of(dst.dtype))
        elif values.dtype.kind == "O":
            values = values.astype(complex if dst.is_complex() else float)
    except (OverflowError, ValueError) as error:
        raise ValueError(f"source must fit the dtype of dst, {dst.dtype}: {error}") from error
    return readable(values, "source")


def _place_of(tensor: Tensor) -> tuple[int, int, tuple[int, ...]]:
    return tensor.data_ptr(), tensor.itemsize, tensor.stride()


def _refuse_overlap(dst: Tensor, source: Tensor) -> None:
    if dst.numel() == 0 or not _bits.has_address(dst):
        return
    if _native.overlaps_itself(dst):
        raise ValueError(
            "dst must not have elements that overlap in memory, as expand() makes, but has "
            f"shape {tuple(dst.shape)} with strides {dst.stride()}"
        )
    if dst.device != source.device or not _bits.has_address(source):
        return
    if _place_of(dst) != _place_of(source) and _native.overlap(dst, source):
        raise ValueError("dst must not overlap source in memory: copy source first")


@naming_wrappers
def copy_from(dst: Array, source: ArrayLike | NestedNumbers) -> Array:
    """Fills an array from another, or from a nested list, between any two devices.

    Values are converted as by `Tensor.copy_`, so floats are truncated to integers and an array's
    integers wrap.

    Args:
        dst: The array to fill.
        source: An array or nested list of exactly the shape of `dst`.

    Returns:
        `dst`.

    Raises:
        TypeError: If `source` is complex and `dst` is real, only one of them is float4, or a list
            holds anything but numbers.
        ValueError: If the shapes differ, a list's numbers do not fit an integer `dst`, or `dst`
            cannot be written to, or overlaps itself or a part of `source`.

    Examples:
        >>> rle.copy_from(torch.empty(2, 2), [[1, 2], [3, 4]]).tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    target = _checks.in_memory(writable(dst, "dst"), "dst")
    if isinstance(source, (list, tuple, range, int, float, complex)):
        source = _read_list(source, target)
    values = _checks.in_memory(readable(source, "source"), "source")
    if values.shape != target.shape:
        raise ValueError(
            f"source must have the shape of dst, {tuple(target.shape)}, "
            f"but got {tuple(values.shape)}"
        )
    if values.is_complex() and not target.is_complex():
        raise TypeError(f"source must be real as dst is, {target.dtype}, but got {values.dtype}")
    if torch.float4_e2m1fn_x2 in (values.dtype, target.dtype):  # Torch cannot convert a pair.
        _checks.same_dtype(values, "source", target, "dst")
    _checks.may_overwrite(target, "dst")
    _refuse_overlap(target, values)
    _bits.copy_(target, values)
    return dst
