"""Several ranks and several runs, with the stages of a pipeline in threads."""

import contextlib
import random

import pytest
import torch
from syncing import (
    BUCKET,
    Sharded,
    assert_holds,
    change,
    chunk_of,
    feed,
    in_step,
    lockstep,
    snapshot,
    stages,
    weights,
)

from rle.sync import OutOfStep, Receiver, Sender


def from_all(senders, kind):
    return [message for sender in senders for message in getattr(sender, kind)()]


@pytest.mark.parametrize("has_seen_it", [False, True])
def test_a_dead_trainers_keyframe_rolls_no_worker_back(has_seen_it):
    dead = list(Sender(weights(seed=2), bucket_bytes=BUCKET, step=50).keyframe())
    trainer, receiver = weights(), Receiver(worker := weights(seed=1))
    if has_seen_it:
        feed(receiver, dead)
    feed(receiver, Sender(trainer).keyframe())
    for message in dead:
        with pytest.raises(OutOfStep) as caught:
            receiver.apply_(message)
        assert caught.value.repeated
    assert receiver.step == 0
    assert_holds(worker, trainer)


@pytest.mark.parametrize("newer_first", [False, True])
@pytest.mark.parametrize("method", ["apply_", "stage"])
def test_the_ranks_of_two_runs_make_no_step(newer_first, method):
    old, new = (lockstep(stages(weights(seed=seed), 2)) for seed in (2, 0))
    receiver = Receiver(worker := weights(seed=1))
    messages = [*old[0].keyframe(), *new[1].keyframe()]
    for message in reversed(messages) if newer_first else messages:
        with contextlib.suppress(OutOfStep):
            assert not getattr(receiver, method)(message)
    assert (receiver.commit(), receiver.step) == (False, None)
    feed(receiver, new[0].keyframe())
    assert_holds(worker, weights())


def test_a_keyframe_of_one_rank_completes_no_step_over_a_wiped_worker():
    trainer, worker = weights(), weights(seed=1)
    senders, receiver = lockstep(stages(trainer, 2)), Receiver(worker)
    feed(receiver, from_all(senders, "keyframe"))
    change(trainer)
    _, delta = from_all(senders, "step")
    receiver.apply_(delta)
    for x in worker.values():
        x.data.zero_()
    feed(receiver, from_all(senders, "keyframe"))
    assert_holds(worker, trainer)


def test_stages_that_share_entries():
    state = weights()
    first, last = {"a": state["a"], "b": state["b"]}, {"a": (a := state["a"].clone()), "head": a}
    worker = {"a": (tied := torch.zeros(5, 8)), "head": tied, "b": torch.zeros(20, 7)}
    senders, receiver = lockstep([first, last]), Receiver(worker)
    for kind in "keyframe", "step":
        change(first | {"copy": a})
        feed(receiver, from_all(senders, kind))
        assert_holds(worker, last | first)
    a += 1
    with pytest.raises(ValueError, match="are tied, but the trainer sends them different values"):
        feed(receiver, from_all(senders, "step"))
    with pytest.raises(ValueError, match="give 'a' different dtypes or shapes"):
        lockstep([first, {"a": torch.zeros(3)}])


def test_a_resumed_trainer_may_have_other_ranks():
    trainer, _, worker, receiver = in_step()
    for step, ranks in enumerate([3, 2, 2]):
        senders = lockstep(stages(trainer, ranks), step=step)
        change(trainer)
        feed(receiver, from_all(senders, "step"))
        assert_holds(worker, trainer)


class World:
    """Trainers that are restarted, a channel that misbehaves, and a worker that must stay right."""

    def __init__(self, seed):
        self.rng, self.completed = random.Random(seed), 0
        self.trainer, self.log, self.states = weights(), [], {}
        self.number = 0
        self.restart_trainer()
        self.restart_worker()

    def restart_trainer(self):
        rng = self.rng
        if self.states and rng.random() < 0.3:  # From an earlier checkpoint.
            self.number = rng.choice(list(self.states))
            self.trainer = snapshot(rng.choice(self.states[self.number]))
        options = {"step": self.number, "bucket_bytes": rng.choice([BUCKET, 2**20])}
        self.senders = lockstep(stages(self.trainer, rng.randint(1, 3)), **options)
        self.states.setdefault(self.number, []).append(snapshot(self.trainer))

    def restart_worker(self):
        rng, ranks = self.rng, self.rng.randint(1, 3)
        boxes = chunk_of(rng.randrange(ranks), ranks, rng.randrange(2))
        self.worker = Sharded(rng.choice([self.trainer, weights(seed=1)]), boxes)
        self.receiver = Receiver(self.worker, step=rng.choice([None, self.number]))

    def check(self):
        self.completed += 1
        for state in self.states[self.receiver.step]:
            with contextlib.suppress(AssertionError):
                return self.worker.assert_holds(state)
        raise AssertionError(f"the worker does not hold step {self.receiver.step}")

    def deliver(self, message, stages_it):
        with contextlib.suppress(ValueError):
            if stages_it:
                self.receiver.stage(message)
                done = self.rng.random() < 0.5 and self.receiver.commit()
            else:
                done = self.receiver.apply_(message)
            if done:
                self.check()

    def send(self, queues):
        rng, stages_it = self.rng, self.rng.random() < 0.5
        while queues := [queue for queue in queues if queue]:
            queue = rng.choice(queues)
            self.log.append(
                message := queue.pop(rng.randrange(len(queue)) if rng.random() < 0.02 else 0)
            )
            damaged = message.clone()
            damaged[rng.randrange(len(message))] ^= 1 << rng.randrange(8)
            fates = [message], [], [message, rng.choice(self.log)], [damaged, message], [damaged]
            for each in rng.choices(fates, [60, 1, 6, 3, 1])[0]:
                self.deliver(each, stages_it != (rng.random() < 0.05))
        with contextlib.suppress(ValueError):
            if rng.random() < 0.7 and self.receiver.commit():
                self.check()

    def step(self):
        for x in self.trainer.values():
            x.view(-1)[self.rng.randrange(4) :: self.rng.choice([1, 4, 50])] += 1
        self.number += self.rng.randint(1, 2)
        self.states.setdefault(self.number, []).append(snapshot(self.trainer))
        steps = [sender.step(self.number) for sender in self.senders]
        self.send([list(each) for each in steps if self.rng.random() < 0.95])

    def keyframe(self):
        self.send([list(each.keyframe()) for each in self.senders if self.rng.random() < 0.9])


@pytest.mark.parametrize("seed", range(8))
def test_true_always_means_the_weights_of_that_step(seed):
    world = World(seed)
    events = world.step, world.keyframe, world.restart_trainer, world.restart_worker
    for event in world.rng.choices(events, [10, 5, 2, 1], k=80):
        event()
    assert world.completed > 10
    world.restart_trainer()  # Whatever has happened, a keyframe mends it.
    feed(world.receiver, from_all(world.senders, "keyframe"))
    world.worker.assert_holds(world.trainer)
