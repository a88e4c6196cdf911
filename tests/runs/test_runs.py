import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import BORDER_SIZES, DTYPES, INTEGERS, ONE_PER_WIDTH, with_runs

import rle

NAN = float("nan")


def check_round_trip(x):
    before = x.clone()
    runs = rle.encode(x)
    oracle.assert_entries(runs, oracle.runs(x))
    assert (runs.shape, runs.lengths.dtype, runs.device) == (x.shape, torch.int32, x.device)
    oracle.assert_same_bits(rle.decode(runs), x)
    oracle.assert_same_bits(x, before)


@pytest.mark.parametrize(
    ("data", "values", "lengths"),
    [
        ([[7, 7, 7], [0, 0, 5]], [7, 0, 5], [3, 2, 1]),
        ([NAN], [NAN], [1]),
        ([NAN, NAN], [NAN], [2]),
        ([0.0, -0.0], [0.0, -0.0], [1, 1]),
        ([], [], []),
        (3, [3], [1]),
        ([True, True, False], [True, False], [2, 1]),
    ],
)
def test_cases(device, data, values, lengths):
    x = torch.tensor(data, device=device)
    runs = rle.encode(x)
    oracle.assert_same_bits(runs.values, torch.tensor(values))
    assert runs.lengths.tolist() == lengths
    oracle.assert_same_bits(rle.decode(runs), x)


def test_attributes(device):
    runs = rle.encode(torch.tensor([[7, 7, 7], [0, 0, 5]], device=device))
    assert runs.shape == (2, 3)
    assert runs.starts.tolist() == [0, 3, 5]
    assert runs.nbytes == 3 * 8 + 3 * 4
    assert runs.count.item() == 3
    assert rle.decode(runs.to("cpu")).tolist() == [[7, 7, 7], [0, 0, 5]]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1, 1), (2,) * 12])
def test_shapes(device, shape):
    check_round_trip(with_runs(shape, torch.int16, 3).to(device))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(device, dtype):
    check_round_trip(with_runs((9001,), dtype, 3).to(device))


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("mean_run", [1, 3, 200])
def test_sizes_at_borders(kernel_device, dtype, mean_run):
    for size in BORDER_SIZES:
        check_round_trip(with_runs((size,), dtype, mean_run, seed=size).to(kernel_device))


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
def test_threads(kernel_device, threads, dtype):
    size = (1 << 17) // min(dtype.itemsize, 4)
    parts = [with_runs((size + 5,), dtype, mean_run) for mean_run in (1, 1e9, 2, 20, 5000)]
    check_round_trip(torch.cat(parts).to(kernel_device))


@pytest.mark.parametrize("border", [4096, 8192, 16384])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64], ids=str)
def test_distinct_values_then_runs_of_three(kernel_device, dtype, border):
    x = torch.cat([torch.arange(border), torch.arange(3000).repeat_interleave(3)])
    check_round_trip(x.to(kernel_device, dtype))


def test_a_run_longer_than_16_bits(kernel_device):
    x = torch.ones(70_000, device=kernel_device)
    assert rle.encode(x).lengths.tolist() == [70_000]
    check_round_trip(x)


@pytest.mark.parametrize("long", [2**22 - 1, 2**22])  # From there on, CUDA sums in 64 bits.
def test_a_long_step_among_short_ones(device, long):
    lengths = torch.tensor([1] * 600 + [0, 3] * 100 + [long] + [2, 0, 1] * 200, dtype=torch.int32)
    values = (torch.arange(len(lengths)) % 255 + 1).to(torch.uint8)
    x = values.repeat_interleave(lengths)
    assert torch.equal(rle.decode(values.to(device), lengths.to(device)).cpu(), x)

    items = [x[:700].to(device), x.where(x != values[800], 0).to(device), x[-9:].to(device)]
    for batch in (rle.encode_batch(items), rle.encode_sparse_batch(items)):
        assert all(map(torch.equal, rle.decode(batch), items))
    assert torch.equal(rle.add_(items[1].clone(), batch[1]), 2 * items[1])


def test_outputs_own_only_what_they_need(device):
    runs = rle.encode(torch.ones(10_000, device=device))
    assert sum(part.untyped_storage().nbytes() for part in runs) == 8


def test_lazy_views_are_read_by_value(device):
    z = torch.tensor([1 + 2j, 3 + 4j], device=device)
    assert rle.encode(z.conj().imag).values.tolist() == [-2, -4]
    assert rle.encode(z.conj()).values.tolist() == [1 - 2j, 3 - 4j]
    assert rle.decode(z.conj(), torch.tensor([0, 2], device=device)).tolist() == [3 - 4j] * 2


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_lengths_of_any_integer_dtype(device, dtype):
    values = torch.arange(300, device=device)
    lengths = torch.ones(300, dtype=dtype).to(device)
    assert torch.equal(rle.decode(values, lengths), values)


def test_decoding_twice_gives_the_same(device):
    runs = rle.encode(with_runs((5000,), torch.int32, 3).to(device))
    lengths = runs.lengths.clone()
    assert torch.equal(rle.decode(runs), rle.decode(runs))
    assert torch.equal(runs.lengths, lengths)


def test_parts_decode_into_any_shape(device):
    out = torch.zeros(2, 2, dtype=torch.int64, device=device)
    values, lengths = torch.tensor([[4, 9, 5], [3, 0, 1]], device=device)
    assert rle.decode(values, lengths, out) is out
    assert out.tolist() == [[4, 4], [4, 5]]


@given(
    stretches=st.lists(
        st.tuples(st.integers(0, 2500), st.sampled_from([0, 1, 2, 9, 70])), max_size=4
    ),
    dtype=st.sampled_from(ONE_PER_WIDTH),
    length_dtype=st.sampled_from([torch.uint8, torch.int32, torch.int64]),
    stride=st.sampled_from([1, 2]),
)
def test_decode_matches_repeat(kernel_device, stretches, dtype, length_dtype, stride):
    rng = np.random.default_rng(0)
    pieces = [rng.integers(0, most + 1, count) for count, most in stretches]
    lengths = np.concatenate([np.zeros(0, np.int64), *pieces])
    values = with_runs((len(lengths) * stride,), dtype, 1).to(kernel_device)[::stride]
    steps = torch.from_numpy(lengths.repeat(stride)).to(kernel_device, length_dtype)[::stride]
    found = rle.decode(values, steps)
    assert np.array_equal(oracle.bits(found), oracle.bits(values).repeat(lengths, axis=0))


@given(
    size=st.integers(0, 40_000),
    dtype=st.sampled_from(DTYPES),
    mean_run=st.sampled_from([1, 1.1, 2, 7, 13, 30, 64, 150, 3000]),
    seed=st.integers(0, 1000),
)
def test_encode_matches_the_oracle(kernel_device, size, dtype, mean_run, seed):
    check_round_trip(with_runs((size,), dtype, mean_run, seed).to(kernel_device))
