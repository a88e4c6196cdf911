"""Turns what callers pass into tensors."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .. import _bits
from .._jit_trace import refuse_trace
from .._memory import raise_if_out_of_memory
from .._native import ForeignArray
from . import _foreign_cuda
from ._protocols import describe

_CPU = torch.device("cpu")
_UNPACKED_DTYPES = {"int4": torch.int8, "uint4": torch.uint8}

# What a caller may require of an array. Each completes the error message "x cannot be ...".
_VIEW = "viewed without a copy"
_WRITE = "written in place"


class Imported(NamedTuple):
    tensor: Tensor
    shared: bool = True  # Whether it views the caller's memory.
    readonly: bool = False  # Whether that memory must not be written.


def _dtype_of(array: ForeignArray) -> torch.dtype:
    return _UNPACKED_DTYPES.get(array.dtype) or getattr(torch, array.dtype)


def _copy(array: ForeignArray, device: torch.device) -> Tensor:
    capsule, shape, strides, offset, reversed_dims = array.copy_plan(device.index)
    memory = from_dlpack(capsule)
    if array.packed:
        memory = torch.stack((memory, memory >> 4), dim=-1).view(-1)
    pieces = memory.as_strided(shape, strides, offset)
    if reversed_dims:
        pieces = pieces.flip(reversed_dims).contiguous()
    else:
        pieces = pieces.clone(memory_format=torch.contiguous_format)
    result = pieces.view(-1).view(_dtype_of(array)).view(array.shape)
    if array.dtype in _UNPACKED_DTYPES:
        result.bitwise_left_shift_(4).bitwise_right_shift_(4)  # Extends the sign, if it has one.
    return result.detach()


def _obstacle(array: ForeignArray, readonly: bool, remedy: str) -> str | None:
    if array.copied:
        return "was exported as a copy by its library"
    if (obstacle := array.layout_obstacle()) is not None:
        return obstacle
    return f"is read-only{remedy}" if array.readonly and not (readonly or array.empty) else None


def _import(obj: object, name: str, need: str | None, readonly: bool) -> Imported:
    array = describe(obj, name)
    if isinstance(array, Tensor):
        return Imported(array)
    try:
        if need is not None:
            remedy = "" if need == _WRITE else " (readonly=True promises not to write)"
            if (obstacle := _obstacle(array, readonly, remedy)) is not None:
                raise ValueError(f"{name} cannot be {need}, because it {obstacle}")
        device = _foreign_cuda.borrow(array, name) if array.cuda else _CPU
        if array.empty:
            return Imported(_bits.empty(array.shape, _dtype_of(array), device))
        if array.layout_obstacle() is not None:
            return Imported(_copy(array, device), shared=False)
        return Imported(from_dlpack(array.view_capsule(device.index)), True, array.readonly)
    except RuntimeError as error:
        raise_if_out_of_memory(error)
        raise
    finally:
        del array  # A traceback must not keep the producer's memory.


def _imported(obj: object, name: str, need: str | None, readonly: bool) -> Imported:
    if isinstance(obj, Tensor):
        return Imported(obj)
    if need == _WRITE:
        refuse_trace(f"a write to {name}, which is no tensor")
    # Dynamo cannot trace raw pointers. As a decorator, `disable` would import Dynamo with rle.
    run = torch.compiler.disable(_import) if torch.compiler.is_compiling() else _import
    result: Imported = run(obj, name, need, readonly)
    return result


def view_or_copy(obj: object, name: str) -> Imported:
    """A view of `obj`, even of read-only memory, or a copy if its layout allows none."""
    return _imported(obj, name, None, True)


def readable(obj: object, name: str) -> Tensor:
    """`obj` as a tensor that will only be read."""
    return view_or_copy(obj, name).tensor


def viewed(obj: object, name: str, readonly: bool) -> Tensor:
    """A view of `obj` to hand to the caller, who with `readonly` has promised not to write."""
    return _imported(obj, name, _VIEW, readonly).tensor


def writable(obj: object, name: str) -> Tensor:
    """`obj` as a tensor through which writes reach it."""
    return _imported(obj, name, _WRITE, False).tensor
