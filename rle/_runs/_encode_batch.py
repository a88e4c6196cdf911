"""From many tensors to one batch."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .. import _checks
from .._dispatch import call_on_list, call_op, in_transform
from .._symbolic import needs_wide, require
from .._typing import ArrayLike
from .._uploads import uploaded
from ._batches import BatchEncoding, RunsBatch, Shapes, SparseRunsBatch
from ._encode import read_threshold

_ops = torch.ops.rle
_Batch = TypeVar("_Batch", bound=BatchEncoding[Any])


class _Selectors(NamedTuple):
    masks: Any = None
    threshold: object = None
    references: Any = None
    exact: bool = False


def _are_plain(items: Sequence[Any]) -> bool:
    return not torch.compiler.is_compiling() and {*map(type, items)} <= {Tensor, torch.nn.Parameter}


def _shapes_and_width(items: list[Tensor], stacked: bool) -> tuple[Shapes, bool]:
    """The shapes of a batch, and whether an item needs int64 steps."""
    if stacked:
        return items[0].shape, needs_wide(math.prod(items[0].shape[1:]))
    # Symbolic sizes have no hash, and under a transform even a plain tensor may have them.
    if in_transform() or not _are_plain(items):
        return [item.shape for item in items], any(needs_wide(item.numel()) for item in items)
    # Equal shapes share an object, or a long list would start the garbage collector many times.
    distinct: dict[torch.Size, torch.Size] = {}
    shapes = [distinct.setdefault(shape, shape) for shape in map(attrgetter("shape"), items)]
    return shapes, needs_wide(max(map(math.prod, distinct)))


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
    kind: type[_Batch], xs: Any, selectors: _Selectors, capacity: int | None, check: bool
) -> _Batch:
    masks, threshold, references, exact = selectors
    stacked = not isinstance(xs, (list, tuple))
    items = [_checks.source(xs, "xs")] if stacked else _read_items(xs, "xs", stacked)
    mask_items = _read_items(masks, "masks", stacked)
    reference_items = _read_items(references, "references", stacked)
    lists = {"xs": items, "masks": mask_items, "references": reference_items}
    for name, argument in (("masks", masks), ("references", references)):
        if argument is not None and len(lists[name]) != len(items):
            raise ValueError(
                f"{name} must have as many items as xs, {len(items)}, but has {len(lists[name])}"
            )
    if not items:
        values, offsets = torch.zeros(capacity or 0), torch.zeros(1, dtype=torch.int64)
        count = None if capacity is None else offsets.sum()
        return kind._unchecked(values, values.int(), offsets, [], count)

    if reference_items:
        _checks.same_dtype(reference_items[0], "references", items[0], "xs")
    limit = read_threshold(threshold, items[0], "xs")
    try:
        shapes, wide = _shapes_and_width(items, stacked)
        parts = items, kind._SPARSE, mask_items, limit, reference_items, exact, wide, stacked
        op = _ops._encode_batch.default
        values, steps, offsets, count = call_on_list(op, *parts, capacity, check)
    except (ValueError, RuntimeError):
        _name_fault(lists)
        raise
    if type(values) is not Tensor or values.is_meta:  # Fake kernels check less.
        _name_fault(lists)
    count = None if capacity is None else count
    return kind._unchecked(values, steps, offsets, shapes, count)._made(check or capacity is None)


def _read_lengths(lengths: Any, x: Tensor) -> Tensor:
    if isinstance(lengths, (list, tuple)):
        numbers = [_checks.whole_number(length, "each of lengths") for length in lengths]
        lengths = torch.tensor(numbers, dtype=torch.int64, device="cpu")
    tensor = _checks.integers(lengths, "lengths")
    return uploaded(tensor, x.device) if tensor.is_cpu else tensor


def _read_like(obj: Any, name: str, xs: Any, check: bool) -> Tensor | None:
    """The masks or references of a padded or jagged batch, as one dense tensor."""
    if obj is None:
        return None
    if not _is_nested(xs):
        return _read_items(obj, name, stacked=True)[0]
    if not _is_nested(obj):
        raise TypeError(f"{name} must be a jagged tensor as xs is, but got {type(obj).__name__}")
    values, starts, lengths = _checks.jagged(obj, name)
    if obj.shape != xs.shape:
        raise ValueError(
            f"{name} must have the shape of xs, {tuple(xs.shape)}, and so share its offsets, "
            f"but got {tuple(obj.shape)}"
        )
    if check and lengths is not None:  # The shapes then tell only that the lengths are shared.
        require(starts == xs.offsets(), f"{name} must have the offsets of xs")
    return values


def _is_nested(obj: object) -> bool:
    return isinstance(obj, Tensor) and obj.is_nested


def _encode_ragged(
    kind: type[_Batch],
    xs: Any,
    lengths: Any,
    selectors: _Selectors,
    capacity: int | None,
    check: bool,
) -> _Batch:
    if lengths is None:
        x, starts, lengths = _checks.jagged(xs, "xs")
        whole, largest = torch.Size([starts.shape[0] - 1, *x.shape]), x.numel()
    elif isinstance(xs, (list, tuple)) or _is_nested(xs):
        raise TypeError("lengths needs xs to be one padded tensor, but its items have their own")
    else:
        x, starts = _checks.source(xs, "xs"), None
        whole, largest, lengths = x.shape, math.prod(x.shape[1:]), _read_lengths(lengths, x)
    mask = _read_like(selectors.masks, "masks", xs, check)
    reference = _read_like(selectors.references, "references", xs, check)
    if reference is not None:
        _checks.same_dtype(reference, "references", x, "xs")
    chosen = mask, read_threshold(selectors.threshold, x, "xs"), reference, selectors.exact
    parts = x, starts, lengths, kind._SPARSE, *chosen, needs_wide(largest), capacity, check
    values, steps, offsets, count, sizes = call_op(_ops._encode_ragged.default, *parts)
    count = None if capacity is None else count
    return kind._unchecked(values, steps, offsets, whole, count, sizes)._made(check)


def _encode(
    kind: type[_Batch], xs: Any, lengths: Any, selectors: _Selectors, capacity: Any, check: bool
) -> _Batch:
    if capacity is not None:
        capacity = _checks.whole_number(capacity, "capacity")
    if lengths is None and not _is_nested(xs):
        return _encode_items(kind, xs, selectors, capacity, check)
    return _encode_ragged(kind, xs, lengths, selectors, capacity, check)


def encode_batch(
    xs: ArrayLike | Sequence[ArrayLike],
    *,
    lengths: ArrayLike | Sequence[int] | None = None,
    capacity: int | None = None,
    check: bool = True,
) -> RunsBatch:
    """Encodes the value runs of many items in one call. No run crosses from one item to the next.

    Args:
        xs: An array whose items lie along dim 0, a jagged nested tensor, or a list or tuple of
            arrays of any shapes with one dtype and device.
        lengths: For a padded array, makes item `i` `xs[i, :lengths[i]]`. The padding is not read.
            They may be a list or on the CPU, but copying them to a GPU waits for it.
        capacity: Gives `values` and `lengths` exactly this many entries for the whole batch, padded
            with zeros. The result's `count` tells how many it needs.
        check: If False, `lengths` are clamped instead of validated. A call with a `capacity` then
            never waits for the device, and keeps the first runs if they do not all fit.

    Returns:
        The runs of all items, end to end. Their `lengths` are int32, or int64 if one item with its
        padding, or a whole jagged tensor, has 2³¹ elements or more.

    Raises:
        TypeError: If an item is not a dense array of a supported dtype, the dtypes differ, or
            `lengths` are not integers or come without a padded array.
        ValueError: If `xs` is 0-dim, the items are on different devices, `lengths` do not fit, or
            `capacity` is too small while `check` is True.

    Examples:
        >>> batch = rle.encode_batch(torch.tensor([[1, 1], [1, 2]]))
        >>> batch.lengths.tolist(), batch.offsets.tolist()
        ([2, 1, 1], [0, 1, 3])
    """
    return _encode(RunsBatch, xs, lengths, _Selectors(), capacity, check)


def encode_sparse_batch(
    xs: ArrayLike | Sequence[ArrayLike],
    masks: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    threshold: float | Tensor | None = None,
    references: ArrayLike | Sequence[ArrayLike] | None = None,
    exact: bool = False,
    lengths: ArrayLike | Sequence[int] | None = None,
    capacity: int | None = None,
    check: bool = True,
) -> SparseRunsBatch:
    """Does `encode_sparse` on many items in one call, with at most one selector.

    Args:
        xs: The items, as in `encode_batch`.
        masks: The `mask` of each item, in the form of `xs`.
        threshold: One `threshold` for all items.
        references: The `reference` of each item, in the form of `xs`.
        exact: As in `encode_sparse`.
        lengths: As in `encode_batch`.
        capacity: As in `encode_batch`, but the gaps of the padding are -1.
        check: As in `encode_batch`.

    Returns:
        The sparse runs of all items, end to end. Their `gaps` have the dtype of `lengths` in
        `encode_batch`.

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
    selectors = _Selectors(masks, threshold, references, exact)
    return _encode(SparseRunsBatch, xs, lengths, selectors, capacity, check)
