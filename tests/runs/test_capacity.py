"""Fixed capacity, and calls without checks."""

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import ONE_PER_WIDTH, with_density

import rle


def test_padding(device):
    x = torch.tensor([5.0, 5.0, 7.0], device=device)
    runs = rle.encode(x, 4)
    assert (runs.values.tolist(), runs.lengths.tolist()) == ([5, 7, 0, 0], [2, 1, 0, 0])
    assert (runs.count.shape, runs.count.dtype, runs.count.item()) == ((), torch.int64, 2)
    assert runs.starts.tolist() == [0, 2]
    assert torch.equal(rle.decode(runs), x)
    assert torch.equal(rle.decode(*runs), x)


def test_too_small_a_capacity_names_the_count(device):
    x = torch.tensor([5.0, 5.0, 7.0], device=device)
    with pytest.raises(ValueError, match="capacity 1 is too small: x needs 2 entries"):
        rle.encode(x, 1)
    with pytest.raises(ValueError, match="needs 3 entries"):
        rle.encode_sparse(x, capacity=0)


@pytest.mark.parametrize("check", [True, False])
def test_sparse_padding_has_no_effect(device, check):
    x = torch.tensor([0, 3, 0, 0], device=device)
    sent = rle.encode_sparse(x, capacity=9, check=check)
    for sparse in (
        sent,
        rle.SparseRuns(*sent, x.shape, count=sent.count),
        rle.SparseRuns(*sent, (4,), 1),
    ):
        assert rle.patch_(torch.full_like(x, 9), sparse, check=check).tolist() == [9, 3, 9, 9]
        assert rle.add_(torch.full_like(x, 9), sparse, check=check).tolist() == [9, 12, 9, 9]
        assert torch.equal(rle.decode(sparse, check=check), x)
        assert sparse.indices.tolist() == [1]


@pytest.mark.parametrize("encode", [rle.encode, rle.encode_sparse])
def test_cut_off_results(device, encode):
    cut = encode(torch.tensor([1, 2, 3, 4], device=device), capacity=2, check=False)
    assert (cut.count.item(), cut.values.tolist()) == (4, [1, 2])
    assert rle.decode(cut, check=False).tolist() == [1, 2, 0, 0]
    with pytest.raises(ValueError, match="cut off: its count is 4, but it has room for 2"):
        rle.decode(cut)
    with pytest.raises(ValueError, match="count must be at least 0"):
        rle.decode(type(cut)(*cut, cut.shape, -cut.count))


@pytest.mark.parametrize("dtype", [torch.int32, torch.float64], ids=str)
def test_short_runs_of_wide_elements(device, dtype):
    # CUDA encodes these in one pass.
    x = with_density((50_000,), dtype, 0.3).to(device)
    values, lengths = oracle.runs(x)
    padded = np.pad(values, ((0, 77), (0, 0))), np.pad(lengths, (0, 77))
    oracle.assert_entries(rle.encode(x, len(lengths) + 77), padded)
    cut = rle.encode(x, len(lengths) - 1, check=False)
    oracle.assert_entries(cut, (values[:-1], lengths[:-1]))
    assert cut.count.item() == len(lengths)
    with pytest.raises(ValueError, match=str(len(lengths))):
        rle.encode(x, len(lengths) - 1)


@given(
    size=st.sampled_from([0, 1, 100, 9000, 40_000]),
    share=st.sampled_from([0, 0.1, 0.5, 0.999, 1, 1.3]),
    density=st.sampled_from([0.005, 0.3, 1]),
    dtype=st.sampled_from(ONE_PER_WIDTH),
)
def test_the_first_entries_are_kept(kernel_device, size, share, density, dtype):
    x = with_density((size,), dtype, density).to(kernel_device)
    for encode, (values, steps), bias in [
        (rle.encode, oracle.runs(x), 0),
        (rle.encode_sparse, oracle.sparse_runs(x, oracle.nonzero(x)), 1),
    ]:
        capacity = int(share * len(steps))
        padding = (0, max(capacity - len(steps), 0))
        encoded = encode(x, capacity=capacity, check=False)
        padded_steps = np.pad(steps[:capacity], padding, constant_values=-bias)
        oracle.assert_entries(encoded, (np.pad(values[:capacity], (padding, (0, 0))), padded_steps))
        assert encoded.count.item() == len(steps)
        kept = np.arange(size) < (steps[:capacity] + bias).sum()
        kept &= oracle.nonzero(x) | (not bias)
        assert np.array_equal(oracle.bits(rle.decode(encoded, check=False)), oracle.masked(x, kept))


@given(
    seed=st.integers(0, 10**6),
    count=st.sampled_from([-3, 0, 700, 2500, 2**62]),
    dtype=st.sampled_from([torch.int32, torch.int64]),
    sparse=st.booleans(),
)
def test_unchecked_garbage_stays_in_bounds(kernel_device, seed, count, dtype, sparse):
    limits = torch.iinfo(dtype)
    choices = [limits.min, -1, 0, 1, 9, 70, limits.max]
    steps = np.random.default_rng(seed).choice(choices, 2500, p=[0.1666] * 6 + [0.0004])
    values = np.arange(1, 2501)
    size = 36_000

    wanted, position = np.zeros(size, np.int64), 0
    for value, step in list(zip(values, steps.tolist(), strict=True))[: max(count, 0)]:
        end = position + max(step + sparse, 0)
        wanted[min(max(end - 1, position) if sparse else position, size) : min(end, size)] = value
        position = end

    kind = rle.SparseRuns if sparse else rle.Runs
    parts = torch.from_numpy(values), torch.from_numpy(steps).to(dtype)
    encoded = kind(*parts, (size,), torch.tensor(count)).to(kernel_device)
    memory = torch.full((size + 200,), -1, device=kernel_device)
    out = memory[100:-100]
    assert np.array_equal(rle.decode(encoded, out=out, check=False).cpu(), wanted)
    if sparse:
        assert np.array_equal(rle.add_(out, encoded, check=False).cpu(), 2 * wanted)
    assert (memory == -1).sum() == 200
