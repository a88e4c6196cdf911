"""The gradients that the DDP hook delivers, and the bytes that it sends."""

import copy
import gc
import math
import weakref

import pytest
import torch
import torch.distributed as dist
from ranks import on_every_rank
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from trainers import (
    LOSSLESS,
    SIZES,
    Reference,
    Trainer,
    all_random,
    assert_same_bits,
    assert_same_on_all_ranks,
    mean_of,
)

from rle.distributed import SparseGradientState, sparse_gradient_hook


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


@on_every_rank
def test_autocast_to_the_other_half_type_changes_nothing(rank):
    found = []
    for enabled in False, True:
        weights = [torch.zeros(size, dtype=torch.float16) for size in (300, 200)]
        trainer = Trainer(rank, 0.1, weights, per_parameter=False)
        loss = trainer.model(trainer.random(0, rank.index))
        with torch.autocast(rank.device.type, torch.bfloat16, enabled):
            loss.backward()
        found.append([weight.grad for weight in trainer.module.weights])
    assert_same_bits(*found)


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
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=1)
    trainer = Trainer(rank, 1 / rank.world_size, weights, grad_scaler=scaler)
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


@on_every_rank
def test_the_state_does_not_keep_the_model_alive(rank):
    trainer = Trainer(rank, 0.02)
    trainer.step(trainer.random(0, rank.index))
    model, state = weakref.ref(trainer.model), weakref.ref(trainer.state)
    del trainer
    gc.collect()
    assert model() is None
    assert state() is None


@pytest.mark.parametrize("options", [{}, LOSSLESS, {"per_parameter": False, "carry_over": 0.5}])
@pytest.mark.parametrize("unused", [False, True])
@on_every_rank
def test_the_hook_never_reads_a_device_tensor(rank, unused, options):
    scaler = torch.amp.GradScaler(rank.device.type)
    module = nn.Linear(300, 300).to(rank.device)
    model = DistributedDataParallel(module, find_unused_parameters=unused)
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

    model.register_comm_hook(SparseGradientState(model, grad_scaler=scaler, **options), hook)
    for _ in range(3):
        reads.clear()
        scaler.scale(model(torch.ones(300, device=rank.device)).sum()).backward()
    # On the CPU, where reading is free, one read spares a pass over the residuals.
    assert len(reads) == (rank.device.type == "cpu")
