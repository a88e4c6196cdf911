"""The launches, waits and memory of a message."""

import contextlib

import pytest
import torch
from limits import run_limited
from syncing import assert_holds, change, feed, snapshot
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rle.sync import Receiver, Sender

aten = torch.ops.aten


class TorchKernels(TorchDispatchMode):
    """Lists torch's own operators that would launch something, which the emulator cannot see."""

    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "aten" and not operator.is_view and "empty" not in str(operator):
            self.found.append(operator)
        return operator(*args, **(kwargs or {}))


class Fetches(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function is torch.Tensor.cpu or bool((kwargs or {}).get("force"))
        return function(*args, **(kwargs or {}))


def layers(count, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    state = {f"{at}.w": torch.randn(100, 50 + at, generator=generator) for at in range(count)}
    state |= {f"{at}.n": torch.arange(9) for at in range(count)}
    return {key: x.to(device) for key, x in state.items()}


@pytest.mark.parametrize(("kind", "sender_waits"), [("step", 4), ("keyframe", 1)])
def test_waits_uploads_and_launches_do_not_grow_with_the_entries(device_work, kind, sender_waits):
    def cost(waits, call, *arguments):
        with device_work() as work, TorchKernels(kernels := []), Fetches() as fetches:
            result = call(*arguments)
        assert work.waits + fetches.count == waits
        assert work.uploads <= 8
        return result, (work.launches, kernels)

    costs = []
    for count in 3, 40:
        trainer = layers(count)
        sender = Sender(trainer, torch.bfloat16)
        receiver = Receiver(snapshot(trainer, torch.bfloat16))
        feed(receiver, sender.keyframe())
        change(trainer)
        (message,), sending = cost(sender_waits, lambda make: list(make()), getattr(sender, kind))
        costs.append((sending, cost(3 if kind == "step" else 4, receiver.apply_, message)[1]))
    assert costs[0] == costs[1]


@pytest.mark.gpu_only
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_torch_itself_never_waits():
    @contextlib.contextmanager
    def waits(mode):
        torch.cuda.set_sync_debug_mode(mode)
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    trainer = layers(9, "cuda")
    worker = snapshot(trainer, torch.bfloat16)
    sender, receiver = Sender(trainer, torch.bfloat16), Receiver(worker)
    feed(receiver, sender.keyframe())
    change(trainer)
    with waits("error"):
        feed(receiver, sender.step())
    assert_holds(worker, trainer, torch.bfloat16)


@pytest.mark.large
def test_memory_stays_near_one_bucket():
    program = """
bucket = 2**23
trainer = {"big": torch.randn(2**12, 2**12), **{str(at): torch.randn(2**20) for at in range(16)}}
worker = {key: torch.zeros_like(x, dtype=torch.bfloat16) for key, x in trainer.items()}
receiver = rle.sync.Receiver(worker)
with within(8 * bucket + bucket // 4):
    sender = rle.sync.Sender(trainer, torch.bfloat16, bucket_bytes=bucket)
for messages, room in (sender.keyframe, 2 * bucket), (sender.step, 3 * bucket // 2):
    with within(room):
        print(sum(map(receiver.apply_, messages())))
    print(all(worker[key].equal(x.bfloat16()) for key, x in trainer.items()))
    for x in trainer.values():
        x.view(-1)[::100] += 1
with within(bucket // 2):
    try:
        next(sender.step())
    except torch.OutOfMemoryError:
        print("out of memory")
print(sum(map(receiver.apply_, sender.step())))
"""
    assert run_limited(program) == ["1", "True", "1", "True", "out of memory", "1"]
