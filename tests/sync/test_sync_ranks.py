"""Trainers and workers in real processes, on gloo over loopback."""

import random
import signal
import tempfile

import pytest
import torch
import torch.distributed as dist
from ranks import Group, on_every_rank, on_two_ranks
from syncing import BUCKET, Tiny, assert_holds, feed, parse, snapshot, train, weights
from torch.utils._python_dispatch import TorchDispatchMode

from rle.sync import Folder, Mirror, OutOfStep, Receiver, Sender, broadcast, describe

on_four_ranks = pytest.mark.parametrize("group", [4], indirect=True, ids=["4 on gloo"])


@pytest.fixture(scope="module")
def groups():
    groups = {size: Group("gloo", size) for size in (2, 4)}
    yield groups
    for each in groups.values():
        each.stop()


@pytest.fixture
def group(request, groups):
    return groups[request.param]


def mesh_of(*shape):
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh("cpu", shape, mesh_dim_names=("outer", "inner")[-len(shape) :])


def sharded(model, mesh):
    from torch.distributed.fsdp import fully_shard

    fully_shard(model.hidden, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def gathered(model):
    state = model if isinstance(model, dict) else model.state_dict()
    return {key: x.full_tensor() if hasattr(x, "placements") else x for key, x in state.items()}


def from_all(messages):
    lists = [None] * dist.get_world_size()
    dist.all_gather_object(lists, [message.numpy().tobytes() for message in messages])
    return lists


def shuffled(lists, seed):
    """Each rank's messages stay in order."""
    turns = [rank for rank, messages in enumerate(lists) for _ in messages]
    random.Random(seed).shuffle(turns)
    waiting = [iter(messages) for messages in lists]
    return [next(waiting[rank]) for rank in turns]


def send(messages, workers):
    for message in [*messages, torch.zeros(0, dtype=torch.uint8)]:
        for worker in workers:
            dist.send(torch.tensor(len(message)), worker)
            if len(message):
                dist.send(message, worker)


def receive(trainers):
    messages, size = [], torch.tensor(0)
    for trainer in trainers:
        while dist.recv(size, trainer) == trainer and size:
            dist.recv(message := torch.empty(int(size), dtype=torch.uint8), trainer)
            messages.append(message)
    return messages


class Signalled(TorchDispatchMode):
    """A real SIGINT arrives as the weights have just been written."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if operator is torch.ops.rle._update_cells.default and args[5] is not None:
            signal.raise_signal(signal.SIGINT)
        return result


@on_four_ranks
@on_every_rank
def test_two_fsdp_ranks_feed_two_workers_through_trouble(rank):
    from torch.distributed.device_mesh import DeviceMesh

    mesh, steady, troubled = DeviceMesh("cpu", [0, 1]), 2, 3
    trouble = ["absent", "late", "none", "dropped", "damaged", "interrupted", "lost", "none"]

    def agreed(value, source):
        dist.broadcast_object_list(box := [value], source)
        return box[0]

    if rank.index < 2:
        trainer = sharded(Tiny(), mesh)
        optimizer = torch.optim.AdamW(trainer.parameters(), lr=0.01)
        sender = Sender(trainer, torch.bfloat16, bucket_bytes=BUCKET // 2)
        send(sender.keyframe(), [steady])
        asked = []
        for step, what in enumerate(trouble):
            train(trainer, optimizer, 2 * step + rank.index)
            send(sender.step(), [steady] if what == "absent" else [steady, troubled])
            if agreed(None, troubled):
                asked.append(what)
                send(sender.keyframe(), [troubled])
            agreed(snapshot(gathered(trainer)), 0)
        assert asked == ["late", "dropped", "lost"]
        return

    worker = Tiny(rank.index).bfloat16()
    receiver = Receiver(worker)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if rank.index == steady:
        feed(receiver, receive([0, 1]))
    for step, what in enumerate(trouble, 1):
        what = what if rank.index == troubled else "none"
        messages = [] if what == "absent" else receive([0, 1])
        if what == "dropped":
            del messages[1]
        elif what == "damaged":
            receiver.apply_(messages.pop(0))
            before, damaged = snapshot(worker), messages[0].clone()
            damaged[-20] ^= 4
            with pytest.raises(ValueError, match="damaged"):
                receiver.apply_(damaged)
            assert_holds(worker, before)
        elif what in ("interrupted", "lost"):
            with pytest.raises(KeyboardInterrupt), Signalled():
                receiver.apply_(messages[0])
            with pytest.raises(OutOfStep, match="repeated"):
                receiver.apply_(messages.pop(0))
            assert receiver.step is None
            messages = messages if what == "interrupted" else []
        if what in ("late", "dropped"):
            with pytest.raises(OutOfStep, match="missed"):
                feed(receiver, messages)
        elif messages:
            feed(receiver, messages)
        if agreed(what != "absent" and receiver.step != step, troubled) and what != "none":
            feed(receiver, receive([0, 1]))
        wanted = agreed(None, 0)
        if what != "absent":
            assert_holds(worker, wanted, torch.bfloat16)


@on_four_ranks
@pytest.mark.parametrize("shape", [(4,), (2, 2)], ids=["FSDP", "HSDP"])
@on_every_rank
def test_fsdp_feeds_whole_and_sharded_workers(rank, shape):
    mesh, tokens = mesh_of(*shape), torch.arange(5)
    trainer, alike, whole = sharded(Tiny(), mesh), sharded(Tiny(1), mesh).eval(), Tiny(2).eval()
    trainer.scale += rank.index  # Buffers may differ between ranks.
    optimizer = torch.optim.SGD(trainer.parameters(), lr=0.1)
    sender, receivers = Sender(trainer, bucket_bytes=BUCKET), (Receiver(alike), Receiver(whole))
    for step in range(3):
        with torch.no_grad():
            alike(tokens)  # Leaves the root's weights gathered.
        lists = from_all(sender.step() if step else sender.keyframe())
        feed(receivers[0], lists[rank.index])
        feed(receivers[1], shuffled(lists, step + rank.index))
        assert_holds(gathered(alike), gathered(trainer))
        dist.broadcast_object_list(first := [snapshot(gathered(trainer))], 0)
        assert_holds(whole, first[0])
        with torch.no_grad():
            assert alike(tokens).equal(trainer.eval()(tokens))
        trainer.reshard()
        train(trainer.train(), optimizer, step)
    assert [describe(messages[0])["rank"] for messages in lists] == [0, 1, 2, 3]

    # Given the messages of all ranks, the sharded worker waits for them all.
    for make in sender.keyframe, sender.step:
        done = [receivers[0].apply_(x) for messages in from_all(make()) for x in messages]
        assert done[-1]
    dist.broadcast_object_list(first := [snapshot(gathered(trainer))], 0)
    assert_holds(gathered(alike), first[0])


@on_four_ranks
@on_every_rank
def test_placements(rank):
    from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard

    mesh = mesh_of(2, 2)
    kinds = Replicate(), Shard(0), Shard(1), Shard(2)

    def whole(shape, step):
        x = torch.arange(float(torch.Size(shape).numel())).view(shape)
        return torch.where(x % 3 == 0, x + step, x)

    def state(step):
        x, found = whole((5, 1, 7), step), {}
        for outer in kinds:
            found[f"{outer}"] = distribute_tensor(x.clone(), mesh["inner"], [outer])
            for inner in kinds:
                found[f"{outer} {inner}"] = distribute_tensor(x.clone(), mesh, [outer, inner])
        # As FSDP2 over tensor parallelism: the inner dim cuts first.
        outer, inner = mesh.get_coordinate()
        local = whole((6, 3), step).chunk(2)[inner].chunk(2)[outer]
        placements = _StridedShard(0, split_factor=2), Shard(0)
        strided = DTensor.from_local(local, mesh, placements, shape=(6, 3), stride=(3, 1))
        return found | {"strided": strided, "plain": x}

    trainer, alike = state(0), state(9)
    worker = {key: torch.zeros(x.shape) for key, x in trainer.items()}
    replicated = {key: distribute_tensor(x.clone(), mesh) for key, x in worker.items()}
    sender = Sender(trainer, bucket_bytes=60)
    receivers = Receiver(alike), Receiver(worker), Receiver(replicated)
    for step in range(2):
        trainer.update(state(step))
        lists = from_all(sender.step() if step else sender.keyframe())
        feed(receivers[0], lists[rank.index])
        for receiver in receivers[1:]:
            feed(receiver, shuffled(lists, rank.index))
        wanted = {key: whole(x.shape, step) for key, x in trainer.items()}
        assert_holds(worker, wanted)
        assert_holds(gathered(replicated), wanted)
        for key, x in trainer.items():
            assert getattr(alike[key], "_local_tensor", alike[key]).equal(
                getattr(x, "_local_tensor", x)
            )


@on_two_ranks
@on_every_rank
def test_when_a_step_of_several_ranks_is_complete(rank):
    from torch.distributed.tensor import Shard, distribute_tensor

    trainer = {"w": distribute_tensor(torch.zeros(4), mesh_of(2), [Shard(0)]), "n": torch.ones(3)}
    sender, receiver = Sender(trainer), Receiver(worker := {"w": torch.ones(4), "n": torch.ones(3)})

    def made(kind):
        trainer["w"] += kind == "step"
        return [message for (message,) in from_all(getattr(sender, kind)())]

    def results(*messages):
        return [receiver.apply_(message) for message in messages]

    keyframe, first, second = made("keyframe"), made("step"), made("step")
    # One rank may run ahead.
    assert results(keyframe[1], first[1], keyframe[0], second[1], first[0]) == [False] * 5
    assert results(second[0]) == [True]
    assert results(*made("keyframe")) == [False, True]
    # Only the rank whose message was lost needs to send a keyframe.
    assert results(made("step")[0], made("keyframe")[1]) == [False, True]
    assert worker["w"].tolist() == [3] * 4

    # A replica is not applied, but it is checked.
    damaged = bytearray(made("step")[1])
    assert [record[4] for record in parse(bytes(damaged))["table"]] == [False, True]
    damaged[-12] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        receiver.apply_(damaged)

    # After a restart, a step of the same number is not the same step.
    receiver = Receiver(worker)
    feed(receiver, keyframe)
    sender = Sender(trainer)
    assert results(*made("keyframe")) == [False, True]
    assert worker["w"].tolist() == [4] * 4


@on_two_ranks
@on_every_rank
def test_replicated_on_both_sides(rank):
    from torch.distributed.tensor import distribute_tensor

    trainer, worker = ({"w": distribute_tensor(torch.ones(3) * x, mesh_of(2))} for x in (1, 2))
    feed(Receiver(worker), Sender(trainer).keyframe())
    assert worker["w"].to_local().tolist() == [1, 1, 1]


@on_four_ranks
@on_every_rank
def test_what_cannot_be_mapped_is_refused(rank):
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard

    line, square = mesh_of(4), mesh_of(2, 2)

    def local(placement, mesh=line):
        return DTensor.from_local(torch.zeros(2), mesh, [placement], shape=(8,), stride=(1,))

    def state(*placements):
        pairs = zip("ab", placements, strict=True)
        return {key: distribute_tensor(torch.zeros(4, 4), line, [each]) for key, each in pairs}

    others = DeviceMesh("cpu", [0, 1]), DeviceMesh("cpu", [2, 3])
    for side in Sender, Receiver:
        for placement in Partial(), _StridedShard(0, split_factor=2):
            with pytest.raises(ValueError, match=r"\['w'\] has the placements"):
                side({"w": local(placement)})
        with pytest.raises(ValueError, match=r"must have a shard of shape \(4,\)"):
            side({"w": local(Shard(0), square["inner"])})
        with pytest.raises(ValueError, match="does not include this rank"):
            side({"w": local(Shard(0), others[rank.index < 2])})
    with pytest.raises(ValueError, match="one mesh of the DTensors must hold"):
        Sender({x: distribute_tensor(torch.zeros(2), square[x]) for x in ("outer", "inner")})


@on_four_ranks
@on_every_rank
def test_any_sharding_feeds_any_other(rank):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    line, square = mesh_of(4), mesh_of(2, 2)
    layouts = [(line, [Shard(0)]), (line, [Shard(-1)]), (square["inner"], [Shard(0)])]
    layouts += [(square, [Shard(-1), Shard(0)]), (square, [Replicate(), Shard(-1)])]

    def spread(state, mesh, placements):
        return {key: distribute_tensor(x, mesh, placements) for key, x in state.items()}

    for layout in layouts:
        trainer = spread(weights(), *layout)
        workers = [spread(weights(seed=1), *each) for each in layouts if each is not layout]
        sender = Sender(trainer, bucket_bytes=BUCKET, group=dist.group.WORLD)
        receivers = [Receiver(worker) for worker in workers]
        for make in sender.keyframe, sender.step:
            trainer["b"] *= 2
            trainer["d"].clamp_(max=1)
            for message in shuffled(from_all(make()), rank.index):
                ready = [receiver.stage(message) for receiver in receivers]
            assert all(ready)
            for worker, receiver in zip(workers, receivers, strict=True):
                assert receiver.commit()
                assert_holds(gathered(worker), gathered(trainer))


@on_two_ranks
@pytest.mark.parametrize("fate", ["sent", "ignored", "lost"])
@pytest.mark.parametrize("by", ["optimizer", "hand"])
@on_every_rank
def test_a_rank_that_steps_once_too_often_is_named(rank, fate, by):
    trainer, worker = sharded(Tiny(), mesh_of(2)), Tiny(1)
    optimizer = torch.optim.AdamW(trainer.parameters(), lr=0.01, fused=True)
    sender, receiver = Sender(trainer, bucket_bytes=BUCKET), Receiver(worker)

    def update():
        if by == "optimizer":
            return train(trainer, optimizer, 0)
        with torch.no_grad():
            trainer.hidden.weight.add_(1)

    def deliver(messages):
        return [receiver.apply_(x) for each in from_all(messages) for x in each]

    assert deliver(sender.keyframe())[-1]
    update()
    assert deliver(sender.step())[-1]
    extra = sender.step() if rank.index == 1 else []
    if fate == "sent":
        assert not any(deliver(extra))
    elif fate == "lost":
        list(extra)
        assert not any(deliver(sender.keyframe()))
    update()
    with pytest.raises(ValueError, match=r"rank 1 and rank 0 .* rank 1 has called step\(\) more"):
        deliver(sender.step())
    list(sender.step(10))
    assert deliver(sender.keyframe())[-1]
    assert_holds(worker, gathered(trainer))


@on_two_ranks
@on_every_rank
def test_a_folder_restores_no_step_that_its_ranks_disagree_on(rank):
    trainer = sharded(Tiny(), mesh_of(2))
    optimizer, sender = torch.optim.SGD(trainer.parameters(), lr=0.1), Sender(trainer)
    if rank.index == 0:  # An optimizer that only one rank has must not count.
        torch.optim.SGD([torch.zeros(1)]).step()
    with tempfile.TemporaryDirectory() as own:
        dist.broadcast_object_list(paths := [own], 0)
        (folder := Folder(paths[0])).write(sender.keyframe())
        if rank.index == 0:
            folder.write(sender.step())
        train(trainer, optimizer, 0)
        folder.write(sender.step())
        dist.barrier()
        assert folder.steps() == [0]
        with pytest.raises(ValueError, match="rank 0 and rank 1 took step 1 at different points"):
            folder.update_(Mirror())
        dist.barrier()


@on_two_ranks
@on_every_rank
def test_a_sender_must_be_made_after_sharding_but_a_receiver_need_not(rank):
    trainer, worker, mesh = Tiny(), Tiny(1), mesh_of(2)
    sender, receiver = Sender(trainer), Receiver(worker)
    whole = list(sender.keyframe())
    sharded(trainer, mesh), sharded(worker, mesh)
    with pytest.raises(ValueError, match="make it after fully_shard"):
        sender.step()
    feed(receiver, whole)
    assert_holds(gathered(worker), Tiny())


@on_four_ranks
@on_every_rank
def test_broadcast(rank):
    group = dist.new_group([1, 2, 3])
    if rank.index == 0:
        with pytest.raises(ValueError, match="group must include this rank"):
            broadcast(None, 2, group)
        return
    sender = Sender(weights(seed=rank.index), bucket_bytes=BUCKET)

    def carried(messages):
        return broadcast(messages if rank.index == 2 else None, 2, group)

    def failing():
        yield next(sender.keyframe())
        raise KeyError("no more")

    for leaver in 1, 2:  # It holds up no one, and the next broadcast is in step.
        count = 0
        for _ in carried(sender.keyframe()):
            count += 1
            if rank.index == leaver:
                break
        assert (count == 1) == (rank.index == leaver)
    with pytest.raises(
        KeyError if rank.index == 2 else RuntimeError, match=r"no more|rank 2 failed"
    ):
        list(carried(failing()))
    assert list(carried([])) == []
    feed(mirror := Mirror(), carried(x.numpy().tobytes() for x in sender.keyframe()))
    assert_holds(mirror.state_dict(), weights(seed=2))
    with pytest.raises(ValueError, match="messages must be given on rank 2"):
        broadcast(None if rank.index == 2 else [], 2, group)


@on_two_ranks
@on_every_rank
def test_fsdp_feeds_the_tensor_parallelism_of_transformers(rank):
    from torch.distributed.fsdp import fully_shard
    from transformers import LlamaConfig, LlamaForCausalLM
    from transformers.distributed import DistributedConfig

    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 64, "num_hidden_layers": 2}
    config = LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    torch.manual_seed(0)
    trainer, mesh, tokens = LlamaForCausalLM(config), mesh_of(2), torch.arange(12).view(1, 12)
    with tempfile.TemporaryDirectory() as own:
        dist.broadcast_object_list(paths := [own], 0)
        trainer.save_pretrained(paths[0], is_main_process=rank.index == 0)
        dist.barrier()
        plan = {"distributed_config": DistributedConfig(tp_plan="auto", tp_size=2)}
        worker = LlamaForCausalLM.from_pretrained(paths[0], dtype=torch.bfloat16, **plan)
        dist.barrier()
    mlp = worker.model.layers[0].mlp
    assert [x.weight.to_local().shape for x in (mlp.up_proj, mlp.down_proj)] == [(24, 32), (32, 24)]
    for module in *trainer.model.layers, trainer:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(trainer.parameters(), lr=1e-4, fused=True)
    sender, receiver = Sender(trainer, torch.bfloat16, bucket_bytes=4096), Receiver(worker, step=0)
    for step in 1, 2:
        trainer(tokens + rank.index, labels=tokens).loss.backward()
        optimizer.step()
        messages = sender.step()
        for src in range(2):
            for message in broadcast(messages if src == rank.index else None, src):
                ready = receiver.stage(message)
        assert (ready, receiver.commit(), receiver.step) == (True, True, step)
        assert_holds(gathered(worker), gathered(trainer), torch.bfloat16)
