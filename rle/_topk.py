"""The operator that picks the elements of greatest magnitude, for the DDP hook."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._fake import register_fake


@register_fake("rle::_largest")
def _largest(x: Tensor, sizes: Sequence[int], counts: Sequence[int]) -> Tensor:
    return x.new_empty(sum(counts), dtype=torch.int64)
