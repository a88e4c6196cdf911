"""`decode_padded`, `to_padded` and `decode_sparse`, beside loops over the items."""

import numpy as np
import oracle
import pytest
import torch
from samples import ONE_PER_WIDTH, laid_out, with_runs
from torch.utils.data import default_collate

import rle


def repeated(values, lengths, size):
    dense = np.zeros((len(values), size, *values.shape[2:]), np.float32)
    for row, item, counts in zip(dense, values.numpy(), lengths.numpy(), strict=True):
        frames = item.repeat(counts, 0)[:size]
        row[: len(frames)] = frames
    return torch.from_numpy(dense)


@pytest.mark.parametrize("rest", [(), (3,), (2, 33), (0,)], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (3, 700), (300, 2), (0, 4), (4, 0)], ids=str)
def test_decode_padded(device, shape, rest):
    generator = torch.Generator().manual_seed(sum(shape))
    values = torch.randn(*shape, *rest, generator=generator)
    lengths = torch.randint(4, shape, generator=generator)
    longest = max(lengths.sum(1).tolist(), default=0)
    parts = values.to(device), lengths.to(device)
    for size, found in (
        (longest, rle.decode_padded(*parts)),
        (longest + 3, rle.decode_padded(*parts, longest + 3)),
        (longest // 2, rle.decode_padded(*parts, longest // 2, check=False)),
    ):
        assert found.is_contiguous()
        oracle.assert_same_bits(found, repeated(values, lengths, size))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.uint32, torch.uint64], ids=str)
def test_lengths_of_any_dtype_and_layout(device, dtype):
    values, lengths = torch.randn(2, 3, 4), torch.tensor([[200, 200, 1], [0, 255, 3]])
    parts = (
        laid_out(values.to(device), "transposed"),
        lengths.t().contiguous().to(device, dtype).t(),
    )
    oracle.assert_same_bits(rle.decode_padded(*parts), repeated(values, lengths, 401))


def test_arrays_of_numpy():
    found = rle.decode_padded(np.array([[7, 8], [9, 5]]), np.array([[2, 1], [1, 0]]))
    assert found.tolist() == [[7, 7, 8], [9, 0, 0]]


def test_frames_that_are_cut_off_give_no_gradient(device):
    values = torch.ones(2, 3, device=device, requires_grad=True)
    lengths = torch.tensor([[2, 3, 1], [1, 0, 1]], device=device)
    rle.decode_padded(values, lengths, 4, check=False).sum().backward()
    assert values.grad.tolist() == [[2, 2, 0], [1, 0, 1]]


def test_an_unchecked_item_leaves_the_others_alone(device):
    values = torch.tensor([[1, 2], [3, 4], [5, 6]], device=device)
    lengths = torch.tensor([[2**62, 2**62], [1, 1], [-5, 1]], device=device)
    assert rle.decode_padded(values, lengths, 3, check=False)[1].tolist() == [3, 4, 0]


@pytest.mark.parametrize(
    ("lengths", "size", "error", "message"),
    [
        ([[1, -1], [1, 1]], None, ValueError, "negative"),
        ([[-1, -1], [-1, -1]], None, ValueError, "negative"),
        ([[1, -1], [1, 1]], 5, ValueError, "negative"),
        ([[1, 1], [2, 2]], 3, ValueError, "at most the padded size, 3"),
        ([[1, 1], [2**62, 2**62]], None, ValueError, "overflows"),
        ([[1, 1], [1, 1]], -1, ValueError, "size"),
        ([[1, 1], [1, 1]], 2**62, ValueError, "2\\^63|too"),
        ([1, 1], None, ValueError, r"\(2, 2\) and \(2,\)"),
        ([[1, 1, 1], [1, 1, 1]], None, ValueError, r"\(2, 2\) and \(2, 3\)"),
        ([[1.0, 1.0], [1.0, 1.0]], None, TypeError, "lengths"),
    ],
)
def test_decode_padded_refuses(device, lengths, size, error, message):
    with pytest.raises(error, match=message):
        rle.decode_padded(torch.ones(2, 2, device=device), torch.tensor(lengths).to(device), size)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("form", ["tensor", "lengths", "list", "capacity"])
def test_to_padded(device, dtype, form):
    x = with_runs((6, 50), dtype, 4).to(device)
    sizes = [50] * 6 if form == "tensor" else [50, 0, 1, 17, 49, 0]
    items = [row[:size] for row, size in zip(x, sizes, strict=True)]
    options = {"lengths": sizes, "capacity": 300 if form == "capacity" else None}
    batch = rle.encode_batch(items) if form == "list" else rle.encode_batch(x, **options)
    runs = [rle.encode(item) for item in items]
    most = max(len(each.lengths) for each in runs)
    for size, (values, lengths) in (
        (most, batch.to_padded(3)),
        (most + 2, batch.to_padded(3, most + 2)),
        (2, batch.to_padded(3, 2, check=False)),
    ):
        assert (values.shape, lengths.shape) == ((6, size), (6, size))
        for row, steps, each in zip(values, lengths, runs, strict=True):
            used = min(size, len(each.lengths))
            oracle.assert_same_bits(row[:used], each.values[:used])
            assert row[used:].tolist() == [3] * (size - used)
            assert steps.tolist() == each.lengths[:used].tolist() + [0] * (size - used)


def test_slices_move_their_runs_to_dim_1(device):
    x = torch.tensor([[[1, 1, 2], [3, 3, 4]], [[5, 5, 5], [6, 6, 6]]], device=device)
    values, lengths = default_collate([rle.encode(item, dim=1) for item in x]).to_padded(-1)
    assert values.tolist() == [[[1, 3], [2, 4]], [[5, 6], [-1, -1]]]
    assert rle.decode_padded(values, lengths).equal(x.transpose(1, 2))


@pytest.mark.parametrize("items", [0, 2])
def test_a_batch_without_runs(device, items):
    batch = rle.encode_batch(torch.ones(items, 0, device=device))
    assert [part.shape for part in batch.to_padded(7)] == [(items, 0)] * 2
    assert [part.tolist() for part in batch.to_padded(7, 1)] == [[[7]] * items, [[0]] * items]


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [(torch.uint8, -1), (torch.int32, 0.5), (torch.bool, 2), (torch.half, 1e5), (torch.float, 1j)],
)
def test_a_fill_value_is_never_wrapped_or_cut(dtype, fill):
    with pytest.raises(ValueError, match=f"fill_value must be a value of {dtype}"):
        rle.encode_batch(torch.ones(2, 2, dtype=dtype)).to_padded(fill)


def test_to_padded_refuses_to_drop_runs(device):
    x = torch.arange(6, device=device).view(2, 3)
    with pytest.raises(ValueError, match="size must be at least the number of runs"):
        rle.encode_batch(x).to_padded(size=2)
    with pytest.raises(ValueError, match="cut off"):
        rle.encode_batch(x, capacity=4, check=False).to_padded()


def test_decode_sparse(device):
    values, gaps = torch.tensor([[7, 5], [1, 1]], device=device)
    assert rle.decode_sparse(values, gaps, (2, 2)).tolist() == [[0, 7], [0, 5]]
    with pytest.raises(ValueError, match="gaps"):
        rle.decode_sparse(values, gaps, (3,))
