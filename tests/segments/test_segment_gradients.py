"""Derivatives of slices, ragged batches, pooling and computing on runs."""

import pytest
import torch
from model_code import FUNCTIONS, UNTRACEABLE, runs_of, sample

import rle

ALL = FUNCTIONS | UNTRACEABLE


@pytest.mark.parametrize("name", ALL)
def test_against_finite_differences(device, name):
    x = sample(device).requires_grad_()
    plain = not name.startswith("jagged")  # Torch gives nested tensors only a first gradient.
    assert torch.autograd.gradcheck(ALL[name], x, check_forward_ad=plain, fast_mode=True)
    if plain:
        options = {"check_fwd_over_rev": True, "fast_mode": True}
        assert torch.autograd.gradgradcheck(lambda x: ALL[name](x) ** 2, x, **options)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jacobians(name):
    function, x = FUNCTIONS[name], sample()
    wanted = torch.autograd.functional.jacobian(function, x)
    torch.testing.assert_close(torch.func.jacrev(function)(x), wanted)
    torch.testing.assert_close(torch.func.jacfwd(function)(x), wanted)


@pytest.mark.parametrize("name", ["slices", "repeat", "mean", "select", "take", "apply", "cat"])
def test_complex_numbers(name):
    x = torch.complex(sample(), sample(seed=1)).requires_grad_()
    assert torch.autograd.gradcheck(ALL[name], x, check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize("name", ALL)
def test_half_types_agree_with_float64(name):
    found, wanted = sample(dtype=torch.bfloat16).requires_grad_(), sample().bfloat16().double()
    for x in (found, wanted.requires_grad_()):
        ALL[name](x).sum().backward()
    torch.testing.assert_close(found.grad, wanted.grad.bfloat16())


def test_a_round_trip_averages_within_runs(device):
    x = torch.tensor([[5.0, 1], [5, 1], [7, 1]], device=device)
    direction = torch.tensor([[1.0, 0], [3, 2], [8, 9]], device=device)
    wanted = [[2, 1], [2, 1], [8, 9]]
    for trip in (
        lambda x: rle.decode(rle.encode(x, dim=0)),
        lambda x: rle.decode(rle.encode_batch(x.t(), lengths=[3, 2]))[0][:, None],
    ):
        own = direction[:, : trip(x).shape[1]]
        pulled = torch.func.vjp(trip, x)[1](own)[0][:, : own.shape[1]]
        pushed = torch.func.jvp(trip, (x,), (direction,))[1]
        assert pulled.tolist() == pushed.tolist() == [row[: own.shape[1]] for row in wanted]


def test_the_jagged_operator_has_forward_mode(device):
    starts = torch.tensor([1, 3, 4], device=device)

    def values(x):
        return torch.ops.rle._encode_ragged(
            x, starts, None, False, *[None] * 3, False, False, None, True
        )[0]

    x = torch.ones(5, device=device)
    assert torch.func.jacfwd(values)(x).tolist() == [[0, 0.5, 0.5, 0, 0], [0, 0, 0, 1, 0]]
    assert torch.equal(torch.func.jacrev(values)(x), torch.func.jacfwd(values)(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn], ids=str)
def test_a_long_run_of_narrow_slices_does_not_overflow(device, dtype):
    x = torch.ones(70_000, 2, device=device).to(dtype).requires_grad_()
    rle.decode(rle.encode(x, dim=0)).backward(x.detach())
    assert (x.grad.float() == 1).all()


def test_merged_runs_share_a_derivative_by_their_lengths(device):
    x = torch.tensor([[2.0, 2.0]], device=device)

    def merged(x):
        return rle.apply(torch.clone, runs_of(x, 1, 3)).values

    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert jacobian(merged)(x).tolist() == [[[0.25, 0.75]]]


@pytest.mark.parametrize("op", ["amax", "amin"])
def test_ties_share_a_derivative_as_in_torch(device, op):
    y = torch.tensor([0.0, 0, 1, 1, 0, 5], device=device)
    runs = runs_of(y[None], 5, 0, 1)
    wanted = torch.func.jacrev(lambda y: getattr(torch, op)(y[:5]))(y)
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        found = jacobian(lambda y: rle.reduce(y, runs, op))(y)
        torch.testing.assert_close(found, torch.stack([wanted, 0 * y, (y == 5).float()]))


def test_writing_slices_gives_no_gradient():
    x = sample().requires_grad_()
    with pytest.raises(ValueError, match="gives no gradient"):
        rle.decode(rle.encode(x, dim=0), out=sample())
    with pytest.raises(ValueError, match="gives no derivative"):
        torch.func.jvp(lambda x: rle.decode(rle.encode(x, dim=0), out=sample()), (x,), (x,))
