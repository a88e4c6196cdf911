"""Where the runs are, and keeping some of them."""

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import INTEGERS, ONE_PER_WIDTH, with_runs

import rle

X = torch.tensor([5, 5, 7, 5, 5, 5])
LENGTHS = st.lists(st.one_of(st.integers(0, 3), st.integers(0, 700)), max_size=12)


def labels_of(lengths):
    """The run index and the positions."""
    index = np.repeat(np.arange(len(lengths)), lengths)
    return index.tolist(), (np.arange(len(index)) - (np.cumsum(lengths) - lengths)[index]).tolist()


def batch_of(items, device, padding=0):
    lengths = torch.tensor([n for item in items for n in item] + [9] * padding, dtype=torch.int32)
    offsets = torch.tensor([0, *map(len, items)]).cumsum(0)
    shapes = [(sum(item),) for item in items]
    count = offsets[-1] if padding else None
    return rle.RunsBatch(torch.arange(len(lengths)), lengths, offsets, shapes, count).to(device)


@pytest.mark.parametrize("capacity", [None, 5])
@pytest.mark.parametrize("dim", [None, 0, 1])
def test_example(device, capacity, dim):
    x = X if dim is None else X.expand(2, 6).movedim(1, dim)
    runs = rle.encode(x.to(device), capacity, dim=dim)
    found = runs.starts, runs.ends, runs.run_index(), runs.positions()
    assert {part.dtype for part in found} == {torch.int64}
    wanted = [[0, 2, 3], [2, 3, 6], [0, 0, 1, 2, 2, 2], [0, 1, 0, 0, 1, 2]]
    assert [part.tolist() for part in found] == wanted
    assert (runs.boundaries.tolist(), runs.boundaries.dtype) == ([0, 2, 3, 6], torch.int32)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3, 4, 5), (70_000,)])
@pytest.mark.parametrize("mean_run", [1, 5, 3000])
def test_labels_are_shaped_as_decoding_is(device, shape, mean_run):
    runs = rle.encode(with_runs(shape, torch.int32, mean_run).to(device))
    found = runs.run_index(), runs.positions()
    assert [part.shape for part in found] == [shape] * 2
    assert tuple(part.flatten().tolist() for part in found) == labels_of(runs.lengths.cpu().numpy())


def test_threads(threads):
    batch = rle.encode_batch(with_runs((50, 3001), torch.int16, 3))
    for item, index, positions in zip(batch, batch.run_index(), batch.positions(), strict=True):
        assert (index.tolist(), positions.tolist()) == labels_of(item.lengths.numpy())


@given(st.lists(LENGTHS, max_size=4), st.sampled_from([0, 3]))
def test_any_batch(device, items, padding):
    batch = batch_of(items, device, padding)
    ends = [end for item in items for end in np.cumsum(item, dtype=int).tolist()]
    lengths = [n for item in items for n in item]
    assert batch.ends.tolist() == ends
    assert batch.starts.tolist() == [end - n for end, n in zip(ends, lengths, strict=True)]
    assert batch.boundaries.tolist() == np.cumsum([0, *lengths]).tolist()
    found = zip(batch.run_index(), batch.positions(), strict=True)
    assert [(a.tolist(), b.tolist()) for a, b in found] == [
        labels_of(np.array(n, int)) for n in items
    ]


def test_a_stacked_batch(device):
    batch = rle.encode_batch(X.view(2, 1, 3).to(device))
    assert batch.run_index().tolist() == [[[0, 0, 1]], [[0, 0, 0]]]
    assert batch.positions().tolist() == [[[0, 1, 0]], [[0, 1, 2]]]
    assert (batch.starts.tolist(), batch.boundaries.tolist()) == ([0, 2, 0], [0, 2, 3, 6])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_boundaries_have_the_dtype_of_lengths(device, dtype):
    runs = rle.Runs(X[:2], torch.tensor([100, 27]).to(dtype), [127]).to(device)
    assert (runs.boundaries.tolist(), runs.boundaries.dtype) == ([0, 100, 127], dtype)


@pytest.mark.parametrize(("dtype", "half"), [(torch.uint8, 128), (torch.int32, 2**30)], ids=str)
def test_boundaries_never_wrap(device, dtype, half):
    runs = rle.Runs(X[:2], torch.tensor([half, half], dtype=dtype), [2 * half]).to(device)
    assert runs.ends.tolist() == [half, 2 * half]
    with pytest.raises(ValueError, match=f"cannot hold {2 * half}"):
        _ = runs.boundaries


@pytest.mark.parametrize(("lengths", "message"), [([2, 3], "must sum to"), ([7, -1], "negative")])
@pytest.mark.parametrize(
    "use",
    [
        lambda runs: runs.ends,
        lambda runs: runs.boundaries,
        lambda runs: runs.run_index(),
        lambda runs: runs.positions(),
        lambda runs: runs.select(runs.values > 0),
    ],
)
def test_malformed_lengths_are_refused(device, use, lengths, message):
    parts = X[:2], torch.tensor(lengths)
    for runs in (rle.Runs(*parts, [6]), rle.RunsBatch(*parts, torch.tensor([0, 2]), (1, 6))):
        with pytest.raises(ValueError, match=message):
            use(runs.to(device))


@given(st.data())
def test_unchecked_calls_stay_in_bounds(device, data):
    numbers = st.one_of(st.integers(-2, 9), st.sampled_from([-(2**63), 2**63 - 1]))
    lengths, offsets = (
        torch.tensor(data.draw(st.lists(numbers, min_size=n, max_size=n))) for n in (6, 4)
    )
    batch = rle.RunsBatch(X, lengths, offsets, (3, 5), data.draw(st.integers(0, 9))).to(device)
    assert batch.positions(check=False).max() < 5
    assert rle.reduce(torch.ones(3, 5, device=device), batch, "sum", check=False).max() <= 5
    assert batch.select(batch.values > 0, capacity=4, check=False).count <= 6


def test_what_no_run_reaches_is_zero(device):
    cut = rle.encode(X.to(device), 2, check=False)
    assert cut.run_index(check=False).tolist() == [0, 0, 1, 0, 0, 0]
    assert cut.positions(check=False).tolist() == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("capacity", [None, 9000])
def test_select(device, dtype, capacity):
    runs = rle.encode(with_runs((90, 100), dtype, 2).to(device), capacity)
    keep = with_runs((2 * len(runs.values),), torch.bool, 2).to(device)[::2]
    live = keep & (runs.lengths > 0)
    kept = runs.select(keep)
    assert kept.shape == (runs.lengths[live].sum(),)
    oracle.assert_entries(kept, (oracle.bits(runs.values[live]), runs.lengths[live].cpu().numpy()))


def test_select_merges_nothing_and_keeps_the_dim(device):
    runs = rle.encode(X.expand(2, 6).to(device), dim=1)
    kept = runs.select(runs.values[0] != 7)
    assert (kept.dim, kept.shape, kept.lengths.tolist()) == (1, (2, 5), [2, 3])
    assert runs.select(runs.values[0] < 0).shape == (2, 0)


@given(
    st.lists(LENGTHS, max_size=4),
    st.sampled_from([0, 3]),
    st.sampled_from([None, 60]),
    st.randoms(),
)
def test_select_in_any_batch(device, items, padding, capacity, random):
    batch = batch_of(items, device, padding)
    flags = [random.random() < 0.5 for _ in batch.values]
    kept = batch.select(torch.tensor(flags, dtype=torch.bool, device=device), capacity=capacity)
    wanted = [[n for n in item.tolist() if flags[n]] for item in rle.decode(batch)]
    assert [item.tolist() for item in rle.decode(kept)] == wanted
    assert [item.shape for item in kept] == kept.shapes == [(len(item),) for item in wanted]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keep": torch.ones(3)}, TypeError, "keep must be bool"),
        ({"keep": torch.ones(2).bool()}, ValueError, "a bool for each of the 3 entries"),
        ({"keep": torch.ones(3, 1).bool()}, ValueError, "a bool for each of the 3 entries"),
        ({"keep": torch.ones(3).bool(), "capacity": 2}, ValueError, "capacity 2 is too small"),
    ],
)
def test_select_refusals(options, error, message):
    with pytest.raises(error, match=message):
        rle.encode_batch(X[None]).select(**options)
