"""Workers that hold parts of the weights, stage them, or keep their own copy."""

import random

import pytest
import torch
from syncing import (
    BUCKET,
    Sharded,
    Tiny,
    assert_holds,
    change,
    chunk_of,
    feed,
    in_step,
    lockstep,
    snapshot,
    stages,
    state_at,
    weights,
)

from rle.sync import Mirror, OutOfStep, Receiver, Sender

ALL = slice(None)


def staged(receiver, messages):
    done = [receiver.stage(message) for message in messages]
    assert done == [False] * (len(done) - 1) + [True]


def committed(receiver, messages):
    staged(receiver, messages)
    assert receiver.commit()


ways = pytest.mark.parametrize("take", [feed, committed], ids=["apply_", "commit"])


@ways
def test_an_engine_with_fused_transposed_padded_and_replicated_weights(device, take):
    shapes = {"q": (16, 8), "k": (4, 8), "o": (8, 16), "embedding": (21, 8), "norm": (8,)}
    shapes |= {"experts": (4, 6, 8), "next stage": (3, 3), "scale": ()}
    trainer = {name: torch.randn(shape).to(device) for name, shape in shapes.items()}
    qk, o, embedding = (torch.zeros(x, device=device) for x in ((16, 8), (8, 8), (16, 8)))
    experts, norm, scale = (torch.zeros(x, device=device) for x in ((2, 8, 3), (8,), ()))

    def layout(name, shape):  # The second of two ranks.
        assert shape == shapes[name]
        return {
            "q": [(qk[:8], (slice(8, 16), ALL))],
            "k": [(qk[8:12], (ALL, ALL)), (qk[12:], (ALL, ALL))],
            "o": [(o.t(), (ALL, slice(8, None)))],
            "embedding": [(embedding[:5], (slice(16, 32), ALL))],
            "norm": [(norm, (ALL,))],
            "experts": [(experts.mT, (slice(2, 4), slice(-3, None), ALL))],
            "next stage": [],
            "scale": [(scale, ())],
        }[name]

    sender, receiver = Sender(trainer, bucket_bytes=200), Receiver(layout)
    for make in sender.keyframe, sender.step, sender.step:
        for x in trainer.values():
            x.view(-1)[::5] += 1
        take(receiver, make())
        assert qk.equal(torch.cat([trainer["q"][8:], trainer["k"], trainer["k"]]))
        assert o.equal(trainer["o"][:, 8:].t())
        assert embedding[:5].equal(trainer["embedding"][16:])
        assert not embedding[5:].any()
        assert experts.equal(trainer["experts"][2:, 3:].mT)
        assert (norm.equal(trainer["norm"]), scale) == (True, trainer["scale"])
    assert receiver.skipped == []


@pytest.mark.parametrize("seed", range(12))
def test_any_boxes_of_any_width_and_density(kernel_device, seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    dtype = [torch.bool, torch.uint8, torch.float16, torch.int32, torch.int64, torch.complex128][
        seed % 6
    ]
    shape = rng.choice([(70_000,), (150, 333), (64, 1024), (5, 40, 72)])

    def noise():
        size = *shape[:-1], shape[-1] * dtype.itemsize
        top = 2 if dtype == torch.bool else 256
        return torch.randint(top, size, dtype=torch.uint8, generator=generator)

    def random_box():
        return tuple(rng.choice([ALL, slice(*sorted(rng.sample(range(n + 1), 2)))]) for n in shape)

    data, boxes = noise().to(kernel_device), [random_box() for _ in range(4)]
    trainer = {"w": data.view(dtype)}
    parts = [(torch.zeros_like(trainer["w"][box]), box) for box in boxes]
    parts[0] = torch.zeros_like(trainer["w"])[boxes[0]], boxes[0]
    sender, receiver = (
        Sender(trainer, bucket_bytes=data.numel() * 2 // 3),
        Receiver(lambda *_: parts),
    )
    feed(receiver, sender.keyframe())
    for share in 0, 1e-4, 0.01, 0.4, 1:
        chosen = (torch.rand(shape, generator=generator) < share).to(kernel_device)
        elements = data.view(*shape, -1)
        if seed < 6:  # Small moves, which travel as distances.
            elements[..., 0] ^= chosen
        else:
            elements[chosen] = noise().to(kernel_device).view(*shape, -1)[chosen]
        rng.choice([feed, committed])(receiver, sender.step())
        for destination, box in parts:
            assert (
                destination.contiguous()
                .view(torch.uint8)
                .equal(trainer["w"][box].contiguous().view(torch.uint8))
            )


@ways
@pytest.mark.parametrize("dim", [0, 1])
def test_a_change_to_any_element_of_a_part_is_noticed(device, take, dim):
    trainer = {"w": weights(device)["d"]}
    worker = Sharded(trainer, chunk_of(1, 2, dim))
    sender, receiver = Sender(trainer), Receiver(worker)
    take(receiver, sender.keyframe())
    trainer["w"][2, 8] += 1
    messages, ((destination, _),) = list(sender.step()), worker.parts["w"]
    before = destination.clone()
    for at in torch.ones(destination.shape).nonzero().tolist():
        destination.view(torch.int32)[tuple(at)] ^= 1 << sum(at) * 5 % 31
        damaged = destination.clone()
        with pytest.raises(ValueError, match=r"worker\['w'\] does not hold"):
            take(receiver, messages)
        assert destination.equal(damaged)
        destination.copy_(before)
    take(receiver, messages)
    worker.assert_holds(trainer)


@pytest.mark.parametrize("kind", ["step", "keyframe"])
def test_a_change_between_the_messages_of_a_step_is_never_called_complete(kind):
    trainer, sender, worker, receiver = in_step()
    change(trainer)
    messages = list(sender.step())
    *first, last = messages if kind == "step" else sender.keyframe()
    assert not any(map(receiver.apply_, first))
    worker["a"][1, 1] += 1
    if kind == "step":
        with pytest.raises(ValueError, match=r"worker\['a'\] does not hold"):
            receiver.apply_(last)
    else:
        assert not receiver.apply_(last)
    assert receiver.step is None
    feed(receiver, sender.keyframe())
    assert_holds(worker, trainer)


@pytest.mark.parametrize(
    ("answer", "error", "text"),
    [
        (lambda x: None, ValueError, "only the trainer has 'w'"),
        (lambda x: x, TypeError, r"a list of \(destination, box\)"),
        (lambda x: (x, (ALL, ALL)), TypeError, r"a list of \(destination, box\)"),
        (lambda x: [(x, ALL)], TypeError, "must be a tuple of slices"),
        (lambda x: [(x[0], (0, ALL))], TypeError, "must be a tuple of slices"),
        (lambda x: [(x, (ALL,))], ValueError, "for each dim of"),
        (lambda x: [(x[::2], (slice(0, 4, 2), ALL))], ValueError, "without a step"),
        (lambda x: [(x, (slice(2), ALL))], ValueError, r"\[0:2, 0:6\] must be .* \(2, 6\)"),
        (lambda x: [(x.view(torch.int32), (ALL, ALL))], ValueError, "but is int32"),
        (lambda x: [(x.clone(), (ALL, ALL))], ValueError, "a new copy each time"),
        (lambda x: [(x[:2], (slice(a, a + 2), ALL)) for a in (0, 2)], ValueError, "overlap"),
        (lambda x: [(x[:1].expand(4, 6), (ALL, ALL))], ValueError, "share memory"),
        (lambda x: [("x", (ALL, ALL))], TypeError, "must be a tensor"),
    ],
)
def test_a_wrong_layout_is_refused(answer, error, text):
    weight = torch.zeros(4, 6)
    with pytest.raises(error, match=text):
        Receiver(lambda *_: answer(weight)).apply_(next(Sender({"w": weight + 1}).keyframe()))
    assert not weight.any()


@pytest.mark.parametrize("as_layout", [False, True])
def test_names_that_only_one_side_has(as_layout):
    trainer, worker = weights(), weights(seed=1)
    worker["own"] = worker.pop("b")
    kept = worker["own"].clone()

    def layout(name, shape):
        return [(worker[name], (ALL,) * len(shape))]

    sender = Sender(trainer, bucket_bytes=BUCKET)
    receiver = Receiver(layout if as_layout else worker, strict=False)
    for make in sender.keyframe, sender.step:
        change(trainer)
        feed(receiver, make())
    assert receiver.skipped == (["b"] if as_layout else ["b", "own"])
    assert_holds(worker, {key: trainer[key] for key in "acd"} | {"own": kept})


def test_staging_writes_nothing_until_the_commit(device):
    trainer, sender, worker, receiver = in_step(device)
    assert not receiver.commit()
    for step in 1, 2:
        trainer.update(state_at(step, device))
        staged(receiver, sender.step())
    trainer.update(state_at(3, device))
    first, *rest = sender.step()
    assert not receiver.stage(first)
    assert receiver.step == 0
    assert_holds(worker, state_at(0))
    assert (receiver.commit(), receiver.commit(), receiver.step) == (True, False, 2)
    assert_holds(worker, state_at(2))
    committed(receiver, rest)
    assert_holds(worker, state_at(3))


def test_a_rank_that_runs_ahead_waits_in_the_stage():
    trainer, worker = state_at(0), state_at(0)
    senders, receiver = lockstep(stages(trainer, 2), bucket_bytes=BUCKET), Receiver(worker)
    steps = []
    for step in 1, 2:
        for name, x in state_at(step).items():
            trainer[name].copy_(x)
        steps.append([list(sender.step()) for sender in senders])
    assert not any(map(receiver.stage, steps[0][0] + steps[1][0]))
    for step in 1, 2:
        committed(receiver, steps[step - 1][1])
        assert_holds(worker, state_at(step))


@pytest.mark.parametrize(
    "spoil", [torch.Tensor.zero_, torch.Tensor.normal_], ids=["wipe", "reload"]
)
@pytest.mark.parametrize("steps", [1, 2])
def test_a_commit_over_spoilt_weights_writes_nothing(device, spoil, steps):
    trainer, sender, worker, receiver = in_step(device)
    for step in range(steps):
        trainer["a"][0] += 1
        trainer["d"][0, 0] += step == steps - 1
        staged(receiver, sender.step())
    spoil(worker["d"])
    before = snapshot(worker)
    with pytest.raises(ValueError, match=r"worker\['d'\] does not hold"):
        receiver.commit()
    assert_holds(worker, before)
    committed(receiver, sender.keyframe())
    assert_holds(worker, trainer)


def test_weights_may_move_between_stage_and_commit(device):
    trainer, sender, worker, receiver = in_step(device)
    change(trainer)
    staged(receiver, sender.step())
    worker.update(b=worker["b"].t().contiguous().t(), c=worker["c"].to("cpu", copy=True))
    assert receiver.commit()
    assert_holds(worker, trainer)
    staged(receiver, sender.step())
    worker["c"] = worker["c"].double()
    with pytest.raises(ValueError, match="but is float64"):
        receiver.commit()


@ways
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 8])
def test_a_worker_that_holds_a_step_needs_no_keyframe(take, dim, ranks):
    trainer = state_at(0)
    sender = Sender(trainer, bucket_bytes=BUCKET)
    trainer.update(state_at(1))
    earlier = list(sender.step(10))
    trainer.update(state_at(2))
    messages = list(sender.step())
    boxes = chunk_of(ranks // 2, ranks, dim)
    receiver = Receiver(worker := Sharded(state_at(1), boxes), step=10)
    assert receiver.step == 10
    with pytest.raises(OutOfStep, match="repeated"):
        take(receiver, earlier)
    take(receiver, messages)
    worker.assert_holds(trainer)

    with pytest.raises(OutOfStep, match="no keyframe"):
        take(Receiver(Sharded(state_at(1), boxes), step=9), messages)
    worker = Sharded(state_at(1), boxes)
    worker.parts["b"][0][0][:2, -1] += 1  # The step overwrites at most one of these.
    with pytest.raises(OutOfStep, match=r"worker\['b'\] is not what the Sender began with"):
        take(Receiver(worker, step=10), messages)


def test_a_padded_vocabulary_can_be_checked():
    trainer = {"w": torch.zeros(50257, 2)}
    messages = list(Sender(trainer).step())
    for rank in range(8):
        box = slice(rank * 6288, (rank + 1) * 6288), ALL
        feed(Receiver(Sharded(trainer, lambda *_, box=box: [box]), step=0), messages)


@ways
def test_a_part_that_is_no_band_needs_a_keyframe_only_once(take):
    trainer = {"w": torch.randn(100, 100)}
    worker = Sharded(trainer, lambda *_: [(slice(3, 41), slice(7, 9))])
    sender, receiver = Sender(trainer), Receiver(worker, step=0)
    with pytest.raises(OutOfStep, match=r"no sum by which to check worker\['w'\]\[3:41, 7:9\]"):
        take(receiver, sender.step())
    take(receiver, sender.keyframe())
    resumed = Sender(trainer, step=1)
    change(trainer)
    take(receiver, resumed.step())
    worker.assert_holds(trainer)

    trainer["w"][99, 99] += 1  # The worker does not hold this, but it is another checkpoint.
    with pytest.raises(OutOfStep, match="send a keyframe"):
        take(receiver, Sender(trainer, step=2).step())


def test_a_resumed_run_waits_for_the_commit_of_the_last():
    trainer, sender, worker, receiver = in_step()
    change(trainer)
    staged(receiver, sender.step())
    resumed = Sender(trainer, step=1)
    change(trainer)
    messages = list(resumed.step())
    with pytest.raises(ValueError, match=r"call commit\(\) first"):
        staged(receiver, messages)
    assert receiver.commit()
    committed(receiver, messages)
    assert_holds(worker, trainer)


@ways
def test_a_worker_built_in_inference_mode(device, take):
    trainer = Tiny().to(device)
    with torch.inference_mode():
        worker = Tiny(1).to(device)
    sender, receiver = Sender(trainer, bucket_bytes=BUCKET), Receiver(worker)
    for make in sender.keyframe, sender.step:
        trainer.scale += 1
        take(receiver, make())
    assert_holds(worker, trainer)


@ways
def test_a_mirror(device, take):
    trainer, mirror = Tiny(), Mirror(device)
    sender = Sender(trainer, torch.bfloat16, bucket_bytes=BUCKET)
    with pytest.raises(OutOfStep, match="no keyframe"):
        take(mirror, list(sender.step()))
    with pytest.raises(RuntimeError, match="holds no whole step"):
        mirror.state_dict()
    take(mirror, sender.keyframe())
    trainer.scale += 1
    take(mirror, sender.step())
    assert_holds(state := mirror.state_dict(), trainer, torch.bfloat16)
    assert state["head.weight"].data_ptr() == state["embedding.weight"].data_ptr()
    assert {x.device for x in state.values()} == {device}
    for other in snapshot(trainer, torch.bfloat16), weights():  # Untied, and then another model.
        next(iter(other.values())).add_(1)
        take(mirror, Sender(other).keyframe())
        assert_holds(mirror.state_dict(), other)


def test_a_mirror_shows_no_mix_of_two_steps():
    sender, mirror = Sender(weights(), bucket_bytes=BUCKET), Mirror()
    feed(mirror, sender.keyframe())
    mirror.apply_(next(sender.step()))
    with pytest.raises(RuntimeError, match="holds no whole step"):
        mirror.state_dict()
    with pytest.raises(ValueError, match="device must be the CPU or a CUDA device"):
        Mirror("meta")
