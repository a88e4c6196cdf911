"""Messages that are lost or repeated, steps that are broken off, and how workers recover."""

import contextlib
import pickle

import pytest
import torch
from syncing import BUCKET, assert_holds, change, feed, in_step, snapshot, weights
from torch.utils._python_dispatch import TorchDispatchMode

from rle.sync import OutOfStep, Receiver, Sender


@contextlib.contextmanager
def out_of_step(worker, word):
    before = snapshot(worker)
    with pytest.raises(OutOfStep, match=word) as caught:
        yield
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.repeated == ("repeated" in str(error)) != ("missed" in str(error))
    assert_holds(worker, before)


@pytest.mark.parametrize("kind", ["step", "keyframe"])
def test_only_the_next_message_is_taken(device, kind):
    trainer, sender, worker, receiver = in_step(device)
    change(trainer)
    messages = list(sender.step())
    messages = messages if kind == "step" else list(sender.keyframe())
    assert len(messages) > 3
    for at, message in enumerate(messages):
        # The first message of a keyframe begins it anew.
        for early in messages[kind == "keyframe" : at]:
            with out_of_step(worker, "repeated"):
                receiver.apply_(early)
        for late in messages[at + 1 :]:
            with out_of_step(worker, "missed"):
                receiver.apply_(late)
        assert receiver.apply_(message) == (message is messages[-1])
        assert receiver.step == (1 if message is messages[-1] else None)
    assert_holds(worker, trainer)


def test_a_missed_step_is_noticed_though_nothing_changed():
    _, sender, worker, receiver = in_step(bucket_bytes=2**20)
    (first,), (second,) = sender.step(), sender.step()
    with out_of_step(worker, "missed: got message 1 of 1 of step 2, but .* keyframe of step 0"):
        receiver.apply_(second)
    assert receiver.apply_(first)
    with out_of_step(worker, "repeated"):
        receiver.apply_(first)


def test_a_worker_with_the_first_weights_needs_no_keyframe():
    trainer, worker, other = weights(), weights(), weights(seed=1)
    sender = Sender(trainer, bucket_bytes=BUCKET)
    change(trainer)
    messages = list(sender.step())
    feed(Receiver(worker), messages)
    assert_holds(worker, trainer)
    with out_of_step(other, r"missed.*worker\['a'\] is not what the Sender began with"):
        Receiver(other).apply_(messages[0])
    with out_of_step(worker, "missed.*no keyframe"):
        Receiver(worker).apply_(next(sender.step()))


def test_weights_changed_by_something_else(device):
    trainer, sender, worker, receiver = in_step(device, 2**20)
    worker["c"][29] += 1
    change(trainer)
    before = snapshot(worker)
    with pytest.raises(ValueError, match=r"worker\['c'\] does not hold.*something else") as caught:
        feed(receiver, sender.step())
    assert caught.type is ValueError
    assert_holds(worker, before)
    feed(receiver, sender.keyframe())
    assert_holds(worker, trainer)


def test_a_keyframe_holds_the_last_step_and_disturbs_nobody():
    trainer, sender, worker, receiver = in_step()
    change(trainer)
    feed(receiver, sender.step())
    sent = snapshot(trainer)
    change(trainer)
    feed(late := Receiver(other := weights(seed=2)), sender.keyframe())
    assert_holds(other, sent)
    worker["d"][0] = 0  # A keyframe repairs this too.
    feed(receiver, sender.keyframe())
    assert not receiver.apply_(next(sender.keyframe()))  # Nor does a part of one matter.
    assert receiver.step == 1
    assert_holds(worker, sent)
    messages = list(sender.step())
    for each, state in (receiver, worker), (late, other):
        feed(each, messages)
        assert_holds(state, trainer)


@pytest.mark.parametrize("applied", [0, 2])
def test_a_keyframe_rescues_a_worker_that_is_behind_or_midway(applied):
    trainer, sender, worker, receiver = in_step()
    old_keyframe = list(sender.keyframe())
    change(trainer)
    messages = list(sender.step())
    for message in messages[:applied]:
        receiver.apply_(message)
    receiver.apply_(next(sender.keyframe()))
    change(trainer)
    with out_of_step(worker, "missed"):  # The rest of that keyframe.
        receiver.apply_(next(iter(list(sender.step()))))
    feed(receiver, sender.keyframe())
    assert_holds(worker, trainer)
    for stale in old_keyframe[0], messages[-1]:
        with out_of_step(worker, "repeated"):
            receiver.apply_(stale)


def test_a_restarted_sender_with_other_weights_begins_with_a_keyframe():
    torch.manual_seed(0)
    trainer, old, worker, receiver = in_step()
    change(trainer)
    torch.manual_seed(0)
    sender = Sender(trainer, bucket_bytes=2 * BUCKET)
    with out_of_step(worker, "missed.*is not what the Sender began with"):
        receiver.apply_(next(sender.step()))
    with out_of_step(worker, "missed.*no keyframe from this Sender"):
        receiver.apply_(list(sender.step())[-1])
    feed(receiver, sender.keyframe())
    assert_holds(worker, trainer)
    with out_of_step(worker, "repeated.*made before the one that the worker follows"):
        receiver.apply_(next(old.step()))


def test_the_next_step_makes_up_for_an_abandoned_one():
    trainer, sender, worker, receiver = in_step()
    change(trainer)
    abandoned = sender.step()
    assert not receiver.apply_(next(abandoned))
    change(trainer)
    messages = sender.step()
    assert not receiver.apply_(next(messages))
    with pytest.raises(RuntimeError, match="step 1 cannot go on, since step 2 has begun"):
        next(abandoned)
    feed(receiver, messages)
    assert receiver.step == 2
    assert_holds(worker, trainer)
    for _ in range(2):
        change(trainer)
        messages = sender.step()  # The first is never begun.
    feed(receiver, messages)
    assert receiver.step == 4
    assert_holds(worker, trainer)


def test_a_step_ends_a_keyframe_that_is_under_way():
    _, sender, _, receiver = in_step()
    next(keyframe := sender.keyframe())
    feed(receiver, sender.step())
    with pytest.raises(RuntimeError, match="the keyframe of step 0 cannot go on"):
        next(keyframe)


@pytest.mark.parametrize("resumes", [False, True])
def test_a_keyframe_in_the_middle_of_a_step_is_whole(resumes):
    trainer, sender, worker, receiver = in_step()
    change(trainer)
    messages = sender.step()
    receiver.apply_(next(messages))
    feed(late := Receiver(other := weights(seed=2)), sender.keyframe())
    assert_holds(other, trainer)
    if resumes:
        feed(receiver, rest := list(messages))
        assert_holds(worker, trainer)
        assert not any(late.apply_(message) for message in rest)
    change(trainer)
    messages = list(sender.step())
    feed(late, messages)
    assert [receiver.apply_(message) for message in messages][-1]
    assert_holds(worker, trainer)
    assert_holds(other, trainer)


class CtrlC(TorchDispatchMode):
    """Lands just before or just after one operator, counted from 0."""

    def __init__(self, moment):
        super().__init__()
        self.moments = iter(range(moment, -(10**6), -1))

    def tick(self):
        if next(self.moments) == 0:
            raise KeyboardInterrupt

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.tick()
        result = operator(*args, **(kwargs or {}))
        self.tick()
        return result


def is_interrupted(moment, call, *arguments):
    try:
        with CtrlC(moment):
            call(*arguments)
    except KeyboardInterrupt:
        return True
    return False


@pytest.mark.parametrize("kind", ["step", "keyframe"])
def test_an_interrupted_worker_has_all_of_a_message_or_none(kind):
    trainer = weights()
    sender = Sender(trainer)
    (keyframe,) = sender.keyframe()
    change(trainer)
    (message,) = sender.step()
    (message,) = [message] if kind == "step" else sender.keyframe()
    outcomes = set()
    for moment in range(1000):
        receiver = Receiver(worker := weights(seed=1))
        receiver.apply_(keyframe)
        version = worker["a"]._version
        if not is_interrupted(moment, receiver.apply_, message):
            break
        outcomes.add(receiver.step)
        assert_holds(worker, trainer if receiver.step else weights())
        assert (worker["a"]._version > version) == (receiver.step == 1)
        if receiver.step and kind == "step":
            with out_of_step(worker, "repeated"):
                receiver.apply_(message)
        else:
            assert receiver.apply_(message)
    assert outcomes == {0, 1}


def test_an_interrupted_sender_loses_nothing():
    lengths = set()
    for moment in range(1000):
        trainer = {**weights(), "n": torch.arange(4)}
        worker = snapshot(trainer, torch.bfloat16)
        sender = Sender(trainer, torch.bfloat16)
        change(trainer)
        if not is_interrupted(moment, lambda each: next(each.step()), sender):
            break
        receiver = Receiver(worker)
        if moment % 2:
            feed(receiver, sender.keyframe())
            assert_holds(worker, trainer, torch.bfloat16)
        change(trainer)
        lengths.add(len(done := [receiver.apply_(message) for message in sender.step()]))
        assert done[-1]
        assert_holds(worker, trainer, torch.bfloat16)
    assert lengths == {1, 2}  # Before the delta was made, and after.


def test_an_interrupted_commit_has_all_of_its_steps_or_none():
    trainer = weights()
    sender = Sender(trainer, bucket_bytes=BUCKET)
    keyframe, messages = list(sender.keyframe()), []
    for _ in range(2):
        change(trainer)
        messages += sender.step()
    outcomes = set()
    for moment in range(1000):
        feed(receiver := Receiver(worker := weights(seed=1)), keyframe)
        assert sum(map(receiver.stage, messages)) == 2
        if not is_interrupted(moment, receiver.commit):
            break
        outcomes.add(receiver.step)
        assert_holds(worker, trainer if receiver.step else weights())
        assert (receiver.step == 0) == receiver.commit()
        assert_holds(worker, trainer)
    assert outcomes == {0, 2}
