"""A patch that is stopped at any point has changed everything or nothing."""

import contextlib
import functools
import io
import itertools
import sys

import pytest
import torch
from interrupts import interrupt_every_function
from limits import run_limited
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from wrappers import Traceable, Wrapper, quantized

import rle


class Layer(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.weight = nn.Parameter(torch.full((2,), float(number)))
        self.notes = {"number": number}

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, notes):
        self.notes.clear()  # So that being stopped here matters.
        self.notes.update(notes)


def module_at(number):
    return nn.Sequential(Layer(number), Layer(number))


def dict_at(number):
    return {
        "steps": number,
        "w": torch.full((2,), number),
        "lazy": torch.full((2,), number * 1j).conj(),
        "quantized": quantized([number], float(number)),
        "file": io.BytesIO(bytes(number)),
    }


def state_of(target):
    return target.state_dict() if isinstance(target, nn.Module) else target


def text_of(target):
    entries = state_of(target).values()
    return repr([each.getvalue() if isinstance(each, io.BytesIO) else each for each in entries])


def outcomes(make, stop_at, error):
    """Stops a patch at each point in turn, and tells for each whether it was applied."""
    delta = rle.diff_state_dict(state_of(make(2)), state_of(make(1)))
    none, everything = text_of(make(1)), text_of(make(2))
    applied = []
    for point in itertools.count():
        target = make(1)
        try:
            with stop_at(point):
                rle.patch_state_dict_(target, delta)
        except error:
            applied.append([none, everything].index(text_of(target)) == 1)
        else:
            assert text_of(target) == everything
            return applied


class InterruptAt:
    """Raises at a line of the patch, or at any bytecode once it has begun to change things."""

    def __init__(self, point):
        self.left = point

    def trace(self, frame, event, _):
        name = frame.f_code.co_name
        frame.f_trace_opcodes = name in ("carry_out", "commit")
        file = frame.f_code.co_filename
        if not file.endswith(("_patch.py", "_commit.py")) and name != "set_extra_state":
            return None
        self.left -= 1
        if self.left < 0:
            raise KeyboardInterrupt  # This also ends the tracing.
        return self.trace

    def __enter__(self):
        self.before = sys.gettrace()
        sys.settrace(self.trace)

    def __exit__(self, *_):
        sys.settrace(self.before)


class OutOfMemoryAt(TorchDispatchMode):
    def __init__(self, point):
        super().__init__()
        self.calls = itertools.count(-point)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "rle" and next(self.calls) == 0:
            raise torch.OutOfMemoryError
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("make", [module_at, dict_at])
def test_an_interrupt_at_any_moment(make):
    applied = outcomes(make, InterruptAt, KeyboardInterrupt)
    assert applied == sorted(applied)
    assert applied.count(False) > 100
    assert applied.count(True) > 10


def wrapped_at(number):
    return {kind.__name__: kind(torch.full((2,), number)) for kind in (Wrapper, Traceable)}


@pytest.mark.parametrize("make", [module_at, dict_at, wrapped_at])
def test_no_finalizer_swallows_an_interrupt(make):
    delta = rle.diff_state_dict(state_of(make(2)), state_of(make(1)))

    def prepare():
        return functools.partial(rle.patch_state_dict_, make(1), delta)

    found = {text_of(call.args[0]) for call in interrupt_every_function(prepare)}
    assert text_of(make(1)) in found <= {text_of(make(1)), text_of(make(2))}


@pytest.mark.parametrize("make", [lambda: nn.Linear(2, 2), lambda: wrapped_at(1)])
def test_no_finalizer_swallows_an_interrupt_of_a_receiver(make):
    message = next(rle.sync.Sender(make()).keyframe())

    def prepare():
        return functools.partial(rle.sync.Receiver(make()).apply_, message)

    assert len(list(interrupt_every_function(prepare))) > 50


@pytest.mark.parametrize("make", [module_at, dict_at])
def test_memory_runs_out_in_any_operator(make):
    applied = outcomes(make, OutOfMemoryAt, torch.OutOfMemoryError)
    assert len(applied) > 2
    assert not any(applied)


@pytest.mark.parametrize(
    "errors",
    # They are raised from last to first, and an interrupt goes before an error.
    [[ValueError], [KeyboardInterrupt] * 3, [KeyboardInterrupt, ValueError]],
)
def test_a_module_that_refuses_or_is_interrupted_again_and_again(errors):
    left = errors.copy()

    class Failing(Layer):
        def set_extra_state(self, notes):
            self.notes.clear()
            if left:
                raise left.pop()
            self.notes.update(notes)

    model = nn.Sequential(Layer(1), Failing(1))
    delta = rle.diff_state_dict(module_at(2).state_dict(), model.state_dict())
    with pytest.raises(errors[0]):
        rle.patch_state_dict_(model, delta)
    assert text_of(model) == text_of(module_at(1))
    assert text_of(rle.patch_state_dict_(model, delta)) == text_of(module_at(2))


def test_the_operator_reads_every_blob_before_it_writes(device):
    olds = [torch.zeros(500, device=device) for _ in range(2)]
    blob = rle.diff_state_dict({"w": olds[0] + 1}, {"w": olds[0]})["w"]
    applied = torch.tensor(False)
    blobs = [blob, blob[:-8]]
    with pytest.raises(ValueError, match=r"at item 1: .*cut short"):
        torch.ops.rle._patch(olds, blobs, torch.ops.rle._blob_heads(blobs), False, applied)
    assert not applied
    assert not olds[0].any()


def test_the_operator_stays_in_bounds_on_an_unchecked_blob(device):
    for new in (torch.arange(9000) % 2, torch.arange(9000) % 40 == 0):
        memory = torch.zeros(20_000, dtype=torch.int16, device=device)
        old = memory[:9000]
        (blob,) = torch.ops.rle._diff([new.short().to(device)], [old], 0)
        heads = torch.ops.rle._blob_heads([blob])
        blob[64:] = 0xFE
        with contextlib.suppress(ValueError):
            torch.ops.rle._patch([old], [blob], heads, False, torch.tensor(False))
        assert not memory[9000:].any()


def test_the_operator_takes_all_its_scratch_before_it_writes():
    # The second needs a buffer for its strides. Under a limit, that allocation is the one to fail.
    program = """
olds = [torch.zeros(1000), torch.zeros(1024, 1024).t()]
blobs = torch.ops.rle._diff([torch.rand(old.shape).round() for old in olds], olds, 0)
heads, applied = torch.ops.rle._blob_heads(blobs), torch.tensor(False)
try:
    with within(256 << 10):
        torch.ops.rle._patch(olds, blobs, heads, False, applied)
except torch.OutOfMemoryError:
    print(bool(applied), bool(olds[0].any()))
"""
    assert run_limited(program) == ["False False"]
