"""Derivatives of the operators that work by the bounds of runs. `_autograd.py` has the machinery.

`_spread` and a `_reduce` that sums are each other's transposes. Every rule here is made of
differentiable operators, so derivatives of any order follow.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import _set_fwd_grad_enabled

from .._dispatch import uncompiled, without_autograd, without_gradient
from ._autograd import (
    Derivative,
    encoded,
    just_averaged,
    register,
    register_refusal,
    rounded,
    unrounded,
    widened,
)
from ._encoding import REDUCTIONS, resized, rising

_ops = torch.ops.rle
_SUM, _MEAN = REDUCTIONS.index("sum"), REDUCTIONS.index("mean")
_Given = dict[str, Any]


class _Rule(NamedTuple):
    """Both maps take a tangent or a gradient, and then the saved tensors."""

    push: Callable[..., Tensor]
    pull: Callable[..., Tensor]
    saved: tuple[Tensor | None, ...]
    averages: bool = False  # See Note [Unrounded sums] in _autograd.py.


class _Ruled(Derivative):
    @staticmethod
    def forward(ctx: Any, results: list[Tensor], rule: _Rule, _: Tensor) -> Any:
        ctx.save_for_backward(*rule.saved)
        ctx.save_for_forward(*rule.saved)
        ctx.push, ctx.pull, ctx.average = rule.push, rule.pull, rule.averages
        return results[0]

    @staticmethod
    @uncompiled
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, None, ctx.pull(grad, *ctx.saved_tensors)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with _set_fwd_grad_enabled(True):
            return ctx.push(tangents[-1], *ctx.saved_tensors)


def _attach(result: Any, x: Tensor, rule: _Rule) -> Any:
    """Gives the result, or the first of several, its derivative by `x`."""
    if isinstance(result, Tensor):
        return _Ruled.attach([result], rule, x)
    return _Ruled.attach([result[0]], rule, x), *result[1:]


def _along(numbers: Tensor, dim: int, x: Tensor) -> Tensor:
    """A number for each slice of `x`, shaped to broadcast."""
    return numbers.view(numbers.shape[0], *[1] * (x.dim() - dim % x.dim() - 1))


def _spread(values: Tensor, bounds: Tensor, dim: int, size: int) -> Tensor:
    dense: Tensor = without_autograd(_ops._spread.default, values, bounds, dim, size)
    return dense


def _reduce(x: Tensor, bounds: Tensor, dim: int, op: int) -> Tensor:
    summable = widened(x) if x.itemsize == 1 else x
    reduced: Tensor = without_autograd(_ops._reduce.default, summable, bounds, dim, op)
    return reduced if summable is x else reduced.to(x.dtype)


def _bounds(steps: Tensor, count: Tensor | None, size: int, sparse: bool) -> Tensor:
    parts = steps, count, None, [size], False, sparse, None, False
    bounds: Tensor = without_gradient(_ops._bounds.default, *parts)
    return bounds


def _by_steps(size: int, sparse: bool) -> Callable[..., Tensor]:
    return lambda steps, count: _bounds(steps, count, size, sparse)


def _pooling(
    dtype: torch.dtype, dim: int, size: int, op: int, bounds_of: Callable[..., Tensor], *saved: Any
) -> _Rule:
    """For a sum or a mean of the slices of each entry."""

    def pull(grad: Tensor, *held: Any) -> Tensor:
        bounds = bounds_of(*held)
        if op == _MEAN:
            lengths = (bounds[1] - bounds[0]).clamp(min=1)
            grad = (widened(unrounded(grad)) / _along(lengths, dim, grad)).to(dtype)
        return _spread(grad, bounds, dim, size)

    return _Rule(lambda t, *held: _reduce(t, bounds_of(*held), dim, op), pull, saved, op == _MEAN)


def _spreading(
    values: Tensor, dim: int, size: int, bounds_of: Callable[..., Tensor], *saved: Any
) -> _Rule:
    carries = just_averaged(values)

    def pull(grad: Tensor, *held: Any) -> Tensor:
        if not carries:
            return _reduce(grad, bounds_of(*held), dim, _SUM)
        return rounded(_reduce(widened(grad), bounds_of(*held), dim, _SUM), grad.dtype, True)

    return _Rule(lambda t, *held: _spread(t, bounds_of(*held), dim, size), pull, saved)


def _extreme(y: Tensor, result: Tensor, bounds: Tensor, dim: int) -> _Rule:
    """As in `torch.amax`, elements that tie for the result share its derivative evenly."""
    size, dtype = y.shape[dim], y.dtype

    def winners(y: Tensor, result: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
        wins = (y == _spread(result.detach(), bounds, dim, size)) | y.isnan()
        return wins, without_gradient(_ops._reduce.default, wins, bounds, dim, _SUM).clamp(min=1)

    def push(tangent: Tensor, y: Tensor, result: Tensor, bounds: Tensor) -> Tensor:
        wins, ties = winners(y, result, bounds)
        return (_reduce(widened(tangent).where(wins, 0), bounds, dim, _SUM) / ties).to(dtype)

    def pull(grad: Tensor, y: Tensor, result: Tensor, bounds: Tensor) -> Tensor:
        wins, ties = winners(y, result, bounds)
        return _spread((widened(grad) / ties).to(dtype), bounds, dim, size).where(wins, 0)

    return _Rule(push, pull, (y, result, bounds))


def _gathered(result: Any, given: _Given) -> Any:
    values, dim = given["values"], given["dim"]
    count = values.shape[dim]
    padded = resized(values.shape, dim, count + 1)

    def pull(grad: Tensor, numbers: Tensor) -> Tensor:
        wide = widened(grad)
        # Slice 0 collects what has no number. Torch orders these sums in deterministic mode.
        index = numbers.clamp(min=0).where(numbers <= count, 0)
        sums = wide.new_zeros(padded).index_add(dim, index, wide)
        return sums.narrow(dim, 1, count).to(grad.dtype)

    def push(tangent: Tensor, numbers: Tensor) -> Any:
        return _ops._gather.default(tangent, numbers, dim)

    numbers = given["numbers"] if "numbers" in given else result[2]
    return _attach(result, values, _Rule(push, pull, (numbers,)))


def _merged(result: Any, given: _Given) -> Any:
    """A merged run is the mean of its elements, as in encoding. So its parts count by length."""
    values, dim = given["values"], given["dim"]
    count, dtype = values.shape[dim], values.dtype

    def push(tangent: Tensor, old: Tensor, new: Tensor, groups: Tensor) -> Tensor:
        weighted = widened(tangent) * _along(old, dim, tangent)
        sums = _reduce(weighted, _bounds(groups, None, count, False), dim, _SUM)
        return (sums / _along(new, dim, sums)).to(dtype)

    def pull(grad: Tensor, old: Tensor, new: Tensor, groups: Tensor) -> Tensor:
        each = widened(unrounded(grad)) / _along(new, dim, grad)
        parts = _spread(each, _bounds(groups, None, count, False), dim, count)
        return (parts * _along(old, dim, parts)).to(dtype)

    return _attach(result, values, _Rule(push, pull, (given["lengths"], *result[1:]), True))


def _encoded_slices(result: Any, given: _Given, sparse: bool) -> Any:
    x, dim = given["x"], given["dim"]
    size = x.shape[dim]
    count = result[2] if len(result) > 2 else None
    op = _SUM if sparse else _MEAN
    rule = _pooling(x.dtype, dim, size, op, _by_steps(size, sparse), result[1], count)
    return _attach(result, x, rule)


def _encoded_ragged(result: Any, given: _Given) -> Any:
    x, sparse = given["x"], given["sparse"]
    _, steps, offsets, count, _ = result
    if given["starts"] is None:
        return encoded(result, [x], live=count, offsets=offsets, sparse=sparse)
    shape = x.shape

    def bounds_of(steps: Tensor, count: Tensor, offsets: Tensor, starts: Tensor) -> Any:
        origins = rising(starts.long() * math.prod(shape[1:]))
        return _ops._bounds.default(steps, count, offsets, [], True, sparse, origins, False)

    saved = steps, count, offsets, given["starts"]
    flat = _pooling(x.dtype, 0, x.numel(), _SUM if sparse else _MEAN, bounds_of, *saved)
    rule = flat._replace(
        push=lambda tangent, *held: flat.push(tangent.flatten(), *held),
        pull=lambda grad, *held: flat.pull(grad, *held).view(shape),
    )
    return _attach(result, x, rule)


def _decoded_slices(result: Tensor, given: _Given, sparse: bool) -> Any:
    values, dim = given["values"], given["dim"]
    size = result.shape[dim]
    saved = given["gaps" if sparse else "lengths"], given.get("count")
    rule = _spreading(values, dim, size, _by_steps(size, sparse), *saved)
    return _attach(result, values, rule)


def _spread_out(result: Tensor, given: _Given) -> Any:
    values = given["values"]
    rule = _spreading(values, given["dim"], given["size"], lambda held: held, given["bounds"])
    return _attach(result, values, rule)


def _reduced(result: Tensor, given: _Given) -> Any:
    y, bounds, dim, op = given["y"], given["bounds"], given["dim"], given["op"]
    if op in (_SUM, _MEAN):
        return _attach(
            result, y, _pooling(y.dtype, dim, y.shape[dim], op, lambda held: held, bounds)
        )
    return _attach(result, y, _extreme(y, result, bounds, dim))


register("encode_slices", lambda out, given: _encoded_slices(out, given, False))
register("encode_sparse_slices", lambda out, given: _encoded_slices(out, given, True))
register("_encode_slices_fixed", lambda out, given: _encoded_slices(out, given, given["sparse"]))
register("_encode_ragged", _encoded_ragged)
register("decode_slices", lambda out, given: _decoded_slices(out, given, False))
register("decode_sparse_slices", lambda out, given: _decoded_slices(out, given, True))
register("_spread", _spread_out)
register("_reduce", _reduced)
register("_merge", _merged)
for _name in ("_gather", "_window", "_select"):
    register(_name, _gathered)
register_refusal("_spread_into", "writing in place gives no derivative", writes=True)
