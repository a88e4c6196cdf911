"""Torch's own operators tell of a lack of memory on the CPU with a plain RuntimeError."""

import torch

_SIGNS = ("DefaultCPUAllocator: can't allocate memory", "std::bad_alloc")


def raise_if_out_of_memory(error: Exception) -> None:
    """For an `except` block around those operators. It raises what rle's operators do."""
    if isinstance(error, torch.OutOfMemoryError):
        raise error
    failed = type(error) is RuntimeError and any(sign in str(error) for sign in _SIGNS)
    if failed or isinstance(error, MemoryError):
        raise torch.OutOfMemoryError(f"CPU out of memory. {_SIGNS[0]}.") from error
