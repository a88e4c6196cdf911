"""Strided inputs and destinations."""

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import LAYOUTS, ONE_PER_WIDTH, laid_out, with_density, with_runs

import rle

# Long rows, short rows, and rows that are whole vectors.
SHAPES = [(2, 3, 2100), (130, 37, 3), (17, 18, 64)]


def storage_of(view):
    return view.new_empty(0).set_(view.untyped_storage())


def check_input(x, view):
    oracle.assert_entries(rle.encode(view), oracle.runs(x))
    oracle.assert_entries(rle.encode_sparse(view), oracle.sparse_runs(x, oracle.nonzero(x)))


def check_destination(x, view):
    """Each way to write `x` changes the view, and nothing else in its storage."""
    storage = storage_of(view)
    storage.fill_(1)
    view.copy_(x)
    wanted = storage.clone()
    sparse = rle.encode_sparse(x, exact=True)
    for write in (
        lambda: rle.decode(rle.encode(x), out=view),
        lambda: rle.decode(sparse, out=view),
        lambda: rle.patch_(view.zero_(), sparse),
    ):
        storage.fill_(1)
        assert write() is view
        oracle.assert_same_bits(storage, wanted)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
def test_inputs_and_destinations(device, layout, dtype):
    for shape, density in zip(SHAPES, (0.01, 0.5, 0.1), strict=True):
        x = with_density(shape, dtype, density).to(device)
        check_input(x, laid_out(x, layout))
        check_destination(x, laid_out(x, layout))


@pytest.mark.parametrize("layout", ["crop", "transposed", "channels_last"])
def test_more_than_one_staging_window(device, threads, layout):
    x = with_runs((3, 301, 203), torch.int64, 3).to(device)
    check_input(x, laid_out(x, layout))
    check_destination(x, laid_out(x, layout))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("density", [0.01, 0.5])
def test_selectors_in_another_layout_than_x(device, layout, density):
    x = with_runs((5, 41, 67), torch.int32, 2).to(device)
    keep = with_density(x.shape, torch.bool, density).to(device)
    wanted = oracle.sparse_runs(x, keep.cpu())
    for view in (x, laid_out(x, "transposed")):
        oracle.assert_entries(rle.encode_sparse(view, laid_out(keep, layout)), wanted)
        oracle.assert_entries(rle.encode_sparse(view, reference=laid_out(x + keep, layout)), wanted)


def test_expanded_and_overlapping_inputs(device):
    row = with_runs((300,), torch.int16, 3).to(device)
    for view in (row.expand(70, -1), row[:, None].expand(-1, 70), row[0].expand(20_000)):
        check_input(view.contiguous(), view)
    windows = row.unfold(0, 100, 2)
    check_input(windows.contiguous(), windows)


def test_many_dims_that_do_not_collapse(device):
    view = with_runs((2,) * 14, torch.int32, 2).to(device).permute(*reversed(range(14)))
    check_input(view.contiguous(), view)
    check_destination(view.contiguous(), view)


def test_interleaved_destination_that_does_not_overlap(device):
    view = torch.zeros(8, dtype=torch.int64, device=device).as_strided((3, 2), (2, 3))
    check_destination(torch.tensor([[1, 2], [0, 4], [5, 6]], device=device), view)


def test_destination_between_the_values(device):
    memory = torch.tensor([4, 0, 5, 0, 6, 0], device=device)
    rle.decode(memory[0::2], torch.tensor([2, 0, 1], device=device), memory[1::2])
    assert memory.tolist() == [4, 4, 5, 4, 6, 6]


def test_lazy_views_are_written_by_value(device):
    z = torch.zeros(2, dtype=torch.complex64, device=device)
    rle.decode(rle.encode(torch.tensor([1 + 2j, 3 + 4j], device=device)), out=z.conj())
    assert z.tolist() == [1 - 2j, 3 - 4j]
    rle.add_(z.conj().imag, rle.encode_sparse(torch.tensor([0.0, 1.0], device=device)))
    assert z.tolist() == [1 - 2j, 3 - 5j]


def test_misaligned_memory():
    buffer = bytearray(b"\0" + np.array([7, 7, 9], np.int32).tobytes())
    x = torch.frombuffer(buffer, dtype=torch.int32, offset=1)
    runs = rle.encode(x)
    assert [part.tolist() for part in runs] == [[7, 9], [2, 1]]
    with pytest.raises(ValueError, match="out must start at an address that is a multiple"):
        rle.decode(runs, out=x)


@pytest.mark.parametrize("density", [0.01, 0.5, 1])
def test_complex128_that_is_aligned_to_only_8_bytes(device, density):
    x = with_density((3, 500), torch.complex128, density).to(device)
    # Torch's own kernels need 16 bytes, so the test reaches this memory only as bytes.
    memory = torch.zeros(8 + x.nbytes, dtype=torch.uint8, device=device)
    view = x.new_empty(0).set_(memory.untyped_storage()[8:], 0, x.shape, x.stride())
    assert view.data_ptr() % 16 == 8
    sparse = rle.encode_sparse(x, exact=True)
    for write in (
        lambda: rle.decode(rle.encode(x), out=view),
        lambda: rle.decode(sparse, out=view),
        lambda: rle.patch_(view, sparse),
        lambda: rle.patch_state_dict_({"w": view}, rle.diff_state_dict({"w": x}, {"w": view})),
    ):
        memory.zero_()
        write()
        assert memory[8:].equal(x.view(torch.uint8).flatten())
    check_input(x, view)
    assert rle.compress(view).equal(rle.compress(x))


@given(data=st.data(), dtype=st.sampled_from(ONE_PER_WIDTH), density=st.sampled_from([0.02, 0.6]))
def test_random_views(device, data, dtype, density):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 5, 19]), min_size=1, max_size=4))
    slices = [
        slice(data.draw(st.integers(0, 1)), None, data.draw(st.integers(1, 2))) for _ in shape
    ]
    order = data.draw(st.permutations(range(len(shape))))
    whole = with_density([size + 1 for size in shape], dtype, density).to(device)
    view = whole[tuple(slices)].permute(order)
    x = view.clone(memory_format=torch.contiguous_format)
    check_input(x, view)
    check_destination(x, view)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("shape", [(2, 140, 64), (2, 70, 129), (2, 70, 513), (1, 3, 33000)])
def test_long_rows_encode_as_contiguous_ones(kernel_device, dtype, shape):
    for run in (1, 8, 300):
        x = with_runs(shape, dtype, run)
        crop = laid_out(x.to(kernel_device), "crop")
        oracle.assert_entries(rle.encode(crop), oracle.runs(x))
        oracle.assert_entries(rle.encode_batch(crop)[-1], oracle.runs(x[-1]))

        mask = with_density(shape, dtype, 1 / run)
        keep, mask_crop = oracle.nonzero(mask), laid_out(mask.to(kernel_device), "crop")
        oracle.assert_entries(rle.encode_sparse(mask_crop), oracle.sparse_runs(mask, keep))
        oracle.assert_entries(rle.encode_sparse(crop, mask_crop), oracle.sparse_runs(x, keep))


@given(
    dtype=st.sampled_from(ONE_PER_WIDTH),
    length=st.sampled_from([1, 3, 15, 16, 17, 33, 64, 127, 128, 129, 511, 512, 1000, 4097]),
    left=st.integers(0, 17),
    right=st.integers(0, 17),
    run=st.sampled_from([1, 5, 200]),
)
def test_rows_at_any_alignment(device, dtype, length, left, right, run):
    x = with_runs((9000 // length, length), dtype, run).to(device)
    view = x.new_zeros(len(x), left + length + right)[:, left : left + length]
    check_input(x, view.copy_(x))
    check_destination(x, view)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("row_bytes", [512, 1024, 1040, 1504, 8208, 40_000, 70_000])
def test_rows_are_read_where_they_lie(kernel_device, dtype, row_bytes):
    """Tiles begin anywhere in a row, and runs cross rows and planes."""
    length = row_bytes // dtype.itemsize + (row_bytes > 1024)
    shape = (3, max(2, 12_000 // length), length)
    inputs = [with_runs(shape, dtype, run) for run in (1.2, 9, 700)]
    for x in (*inputs, with_density(shape, dtype, 0.07), with_density(shape, dtype, 0.003)):
        view = laid_out(x.to(kernel_device), "crop")
        check_input(x, view)
        for item, runs in zip(x, rle.encode_batch(view), strict=True):
            oracle.assert_entries(runs, oracle.runs(item))
    values, lengths = oracle.runs(inputs[0])
    view = laid_out(inputs[0].to(kernel_device), "crop")
    for capacity in (1, 70, 5001):
        cut = rle.encode(view, capacity, check=False)
        oracle.assert_entries(cut, (values[:capacity], lengths[:capacity]))
