"""Calls an operator by the cheapest way that nobody can tell from a call through the dispatcher.

That is a direct call, which returns None where it cannot serve and which Dynamo cannot trace; see
Note [Direct calls] in csrc/ops/direct.h. Next comes a call below the Autograd dispatch key, whose
kernels are in Python.
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._jit_trace import in_jit_trace, recorded
from ._native import allow_direct_calls, call_directly, call_directly_detached
from ._torch import (
    any_requires_grad,
    bare_op,
    below_autograd,
    direct_call_hooks,
    in_torch_func,
    may_be_in_forward_mode,
)

if (_hooks := direct_call_hooks()) is not None:
    allow_direct_calls(
        tensor=Tensor,
        parameter=torch.nn.Parameter,
        is_neg=Tensor.is_neg,
        is_conj=Tensor.is_conj,
        grad_enabled=torch.is_grad_enabled,
        **_hooks,
    )


def in_transform() -> bool:
    """Whether forward mode or `torch.func` is active, which `requires_grad` does not show."""
    return may_be_in_forward_mode() or in_torch_func()


def call_op(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls `op`, and skips its Autograd kernel unless the first argument may need a derivative."""
    if not is_dynamo_compiling() and (result := call_directly(op, *args, **kwargs)) is not None:
        return result
    if in_jit_trace():
        return recorded(op, *args, **kwargs)
    if (
        torch.compiler.is_compiling()
        or (args[0].requires_grad and torch.is_grad_enabled())
        or in_transform()
    ):
        return op(*args, **kwargs)
    with below_autograd():
        return bare_op(op)(*args, **kwargs)


def call_detached(op: Any, *args: Any) -> Any:
    """Calls `op`, and skips its Autograd kernel even if an argument requires grad."""
    if not is_dynamo_compiling() and (result := call_directly_detached(op, *args)) is not None:
        return result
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
