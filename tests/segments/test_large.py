"""Slices, segments, top-k and padded batches past 2^31 elements."""

import pytest
import torch

import rle

pytestmark = pytest.mark.large

SIZE = 2**31 + 2**12


def two_runs(device):
    x = torch.zeros(SIZE, dtype=torch.uint8, device=device)
    x[-2048:] = 3
    return x


@pytest.mark.parametrize("dim", [0, 1])
def test_slices(device, dim):
    x = two_runs(device).view(-1, 1024).movedim(0, dim)
    runs = rle.encode(x, dim=dim)
    assert runs.lengths.tolist() == [SIZE // 1024 - 2, 2]
    assert rle.encode_sparse(x, dim=dim).gaps.tolist() == [SIZE // 1024 - 2, 0]
    rle.decode(runs, out=x.fill_(1))
    assert rle.encode(x.movedim(dim, 0)).lengths.tolist() == [SIZE - 2048, 2048]


def test_as_many_slices(device):
    runs = rle.encode(two_runs(device)[:, None], dim=0)
    assert (runs.lengths.tolist(), runs.lengths.dtype) == ([SIZE - 2048, 2048], torch.int64)
    assert rle.encode(rle.decode(runs)).lengths.tolist() == [SIZE - 2048, 2048]


def test_reduce(device):
    y = two_runs(device)
    runs = rle.Runs(y[:2], torch.tensor([SIZE - 5, 5], device=device), [SIZE])
    assert rle.reduce(y, runs, "sum").tolist() == [3 * 2043, 15]


def test_padded_batch(device):
    x = two_runs(device).view(2, -1)
    batch = rle.encode_batch(x, lengths=[7, SIZE // 2 - 1])
    assert batch.lengths.tolist() == [7, SIZE // 2 - 2048, 2047]


def test_topk(device):
    x = torch.zeros(SIZE, dtype=torch.bfloat16, device=device)
    x[-2] = -1
    assert rle.encode_sparse(x, topk=2).gaps.tolist() == [0, SIZE - 3]
