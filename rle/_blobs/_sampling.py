"""Tells from a sample whether a blob of level 0 may be much smaller than its tensor.

Such a blob leaves out only zeros, flags (`-0.0` or 1) and repeats of a neighbour, and spends at
least a bit on each element to say which. So a sample of neighbouring pairs bounds its size.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .. import _bits
from .._uploads import uploaded

# The small sample tells dense tensors from sparse ones. The large one also rules out those with a
# tenth of zeros, as after dropout.
_FEW_PAIRS, _MANY_PAIRS = 256, 2048

# A share that is this many standard deviations too low rules a tensor out. One that only just pays
# is thus missed once in 30,000 times, and is then kept as it is.
_DEVIATIONS = 4

# So many samples are counted at once, which takes about 2 MiB for float32.
_SAMPLES_AT_ONCE = 64


@functools.lru_cache(maxsize=64)
def _positions(count: int, pairs: int) -> np.ndarray:
    """One pair from each of equal stretches, at random, since any stride would miss columns."""
    fractions = (np.arange(pairs) + np.random.default_rng(0).random(pairs)) / pairs
    firsts = (fractions * max(count - 1, 0)).astype(np.int64)
    return np.stack([firsts, np.minimum(firsts + 1, count - 1)])


def _integers(tensor: Tensor) -> Tensor:
    """No integer is as wide as complex128. Its real parts alone can only look more promising."""
    return _bits.as_integers(tensor.real if tensor.itemsize == 16 else tensor)


def _count_spared(samples: Tensor) -> Tensor:
    """The pairs whose first element a blob may leave out. A flag is the top or the lowest bit."""
    first, second = samples.unbind(-2)
    inner_bits = 2 ** (8 * samples.itemsize - 1) - 2
    return ((first == second) | ((first & inner_bits) == 0)).sum(-1)


def _deviations(spared: int, pairs: int, width: int, largest_share: float) -> float:
    """How far the count lies above the least that pays."""
    needed = 1 - largest_share + 1 / (8 * width)
    return (spared - pairs * needed) / math.sqrt(pairs * needed * (1 - needed))


def may_shrink(tensor: Tensor, largest_share: float) -> bool:
    """Whether the blob of a CPU tensor may be at most this share of it."""
    if tensor.dtype == torch.bool:
        return True
    integers = _integers(tensor)
    for pairs in _FEW_PAIRS, _MANY_PAIRS:
        sample = integers.take(torch.from_numpy(_positions(tensor.numel(), pairs)))
        excess = _deviations(int(_count_spared(sample)), pairs, tensor.itemsize, largest_share)
        if abs(excess) > _DEVIATIONS:
            return excess > 0
    return True


def which_may_shrink(tensors: Sequence[Tensor], largest_share: float) -> list[bool]:
    """As `may_shrink`, for tensors on one GPU. It waits once, however many there are."""
    positions = {
        count: uploaded(torch.from_numpy(_positions(count, _MANY_PAIRS)), tensors[0].device)
        for count in {tensor.numel() for tensor in tensors}
    }
    order = sorted(range(len(tensors)), key=lambda index: tensors[index].itemsize)
    counts = []
    for _, group in itertools.groupby((tensors[index] for index in order), lambda x: x.itemsize):
        while some := list(itertools.islice(group, _SAMPLES_AT_ONCE)):
            samples = [_integers(x).take(positions[x.numel()]) for x in some]
            counts.append(_count_spared(torch.stack(samples)))
    spared = dict(zip(order, torch.cat(counts).tolist(), strict=True))
    return [
        x.dtype == torch.bool
        or _deviations(spared[index], _MANY_PAIRS, x.itemsize, largest_share) >= -_DEVIATIONS
        for index, x in enumerate(tensors)
    ]
