"""What `step()` reads, and when."""

import copy
import pickle
import threading
import weakref
from collections.abc import Mapping

import pytest
import torch
from syncing import BUCKET, Tiny, assert_holds, change, feed, in_step, snapshot, train, weights

from rle.sync import Mirror, Receiver, Sender, describe


def test_a_fused_optimizer_steps_between_two_messages():
    trainer, worker = Tiny(), Tiny(1)
    optimizer = torch.optim.AdamW(trainer.parameters(), lr=0.1, fused=True)
    sender, receiver = Sender(trainer, bucket_bytes=BUCKET), Receiver(worker)
    for make in sender.keyframe, sender.step, sender.step:
        wanted = snapshot(trainer)
        for message in make():
            done = receiver.apply_(message)
            train(trainer, optimizer, 0)
        assert done
        assert_holds(worker, wanted)


def test_an_adapter_that_is_merged_only_during_the_call(device):
    trainer, sender, worker, receiver = in_step(device)
    unmerged = snapshot(trainer)
    change(trainer)
    merged, messages = snapshot(trainer), sender.step()
    trainer.update(unmerged)
    feed(mirror := Mirror(device), sender.keyframe())
    feed(receiver, messages)
    assert_holds(worker, merged)
    assert_holds(mirror.state_dict(), merged)


def test_steps_may_wait_to_be_sent():
    trainer, sender, worker, receiver = in_step()
    steps = []
    for _ in range(3):
        change(trainer)
        steps.append((sender.step(), snapshot(trainer)))
    for messages, wanted in steps:
        feed(receiver, messages)
        assert_holds(worker, wanted)


def test_the_first_keyframe_takes_a_checkpoint_that_was_loaded_later(device):
    trainer, worker = Tiny().to(device), Tiny(1).to(device)
    sender, receiver = Sender(trainer, bucket_bytes=BUCKET, step=7), Receiver(worker)
    sender.keyframe()  # Nothing of this one goes out.
    trainer.load_state_dict(checkpoint := Tiny(2).state_dict())
    feed(receiver, sender.keyframe())
    assert receiver.step == 7
    assert_holds(worker, checkpoint)
    trainer.load_state_dict(Tiny(3).state_dict())
    feed(receiver, sender.keyframe())  # Step 7 has gone out, and so must stay what it was.
    assert_holds(worker, checkpoint)
    feed(receiver, sender.step())
    assert_holds(worker, trainer)


def test_a_step_that_fails_has_never_happened():
    trainer, failures = weights(), []

    def entries():
        for name, x in trainer.items():
            if name == "d" and failures:
                raise failures.pop()
            yield name, x

    sender, receiver = Sender(entries, bucket_bytes=BUCKET), Receiver(worker := weights())
    change(trainer)
    feed(receiver, sender.step())
    sent = snapshot(trainer)
    for failure in torch.OutOfMemoryError(), KeyboardInterrupt():
        change(trainer)
        failures.append(failure)
        with pytest.raises(type(failure)):
            sender.step()
        feed(mirror := Mirror(), sender.keyframe())
        assert mirror.step == 1
        assert_holds(mirror.state_dict(), sent)
    feed(receiver, sender.step())
    assert receiver.step == 2
    assert_holds(worker, trainer)


def test_a_keyframe_after_two_abandoned_steps_is_of_the_last():
    trainer, sender, _, _ = in_step()
    for _ in range(2):
        change(trainer)
        next(sender.step())
    feed(mirror := Mirror(), sender.keyframe())
    assert mirror.step == 2
    assert_holds(mirror.state_dict(), trainer)


def test_no_step_is_refused_beside_a_thread_that_writes():
    trainer, stop = {"w": torch.zeros(300_000)}, threading.Event()

    def write():
        while not stop.is_set():
            trainer["w"][::7] += 1

    sender, receiver = Sender(trainer), Receiver(worker := snapshot(trainer))
    (thread := threading.Thread(target=write)).start()
    try:
        for _ in range(20):
            feed(receiver, sender.step())
    finally:
        stop.set()
        thread.join()
    feed(mirror := Mirror(), sender.keyframe())
    assert_holds(worker, mirror.state_dict())


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_neither_side_can_be_pickled(duplicate):
    for side in Sender(weights()), Receiver(weights()), Mirror():
        with pytest.raises(TypeError, match=r"cannot be pickled.*step="):
            duplicate(side)


def test_the_callers_own_numbers():
    trainer, worker = weights(), weights()
    sender, receiver = Sender(trainer, step=100), Receiver(worker, step=100)
    for number, wanted in (None, 101), (110, 110), (None, 111):
        change(trainer)
        feed(receiver, sender.step(number))
        assert receiver.step == wanted
    with pytest.raises(ValueError, match="step must be above the last, 111, but got 111"):
        sender.step(step=111)
    assert_holds(worker, trainer)


class Lazy(Mapping):
    def __init__(self, state, make):
        self.state, self.make = state, make

    def __getitem__(self, key):
        return self.make(self.state[key])

    def __iter__(self):
        return iter(self.state)

    def __len__(self):
        return len(self.state)


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("reuses", [False, True])
def test_what_a_lazy_trainer_makes_is_neither_kept_nor_taken_for_tied(device, as_function, reuses):
    state = {str(at): torch.full((20, 7), float(at), device=device) for at in range(9)}
    buffer, made = torch.empty(20, 7, device=device), []

    def doubled(x):
        assert reuses or sum(each() is not None for each in made) <= 2
        x = torch.mul(x, 2, out=buffer if reuses else None)
        made.append(weakref.ref(x))
        return x

    lazy = Lazy(state, doubled)
    sender, mirror = Sender(lazy.items if as_function else lazy, bucket_bytes=2000), Mirror(device)
    for make in sender.keyframe, sender.step:
        change(state)
        made.clear()
        feed(mirror, make())
        assert len(made) == len(state)
        assert_holds(mirror.state_dict(), {key: 2 * x for key, x in state.items()})


@pytest.mark.parametrize(
    ("names", "error", "text"),
    [
        ("ab", ValueError, "gave None in place of 'c'"),
        ("abcd", ValueError, "gave 'd' in place of None"),
        ("acb", ValueError, "the same order.*gave 'c' in place of 'b'"),
        ("aab", ValueError, "two entries named 'a'"),
    ],
)
def test_a_function_must_keep_its_names(names, error, text):
    state, order = weights(), list("abc")
    sender = Sender(lambda: ((name, state[name]) for name in order))
    order[:] = names
    with pytest.raises(error, match=text):
        sender.step()


def test_a_function_must_give_pairs():
    with pytest.raises(TypeError, match=r"pairs \(name, tensor\), but gave a Parameter"):
        Sender(Tiny().parameters)


@pytest.mark.parametrize(
    "dtype",
    [
        {"embedding.weight": torch.bfloat16, "scale": None, "calls": torch.int64},
        lambda name, x: torch.bfloat16 if name == "embedding.weight" and x.dim() == 2 else None,
    ],
    ids=["mapping", "function"],
)
def test_a_dtype_for_each_entry(device, dtype):
    trainer = Tiny().to(device)
    feed(mirror := Mirror(device), Sender(trainer, dtype).keyframe())
    cast = {"embedding.weight": trainer.embedding.weight.detach().bfloat16()}
    assert_holds(mirror.state_dict(), trainer.state_dict() | cast)
    with pytest.raises(TypeError, match=r"for trainer\['scale'\], but got torch.int8"):
        Sender(trainer, {"scale": torch.int8})


@pytest.mark.compiles
@pytest.mark.parametrize("side", ["trainer", "worker"])
def test_compiling_renames_nothing(side):
    plain = {"trainer": Tiny(), "worker": Tiny(1)}
    given = plain | {side: torch.compile(copy.copy(plain[side]), backend="eager")}
    given[side]._orig_mod._modules = dict(plain[side]._modules)
    given[side]._orig_mod.hidden = torch.compile(plain[side].hidden, backend="eager")
    messages = list(Sender(given["trainer"], bucket_bytes=BUCKET).keyframe())
    feed(Receiver(given["worker"]), messages)
    assert not any("_orig_mod" in key for message in messages for key in describe(message)["keys"])
    assert_holds(plain["worker"], plain["trainer"])


def test_offload(device):
    trainer, worker = weights(device), snapshot(weights(device, 1), torch.bfloat16)
    sender = Sender(trainer, torch.bfloat16, bucket_bytes=BUCKET, offload=True)
    receiver = Receiver(worker)
    for make in sender.keyframe, sender.step, sender.step:
        change(trainer)
        feed(receiver, messages := list(make()))
        assert {message.device for message in messages} == {device}
        assert_holds(worker, trainer, torch.bfloat16)


@pytest.mark.gpu_only
def test_offload_keeps_no_copy_on_the_gpu():
    trainer = {"w": torch.zeros(2**18, device="cuda")}
    before = torch.cuda.memory_allocated()
    sender = Sender(trainer, offload=True)
    list(sender.step())
    assert torch.cuda.memory_allocated() - before < trainer["w"].nbytes / 8
