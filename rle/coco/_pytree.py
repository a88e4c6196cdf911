"""Registers `Masks` with pytrees, `torch.load` and DataLoader's default collation."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import _torch
from .._runs._pytree import leaf_to_shape, register, shape_to_leaf
from . import _leaves
from ._masks import Masks
from ._v2_caller import calling_transform

# The context of the one leaf that torchvision gets. See Note [Masks in torchvision].
_IN_TRANSFORM = "torchvision"


# A size that all masks share is a leaf, as a shape is. Mixed sizes go in the context, as a string.
def _flatten(masks: Masks) -> tuple[list[Any], str | None]:
    if (transform := calling_transform()) is not None:
        from ._v2_leaf import to_leaf

        return [to_leaf(masks, transform)], _IN_TRANSFORM
    _leaves.remember(masks)
    leaves = [masks._edges, masks._offsets]
    if masks._size is not None:
        return [*leaves, shape_to_leaf(masks._size, masks._edges)], None
    sides = [] if masks._mixed is None else masks._mixed.ravel().tolist()
    return leaves, " ".join(map(str, sides))


def _unflatten(kind: type[Masks], leaves: Iterable[Any], sides: str | None) -> Any:
    if sides == _IN_TRANSFORM:
        from ._v2_leaf import from_leaf

        return from_leaf(*leaves)
    edges, offsets, *carrier = leaves
    if sides is None:
        masks = kind._of_one_size(edges, offsets, leaf_to_shape(carrier[0]))
    else:
        masks = kind._of_sizes(edges, offsets, np.array(sides.split(), np.int64).reshape(-1, 2))
    _leaves.require_valid(masks)
    return masks


def _collate(samples: Sequence[Masks], **_: Any) -> Masks | list[Masks]:
    """One `Masks` if each sample has one mask, or else a list. Item `i` is always sample `i`."""
    for index, sample in enumerate(samples):
        if not isinstance(sample, Masks):
            raise TypeError(
                f"item {index} must be a Masks as item 0 is, but got {type(sample).__name__}"
            )
    one_each = all(len(sample) == 1 for sample in samples)
    return Masks._read(samples, "the batch") if one_each else list(samples)


register(Masks, _flatten, _unflatten)
_torch.collate_functions[Masks] = _collate
