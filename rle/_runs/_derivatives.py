"""Derivatives of the operators on runs of elements.

With the steps (lengths or gaps) held fixed, decoding is a linear map from values to elements. Its
transpose is the operator `_collect`, which sums the elements of each entry. So the JVP of each is
itself, and the VJP of each is the other, to any order. Encoding is `_collect`, divided by the
lengths in value runs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._op import Arguments, Derivative
from .._torch import version_of
from . import _ordered_sums

_ops = torch.ops.rle


def join_shapes(shapes: Sequence[torch.Size]) -> tuple[list[int], list[int]]:
    """The dims and ranks that `_decode_list` takes."""
    return [size for shape in shapes for size in shape], [len(shape) for shape in shapes]


def widened(x: Tensor) -> Tensor:
    """`x` in a dtype that is wide enough to compute a derivative in."""
    if x.dtype == torch.float4_e2m1fn_x2:
        raise ValueError(f"this call has no gradient for {x.dtype}, as an element is two numbers")
    return x.float() if x.itemsize < 4 else x


class _Layout(NamedTuple):
    """The non-differentiable part of an encoding, which maps its entries to elements."""

    steps: Tensor
    live: Tensor | None = None  # The encoding's count.
    offsets: Tensor | None = None
    sparse: bool = False
    listed: bool = False
    well_formed: bool = False  # True if an encoder made it, or decoding has checked it.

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
        grad._rle_sums = sums, version_of(grad)  # type: ignore[attr-defined]
    return grad


def unrounded(grad: Tensor) -> Tensor:
    sums, version = getattr(grad, "_rle_sums", (None, None))
    return sums if sums is not None and version == version_of(grad) else grad


def just_averaged(values: Tensor) -> bool:
    """Whether the gradient of `values` goes straight to an operator that can use such sums."""
    return getattr(values.grad_fn, "averages", False) is True


def _summing(layout: _Layout, x: Tensor | list[Tensor], average: bool) -> Derivative:
    """For the sum, or the mean, of the elements of each entry."""
    is_list = isinstance(x, list)
    xs = [x] if isinstance(x, Tensor) else x
    shapes, dtype, flags = [item.shape for item in xs], xs[0].dtype, layout[3:]

    def jvp(tangent: Any, *saved: Any) -> Tensor:
        layout = _Layout._make(saved + flags)
        sums = layout.sum_per_entry(tangent if is_list else [tangent])
        return layout.per_element(sums).to(dtype) if average else sums

    def vjp(grad: Tensor, *saved: Any) -> list[Tensor]:
        layout = _Layout._make(saved + flags)
        if average:
            grad = layout.per_element(unrounded(grad))
        # A second derivative sums these elements again, so with create_graph they are rounded last.
        if not torch.is_grad_enabled():
            return layout.spread(grad.to(dtype), shapes)
        return [item.to(dtype) for item in layout.spread(grad, shapes)]

    return Derivative(jvp, vjp, layout[:3], average)


def encoding(x: Tensor | list[Tensor], steps: Tensor, sparse: bool, **parts: Any) -> Derivative:
    """For any encoder. `parts` are the other fields of the layout."""
    return _summing(_Layout(steps, sparse=sparse, well_formed=True, **parts), x, not sparse)


def of_encode(result: Any, arguments: Arguments, sparse: bool) -> Derivative:
    return encoding(arguments["x"], result[1], sparse, live=result[2] if len(result) > 2 else None)


def of_encode_batch(result: Any, arguments: Arguments) -> Derivative:
    _, steps, offsets, count = result
    live, listed = None if arguments["capacity"] is None else count, not arguments["stacked"]
    return encoding(
        arguments["xs"], steps, arguments["sparse"], live=live, offsets=offsets, listed=listed
    )


def of_collect(result: Tensor, arguments: Arguments) -> Derivative:
    parts = (arguments[name] for name in ("steps", "count", "offsets", "sparse"))
    layout = _Layout(*parts)._replace(listed=not arguments["stacked"])
    return _summing(layout, arguments["xs"], average=False)


def of_decode(result: Tensor | list[Tensor], arguments: Arguments) -> Derivative:
    """For any decoder. The public ones tell their coding by the name of their second argument."""
    values, steps, *_ = arguments.values()
    is_list = isinstance(result, list)
    shapes = [item.shape for item in ([result] if isinstance(result, Tensor) else result)]
    flags = arguments.get("sparse", "gaps" in arguments), is_list, arguments.get("check", True)
    carries = just_averaged(values)

    def jvp(tangent: Tensor, *saved: Any) -> list[Tensor]:
        return _Layout._make(saved + flags).spread(tangent, shapes)

    def vjp(grad: Any, *saved: Any) -> Tensor:
        grads = grad if is_list else [grad]
        return rounded(_Layout._make(saved + flags).sum_per_entry(grads), grads[0].dtype, carries)

    return Derivative(jvp, vjp, (steps, arguments.get("count"), arguments.get("offsets")))
