"""From tensors to encodings."""

import math
import numbers
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _checks
from .._dispatch import without_autograd, without_autograd_on_list
from ._batches import BatchEncoding, RunsBatch, SparseRunsBatch
from ._single import Runs, SparseRuns

_ops = torch.ops.rle
_Batch = TypeVar("_Batch", bound=BatchEncoding[Any])


def _needs_wide(size: int) -> bool:
    if not torch.compiler.is_compiling():
        return size >= 2**31
    # Imported here because it brings in SymPy. Comparing a symbolic size would constrain it.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(size >= 2**31)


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


def encode(x: object, capacity: int | None = None, *, check: bool = True) -> Runs:
    """Encodes runs of elements with equal bits, in row-major order.

    With a `capacity`, both tensors have exactly that many entries. `check=False` then never waits
    for the device, and keeps the first entries if they do not all fit.

    >>> values, lengths = rle.encode(torch.tensor([[7, 7, 7], [0, 0, 5]]))
    >>> values.tolist(), lengths.tolist()
    ([7, 0, 5], [3, 2, 1])
    """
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
    x: object,
    mask: object = None,
    *,
    threshold: float | Tensor | None = None,
    reference: object = None,
    exact: bool = False,
    capacity: int | None = None,
    check: bool = True,
) -> SparseRuns:
    """Encodes the kept elements, and how many were skipped before each.

    It keeps `x != 0`, unless one selector is given: where `mask` is nonzero, what is not within
    `threshold` of zero, where the bits differ from `reference`, or with `exact` every element that
    has a bit set. `capacity` and `check` are those of `encode`.

    >>> values, gaps = rle.encode_sparse(torch.tensor([0, 2, 1, 0, 0, 0, 6, 0]))
    >>> values.tolist(), gaps.tolist()
    ([2, 1, 6], [1, 0, 3])
    """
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


def _read_items(obj: Any, name: str, stacked: bool) -> list[Tensor]:
    if obj is None:
        return []
    if isinstance(obj, (list, tuple)) == stacked:
        wanted = "one tensor" if stacked else "a list"
        raise TypeError(f"{name} must be {wanted} as xs is, but got {type(obj).__name__}")
    if stacked:
        return [_checks.source(obj, name)]
    items = [_checks.source(item, f"{name}[{index}]") for index, item in enumerate(obj)]
    for index, item in enumerate(items):
        if item.dtype != items[0].dtype:
            _checks.same_dtype(item, f"{name}[{index}]", items[0], f"{name}[0]")
    return items


def _encode_items(
    kind: type[_Batch], xs: Any, masks: Any, threshold: object, references: Any, exact: bool
) -> _Batch:
    stacked = not isinstance(xs, (list, tuple))
    items = [_checks.source(xs, "xs")] if stacked else _read_items(xs, "xs", stacked)
    mask_items = _read_items(masks, "masks", stacked)
    reference_items = _read_items(references, "references", stacked)
    for name, given, found in (
        ("masks", masks, mask_items),
        ("references", references, reference_items),
    ):
        if given is not None and len(found) != len(items):
            raise ValueError(
                f"{name} must have as many items as xs, {len(items)}, but has {len(found)}"
            )
    if not items:
        nothing = torch.empty(0, dtype=torch.int32)
        return kind._unchecked(torch.empty(0), nothing, torch.zeros(1, dtype=torch.int64), [])

    if reference_items:
        _checks.same_dtype(reference_items[0], "references", items[0], "xs")
    limit = _read_threshold(threshold, items[0], "xs")
    shapes = [item.shape for item in items]
    sizes = [math.prod(shapes[0][1:])] if stacked else [item.numel() for item in items]
    wide = any(_needs_wide(size) for size in sizes)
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
    return kind._unchecked(values, steps, offsets, shapes[0] if stacked else shapes)


def encode_batch(xs: object) -> RunsBatch:
    """Encodes each item of a list, or of a tensor along dim 0, in one call.

    >>> batch = rle.encode_batch(torch.tensor([[1, 1], [1, 2]]))
    >>> batch.lengths.tolist(), batch.offsets.tolist()
    ([2, 1, 1], [0, 1, 3])
    """
    return _encode_items(RunsBatch, xs, None, None, None, False)


def encode_sparse_batch(
    xs: object,
    masks: object = None,
    *,
    threshold: float | Tensor | None = None,
    references: object = None,
    exact: bool = False,
) -> SparseRunsBatch:
    """`encode_sparse` for each item. `masks` and `references` have the form of `xs`.

    >>> batch = rle.encode_sparse_batch([torch.tensor([0, 4]), torch.tensor([0, 0, 5])])
    >>> batch.gaps.tolist(), batch.offsets.tolist()
    ([1, 2], [0, 1, 2])
    """
    return _encode_items(SparseRunsBatch, xs, masks, threshold, references, exact)
