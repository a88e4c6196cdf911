"""Gives operators their derivatives, in reverse mode, forward mode and `torch.func`.

`torch.library.register_autograd` has no forward mode and refuses keyword-only tensors, so the
operators get Autograd kernels of their own. `torch.func` runs those once for each of its levels,
as it does the kernels of torch's operators.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._dispatch import in_transform
from .._native import call_directly_detached
from .._torch import below_autograd, in_torch_func, uncompiled

# The arguments of a call by name. Those that have their default value may be missing.
Arguments = dict[str, Any]

_library = torch.library.Library("rle", "IMPL")


class Derivative(NamedTuple):
    """Two linear maps, which take a tangent or a gradient and then the saved tensors.

    Where the operator takes or gives a list of tensors, so do they. They must be made of
    differentiable operators, from which derivatives of any order follow.
    """

    jvp: Callable[..., Any]
    vjp: Callable[..., Any]
    saved: tuple[Tensor | None, ...]
    averages: bool = False  # See Note [Unrounded sums] in _runs/_derivatives.py.


def _as_list(tensors: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


class _Node(_torch.SingleLevelFunction):  # type: ignore[misc]
    """An `autograd.Function` would walk the levels of `torch.func`, as the dispatcher has done."""

    _compiled_autograd_key = staticmethod(_torch.compiled_autograd_key)

    @classmethod
    def attach(cls, *args: Any) -> Any:
        if not in_torch_func():
            return cls.apply(*args)
        with _torch.allow_single_level():
            return cls.apply(*args)


class _Differentiated(_Node):
    """Attaches a derivative to results that exist already.

    The results come in a list, since autograd would turn a tensor that is both input and output
    into a view. `are_lists` tells the form of the operator's input and of its result.
    """

    @staticmethod
    def forward(
        ctx: Any, results: list[Tensor], rule: Derivative, are_lists: tuple[bool, bool], *_: Tensor
    ) -> Any:
        ctx.save_for_backward(*rule.saved)
        ctx.save_for_forward(*rule.saved)
        ctx.jvp_of, ctx.vjp_of, ctx.averages = rule.jvp, rule.vjp, rule.averages
        ctx.takes_list, ctx.gives_list = are_lists
        return tuple(results)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *grads: Tensor) -> Any:
        grad = grads if ctx.gives_list else grads[0]
        return None, None, None, *_as_list(ctx.vjp_of(grad, *ctx.saved_tensors))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        tangent = tangents[3:] if ctx.takes_list else tangents[3]
        # The outer levels of `torch.func` need forward mode, which autograd has turned off.
        with _torch.set_forward_grad_enabled(True):
            return tuple(_as_list(ctx.jvp_of(tangent, *ctx.saved_tensors)))


def _attach(result: Any, x: Tensor | list[Tensor], rule: Derivative) -> Any:
    if isinstance(result, tuple):
        return _attach(result[0], x, rule), *result[1:]
    if not (results := _as_list(result)):
        return result
    are_lists = isinstance(x, list), isinstance(result, list)
    attached = _Differentiated.attach(results, rule, are_lists, *_as_list(x))
    return list(attached) if isinstance(result, list) else attached[0]


class _Overwritten(_Node):
    """Marks an in-place write in grad mode, which a saved program may make. Backward raises."""

    @staticmethod
    def forward(ctx: Any, dst: Tensor, *_: Tensor) -> Any:
        ctx.mark_dirty(dst)
        return dst

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise RuntimeError("rle's in-place operators give no gradient: use rle.decode without out=")


class _TangentFinder(_Node):
    """Detects tangents: autograd calls `jvp` only if an input has one.

    `unpack_dual` would tell too, but it makes a view that a tracer would record in its graph.
    """

    @staticmethod
    def forward(ctx: Any, jvp_calls: list[bool], *_: Tensor) -> None:
        ctx.jvp_calls = jvp_calls

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> None:
        ctx.jvp_calls.append(True)


def _has_tangent(tensors: Sequence[Tensor]) -> bool:
    """Checks the tensors, since a compiled graph enters forward mode without `forward_ad`."""
    if len(tensors) == 1 and type(tensors[0]) is Tensor and not _torch.count_dispatch_modes():
        return _torch.unpack_dual(tensors[0], 0)[1] is not None  # The fast path.
    jvp_calls: list[bool] = []
    _TangentFinder.attach(jvp_calls, *tensors)
    return bool(jvp_calls)


def _needs_gradient(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and _torch.any_requires_grad(tensors)


def _refusal(reason: str) -> ValueError:
    return ValueError(f"{reason}, but an argument is being differentiated: detach it first")


def _refuse_transforms(tensors: Sequence[Tensor], reason: str) -> None:
    """Raises, since forward mode and `torch.func` would treat a missing derivative as zero."""
    if (in_torch_func() and _needs_gradient(tensors)) or _has_tangent(tensors):
        raise _refusal(reason)


def _tensors_in(tree: object) -> list[Tensor]:
    return [leaf for leaf in _torch.tree_leaves(tree) if isinstance(leaf, Tensor)]


def check_constant(tree: object, reason: str) -> None:
    """Refuses a tensor, or nested lists of them, that a transform is differentiating."""
    if in_transform() and not torch.compiler.is_compiling():
        _refuse_transforms(_tensors_in(tree), reason)


def register(op: Any, derivative: Callable[[Any, Arguments], Derivative]) -> Callable[..., Any]:
    """Returns the function that attaches the derivative to a result, given the arguments."""
    names = [argument.name for argument in _torch.schema_of(op).arguments]
    bare = _torch.bare_op(op)

    @uncompiled
    def attach(result: Any, args: Sequence[Any]) -> Any:
        return _attach(result, args[0], derivative(result, dict(zip(names, args, strict=False))))

    @uncompiled
    def kernel(*args: Any, **kwargs: Any) -> Any:
        if (result := call_directly_detached(op, *args, **kwargs)) is None:
            with below_autograd():
                result = bare(*args, **kwargs)
        inputs = _as_list(args[0])
        return attach(result, args) if _needs_gradient(inputs) or _has_tangent(inputs) else result

    _library.impl(op, kernel, "Autograd")
    return attach


def register_refusal(op: Any, reason: str) -> None:
    """If the operator writes, it must be to its first argument."""
    writes, bare = _torch.schema_of(op).is_mutable, _torch.bare_op(op)

    @uncompiled
    def kernel(*args: Any, **kwargs: Any) -> Any:
        tensors = _tensors_in((args, kwargs))
        _refuse_transforms(tensors, reason)
        needs_gradient = _needs_gradient(tensors)
        if writes and needs_gradient:
            _Overwritten.attach(*tensors)
        elif writes:
            torch.autograd.graph.increment_version(args[0])
        with below_autograd():
            result = bare(*args, **kwargs)
        if needs_gradient and any(
            x.is_floating_point() or x.is_complex() for x in _tensors_in(result)
        ):
            raise _refusal(reason)
        return result

    _library.impl(op, kernel, "Autograd")
