"""Checks the tensors from which a pytree rebuilds `Masks`. See Note [Edges]."""

import weakref

import torch
from torch import Tensor

from .. import _bits, _torch
from .._uploads import uploaded
from ._store import Store

# The masks that were flattened, by the id of their edges. Putting the same tensors back,
# unwritten, then needs no check and so no wait.
_flattened: "weakref.WeakValueDictionary[int, Store]" = weakref.WeakValueDictionary()


def remember(masks: Store) -> None:
    if not torch.compiler.is_compiling():
        _flattened[id(masks._edges)] = masks


def _is_remembered(masks: Store) -> bool:
    known = _flattened.get(id(masks._edges))
    return (
        known is not None
        and known._edges is masks._edges
        and known._offsets is masks._offsets
        and all(leaf.is_inference() or _torch.version_of(leaf) == 0 for leaf in masks._runs())
        and known._size == masks._size
        and (masks._mixed is None or known.sizes == masks.sizes)
    )


def _form_fault(masks: Store) -> str | None:
    edges, offsets = masks._runs()
    for name, leaf, dtype in (("edges", edges, torch.int32), ("offsets", offsets, torch.int64)):
        if leaf.dtype != dtype or leaf.dim() != 1 or not leaf.is_contiguous():
            return (
                f"their {name} must be a contiguous row of {dtype}, but are {leaf.dtype} of shape "
                f"{tuple(leaf.shape)}"
            )
    if edges.device != offsets.device:
        return f"their edges are on {edges.device}, and their offsets on {offsets.device}"
    if masks._mixed is not None:
        fits = len(masks._mixed) + 1 == len(offsets)
    elif masks._size is None:
        fits = len(offsets) == 1
    elif not isinstance(masks._size, torch.Size) or len(masks._size) != 2:
        return "their size must be an empty tensor of shape (0, H, W)"
    elif masks._size.numel() >= 2**32:
        return f"their size, {list(masks._size)}, has 2^32 pixels or more"
    else:
        fits = len(offsets) >= 1
    return None if fits else "they must have one offset more than there are masks"


def _has_valid_runs(masks: Store) -> bool:
    edges, offsets = masks._edges.long() & 0xFFFFFFFF, masks._offsets
    valid = (offsets[0] == 0) & (offsets[-1] == len(edges))
    valid &= (offsets.diff() >= 0).all() & (offsets % 2 == 0).all()
    if len(masks) > 0:
        places = torch.arange(len(edges), device=edges.device)
        owners = torch.searchsorted(offsets[1:-1], places, right=True)
        pixels = uploaded(torch.from_numpy(masks._sizes().prod(1)), edges.device)
        valid &= ((edges.diff() > 0) | (owners.diff() > 0)).all() & (edges <= pixels[owners]).all()
    return bool(valid)


def _value_fault(masks: Store) -> str | None:
    if masks._edges.is_cuda and torch.cuda.is_current_stream_capturing():
        return None  # A capture cannot wait, and its tensors have no values yet.
    if _has_valid_runs(masks):
        return None
    if torch.cuda.is_initialized() and masks._edges.is_pinned():
        torch.cuda.synchronize()  # A copy with non_blocking=True may not have arrived.
        if _has_valid_runs(masks):
            return None
    return "their edges must rise in pairs within each mask's pixels, as their offsets divide them"


def require_valid(masks: Store) -> None:
    """Leaves without values pass: tracers, meta tensors, and whatever else `tree_map` returns."""
    if torch.compiler.is_compiling():
        return
    for leaf in masks._runs():
        if not (isinstance(leaf, Tensor) and _bits.has_address(leaf)) or _torch.is_virtual(leaf):
            return
    if _is_remembered(masks):
        return
    if (fault := _form_fault(masks) or _value_fault(masks)) is not None:
        raise ValueError(
            f"Masks cannot be rebuilt from these leaves: {fault}. The leaves are runs and not "
            "pixels, so a function that is mapped over them may only copy or move them"
        )
