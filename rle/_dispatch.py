"""Fast paths that call an operator below the Autograd dispatch key, whose kernels are in Python."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad

from ._jit_trace import in_jit_trace, recorded

_Function = TypeVar("_Function", bound=Callable[..., Any])

below_autograd = torch._C._AutoDispatchBelowAutograd
in_torch_func = torch._C._are_functorch_transforms_active


def uncompiled(function: _Function) -> _Function:
    """Makes Dynamo skip a Python kernel, which it would try to compile after a graph break.

    Unlike `torch.compiler.disable`, this does not import Dynamo and costs nothing per call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def in_transform() -> bool:
    """Whether forward mode or `torch.func` is active, which `requires_grad` does not show."""
    return forward_ad._current_level >= 0 or in_torch_func()


def without_autograd(op: Any, first: Tensor, *args: Any, **kwargs: Any) -> Any:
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
        return op._op(first, *args, **kwargs)


def without_gradient(op: Any, *args: Any) -> Any:
    """Calls `op`, and skips its Autograd kernel even if an argument requires grad."""
    if in_jit_trace():
        return recorded(op, *args)
    if torch.compiler.is_compiling() or in_transform():
        return op(*args)
    with below_autograd():
        return op._op(*args)


def without_autograd_on_list(op: Any, items: list[Tensor], *args: Any) -> Any:
    if torch.compiler.is_compiling() or (torch._C._any_requires_grad(items) and not in_jit_trace()):
        return op(items, *args)
    return without_gradient(op, items, *args)
