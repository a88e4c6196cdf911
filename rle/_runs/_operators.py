"""Declares the operators on runs of elements."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .. import _bits
from .._op import Arguments, Derivative, Samples, VmapCall, declare, one_by_one, unknown_size
from . import _derivatives as flat
from . import _segment_derivatives as sliced
from ._encoding import resized

_ops = torch.ops.rle

NO_DERIVATIVE_IN_PLACE = "writing in place gives no derivative"


def is_unchecked(arguments: Arguments) -> bool:
    """Whether the call neither synchronizes, as a check does, nor reads a scalar on the host.

    A CUDA graph would freeze such a scalar at the value that it had during the capture.
    """
    scalars = (arguments.get(name) for name in ("threshold", "alpha"))
    return not arguments["check"] and all(x is None or x.is_cuda for x in scalars)


def is_unchecked_and_fixed(arguments: Arguments) -> bool:
    return is_unchecked(arguments) and arguments["capacity"] is not None


def _is_stacked(arguments: Arguments) -> bool:
    """Whether the batch is one tensor. A list needs a host-to-device copy of its item table."""
    return bool(arguments["stacked"])


# Under vmap, decoding and its transpose treat the samples as the items of one batch. They then take
# one call, which keeps Jacobians fast. That needs an encoding without a count or offsets.


def _is_plain(call: VmapCall) -> bool:
    return call.arguments.get("count") is None and call.arguments.get("offsets") is None


def _as_batch(steps: Tensor) -> tuple[Tensor, Tensor]:
    """Steps with a row for each sample, as the steps and offsets of a batch."""
    samples, entries = steps.shape
    return steps.flatten(), torch.arange(samples + 1, device=steps.device) * entries


def _decode_samples(call: VmapCall) -> Any:
    arguments = call.arguments
    values, steps = map(call.all_of, list(arguments.values())[:2])
    if not _is_plain(call) or values.dim() != 2 or values.shape != steps.shape:
        return one_by_one(call)
    shape = arguments["shape"]
    if shape is None:
        if call.samples == 0 or isinstance(arguments["steps"], Samples):
            return one_by_one(call)
        shape = call.sample(0).shape
    steps, offsets = _as_batch(steps)
    sparse, check = arguments.get("sparse", "gaps" in arguments), arguments.get("check", True)
    values = _bits.moved_plainly(torch.flatten, values)
    return _ops._decode.default(values, steps, (call.samples, *shape), None, offsets, sparse, check)


def _collect_samples(call: VmapCall) -> Any:
    xs, steps = call.arguments["xs"], call.all_of(call.arguments["steps"])
    if not _is_plain(call) or len(xs) != 1 or steps.dim() != 2:
        return one_by_one(call)
    joined, offsets = _as_batch(steps)
    sparse = call.arguments["sparse"]
    sums = _ops._collect.default([call.all_of(xs[0])], joined, None, offsets, sparse, True)
    return sums.view(steps.shape)


def new_steps(like: Tensor, size: int, wide: bool) -> Tensor:
    return like.new_empty(size, dtype=torch.int64 if wide else torch.int32)


def new_numbers(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


def _entries(x: Tensor, capacity: int | None, wide: bool) -> tuple[Tensor, Tensor]:
    size = unknown_size() if capacity is None else capacity
    return x.new_empty(size), new_steps(x, size, wide)


@declare("encode", derivative=partial(flat.of_encode, sparse=False), jit_trace=True)
@declare("encode_sparse", derivative=partial(flat.of_encode, sparse=True), jit_trace=True)
def _encode(x: Tensor, *_: Any, wide: bool = False, **__: Any) -> tuple[Tensor, Tensor]:
    return _entries(x, None, wide)


@declare(
    "encode_topk", derivative=partial(flat.of_encode, sparse=True), capture=True, jit_trace=True
)
def _encode_topk(x: Tensor, k: int, *, wide: bool = False) -> tuple[Tensor, Tensor]:
    return _entries(x, k, wide)


@declare("_largest", derivative=None)
def _largest(x: Tensor, sizes: Sequence[int], counts: Sequence[int]) -> Tensor:
    return new_numbers(x, sum(counts))


def _of_encode_fixed(result: Any, arguments: Arguments) -> Derivative:
    of_encode = flat.of_encode if arguments["dim"] is None else sliced.of_encode
    return of_encode(result, arguments, arguments["sparse"])


def _never_waits(arguments: Arguments) -> bool:
    """The host knows how many elements top-k keeps, so it checks their capacity without a wait."""
    return is_unchecked(arguments) or (arguments["topk"] is not None and arguments["dim"] is None)


@declare("_encode_fixed", derivative=_of_encode_fixed, capture=_never_waits, jit_trace=True)
def _encode_fixed(x: Tensor, dim: int | None, *rest: Any) -> tuple[Tensor, ...]:
    *_, wide, capacity, _check = rest
    values = x.new_empty([capacity] if dim is None else resized(x.shape, dim, capacity))
    return values, new_steps(x, capacity, wide), new_numbers(x)


@declare(
    "_encode_batch",
    derivative=flat.of_encode_batch,
    capture=lambda arguments: is_unchecked_and_fixed(arguments) and _is_stacked(arguments),
    jit_trace=True,
)
def _encode_batch(xs: list[Tensor], *rest: Any) -> tuple[Tensor, ...]:
    *_, wide, stacked, capacity, _check = rest
    items = xs[0].shape[0] if stacked else len(xs)
    return *_entries(xs[0], capacity, wide), new_numbers(xs[0], items + 1), new_numbers(xs[0])


@declare(
    "_encode_ragged",
    derivative=sliced.of_encode_ragged,
    capture=is_unchecked_and_fixed,
    jit_trace=True,
)
def _encode_ragged(x: Tensor, starts: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    *_, wide, capacity, _check = rest
    items = x.shape[0] if starts is None else starts.shape[0] - 1
    numbers = new_numbers(x, items + 1), new_numbers(x), new_numbers(x, items)
    return *_entries(x, capacity, wide), *numbers


_declare_decoder = partial(declare, derivative=flat.of_decode, vmap=_decode_samples, jit_trace=True)


@_declare_decoder("decode")
@_declare_decoder("decode_sparse")
@_declare_decoder("_decode", capture=lambda call: is_unchecked(call) and call["shape"] is not None)
def _decode(values: Tensor, steps: Tensor, shape: Sequence[int] | None, *_: Any) -> Tensor:
    return values.new_empty([unknown_size()] if shape is None else shape)


@declare("_decode_list", derivative=flat.of_decode, jit_trace=True)
def _decode_list(
    values: Tensor, steps: Tensor, dims: Sequence[int], ranks: Sequence[int], *_: Any
) -> list[Tensor]:
    ends = accumulate(ranks)
    return [values.new_empty(dims[end - rank : end]) for rank, end in zip(ranks, ends, strict=True)]


@declare("_collect", derivative=flat.of_collect, vmap=_collect_samples, capture=_is_stacked)
def _collect(xs: list[Tensor], steps: Tensor, *rest: Any) -> Tensor:
    *_, sparse, _stacked = rest
    sum_dtype = torch.complex128 if xs[0].is_complex() else torch.float64
    return xs[0].new_empty(steps.shape, dtype=xs[0].dtype if sparse else sum_dtype)


@declare("_decode_into", derivative=NO_DERIVATIVE_IN_PLACE, capture=is_unchecked, jit_trace=True)
@declare("_update", derivative=NO_DERIVATIVE_IN_PLACE, capture=is_unchecked, jit_trace=True)
def _in_place(*_: Any) -> None:
    return None
