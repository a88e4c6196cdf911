"""Fast paths that call an operator below the Autograd dispatch key, whose kernels are in Python."""

from typing import Any

import torch
from torch import Tensor

from ._jit_trace import in_jit_trace, recorded
from ._torch import (
    any_requires_grad,
    bare_op,
    below_autograd,
    in_torch_func,
    may_be_in_forward_mode,
)


def in_transform() -> bool:
    """Whether forward mode or `torch.func` is active, which `requires_grad` does not show."""
    return may_be_in_forward_mode() or in_torch_func()


def call_op(op: Any, first: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Calls `op`, and skips its Autograd kernel unless `first` may need a derivative."""
    if in_jit_trace():
        return recorded(op, first, *args, **kwargs)
    if (
        torch.compiler.is_compiling()
        or (first.requires_grad and torch.is_grad_enabled())
        or in_transform()
    ):
        return op(first, *args, **kwargs)
    with below_autograd():
        return bare_op(op)(first, *args, **kwargs)


def call_detached(op: Any, *args: Any) -> Any:
    """Calls `op`, and skips its Autograd kernel even if an argument requires grad."""
    if in_jit_trace():
        return recorded(op, *args)
    if torch.compiler.is_compiling() or in_transform():
        return op(*args)
    with below_autograd():
        return bare_op(op)(*args)


def call_on_list(op: Any, items: list[Tensor], *args: Any) -> Any:
    """As `call_op`, for an operator whose first argument is a list."""
    if torch.compiler.is_compiling() or (any_requires_grad(items) and not in_jit_trace()):
        return op(items, *args)
    return call_detached(op, items, *args)
