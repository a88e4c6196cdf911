"""Tells from a sample whether a blob of level 0 may be much smaller than its tensor.

Such a blob leaves out only zeros, flags (`-0.0` or 1) and repeats of a neighbour, and spends at
least a bit on each element to say which. So a sample of neighbouring pairs bounds its size.
"""

import functools
import itertools
import math
import types
from collections.abc import Sequence
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from .. import _bits
from .._uploads import uploaded

_Array = TypeVar("_Array", Tensor, np.ndarray)

# The small sample tells dense tensors from sparse ones. The large one also rules out those with a
# tenth of zeros, as after dropout.
_FEW_PAIRS, _MANY_PAIRS = 128, 2048

# A share that is this many standard deviations too low rules a tensor out. One that only just pays
# is thus missed once in 30,000 times, and is then kept as it is.
_DEVIATIONS = 4

# So many samples are counted at once, which takes about 2 MiB for float32.
_SAMPLES_AT_ONCE = 64


@functools.lru_cache(maxsize=64)
def _positions(count: int, pairs: int) -> np.ndarray:
    """One pair from each of equal stretches, at random, since any stride would miss columns."""
    fractions = (np.arange(pairs) + np.random.default_rng(0).random(pairs)) / pairs
    first_indices = (fractions * max(count - 1, 0)).astype(np.int64)
    return np.stack([first_indices, np.minimum(first_indices + 1, count - 1)])


@functools.lru_cache(maxsize=64)
def _indices(shape: tuple[int, ...], pairs: int) -> tuple[np.ndarray, ...]:
    return np.unravel_index(_positions(math.prod(shape), pairs), shape)


def _integers(tensor: Tensor) -> Tensor:
    """No integer is as wide as complex128. Its real parts alone can only look more promising."""
    return _bits.as_integers(tensor.real if tensor.itemsize == 16 else tensor)


def _is_spared(first: _Array, second: _Array) -> _Array:
    """Whether a blob may leave out one of the pair. A flag is the top or the lowest bit."""
    inner_bits = 2 ** (8 * first.itemsize - 1) - 2
    return cast(_Array, (first == second) | ((first & inner_bits) == 0))


def _deviations(spared: int, pairs: int, width: int, largest_share: float) -> float:
    """How many standard deviations the count lies above the least at which a blob pays."""
    needed = 1 - largest_share + 1 / (8 * width)
    return (spared - pairs * needed) / math.sqrt(pairs * needed * (1 - needed))


def _as_array(tensor: Tensor) -> np.ndarray:
    """As `_integers`, for NumPy, whose small calls take a fraction of torch's time.

    `Tensor.numpy` would make the caller's storage refuse any resizing from then on.
    """
    width = tensor.itemsize
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"=i{min(width, 8)}",
        "shape": tuple(tensor.shape),
        "strides": tuple([stride * width for stride in tensor.stride()]),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def may_shrink(tensor: Tensor, largest_share: float) -> bool:
    """Whether the blob of a CPU tensor may be at most this share of it."""
    if tensor.dtype == torch.bool:
        return True
    array = _as_array(tensor)
    for pairs in _FEW_PAIRS, _MANY_PAIRS:
        spared = np.count_nonzero(_is_spared(*array[_indices(array.shape, pairs)]))
        excess = _deviations(int(spared), pairs, tensor.itemsize, largest_share)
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
            counts.append(_is_spared(*torch.stack(samples, 1)).sum(1))
    spared = dict(zip(order, torch.cat(counts).tolist(), strict=True))
    return [
        x.dtype == torch.bool
        or _deviations(spared[index], _MANY_PAIRS, x.itemsize, largest_share) >= -_DEVIATIONS
        for index, x in enumerate(tensors)
    ]
