"""The DDP hook, in real processes. Every scenario runs on gloo, and on NCCL if there is a GPU."""

import copy
import gc
import io
import math
import os
import pickle
import re
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from ranks import Group, on_every_rank
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import rle
from rle.distributed import SparseGradientState, _payload, _residuals, sparse_gradient_hook

SIZES = [700, 700, 3000, 1, 700]  # Equal sizes let a mix-up of parameters go without an error.
TINY_BUCKETS = 0.005
GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture(
    scope="module",
    params=[2, 3, pytest.param("nccl", marks=pytest.mark.gpu_only)],
    ids=["2 on gloo", "3 on gloo", "nccl"],
)
def group(request):
    if request.param == "nccl":
        ranks = Group("nccl", min(torch.cuda.device_count(), 3))
    else:
        ranks = Group("gloo", request.param)
    yield ranks
    ranks.stop()


on_two_ranks = pytest.mark.parametrize("group", [2], indirect=True, ids=["2 on gloo"])


class Dictated(nn.Module):
    """Its input is a list of the gradients that its parameters get. None leaves one unused."""

    def __init__(self, weights):
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, gradients):
        pairs = zip(self.weights, gradients, strict=True)
        return sum((w * g.conj()).real.sum() for w, g in pairs if g is not None)


class Trainer:
    def __init__(self, rank, density, weights=None, ddp=None, **options):
        weights = weights or [torch.zeros(size) for size in SIZES]
        self.module = Dictated([weight.clone() for weight in weights]).to(rank.device)
        self.model = DistributedDataParallel(self.module, bucket_cap_mb=TINY_BUCKETS, **ddp or {})
        self.state = SparseGradientState(self.model, density, **options)
        self.layouts = []
        # The state has the model's only hook, so a wrapper shows which buckets it gets.
        places = {id(weight): index for index, weight in enumerate(self.module.weights)}
        layouts = self.layouts

        def hook(state, bucket):
            if bucket.index() == 0:
                layouts.append([])
            layouts[-1].append([places[id(weight)] for weight in bucket.parameters()])
            return sparse_gradient_hook(state, bucket)

        self.model.register_comm_hook(self.state, hook)

    def random(self, step, rank_index):
        """Any rank can work out any other's gradients."""
        generator = torch.Generator().manual_seed(1000 * step + rank_index)
        return [
            torch.randn(w.shape, dtype=w.dtype, generator=generator).to(w.device)
            for w in self.module.weights
        ]

    def step(self, gradients, scale=lambda loss: loss):
        self.model.zero_grad()
        scale(self.model(gradients)).backward()
        return [None if w.grad is None else w.grad.clone() for w in self.module.weights]

    def residuals(self):
        return list(self.state.state_dict()["residuals"].values())


class Reference:
    """Top-k with error feedback for all ranks at once, in plain torch."""

    def __init__(self, rank, density):
        self.density = density
        self.owed = [torch.zeros(rank.world_size, size, device=rank.device) for size in SIZES]

    def step(self, gradients_by_rank):
        means = []
        for owed, gradients in zip(self.owed, zip(*gradients_by_rank, strict=True), strict=True):
            owed += torch.stack(gradients)
            count = max(1, round(self.density * owed.shape[1]))
            best = owed.abs().argsort(descending=True, stable=True)[:, :count]
            sent = torch.zeros_like(owed).scatter(1, best, owed.gather(1, best))
            owed -= sent
            means.append(sent.mean(0))
        return means

    def residuals(self, rank):
        return [owed[rank.index] for owed in self.owed]


def all_random(trainer, rank, step):
    return [trainer.random(step, index) for index in range(rank.world_size)]


def mean_of(gradients_by_rank):
    return [torch.stack(each).mean(0) for each in zip(*gradients_by_rank, strict=True)]


def assert_same_bits(found, expected):
    assert_close(found, expected, rtol=0, atol=0)


def assert_same_on_all_ranks(tensors):
    own = torch.cat([tensor.flatten().view(torch.uint8) for tensor in tensors])
    first = own.clone()
    dist.broadcast(first, 0)
    assert torch.equal(own, first)


@pytest.mark.parametrize("bucket_views", [False, True])
@on_every_rank
def test_sends_the_largest_and_carries_the_rest_while_buckets_change(rank, bucket_views):
    trainer = Trainer(rank, 0.02, ddp={"gradient_as_bucket_view": bucket_views})
    reference = Reference(rank, 0.02)
    for step in range(5):
        gradients = all_random(trainer, rank, step)
        found = trainer.step(gradients[rank.index])
        assert_same_on_all_ranks(found)
        assert_close(found, reference.step(gradients))
        assert_same_bits(trainer.residuals(), reference.residuals(rank))
    assert trainer.layouts[0] != trainer.layouts[-1]
    assert len(trainer.layouts[-1]) > 1


@on_every_rank
def test_keeping_everything_matches_plain_ddp(rank):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Tanh(), nn.Flatten(), nn.Linear(288, 4)
    module = nn.Sequential(*layers).double().to(rank.device, memory_format=torch.channels_last)
    plain, hooked = (DistributedDataParallel(copy.deepcopy(module)) for _ in range(2))
    state = SparseGradientState(hooked, 1, dense_fallback=False)
    hooked.register_comm_hook(state, sparse_gradient_hook)  # Checks the hook's annotations.
    torch.manual_seed(rank.index)
    for _ in range(3):
        batch = torch.randn(5, 3, 8, 8, dtype=torch.float64, device=rank.device)
        for model in plain, hooked:
            model.zero_grad()
            model(batch).square().mean().backward()
        assert_close([p.grad for p in hooked.parameters()], [p.grad for p in plain.parameters()])
    # Gaps were sent too, so this was the sparse path.
    assert state.bytes_sent > 3 * (8 + 2) * sum(p.numel() for p in module.parameters())


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64], ids=str
)
@on_every_rank
def test_nothing_is_lost_in_any_dtype_or_memory_order(rank, dtype):
    weights = [
        torch.zeros(10, 6, 5, 4, dtype=dtype).contiguous(memory_format=torch.channels_last),
        torch.zeros(30, 40, dtype=dtype).T,
        torch.zeros((), dtype=dtype),
        torch.zeros(0, dtype=dtype),
    ]
    trainer = Trainer(rank, 0.1, weights)
    wide = torch.promote_types(dtype, torch.float64)
    balance = [0] * len(weights)
    for step in range(3):
        gradients = all_random(trainer, rank, step)
        found = trainer.step(gradients[rank.index])
        assert_same_on_all_ranks(found)
        owed = mean_of([[g.to(wide) for g in each] for each in gradients])
        balance = [b + o - f for b, o, f in zip(balance, owed, found, strict=True)]
    assert found[0].count_nonzero() <= 0.2 * rank.world_size * found[0].numel()
    for residual, expected in zip(trainer.residuals(), balance, strict=True):
        assert residual.dtype == torch.promote_types(dtype, torch.float32)
        dist.all_reduce(residual)
        tolerance = 10 * torch.finfo(dtype).eps
        assert_close(residual.to(wide) / rank.world_size, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("dtype", "entry_bytes"), [(torch.float32, 6), (torch.bfloat16, 4)])
@on_every_rank
def test_an_entry_costs_its_value_and_two_bytes(rank, dtype, entry_bytes):
    trainer = Trainer(rank, 0.01, [torch.zeros(40_000, dtype=dtype)])
    for step in range(1, 3):
        trainer.step(trainer.random(step, rank.index))
        assert trainer.state.bytes_sent == step * (8 + 400 * entry_bytes)


@pytest.mark.parametrize(
    "positions",
    [
        [0, 1, 2, 3],
        [32_768, 98_304, 163_841, 229_379],  # Gaps of 2**15, then 2**16 - 1 to 2**16 + 1.
        [0, 131_072, 262_145, 399_999],
        [399_996, 399_997, 399_998, 399_999],
    ],
)
@on_every_rank
def test_gaps_that_do_not_fit_16_bits(rank, positions):
    trainer = Trainer(rank, 1e-5, [torch.zeros(400_000)])
    gradient = torch.full((400_000,), 0.25, device=rank.device)
    gradient[positions] = 6
    assert_close(trainer.step([gradient]), [gradient * (gradient == 6)])
    assert_same_bits(trainer.residuals(), [gradient * (gradient != 6)])


@on_every_rank
def test_ties_take_turns(rank):
    trainer = Trainer(rank, 0.25, [torch.zeros(400)])
    for step in range(4):
        expected = torch.zeros(4, 100, device=rank.device)
        expected[step] = step + 1
        assert_close(trainer.step([torch.ones(400, device=rank.device)]), [expected.flatten()])


@pytest.mark.parametrize("bad", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("culprit", [0, len(SIZES) - 1])
@on_every_rank
def test_an_overflow_reaches_the_scaler_and_leaves_no_trace(rank, bad, culprit):
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=1024, growth_interval=2)
    trainer = Trainer(rank, 0.02, grad_scaler=scaler)
    reference = Reference(rank, 0.02)
    optimizer = torch.optim.SGD(trainer.model.parameters(), lr=1)
    weights = [torch.zeros(size, device=rank.device) for size in SIZES]
    scales = []
    for step in range(7):
        gradients = all_random(trainer, rank, step)
        if step == 3:
            gradients[-1][culprit][123] = bad
        else:
            weights = [w - g for w, g in zip(weights, reference.step(gradients), strict=True)]
        trainer.step(gradients[rank.index], scaler.scale)
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
        # The reference knows of no loss scale, and never saw the bad step.
        assert_close(list(trainer.module.weights), weights)
        assert_same_bits(trainer.residuals(), reference.residuals(rank))
    assert scales == [1024, 2048, 2048, 1024, 1024, 2048, 2048]
    assert len(trainer.layouts[3]) > 1


@on_every_rank
def test_an_overflow_in_a_dense_bucket_spares_the_sparse_ones(rank):
    # At this density gathering pays for float64, but not for float16.
    weights = [torch.zeros(100, dtype=torch.float64), torch.zeros(100, dtype=torch.float16)]
    trainer = Trainer(rank, 1 / rank.world_size, weights)
    trainer.step(trainer.random(0, rank.index))
    before = trainer.residuals()
    assert before[0].any() == (rank.world_size > 1)
    assert not before[1].any()
    gradients = trainer.random(1, rank.index)
    if rank.index == 0:
        gradients[1][5] = math.inf
    assert trainer.step(gradients)[1][5] == math.inf
    assert_same_bits(trainer.residuals(), before)


@on_every_rank
def test_a_rank_with_nothing_to_send(rank):
    trainer, reference = Trainer(rank, 0.02), Reference(rank, 0.02)
    for step in range(2):
        gradients = all_random(trainer, rank, step)
        gradients[0] = [torch.zeros_like(gradient) for gradient in gradients[0]]
        assert_close(trainer.step(gradients[rank.index]), reference.step(gradients))


@pytest.mark.parametrize("fewest_steps", [0, 2])
@on_every_rank
def test_join_with_a_scale_that_goes_stale(rank, fewest_steps):
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=4, growth_interval=1)
    trainer = Trainer(rank, 0.02, grad_scaler=scaler)
    reference = Reference(rank, 0.02)
    optimizer = torch.optim.SGD(trainer.model.parameters(), lr=0)
    steps = [fewest_steps + 3 * index for index in range(rank.world_size)]
    with trainer.model.join():
        for step in range(steps[rank.index]):
            gradients = all_random(trainer, rank, step)
            gradients = [[g * (step < n) for g in gradients[i]] for i, n in enumerate(steps)]
            trainer.step(gradients[rank.index], scaler.scale)
            scaler.step(optimizer)
            scaler.update()
            assert_close([w.grad for w in trainer.module.weights], reference.step(gradients))
    assert trainer.state.state_dict()["steps"] == max(steps)


@on_every_rank
def test_dense_takes_over_where_gathering_costs_more(rank):
    break_even = 8 / (6 * rank.world_size)
    for density in min(break_even - 0.01, 1), min(break_even + 0.01, 1), 1:
        trainer = Trainer(rank, density)
        gradients = all_random(trainer, rank, 0)
        found = trainer.step(gradients[rank.index])
        assert_same_on_all_ranks(found)
        if density < break_even:
            assert trainer.state.bytes_sent == pytest.approx(6 * density * sum(SIZES), rel=0.01)
        else:
            assert trainer.state.bytes_sent == 4 * sum(SIZES)
            assert_close(found, mean_of(gradients))


@on_every_rank
def test_ranks_that_would_choose_differently_all_raise(rank):
    if rank.world_size == 1:
        return
    for options in {"density": 0.1 + 0.1 * rank.index}, {"density": 1, "warmup_steps": rank.index}:
        trainer = Trainer(rank, **options)
        with pytest.raises((ValueError, RuntimeError), match="all ranks must have the same"):
            trainer.step(trainer.random(0, rank.index))


@on_every_rank
def test_warm_up_is_dense_and_counts_only_exchanges(rank):
    trainer, reference = Trainer(rank, 0.02, warmup_steps=2), Reference(rank, 0.02)
    for step in range(4):
        gradients = all_random(trainer, rank, step)
        trainer.model.zero_grad()
        halves = [gradient / 2 for gradient in gradients[rank.index]]
        with trainer.model.no_sync():
            trainer.model(halves).backward()
        trainer.model(halves).backward()
        found = [weight.grad for weight in trainer.module.weights]
        assert_close(found, mean_of(gradients) if step < 2 else reference.step(gradients))
        if step < 2:
            assert trainer.state.bytes_sent == (step + 1) * 4 * sum(SIZES)


@on_every_rank
def test_an_unused_parameter_keeps_its_residual(rank):
    trainer = Trainer(rank, 0.02, ddp={"find_unused_parameters": True})
    trainer.step(trainer.random(0, rank.index))
    before = trainer.residuals()
    gradients = trainer.random(1, rank.index)
    gradients[1] = None
    found = trainer.step(gradients)
    assert found[1] is None
    assert found[0].count_nonzero() >= 14
    assert_same_bits(trainer.residuals()[1], before[1])


@on_every_rank
def test_static_graph(rank):
    trainer, reference = Trainer(rank, 0.02, ddp={"static_graph": True}), Reference(rank, 0.02)
    for step in range(3):
        gradients = all_random(trainer, rank, step)
        assert_close(trainer.step(gradients[rank.index]), reference.step(gradients))


@on_every_rank
def test_sparse_embeddings_tied_and_frozen_weights(rank):
    sparse = rank.device.type == "cpu"  # NCCL cannot reduce sparse tensors.
    torch.manual_seed(0)
    module = nn.Sequential(nn.Embedding(9, 6, sparse=sparse), nn.Linear(6, 6), nn.Linear(6, 6))
    module[2].weight = module[1].weight
    module[1].bias.requires_grad = False
    module.to(rank.device)
    plain, hooked = (DistributedDataParallel(copy.deepcopy(module)) for _ in range(2))
    state = SparseGradientState(hooked, 1, dense_fallback=False)
    hooked.register_comm_hook(state, sparse_gradient_hook)
    for model in plain, hooked:
        model(torch.tensor([rank.index, 7], device=rank.device)).sum().backward()
    for found, expected in zip(hooked.parameters(), plain.parameters(), strict=True):
        if expected.requires_grad:
            assert_close(found.grad.to_dense(), expected.grad.to_dense())
    assert list(state.state_dict()["residuals"]) == ["0.weight", "1.weight", "2.bias"]


@on_every_rank
def test_the_model_s_own_process_group_is_used(rank):
    alone = [dist.new_group([index]) for index in range(rank.world_size)][rank.index]
    trainer = Trainer(rank, 0.02, ddp={"process_group": alone})
    reference = Reference(rank._replace(world_size=1), 0.02)
    gradients = trainer.random(0, rank.index)
    assert_same_bits(trainer.step(gradients), reference.step([gradients]))

    everyone = Trainer(rank, 0.02, ddp={"process_group": alone}, process_group=dist.group.WORLD)
    assert_same_on_all_ranks(everyone.step(gradients))


@pytest.mark.parametrize("stop", [2, 4])
@on_every_rank
def test_resuming_continues_to_the_bit(rank, stop):
    weights = [torch.zeros(30, 40).T, torch.zeros(2000), torch.zeros(1200, dtype=torch.bfloat16)]
    whole, resumed = (Trainer(rank, 0.02, weights, warmup_steps=2) for _ in range(2))
    for step in range(stop):
        whole.step(whole.random(step, rank.index))
    saved = whole.state.state_dict()
    expected = [whole.step(whole.random(step, rank.index)) for step in range(stop, 7)]

    file = io.BytesIO()
    torch.save(saved, file)  # Later steps must not have changed it.
    file.seek(0)
    resumed.state.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    assert resumed.state.bytes_sent == saved["bytes_sent"] > 0
    found = [resumed.step(resumed.random(step, rank.index)) for step in range(stop, 7)]
    assert_same_bits(found, expected)
    assert_same_bits(resumed.residuals(), whole.residuals())


def version_1_state():
    """Frozen: checkpoints hold this."""
    residuals = {"weights.0": torch.tensor([[0.0, 1, 2], [3, 9, 5]]), "weights.1": torch.ones(2)}
    return {"version": 1, "steps": 5, "bytes_sent": 640, "residuals": residuals}


def assert_holds(state, progress):
    found = state.state_dict()
    for key in "steps", "bytes_sent", "residuals":
        assert_close(found[key], progress[key], rtol=0, atol=0, check_device=False)


def small_trainer(rank, **options):
    trainer = Trainer(rank, 0.1, [torch.zeros(3, 2).T, torch.zeros(2)], **options)
    trainer.state.load_state_dict(version_1_state())
    return trainer, [torch.zeros_like(weight) for weight in trainer.module.weights]


@on_every_rank
def test_state_of_version_1(rank):
    trainer, zeros = small_trainer(rank, warmup_steps=5)
    assert_holds(trainer.state, version_1_state())
    found = trainer.step(zeros)
    assert [gradient.tolist() for gradient in found] == [[[0, 0, 0], [0, 9, 0]], [1, 0]]


def golden_weights():
    return [torch.zeros(4, 2).T, torch.zeros(4, dtype=torch.bfloat16)]


def golden_progress(index):
    first = (torch.arange(8.0).view(2, 4) + 10 * index) * (torch.arange(8).view(2, 4) < 6)
    second = torch.tensor([1.0, 0, 2, 3]) * (index + 1)
    return {"steps": 1, "bytes_sent": 40, "residuals": {"weights.0": first, "weights.1": second}}


@on_two_ranks
@pytest.mark.parametrize("version", [1, 2])
@on_every_rank
def test_golden_states(rank, version):
    trainer = Trainer(rank, 0.25, golden_weights())
    saved = torch.load(GOLDEN / f"hook_rank{rank.index}.v{version}.pt", weights_only=True)
    assert saved["version"] == version
    trainer.state.load_state_dict(saved)
    assert_holds(trainer.state, golden_progress(rank.index))
    found = trainer.step([torch.zeros_like(weight) for weight in trainer.module.weights])
    assert [each.tolist() for each in found] == [[[0, 0, 0, 0], [9, 10, 0, 0]], [0, 0, 0, 4.5]]


def test_a_golden_pickle_opens_without_a_process_group():
    hook, state = torch.load(GOLDEN / "hook_pickle.v1.pt", weights_only=False)
    assert hook is sparse_gradient_hook
    assert (state.density, state.warmup_steps, state.dense_fallback) == (0.25, 0, True)
    assert_holds(state, golden_progress(1))


@on_two_ranks
@pytest.mark.parametrize("way", ["stateful", "dict", "async"])
@on_every_rank
def test_distributed_checkpoint_gives_each_rank_its_own(rank, way, tmp_path):
    import torch.distributed.checkpoint as dcp  # Slow to import.

    # Each rank is rank 0 of its own group in the last case.
    alone = [dist.new_group([index]) for index in range(rank.world_size)][rank.index]
    ddp = {"process_group": alone} if way == "async" else {}
    whole, resumed = (Trainer(rank, 0.02, ddp=ddp) for _ in range(2))
    for step in range(2):
        whole.step(whole.random(step, rank.index))
    whole.state.bytes_sent += rank.index
    if way == "async":
        dcp.async_save({"hook": whole.state}, checkpoint_id=tmp_path).result()
    else:
        saved = whole.state if way == "stateful" else whole.state.state_dict()
        dcp.save({"hook": saved}, checkpoint_id=tmp_path)
    loaded = {"hook": resumed.state.state_dict() if way == "dict" else resumed.state}
    dcp.load(loaded, checkpoint_id=tmp_path)
    if way == "dict":
        resumed.state.load_state_dict(loaded["hook"])
    assert_holds(resumed.state, whole.state.state_dict())
    gradients = whole.random(2, rank.index)
    assert_same_bits(resumed.step(gradients), whole.step(gradients))


def test_a_lone_process_keeps_to_version_1(tmp_path, monkeypatch):
    import torch.distributed.checkpoint as dcp

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        state = SparseGradientState(DistributedDataParallel(Dictated(golden_weights())))
        dcp.save({"hook": torch.load(GOLDEN / "hook_rank0.v1.pt")}, checkpoint_id=tmp_path)
        dcp.load({"hook": state}, checkpoint_id=tmp_path)
        assert_close(state.state_dict(), {"version": 1, **golden_progress(0)})
    finally:
        dist.destroy_process_group()


@on_two_ranks
@on_every_rank
def test_distributed_checkpoint_of_version_1(rank, tmp_path):
    import torch.distributed.checkpoint as dcp

    state, key = Trainer(rank, 0.25, golden_weights()).state, f"hook{rank.index}"
    dcp.save({key: torch.load(GOLDEN / f"hook_rank{rank.index}.v1.pt")}, checkpoint_id=tmp_path)
    partial = dcp.DefaultLoadPlanner(allow_partial_load=True)
    with pytest.raises(ValueError, match="must be a whole state_dict"):
        dcp.load({key: state}, checkpoint_id=tmp_path, planner=partial)
    old = {"version": 1, "steps": 0, "bytes_sent": 0, "residuals": state.state_dict()["residuals"]}
    dcp.load({key: old}, checkpoint_id=tmp_path)
    state.load_state_dict(old)
    assert_holds(state, golden_progress(rank.index))


@on_two_ranks
@on_every_rank
def test_distributed_checkpoint_of_an_unpickled_state_dict(rank, tmp_path):
    import torch.distributed.checkpoint as dcp

    whole, resumed = (Trainer(rank, 0.02) for _ in range(2))
    whole.step(whole.random(0, rank.index))
    dcp.save(pickled(whole.state.state_dict()), checkpoint_id=tmp_path)
    dcp.load(saved := resumed.state.state_dict(), checkpoint_id=tmp_path)
    resumed.state.load_state_dict(saved)
    assert_holds(resumed.state, whole.state.state_dict())

    # The entries at its top are shared, so one rank's owner wins and the other rank notices.
    dcp.load(saved := pickled(saved), checkpoint_id=tmp_path)
    refused = torch.tensor(0)
    try:
        resumed.state.load_state_dict(saved)
    except ValueError as error:
        refused += "has mixed in those of others" in str(error)
    dist.all_reduce(refused)
    assert refused == 1


@on_two_ranks
@on_every_rank
def test_a_state_dict_is_read_and_edited_as_in_version_1(rank):
    trainer, _ = small_trainer(rank)
    saved = trainer.state.state_dict()
    assert list(saved) == ["version", "world_size", f"rank{rank.index}"]
    assert copy.copy(saved)["steps"] == copy.deepcopy(saved)["steps"] == saved.copy()["steps"] == 5
    assert (saved.get("steps"), saved.get("other", 7)) == (5, 7)
    assert ("residuals" in saved, "other" in saved) == (True, False)
    stored = pickled(saved)
    assert stored["residuals"] is stored[f"rank{rank.index}"]["residuals"]
    saved["residuals"] = {name: 2 * residual for name, residual in saved["residuals"].items()}
    trainer.state.load_state_dict(saved)
    assert trainer.residuals()[1].tolist() == [2, 2]


@on_two_ranks
@on_every_rank
def test_loading_the_state_of_another_rank_warns(rank):
    trainer = Trainer(rank, 0.25, golden_weights())
    own, other = (torch.load(GOLDEN / f"hook_rank{i}.v2.pt") for i in (rank.index, 1 - rank.index))
    for saved, index in (other, 1 - rank.index), ({**own, "world_size": 4}, rank.index):
        with pytest.warns(UserWarning, match=f"is loading the hook state of rank{index} of"):
            trainer.state.load_state_dict(saved)
        assert_holds(trainer.state, golden_progress(index))
    trainer.state.load_state_dict({**own, **other})  # As a whole checkpoint has them.
    assert_holds(trainer.state, golden_progress(rank.index))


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


@on_two_ranks
@on_every_rank
def test_a_subclass_may_note_a_setting_before_it_calls_init(rank):
    class Noting(SparseGradientState):
        def __init__(self, model, density):
            self.density = density
            super().__init__(model, density)

    assert Noting(Trainer(rank, 0.02).model, 0.5).density == 0.5


def pickled(obj):
    return pickle.loads(pickle.dumps(obj))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
@on_every_rank
def test_a_copy_of_the_model_trains_on_alike(rank, duplicate):
    model = DistributedDataParallel(Dictated([torch.zeros(size) for size in SIZES]).to(rank.device))
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=4)
    state = SparseGradientState(model, 0.02, grad_scaler=scaler)
    state._note = "a program's own"
    model.register_comm_hook(state, sparse_gradient_hook)
    torch.manual_seed(rank.index)
    first, second = ([torch.randn(size).to(rank.device) for size in SIZES] for _ in range(2))
    scaler.scale(model(first)).backward()

    twin, twin_state, twin_scaler = duplicate((model, state, scaler))
    assert (twin_state.grad_scaler, twin_state._note) == (twin_scaler, state._note)
    twin.register_comm_hook(twin_state, sparse_gradient_hook)  # Torch's copies run no hook.
    for each, its_scaler in (model, scaler), (twin, twin_scaler):
        each.zero_grad()
        its_scaler.scale(each(second)).backward()
    assert_same_bits([p.grad for p in twin.parameters()], [p.grad for p in model.parameters()])
    assert_holds(twin_state, state.state_dict())

    averaged = torch.optim.swa_utils.AveragedModel(model)
    model.module.weights[0].data += 1
    averaged.update_parameters(model)
    assert_same_bits(list(averaged.parameters()), list(model.parameters()))


@on_two_ranks
@on_every_rank
def test_a_copy_never_changes_its_process_group(rank):
    alone = [dist.new_group([index]) for index in range(rank.world_size)][rank.index]
    model = DistributedDataParallel(Dictated([torch.zeros(2)]))
    state = SparseGradientState(model, 1, process_group=alone)

    def gradient(twin, twin_state):
        twin.register_comm_hook(twin_state, sparse_gradient_hook)
        twin([torch.full((2,), 1.0 + rank.index)]).backward()
        return twin.module.weights[0].grad.tolist()

    assert gradient(*copy.deepcopy((model, state))) == [1 + rank.index] * 2
    with pytest.raises((ValueError, RuntimeError), match="set its process_group"):
        gradient(*pickled(pickled((model, state))))
    twin, twin_state = pickled((model, state))
    twin_state.process_group = alone
    assert gradient(twin, twin_state) == [1 + rank.index] * 2


@on_two_ranks
@on_every_rank
def test_deltas_follow_the_shards_of_fsdp(rank):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (2,))

    def sharded(seed):
        torch.manual_seed(seed)
        # Shards of 3 and 2 rows, and of 1 and none.
        module = nn.Sequential(nn.Linear(4, 5), checkpoint_wrapper(nn.Linear(5, 1)))
        fully_shard(module[0], mesh=mesh)
        return fully_shard(module, mesh=mesh)

    trainer, worker, x = sharded(0), sharded(0), torch.ones(2, 4)
    sent = copy.deepcopy(trainer.state_dict())
    optimizer = torch.optim.SGD(trainer.parameters(), lr=0.1)
    for as_module in True, False:
        with torch.no_grad():
            before = worker(x)  # Leaves the root's weights gathered.
        with rle.compress_saved_tensors(min_bytes=0):
            loss = trainer(x).sum()
        loss.backward()
        optimizer.step()
        delta = rle.diff_state_dict(dict(trainer.state_dict(keep_vars=True)), sent)
        rle.patch_state_dict_(sent, delta)
        rle.patch_state_dict_(worker if as_module else worker.state_dict(), delta)
        for key, wanted in trainer.state_dict().items():
            assert_same_bits(sent[key].full_tensor(), wanted.full_tensor())
        with torch.no_grad():
            assert_same_bits(worker(x), trainer(x))
            assert not worker(x).equal(before)


@on_two_ranks
@on_every_rank
def test_dtensors(rank):
    from torch.distributed._functional_collectives import all_reduce
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    mesh = init_device_mesh("cpu", (2,))

    def state(value, placement):
        return {"w": distribute_tensor(torch.full((4, 4), value), mesh, [placement])}

    def from_other_rank(delta):
        blobs = [torch.empty_like(delta["w"]) for _ in range(2)]
        dist.all_gather(blobs, delta["w"])
        return {"w": blobs[1 - rank.index]}

    # Both shards are zeros, so their checksums cannot tell them apart.
    old = state(0.0, Shard(0))
    delta = rle.diff_state_dict(state(1.0, Shard(0)), old)
    with pytest.raises(ValueError, match="the DTensor is not the base"):
        rle.patch_state_dict_(old, from_other_rank(delta))
    with pytest.raises(ValueError, match="differ only in the elements"):
        rle.diff_state_dict(state(1.0, Shard(1)), old)
    old = state(0.0, Replicate())
    rle.patch_state_dict_(old, from_other_rank(rle.diff_state_dict(state(1.0, Replicate()), old)))
    assert old["w"].to_local().eq(1).all()

    for call in rle.encode, rle.compress, rle.to_numpy, rle.coco.encode:
        with pytest.raises(TypeError, match=r"is a DTensor.*: pass its \.to_local\(\)"):
            call(old["w"])
    assert rle.center_crop(old["w"], [2]).full_tensor().shape == (4, 2)

    def pending_sum():
        return all_reduce(torch.ones(3), "sum", dist.group.WORLD)

    assert rle.encode(pending_sum()).values.tolist() == [2]
    plain = {"w": torch.zeros(3)}
    rle.patch_state_dict_(plain, rle.diff_state_dict({"w": pending_sum()}, plain))
    assert plain["w"].tolist() == [2, 2, 2]


@on_every_rank
def test_a_dense_step_delivers_loaded_residuals(rank):
    trainer, zeros = small_trainer(rank, warmup_steps=100)
    owed = list(version_1_state()["residuals"].values())
    assert_close(trainer.step(zeros), owed, check_device=False)
    assert_same_bits(trainer.step(zeros), zeros)


@on_every_rank
def test_a_bad_state_changes_nothing(rank):
    trainer, _ = small_trainer(rank)

    def second(residual):
        return {"residuals": {"weights.0": torch.zeros(2, 3), "weights.1": residual}}

    for change, error, message in [
        ({"version": 3}, ValueError, "of version 1 to 2, but its version is 3"),
        ({"version": 2}, ValueError, "lacks 'world_size' or 'rank"),
        ({"steps": -1}, ValueError, "steps must be from 0"),
        ({"bytes_sent": 0.5}, TypeError, "bytes_sent must be an integer"),
        ({"residuals": []}, TypeError, "residuals must be a mapping"),
        ({"residuals": {"other": 0}}, ValueError, r"lack \['weights.0'.*unknown \['other'"),
        (second(torch.zeros(1)), ValueError, r"'weights.1'\] must have shape \(2,\)"),
        (second([0.0, 0.0]), TypeError, "must be a tensor"),
        (second(torch.zeros(2).long()), TypeError, "dtype like torch.float32"),
        (second(torch.tensor([0, math.nan])), ValueError, "must be finite"),
    ]:
        with pytest.raises(error, match=message):
            trainer.state.load_state_dict({**version_1_state(), "steps": 9, **change})
    with pytest.raises(ValueError, match="lacks"):
        trainer.state.load_state_dict({"version": 1})
    with pytest.raises(TypeError, match="saved must be a mapping"):
        trainer.state.load_state_dict(None)
    assert_holds(trainer.state, version_1_state())


@on_every_rank
def test_bad_arguments(rank):
    module = nn.Linear(2, 2).to(rank.device)
    model = DistributedDataParallel(module)
    for options, error in [
        ({"density": 0}, ValueError),
        ({"density": 1.5}, ValueError),
        ({"density": math.nan}, ValueError),
        ({"density": "0.1"}, TypeError),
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


@on_every_rank
def test_the_state_does_not_keep_the_model_alive(rank):
    trainer = Trainer(rank, 0.02)
    trainer.step(trainer.random(0, rank.index))
    model, state = weakref.ref(trainer.model), weakref.ref(trainer.state)
    del trainer
    gc.collect()
    assert model() is None
    assert state() is None


@on_every_rank
def test_the_hook_never_reads_a_device_tensor(rank):
    scaler = torch.amp.GradScaler(rank.device.type)
    model = DistributedDataParallel(nn.Linear(300, 300).to(rank.device))
    reads = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            if waits & set(operator.tags):
                reads.append(operator)
            return operator(*args, **kwargs or {})

    def hook(state, bucket):
        with Watch():
            return sparse_gradient_hook(state, bucket)

    model.register_comm_hook(SparseGradientState(model, grad_scaler=scaler), hook)
    for _ in range(3):
        reads.clear()
        scaler.scale(model(torch.ones(300, device=rank.device)).sum()).backward()
    # On the CPU, where reading is free, one read spares a pass over the residuals.
    assert len(reads) == (rank.device.type == "cpu")


@given(st.lists(st.sampled_from([0, 1, 32_768, 65_535, 65_536, 131_071, 131_072]), min_size=2))
def test_payloads_hold_any_gaps(device, gaps):
    *positions, size = ((torch.tensor(gaps[:6]) + 1).cumsum(0) - 1).tolist()
    positions = torch.tensor(positions, device=device)
    values = torch.arange(1.0, len(positions) + 1, device=device)
    scale = torch.ones((), device=device)
    entries = _payload.capacity(len(positions), size)
    payload = _payload.pack(values, positions, scale, entries)
    bucket = torch.ones(size, device=device)
    assert _payload.average_into(bucket, torch.stack([payload, payload]), scale, entries)
    assert torch.equal(bucket, torch.zeros_like(bucket).index_copy(0, positions, values))


@pytest.mark.parametrize("finite", [False, True])
def test_residuals_are_kept_or_dropped_without_reading_the_verdict(finite):
    class OnDevice(torch.Tensor):
        is_cpu = False
        __bool__ = None

    residuals = _residuals.Residuals({"a": torch.zeros(2), "b": torch.zeros(1)})
    residuals.replace_if(torch.tensor(finite).as_subclass(OnDevice), ("b", "a"), torch.arange(3.0))
    found = {name: residual.tolist() for name, residual in residuals.save().items()}
    assert found == ({"a": [1, 2], "b": [0]} if finite else {"a": [0, 0], "b": [0]})


def test_digits_example():
    pytest.importorskip("sklearn")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    example = Path(__file__).parents[2] / "examples/train_digits.py"
    run = subprocess.run(
        [sys.executable, *launch.split(), example],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stderr
    (dense_accuracy, dense_bytes), (accuracy, sent) = (
        map(float, found) for found in re.findall(r"([\d.]+)% (\d+)", run.stdout.replace(",", ""))
    )
    assert accuracy >= dense_accuracy - 1 > 94
    assert dense_bytes >= 40 * sent
