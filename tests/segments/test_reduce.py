"""rle.reduce."""

import numpy as np
import pytest
import torch
from samples import COMPLEX, FLOATS, INTEGERS, LAYOUTS, laid_out, with_runs
from torch.utils.data import default_collate

import rle

OPS = ["sum", "mean", "amax", "amin"]
each_op = pytest.mark.parametrize("op", OPS)


def runs_of(lengths, device):
    return rle.Runs(torch.zeros(len(lengths)), torch.tensor(lengths), [sum(lengths)]).to(device)


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def expected(y, lengths, op):
    wide = y.cpu().to(torch.complex128 if y.is_complex() else torch.float64)
    return torch.stack([getattr(torch, op)(part, 0) for part in wide.split(lengths)]).to(y)


def check(y, lengths, op):
    found = rle.reduce(y, runs_of(lengths, y.device), op)
    loose = {"atol": 1e-4, "rtol": 1e-5} if y.dtype in (torch.float32, torch.complex64) else {}
    torch.testing.assert_close(found, expected(y, lengths, op), **loose)


@each_op
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("rest", [(), (3,), (2, 9), (2, 12)])
def test_floats(kernel_device, op, dtype, rest):
    lengths = [1, 2, 31, 32, 33, 7, 64, 2100, 1, 300]
    check(numbers(sum(lengths), *rest).to(kernel_device, dtype), lengths, op)


@each_op
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_runs_that_end_all_around_the_borders_of_tiles(device, op, dtype):
    lengths = [1023, 1, 1, 1022, 2, 1023, 1024, 2048, 300_000, *[1] * 1100, 31, 5000]
    check((numbers(sum(lengths)) / 8).to(device, dtype), lengths, op)


def test_crowds_of_empty_runs(device):
    lengths = torch.tensor([*[0] * 70, 1024, *[0] * 3000, 5, 0, 1, *[0] * 33, 2000, *[0] * 2000])
    y = torch.arange(lengths.sum()) % 11
    sums = torch.stack([part.sum() for part in y.split(lengths.tolist())])
    assert torch.equal(
        rle.reduce(y.to(device), runs_of(lengths.tolist(), device), "sum").cpu(), sums
    )


def test_unchecked_items_out_of_order_leave_no_row_unwritten(device):
    batch = rle.encode_batch(torch.arange(8192, device=device).view(2, 4096) // 1024)
    offsets, lengths = (torch.tensor(own, device=device) for own in ([4096, 0, 8192], [4096] * 2))
    y = torch.nested.nested_tensor_from_jagged(torch.ones(8192, device=device), offsets, lengths)
    assert set(rle.reduce(y, batch, "sum", check=False).tolist()) <= {0, 1024}


@pytest.mark.parametrize("rest", [(), (3,)])
def test_unchecked_offsets_that_fall_leave_no_row_unwritten(device, rest):
    rng = np.random.default_rng(0)
    y = torch.ones(4, 3000, *rest, device=device)
    for _ in range(10):
        lengths = torch.tensor(rng.choice([0, 1, 2, 900], 600, p=[0.3, 0.4, 0.28, 0.02]))
        offsets = torch.tensor(rng.integers(0, 600, 5))
        batch = rle.RunsBatch(torch.zeros(600), lengths, offsets, (4, 3000)).to(device)
        sums = rle.reduce(y, batch, "sum", check=False).cpu().view(600, -1)
        assert (sums == sums.round()).all()
        assert ((sums >= 0) & (sums <= lengths[:, None])).all()


@pytest.mark.large
def test_more_numbers_than_a_tile_for_each_warp(device):
    lengths = torch.tensor([700, 3, 1345]).repeat(4200)
    y = torch.arange(lengths.sum()) % 11
    sums = y.cumsum(0)[lengths.cumsum(0) - 1].diff(prepend=torch.zeros(1, dtype=torch.int64))
    assert torch.equal(
        rle.reduce(y.to(device), runs_of(lengths.tolist(), device), "sum").cpu(), sums
    )


@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_complex_numbers(device, op, dtype):
    y = torch.view_as_complex(numbers(90, 6, 2)).to(device, dtype)
    for view in (y, y[:, ::2], y[:, 0], y.conj()):
        check(view, [80, 1, 9], op)


@pytest.mark.parametrize("op", ["sum", "amax", "amin"])
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=str)
def test_integers(kernel_device, op, dtype):
    lengths = [1, 2, 3, 2100, 4]
    y = with_runs((sum(lengths), 5), dtype, 1)
    parts = np.split(
        y.numpy().astype(np.int64) if op == "sum" else y.numpy(), np.cumsum(lengths)[:-1]
    )
    wanted = torch.from_numpy(np.stack([getattr(np, op)(part, 0) for part in parts]))
    for columns in (slice(None), 0):
        found = rle.reduce(
            y[:, columns].to(kernel_device), runs_of(lengths, kernel_device), op
        ).cpu()
        assert (found.dtype, found.tolist()) == (wanted.dtype, wanted[:, columns].tolist())


@each_op
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, op, layout):
    y = laid_out(numbers(80, 5, 6).to(device), layout)
    check(y, [3, 70, 7], op)
    check(laid_out(numbers(80, 3, 8).to(device).half(), layout), [3, 70, 7], op)
    runs = rle.Runs(torch.zeros(3), torch.tensor([3, 390, 7]), (80, 5)).to(device)
    torch.testing.assert_close(rle.reduce(y, runs, op), expected(y.flatten(0, 1), [3, 390, 7], op))


@pytest.mark.parametrize("first", [0, 1, 31, 32, 1023, 1024, 1025])
@pytest.mark.parametrize("length", [32, 1024, 2048, 2049, 70_000])
def test_every_element_counts_once(device, first, length):
    y = torch.arange(first + length + 40, device=device) ** 2
    wanted = [int(part.sum()) for part in y.split([first, length, 40])]
    assert rle.reduce(y, runs_of([first, length, 40], device), "sum").tolist() == wanted


@pytest.mark.parametrize(
    ("rest", "lengths"), [((), [5, 2**21 + 2**20, 9]), ((1100,), [2, 2500, 3]), ((9,), [3] * 9000)]
)
def test_threads_change_no_bit(threads, rest, lengths):
    y, runs = numbers(sum(lengths), *rest), runs_of(lengths, "cpu")
    check(y, lengths, "mean")
    found = rle.reduce(y, runs, "sum")
    torch.set_num_threads(1)
    assert torch.equal(found, rle.reduce(y, runs, "sum"))


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_long_runs_lose_nothing(kernel_device, dtype):
    y = torch.full((70_000, 4), 0.1, dtype=dtype, device=kernel_device)
    for view in (y, y[:, 0]):
        torch.testing.assert_close(
            rle.reduce(view, runs_of([70_000], kernel_device), "mean"), view[:1]
        )


@each_op
def test_nan_spreads_within_its_run(kernel_device, op):
    for place in (0, 5, 2500, 2999):
        y = torch.ones(3002, 4, device=kernel_device)
        y[place, 0] = torch.nan
        for view in (y, y[:, :1]):
            found = rle.reduce(view, runs_of([3000, 2], kernel_device), op)
            assert found.isnan().nonzero().tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("op", "empty"), [("sum", 0), ("mean", torch.nan), ("amax", -torch.inf), ("amin", torch.inf)]
)
@pytest.mark.parametrize("columns", [1, 4])
def test_empty_runs_and_padding(kernel_device, op, empty, columns):
    runs = rle.Runs(torch.zeros(4), torch.tensor([0, 1, 0, 0]), [1], 3).to(kernel_device)
    found = rle.reduce(torch.full((1, columns), -3.0, device=kernel_device), runs, op).cpu()
    wanted = torch.tensor([empty, -3.0, empty, 0])[:, None].expand(4, columns)
    torch.testing.assert_close(found, wanted, equal_nan=True)


def test_empty_shapes(device):
    none, one = (rle.encode(torch.ones(shape, device=device)) for shape in ([0], []))
    assert rle.reduce(torch.ones(0, 3, device=device), none, "amax").shape == (0, 3)
    assert rle.reduce(torch.ones(2, 0, device=device), runs_of([2], device), "sum").shape == (1, 0)
    assert rle.reduce(torch.ones(3, device=device), one, "sum").tolist() == [[1, 1, 1]]


def test_with_a_dim_y_has_a_row_for_each_slice(device):
    runs = rle.encode(torch.tensor([[1, 1, 2], [0, 0, 0]], device=device), dim=1)
    y = torch.tensor([1, 2, 4], device=device)
    assert rle.reduce(y, runs, "sum").tolist() == [3, 4]
    assert rle.reduce(y.expand(2, 3), default_collate([runs, runs]), "sum").tolist() == [3, 4] * 2


@each_op
def test_each_form_of_a_batch(device, op):
    x = torch.tensor([[1, 1, 2, 2], [2, 2, 2, 0], [5, 5, 5, 5]], device=device)
    y, sizes = numbers(3, 4, 5).to(device), [3, 0, 4]
    torch.testing.assert_close(
        rle.reduce(y, rle.encode_batch(x), op), expected(y.flatten(0, 1), [2, 2, 3, 1, 4], op)
    )
    xs, ys = ([own[:size] for own, size in zip(whole, sizes, strict=True)] for whole in (x, y))
    wanted = expected(torch.cat(ys), [2, 1, 4], op)
    y[0, 3] = y[1] = torch.nan
    holed = torch.nested.narrow(y, 1, 0, torch.tensor(sizes, device=device), layout=torch.jagged)
    for batch in (rle.encode_batch(xs), rle.encode_batch(x, lengths=sizes)):
        for form in (ys, y, holed, torch.nested.nested_tensor(ys, layout=torch.jagged)):
            torch.testing.assert_close(rle.reduce(form, batch, op), wanted)


def jagged(*sizes):
    return torch.nested.nested_tensor([torch.ones(size) for size in sizes], layout=torch.jagged)


RUNS, BATCH = runs_of([2, 1], "cpu"), rle.encode_batch(torch.ones(2, 3), lengths=[3, 1])


@pytest.mark.parametrize(
    ("y", "runs", "op", "error", "message"),
    [
        (torch.ones(3), RUNS, "max", ValueError, "op must be 'sum'"),
        (torch.ones(4), RUNS, "sum", ValueError, r"begin with the encoded dims, \(3,\)"),
        (torch.ones(()), RUNS, "sum", ValueError, "begin with the encoded dims"),
        (torch.ones(3).int(), RUNS, "mean", TypeError, "torch.mean takes, but got torch.int32"),
        (torch.ones(3).cfloat(), RUNS, "amax", TypeError, "torch.amax takes"),
        (torch.ones(3).to(torch.float8_e5m2), RUNS, "sum", TypeError, "torch.sum takes"),
        (torch.ones(3), rle.encode_sparse(torch.ones(3)), "sum", TypeError, "Runs or a RunsBatch"),
        (torch.ones(3, device="meta"), RUNS, "sum", ValueError, "device of runs"),
        (torch.ones(4), rle.Runs(*RUNS, [4]), "sum", ValueError, "must sum to"),
        (torch.ones(2, 2), BATCH, "sum", ValueError, "at most the padded size, 2"),
        (torch.ones(3, 3), BATCH, "sum", ValueError, "begin with the encoded dims"),
        ([torch.ones(3)], BATCH, "sum", ValueError, "the batch's 2 items"),
        ([torch.ones(3), torch.ones(2)], BATCH, "sum", ValueError, r"shape of y\[1\]"),
        ([torch.ones(3), torch.ones(1, 2)], BATCH, "sum", ValueError, "trailing dims"),
        (jagged(2, 2), BATCH, "sum", ValueError, "as long as that of the batch"),
        (jagged(4), BATCH, "sum", ValueError, "the batch's 2 items"),
    ],
)
def test_refusals(y, runs, op, error, message):
    with pytest.raises(error, match=message):
        rle.reduce(y, runs, op)


def test_every_float16_is_read_exactly(kernel_device):
    y = torch.arange(2**16).to(torch.uint16).view(torch.float16).to(kernel_device)[None]
    found = rle.reduce(y, runs_of([1], kernel_device), "amin")
    torch.testing.assert_close(found, y, rtol=0, atol=0, equal_nan=True)


def test_one_jagged_item_is_read_at_its_offset(device):
    offsets = torch.tensor([5, 8], device=device)
    y = torch.nested.nested_tensor_from_jagged(torch.arange(9, device=device), offsets)
    batch = rle.encode_batch(torch.tensor([[1, 1, 2, 2]], device=device), lengths=[3])
    assert rle.reduce(y, batch, "sum").tolist() == [11, 7]


@pytest.mark.parametrize("offsets", [[3, 0, 6], [0, 2, 6], [0, 6, 9], [-1, 3, 6]])
def test_jagged_items_out_of_place_are_refused(offsets):
    parts = torch.ones(6), torch.tensor(offsets), torch.tensor([3, 1])
    with pytest.raises(ValueError, match="in order within its values"):
        rle.reduce(torch.nested.nested_tensor_from_jagged(*parts), BATCH, "sum")
