"""Trainers and workers in real processes, on gloo over loopback."""

import random
import signal

import pytest
import torch
import torch.distributed as dist
from ranks import Group, on_every_rank, on_two_ranks
from syncing import BUCKET, Tiny, assert_holds, feed, parse, snapshot, train
from torch.utils._python_dispatch import TorchDispatchMode

from rle.sync import OutOfStep, Receiver, Sender, describe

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
        if operator is torch.ops.rle._patch.default:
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
    with pytest.raises(ValueError, match="takes the messages of its own rank"):
        receivers[0].apply_(lists[rank.index ^ 1][0])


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
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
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

    trainer = state(Shard(0), Shard(0))
    for sent, worker in (
        (trainer, state(Shard(0), Shard(1))),
        (trainer, state(Shard(0), Replicate())),
        (gathered(trainer), state(Shard(0), Shard(0))),
    ):
        with pytest.raises(ValueError, match="must be sharded as the trainer is"):
            feed(Receiver(worker), Sender(sent).keyframe())
