"""Registers fake kernels, which tell `torch.compile` and `torch.export` the shapes of results."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

# Scalar arguments, which may be on the CPU when the other tensors are not.
_SCALARS = ("threshold", "alpha", "heads", "applied")


def unknown_size() -> Any:
    """A size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()


def _check_devices(arguments: dict[str, Any]) -> None:
    tensors = [
        (name, tensor)
        for name, held in arguments.items()
        for tensor in (held if isinstance(held, (list, tuple)) else [held])
        if isinstance(tensor, Tensor) and not (name in _SCALARS and tensor.device.type == "cpu")
    ]
    for name, tensor in tensors[1:]:
        first_name, first = tensors[0]
        if tensor.device != first.device:
            raise ValueError(
                f"{name} must be on the device of {first_name}, {first.device}, "
                f"but is on {tensor.device}"
            )


def register_fake(name: str) -> Callable[[_Kernel], _Kernel]:
    """`torch.library.register_fake`, with a check that all tensors are on one device.

    The dispatcher picks the fake kernel if any argument is a meta tensor. Without the check, a mix
    of real and meta tensors would return uninitialized memory.
    """
    op = getattr(torch.ops.rle, name.removeprefix("rle::")).default
    names = [argument.name for argument in op._schema.arguments]

    def register(kernel: _Kernel) -> _Kernel:
        def checked(*args: Any, **kwargs: Any) -> Any:
            _check_devices(dict(zip(names, args, strict=False), **kwargs))
            return kernel(*args, **kwargs)

        torch.library.register_fake(name, checked)
        return kernel

    return register
