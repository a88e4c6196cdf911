"""Turns what callers pass into tensors."""

from torch import Tensor


def readable(obj: object, name: str) -> Tensor:
    """`obj` as a tensor that will only be read."""
    if isinstance(obj, Tensor):
        return obj
    raise TypeError(f"{name} must be a tensor, but got {type(obj).__name__}")


def writable(obj: object, name: str) -> Tensor:
    """`obj` as a tensor through which writes reach it."""
    return readable(obj, name)
