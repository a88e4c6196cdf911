import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import LAYOUTS, ONE_PER_WIDTH, laid_out, with_density, with_runs

import rle

ENCODERS = [rle.encode_batch, rle.encode_sparse_batch]


def check_batches(xs):
    runs, sparse = rle.encode_batch(xs), rle.encode_sparse_batch(xs, exact=True)
    assert len(runs) == len(sparse) == len(xs)
    for x, item, sparse_item in zip(xs, runs, sparse, strict=True):
        assert item.shape == sparse_item.shape == x.shape
        oracle.assert_entries(item, oracle.runs(x))
        oracle.assert_entries(sparse_item, oracle.sparse_runs(x, oracle.bits(x).any(axis=1)))
    for batch in (runs, sparse):
        assert (batch.offsets.dtype, len(batch.offsets)) == (torch.int64, len(xs) + 1)
        decoded = rle.decode(batch)
        assert type(decoded) is type(xs)
        for found, x in zip(decoded, xs, strict=True):
            oracle.assert_same_bits(found, x)


def test_no_run_crosses_an_item(device):
    batch = rle.encode_batch(torch.tensor([[1, 1], [1, 1]], device=device))
    assert (batch.values.tolist(), batch.lengths.tolist()) == ([1, 1], [2, 2])
    assert (batch.offsets.tolist(), batch.shapes) == ([0, 1, 2], (2, 2))
    assert batch.nbytes == 16 + 8 + 24


def test_items_view_the_batch(device):
    batch = rle.encode_sparse_batch(torch.tensor([[0, 3], [4, 0]], device=device))
    assert isinstance(batch[-1], rle.SparseRuns)
    batch[-1].values.fill_(9)
    assert rle.decode(batch).tolist() == [[0, 3], [9, 0]]
    with pytest.raises(IndexError, match="batch of 2 items"):
        batch[2]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8], ids=str)
def test_a_flag_is_not_taken_for_a_position(dtype):
    with pytest.raises(TypeError, match="holds flags"):
        rle.encode_batch(torch.ones(1, 2))[torch.zeros(1, dtype=dtype)]


@pytest.mark.parametrize("shape", [(0,), (0, 4), (3, 0), (5,), (300, 7), (3, 8192), (2, 16385)])
def test_tensor_shapes(device, shape):
    x = with_runs(shape, torch.int16, 40).to(device)
    check_batches(x)
    assert rle.decode(rle.encode_batch(x)).shape == shape


@pytest.mark.parametrize("shapes", [[], [(0,)], [(0,), (), (0, 2), (2, 3), (0,)]])
def test_empty_lists_and_items(device, shapes):
    check_batches([torch.ones(shape, device=device) for shape in shapes])


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
def test_threads_share_items(kernel_device, threads, dtype):
    x = with_density((60, 5, 700), dtype, 0.03).to(kernel_device)
    check_batches(x)
    check_batches([x[:50], x[0, 0, :3], *x[50:]])


def test_items_in_every_layout(device):
    x = with_density((3, 50, 70), torch.int32, 0.3).to(device)
    views = [laid_out(x.roll(shift), layout) for shift, layout in enumerate(LAYOUTS)]
    check_batches(views)
    for view in views:
        check_batches(view)
        out = laid_out(x, "transposed")
        assert torch.equal(rle.decode(rle.encode_batch(view), out=out), view)


@pytest.mark.parametrize("group", [torch.stack, list])
def test_selectors(device, group):
    xs = group([torch.tensor(x, device=device) for x in ([0.0, 1, 2], [3.0, 0, 1])])
    others = group([torch.tensor(x, device=device) for x in ([1.0, 1, 0], [0.0, 0, 1])])
    for selector, kept in [
        ({}, [[1, 2], [0, 2]]),
        ({"masks": others}, [[0, 1], [2]]),
        ({"references": others}, [[0, 2], [0]]),
        ({"threshold": 1}, [[2], [0]]),
    ]:
        assert [item.indices.tolist() for item in rle.encode_sparse_batch(xs, **selector)] == kept


@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 31, 64, 65, 1023, 4096, 8193]), max_size=8),
    dtype=st.sampled_from(ONE_PER_WIDTH),
    density=st.sampled_from([0, 0.01, 0.5, 1]),
)
def test_random_lists(device, sizes, dtype, density):
    check_batches([with_density((n,), dtype, density, i).to(device) for i, n in enumerate(sizes)])


def test_from_parts(device):
    values, steps = torch.tensor([[4, 5, 6], [1, 1, 2]], device=device)
    offsets = torch.tensor([0, 2, 3], device=device)
    whole = rle.RunsBatch(values, steps, offsets, torch.Size((2, 2)))
    assert rle.decode(whole.to("cpu")).tolist() == [[4, 5], [6, 6]]
    listed = rle.SparseRunsBatch(values, steps, offsets, [(2, 2), (4,)])
    assert [x.tolist() for x in rle.decode(listed)] == [[[0, 4], [0, 5]], [0, 0, 6, 0]]


@pytest.mark.parametrize(
    ("kind", "offsets", "message"),
    [
        (rle.RunsBatch, [0, 1, 3], "lengths of item 0 must sum to the number of elements, 2"),
        (rle.SparseRunsBatch, [0, 1, 3], "gaps of item 1 must stay within"),
        (rle.RunsBatch, [1, 2, 3], r"offsets\[0\]"),
        (rle.RunsBatch, [0, -1, 3], r"offsets\[1\]"),
        (rle.RunsBatch, [0, 2**40, 3], r"offsets\[1\]"),
        (rle.SparseRunsBatch, [0, 2, 2], r"offsets\[2\]"),
    ],
)
@pytest.mark.parametrize("shapes", [torch.Size((2, 2)), [(2,), (2,)]], ids=["tensor", "list"])
def test_malformed_parts(device, kind, offsets, message, shapes):
    values, steps, offsets = torch.tensor([[4, 5, 6], [1, 1, 2], offsets], device=device)
    batch = kind(values, steps, offsets, shapes)
    with pytest.raises(ValueError, match=message):
        rle.decode(batch)
    if message.startswith("offsets"):
        with pytest.raises(ValueError, match="offsets must rise"):
            batch[0]


@given(seed=st.integers(0, 10**6), kind=st.sampled_from([rle.RunsBatch, rle.SparseRunsBatch]))
def test_unchecked_garbage_stays_in_bounds(device, seed, kind):
    rng = np.random.default_rng(seed)
    steps = torch.from_numpy(rng.choice([-5, 0, 1, 2, 40, 2**62], 1500, p=[0.1999] * 5 + [0.0005]))
    offsets = torch.from_numpy(rng.integers(-100, 1700, 5))
    batch = kind(torch.ones(1500), steps, offsets, (4, 3000)).to(device)
    memory = torch.full((6, 3000), 7.0, device=device)
    rle.decode(batch, out=memory[1:5], check=False)
    assert (memory[0::5] == 7).all()
    assert (memory[1:5] != 7).all()


X = torch.ones(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rle.encode_batch([X, X, X.int()]), TypeError, r"xs\[2\] must have the dtype"),
        (lambda: rle.encode_batch([X, None]), TypeError, r"xs\[1\]"),
        (lambda: rle.encode_batch(X[0]), ValueError, "xs must have a dim 0"),
        (lambda: rle.encode_sparse_batch([X], X), TypeError, "masks must be a list"),
        (lambda: rle.encode_sparse_batch([X], []), ValueError, "masks must have as many items"),
        (lambda: rle.encode_sparse_batch([X, X], [X, X[:1]]), ValueError, r"masks\[1\] must have"),
        (lambda: rle.RunsBatch(X, X.int(), X.long(), (2, 1)), ValueError, "must have 3 entries"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.large
@pytest.mark.parametrize("encode", ENCODERS)
def test_steps_are_int32_unless_one_item_is_huge(device, encode):
    zeros = torch.zeros(2**20, dtype=torch.uint8, device=device)
    assert encode(zeros.expand(2**11, -1))._steps.dtype == torch.int32
    assert encode([zeros, zeros.expand(2**11, -1)])._steps.dtype == torch.int64
