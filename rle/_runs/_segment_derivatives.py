"""Derivatives of the operators that work by the bounds of runs.

`_spread` and a `_reduce` that sums are each other's transposes, and the rest are made of those.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._dispatch import call_detached, call_op
from .._op import Arguments, Derivative
from ._derivatives import encoding, just_averaged, rounded, unrounded, widened
from ._encoding import REDUCTIONS, resized, rising

_ops = torch.ops.rle
_SUM, _MEAN = REDUCTIONS.index("sum"), REDUCTIONS.index("mean")


def _along(numbers: Tensor, dim: int, x: Tensor) -> Tensor:
    """A number for each slice of `x`, shaped to broadcast."""
    return numbers.view(numbers.shape[0], *[1] * (x.dim() - dim % x.dim() - 1))


def _spread(values: Tensor, bounds: Tensor, dim: int, size: int) -> Tensor:
    dense: Tensor = call_op(_ops._spread.default, values, bounds, dim, size)
    return dense


def _reduce(x: Tensor, bounds: Tensor, dim: int, op: int) -> Tensor:
    summable = widened(x) if x.itemsize == 1 else x
    reduced: Tensor = call_op(_ops._reduce.default, summable, bounds, dim, op)
    return reduced if summable is x else reduced.to(x.dtype)


def _bounds(steps: Tensor, count: Tensor | None, size: int, sparse: bool) -> Tensor:
    parts = steps, count, None, [size], False, sparse, None, False
    bounds: Tensor = call_detached(_ops._bounds.default, *parts)
    return bounds


def _by_steps(size: int, sparse: bool) -> Callable[..., Tensor]:
    return lambda steps, count: _bounds(steps, count, size, sparse)


def _pooling(
    dtype: torch.dtype,
    dim: int,
    size: int,
    op: int,
    bounds_of: Callable[..., Tensor],
    *to_save: Any,
) -> Derivative:
    """For a sum or a mean of the slices of each entry."""

    def vjp(grad: Tensor, *saved: Any) -> Tensor:
        bounds = bounds_of(*saved)
        if op == _MEAN:
            lengths = (bounds[1] - bounds[0]).clamp(min=1)
            grad = (widened(unrounded(grad)) / _along(lengths, dim, grad)).to(dtype)
        return _spread(grad, bounds, dim, size)

    return Derivative(
        lambda t, *saved: _reduce(t, bounds_of(*saved), dim, op), vjp, to_save, op == _MEAN
    )


def _spreading(
    values: Tensor,
    dim: int,
    size: int,
    bounds_of: Callable[..., Tensor],
    sums_of: Callable[..., Tensor],
    *to_save: Any,
) -> Derivative:
    carries = just_averaged(values)

    def vjp(grad: Tensor, *saved: Any) -> Tensor:
        if carries or grad.itemsize == 1:
            return rounded(sums_of(widened(grad), *saved), grad.dtype, carries)
        return sums_of(grad, *saved)

    return Derivative(lambda t, *saved: _spread(t, bounds_of(*saved), dim, size), vjp, to_save)


def _extreme(y: Tensor, result: Tensor, bounds: Tensor, dim: int) -> Derivative:
    """As in `torch.amax`, elements that tie for the result share its derivative evenly."""
    size, dtype = y.shape[dim], y.dtype

    def winners(y: Tensor, result: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
        wins = (y == _spread(result.detach(), bounds, dim, size)) | y.isnan()
        return wins, call_detached(_ops._reduce.default, wins, bounds, dim, _SUM).clamp(min=1)

    def jvp(tangent: Tensor, y: Tensor, result: Tensor, bounds: Tensor) -> Tensor:
        wins, ties = winners(y, result, bounds)
        return (_reduce(widened(tangent).where(wins, 0), bounds, dim, _SUM) / ties).to(dtype)

    def vjp(grad: Tensor, y: Tensor, result: Tensor, bounds: Tensor) -> Tensor:
        wins, ties = winners(y, result, bounds)
        return _spread((widened(grad) / ties).to(dtype), bounds, dim, size).where(wins, 0)

    return Derivative(jvp, vjp, (y, result, bounds))


def of_gather(result: Any, arguments: Arguments) -> Derivative:
    values, dim = arguments["values"], arguments["dim"]
    count = values.shape[dim]
    padded = resized(values.shape, dim, count + 1)

    def vjp(grad: Tensor, numbers: Tensor) -> Tensor:
        wide = widened(grad)
        # Slice 0 collects what has no number. Torch orders these sums in deterministic mode.
        index = numbers.clamp(min=0).where(numbers <= count, 0)
        sums = wide.new_zeros(padded).index_add(dim, index, wide)
        return sums.narrow(dim, 1, count).to(grad.dtype)

    def jvp(tangent: Tensor, numbers: Tensor) -> Any:
        return _ops._gather.default(tangent, numbers, dim)

    numbers = arguments["numbers"] if "numbers" in arguments else result[2]
    return Derivative(jvp, vjp, (numbers,))


def of_merge(result: Any, arguments: Arguments) -> Derivative:
    """A merged run is the mean of its elements, as in encoding. So its parts count by length."""
    values, dim = arguments["values"], arguments["dim"]
    count, dtype = values.shape[dim], values.dtype

    def jvp(tangent: Tensor, old: Tensor, new: Tensor, groups: Tensor) -> Tensor:
        weighted = widened(tangent) * _along(old, dim, tangent)
        sums = _reduce(weighted, _bounds(groups, None, count, False), dim, _SUM)
        return (sums / _along(new, dim, sums)).to(dtype)

    def vjp(grad: Tensor, old: Tensor, new: Tensor, groups: Tensor) -> Tensor:
        each = widened(unrounded(grad)) / _along(new, dim, grad)
        parts = _spread(each, _bounds(groups, None, count, False), dim, count)
        return (parts * _along(old, dim, parts)).to(dtype)

    return Derivative(jvp, vjp, (arguments["lengths"], *result[1:]), averages=True)


def of_encode(result: Any, arguments: Arguments, sparse: bool) -> Derivative:
    x, dim = arguments["x"], arguments["dim"]
    size = x.shape[dim]
    count = result[2] if len(result) > 2 else None
    op = _SUM if sparse else _MEAN
    return _pooling(x.dtype, dim, size, op, _by_steps(size, sparse), result[1], count)


def of_encode_ragged(result: Any, arguments: Arguments) -> Derivative:
    x, sparse = arguments["x"], arguments["sparse"]
    _, steps, offsets, count, _ = result
    if arguments["starts"] is None:
        return encoding(x, steps, sparse, live=count, offsets=offsets)
    shape = x.shape

    def bounds_of(steps: Tensor, count: Tensor, offsets: Tensor, starts: Tensor) -> Any:
        origins = rising(starts.long() * math.prod(shape[1:]))
        return _ops._bounds.default(steps, count, offsets, [], True, sparse, origins, False)

    to_save = steps, count, offsets, arguments["starts"]
    flat = _pooling(x.dtype, 0, x.numel(), _SUM if sparse else _MEAN, bounds_of, *to_save)
    return flat._replace(
        jvp=lambda tangent, *saved: flat.jvp(tangent.flatten(), *saved),
        vjp=lambda grad, *saved: flat.vjp(grad, *saved).view(shape),
    )


def of_decode(result: Tensor, arguments: Arguments) -> Derivative:
    values, dim = arguments["values"], arguments["dim"]
    size, sparse = result.shape[dim], "gaps" in arguments
    saved = arguments["gaps" if sparse else "lengths"], arguments.get("count")

    def sums_of(grad: Tensor, steps: Tensor, count: Tensor | None) -> Any:
        return call_op(_ops._reduce_entries.default, grad, steps, count, dim, _SUM, sparse, False)

    return _spreading(values, dim, size, _by_steps(size, sparse), sums_of, *saved)


def of_spread(result: Tensor, arguments: Arguments) -> Derivative:
    values, dim, size = arguments["values"], arguments["dim"], arguments["size"]

    def sums_of(grad: Tensor, bounds: Tensor) -> Tensor:
        return _reduce(grad, bounds, dim, _SUM)

    return _spreading(values, dim, size, lambda saved: saved, sums_of, arguments["bounds"])


def of_reduce(result: Tensor, arguments: Arguments) -> Derivative:
    y, bounds, dim, op = arguments["y"], arguments["bounds"], arguments["dim"], arguments["op"]
    if op in (_SUM, _MEAN):
        return _pooling(y.dtype, dim, y.shape[dim], op, lambda saved: saved, bounds)
    return _extreme(y, result, bounds, dim)


def of_reduce_entries(result: Tensor, arguments: Arguments) -> Derivative:
    y, dim, op = arguments["y"], arguments["dim"], arguments["op"]
    saved, bounds_of = (
        (arguments["steps"], arguments["count"]),
        _by_steps(y.shape[dim], arguments["sparse"]),
    )
    if op in (_SUM, _MEAN):
        return _pooling(y.dtype, dim, y.shape[dim], op, bounds_of, *saved)
    return _extreme(y, result, bounds_of(*saved), dim)
