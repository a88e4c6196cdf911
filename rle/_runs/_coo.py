"""Sparse runs to and from torch's COO layout."""

import math

import torch
from torch import Tensor

from .. import _bits, _checks, _torch
from .._symbolic import needs_wide
from ._encoding import resized


def _unravel(flat: Tensor, shape: tuple[int, ...]) -> Tensor:
    indices = flat.new_empty((len(shape), len(flat)))
    for dim in reversed(range(len(shape))):
        indices[dim] = flat % shape[dim]
        flat = flat // shape[dim]
    return indices


def to_coo(values: Tensor, places: Tensor, shape: torch.Size, dim: int | None) -> Tensor:
    """`places` are the indices of the kept elements, or with a `dim` of the kept slices."""
    if values.dtype == torch.bool:
        values = values.view(torch.uint8).bool()  # Torch would take a byte of 2 for False.
    if dim:  # Dense dims come last, so each slice is stored in pieces.
        outer = torch.arange(math.prod(shape[:dim]), device=places.device)
        places = (outer[:, None] * shape[dim] + places).flatten()
        values = _bits.flatten(values, dim)
    indices = _unravel(places, shape if dim is None else shape[: dim + 1])
    # In torch 2.11, sparse_coo_tensor warns of unchecked invariants whatever it is told.
    coo: Tensor = _torch.unchecked_coo_tensor(indices, values, shape, is_coalesced=True)
    return coo


def _kept_elements(t: Tensor) -> tuple[Tensor, Tensor]:
    flat = t.indices().new_zeros(t.indices().shape[1])
    for size, index in zip(t.shape, t.indices(), strict=False):
        flat = flat * size + index
    block = math.prod(t.shape[t.sparse_dim() :])
    places = flat[:, None] * block + torch.arange(block, device=t.device)
    return _bits.flatten(t.values()), places.flatten()


def _kept_slices(t: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    if dim >= t.sparse_dim():
        raise ValueError(f"dim must be one of the {t.sparse_dim()} sparse dims of t, but got {dim}")
    indices = list(t.indices())
    if len(indices) == 1:
        return t.values(), indices[0]
    places, indices[dim] = indices[dim].unique(return_inverse=True)
    shape, at = resized(t.shape, dim, len(places)), tuple(indices)
    return _bits.moved(
        lambda slices: slices.new_zeros(shape).index_put(at, slices), t.values()
    ), places


def _coalesced(t: Tensor) -> Tensor:
    if t.is_coalesced() or not _bits.is_rare(t.dtype):
        return t.coalesce()
    if t.dtype == torch.float4_e2m1fn_x2:
        raise TypeError(f"t must be coalesced, since duplicates of {t.dtype} cannot be summed")
    # Torch cannot add in these dtypes.
    return t.to(torch.float32 if t.is_floating_point() else torch.int64).coalesce().to(t.dtype)


def from_coo(t: Tensor, dim: int | None) -> tuple[Tensor, Tensor]:
    """The values and the gaps."""
    if not isinstance(t, Tensor) or t.layout != torch.sparse_coo:
        kind = t.layout if isinstance(t, Tensor) else type(t).__name__
        raise TypeError(f"t must be a sparse COO tensor, but got {kind}")
    t = _coalesced(t)
    if dim is None:
        values, places = _kept_elements(t)
    else:
        values, places = _kept_slices(t, _checks.dim(dim, t.shape, "t"))
    gaps = torch.diff(places, prepend=places.new_full((1,), -1)) - 1
    return values, gaps if needs_wide(t.numel() if dim is None else t.shape[dim]) else gaps.int()
