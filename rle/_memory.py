"""Torch's operators report a failed CPU allocation as a plain RuntimeError."""

import torch

_SIGNS = ("DefaultCPUAllocator: can't allocate memory", "std::bad_alloc")


def raise_if_out_of_memory(error: Exception) -> None:
    """Raises `torch.OutOfMemoryError`, as rle's operators do, if `error` is such a failure."""
    if isinstance(error, torch.OutOfMemoryError):
        raise error
    failed = type(error) is RuntimeError and any(sign in str(error) for sign in _SIGNS)
    if failed or isinstance(error, MemoryError):
        raise torch.OutOfMemoryError(f"CPU out of memory. {_SIGNS[0]}.") from error
