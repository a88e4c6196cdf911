"""From a tensor to its encoding."""

import numbers
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _checks
from .._dispatch import call_op
from .._native import call_directly
from .._symbolic import needs_wide
from .._typing import ArrayLike
from ._single import Runs, SparseRuns

_Single = TypeVar("_Single", Runs, SparseRuns)
_ops = torch.ops.rle

_ENCODE, _ENCODE_SPARSE = _ops.encode.default, _ops.encode_sparse.default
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


def _encode(
    kind: type[_Single], x: Tensor, dim: Any, capacity: Any, check: bool, **selectors: Any
) -> _Single:
    """Without a capacity it calls a public operator, so that an exported program keeps loading."""
    dim = None if dim is None else _checks.dim(dim, x.shape, "x")
    along = dim if x.dim() > 1 else None  # The slices of a 1-D tensor are its elements.
    wide = needs_wide(x.numel() if along is None else x.shape[along])
    if capacity is not None:
        chosen = selectors.values() if kind._SPARSE else _NO_SELECTORS
        options = wide, _checks.whole_number(capacity, "capacity"), check
        values, steps, count = call_op(
            _ops._encode_fixed.default, x, along, kind._SPARSE, *chosen, *options
        )
        return kind._unchecked(values, steps, x.shape, count, dim)._made(check)
    if along is not None:
        op = _ops.encode_sparse_slices if kind._SPARSE else _ops.encode_slices
        values, steps = call_op(op.default, x, along, **selectors, wide=wide)
    elif (topk := selectors.pop("topk", None)) is not None:
        values, steps = call_op(_ops.encode_topk.default, x, topk, wide=wide)
    else:
        op = _ops.encode_sparse if kind._SPARSE else _ops.encode
        values, steps = call_op(op.default, x, **selectors, wide=wide)
    return kind._unchecked(values, steps, x.shape, None, dim)._made()


def _read_topk(topk: object, x: Tensor, others: dict[str, Any]) -> int:
    for name, selector in others.items():
        if selector is not None and selector is not False:
            raise ValueError(f"at most one selector may be given, but got {name} and topk")
    if x.dtype == torch.float4_e2m1fn_x2:
        raise TypeError(f"topk needs x whose elements are single numbers, but got {x.dtype}")
    return _checks.whole_number(topk, "topk")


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
    if simple and not is_dynamo_compiling() and (got := call_directly(_ENCODE, x)):
        return Runs._encoded(got, x)
    return _encode(Runs, _checks.source(x, "x"), dim, capacity, check)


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
    if (
        simple
        and not is_dynamo_compiling()
        and (got := call_directly(_ENCODE_SPARSE, x, exact=exact))
    ):
        return SparseRuns._encoded(got, x)
    x = _checks.source(x, "x")
    if mask is not None:
        mask = _checks.source(mask, "mask")
    if reference is not None:
        reference = _checks.source(reference, "reference")
        _checks.same_dtype(reference, "reference", x, "x")
    limit = read_threshold(threshold, x, "x")
    selectors = {"mask": mask, "threshold": limit, "reference": reference, "exact": bool(exact)}
    topk = None if topk is None else _read_topk(topk, x, selectors)
    return _encode(SparseRuns, x, dim, capacity, check, **selectors, topk=topk)
