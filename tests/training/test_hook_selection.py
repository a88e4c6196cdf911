"""The hook's `per_parameter` and `carry_over`, with all that it supports without them."""

import copy
import math
import pickle
from pathlib import Path

import pytest
import torch
from ranks import on_every_rank, on_two_ranks
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_wrapper
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from trainers import (
    DEFAULTS,
    SIZES,
    Dictated,
    Trainer,
    all_random,
    assert_same_bits,
    assert_same_on_all_ranks,
    mean_of,
    tensors,
)

from rle.distributed import SparseGradientState, sparse_gradient_hook

GOLDEN = Path(__file__).parents[1] / "golden"
BOTH = {"per_parameter": False, "carry_over": 0.5}
each_and_both = pytest.mark.parametrize(
    "options",
    [{"per_parameter": False}, {"carry_over": 0.5}, BOTH],
    ids=["whole model", "fading", "both"],
)


class Reference:
    """Both keywords for all ranks at once, in plain torch."""

    def __init__(self, rank, density, per_parameter=True, carry_over=1):
        self.density, self.per_parameter, self.carry_over = density, per_parameter, carry_over
        self.owed = torch.zeros(rank.world_size, sum(SIZES), device=rank.device)

    def step(self, gradients_by_rank):
        self.owed += torch.stack([torch.cat(each) for each in gradients_by_rank])
        sent = []
        for owed in self.owed.split(SIZES if self.per_parameter else sum(SIZES), dim=1):
            count = max(1, round(self.density * owed.shape[1]))
            best = owed.abs().argsort(descending=True, stable=True)[:, :count]
            sent.append(torch.zeros_like(owed).scatter(1, best, owed.gather(1, best)))
        sent = torch.cat(sent, dim=1)
        self.owed = (self.owed - sent) * self.carry_over
        return list(sent.mean(0).split(SIZES))

    def residuals(self, rank):
        return list(self.owed[rank.index].split(SIZES))


@on_every_rank
def test_a_worked_example(rank):
    trainer = Trainer(rank, 0.25, [torch.zeros(4), torch.zeros(4)], **BOTH)
    found = trainer.step(tensors(rank, [1, 4, 0, 2], [-9, 3, 6, 0]))
    assert_close(found, tensors(rank, [0, 0, 0, 0], [-9, 0, 6, 0]))
    assert_same_bits(trainer.residuals(), tensors(rank, [0.5, 2, 0, 1], [0, 1.5, 0, 0]))
    found = trainer.step(tensors(rank, [0, 1, 0, 0], [0, 0, 0, 0]))
    assert_close(found, tensors(rank, [0, 3, 0, 0], [0, 1.5, 0, 0]))


@pytest.mark.parametrize("ddp", [{}, {"gradient_as_bucket_view": True}, {"static_graph": True}])
@each_and_both
@on_every_rank
def test_matches_the_reference_while_buckets_change(rank, options, ddp):
    trainer, reference = Trainer(rank, 0.02, ddp=ddp, **options), Reference(rank, 0.02, **options)
    for step in range(4):
        gradients = all_random(trainer, rank, step)
        found = trainer.step(gradients[rank.index])
        assert_same_on_all_ranks(found)
        assert_close(found, reference.step(gradients))
        assert_same_bits(trainer.residuals(), reference.residuals(rank))
    assert trainer.layouts[0] != trainer.layouts[-1]
    assert len(trainer.layouts[-1]) > 1


@on_every_rank
def test_ties_go_by_the_model_s_order_in_one_payload(rank):
    trainer = Trainer(rank, 800 / sum(SIZES), per_parameter=False, carry_over=0)
    expected = (torch.arange(sum(SIZES), device=rank.device) < 800).float()
    for step in range(1, 4):
        found = trainer.step([torch.ones(size, device=rank.device) for size in SIZES])
        assert_close(torch.cat(found), expected)
        assert trainer.state.bytes_sent == step * (8 + 800 * 6)
    assert trainer.layouts[-1][0][0] != 0


@on_every_rank
def test_dtypes_do_not_compete_and_nothing_is_lost(rank):
    weights = [
        torch.zeros(10, 6, 5, 4).contiguous(memory_format=torch.channels_last),
        torch.zeros(30, 40, dtype=torch.bfloat16).T,
        torch.zeros(0),
        torch.zeros(400, dtype=torch.complex64),
        torch.zeros(1000, dtype=torch.float64),
    ]
    trainer = Trainer(rank, 0.1, weights, per_parameter=False)
    balance = [0] * len(weights)
    for step in range(3):
        gradients = trainer.random(step, 0)
        gradients[4] *= 1e-6
        found = trainer.step(gradients)
        assert [found[index].count_nonzero() for index in (1, 4)] == [120, 100]
        assert found[0].count_nonzero() + torch.view_as_real(found[3]).count_nonzero() == 200
        balance = [
            b + g.cdouble() - f.cdouble() for b, g, f in zip(balance, gradients, found, strict=True)
        ]
    for residual, expected, weight in zip(trainer.residuals(), balance, weights, strict=True):
        assert_close(residual.cdouble(), expected, rtol=0, atol=20 * torch.finfo(weight.dtype).eps)


@on_two_ranks
@on_every_rank
def test_sparse_embeddings_go_whole(rank):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Embedding(9, 6, sparse=True), torch.nn.Linear(6, 10))
    plain, hooked = (DistributedDataParallel(copy.deepcopy(module)) for _ in range(2))
    hooked.register_comm_hook(SparseGradientState(hooked, 0.1, **BOTH), sparse_gradient_hook)
    for model in plain, hooked:
        model(torch.tensor([rank.index, 7])).sum().backward()
    assert_close(*(model.module[0].weight.grad.to_dense() for model in (plain, hooked)))
    assert 7 <= sum(p.grad.count_nonzero() for p in hooked.module[1].parameters()) <= 14


@on_two_ranks
@on_every_rank
def test_torch_s_wrapper_sends_float16(rank):
    model = DistributedDataParallel(Dictated([torch.zeros(4), torch.zeros(4)]))
    state = SparseGradientState(model, 0.25, **BOTH)
    model.register_comm_hook(state, fp16_compress_wrapper(sparse_gradient_hook))
    model(tensors(rank, [1, 4, 0, 2], [-9, 3, 6, 0])).backward()
    assert [p.grad.tolist() for p in model.parameters()] == [[0, 0, 0, 0], [-9, 0, 6, 0]]
    assert state.bytes_sent == 8 + 2 * 4


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("options", [BOTH, {"carry_over": 0}], ids=["both", "no residual"])
@on_every_rank
def test_an_overflow_reaches_the_scaler_and_nothing_fades(rank, options, bad):
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=1024, growth_interval=2)
    trainer = Trainer(rank, 0.02, grad_scaler=scaler, **options)
    reference = Reference(rank, 0.02, **options)
    optimizer = torch.optim.SGD(trainer.model.parameters(), lr=1)
    weights = [torch.zeros(size, device=rank.device) for size in SIZES]
    for step in range(5):
        gradients = all_random(trainer, rank, step)
        if step == 3:
            gradients[-1][2][123] = bad
        else:
            weights = [w - g for w, g in zip(weights, reference.step(gradients), strict=True)]
        trainer.step(gradients[rank.index], scaler.scale)
        scaler.step(optimizer)
        scaler.update()
        assert_close(list(trainer.module.weights), weights)
        assert_same_bits(trainer.residuals(), reference.residuals(rank))
    assert scaler.get_scale() == 1024


@each_and_both
@on_every_rank
def test_join(rank, options):
    trainer, reference = Trainer(rank, 0.02, **options), Reference(rank, 0.02, **options)
    steps = [2 + 2 * index for index in range(rank.world_size)]
    with trainer.model.join():
        for step in range(steps[rank.index]):
            gradients = all_random(trainer, rank, step)
            gradients = [[g * (step < n) for g in gradients[i]] for i, n in enumerate(steps)]
            assert_close(trainer.step(gradients[rank.index]), reference.step(gradients))


@on_every_rank
def test_an_unused_parameter_fades_and_takes_no_places(rank):
    weights, ddp = [torch.zeros(4), torch.zeros(4)], {"find_unused_parameters": True}
    trainer = Trainer(rank, 0.25, weights, ddp=ddp, **BOTH)
    trainer.step(tensors(rank, [90, 80, 60, 40], [0, 0, 0, 2]))
    found = trainer.step([None, *tensors(rank, [3, 0, 6, 0])])
    assert found[0] is None
    assert_close(found[1:], tensors(rank, [3, 0, 6, 0]))
    assert_same_bits(trainer.residuals(), tensors(rank, [0, 0, 15, 10], [0, 0, 0, 0.5]))


@on_every_rank
def test_changing_them_between_steps(rank):
    trainer, reference = Trainer(rank, 0.02), Reference(rank, 0.02)
    for step, pair in enumerate([(True, 1), (False, 1), (False, 0.25), (True, 0), (False, 0.5)]):
        for each in trainer.state, reference:
            each.per_parameter, each.carry_over = pair
        gradients = all_random(trainer, rank, step)
        assert_close(trainer.step(gradients[rank.index]), reference.step(gradients))

    trainer.state.warmup_steps = 100  # A dense step sends all that was kept.
    zeros = [torch.zeros(size, device=rank.device) for size in SIZES]
    assert_close(trainer.step(zeros), mean_of([owed.split(SIZES) for owed in reference.owed]))
    assert_same_bits(trainer.residuals(), zeros)


@on_two_ranks
@on_every_rank
def test_a_step_that_raised_midway_leaves_nothing_behind(rank):
    class Bucket:
        def __init__(self, index, gradient):
            self.index, self.is_last = lambda: index, lambda: index == 1
            self.buffer, self.parameters = gradient.clone, lambda: [trainer.module.weights[index]]

    trainer = Trainer(rank, 0.25, [torch.zeros(4), torch.zeros(4)], **BOTH)
    abandoned = sparse_gradient_hook(trainer.state, Bucket(0, torch.full((4,), 99.0)))
    gradients = enumerate(tensors(rank, [1, 7, 0, 2], [-9, 3, 6, 0]))
    futures = [sparse_gradient_hook(trainer.state, Bucket(*each)) for each in gradients]
    assert [future.wait().tolist() for future in futures] == [[0, 7, 0, 0], [-9, 0, 0, 0]]
    assert not abandoned.done()


@on_two_ranks
@pytest.mark.parametrize("name", list(BOTH))
@on_every_rank
def test_ranks_that_differ_all_raise(rank, name):
    trainer = Trainer(rank, 0.02, **({name: BOTH[name]} if rank.index else {}))
    with pytest.raises((ValueError, RuntimeError), match=f"all ranks must have the same.*{name}"):
        trainer.step(trainer.random(0, rank.index))


@on_two_ranks
@on_every_rank
def test_bad_values(rank):
    trainer = Trainer(rank, 0.02, **BOTH)
    for name, value, error, message in [
        ("carry_over", -0.1, ValueError, "from 0 to 1, but got -0.1"),
        ("carry_over", 1.5, ValueError, "from 0 to 1"),
        ("carry_over", math.nan, ValueError, "from 0 to 1"),
        ("carry_over", True, TypeError, "a number, but got bool"),
        ("per_parameter", "False", TypeError, "a bool or None, but got str"),
    ]:
        with pytest.raises(error, match=f"{name} must be {message}"):
            SparseGradientState(trainer.model, **{name: value})
        with pytest.raises(error, match=f"{name} must be {message}"):
            setattr(trainer.state, name, value)
        assert getattr(trainer.state, name) == BOTH[name]


@on_two_ranks
@pytest.mark.parametrize("way", ["state_dict", "checkpoint"])
@pytest.mark.parametrize("options", [{"per_parameter": False, "carry_over": 0.7}, DEFAULTS])
@on_every_rank
def test_resuming_continues_to_the_bit(rank, options, way, tmp_path):
    import torch.distributed.checkpoint as dcp  # Slow to import.

    whole, resumed = (Trainer(rank, 0.02, **options) for _ in range(2))

    def gradients(step):  # Rounding makes ties.
        return [gradient.round() for gradient in whole.random(step, rank.index)]

    for step in range(3):
        whole.step(gradients(step))
    if way == "checkpoint":
        dcp.save({"hook": whole.state}, checkpoint_id=tmp_path)
        dcp.load({"hook": resumed.state}, checkpoint_id=tmp_path)
    else:
        resumed.state.load_state_dict(whole.state.state_dict())
    for step in range(3, 6):
        assert_same_bits(resumed.step(gradients(step)), whole.step(gradients(step)))
    assert_same_bits(resumed.residuals(), whole.residuals())
    assert resumed.state.bytes_sent == whole.state.bytes_sent
    assert resumed.layouts[0] != whole.layouts[3]


@on_two_ranks
@pytest.mark.parametrize("way", ["deepcopy", "pickle"])
@on_every_rank
def test_a_copy_trains_on_alike(rank, way):
    model = DistributedDataParallel(Dictated([torch.zeros(4), torch.zeros(4)]))
    state = SparseGradientState(model, 0.25, **BOTH)
    model.register_comm_hook(state, sparse_gradient_hook)
    model(tensors(rank, [1, 4, 0, 2], [-9, 3, 6, 0])).backward()
    pair = model, state
    twin, twin_state = (
        copy.deepcopy(pair) if way == "deepcopy" else pickle.loads(pickle.dumps(pair))
    )
    twin.register_comm_hook(twin_state, sparse_gradient_hook)
    twin.zero_grad()
    twin(tensors(rank, [0, 0, 0, 1], [0, 0, 0, 0])).backward()
    assert [p.grad.tolist() for p in twin.parameters()] == [[0, 2, 0, 2], [0, 0, 0, 0]]
    assert twin_state.state_dict()["residuals"]["weights.1"].tolist() == [0, 0.75, 0, 0]


def test_golden_pickles():
    _, old = torch.load(GOLDEN / "hook_pickle.v1.pt", weights_only=False)
    assert (old.per_parameter, old.carry_over) == (True, 1)
    assert not BOTH.keys() & old.__getstate__()["settings"].keys()

    _, new = torch.load(GOLDEN / "hook_pickle.v2.pt", weights_only=False)
    assert (new.density, new.per_parameter, new.carry_over) == (0.25, False, 0.5)
    assert_same_bits(new.state_dict()["residuals"], old.state_dict()["residuals"])
