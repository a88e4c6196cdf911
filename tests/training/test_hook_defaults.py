"""What the hook does with `per_parameter` and `carry_over` left at None."""

import copy
import math
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import on_every_rank, on_two_ranks
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_wrapper
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from trainers import (
    DEFAULTS,
    LOSSLESS,
    SIZES,
    Dictated,
    Trainer,
    all_random,
    assert_same_bits,
    assert_same_on_all_ranks,
    tensors,
)

from rle.distributed import SparseGradientState, sparse_gradient_hook

GOLDEN = Path(__file__).parents[1] / "golden"


def norm(parts):
    return torch.cat(parts).double().norm().item()


def alone(rank):
    """DDP's options for a group of one, whose many steps wait for no other process."""
    groups = [dist.new_group([index]) for index in range(rank.world_size)]
    return {"process_group": groups[rank.index]}


def settings_of(state):
    return {name: getattr(state, name) for name in DEFAULTS}


def pickled(obj):
    return pickle.loads(pickle.dumps(obj))


@on_every_rank
def test_a_worked_example(rank):
    model = DistributedDataParallel(Dictated([torch.zeros(4), torch.zeros(4)]).to(rank.device))
    state = SparseGradientState(model, 0.5, dense_fallback=False)
    model.register_comm_hook(state, sparse_gradient_hook)
    model(tensors(rank, [1, 3, 0, 2], [-90, 30, 60, 10])).backward()
    # Each parameter has one place of its own, and the second wins the other two.
    assert_close(
        [p.grad for p in model.parameters()], tensors(rank, [0, 3, 0, 0], [-90, 30, 60, 0])
    )
    residuals = list(state.state_dict()["residuals"].values())
    assert_close(residuals, tensors(rank, [0.8, 0, 0, 1.6], [0, 0, 0, 8]))
    assert state.bytes_sent == 8 + 4 * 6


@pytest.mark.parametrize("ddp", [{}, {"gradient_as_bucket_view": True}, {"static_graph": True}])
@on_every_rank
def test_matches_a_reference_while_buckets_change(rank, ddp):
    trainer = Trainer(rank, 0.02, ddp=ddp, **DEFAULTS)
    owed = torch.zeros(rank.world_size, sum(SIZES), device=rank.device)
    for step in range(4):
        gradients = all_random(trainer, rank, step)
        owed += torch.stack([torch.cat(each) for each in gradients])
        keys = owed.abs()
        for part in keys.split(SIZES, dim=1):
            part.scatter_(1, part.topk(max(1, round(0.01 * part.shape[1]))).indices, math.inf)
        best = keys.topk(round(0.02 * sum(SIZES))).indices
        sent = torch.zeros_like(owed).scatter(1, best, owed.gather(1, best))
        owed = (owed - sent) * 0.8
        found = trainer.step(gradients[rank.index])
        assert_same_on_all_ranks(found)
        assert_close(torch.cat(found), sent.mean(0))
        assert_same_bits(torch.cat(trainer.residuals()), owed[rank.index])
    assert trainer.layouts[0] != trainer.layouts[-1]


@on_every_rank
def test_no_parameter_is_starved(rank):
    weights = [torch.zeros(size) for size in (1000, 1000, 0, *[1] * 30)]
    for density, places in (0.1, 50), (0.001, 1):
        trainer = Trainer(rank, density, weights, **DEFAULTS)
        gradients = trainer.random(0, 0)
        gradients[0] *= 1e6
        found = trainer.step(gradients)
        assert found[1].count_nonzero() == places
        assert_close(found[2:], gradients[2:])


@pytest.mark.parametrize(
    ("spikes", "per_parameter"), [([0], None), ([6], None), ([5, 6], None), ([6], True)], ids=str
)
@on_two_ranks
@on_every_rank
def test_a_large_spike_is_forgotten_at_once(rank, spikes, per_parameter):
    """The spike is all in one direction, so that the residuals' mean shows what is left of it."""
    ddp = alone(rank)
    for size in 10, 1e4, 1e30:
        trainer = Trainer(rank, 0.02, ddp=ddp, per_parameter=per_parameter, carry_over=None)
        for step in range(spikes[-1] + 2):
            gradients = trainer.random(step, rank.index)
            found = trainer.step([g + size * (step in spikes) for g in gradients])
        assert norm(found) < norm(gradients)
        assert torch.cat(trainer.residuals()).mean().abs() < 0.05


@on_two_ranks
@on_every_rank
def test_a_small_spike_fades_within_ten_steps(rank):
    ddp = alone(rank)
    for size in 2, 3, 4, 5:
        trainer = Trainer(rank, 0.02, ddp=ddp, **DEFAULTS)
        for step in range(-8, 11):
            gradients = trainer.random(step + 8, rank.index)
            found = trainer.step([g + size * (step == 0) for g in gradients])
        assert norm(found) < norm(gradients)
        assert torch.cat(trainer.residuals()).mean().abs() < 0.1 * size


@pytest.mark.parametrize("options", [DEFAULTS, LOSSLESS], ids=["defaults", "lossless"])
@on_every_rank
def test_without_the_scaler_back_offs_leave_nothing_of_the_old_scale(rank, options):
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=1024)
    trainer, fresh = (Trainer(rank, 0.02, **options) for _ in range(2))
    optimizer = torch.optim.SGD(trainer.model.parameters(), lr=0)
    for step in range(9):
        gradients = trainer.random(step, rank.index)
        if 3 <= step < 8 and rank.index == 0:
            gradients[step - 3][0] = math.inf
        trainer.step(gradients, scaler.scale)
        scaler.step(optimizer)
        scaler.update()
        assert (norm(trainer.residuals()) == 0) == (3 <= step < 8)
    assert scaler.get_scale() == 32
    assert_same_bits([weight.grad for weight in trainer.module.weights], fresh.step(gradients))


@on_every_rank
def test_without_the_scaler_growth_only_fades_the_residuals(rank):
    told, untold = (Trainer(rank, 0.02, **DEFAULTS) for _ in range(2))
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=4)
    told.state.grad_scaler = scaler
    for step in range(3):
        for trainer in told, untold:
            trainer.step(trainer.random(step, rank.index), scaler.scale)
    scaler.update(8.0)
    saved = told.state.state_dict()
    saved["residuals"] = {name: residual / 2 for name, residual in saved["residuals"].items()}
    told.state.load_state_dict(saved)
    gradients = told.random(3, rank.index)
    assert_same_bits(untold.step(gradients, scaler.scale), told.step(gradients, scaler.scale))
    assert_same_bits([residual / 8 for residual in untold.residuals()], told.residuals())


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@on_every_rank
def test_with_the_scaler_an_overflow_shows_in_each_parameter_and_leaves_no_trace(rank, bad):
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=1024)
    trainer = Trainer(rank, 0.02, grad_scaler=scaler, **DEFAULTS)
    trainer.step(trainer.random(0, rank.index), scaler.scale)
    before, gradients = trainer.residuals(), trainer.random(1, rank.index)
    if rank.index == 0:
        gradients[0][:] = gradients[4][-1] = bad
    found = trainer.step(gradients, scaler.scale)
    assert [bool(each.isfinite().all()) for each in found] == [False, True, True, True, False]
    assert_same_bits(trainer.residuals(), before)


@on_every_rank
def test_an_unused_parameter_and_a_rank_out_of_data(rank):
    weights, ddp = [torch.zeros(4), torch.zeros(4)], {"find_unused_parameters": True}
    trainer = Trainer(rank, 0.25, weights, ddp=ddp, **DEFAULTS)
    trainer.step(tensors(rank, [9, 0, 0, 1], [0, 0, 0, 2]))
    found = trainer.step([None, *tensors(rank, [1, 0, 6, 0])])
    assert_close(found, [None, *tensors(rank, [0, 0, 6, 0])])
    assert_close(trainer.residuals(), tensors(rank, [0, 0, 0, 0.64], [0.8, 0, 0, 0]))

    trainer = Trainer(rank, 0.02, **DEFAULTS)
    with trainer.model.join():
        for step in range(1 + rank.index):
            trainer.step(trainer.random(step, rank.index))
    assert (norm(trainer.residuals()) > 0) == (rank.index == rank.world_size - 1)


@on_two_ranks
@on_every_rank
def test_float16_whose_norm_would_overflow(rank):
    model = DistributedDataParallel(Dictated([torch.zeros(400)]))
    state = SparseGradientState(model, 0.25)
    model.register_comm_hook(state, fp16_compress_wrapper(sparse_gradient_hook))
    for _ in range(2):
        model.zero_grad()
        model([torch.full((400,), 10_000.0)]).backward()
    expected = torch.tensor([0, 18_000.0, 0, 0]).repeat_interleave(100)
    assert_same_bits(model.module.weights[0].grad, expected)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [("SGD", {"lr": 0.2}), ("SGD", {"lr": 0.03, "momentum": 0.9}), ("AdamW", {"lr": 0.1})],
    ids=["plain SGD", "momentum", "AdamW"],
)
@on_two_ranks
@on_every_rank
def test_each_optimizer_settles_in_a_noisy_bowl(rank, optimizer, options):
    """Stale residuals make an optimizer overshoot, which is why the defaults fade them."""

    def distance(settings):
        trainer = Trainer(rank, 0.05, [torch.zeros(500), torch.zeros(500)], **settings)
        weights, goals = list(trainer.module.weights), trainer.random(999, 0)
        stepper = getattr(torch.optim, optimizer)(weights, **options)
        for step in range(60):
            triples = zip(weights, goals, trainer.random(step, rank.index), strict=True)
            trainer.step([weight.detach() - goal + 0.1 * noise for weight, goal, noise in triples])
            stepper.step()
        return torch.dist(torch.cat(weights), torch.cat(goals)).item() / norm(goals)

    assert distance(DEFAULTS) < min(0.3, distance(LOSSLESS))


@on_two_ranks
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("given", [{}, {"carry_over": 0.5}, {"per_parameter": False}], ids=str)
@on_every_rank
def test_a_run_keeps_the_defaults_that_it_started_with(rank, version, given, tmp_path):
    import torch.distributed.checkpoint as dcp  # Slow to import.

    def new_state():
        weights = [torch.zeros(4, 2).T, torch.zeros(4, dtype=torch.bfloat16)]
        return SparseGradientState(DistributedDataParallel(Dictated(weights)), 0.25, **given)

    old, new = new_state(), new_state()
    old.load_state_dict(torch.load(GOLDEN / f"hook_rank{rank.index}.v{version}.pt"))
    resumed = new_state()
    for state, defaults in (old, LOSSLESS), (new, DEFAULTS):
        folder = tmp_path / str(defaults["carry_over"])
        dcp.save({"hook": state}, checkpoint_id=folder)
        dcp.load({"hook": resumed}, checkpoint_id=folder)
        for each in state, resumed, pickled(resumed), copy.deepcopy(resumed):
            assert settings_of(each) == {**defaults, **given}
            assert each.state_dict()["version"] == (2 if state is old else 3)

    old.carry_over = None
    assert settings_of(pickled(old)) == {**LOSSLESS, **given, "carry_over": None}
    old.per_parameter = None
    resumed.load_state_dict(old.state_dict())
    assert settings_of(resumed) == {**DEFAULTS, **given}


@on_two_ranks
@on_every_rank
def test_golden_states_of_version_3(rank):
    trainer = Trainer(rank, 0.5, [torch.zeros(4), torch.zeros(4)], **DEFAULTS)
    expected = tensors(rank, [0.8, 0, 0, 1.6], [0, 0, 0, 8])
    for name, factor in (f"rank{rank.index}", rank.index + 1), ("lone", 1):
        trainer.state.load_state_dict(torch.load(GOLDEN / f"hook_{name}.v3.pt", weights_only=True))
        assert settings_of(trainer.state) == DEFAULTS
        assert_close(trainer.residuals(), [factor * residual for residual in expected])


def test_a_golden_pickle_of_version_3():
    state = torch.load(GOLDEN / "hook_pickle.v3.pt", weights_only=False)
    assert (state.density, settings_of(state)) == (0.5, DEFAULTS)
    assert state.state_dict()["residuals"]["weights.1"].tolist() == [0, 0, 0, 8]
