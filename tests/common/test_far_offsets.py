"""Offsets past 2^32. Only the last test touches more than a few pages."""

import mmap

import emulation
import numpy as np
import oracle
import pytest
import torch
from samples import with_runs

import rle

FAR = 2**32 + 2**31  # Wrong in both signed and unsigned 32-bit arithmetic.


def untouched_zeros(size, device):
    if device.type != "cpu":
        if torch.cuda.get_device_properties(device).total_memory < size:
            pytest.skip("this GPU has too little memory")
        return torch.zeros(size, dtype=torch.uint8, device=device)
    return torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("case", "written"),
    [
        ("encode_long_run", [[3], [0, 7, 5], [FAR + 2, 3, 1]]),
        ("encode_many_runs", [[FAR + 3], [0, 7, 5], [2, 3, 1]]),
        ("decode_many_runs", [[9, 9, 7, 7, 7, 5]]),
        ("decode_long_gap", [[0, 9, 0, 0, 7, 5]]),
    ],
)
def test_the_last_tile_of_a_huge_tensor(emulator, case, written):
    ran = emulation.run_program("far_tiles", case)
    assert ran.returncode == 0, ran.stderr
    assert [list(map(int, line.split())) for line in ran.stdout.splitlines()] == written * 2


@pytest.mark.parametrize("gap_dtype", [torch.int32, torch.int64], ids=str)
def test_updates_far_into_a_tensor(device, gap_dtype):
    dense = untouched_zeros(FAR + 8, device)
    gaps = torch.tensor([2**31 - 1] * 3 + [5], dtype=gap_dtype, device=device)
    values = torch.tensor([1, 2, 3, 4], dtype=torch.uint8, device=device)
    sparse = rle.SparseRuns(values, gaps, dense.shape)
    rle.add_(rle.patch_(dense, sparse), sparse, alpha=2)
    places = [2**31 - 1, 2**32 - 1, FAR - 1, FAR + 5]
    assert [dense[place].item() for place in places] == [3, 6, 9, 12]


@pytest.mark.parametrize("transposed", [False, True])
def test_rows_far_apart(device, transposed):
    x = with_runs((4, 9000), torch.uint8, 3).to(device)
    view = untouched_zeros(FAR + 9000, device).as_strided(x.shape, (2**31, 1))
    if transposed:
        x, view = x.T, view.T
    rle.decode(rle.encode(x), out=view)
    oracle.assert_same_bits(view, x)
    oracle.assert_entries(rle.encode(view), oracle.runs(x))
    oracle.assert_entries(rle.encode_sparse(view), oracle.sparse_runs(x, oracle.nonzero(x)))


def test_a_sum_of_lengths_does_not_wrap(device):
    lengths = torch.full((2049,), 2**21, dtype=torch.int32, device=device)
    lengths[-1] = 5
    with pytest.raises(ValueError, match=f"but sum to {2**32 + 5}"):
        rle.decode(torch.zeros(2049, device=device), lengths, torch.zeros(5, device=device))


@pytest.mark.large
def test_more_than_2_to_the_31_and_32_elements(device):
    # One buffer for both, as its page faults take most of the time. NumPy asks for huge pages.
    buffer = torch.from_numpy(np.zeros(2**32 + 70, np.uint8)).to(device)
    for size in (2**31 + 70, 2**32 + 70):
        x = buffer[:size].zero_()
        x[5] = 1
        x[-3] = 2
        runs, sparse = rle.encode(x), rle.encode_sparse(x)
        assert (runs.lengths.dtype, runs.lengths.tolist()) == (torch.int64, [5, 1, size - 9, 1, 2])
        assert (sparse.gaps.dtype, sparse.gaps.tolist()) == (torch.int64, [5, size - 9])
        with pytest.raises(ValueError, match="wide=True"):
            torch.ops.rle.encode(x)

        for encoded in (runs, sparse):
            rle.decode(encoded, out=x.fill_(9))
            assert (x[5].item(), x[-3].item()) == (1, 2)
            # On a GPU, count_nonzero would widen every element to int64.
            assert (x[:5].max().item(), x[6:-3].max().item(), x[-2:].max().item()) == (0, 0, 0)
        assert rle.add_(x, sparse)[-3].item() == 4
