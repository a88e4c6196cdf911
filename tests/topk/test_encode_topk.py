"""encode_sparse with topk."""

import math

import numpy as np
import oracle
import pytest
import torch
from samples import COMPLEX, DTYPES, FLOAT8S, FLOATS, LAYOUTS, laid_out, with_runs

import rle


def magnitudes(x):
    """Python numbers, which hold every integer exactly."""
    if x.is_complex():
        numbers = np.abs(x.numpy().astype(np.complex128)).astype(x.real.numpy().dtype)
        return np.where(x.isnan(), np.nan, numbers).flatten().tolist()
    return [abs(n) for n in (x.double() if x.is_floating_point() else x).flatten().tolist()]


def check(x, k):
    with np.errstate(all="ignore"):
        keys = [(0, 0) if math.isnan(n) else (1, -n) for n in magnitudes(x.cpu())]
    keep = np.zeros(len(keys), bool)
    keep[sorted(range(len(keys)), key=keys.__getitem__)[:k]] = True
    sparse = rle.encode_sparse(x, topk=k)
    assert (sparse.shape, sparse.gaps.dtype) == (x.shape, torch.int32)
    oracle.assert_entries(sparse, oracle.sparse_runs(x, keep))


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float8_e8m0fnu], ids=str)
def test_random_bits(device, dtype):
    x = with_runs((2500,), dtype, 2).to(device)
    for k in (0, 1, 5, 300, 1700, 2500):
        check(x, k)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.uint64], ids=str)
def test_many_tiles(kernel_device, dtype):
    x = with_runs((50_001,), dtype, 2).to(kernel_device)
    for k in (3, 500, 20_000):
        check(x, k)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64, *COMPLEX], ids=str)
def test_layouts(device, layout, dtype):
    check(laid_out(with_runs((4, 5, 6), dtype, 1).to(device), layout), 17)


@pytest.mark.parametrize("dtype", [FLOAT8S[1], *FLOATS], ids=str)
def test_all_nans_tie(device, dtype):
    whole = getattr(torch, f"int{8 * dtype.itemsize}")
    infinity = torch.tensor(torch.inf).to(dtype).view(whole)
    x = (infinity + torch.tensor([0, 1, 3, 2], dtype=whole)).view(dtype).to(device)
    assert rle.encode_sparse(x, topk=1).indices.tolist() == [1]


@pytest.mark.parametrize(
    ("numbers", "dtype", "kept"),
    [
        ([2**63 - 1, -(2**63), 5], torch.int64, 1),
        ([2**62, -(2**62) - 1, 2**62 + 1], torch.int64, 1),
        ([2**64 - 2, 2**64 - 1, 2**64 - 1], torch.uint64, 1),
        ([2**30, 2**30 + 1], torch.int32, 1),
        ([127, -128], torch.int8, 1),
        ([5 + 12j, 13, 12 + 5j], torch.complex128, 0),
        ([1e300 + 1e300j, 1.5e300], torch.complex128, 1),
        ([1e-300, 1e-300 + 1e-300j], torch.complex128, 1),
        ([0.0, -0.0], torch.float16, 0),
    ],
)
def test_close_magnitudes(device, numbers, dtype, kept):
    x = torch.tensor(numbers, dtype=dtype, device=device)
    assert rle.encode_sparse(x, topk=1).indices.tolist() == [kept]


def test_shapes_without_a_choice(device):
    check(torch.ones(0, 3, device=device), 0)
    check(torch.ones((), device=device), 1)


def test_capacity(device):
    x = torch.tensor([1.0, -3, 2, 2], device=device)
    padded = rle.encode_sparse(x, topk=2, capacity=3)
    assert (padded.values.tolist(), padded.count) == ([-3, 2, 0], 2)
    cut = rle.encode_sparse(x, topk=2, capacity=1, check=False)
    assert (cut.values.tolist(), cut.count) == ([-3], 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"topk": 5}, ValueError, "topk must be from 0 to the 4 elements of x, but got 5"),
        ({"topk": 5, "dim": 0}, ValueError, "topk must be from 0 to the 4"),
        ({"topk": -1}, ValueError, "topk must be from 0"),
        ({"topk": 0.01}, TypeError, "topk must be an integer"),
        ({"topk": 1, "threshold": 0}, ValueError, "but got threshold and topk"),
        ({"topk": 1, "exact": True}, ValueError, "but got exact and topk"),
        ({"topk": 2, "capacity": 1}, ValueError, "capacity 1 is too small"),
    ],
)
def test_refusals(device, options, error, message):
    with pytest.raises(error, match=message):
        rle.encode_sparse(torch.ones(2, 2, device=device), **options)


def test_pairs_of_numbers_are_refused():
    with pytest.raises(TypeError, match="single numbers"):
        rle.encode_sparse(torch.ones(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2), topk=1)
