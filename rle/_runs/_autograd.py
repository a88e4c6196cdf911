"""Derivatives of the operators, in reverse mode, forward mode and `torch.func`.

With the steps (lengths or gaps) held fixed, decoding is a linear map from values to elements. Its
transpose is the operator `_collect`, which sums the elements of each entry. So the JVP of each is
itself, and the VJP of each is the other, to any order. Encoding is `_collect`, divided by the
lengths in value runs.

`torch.library.register_autograd` has no forward mode and refuses keyword-only tensors, so the
operators get Autograd kernels of their own. `torch.func` runs those once for each of its levels,
as it does the kernels of torch's operators.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.utils._pytree import tree_leaves

from .. import _checks
from .._dispatch import below_autograd, in_torch_func, in_transform, uncompiled
from . import _ordered_sums

_ops = torch.ops.rle
_library = torch.library.Library("rle", "IMPL")
_dispatch_modes = torch._C._len_torch_dispatch_stack


def join_shapes(shapes: Sequence[torch.Size]) -> tuple[list[int], list[int]]:
    """The dims and ranks that `_decode_list` takes."""
    return [size for shape in shapes for size in shape], [len(shape) for shape in shapes]


def widened(x: Tensor) -> Tensor:
    """`x` in a dtype that is wide enough to compute a derivative in."""
    if x.dtype == torch.float4_e2m1fn_x2:
        raise ValueError(f"this call has no gradient for {x.dtype}, as an element is two numbers")
    return x.float() if x.itemsize < 4 else x


class _Structure(NamedTuple):
    """The non-differentiable part of an encoding, which maps its entries to elements."""

    steps: Tensor
    live: Tensor | None = None  # The encoding's count.
    offsets: Tensor | None = None
    sparse: bool = False
    listed: bool = False
    well_formed: bool = False  # True if an encoder made it, or decoding has checked it.

    def save(self, ctx: Any, dense: Sequence[Tensor]) -> None:
        ctx.save_for_backward(self.steps, self.live, self.offsets)
        ctx.save_for_forward(self.steps, self.live, self.offsets)
        ctx.flags = self.sparse, self.listed, self.well_formed
        ctx.shapes = [tensor.shape for tensor in dense]

    @staticmethod
    def load(ctx: Any) -> "_Structure":
        return _Structure(*ctx.saved_tensors, *ctx.flags)

    def spread(self, values: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
        steps, count, offsets, sparse, listed, _ = self
        if listed and offsets is not None:
            joined = join_shapes(shapes)
            return list(_ops._decode_list.default(values, steps, *joined, offsets, sparse, False))
        return [_ops._decode.default(values, steps, shapes[0], count, offsets, sparse, False)]

    def sum_per_entry(self, dense: Sequence[Tensor]) -> Tensor:
        steps, count, offsets, sparse, listed, well_formed = self
        if sparse or not _ordered_sums.are_needed(dense[0]):
            parts = steps, count, offsets, sparse, not listed
            sums: Tensor = _ops._collect.default(list(dense), *parts)
            return sums
        if offsets is None or well_formed:
            return _ordered_sums.by_steps(dense, steps, count, offsets, listed)
        entries = steps.shape[0]
        numbers = torch.arange(1, entries + 1, device=steps.device)
        decoded = self.spread(numbers, [x.shape for x in dense])
        return _ordered_sums.by_numbers(dense, decoded, entries)

    def per_element(self, sums: Tensor) -> Tensor:
        return widened(sums) / self.steps.clamp(min=1)


# Note [Unrounded sums]
# Autograd rounds the gradient of `values` to their dtype, in which the sum over a long run may
# overflow although its mean does not. So a gradient that goes straight from decoding to encoding
# carries its float64 sums as an attribute. If a hook changed the gradient, or autograd accumulated
# another into it, it is a new tensor or has a new version. The sums are then ignored.
def rounded(sums: Tensor, dtype: torch.dtype, carry: bool) -> Tensor:
    grad = sums.to(dtype)
    if carry and sums.dtype != dtype and not grad.is_inference():
        grad._rle_sums = sums, grad._version  # type: ignore[attr-defined]
    return grad


def unrounded(grad: Tensor) -> Tensor:
    sums, version = getattr(grad, "_rle_sums", (None, None))
    return sums if sums is not None and version == grad._version else grad


def just_averaged(values: Tensor) -> bool:
    """Whether the gradient of `values` goes straight to an operator that can use such sums."""
    return getattr(values.grad_fn, "average", False) is True


class Derivative(torch.autograd.function._SingleLevelFunction):
    """Attaches a derivative to results that exist already.

    The results come in a list, since autograd would turn a tensor that is both input and output
    into a view. Each `jvp` turns forward mode back on, which the outer levels of `torch.func` need.
    An `autograd.Function` would walk those levels itself, which the dispatcher does already.
    """

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @classmethod
    def attach(cls, *args: Any) -> Any:
        apply = cls.apply  # type: ignore[attr-defined]
        if not in_torch_func():
            return apply(*args)
        with enable_single_level_autograd_function():
            return apply(*args)


class _FromValues(Derivative):
    @staticmethod
    def forward(ctx: Any, results: list[Tensor], structure: _Structure, values: Tensor) -> Any:
        structure.save(ctx, results)
        ctx.just_encoded = just_averaged(values)
        return tuple(results)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *grads: Tensor) -> Any:
        sums = _Structure.load(ctx).sum_per_entry(grads)
        return None, None, rounded(sums, grads[0].dtype, ctx.just_encoded)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with _set_fwd_grad_enabled(True):
            return tuple(_Structure.load(ctx).spread(tangents[-1], ctx.shapes))


class _FromElements(Derivative):
    @staticmethod
    def forward(
        ctx: Any, results: list[Tensor], structure: _Structure, average: bool, *xs: Tensor
    ) -> Any:
        structure.save(ctx, xs)
        ctx.average = average and not structure.sparse
        ctx.dtype = xs[0].dtype
        return results[0]

    @staticmethod
    @uncompiled
    def backward(ctx: Any, grad: Tensor) -> Any:
        structure = _Structure.load(ctx)
        if ctx.average:
            grad = structure.per_element(unrounded(grad))
        # A second derivative sums these elements again, so with create_graph they are rounded last.
        if not torch.is_grad_enabled():
            return None, None, None, *structure.spread(grad.to(ctx.dtype), ctx.shapes)
        return None, None, None, *(x.to(ctx.dtype) for x in structure.spread(grad, ctx.shapes))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        structure = _Structure.load(ctx)
        with _set_fwd_grad_enabled(True):
            sums = structure.sum_per_entry(tangents[3:])
            return structure.per_element(sums).to(ctx.dtype) if ctx.average else sums


class _Overwritten(Derivative):
    """Marks an in-place write in grad mode, which a saved program may make. Backward raises."""

    @staticmethod
    def forward(ctx: Any, dst: Tensor, *_: Tensor) -> Any:
        ctx.mark_dirty(dst)
        return dst

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise RuntimeError("rle's in-place operators give no gradient: use rle.decode without out=")


class _TangentFinder(Derivative):
    """Detects tangents: autograd calls `jvp` only if an input has one.

    `_unpack_dual` would tell too, but it makes a view that a tracer would record in its graph.
    """

    @staticmethod
    def forward(ctx: Any, found: list[bool], *_: Tensor) -> None:
        ctx.found = found

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> None:
        ctx.found.append(True)


def _has_tangent(tensors: Sequence[Tensor]) -> bool:
    """Checks the tensors, since a compiled graph enters forward mode without `forward_ad`."""
    if len(tensors) == 1 and type(tensors[0]) is Tensor and not _dispatch_modes():
        return torch._unpack_dual(tensors[0], 0)[1] is not None  # The fast path.
    found: list[bool] = []
    _TangentFinder.attach(found, *tensors)
    return bool(found)


def _refuse_derivatives(tensors: Sequence[Tensor], reason: str) -> None:
    """Raises, since forward mode and `torch.func` would treat a missing derivative as zero."""
    if (in_torch_func() and _needs_gradient(tensors)) or _has_tangent(tensors):
        raise _checks._AutogradRefusal(
            f"{reason}, but an argument is being differentiated: detach it first"
        )


def check_constant(tree: object, reason: str) -> None:
    """`_refuse_derivatives` outside an operator, for a tensor or nested lists of tensors."""
    if in_transform() and not torch.compiler.is_compiling():
        _refuse_derivatives([x for x in tree_leaves(tree) if isinstance(x, Tensor)], reason)


def _needs_gradient(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


def register(name: str, attach: Callable[[Any, dict[str, Any]], Any]) -> None:
    """`attach(result, arguments)` gives the result its derivative. Only argument 0 has one."""
    op = getattr(_ops, name).default
    names = [argument.name for argument in op._schema.arguments]

    @uncompiled
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with below_autograd():
            result = op._op(*args, **kwargs)
        inputs = args[0] if isinstance(args[0], list) else args[:1]
        if _needs_gradient(inputs) or _has_tangent(inputs):
            return attach(result, dict(zip(names, args, strict=False)))
        return result

    _library.impl(name, kernel, "Autograd")


def register_refusal(name: str, reason: str, writes: bool = False) -> None:
    """Registers the Autograd kernel of an operator that is not differentiable."""
    op = getattr(_ops, name).default

    @uncompiled
    def kernel(*args: Any) -> Any:
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        _refuse_derivatives(tensors, reason)
        if writes and _needs_gradient(tensors):
            _Overwritten.attach(*tensors)
        elif writes:
            torch.autograd.graph.increment_version(args[0])
        with below_autograd():
            return op._op(*args)

    _library.impl(name, kernel, "Autograd")


def encoded(result: Any, xs: list[Tensor], **structure: Any) -> Any:
    values, steps = result[:2]
    own = _Structure(steps, **structure, well_formed=True)
    return _FromElements.attach([values], own, True, *xs), *result[1:]


def _decoded(result: Tensor, given: dict[str, Any], steps: str, sparse: bool) -> Any:
    parts = given[steps], given.get("count"), given.get("offsets"), sparse
    structure = _Structure(*parts, well_formed=given.get("check", True))
    return _FromValues.attach([result], structure, given["values"])[0]


def _decoded_list(result: list[Tensor], given: dict[str, Any]) -> Any:
    parts = given["steps"], None, given["offsets"], given["sparse"]
    structure = _Structure(*parts, listed=True, well_formed=given["check"])
    return list(_FromValues.attach(result, structure, given["values"])) if result else result


def _collected(result: Tensor, given: dict[str, Any]) -> Any:
    parts = (given[name] for name in ("steps", "count", "offsets", "sparse"))
    structure = _Structure(*parts)._replace(listed=not given["stacked"])
    return _FromElements.attach([result], structure, False, *given["xs"])


register("encode", lambda out, given: encoded(out, [given["x"]]))
register("encode_sparse", lambda out, given: encoded(out, [given["x"]], sparse=True))
register(
    "_encode_fixed",
    lambda out, given: encoded(out, [given["x"]], live=out[2], sparse=given["sparse"]),
)
register(
    "_encode_batch",
    lambda out, given: encoded(
        out, given["xs"], offsets=out[2], sparse=given["sparse"], listed=not given["stacked"]
    ),
)
register(
    "_encode_batch_fixed",
    lambda out, given: encoded(
        out,
        given["xs"],
        live=out[3],
        offsets=out[2],
        sparse=given["sparse"],
        listed=not given["stacked"],
    ),
)
register("encode_topk", lambda out, given: encoded(out, [given["x"]], sparse=True))
register("decode", lambda out, given: _decoded(out, given, "lengths", False))
register("_decode_flat", lambda out, given: _decoded(out, given, "lengths", False))
register("decode_sparse", lambda out, given: _decoded(out, given, "gaps", True))
register("_decode", lambda out, given: _decoded(out, given, "steps", given["sparse"]))
register("_decode_list", _decoded_list)
register("_collect", _collected)

for _name in ("_decode_into", "_patch", "_add"):
    register_refusal(_name, "writing in place gives no derivative", writes=True)
for _name in ("_compress", "_compress_entries", "_compress_level1", "_compress_entries_level1"):
    register_refusal(_name, "a blob holds no derivative")
