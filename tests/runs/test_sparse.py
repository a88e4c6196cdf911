import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    BORDER_SIZES,
    DTYPES,
    FLOAT8S,
    FLOATS,
    ONE_PER_WIDTH,
    from_bits,
    with_density,
    with_runs,
)

import rle

NAN = float("nan")
INF = float("inf")


def check_keeps(x, keep, **selector):
    sparse = rle.encode_sparse(x, **selector)
    oracle.assert_entries(sparse, oracle.sparse_runs(x, keep))
    assert (sparse.shape, sparse.gaps.dtype, sparse.device) == (x.shape, torch.int32, x.device)
    decoded = rle.decode(sparse)
    assert decoded.shape == x.shape
    assert np.array_equal(oracle.bits(decoded), oracle.masked(x, keep))


def every_code(dtype):
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    return from_bits(codes.view(np.uint8), dtype, codes.shape)


def above(x, threshold):
    x = x.cpu().float() if x.dtype in FLOAT8S else x.cpu()
    return ~(x.abs() <= torch.tensor(threshold, dtype=torch.float64).to(x.dtype)).numpy()


def test_example(device):
    x = torch.tensor([[0, 0.2], [0.1, 0], [0, 0], [0.6, 0]], device=device)
    sparse = rle.encode_sparse(x)
    values, gaps = sparse
    assert torch.equal(values.cpu(), torch.tensor([0.2, 0.1, 0.6]))
    assert gaps.tolist() == [1, 0, 3]
    assert (sparse.indices.dtype, sparse.indices.tolist()) == (torch.int64, [1, 2, 6])
    assert sparse.nbytes == 24
    assert torch.equal(rle.decode(sparse), x)


@pytest.mark.parametrize(
    ("selector", "kept"),
    [
        ({}, [2, 3, 4, 5]),
        ({"exact": True}, [1, 2, 3, 4, 5]),
        ({"threshold": 0}, [2, 3, 4, 5]),
        ({"threshold": -0.0}, [2, 3, 4, 5]),
        ({"threshold": 0.5}, [2, 4, 5]),
        ({"threshold": INF}, [2]),
    ],
)
def test_special_values(device, selector, kept):
    x = torch.tensor([0.0, -0.0, NAN, 0.5, -2.0, -INF], device=device)
    assert rle.encode_sparse(x, **selector).indices.tolist() == kept


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_shapes(device, shape):
    x = torch.ones(shape, device=device)
    check_keeps(x, oracle.nonzero(x))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_nonzero_and_exact(kernel_device, dtype):
    x = with_density((9001,), dtype, 0.6).to(kernel_device)
    check_keeps(x, oracle.nonzero(x))
    check_keeps(x, oracle.bits(x).any(axis=1), exact=True)


@pytest.mark.parametrize("mask_dtype", DTYPES, ids=str)
def test_masks_of_any_dtype_keep_zeros(device, mask_dtype):
    mask = with_density((90, 101), mask_dtype, 0.5, seed=1).to(device)
    for dtype in (torch.uint8, torch.float64):
        check_keeps(with_density((90, 101), dtype, 0.5).to(device), oracle.nonzero(mask), mask=mask)


@pytest.mark.parametrize("dtype", [*FLOAT8S, torch.float16, torch.bfloat16], ids=str)
def test_thresholds_on_every_code(kernel_device, dtype):
    x = every_code(dtype).to(kernel_device)
    check_keeps(x, oracle.nonzero(x))
    for threshold in (0, 1e-46, 3e-8, 9e-8, 0.001, 0.1, 1 + 2**-11, 1 + 3 * 2**-8, 448, 65520, INF):
        check_keeps(x, above(x, threshold), threshold=threshold)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("given_as", [None, torch.float64, torch.float32], ids=str)
def test_threshold_is_rounded_to_the_dtype(kernel_device, dtype, given_as):
    x = with_runs((5000,), dtype, 1).to(kernel_device)
    x[:2] = torch.tensor([0.1, -0.1], dtype=dtype)
    threshold = 0.1 if given_as is None else torch.tensor(0.1, dtype=given_as, device=kernel_device)
    check_keeps(x, above(x, float(threshold)), threshold=threshold)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
def test_reference_gives_a_patch(kernel_device, dtype):
    old = with_runs((20_001,), dtype, 1).to(kernel_device)
    change = oracle.bits(with_density(old.shape, dtype, 0.1, seed=1))
    new = from_bits(oracle.bits(old) ^ change, dtype, old.shape).to(kernel_device)
    check_keeps(new, change.any(axis=1), reference=old)
    assert rle.patch_(old, rle.encode_sparse(new, reference=old)) is old
    oracle.assert_same_bits(old, new)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("density", [0.004, 0.4])
def test_sizes_at_borders(kernel_device, dtype, density):
    for size in BORDER_SIZES:
        x = with_density((size,), dtype, density, seed=size).to(kernel_device)
        check_keeps(x, oracle.nonzero(x))


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
def test_clusters_in_a_sparse_tile(kernel_device, dtype):
    """Few marks in all, but more than half of a word's where they are."""
    x = torch.zeros(16384 + 4000, dtype=dtype)
    for start, size in ((3, 1), (500, 33), (2001, 64), (4090, 97), (16380, 9), (20300, 70)):
        x[start : start + size] = 1
    x = x.to(kernel_device)
    check_keeps(x, oracle.nonzero(x))


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
def test_threads(kernel_device, threads, dtype):
    size = (1 << 17) // min(dtype.itemsize, 4)
    parts = [with_density((size + 5,), dtype, density) for density in (0.5, 0, 0.001, 0.05)]
    x = torch.cat([*parts, torch.ones(size, dtype=dtype)]).to(kernel_device)
    check_keeps(x, oracle.nonzero(x))
    oracle.assert_same_bits(rle.patch_(torch.zeros_like(x), rle.encode_sparse(x, exact=True)), x)


@given(
    size=st.integers(0, 40_000),
    dtype=st.sampled_from(DTYPES),
    density=st.sampled_from([0, 0.0005, 0.005, 0.015, 0.03, 0.07, 0.2, 0.9, 1]),
    seed=st.integers(0, 1000),
)
def test_masks_match_the_oracle(kernel_device, size, dtype, density, seed):
    keep = np.random.default_rng(seed).random(size) < density
    x = with_runs((size,), dtype, 1, seed).to(kernel_device)
    check_keeps(x, keep, mask=torch.from_numpy(keep).to(kernel_device))
