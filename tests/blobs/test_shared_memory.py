"""State dicts whose tensors share memory: with those of the other dict, or with each other."""

import copy
import functools
from itertools import combinations
from types import MappingProxyType

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._pytree import tree_map
from wrappers import Quantized, Traceable, Wrapper, quantized

import rle
from rle import _native
from rle._state._overlaps import tangles


def refused():
    return pytest.raises(ValueError, match=r"share the memory of all their tensors.*deepcopy")


class Counting(nn.Linear):
    def get_extra_state(self):
        return torch.zeros(1)  # A new tensor each time.


class Dequantizing(Wrapper):
    """Lists no inner tensors, and hands operators a temporary."""

    def value(self):
        return self.inner.clone()


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("mapping", [dict, MappingProxyType])
def test_a_state_dict_that_was_not_copied_is_refused(device, mapping, level):
    model = nn.Sequential(Counting(2, 2), nn.BatchNorm1d(2)).to(device)
    model.register_buffer("nothing", torch.zeros(0, device=device))
    old = model.state_dict()
    nn.init.ones_(model[0].bias)
    for new in model.state_dict(), model.state_dict(keep_vars=True), old:
        with refused():
            rle.diff_state_dict(mapping(new), mapping(old), level=level)


# A maker of an entry, and what gives an alias of one.
ALIASES = {
    "NumPy": (lambda: np.ones(3), np.ndarray.view),
    "mirrored NumPy": (lambda: np.ones(3)[::-1], np.ndarray.view),
    "NumPy of a tensor": (lambda: torch.ones(3), torch.Tensor.numpy),
    "buffer": (lambda: bytearray(3), memoryview),
    "lazy": (lambda: torch.ones(3, dtype=torch.complex64).conj(), torch.Tensor.detach),
    "nested": (lambda: {"a": [torch.ones(3), 5]}, copy.copy),
    "wrapper": (lambda: Wrapper(torch.ones(3)), torch.Tensor.detach),
    "unwrapped": (lambda: Traceable(torch.ones(3)), lambda x: x.inner),
    "opaque": (lambda: Dequantizing(torch.ones(3)), torch.Tensor.detach),
    "quantized": (lambda: quantized([1, 2]), torch.Tensor.detach),
    "dequantizing": (lambda: quantized([1, 2], kind=Quantized), torch.Tensor.detach),
}


@pytest.mark.parametrize("key", ["w", "_extra_state"])
@pytest.mark.parametrize("name", ALIASES)
def test_every_kind_of_alias_is_refused_and_no_copy(name, key):
    make, alias = ALIASES[name]

    def state(entry, step):  # The other entries tell nothing of whether a copy was made.
        return {key: entry, "step": step, "raw": bytes([step]), "empty": torch.ones(0)}

    with refused():
        rle.diff_state_dict(state(alias(entry := make()), 1), state(entry, 0))
    assert len(rle.diff_state_dict(state(alias(make()), 1), state(entry, 0))) == 4


def test_some_tensors_may_be_shared(device):
    frozen, square = torch.ones(2, device=device), torch.arange(4, device=device).view(2, 2)
    packed = quantized([1, 2], device=device)
    rescaled = type(packed)(packed.inner, packed.scale + 1)
    for new, old in (square + 1, square), (square.t(), square), (rescaled, packed), ([square], []):
        new, old = {"frozen": frozen, "w": new}, {"frozen": frozen, "w": old}
        receiver = tree_map(torch.clone, old)
        rle.patch_state_dict_(receiver, rle.diff_state_dict(new, old))
        # A tensor that replaces none arrives on the CPU.
        assert repr(receiver) == repr(
            new if isinstance(new["w"], torch.Tensor) else {**new, "w": [square.cpu()]}
        )


@pytest.mark.parametrize(
    "state", [{}, {"empty": torch.ones(0, 3)}, {"a": 1, "b": b"xy", "c": np.float32(2)}]
)
def test_a_dict_without_weights_may_be_its_own_base(state):
    assert rle.diff_state_dict(state, state).keys() == state.keys()


def test_a_compiled_diff_is_refused_too():
    state = {"w": torch.ones(3)}
    with refused():
        torch.compile(lambda: rle.diff_state_dict(state, state), backend="eager")()


@st.composite
def views(draw, memory):
    x = memory.view(draw(st.sampled_from([torch.uint8, torch.int16, torch.int32])))
    sizes = draw(st.lists(st.integers(1, 3), max_size=3))
    strides = [draw(st.sampled_from([1, 5, 16, 32, 48])) for _ in sizes]
    return x.as_strided(sizes, strides, draw(st.integers(0, 60)))


@settings(max_examples=200)
@given(st.lists(views(torch.zeros(2048, dtype=torch.uint8)), max_size=9))
def test_every_overlap_is_found(tensors):
    pairs = combinations(range(len(tensors)), 2)
    wanted = {(a, b) for a, b in pairs if _native.overlap(tensors[a], tensors[b])}
    found = list(tangles(tensors))
    assert all(pair in wanted and set(pair) <= set(members) for members, pair in found)
    assert all(any({a, b} <= set(members) for members, _ in found) for a, b in wanted)


COUNT = 200
SLICINGS = {
    "columns": lambda x: x.view(-1, COUNT).unbind(1),
    "tiles": lambda x: [tile for band in x.view(40, -1).chunk(4) for tile in band.chunk(50, 1)],
    "inner dim": lambda x: x.view(2, 5, COUNT, -1).unbind(2),
    "diagonals": lambda x: [x.view(10, -1).diagonal(at) for at in range(COUNT)],
    "no common stride": lambda x: [x[at :: len(x) - 1 - 2 * at][:2] for at in range(COUNT)],
}


@pytest.mark.parametrize("name", SLICINGS)
def test_slices_of_one_tensor_are_not_compared_in_pairs(monkeypatch, name):
    compared, overlap = [], _native.overlap
    monkeypatch.setattr(_native, "overlap", lambda *pair: compared.append(1) or overlap(*pair))

    def state(x):
        return {str(at): view for at, view in enumerate(SLICINGS[name](x))}

    new, old, worker = (state(torch.arange(20.0 * COUNT) * factor) for factor in (1, 0, 2))
    rle.patch_state_dict_(old, rle.diff_state_dict(new, old))
    assert rle.sync.Receiver(worker).apply_(next(rle.sync.Sender(new).keyframe()))
    assert all(old[key].equal(new[key]) and worker[key].equal(new[key]) for key in new)
    assert not compared

    # One more key overlaps the last.
    last = str(COUNT - 1)
    for each in old, worker:
        each["corner"] = each[last][(0,) * each[last].dim()]
    delta = rle.diff_state_dict({**new, "corner": old["corner"] + 1}, old)
    for call in (
        functools.partial(rle.patch_state_dict_, old, delta),
        lambda: rle.sync.Receiver(worker),
    ):
        with pytest.raises(ValueError, match=rf"\['{last}'\].*\['corner'\]"):
            call()
    assert len(compared) < 4 * COUNT
