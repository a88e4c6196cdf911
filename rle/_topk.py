"""The fake kernel of top-k by magnitude, which the DDP hook uses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._fake import register_fake


@register_fake("rle::_largest")
def _largest(x: Tensor, sizes: Sequence[int], counts: Sequence[int]) -> Tensor:
    return x.new_empty(sum(counts), dtype=torch.int64)
