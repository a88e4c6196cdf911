"""From a tensor to its encoding."""

import numbers
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _bits, _checks
from .._direct import encode_directly
from .._dispatch import call_op
from .._typing import ArrayLike
from ._encoding import needs_wide
from ._single import Runs, SparseRuns

_Single = TypeVar("_Single", Runs, SparseRuns)
_ops = torch.ops.rle

_NO_SELECTORS = None, None, None, False, None  # The mask, threshold, reference, exact and topk.


def read_threshold(threshold: object, x: Tensor, x_name: str) -> Tensor | None:
    if threshold is None:
        return None
    if x.dtype not in _checks.REAL_FLOATING_DTYPES:
        raise TypeError(
            f"threshold needs {x_name} of a real floating dtype with one sign bit, "
            f"but got {x.dtype}"
        )
    if isinstance(threshold, (int, float, numbers.Real)):
        return _checks.scalar(float(threshold))
    if not isinstance(threshold, Tensor) or threshold.is_complex():
        kind = threshold.dtype if isinstance(threshold, Tensor) else type(threshold).__name__
        raise TypeError(f"threshold must be a real number or 0-dim tensor, but got {kind}")
    return _checks.source(threshold, "threshold")


def _encode_slices(
    kind: type[_Single], x: Tensor, dim: int, capacity: int | None, check: bool, **selectors: Any
) -> _Single:
    wide = needs_wide(x.shape[dim])
    if capacity is None:
        op = _ops.encode_sparse_slices if kind._SPARSE else _ops.encode_slices
        values, steps = call_op(op.default, x, dim, **selectors, wide=wide)
        return kind._unchecked(values, steps, x.shape, None, dim)._made()
    chosen = selectors.values() if kind._SPARSE else _NO_SELECTORS
    values, steps, count = call_op(
        _ops._encode_fixed.default, x, dim, kind._SPARSE, *chosen, wide, capacity, check
    )
    return kind._unchecked(values, steps, x.shape, count, dim)._made(check)


def _read_topk(topk: object, x: Tensor, others: dict[str, bool]) -> int:
    for name, is_given in others.items():
        if is_given:
            raise ValueError(f"at most one selector may be given, but got {name} and topk")
    if x.dtype == torch.float4_e2m1fn_x2:
        raise TypeError(f"topk needs x whose elements are single numbers, but got {x.dtype}")
    return _checks.whole_number(topk, "topk")


def _encode_topk(
    x: Tensor, k: int, dim: int | None, capacity: int | None, check: bool
) -> SparseRuns:
    if capacity is not None and check and capacity < k:
        raise ValueError(f"capacity {capacity} is too small: x needs {k} entries")
    values, gaps = call_op(_ops.encode_topk.default, x, k, wide=needs_wide(x.numel()))
    if capacity is None:
        return SparseRuns._unchecked(values, gaps, x.shape, None, dim)._made()

    spare = max(capacity - k, 0)
    values = _bits.moved(lambda kept: torch.cat([kept[:capacity], kept.new_zeros(spare)]), values)
    gaps = torch.cat([gaps[:capacity], gaps.new_full((spare,), -1)])
    count = gaps.new_full((), k, dtype=torch.int64)
    return SparseRuns._unchecked(values, gaps, x.shape, count, dim)._made(check)


def encode(
    x: ArrayLike, capacity: int | None = None, *, dim: int | None = None, check: bool = True
) -> Runs:
    """Encodes runs of equal elements in row-major order, or of equal slices along a dim.

    Elements are equal when their bits are, so identical NaNs share a run, and `0.0` and `-0.0` do
    not.

    Args:
        x: The array to encode, of any shape and strides.
        capacity: Gives `values` and `lengths` exactly this many entries, padded with zeros. The
            result's `count` tells how many `x` needs.
        dim: Compares whole slices along this dim, which may be negative. `values` then has the
            shape of `x`, but one slice for each run.
        check: If False, a call with a `capacity` never waits for the device, and keeps the first
            runs if they do not all fit.

    Returns:
        The runs, on the device of `x`. Their `lengths` are int32, or int64 if `x` has 2³¹ elements
        or more, or with `dim` as many slices.

    Raises:
        TypeError: If `x` is not a dense array of a supported dtype, or `capacity` or `dim` is
            not an integer.
        ValueError: If `x` has no such `dim`, or `capacity` is negative, or too small while `check`
            is True.

    Examples:
        >>> values, lengths = rle.encode(torch.tensor([[7, 7, 7], [0, 0, 5]]))
        >>> values.tolist(), lengths.tolist()
        ([7, 0, 5], [3, 2, 1])
        >>> values, lengths = rle.encode(torch.tensor([[4, 9], [4, 9], [4, 1]]), dim=0)
        >>> values.tolist(), lengths.tolist()
        ([[4, 9], [4, 1]], [2, 1])
    """
    simple = capacity is None and dim is None
    if simple and not is_dynamo_compiling() and (got := encode_directly(x, False, False)):
        return Runs._unchecked(got[0], got[1], got[2], None)
    x = _checks.source(x, "x")
    if capacity is not None:
        capacity = _checks.whole_number(capacity, "capacity")
    if dim is not None:
        dim = _checks.dim(dim, x.shape, "x")
        if x.dim() > 1:
            return _encode_slices(Runs, x, dim, capacity, check)
    wide = needs_wide(x.numel())
    if capacity is None:
        values, lengths = call_op(_ops.encode.default, x, wide=wide)
        return Runs._unchecked(values, lengths, x.shape, None, dim)._made()
    values, lengths, count = call_op(
        _ops._encode_fixed.default, x, None, False, *_NO_SELECTORS, wide, capacity, check
    )
    return Runs._unchecked(values, lengths, x.shape, count, dim)._made(check)


def encode_sparse(
    x: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    threshold: float | Tensor | None = None,
    reference: ArrayLike | None = None,
    exact: bool = False,
    topk: int | None = None,
    dim: int | None = None,
    capacity: int | None = None,
    check: bool = True,
) -> SparseRuns:
    """Encodes the kept elements, and how many were skipped before each, in row-major order.

    By default it keeps `x != 0`, so NaN is kept and `-0.0` is dropped. One selector may replace
    that: `mask`, `threshold`, `reference`, `exact` or `topk`.

    Args:
        x: The array to encode, of any shape and strides.
        mask: Keeps where this array, of any dtype and the shape of `x`, is nonzero. Zeros of `x`
            can be kept.
        threshold: Keeps `~(x.abs() <= threshold)`, NaN included, of a real floating `x`. A number
            or 0-dim tensor of at least 0. It is rounded to `x.dtype`, or for float8 to float32.
        reference: Keeps where the bits differ from this array, of the shape and dtype of `x`.
        exact: Keeps each element with any bit set, which makes the round trip bit-exact.
        topk: Keeps exactly this many elements, those of the greatest magnitude. NaN comes first,
            and ties go to the earlier element. Without `dim`, the call never waits for the device.
        dim: Keeps each whole slice along this dim in which the selector keeps anything. `values`
            then has the shape of `x`, but only those slices, and `gaps` counts slices.
        capacity: Gives `values` and `gaps` exactly this many entries. The padding has values of 0
            and gaps of -1, which keep nothing. The result's `count` tells how many `x` needs.
        check: If False, a call with a `capacity` never waits for the device, and keeps the first
            elements if they do not all fit.

    Returns:
        The sparse runs, on the device of `x`. Their `gaps` are int32, or int64 if `x` has 2³¹
        elements or more, or with `dim` as many slices.

    Raises:
        TypeError: If an array is not dense or has an unsupported dtype, `reference` has another
            dtype than `x`, or `x` has a dtype that takes no `threshold` or `topk`.
        ValueError: If several selectors are given, `mask` or `reference` differs from `x` in shape
            or device, `threshold` is negative or NaN, `topk` is above the number of elements, `x`
            has no such `dim`, or `capacity` is too small while `check` is True.

    Examples:
        >>> values, gaps = rle.encode_sparse(torch.tensor([0, 2, 1, 0, 0, 0, 6, 0]))
        >>> values.tolist(), gaps.tolist()
        ([2, 1, 6], [1, 0, 3])
        >>> rle.encode_sparse(torch.tensor([1, -3, 2, 2]), topk=2).indices.tolist()
        [1, 2]
    """
    simple = mask is None and threshold is None and reference is None and capacity is None
    simple = simple and topk is None and dim is None
    if simple and not is_dynamo_compiling() and (got := encode_directly(x, True, exact)):
        return SparseRuns._unchecked(got[0], got[1], got[2], None)
    x = _checks.source(x, "x")
    if mask is not None:
        mask = _checks.source(mask, "mask")
    if reference is not None:
        reference = _checks.source(reference, "reference")
        _checks.same_dtype(reference, "reference", x, "x")
    limit = read_threshold(threshold, x, "x")
    if topk is not None:
        others = {"mask": mask, "threshold": limit, "reference": reference, "exact": exact or None}
        topk = _read_topk(
            topk, x, {name: selector is not None for name, selector in others.items()}
        )
    if capacity is not None:
        capacity = _checks.whole_number(capacity, "capacity")
    if dim is not None:
        dim = _checks.dim(dim, x.shape, "x")
        if x.dim() > 1:
            selectors = {"mask": mask, "threshold": limit, "reference": reference, "exact": exact}
            return _encode_slices(SparseRuns, x, dim, capacity, check, **selectors, topk=topk)
    if topk is not None:
        return _encode_topk(x, topk, dim, capacity, check)
    wide = needs_wide(x.numel())
    if capacity is None:
        values, gaps = call_op(
            _ops.encode_sparse.default,
            x,
            mask,
            threshold=limit,
            reference=reference,
            exact=exact,
            wide=wide,
        )
        return SparseRuns._unchecked(values, gaps, x.shape, None, dim)._made()
    chosen = mask, limit, reference, exact, None
    values, gaps, count = call_op(
        _ops._encode_fixed.default, x, None, True, *chosen, wide, capacity, check
    )
    return SparseRuns._unchecked(values, gaps, x.shape, count, dim)._made(check)
