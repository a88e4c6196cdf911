"""Gradients under `torch.use_deterministic_algorithms(True)`."""

import numpy as np
import oracle
import pytest
import torch
from modes import deterministic
from samples import COMPLEX, FLOAT8S, FLOATS, laid_out
from test_autograd import DECODERS, DOUBLES, leaf
from torch.autograd import gradcheck, gradgradcheck

import rle
from rle._runs import _ordered_sums

SIZE = 12_000  # Each run spans several tiles.


@pytest.fixture(autouse=True)
def _cuda_path(request, monkeypatch):
    """The emulator's tensors are on the CPU, so they must be sent the way of CUDA tensors."""
    if request.config.option.emulated:
        monkeypatch.setattr(_ordered_sums, "_adds_atomically", lambda _: True)


def numbers(like, *items):
    return torch.tensor(items, device=like.device)


def runs_of(values):
    return rle.Runs(values, numbers(values, 7000, 5000, 0, SIZE), [2 * SIZE])


def batch_of(values, shapes):
    return rle.RunsBatch(values, runs_of(values).lengths, numbers(values, 0, 2, 4), shapes)


def columns_of(values, *lengths):
    return rle.Runs(values.view(-1, 1), numbers(values, *lengths), (sum(lengths), 1), dim=0)


def fine_columns(like):
    return columns_of(torch.arange(2000.0, device=like.device).double(), *[1] * 2000)


SUMS = {
    "decode": lambda v: rle.decode(runs_of(v)),
    "batch": lambda v: rle.decode(batch_of(v, (2, SIZE))),
    "unchecked batch": lambda v: rle.decode(batch_of(v, (2, SIZE)), check=False),
    "list": lambda v: torch.cat(rle.decode(batch_of(v, [(SIZE,), (SIZE,)]))),
    "take": lambda v: rle.take(runs_of(v), torch.arange(0, 2 * SIZE, 9, device=v.device)),
    "apply": lambda v: rle.apply(torch.add, columns_of(v, *[500] * 4), fine_columns(v)).values,
    "cat": lambda v: rle.cat([columns_of(v, *[500] * 4), fine_columns(v)], dim=1).values,
}


def gradient(function, values, weights):
    return torch.autograd.grad(function(values), values, weights)[0]


def rough_like(tensor):
    """Numbers of many magnitudes, whose sum depends on their order."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(tensor.shape, generator=generator).double().pow(9).to(tensor.device)


@pytest.mark.parametrize("name", SUMS)
def test_every_try_gives_the_same_bits(device, name):
    # The emulator takes the blocks of each launch in another order.
    values = leaf(4, torch.float64, device)
    weights = rough_like(SUMS[name](values))
    with deterministic():
        first, *others = (gradient(SUMS[name], values, weights) for _ in range(4))
    for other in others:
        oracle.assert_same_bits(other, first)
    torch.testing.assert_close(first, gradient(SUMS[name], values, weights), rtol=1e-10, atol=0)


def test_the_emulator_shows_the_order_of_atomic_sums(emulator):
    values = leaf(4, torch.float64, "cpu")
    weights = rough_like(SUMS["decode"](values))
    assert len({tuple(gradient(SUMS["decode"], values, weights).tolist()) for _ in range(8)}) > 1


@pytest.mark.parametrize("name", [name for name in DECODERS if "sparse" not in name])
@pytest.mark.parametrize("dtype", DOUBLES, ids=str)
def test_both_orders(device, name, dtype):
    values = leaf(4, dtype, device)
    steps, offsets = numbers(values, 2, 1, 0, 3), numbers(values, 0, 2, 4)
    with deterministic():
        for check in gradcheck, gradgradcheck:
            assert check(lambda v: DECODERS[name](v, steps, offsets), values, fast_mode=True)


@pytest.mark.parametrize("dtype", [*FLOATS, *FLOAT8S, *COMPLEX], ids=str)
def test_sums_stay_unrounded(device, dtype):
    x = torch.zeros(2, 4, device=device).to(dtype).requires_grad_()
    weights = torch.full_like(x, torch.finfo(dtype).max / (8 if dtype in DOUBLES else 1))
    for round_trip in (
        lambda x: rle.decode(rle.encode(x)),
        lambda x: rle.decode(rle.encode(x, 3)),
        lambda x: rle.decode(rle.encode_batch(x), check=False),
        lambda x: rle.decode(rle.encode_batch([x]))[0],
    ):
        with deterministic():
            found = gradient(round_trip, x, weights)
        oracle.assert_same_bits(found, weights)


@pytest.mark.parametrize("form", ["single", "stacked", "listed"])
def test_unchecked_garbage_gets_the_transpose_of_its_decoding(device, form):
    rng = np.random.default_rng(0)
    for _ in range(25):
        items, entries, size = (int(rng.integers(low, 9)) for low in (1, 0, 0))
        steps = rng.choice([-2, 0, 1, 3, 2**62, 2**63 - 1], entries, p=[0.22] * 4 + [0.06] * 2)
        steps, offsets, count = (
            torch.tensor(part, device=device)
            for part in (steps, rng.integers(-1, 10, items + 1), rng.integers(-1, 12))
        )
        shapes = (items, size, 1) if form == "stacked" else [(size, 1)] * items
        values = torch.arange(1.0, entries + 1, device=device).requires_grad_()
        if form == "single":
            encoded = rle.Runs(values, steps, (items, size, 1), count)
        else:
            encoded = rle.RunsBatch(values, steps, offsets, shapes, count)
        dense = rle.decode(encoded, check=False)
        dense = torch.stack(dense) if form == "listed" else dense
        weights = torch.from_numpy(rng.integers(1, 99, dense.shape)).float()
        with deterministic():
            dense.backward(laid_out(weights.to(device), "reversed_dims"))
        wanted = np.bincount(dense.long().flatten().cpu(), weights.flatten(), entries + 1)
        assert values.grad.tolist() == wanted[1:].tolist()


def test_forward_mode_and_jacobians(device):
    x = torch.tensor([[5.0, 5.0, 7.0], [7.0, 1.0, 1.0]], device=device)

    def function(x):
        padded = rle.encode_batch(x, lengths=[3, 2], capacity=6)
        return torch.cat([padded.values, rle.decode(rle.encode(x)).flatten()])

    wanted = torch.func.jacrev(function)(x)
    with deterministic():
        assert torch.func.jacrev(function)(x).equal(wanted)
        assert torch.func.jacfwd(function)(x).equal(wanted)


@pytest.mark.compiles
@pytest.mark.parametrize("name", ["decode", "unchecked batch", "list"])
def test_a_compiled_gradient_follows_the_mode(device, name):
    torch.compiler.reset()
    values = leaf(4, torch.float64, device)
    weights = rough_like(SUMS[name](values))
    compiled = torch.compile(SUMS[name], backend="aot_eager", fullgraph=True)
    usual = gradient(compiled, values, weights)
    with deterministic():
        found = gradient(compiled, values, weights)
        oracle.assert_same_bits(found, gradient(SUMS[name], values, weights))
    torch.testing.assert_close(found, usual, rtol=1e-10, atol=0)


def test_float4_is_refused_as_without_the_mode(device):
    pairs = torch.ones(3, dtype=torch.uint8, device=device).view(torch.float4_e2m1fn_x2)
    dense = rle.decode(pairs[:1].requires_grad_(), numbers(pairs, 3))
    with deterministic(), pytest.raises(ValueError, match="an element is two numbers"):
        dense.backward(pairs)
