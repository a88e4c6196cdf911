import pytest
import torch
from samples import FLOAT8S, FLOATS, laid_out, with_runs
from torch.autograd import gradcheck, gradgradcheck

import rle

DOUBLES = [torch.float64, torch.complex128]


def leaf(shape, dtype, device):
    torch.manual_seed(0)
    return torch.randn(shape, dtype=dtype).to(device).requires_grad_()


def check_both_orders(function, *inputs):
    # Sums on a GPU meet in any order.
    assert gradcheck(function, inputs, nondet_tol=1e-12)
    assert gradgradcheck(function, inputs, nondet_tol=1e-12)


DECODERS = {
    "runs": lambda v, s, o: rle.decode(rle.Runs(v, s, (2, 3))),
    "parts": lambda v, s, o: rle.decode(v, s),
    "cut off": lambda v, s, o: rle.decode(rle.Runs(v, s, (7,), o[1]), check=False),
    "sparse": lambda v, s, o: rle.decode(rle.SparseRuns(v, s, (3, 4))),
    "padded sparse": lambda v, s, o: rle.decode(rle.SparseRuns(v, s, (6,), o[1])),
    "batch": lambda v, s, o: rle.decode(rle.RunsBatch(v, s, o, (2, 3))),
    "list": lambda v, s, o: tuple(rle.decode(rle.RunsBatch(v, s, o, [(3,), (1, 3)]))),
    "sparse batch": lambda v, s, o: rle.decode(rle.SparseRunsBatch(v, s, o, (2, 5))),
    "sparse list": lambda v, s, o: tuple(rle.decode(rle.SparseRunsBatch(v, s, o, [(5,), (6,)]))),
}


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("dtype", DOUBLES, ids=str)
def test_decoding(device, name, dtype):
    steps, offsets = (
        torch.tensor([2, 1, 0, 3], device=device),
        torch.tensor([0, 2, 4], device=device),
    )
    check_both_orders(lambda v: DECODERS[name](v, steps, offsets), leaf(4, dtype, device))


ENCODERS = {
    # Distinct values stay distinct, and repeating them keeps the runs, under a small change.
    "runs": lambda x, mask: rle.encode(x.repeat_interleave(3)),
    "padded runs": lambda x, mask: rle.encode(x.repeat_interleave(2), 9),
    "batch": lambda x, mask: rle.encode_batch(x.repeat_interleave(2, dim=1)),
    "list": lambda x, mask: rle.encode_batch([x[0].repeat_interleave(2), x[1]]),
    "sparse": lambda x, mask: rle.encode_sparse(x, mask),
    "cut-off sparse": lambda x, mask: rle.encode_sparse(x, mask, capacity=2, check=False),
    "padded sparse": lambda x, mask: rle.encode_sparse(x, mask, capacity=9),
    "sparse batch": lambda x, mask: rle.encode_sparse_batch(x, mask),
    "sparse list": lambda x, mask: rle.encode_sparse_batch(list(x), list(mask)),
}


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("dtype", DOUBLES, ids=str)
def test_encoding(device, name, dtype):
    mask = torch.tensor([[0, 1, 1], [1, 0, 0]], device=device)
    check_both_orders(lambda x: ENCODERS[name](x, mask).values, leaf((2, 3), dtype, device))


@pytest.mark.parametrize("dtype", [*FLOATS, *FLOAT8S], ids=str)
def test_a_round_trip_averages_within_runs(device, dtype):
    x = torch.tensor([5.0, 5.0, 7.0], device=device).to(dtype).requires_grad_()
    rle.decode(rle.encode(x)).backward(torch.tensor([1.0, 3.0, 8.0], device=device).to(dtype))
    assert x.grad.tolist() == [2, 2, 8]


def test_long_runs_in_half_precision(device):
    x = torch.ones(70_000, dtype=torch.float16, device=device, requires_grad=True)
    rle.decode(rle.encode(x)).backward(torch.full_like(x, 0.5))
    torch.testing.assert_close(x.grad, torch.full_like(x, 0.5))


ROUND_TRIPS = {
    "runs": lambda x: rle.decode(rle.encode(x)),
    "parts": lambda x: rle.decode(*rle.encode(x)).view_as(x),
    "padded": lambda x: rle.decode(rle.encode(x, 3)),
    "batch": lambda x: rle.decode(rle.encode_batch(x[None]))[0],
    "list": lambda x: rle.decode(rle.encode_batch([x[0], x]))[1],
    "operators": lambda x: torch.ops.rle.decode(*torch.ops.rle.encode(x), x.shape),
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_a_round_trip_whose_sum_overflows_half(device, name):
    x = torch.zeros(256, 256, dtype=torch.float16, device=device, requires_grad=True)
    ones = torch.ones_like(x, requires_grad=True)
    assert torch.autograd.grad(ROUND_TRIPS[name](x), x, ones)[0].equal(ones)
    assert torch.func.vjp(ROUND_TRIPS[name], x)[1](ones)[0].equal(ones)
    (first,) = torch.autograd.grad(ROUND_TRIPS[name](x), x, ones, create_graph=True)
    assert torch.autograd.grad(first, ones, ones)[0].equal(ones)


@pytest.mark.parametrize("dtype", [*FLOAT8S, torch.bfloat16, torch.float32], ids=str)
def test_a_round_trip_of_the_largest_gradient(device, dtype):
    x = torch.zeros(4, dtype=dtype, device=device, requires_grad=True)
    rle.decode(rle.encode(x)).backward(torch.full_like(x, torch.finfo(dtype).max))
    assert x.grad.tolist() == [torch.finfo(dtype).max] * 4


@pytest.mark.parametrize(
    ("hook", "other_use", "wanted"),
    [(None, 0, 1), (None, 4, 2), (lambda g: g * 3, 0, 3), (lambda g: g.mul_(3), 0, 3)],
)
def test_hooks_and_other_uses_of_the_values_count(device, hook, other_use, wanted):
    x = torch.zeros(4, dtype=torch.float16, device=device, requires_grad=True)
    runs = rle.encode(x)
    if hook:
        runs.values.register_hook(hook)
    before = runs.values.sum() * other_use if other_use else 0
    runs.values.retain_grad()
    (rle.decode(runs).sum() + before).backward()
    assert (x.grad.tolist(), runs.values.grad.tolist()) == ([wanted] * 4, [wanted * 4])


@pytest.mark.parametrize("mean_run", [1, 5, 9000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_sums_across_tiles_and_threads(device, threads, mean_run, dtype):
    lengths = rle.encode(with_runs((60_000,), torch.int64, mean_run)).lengths
    grad = laid_out(leaf((3, 100, 200), dtype, device).detach(), "transposed")
    values = leaf(len(lengths), dtype, device)
    rle.decode(rle.Runs(values, lengths.to(device), grad.shape)).backward(grad)
    run_of = torch.arange(len(lengths)).repeat_interleave(lengths)
    wide = grad.cpu().flatten().to(torch.complex128 if dtype.is_complex else torch.float64)
    wanted = wide.new_zeros(len(lengths)).index_add_(0, run_of, wide)
    torch.testing.assert_close(values.grad.cpu(), wanted.to(dtype))


def test_an_infinite_gradient_stays_in_its_run(device):
    values = torch.ones(2, device=device, requires_grad=True)
    out = rle.decode(values, torch.tensor([2, 2], device=device))
    out.backward(torch.tensor([float("inf"), 1, 1, 1], device=device))
    assert values.grad.tolist() == [float("inf"), 2]


def test_results_can_be_changed_in_place(device):
    x = torch.tensor([0.0, 2.0], device=device, requires_grad=True)
    sparse = rle.encode_sparse(x)
    sparse.values.mul_(3)
    rle.decode(sparse).mul_(2).sum().backward()
    assert x.grad.tolist() == [0, 6]


WRITERS = [lambda dst, sparse: rle.decode(sparse, out=dst), rle.add_, rle.patch_]


@pytest.mark.parametrize("write", WRITERS)
def test_writing_bumps_the_version(device, write):
    x = torch.ones(3, device=device, requires_grad=True)
    saved = torch.ones(3, device=device)
    product = (x * saved).sum()
    write(saved[:2], rle.encode_sparse(torch.ones(2, device=device)))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("write", WRITERS)
def test_writing_refuses_to_drop_a_gradient(device, write):
    parameter = torch.zeros(2, device=device, requires_grad=True)
    plain = rle.encode_sparse(torch.ones(2, device=device))
    for dst, sparse in [
        (parameter, plain),
        (parameter * 2, plain),
        (torch.zeros(2, device=device), rle.encode_sparse(parameter + 1)),
    ]:
        with pytest.raises(ValueError, match="requires grad"):
            write(dst, sparse)
        assert not dst.any()
    with torch.no_grad():
        assert write(parameter, plain).tolist() == [1, 1]


@pytest.mark.parametrize("write", WRITERS)
def test_inference_tensors(device, write):
    with torch.inference_mode():
        sparse = rle.encode_sparse(torch.ones(2, device=device))
        dst = write(torch.zeros(2, device=device), sparse)
    assert dst.tolist() == [1, 1]
    with pytest.raises(ValueError, match="inference tensor"):
        write(dst, sparse)
