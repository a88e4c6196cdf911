"""From tensors to encodings."""

import math
import numbers
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _checks
from .._direct import encode_directly
from .._dispatch import in_transform, without_autograd, without_autograd_on_list
from .._typing import ArrayLike
from ._batches import BatchEncoding, RunsBatch, Shapes, SparseRunsBatch
from ._single import Runs, SparseRuns

_ops = torch.ops.rle
_Batch = TypeVar("_Batch", bound=BatchEncoding[Any])


def _needs_wide(size: int) -> bool:
    if not torch.compiler.is_compiling():
        return size >= 2**31
    # Imported here because it brings in SymPy. Comparing a symbolic size would constrain it.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(size >= 2**31)


def _are_plain(items: Sequence[Any]) -> bool:
    return not torch.compiler.is_compiling() and {*map(type, items)} <= {Tensor, torch.nn.Parameter}


def _shapes_and_width(items: list[Tensor], stacked: bool) -> tuple[Shapes, bool]:
    """The shapes of a batch, and whether an item needs int64 steps."""
    if stacked:
        return items[0].shape, _needs_wide(math.prod(items[0].shape[1:]))
    # Symbolic sizes have no hash, and under a transform even a plain tensor may have them.
    if in_transform() or not _are_plain(items):
        return [item.shape for item in items], any(_needs_wide(item.numel()) for item in items)
    # Equal shapes share an object, or a long list would start the garbage collector many times.
    distinct: dict[torch.Size, torch.Size] = {}
    shapes = [distinct.setdefault(shape, shape) for shape in map(attrgetter("shape"), items)]
    return shapes, _needs_wide(max(map(math.prod, distinct)))


def _read_threshold(threshold: object, x: Tensor, x_name: str) -> Tensor | None:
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
        found = threshold.dtype if isinstance(threshold, Tensor) else type(threshold).__name__
        raise TypeError(f"threshold must be a real number or 0-dim tensor, but got {found}")
    return _checks.source(threshold, "threshold")


def encode(x: ArrayLike, capacity: int | None = None, *, check: bool = True) -> Runs:
    """Encodes runs of equal elements, in row-major order.

    Elements are equal when their bits are, so identical NaNs share a run, and `0.0` and `-0.0` do
    not.

    Args:
        x: The array to encode, of any shape and strides.
        capacity: Gives `values` and `lengths` exactly this many entries, padded with zeros. The
            result's `count` tells how many `x` needs.
        check: If False, a call with a `capacity` never waits for the device, and keeps the first
            runs if they do not all fit.

    Returns:
        The runs, on the device of `x`. Their `lengths` are int32, or int64 if `x` has 2³¹ elements
        or more.

    Raises:
        TypeError: If `x` is not a dense array of a supported dtype, or `capacity` is not an
            integer.
        ValueError: If `capacity` is negative, or too small while `check` is True.

    Examples:
        >>> values, lengths = rle.encode(torch.tensor([[7, 7, 7], [0, 0, 5]]))
        >>> values.tolist(), lengths.tolist()
        ([7, 0, 5], [3, 2, 1])
    """
    if capacity is None and not is_dynamo_compiling() and (got := encode_directly(x, False, False)):
        return Runs._unchecked(got[0], got[1], got[2], None)
    x = _checks.source(x, "x")
    wide = _needs_wide(x.numel())
    if capacity is None:
        values, lengths = without_autograd(_ops.encode.default, x, wide=wide)
        return Runs._unchecked(values, lengths, x.shape, None)
    capacity = _checks.whole_number(capacity, "capacity")
    values, lengths, count = without_autograd(
        _ops._encode_fixed.default, x, False, None, None, None, False, wide, capacity, check
    )
    return Runs._unchecked(values, lengths, x.shape, count)


def encode_sparse(
    x: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    threshold: float | Tensor | None = None,
    reference: ArrayLike | None = None,
    exact: bool = False,
    capacity: int | None = None,
    check: bool = True,
) -> SparseRuns:
    """Encodes the kept elements, and how many were skipped before each, in row-major order.

    By default it keeps `x != 0`, so NaN is kept and `-0.0` is dropped. One selector may replace
    that: `mask`, `threshold`, `reference` or `exact`.

    Args:
        x: The array to encode, of any shape and strides.
        mask: Keeps where this array, of any dtype and the shape of `x`, is nonzero. Zeros of `x`
            can be kept.
        threshold: Keeps `~(x.abs() <= threshold)`, NaN included, of a real floating `x`. A number
            or 0-dim tensor of at least 0. It is rounded to `x.dtype`, or for float8 to float32.
        reference: Keeps where the bits differ from this array, of the shape and dtype of `x`.
        exact: Keeps each element with any bit set, which makes the round trip bit-exact.
        capacity: Gives `values` and `gaps` exactly this many entries, padded with zeros. The
            result's `count` tells how many `x` needs.
        check: If False, a call with a `capacity` never waits for the device, and keeps the first
            elements if they do not all fit.

    Returns:
        The sparse runs, on the device of `x`. Their `gaps` are int32, or int64 if `x` has 2³¹
        elements or more.

    Raises:
        TypeError: If an array is not dense or has an unsupported dtype, `reference` has another
            dtype than `x`, or `x` has a dtype that takes no `threshold`.
        ValueError: If several selectors are given, `mask` or `reference` differs from `x` in shape
            or device, `threshold` is negative or NaN, or `capacity` is too small while `check` is
            True.

    Examples:
        >>> values, gaps = rle.encode_sparse(torch.tensor([0, 2, 1, 0, 0, 0, 6, 0]))
        >>> values.tolist(), gaps.tolist()
        ([2, 1, 6], [1, 0, 3])
    """
    simple = mask is None and threshold is None and reference is None and capacity is None
    if simple and not is_dynamo_compiling() and (got := encode_directly(x, True, exact)):
        return SparseRuns._unchecked(got[0], got[1], got[2], None)
    x = _checks.source(x, "x")
    if mask is not None:
        mask = _checks.source(mask, "mask")
    if reference is not None:
        reference = _checks.source(reference, "reference")
        _checks.same_dtype(reference, "reference", x, "x")
    limit = _read_threshold(threshold, x, "x")
    wide = _needs_wide(x.numel())
    if capacity is None:
        values, gaps = without_autograd(
            _ops.encode_sparse.default,
            x,
            mask,
            threshold=limit,
            reference=reference,
            exact=exact,
            wide=wide,
        )
        return SparseRuns._unchecked(values, gaps, x.shape, None)
    capacity = _checks.whole_number(capacity, "capacity")
    values, gaps, count = without_autograd(
        _ops._encode_fixed.default, x, True, mask, limit, reference, exact, wide, capacity, check
    )
    return SparseRuns._unchecked(values, gaps, x.shape, count)


def _checked_list(objects: Sequence[Any], name: str) -> list[Tensor]:
    items = [_checks.source(item, f"{name}[{index}]") for index, item in enumerate(objects)]
    for index, item in enumerate(items):
        if item.dtype != items[0].dtype:
            _checks.same_dtype(item, f"{name}[{index}]", items[0], f"{name}[0]")
    return items


def _read_items(obj: Any, name: str, stacked: bool) -> list[Tensor]:
    if obj is None:
        return []
    if isinstance(obj, (list, tuple)) == stacked:
        wanted = "one tensor" if stacked else "a list"
        raise TypeError(f"{name} must be {wanted} as xs is, but got {type(obj).__name__}")
    if stacked:
        return [_checks.source(obj, name)]
    if not _are_plain(obj):
        return _checked_list(obj, name)
    # Checking each would take longer than encoding it. The operator refuses the same faults.
    return _checked_list(obj[:1], name) + list(obj[1:])


def _name_fault(lists: dict[str, list[Tensor]]) -> None:
    """Makes the checks that `_read_items` left to the operator, for their errors."""
    for name, items in lists.items():
        _checked_list(items, name)


def _encode_items(
    kind: type[_Batch], xs: Any, masks: Any, threshold: object, references: Any, exact: bool
) -> _Batch:
    stacked = not isinstance(xs, (list, tuple))
    items = [_checks.source(xs, "xs")] if stacked else _read_items(xs, "xs", stacked)
    mask_items = _read_items(masks, "masks", stacked)
    reference_items = _read_items(references, "references", stacked)
    lists = {"xs": items, "masks": mask_items, "references": reference_items}
    for name, given in (("masks", masks), ("references", references)):
        if given is not None and len(lists[name]) != len(items):
            raise ValueError(
                f"{name} must have as many items as xs, {len(items)}, but has {len(lists[name])}"
            )
    if not items:
        nothing = torch.empty(0, dtype=torch.int32)
        return kind._unchecked(torch.empty(0), nothing, torch.zeros(1, dtype=torch.int64), [])

    if reference_items:
        _checks.same_dtype(reference_items[0], "references", items[0], "xs")
    limit = _read_threshold(threshold, items[0], "xs")
    try:
        shapes, wide = _shapes_and_width(items, stacked)
        values, steps, offsets = without_autograd_on_list(
            _ops._encode_batch.default,
            items,
            kind._SPARSE,
            mask_items,
            limit,
            reference_items,
            exact,
            wide,
            stacked,
        )
    except (ValueError, RuntimeError):
        _name_fault(lists)
        raise
    if type(values) is not Tensor or values.is_meta:  # Fake kernels check less.
        _name_fault(lists)
    return kind._unchecked(values, steps, offsets, shapes)


def encode_batch(xs: ArrayLike | Sequence[ArrayLike]) -> RunsBatch:
    """Encodes the value runs of many items in one call. No run crosses from one item to the next.

    Args:
        xs: An array whose items lie along dim 0, or a list or tuple of arrays of any shapes with
            one dtype and device.

    Returns:
        The runs of all items, end to end. Their `lengths` are int32, or int64 if one item has 2³¹
        elements or more.

    Raises:
        TypeError: If an item is not a dense array of a supported dtype, or the dtypes differ.
        ValueError: If `xs` is 0-dim, or the items are on different devices.

    Examples:
        >>> batch = rle.encode_batch(torch.tensor([[1, 1], [1, 2]]))
        >>> batch.lengths.tolist(), batch.offsets.tolist()
        ([2, 1, 1], [0, 1, 3])
    """
    return _encode_items(RunsBatch, xs, None, None, None, False)


def encode_sparse_batch(
    xs: ArrayLike | Sequence[ArrayLike],
    masks: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    threshold: float | Tensor | None = None,
    references: ArrayLike | Sequence[ArrayLike] | None = None,
    exact: bool = False,
) -> SparseRunsBatch:
    """Does `encode_sparse` on many items in one call, with at most one selector.

    Args:
        xs: An array whose items lie along dim 0, or a list or tuple of arrays of any shapes with
            one dtype and device.
        masks: The `mask` of each item: one array if `xs` is one, and otherwise a list.
        threshold: One `threshold` for all items.
        references: The `reference` of each item, in the form of `xs`.
        exact: As in `encode_sparse`.

    Returns:
        The sparse runs of all items, end to end. Their `gaps` are int32, or int64 if one item has
        2³¹ elements or more.

    Raises:
        TypeError: As `encode_sparse` and `encode_batch` do, or if `masks` or `references` is not in
            the form of `xs`.
        ValueError: As those do, or if `masks` or `references` has another number of items than
            `xs`.

    Examples:
        >>> batch = rle.encode_sparse_batch([torch.tensor([0, 4]), torch.tensor([0, 0, 5])])
        >>> batch.gaps.tolist(), batch.offsets.tolist()
        ([1, 2], [0, 1, 2])
    """
    return _encode_items(SparseRunsBatch, xs, masks, threshold, references, exact)
