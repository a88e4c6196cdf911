"""Blobs whose codes fill many tiles, with long steps in only some."""

import functools

import blob_format
import numpy as np
import oracle
import pytest
import torch
from blob_format import DELTA, FLAGGED, RUNS, SPARSE, STORED_RUNS

import rle

COUNT = 600_000


@functools.cache
def parts(method):
    """Denser codes than rle would write, so that few elements take many."""
    rng = np.random.default_rng(0)
    steps = (
        rng.integers(0, 3, COUNT) if method == RUNS else (rng.random(COUNT) < 0.05).astype(np.int64)
    )
    steps[::25_000] = 255 + np.arange(COUNT // 25_000)
    size = int(steps.sum()) + (0 if method == RUNS else COUNT + 3)
    return rng.integers(2, 256, COUNT, np.uint8), steps, size


def forged(method, device, size_error=0, longs=slice(None), **fields):
    values, steps, size = parts(method)
    long_steps = steps[steps >= 255].astype("<u2")[longs]
    sections = [values, np.minimum(steps, 255).astype(np.uint8), long_steps]
    if method == FLAGGED:
        sections.append(np.packbits(np.arange(size) % 3 == 0, bitorder="little"))
    fields |= {"count": COUNT, "code_width": 1, "long_count": len(long_steps), "long_width": 2}
    data = blob_format.forge([size + size_error], *sections, method=method, **fields)
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).to(device)


@pytest.mark.parametrize("method", [RUNS, SPARSE, FLAGGED])
def test_tensors(device, method):
    blob = forged(method, device)
    assert np.array_equal(oracle.bits(rle.decompress(blob)), blob_format.read(blob))


def test_a_delta_on_a_strided_tensor(device):
    old = torch.ones(parts(SPARSE)[2], 2, dtype=torch.uint8, device=device)
    base = oracle.bits(old[:, 0])
    blob = forged(SPARSE, device, kind=DELTA, base=blob_format.checksum(base.tobytes()))
    rle.patch_state_dict_({"w": old[:, 0]}, {"w": blob})
    assert np.array_equal(oracle.bits(old[:, 0]), blob_format.read(blob, base))
    assert (old[:, 1] == 1).all()


def test_stored_runs(device):
    runs = rle.decompress(forged(RUNS, device, kind=STORED_RUNS))
    assert np.array_equal(runs.lengths.cpu(), parts(RUNS)[1])


@pytest.mark.parametrize(
    ("method", "damage"),
    [
        (RUNS, {"size_error": 1}),
        (SPARSE, {"size_error": -5}),
        (SPARSE, {"longs": slice(3)}),
        (SPARSE, {"longs": slice(-1)}),
        (SPARSE, {"longs": [*range(24), 0]}),
    ],
)
def test_steps_that_do_not_fit(device, method, damage):
    with pytest.raises(ValueError, match="do not fit"):
        rle.decompress(forged(method, device, **damage))
