"""Registers the result types with pytrees, `torch.load` and DataLoader's default collation."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data._utils.collate import default_collate_fn_map

from .. import _checks
from ._batches import BatchEncoding, RunsBatch, SparseRunsBatch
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


def _flatten_single(runs: SingleEncoding) -> tuple[list[Any], None]:
    leaves = [runs.values, runs._steps, shape_to_leaf(runs.shape, runs.values)]
    return (leaves if runs._count is None else [*leaves, runs._count]), None


def _unflatten_single(kind: type[SingleEncoding], leaves: Iterable[Any], _: None) -> SingleEncoding:
    values, steps, shape, *count = leaves
    return kind._unchecked(values, steps, leaf_to_shape(shape), count[0] if count else None)


def _flatten_batch(batch: BatchEncoding[Any]) -> tuple[list[Any], bool]:
    listed = isinstance(batch.shapes, list)
    shapes = batch.shapes if listed else [batch.shapes]
    carriers = [shape_to_leaf(shape, batch.values) for shape in shapes]
    return [batch.values, batch._steps, batch.offsets, *carriers], listed


def _unflatten_batch(
    kind: type[BatchEncoding[Any]], leaves: Iterable[Any], listed: bool
) -> BatchEncoding[Any]:
    values, steps, offsets, *carriers = leaves
    shapes = [leaf_to_shape(leaf) for leaf in carriers]
    return kind._unchecked(values, steps, offsets, shapes if listed else shapes[0])


def register(kind: type, flatten: Any, unflatten: Any) -> None:
    def flatten_with_keys(encoding: Any) -> tuple[list[tuple[Any, Any]], Any]:
        leaves, context = flatten(encoding)
        return [(pytree.SequenceKey(index), leaf) for index, leaf in enumerate(leaves)], context

    pytree.register_pytree_node(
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
    for index, item in enumerate(items):
        if not isinstance(item, kind._ITEM):
            raise TypeError(
                f"item {index} must be a {kind._ITEM.__name__} as item 0 is, "
                f"but got {type(item).__name__}"
            )
        _checks.same_dtype(item.values, f"item {index}", items[0].values, "item 0")
    values, steps = zip(*(item._unpadded() for item in items), strict=True)
    if len({part.dtype for part in steps}) > 1:
        steps = tuple(part.long() for part in steps)
    offsets = torch.tensor([0, *accumulate(map(len, values))], device=items[0].device)
    shapes = [item.shape for item in items]
    whole = torch.Size((len(items), *shapes[0])) if len(set(shapes)) == 1 else shapes
    return kind._unchecked(torch.cat(values), torch.cat(steps), offsets, whole)


for _batch_kind in (RunsBatch, SparseRunsBatch):
    register(_batch_kind._ITEM, _flatten_single, _unflatten_single)
    register(_batch_kind, _flatten_batch, _unflatten_batch)
    default_collate_fn_map[_batch_kind._ITEM] = partial(_collate, _batch_kind)
