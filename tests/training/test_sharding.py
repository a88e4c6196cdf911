"""FSDP and DTensors, in real processes."""

import contextlib
import copy

import pytest
import torch
import torch.distributed as dist
from ranks import on_every_rank, on_two_ranks
from saving import attempts
from torch import nn
from trainers import (
    assert_same_bits,
)

import rle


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


class LocalLinear(nn.Linear):
    """Unwraps its weight, as experts and hand-written tensor parallelism do."""

    def forward(self, x):
        weight = self.weight if type(self.weight) is nn.Parameter else self.weight.to_local()
        return (x @ weight.T).relu()


@on_two_ranks
@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.compiles)])
@pytest.mark.parametrize("as_dtensors", [False, True])
@on_every_rank
def test_saved_tensors_keep_no_blobs_of_gathered_weights(rank, as_dtensors, compiled):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Shard, distribute_tensor

    mesh = init_device_mesh("cpu", (2, 1), mesh_dim_names=("data", "tensor"))
    torch.compiler.reset()
    torch.manual_seed(0)
    model = nn.Sequential(*(LocalLinear(96, 96, bias=False) for _ in range(4)))
    for index, layer in enumerate(model):
        weight = layer.weight.detach() * (torch.rand(96, 96) < 0.2)
        if as_dtensors:
            weight = distribute_tensor(weight, mesh["tensor"], [Shard(0)])
        layer.weight = nn.Parameter(weight, requires_grad=index % 2 == 0)
        if compiled:
            layer.compile(backend="aot_eager")
        if index < 2:  # These are freed after their forward pass. The root's stay gathered.
            fully_shard(layer, mesh=mesh["data"])
    fully_shard(model, mesh=mesh["data"])
    x, found = torch.randn(64, 96, requires_grad=True), []
    for context in contextlib.nullcontext, rle.compress_saved_tensors, rle.compress_saved_tensors:
        model.zero_grad()
        x.grad = None
        with attempts() as tried, context() as stats:
            loss = model(x).sum()
        loss.backward()
        trained = (layer.weight.grad.to_local() for layer in model[::2])
        found.append(torch.cat([x.grad, *trained]))
        if stats is not None:
            assert tried == [x.nbytes] * 4
            assert stats.stored_bytes < stats.original_bytes <= 5 * x.nbytes
            assert_same_bits(found[-1], found[0])
    assert found[0].any()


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
    with pytest.raises(ValueError, match="share the memory of all their tensors"):
        rle.diff_state_dict({"w": old["w"].detach()}, old)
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
