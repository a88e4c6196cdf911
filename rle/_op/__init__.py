"""Declares how an operator takes part in torch's transforms. `csrc/ops` defines the operators."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .. import _jit_trace, _native, _torch
from . import _autograd, _cuda_graphs, _fake, _vmap
from ._autograd import Arguments, Derivative, check_constant
from ._cuda_graphs import CaptureRule
from ._fake import unknown_size
from ._vmap import Samples, VmapCall, one_by_one

__all__ = [
    "CAPTURE_RULES",
    "Arguments",
    "Derivative",
    "Samples",
    "VmapCall",
    "check_constant",
    "declare",
    "one_by_one",
    "unknown_size",
]

_Fake = TypeVar("_Fake", bound=Callable[..., Any])

# The `capture` of each declared operator, by its name.
CAPTURE_RULES: dict[str, CaptureRule] = {}


def declare(
    name: str,
    *,
    derivative: Callable[[Any, Arguments], Derivative] | str | None = "this call has no derivative",
    vmap: Callable[[VmapCall], Any] | None = None,
    capture: CaptureRule = False,
    jit_trace: bool = False,
) -> Callable[[_Fake], _Fake]:
    """Decorates the operator's fake kernel, which gives the shapes and dtypes of its results.

    With the defaults, the operator is right under every transform, or raises.

    Args:
        name: The operator, in `torch.ops.rle`.
        derivative: Gives the derivative of the first result by the first argument. Or the reason
            why there is none, with which a call that needs one raises. None is the fastest, and is
            for results that are constant, as integers are.
        vmap: Takes the samples of `torch.vmap` at once. By default, a loop takes one at a time.
        capture: Whether a CUDA graph may hold a call, which must then neither wait nor upload.
        jit_trace: Whether `torch.jit.trace` may record it. The Python code around it must then
            read no tensor's values.
    """
    op = getattr(torch.ops.rle, name).default

    def register(fake: _Fake) -> _Fake:
        _fake.register(op, fake)
        attach: object = None
        if isinstance(derivative, str):
            _autograd.register_refusal(op, derivative)
            attach = False
        elif derivative is not None:
            attach = _autograd.register(op, derivative)
        arguments = _torch.schema_of(op).arguments
        names = tuple(sys.intern(argument.name) for argument in arguments)
        defaults = tuple(each.default_value for each in arguments if each.has_default_value())
        _native.declare_direct_call(op, name, names, defaults, attach)
        _vmap.register(op, vmap)
        _cuda_graphs.register(op, capture)
        _jit_trace.register(op, may_record=jit_trace)
        CAPTURE_RULES[name] = capture
        return fake

    return register
