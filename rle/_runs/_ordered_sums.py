"""The sums of `_collect` in a fixed order, for `torch.use_deterministic_algorithms(True)`.

`_reduce` adds in an order that depends only on the bounds of the runs.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._encoding import REDUCTIONS

_ops = torch.ops.rle


def _adds_atomically(tensor: Tensor) -> bool:
    """Whether `_collect` does. On the CPU, each thread sums a fixed share."""
    return tensor.is_cuda


def are_needed(dense: Tensor) -> bool:
    """Float4 has no sums, which `_collect` says."""
    return (
        torch.are_deterministic_algorithms_enabled()
        and _adds_atomically(dense)
        and dense.dtype != torch.float4_e2m1fn_x2
    )


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    flat = [tensor.flatten() for tensor in tensors]
    return flat[0] if len(flat) == 1 else torch.cat(flat)


def _widened(dense: Sequence[Tensor]) -> Tensor:
    """`_reduce` rounds its sums to the dtype of the elements, and `_collect` does not."""
    return _joined([x.to(torch.complex128 if x.is_complex() else torch.float64) for x in dense])


def _sums(elements: Tensor, bounds: Tensor) -> Tensor:
    sums: Tensor = _ops._reduce.default(elements, bounds, 0, REDUCTIONS.index("sum"))
    return sums


def by_steps(
    dense: Sequence[Tensor],
    steps: Tensor,
    count: Tensor | None,
    offsets: Tensor | None,
    listed: bool,
) -> Tensor:
    """Takes one tensor with any lengths, or a batch that is known to be well formed."""
    first_dim = 0 if listed or offsets is None else 1
    sizes = [math.prod(x.shape[first_dim:]) for x in dense]
    bounds = _ops._bounds.default(steps, count, offsets, sizes, False, False, None, False)
    return _sums(_widened(dense), bounds)


def by_numbers(dense: Sequence[Tensor], numbers: Sequence[Tensor], entries: int) -> Tensor:
    """Takes the number of each element's entry, or 0 if it has none.

    In a malformed batch an entry may fill parts of several items, which its bounds cannot express.
    Sorting brings those parts together.
    """
    ordered, order = _joined(numbers).sort(stable=True)
    borders = torch.searchsorted(ordered, torch.arange(1, entries + 2, device=ordered.device))
    return _sums(_widened(dense).index_select(0, order), torch.stack([borders[:-1], borders[1:]]))
