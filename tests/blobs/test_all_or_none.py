"""A patch that is stopped at any point has changed everything or nothing."""

import io
import itertools
import sys

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from wrappers import quantized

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
        frame.f_trace_opcodes = name == "carry_out"
        if not frame.f_code.co_filename.endswith("_patch.py") and name != "set_extra_state":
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


@pytest.mark.parametrize("make", [module_at, dict_at])
def test_memory_runs_out_in_any_operator(make):
    applied = outcomes(make, OutOfMemoryAt, torch.OutOfMemoryError)
    assert len(applied) > 2
    assert not any(applied)


@pytest.mark.parametrize("errors", [[ValueError], [KeyboardInterrupt] * 3])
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
    with pytest.raises(ValueError, match="cut short"):
        torch.ops.rle._apply_deltas(olds, [blob, blob[:-8]], applied)
    assert not applied
    assert not olds[0].any()


def allocations_of_patching(olds, news):
    """The bytes that torch allocates, and less than zero those that it frees, in order."""
    blobs = [torch.ops.rle._diff(new, old) for new, old in zip(news, olds, strict=True)]
    applied = torch.tensor(False)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        torch.ops.rle._apply_deltas(olds, blobs, applied)
    assert all(old.equal(new) for old, new in zip(olds, news, strict=True))
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]


def test_the_operator_allocates_nothing_large_once_it_writes():
    # The first needs scratch for its gaps, and the second a buffer for its strides.
    olds = [torch.zeros(1 << 20), torch.zeros(1024, 1024).t()]
    news = [old.clone().contiguous() for old in olds]
    news[0][::20], news[1][::2] = 1, 1
    sizes = allocations_of_patching(olds, news)
    gaps, reserve = 64 + 4 * len(news[0][::20]), max(sizes)
    assert sizes == [gaps, -gaps, reserve, -reserve]


def test_nor_does_it_for_a_blob_that_is_read_in_chunks():
    old, new = torch.zeros(2, 1 << 27, dtype=torch.uint8)
    new[::10] = 1
    sizes = allocations_of_patching([old], [new])
    assert sizes[-2:] == [max(sizes), -max(sizes)]
