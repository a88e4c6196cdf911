"""Torch's operators report a failed CPU allocation as a plain RuntimeError."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SIGNS = ("DefaultCPUAllocator: can't allocate memory", "std::bad_alloc")


def raise_if_out_of_memory(error: Exception) -> None:
    """Raises `torch.OutOfMemoryError`, as rle's operators do, if `error` is such a failure."""
    if isinstance(error, torch.OutOfMemoryError):
        raise error
    failed = type(error) is RuntimeError and any(sign in str(error) for sign in _SIGNS)
    if failed or isinstance(error, MemoryError):
        raise torch.OutOfMemoryError(f"CPU out of memory. {_SIGNS[0]}.") from error


def reports_out_of_memory(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a call raise `OutOfMemoryError` if Python, NumPy or torch runs out of memory in it."""

    @functools.wraps(call)
    def reporting(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            return call(*arguments, **options)
        except (MemoryError, RuntimeError) as error:
            raise_if_out_of_memory(error)
            raise

    return reporting
