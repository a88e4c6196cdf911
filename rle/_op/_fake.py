"""Registers fake kernels, which tell `torch.compile` and `torch.export` the shapes of results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _torch

# The arguments that may be on the CPU when the other tensors are not.
_ON_HOST = ("threshold", "alpha", "heads", "head", "table", "geometry", "sums", "applied")


def unknown_size() -> Any:
    """A size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()


def _check_devices(arguments: dict[str, Any]) -> None:
    tensors = [
        (name, tensor)
        for name, value in arguments.items()
        for tensor in (value if isinstance(value, (list, tuple)) else [value])
        if isinstance(tensor, Tensor) and not (name in _ON_HOST and tensor.device.type == "cpu")
    ]
    for name, tensor in tensors[1:]:
        first_name, first = tensors[0]
        if tensor.device != first.device:
            raise ValueError(
                f"{name} must be on the device of {first_name}, {first.device}, "
                f"but is on {tensor.device}"
            )


def register(op: Any, kernel: Callable[..., Any]) -> None:
    """`torch.library.register_fake`, with a check that all tensors are on one device.

    The dispatcher picks the fake kernel if any argument is a meta tensor. Without the check, a mix
    of real and meta tensors would return uninitialized memory.
    """
    names = [argument.name for argument in _torch.schema_of(op).arguments]

    def checked(*args: Any, **kwargs: Any) -> Any:
        _check_devices(dict(zip(names, args, strict=False), **kwargs))
        return kernel(*args, **kwargs)

    torch.library.register_fake(op, checked)
