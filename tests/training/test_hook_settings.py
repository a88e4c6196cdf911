"""The arguments of the hook's state, and changing them during training."""

import copy
import math

import pytest
import torch
from ranks import on_every_rank, on_two_ranks
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from trainers import (
    Reference,
    Trainer,
    all_random,
)

from rle.distributed import SparseGradientState, sparse_gradient_hook


@on_every_rank
def test_settings_apply_from_the_next_step(rank):
    trainer, reference = Trainer(rank, 0.02), Reference(rank, 0.02)
    # This one is set while the buckets of a step are on their way.
    trainer.module.weights[0].register_hook(lambda _: setattr(trainer.state, "density", 0.3))
    for step, density in enumerate([0.02, 0.1, 0.1, 0.005]):
        trainer.state.density = reference.density = density
        assert trainer.state.density == density
        gradients = all_random(trainer, rank, step)
        if step == 0:  # Its one bucket starts after the last gradient.
            reference.density = 0.3
        assert_close(trainer.step(gradients[rank.index]), reference.step(gradients))
    assert len(trainer.layouts[-1]) > 1

    trainer = Trainer(rank, 1, [torch.zeros(1000)])
    for name, value, size in (
        ("density", 1, 4000 if rank.world_size > 1 else 6008),
        ("dense_fallback", False, 6008),
        ("warmup_steps", 3, 4000),
        ("density", 0.1, 608),
    ):
        setattr(trainer.state, name, value)
        trainer.state.bytes_sent = 0
        trainer.step(trainer.random(0, rank.index))
        assert trainer.state.bytes_sent == size

    trainer = Trainer(rank, 0.5, [torch.zeros(2)], dense_fallback=False)
    trainer.state.grad_scaler = scaler = torch.amp.GradScaler(rank.device.type, init_scale=8)
    trainer.step([torch.tensor([1.0, 2], device=rank.device)], scaler.scale)
    assert trainer.residuals()[0].tolist() == [1, 0]


@on_two_ranks
@on_every_rank
def test_a_setting_that_is_bad_or_on_one_rank_only_is_refused(rank):
    trainer = Trainer(rank, 0.02)
    trainer.step(trainer.random(0, rank.index))
    with pytest.raises(ValueError, match="density must be above 0"):
        trainer.state.density = 0
    assert trainer.state.density == 0.02
    if rank.index == 0:
        trainer.state.density = 0.1
    with pytest.raises((ValueError, RuntimeError), match="all ranks must have the same"):
        trainer.step(trainer.random(1, rank.index))


@on_two_ranks
@on_every_rank
def test_a_device_is_asked_only_after_a_setting_was_set(rank):
    trainer = Trainer(rank, 0.02)
    trainer.step(trainer.random(0, rank.index))
    unreadable = torch.device("meta")
    trainer.state._take_settings(unreadable)
    trainer.state.density = 0.02
    with pytest.raises((NotImplementedError, RuntimeError), match=r"[Mm]eta"):
        trainer.state._take_settings(unreadable)


@on_every_rank
def test_ranks_that_would_choose_differently_all_raise(rank):
    if rank.world_size == 1:
        return
    for options in {"density": 0.1 + 0.1 * rank.index}, {"density": 1, "warmup_steps": rank.index}:
        trainer = Trainer(rank, **options)
        with pytest.raises((ValueError, RuntimeError), match="all ranks must have the same"):
            trainer.step(trainer.random(0, rank.index))


@on_every_rank
def test_bad_arguments(rank):
    module = nn.Linear(2, 2).to(rank.device)
    model = DistributedDataParallel(module)
    for options, error in [
        ({"density": 0}, ValueError),
        ({"density": 1.5}, ValueError),
        ({"density": math.nan}, ValueError),
        ({"density": "0.1"}, TypeError),
        ({"dense_fallback": "False"}, TypeError),
        ({"warmup_steps": -1}, ValueError),
        ({"warmup_steps": 1.5}, TypeError),
        ({"grad_scaler": 1024}, TypeError),
        ({"process_group": [0, 1]}, TypeError),
    ]:
        with pytest.raises(error, match=f"{next(iter(options))} must be"):
            SparseGradientState(model, **options)
    with pytest.raises(TypeError, match="must be a DistributedDataParallel, but got Linear"):
        SparseGradientState(module)
    skipping = DistributedDataParallel(copy.deepcopy(module), skip_all_reduce_unused_params=True)
    with pytest.raises(ValueError, match="skip_all_reduce_unused_params"):
        SparseGradientState(skipping)

    for state, message in (
        (None, "state must be a Sparse"),
        (SparseGradientState(model), "made from"),
    ):
        other = DistributedDataParallel(copy.deepcopy(module))
        other.register_comm_hook(state, sparse_gradient_hook)
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            other(torch.ones(2, device=rank.device)).sum().backward()
