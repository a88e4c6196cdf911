"""Seeded inputs, and the dtypes, sizes and layouts that tests cross them with."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import rle

INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOAT8S, *FLOATS, *COMPLEX]
ONE_PER_WIDTH = [torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.complex128]

# Vectors, words, entry tiles and element tiles of both back ends end at these.
BORDERS = [2, 4, 8, 16, 32, 64, 128, 1024, 2048, 4096, 8192, 16384, 32768]
BORDER_SIZES = sorted({0, *(border + step for border in BORDERS for step in (-1, 0, 1))})


def from_bits(rows, dtype, shape):
    tensor = torch.empty(math.prod(shape), dtype=dtype)
    tensor.view(torch.uint8).numpy()[:] = rows.reshape(-1)
    return tensor.view(shape)


def random_rows(rng, count, dtype):
    """Random bits, half of them with one byte set, so that a test that misses a byte shows."""
    rows = rng.integers(0, 2 if dtype == torch.bool else 256, (count, dtype.itemsize), np.uint8)
    one_byte = np.arange(dtype.itemsize) == rng.integers(0, dtype.itemsize, (count, 1))
    return rows * (one_byte | (rng.random((count, 1)) < 0.5))


def with_runs(shape, dtype, mean_run, seed=0):
    rng = np.random.default_rng(seed)
    size = math.prod(shape)
    run_of = np.cumsum(rng.random(size) < 1 / mean_run)
    return from_bits(random_rows(rng, size + 1, dtype)[run_of], dtype, shape)


def with_density(shape, dtype, density, seed=0):
    rng = np.random.default_rng(seed)
    size = math.prod(shape)
    rows = random_rows(rng, size, dtype) * (rng.random((size, 1)) < density)
    return from_bits(rows, dtype, shape)


def _inside(x, padding, index):
    """A view like `x` in a larger tensor."""
    return x.new_zeros([size + extra for size, extra in zip(x.shape, padding, strict=True)])[index]


def _permuted(x, order):
    return x.new_zeros([x.shape[dim] for dim in order]).permute(np.argsort(order).tolist())


# Each gives an empty view with the shape of a 3-D tensor.
LAYOUTS = {
    "contiguous": torch.zeros_like,
    "offset": lambda x: x.new_zeros(x.numel() + 1)[1:].view(x.shape),
    "padded": lambda x: _inside(x, (0, 0, 16), np.s_[:, :, :-16]),
    "crop": lambda x: _inside(x, (0, 2, 4), np.s_[:, 1:-1, 3:-1]),
    "band": lambda x: _inside(x, (0, 3, 0), np.s_[:, 1:-2]),
    "every_other": lambda x: _inside(x, (0, 0, x.shape[2]), np.s_[:, :, ::2]),
    "transposed": lambda x: _permuted(x, (0, 2, 1)),
    "reversed_dims": lambda x: _permuted(x, (2, 1, 0)),
    "outer_swapped": lambda x: _permuted(x, (1, 0, 2)),
    "channels_last": lambda x: _permuted(x, (1, 2, 0)),
}


def laid_out(x, layout):
    return LAYOUTS[layout](x).copy_(x)


def run_python(*arguments, **variables):
    """Runs another Python that imports the same rle."""
    path = str(Path(rle.__file__).parent.parent)
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **variables},
        capture_output=True,
        text=True,
        check=False,
    )


def with_slice_runs(shape, dim, dtype, mean_run, seed=0):
    """Where a run of slices ends, a single element changes."""
    rng = np.random.default_rng(seed)
    sizes = list(shape)
    count = sizes.pop(dim)
    size = math.prod(sizes)
    rows = np.repeat(random_rows(rng, size, dtype)[None], count, 0)
    for first in np.flatnonzero(rng.random(count) < 1 / mean_run) if size else ():
        rows[first:, rng.integers(size), rng.integers(dtype.itemsize)] ^= 1
    return from_bits(rows, dtype, (count, *sizes)).movedim(0, dim).contiguous()
