"""The device of another library's CUDA memory, and the order of its stream and torch's."""

import ctypes
import functools
from typing import Any

import torch

from ._native import ForeignArray

_LEGACY_DEFAULT_STREAM = 1
_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9


@functools.cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _index_of_address(address: int, name: str) -> int:
    index = ctypes.c_int()
    status = _driver().cuPointerGetAttribute(
        ctypes.byref(index), _CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ctypes.c_uint64(address)
    )
    if status != 0:
        raise ValueError(
            f"the data in {name}.__cuda_array_interface__ must be CUDA memory, "
            f"but the driver answers error {status} for address {address:#x}"
        )
    return index.value


def _device(index: int) -> torch.device:
    return torch.device("cuda", index)


def _checked_index(index: int | None, address: int, name: str) -> int:
    if not torch.cuda.is_available():
        raise ValueError(f"{name} is in CUDA memory, but torch {torch.__version__} finds no GPU")
    if index is None:
        return _index_of_address(address, name) if address else torch.cuda.current_device()
    if not 0 <= index < torch.cuda.device_count():
        raise ValueError(
            f"{name} must be on one of the {torch.cuda.device_count()} CUDA devices that torch "
            f"finds, but is on device {index}"
        )
    return index


def current_stream(index: int, name: str) -> int:
    """Torch's current stream as both protocols number it: they forbid 0."""
    stream = torch.cuda.current_stream(_checked_index(index, 0, name))
    return int(stream.cuda_stream) or _LEGACY_DEFAULT_STREAM


class _Loan:
    """Holds an owner, and orders the streams both ways.

    Torch's stream waits for what the producer has queued. When the last view is gone, the
    producer's stream waits for what torch has queued, before it may reuse the memory. For an
    argument of an encoder or a destination, that is when the call returns. The host never waits.
    """

    def __init__(self, owner: object, ours: Any, theirs: Any) -> None:
        self._owner, self._ours, self._theirs = owner, ours, theirs
        ours.wait_stream(theirs)

    def __del__(self) -> None:
        self._theirs.wait_stream(self._ours)


def borrow(array: ForeignArray, name: str) -> torch.device:
    """Makes `array` safe to use on torch's current stream, and returns its device."""
    index = _checked_index(array.device_index, 0 if array.empty else array.address, name)
    if array.stream is not None and not array.empty and array.stream != current_stream(index, name):
        # ExternalStream would take the handle 1 for one of torch's own stream ids.
        theirs = (
            torch.cuda.default_stream(index)
            if array.stream == _LEGACY_DEFAULT_STREAM
            else torch.cuda.ExternalStream(array.stream, index)
        )
        array.owner = _Loan(array.owner, torch.cuda.current_stream(index), theirs)
    return _device(index)
