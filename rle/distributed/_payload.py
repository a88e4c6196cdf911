"""What a rank sends for one bucket: its loss scale as a float64, then values, then 16-bit gaps.

The size depends only on the bucket and the density, so ranks need not exchange sizes.
"""

import torch
from torch import Tensor

from .._runs._single import SparseRuns
from .._runs._update import add_

_SCALE_BYTES = 8
_GAP_BITS = 16
_LONGEST_GAP = -1  # 65535. Gaps are unsigned, but torch can index only signed 16-bit tensors.


def is_cheaper(density: float, dtype: torch.dtype, world_size: int) -> bool:
    """Whether gathering payloads moves fewer bytes than a dense all-reduce.

    Around a ring, each rank sends `world_size - 1` payloads, or `2 * (world_size - 1)` shares of
    the dense tensor, each one `world_size`th of it.
    """
    return density * (dtype.itemsize + _GAP_BITS // 8) * world_size < 2 * dtype.itemsize


def _parts(payloads: Tensor, dtype: torch.dtype, entries: int) -> tuple[Tensor, Tensor, Tensor]:
    gaps_begin = _SCALE_BYTES + entries * dtype.itemsize
    return (
        payloads[..., :_SCALE_BYTES].view(torch.float64),
        payloads[..., _SCALE_BYTES:gaps_begin].view(dtype),
        payloads[..., gaps_begin : gaps_begin + entries * _GAP_BITS // 8].view(torch.int16),
    )


def capacity(count: int, size: int) -> int:
    """The most entries, fillers included, that `count` positions among `size` elements need."""
    return count + ((size - count) >> _GAP_BITS)


def pack(values: Tensor, positions: Tensor, scale: Tensor, entries: int) -> Tensor:
    """One rank's payload, with exactly `entries` entries.

    A gap too long for 16 bits is split by filler entries, each a zero value with the longest gap.
    Fillers also pad the end, where they fall outside the bucket or add zero.
    """
    size = _SCALE_BYTES + entries * (values.itemsize + _GAP_BITS // 8)
    # Whole words keep the parts aligned when payloads are stacked.
    payload = values.new_zeros(size + -size % _SCALE_BYTES, dtype=torch.uint8)
    sent_scale, sent_values, sent_gaps = _parts(payload, values.dtype, entries)
    gaps = positions.clone()
    gaps[1:] -= positions[:-1] + 1
    slots = ((gaps >> _GAP_BITS) + 1).cumsum(0) - 1
    sent_scale.copy_(scale)
    sent_values.index_copy_(0, slots, values)
    sent_gaps.fill_(_LONGEST_GAP).index_copy_(0, slots, gaps.to(torch.int16))
    return payload


def average_into(bucket: Tensor, payloads: Tensor, scale: Tensor, entries: int) -> Tensor:
    """Overwrites `bucket` with the mean of the payloads, at the loss scale `scale`. Returns whether
    all values were finite. Adding in rank order gives every rank the same bits."""
    scales, values, gaps = _parts(payloads, bucket.dtype, entries)
    # Scales can differ: under DDP's join(), a rank that is out of data stops updating its own.
    weights = (scale / scales / len(payloads)).to(scale.dtype)
    shares = (values * weights).to(bucket.dtype)
    bucket.zero_()
    for share, share_gaps in zip(shares, gaps.view(torch.uint16), strict=True):
        add_(bucket, SparseRuns(share, share_gaps, bucket.shape), check=False)
    return shares.isfinite().all()
