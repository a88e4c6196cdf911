"""Finds the device of another library's CUDA memory, and synchronizes its stream with torch's."""

import contextlib
import contextvars
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from .._native import ForeignArray, read_stream

_Result = TypeVar("_Result")

_LEGACY_DEFAULT_STREAM = 1
_PER_THREAD_STREAM = 2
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
    """Torch's current stream as an integer. Both protocols write the default stream as 1, not 0."""
    stream = torch.cuda.current_stream(_checked_index(index, 0, name))
    return int(stream.cuda_stream) or _LEGACY_DEFAULT_STREAM


def made_current(index: int) -> contextlib.AbstractContextManager[None]:
    """Makes a device current, as it must be whenever a producer is asked about memory on it.

    Torch refuses to export from another device, and CuPy names and orders the stream of the
    current one.
    """
    return torch.cuda.device(index)


class Owner(NamedTuple):
    """What keeps an array's memory alive."""

    exporter: Any  # The object whose protocol was read.
    held: object


def _told_stream(exporter: Any, index: int) -> int | None:
    """The stream that `__cuda_array_interface__` names now, if there is one to read."""
    # Producers refuse the interface in many ways, as for the dtypes that it lacks.
    with made_current(index), contextlib.suppress(Exception):
        return read_stream(exporter.__cuda_array_interface__, "the array")
    return None


class _Loan:
    """Keeps the producer's memory alive, and synchronizes the two streams at both ends of its use.

    Torch's stream waits for what the producer has queued. At the end, the producer's stream waits
    for what torch has queued, before it may reuse the memory. If that stream is unknown, the host
    waits instead.
    """

    def __init__(self, owner: Owner, handle: int | None, index: int) -> None:
        self._owner, self._handle, self._index = owner, handle, index
        self._thread = threading.current_thread()
        self._ours = torch.cuda.current_stream(index)
        if handle is None:
            return
        # ExternalStream would take the handle 1 for one of torch's own stream ids.
        self._theirs = (
            torch.cuda.default_stream(index)
            if handle == _LEGACY_DEFAULT_STREAM
            else torch.cuda.ExternalStream(handle, index)
        )
        self._ours.wait_stream(self._theirs)

    def _handle_is_valid(self) -> bool:
        if self._handle == _LEGACY_DEFAULT_STREAM:
            return True
        if self._handle == _PER_THREAD_STREAM:
            return threading.current_thread() is self._thread
        # CuPy names its current stream, which the array does not keep alive. CUDA cannot be asked
        # whether a handle is stale, so only one that the producer still names is used.
        return _told_stream(self._owner.exporter, self._index) == self._handle

    def end(self) -> None:
        if self._handle is not None and self._handle_is_valid():
            self._theirs.wait_stream(self._ours)
        elif not torch.cuda.is_current_stream_capturing():  # A wait would spoil the capture.
            self._ours.synchronize()


class _ViewLoan(_Loan):
    """Ends when the last view is gone. For an argument, that is when the call returns."""

    def __del__(self) -> None:
        self.end()


_call_loans: contextvars.ContextVar[list[_Loan]] = contextvars.ContextVar("rle.call_loans")


def _end_all(loans: list[_Loan]) -> None:
    while loans:
        loans[-1].end()
        # The caller's own code, such as a `set_extra_state`, may have kept a view.
        if (kept := weakref.ref(loans.pop())()) is not None:
            kept.__class__ = _ViewLoan


def ending_loans(function: Callable[..., _Result], *arguments: object) -> _Result:
    """Calls `function`, and then ends its loans here. A finalizer would swallow a Ctrl-C."""
    loans: list[_Loan] = []
    context = contextvars.copy_context()  # No interrupt can keep `run` from leaving it.
    context.run(_call_loans.set, loans)
    try:
        result = context.run(function, *arguments)
        _end_all(loans)
    except BaseException:
        _end_all(loans)
        raise
    return result


def borrow(array: ForeignArray, name: str) -> torch.device:
    """Makes `array` safe to use on torch's current stream, and returns its device."""
    index = _checked_index(array.device_index, 0 if array.empty else array.address, name)
    # DLPack does not name the producer's stream, but __cuda_array_interface__ may. If that has been
    # read already, it was before its device was known.
    stream = _told_stream(array.owner.exporter, index) or array.stream
    # An interface without a stream says that no order is needed, but DLPack says no such thing.
    is_ordered = (
        array.device_index is None if stream is None else stream == current_stream(index, name)
    )
    if not (is_ordered or array.empty):
        if (loans := _call_loans.get(None)) is None:
            array.owner = _ViewLoan(array.owner, stream, index)
        else:
            loans.append(_Loan(array.owner, stream, index))
            array.owner = loans[-1]
    return _device(index)
