"""Gradients of the operators.

With the steps held fixed, decoding is a linear map from values to elements, and `_collect` is its
transpose. Each is the other's gradient, to any order, and encoding is a scaled `_collect`.

`torch.library.register_autograd` refuses keyword-only tensors, which `encode_sparse` has, so the
operators get Autograd kernels of their own.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_ops = torch.ops.rle
_below_autograd = torch._C._AutoDispatchBelowAutograd
_library = torch.library.Library("rle", "IMPL")


def without_autograd(op: Any, first: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Calls `op`, sparing it the trip through its Python Autograd kernel if nothing needs that."""
    if first.requires_grad or torch.compiler.is_compiling():
        return op(first, *args, **kwargs)
    with _below_autograd():
        return op(first, *args, **kwargs)


def decode_items(
    values: Tensor,
    steps: Tensor,
    shapes: Sequence[torch.Size],
    offsets: Tensor,
    sparse: bool,
    check: bool,
) -> list[Tensor]:
    dims = [size for shape in shapes for size in shape]
    ranks = [len(shape) for shape in shapes]
    return list(_ops._decode_list.default(values, steps, dims, ranks, offsets, sparse, check))


class _Structure(NamedTuple):
    """Which entry fills which elements."""

    steps: Tensor
    live: Tensor | None = None  # The encoding's count.
    offsets: Tensor | None = None
    sparse: bool = False
    listed: bool = False

    def save(self, ctx: Any) -> None:
        ctx.save_for_backward(self.steps, self.live, self.offsets)
        ctx.flags = self.sparse, self.listed

    @staticmethod
    def load(ctx: Any) -> "_Structure":
        return _Structure(*ctx.saved_tensors, *ctx.flags)


def _computable(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype.itemsize < 4 else tensor


# Both functions attach a gradient to results that exist already. Those come inside a list, since
# autograd would turn a tensor that is both input and output into a view.
class _FromValues(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: list[Tensor], structure: _Structure, values: Tensor) -> Any:
        structure.save(ctx)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        steps, count, offsets, sparse, listed = _Structure.load(ctx)
        sums = _ops._collect.default(list(grads), steps, count, offsets, sparse, not listed)
        return None, None, sums.to(grads[0].dtype)


class _FromElements(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, results: list[Tensor], structure: _Structure, average: bool, *xs: Tensor
    ) -> Any:
        structure.save(ctx)
        ctx.average = average
        ctx.dtype = xs[0].dtype
        ctx.shapes = [x.shape for x in xs]
        return results[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        steps, count, offsets, sparse, listed = _Structure.load(ctx)
        if ctx.average and not sparse:
            grad = _computable(grad) / steps.clamp(min=1)
        grad = grad.to(ctx.dtype)
        if listed and offsets is not None:
            return None, None, None, *decode_items(grad, steps, ctx.shapes, offsets, sparse, False)
        spread = _ops._decode.default(grad, steps, ctx.shapes[0], count, offsets, sparse, False)
        return None, None, None, spread


def _register(name: str, attach: Callable[[Any, dict[str, Any]], Any]) -> None:
    """`attach(result, arguments)` gives the result its gradient. Only argument 0 has one."""
    op = getattr(_ops, name).default
    names = [argument.name for argument in op._schema.arguments]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with _below_autograd():
            result = op(*args, **kwargs)
        inputs = args[0] if isinstance(args[0], list) else args[:1]
        if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in inputs):
            return result
        return attach(result, dict(zip(names, args, strict=False)))

    _library.impl(name, kernel, "Autograd")


def _encoded(result: Any, xs: list[Tensor], **structure: Any) -> Any:
    values, steps = result[:2]
    return _FromElements.apply([values], _Structure(steps, **structure), True, *xs), *result[1:]


def _decoded(result: Tensor, given: dict[str, Any], steps: str, sparse: bool) -> Any:
    structure = _Structure(given[steps], given.get("count"), given.get("offsets"), sparse)
    return _FromValues.apply([result], structure, given["values"])[0]


def _decoded_list(result: list[Tensor], given: dict[str, Any]) -> Any:
    structure = _Structure(given["steps"], None, given["offsets"], given["sparse"], listed=True)
    return list(_FromValues.apply(result, structure, given["values"])) if result else result


def _collected(result: Tensor, given: dict[str, Any]) -> Any:
    parts = (given[name] for name in ("steps", "count", "offsets", "sparse"))
    structure = _Structure(*parts)._replace(listed=not given["stacked"])
    return _FromElements.apply([result], structure, False, *given["xs"])


_register("encode", lambda out, given: _encoded(out, [given["x"]]))
_register("encode_sparse", lambda out, given: _encoded(out, [given["x"]], sparse=True))
_register(
    "_encode_fixed",
    lambda out, given: _encoded(out, [given["x"]], live=out[2], sparse=given["sparse"]),
)
_register(
    "_encode_batch",
    lambda out, given: _encoded(
        out, given["xs"], offsets=out[2], sparse=given["sparse"], listed=not given["stacked"]
    ),
)
_register("decode", lambda out, given: _decoded(out, given, "lengths", False))
_register("_decode_flat", lambda out, given: _decoded(out, given, "lengths", False))
_register("decode_sparse", lambda out, given: _decoded(out, given, "gaps", True))
_register("_decode", lambda out, given: _decoded(out, given, "steps", given["sparse"]))
_register("_decode_list", _decoded_list)
_register("_collect", _collected)
