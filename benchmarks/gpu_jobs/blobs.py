"""Blobs of bfloat16 tensors. Torch has no compressor, so a copy on the device stands in."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

import rle

from .. import data
from .job import Job, Shape, Trial, Way, equal_to, total_bytes

Source = Callable[[Shape, str], Tensor]


def activations(shape: Shape, device: str) -> Tensor:
    """Half of them are zero, as after a ReLU."""
    return data.normal(shape, device).relu_().bfloat16()


def weights(shape: Shape, device: str) -> Tensor:
    return data.normal(shape, device).mul_(0.02).bfloat16()


def _beside_a_copy(ours: Way, x: Tensor, blob: Tensor) -> Trial:
    return Trial(ours, {"copy": Way(x.clone, equal_to(x))}, total_bytes(x, blob))


def compress(shape: Shape, device: str, source: Source, level: int) -> Trial:
    x = source(shape, device)
    call = partial(rle.compress, x, level=level)
    return _beside_a_copy(Way(call, lambda blob: x.equal(rle.decompress(blob))), x, call())


def decompress(shape: Shape, device: str, source: Source, level: int) -> Trial:
    x = source(shape, device)
    blob = rle.compress(x, level=level)
    return _beside_a_copy(Way(lambda: rle.decompress(blob), equal_to(x)), x, blob)


JOBS = tuple(
    Job(
        f"{make_trial.__name__} {source.__name__}, level {level}",
        partial(make_trial, source=source, level=level),
        has_stand_in=True,
    )
    for make_trial in (compress, decompress)
    for source in (activations, weights)
    for level in (0, 1)
)
