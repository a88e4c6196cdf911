"""Registers the result types with pytrees, `torch.load` and DataLoader's default collation."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _checks, _torch
from ._batches import BatchEncoding, RunsBatch, SparseRunsBatch
from ._encoding import end_to_end
from ._single import SingleEncoding


# A shape is flattened to one leaf: an empty tensor of size (0, *shape). In the pytree's context it
# would specialize dynamic sizes, and as integer leaves it would break a tree_map over tensors.
# tree_map may replace a leaf by any object, which is then passed through.
def shape_to_leaf(shape: Any, values: Any) -> Any:
    if not isinstance(shape, torch.Size) or not isinstance(values, Tensor):
        return shape
    return torch.empty((0, *shape), dtype=torch.uint8, device=values.device)


def leaf_to_shape(leaf: Any) -> Any:
    is_carrier = isinstance(leaf, Tensor) and leaf.dim() > 0 and leaf.shape[0] == 0
    return leaf.shape[1:] if is_carrier else leaf


def _flatten_single(runs: SingleEncoding) -> tuple[list[Any], int | None]:
    leaves = [runs.values, runs._steps, shape_to_leaf(runs.shape, runs.values)]
    return (leaves if runs._count is None else [*leaves, runs._count]), runs.dim


def _unflatten_single(
    kind: type[SingleEncoding], leaves: Iterable[Any], dim: int | None
) -> SingleEncoding:
    values, steps, shape, *count = leaves
    return kind._unchecked(values, steps, leaf_to_shape(shape), count[0] if count else None, dim)


# Exported programs hold a batch's context, which must come back equal from JSON. So it is one
# number: these flags, plus _DIM times one more than the dim. A plain batch has a bool.
_LISTED, _COUNTED, _RAGGED, _DIM = 1, 2, 4, 8


def _flatten_batch(batch: BatchEncoding[Any]) -> tuple[list[Any], int]:
    listed = isinstance(batch._shapes, list)
    leaves = [batch.values, batch._steps, batch.offsets]
    context = 0 if batch.dim is None else _DIM * (batch.dim + 1)
    for flag, leaf in ((_COUNTED, batch._count), (_RAGGED, batch._sizes)):
        if leaf is not None:
            leaves.append(leaf)
            context += flag
    shapes = batch._shapes if listed else [batch._shapes]
    leaves += [shape_to_leaf(shape, batch.values) for shape in shapes]
    return leaves, context + _LISTED * listed if context else listed


def _unflatten_batch(
    kind: type[BatchEncoding[Any]], leaves: Iterable[Any], context: int
) -> BatchEncoding[Any]:
    values, steps, offsets, *rest = leaves
    count = rest.pop(0) if context & _COUNTED else None
    sizes = rest.pop(0) if context & _RAGGED else None
    shapes = [leaf_to_shape(leaf) for leaf in rest]
    dim = context // _DIM - 1 if context >= _DIM else None
    whole = shapes if context & _LISTED else shapes[0]
    return kind._unchecked(values, steps, offsets, whole, count, sizes, dim)


def register(kind: type, flatten: Any, unflatten: Any) -> None:
    def flatten_with_keys(encoding: Any) -> tuple[list[tuple[Any, Any]], Any]:
        leaves, context = flatten(encoding)
        return [(_torch.SequenceKey(index), leaf) for index, leaf in enumerate(leaves)], context

    _torch.register_pytree_node(
        kind,
        flatten,
        partial(unflatten, kind),
        serialized_type_name=f"{kind.__module__}.{kind.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )
    torch.serialization.add_safe_globals([kind])


def _collate(
    kind: type[BatchEncoding[Any]], items: Sequence[SingleEncoding], **_: Any
) -> BatchEncoding[Any]:
    first = items[0]
    for index, item in enumerate(items):
        if not isinstance(item, kind._ITEM):
            raise TypeError(
                f"item {index} must be a {kind._ITEM.__name__} as item 0 is, "
                f"but got {type(item).__name__}"
            )
        _checks.same_dtype(item.values, f"item {index}", first.values, "item 0")
        if item.dim != first.dim:
            raise ValueError(
                f"item {index} must have the dim of item 0, {first.dim}, but has {item.dim}"
            )
        first._require_slices_of(item.shape, f"the shape of item {index}")
    parts = end_to_end([item._unpadded() for item in items], first._axis)
    shapes = [item.shape for item in items]
    whole = torch.Size((len(items), *shapes[0])) if len(set(shapes)) == 1 else shapes
    return kind._unchecked(*parts, whole, dim=first.dim)


for _batch_kind in (RunsBatch, SparseRunsBatch):
    register(_batch_kind._ITEM, _flatten_single, _unflatten_single)
    register(_batch_kind, _flatten_batch, _unflatten_batch)
    _torch.collate_functions[_batch_kind._ITEM] = partial(_collate, _batch_kind)
