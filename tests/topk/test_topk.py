"""The operator that picks what the gradient hook sends."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rle  # noqa: F401

largest = torch.ops.rle._largest


def expected_positions(x, sizes, counts):
    bits = x.numpy().view(f"i{x.itemsize}")
    magnitudes = bits & np.iinfo(bits.dtype).max
    found, begin = [], 0
    for size, count in zip(sizes, counts, strict=True):
        best = np.argsort(-magnitudes[begin : begin + size], kind="stable")[:count]
        found += (np.sort(best) + begin).tolist()
        begin += size
    return found


def check(x, sizes, counts, device):
    assert largest(x.to(device), sizes, counts).tolist() == expected_positions(x, sizes, counts)


@pytest.mark.parametrize(
    ("x", "sizes", "counts", "positions"),
    [
        ([1, -3, 2, 2], [4], [2], [1, 2]),
        ([0, -0.0, 0], [3], [2], [0, 1]),
        ([9, 8, 1, 2, 3], [2, 0, 1, 2], [1, 0, 0, 2], [0, 3, 4]),
        ([1e38, -torch.inf, 5, torch.nan], [4], [2], [1, 3]),
        ([], [], [], []),
    ],
)
def test_small_cases(device, x, sizes, counts, positions):
    x = torch.tensor(x, dtype=torch.float32, device=device)
    assert largest(x, sizes, counts).tolist() == positions


PATTERNS = {
    "normal": torch.randn,
    "equal": torch.ones,
    "rising": torch.arange,
    "few values": lambda size: torch.randint(-3, 4, (size,)),
    "nearly all zero": lambda size: torch.randn(size) * (torch.rand(size) < 0.002),
    "last bits": lambda size: 1 + torch.randint(999, (size,)).double() * 2**-52,
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_many_tiles(kernel_device, pattern, dtype):
    torch.manual_seed(0)
    sizes = [50_001, 70, 16_384, 8_193]
    check(PATTERNS[pattern](sum(sizes)).to(dtype), sizes, [500, 70, 1, 5_000], kernel_device)


@pytest.mark.parametrize("share", [0.001, 0.1, 0.5, 1])
def test_uneven_tiles(device, share):
    # On CUDA, the shortlists of the flat stretch overflow, and the others do not.
    x = torch.randn(70_000, generator=torch.Generator().manual_seed(0))
    x[5000:9000] = x.abs().quantile(1 - share)
    check(x, [3, 69_997], [0, int(69_997 * share)], device)


def test_a_sample_that_promises_too_much():
    # The CPU kernel samples these positions, so it first picks a cutoff that too few exceed.
    sampled = [64 * i + (i * 0x9E3779B97F4A7C15 % 2**64 >> 32) % 64 for i in range(1024)]
    x = torch.rand(65_536, generator=torch.Generator().manual_seed(0))
    x[sampled] += 1
    check(x, [len(x)], [600], "cpu")


def sampled_on_cuda(size):
    """See GuessKernel::sampled."""
    part = np.arange(4096, dtype=np.uint32)
    mixed = (part + 1) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)
    return size * (part << 20 | (mixed ^ mixed >> 13) >> 12).astype(np.int64) >> 32


@pytest.mark.parametrize("scale", [2.0**-40, 0, 2.0**40], ids=["low", "zero", "high"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("before", [0, 3])
def test_a_sample_that_is_unlike_the_rest(device, scale, dtype, before):
    size = 70_001
    x = torch.randn(before + size, dtype=dtype, generator=torch.Generator().manual_seed(0))
    x[before + sampled_on_cuda(size)] *= scale
    check(x, [before, size], [0, 7000], device)


def test_threads(threads):
    sizes = [30_000, 5, 90_000, 20_000, 40_000]
    x = torch.randn(sum(sizes), generator=torch.Generator().manual_seed(0))
    check(x, sizes, [300, 1, 900, 10_000, 4], "cpu")


@given(st.lists(st.lists(st.floats(width=32), max_size=80), max_size=3), st.data())
def test_any_floats(device, pieces, data):
    counts = [data.draw(st.integers(0, len(piece))) for piece in pieces]
    x = torch.tensor([value for piece in pieces for value in piece], dtype=torch.float32)
    check(x, list(map(len, pieces)), counts, device)


@pytest.mark.parametrize(
    ("x", "sizes", "counts", "message"),
    [
        (torch.ones(4).half(), [4], [1], "float32 or float64, but got float16"),
        (torch.ones(8)[::2], [4], [1], "contiguous"),
        (torch.ones(4), [4], [], "as many entries"),
        (torch.ones(4), [4], [5], r"counts\[0\] must be from 0"),
        (torch.ones(4), [4], [-1], r"counts\[0\] must be from 0"),
        (torch.ones(4), [-1, 5], [0, 1], r"counts\[0\] must be from 0"),
        (torch.ones(4), [3], [1], "add up to the 4"),
        (torch.ones(4), [4, 2**62], [1, 1], "add up to the 4"),
    ],
)
def test_refusals(x, sizes, counts, message):
    with pytest.raises(ValueError, match=message):
        largest(x, sizes, counts)


def test_opcheck():
    results = torch.library.opcheck(largest.default, (torch.arange(9.0), [4, 5], [2, 1]))
    assert set(results.values()) == {"SUCCESS"}


def test_never_waits_for_the_device(device_work):
    with device_work() as work:
        largest(torch.arange(20_000.0), [19_000, 1_000], [190, 10])
    assert work.launches > 0
    assert work.waits == 0
