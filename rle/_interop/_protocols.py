"""Finds the exchange protocol that an object implements. The native module parses each."""

from typing import Any

import numpy as np
from torch import Tensor

from .. import _native
from .._native import ForeignArray
from . import _foreign_cuda

_DLPACK_VERSION = (1, 1)
_DLPACK_CUDA_DEVICES = (2, 13)  # Device memory and managed memory.


def _read_numpy(obj: Any, name: str) -> ForeignArray:
    if type(obj) is not np.ndarray and isinstance(obj, np.ma.MaskedArray):
        raise ValueError(f"{name} must have no mask: pass its data and its mask as two arrays")
    array = _native.read_interface(obj, obj.__array_interface__, False, name)
    if isinstance(obj, np.generic):
        array.readonly = True  # A scalar exports a temporary, and calls it writable.
    return array


def _capsule(obj: Any, **options: int) -> object:
    try:
        return obj.__dlpack__(max_version=_DLPACK_VERSION, **options)
    except TypeError:
        return obj.__dlpack__(**options)


def _read_dlpack(obj: Any, name: str) -> ForeignArray:
    kind, index = obj.__dlpack_device__() if hasattr(obj, "__dlpack_device__") else (None, 0)
    if kind not in _DLPACK_CUDA_DEVICES:
        return _native.read_capsule(_capsule(obj), name)
    stream = _foreign_cuda.current_stream(index, name)
    with _foreign_cuda.made_current(index):
        return _native.read_capsule(_capsule(obj, stream=stream), name)


def _read_memory(obj: Any, name: str) -> ForeignArray | None:
    if (fields := getattr(obj, "__cuda_array_interface__", None)) is not None:
        return _native.read_interface(obj, fields, True, name)
    if (fields := getattr(obj, "__array_interface__", None)) is not None:
        return _native.read_interface(obj, fields, False, name)
    return _native.read_buffer(obj, name) if _native.has_buffer(obj) else None


def _read(obj: Any, name: str) -> ForeignArray | None:
    # NumPy's DLPack refuses ml_dtypes and much of what can be copied.
    if isinstance(obj, (np.ndarray, np.generic)):
        return _read_numpy(obj, name)
    if _native.is_capsule(obj):
        return _native.read_capsule(obj, name)
    if not hasattr(obj, "__dlpack__"):
        return _read_memory(obj, name)
    try:
        return _read_dlpack(obj, name)
    except BufferError as error:
        if (array := _read_memory(obj, name)) is None:
            raise ValueError(f"{name} cannot be exported through DLPack: {error}") from error
        return array


def _is_cuda_wrapper(obj: object) -> bool:
    # The `cuda` of a module, a storage or an encoding moves it, and must not be called.
    packages = {str(kind.__module__).partition(".")[0] for kind in type(obj).__mro__}
    return callable(getattr(obj, "cuda", None)) and packages.isdisjoint(("torch", "rle"))


def _is_immutable(obj: object) -> bool:
    """JAX shares memory between arrays, but does not flag its exports as read-only."""
    return str(type(obj).__module__).partition(".")[0] in ("jax", "jaxlib")


def describe(obj: Any, name: str) -> ForeignArray | Tensor:
    """The pointer, layout and dtype of a foreign array, or the tensor that its `cuda()` gives."""
    kind = f"the class {obj.__name__}" if isinstance(obj, type) else type(obj).__name__
    if not isinstance(obj, type):
        exporter = obj
        array = _read(obj, name)
        if array is None and _is_cuda_wrapper(obj):
            inner = obj.cuda()
            if isinstance(inner, Tensor):
                return inner
            array = _read(inner, f"{name}.cuda()")
            kind += f", whose cuda() returns {type(inner).__name__}"
            exporter = inner
        if array is not None:
            array.owner = _foreign_cuda.Owner(exporter, (array.owner, obj))
            if _is_immutable(exporter):
                array.readonly = True
            return array
    raise TypeError(
        f"{name} must be a tensor, or an array with DLPack, __cuda_array_interface__, "
        f"__array_interface__ or the buffer protocol, but got {kind}"
    )
