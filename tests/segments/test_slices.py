"""Encoding and decoding with a dim."""

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    DTYPES,
    FLOAT8S,
    FLOATS,
    LAYOUTS,
    ONE_PER_WIDTH,
    laid_out,
    with_density,
    with_slice_runs,
)

import rle

ROWS = torch.tensor([[4, 9], [4, 9], [4, 1]])


def check_runs(x, dim):
    runs = rle.encode(x, dim=dim)
    assert (runs.dim, runs.shape, runs.lengths.dtype) == (dim % x.dim(), x.shape, torch.int32)
    oracle.assert_slices(runs, oracle.slice_runs(x, dim))
    for decoded in (rle.decode(runs), rle.decode(*runs, dim=dim), rle.decode(runs, check=False)):
        assert decoded.is_contiguous()
        oracle.assert_same_bits(decoded, x)


def check_sparse(x, dim):
    sparse = rle.encode_sparse(x, dim=dim, exact=True)
    oracle.assert_slices(sparse, oracle.kept_slices(x, dim, oracle.bits(x).any(1)))
    oracle.assert_same_bits(rle.decode(sparse), x)


def test_example(device):
    runs = rle.encode(ROWS.to(device), dim=0)
    assert (runs.values.tolist(), runs.lengths.tolist(), runs.dim) == ([[4, 9], [4, 1]], [2, 1], 0)
    assert rle.encode(ROWS.to(device)).dim is None


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(device, dtype):
    for dim, shape in ((0, (70, 16)), (1, (3, 50, 5)), (-1, (6, 41))):
        check_runs(with_slice_runs(shape, dim, dtype, 3).to(device), dim)
        check_sparse(with_density(shape, dtype, 0.03).to(device), dim)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.bool, *ONE_PER_WIDTH[1::2], torch.complex128], ids=str)
def test_layouts(device, layout, dtype):
    for dim in range(3):
        x = laid_out(with_slice_runs((10, 12, 16), dim, dtype, 2).to(device), layout)
        check_runs(x, dim)
        check_sparse(laid_out(with_density(x.shape, dtype, 0.005).to(device), layout), dim)
        out = laid_out(torch.ones_like(x), layout)
        assert rle.decode(rle.encode(x, dim=dim), out=out) is out
        oracle.assert_same_bits(out, x)


@pytest.mark.parametrize(
    "shape", [(0,), (5,), (0, 3), (3, 0), (1, 1), (2, 0, 4), (9000, 2), (3, 5000)]
)
def test_shapes(device, shape):
    for dim in range(len(shape)):
        check_runs(with_slice_runs(shape, dim, torch.int16, 20).to(device), dim)
        check_sparse(with_density(shape, torch.int16, 0.001).to(device), dim)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=4), st.data())
def test_any_small_tensor(device, shape, data):
    dim, dtype = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.sampled_from(DTYPES))
    check_runs(with_slice_runs(shape, dim, dtype, 2).to(device), dim)


@pytest.mark.parametrize(("shape", "dim"), [((3, 90_000), 0), ((40_000, 7), 0), ((7, 40_000), 1)])
def test_threads(threads, shape, dim):
    check_runs(with_slice_runs(shape, dim, torch.float32, shape[dim] / 300 + 1), dim)


def test_broadcast_input(device):
    check_runs(ROWS.to(device)[:, None].expand(3, 4, 2), 0)
    check_runs(ROWS.to(device)[:, None].expand(3, 4, 2), 1)


def test_slices_are_equal_when_their_bits_are(device):
    x = torch.tensor([[torch.nan, 0], [torch.nan, 0], [torch.nan, -0.0]], device=device)
    assert rle.encode(x, dim=0).lengths.tolist() == [2, 1]


@pytest.mark.parametrize("width", [1, 2, 16])
def test_bools_compare_by_truth(device, width):
    x = torch.tensor([255, 1, 2, 0], dtype=torch.uint8, device=device)[:, None].repeat(1, width)
    values, lengths = rle.encode(x.view(torch.bool), dim=0)
    assert (values.view(torch.uint8).tolist(), lengths.tolist()) == (
        [[1] * width, [0] * width],
        [3, 1],
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_selectors(device, dtype, dim):
    x = with_density((40, 48), dtype, 0.02).to(device)
    other = with_density(x.shape, dtype, 0.01, 1).to(device)
    cases = [
        ({}, oracle.nonzero(x)),
        ({"mask": other}, oracle.nonzero(other)),
        ({"mask": other.t().contiguous().t()}, oracle.nonzero(other)),
        ({"reference": other}, (oracle.bits(x) != oracle.bits(other)).any(1)),
    ]
    if dtype in FLOATS + FLOAT8S:
        above = ~(x.cpu().double().abs() <= 1).numpy()
        cases += [({"threshold": limit}, above) for limit in (1, torch.tensor(1.0, device=device))]
    for selector, keep in cases:
        oracle.assert_slices(
            rle.encode_sparse(x, dim=dim, **selector), oracle.kept_slices(x, dim, keep)
        )


def test_a_slice_of_negative_zeros_is_dropped(device):
    x = torch.tensor([[-0.0] * 8, [-0.0] * 7 + [1]], device=device)
    for dtype in (*FLOATS, torch.complex64, torch.complex128):
        assert rle.encode_sparse(x.to(dtype), dim=0).indices.tolist() == [1]


def test_topk_keeps_the_slices_of_its_elements(device):
    x = torch.tensor([[1, 0, 0], [0, -7, 6], [0, 0, 0], [5, 0, 0]], device=device)
    assert rle.encode_sparse(x, topk=2, dim=0).indices.tolist() == [1]
    assert rle.encode_sparse(x, topk=3, dim=0).indices.tolist() == [1, 3]
    assert rle.encode_sparse(x, topk=2, dim=1, capacity=3).indices.tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_decoding_is_repeat_interleave(device, dtype, dim):
    values = torch.arange(7.0 * 7 * 7, device=device).view(7, 7, 7)
    lengths = torch.tensor([0, 3, 0, 0, 1, 100, 0], device=device)
    wanted = values.repeat_interleave(lengths, dim)
    assert torch.equal(rle.decode(values, lengths.to(dtype), dim=dim), wanted)
    assert torch.equal(rle.decode(values, lengths, torch.ones_like(wanted), dim=dim), wanted)


def test_tiny_slices_go_in_batches():
    lengths = torch.tensor([2**19 - 1, 2, 0, 2**19 + 5])
    values = torch.arange(8, dtype=torch.uint8).view(4, 2)
    assert torch.equal(rle.decode(values, lengths, dim=0), values.repeat_interleave(lengths, 0))


@pytest.mark.parametrize("encode", [rle.encode, rle.encode_sparse])
def test_capacity(device, encode):
    x = torch.tensor([[1, 1], [0, 0], [2, 0], [3, 3]], device=device)
    needed = len(encode(x, dim=0).values)
    padded = encode(x, capacity=6, dim=0)
    assert (padded.values.shape, padded.count) == ((6, 2), needed)
    assert not padded.values[needed:].any()
    assert torch.equal(rle.decode(padded), x)
    with pytest.raises(ValueError, match=f"too small: x needs {needed}"):
        encode(x, capacity=2, dim=0)
    cut = encode(x, capacity=needed - 1, dim=0, check=False)
    assert rle.decode(cut, check=False).tolist() == [*x[:3].tolist(), [0, 0]]
    with pytest.raises(ValueError, match="cut off"):
        rle.decode(cut)


def test_unchecked_decoding_stays_in_bounds(device):
    rng = np.random.default_rng(0)
    values = torch.arange(1, 601, device=device).view(300, 2)
    for scale in (3, 2**62):
        steps = torch.tensor(
            rng.integers(-1, 3, 300) * rng.choice([1, 1, scale - 1], 300), device=device
        )
        for kind in (rle.Runs, rle.SparseRuns):
            wanted = rle.decode(kind(values[:, 0], steps, [200]), check=False)
            assert torch.equal(
                rle.decode(kind(values, steps, [200, 2], dim=0), check=False)[:, 0], wanted
            )


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("capacity", [None, 9])
def test_adding_and_patching(device, dim, capacity):
    x = (with_density((5, 6, 7), torch.uint8, 0.02) % 9).float().to(device)
    sparse = rle.encode_sparse(x, dim=dim, capacity=capacity)
    assert torch.equal(rle.add_(torch.ones_like(x), sparse, 2), 1 + 2 * x)
    kept = (x != 0).any([d for d in range(3) if d != dim], keepdim=True)
    assert torch.equal(rle.patch_(torch.ones_like(x), sparse), x.where(kept, 1))


def test_a_refused_update_writes_nothing(device):
    sparse = rle.SparseRuns(ROWS.to(device), torch.tensor([0, 0, 1], device=device), (3, 2), dim=0)
    dst = torch.zeros_like(sparse.values)
    with pytest.raises(ValueError, match="gaps must stay within"):
        rle.add_(dst, sparse)
    assert not dst.any()
    assert rle.add_(dst, sparse, check=False).tolist() == [[4, 9], [4, 9], [0, 0]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: rle.encode(x, dim=2), ValueError, r"dim must be a dim of x.*\(3, 2\).*got 2"),
        (lambda x: rle.encode(x[0, 0], dim=0), ValueError, "dim must be a dim of x"),
        (lambda x: rle.encode(x, dim=0.0), TypeError, "dim must be an integer"),
        (lambda x: rle.encode_sparse(x, dim=True), TypeError, "dim must be an integer"),
        (lambda x: rle.encode_sparse(x, x[:2], dim=0), ValueError, "mask must have the shape"),
        (lambda x: rle.encode_sparse(x, x, exact=True, dim=0), ValueError, "at most one selector"),
        (lambda x: rle.encode_sparse(x / 1, threshold=-x[0, 0], dim=0), ValueError, "at least 0"),
        (lambda x: rle.decode(x, x[0], dim=0), ValueError, "as long along dim 0 as lengths, 2"),
        (lambda x: rle.decode(x, x, dim=0), ValueError, "lengths must be 1-D"),
        (lambda x: rle.decode(x, -x[0], dim=1), ValueError, "must not be negative"),
        (lambda x: rle.decode(x, x[0], dim=-3), ValueError, "dim must be a dim of values"),
        (lambda x: rle.decode(x, x[0], x + 0, dim=1), ValueError, "must sum to"),
        (lambda x: rle.decode(rle.encode(x), dim=0), TypeError, "an encoding knows its own"),
        (lambda x: rle.decode(rle.encode(x, dim=0), out=x[:2]), ValueError, "encoding's shape"),
        (lambda x: rle.decode(x, x[0] * 0 + 1, x, dim=1), ValueError, "must not overlap values"),
        (lambda x: rle.Runs(x, x[0], (4, 13), dim=1), ValueError, "except in dim 1"),
        (lambda x: rle.Runs(x, x[0], (13, 2), dim=0), ValueError, "equally long"),
        (lambda x: torch.ops.rle.encode_slices(x, -3), ValueError, "dim must be a dim of x"),
    ],
)
def test_refusals(device, call, error, message):
    with pytest.raises(error, match=message):
        call(ROWS.to(device).clone())


class SliceOperators(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        values, lengths = torch.ops.rle.encode_slices(x, 0)
        rows, gaps = torch.ops.rle.encode_sparse_slices(x, 0, threshold=torch.tensor(5.0))
        top, top_gaps = torch.ops.rle.encode_topk(x, 1)
        return [
            torch.ops.rle.decode_slices(values, lengths, 0),
            torch.ops.rle.decode_slices(values, lengths, 0, x.size(0)),
            torch.ops.rle.decode_sparse_slices(rows, gaps, 0, x.size(0)),
            torch.ops.rle.decode_sparse(top, top_gaps, x.shape),
        ]


def test_torchscript(device):
    x = ROWS.to(device).float().requires_grad_()
    found = torch.jit.script(SliceOperators())(x)
    wanted = [ROWS.tolist()] * 2 + [[[4, 9], [4, 9], [0, 0]], [[0, 9], [0, 0], [0, 0]]]
    assert [part.tolist() for part in found] == wanted
    assert torch.autograd.grad(sum(found).sum(), x)[0].tolist() == [[3, 4], [3, 3], [2, 2]]
