"""Deltas of entries that are no plain tensors, and of modules."""

import copy
import hashlib
import io
import math
import struct
import types
import zlib
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from wrappers import Wrapper, quantized

import rle


def spelled(value):
    """Equal only for the same types, order and bits."""
    if isinstance(value, dict):
        return type(value), [(spelled(key), spelled(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value), [spelled(item) for item in value]
    if isinstance(value, (torch.Tensor, np.ndarray)) and not isinstance(value, Wrapper):
        return type(value), value.dtype, tuple(value.shape), value.tolist()
    if isinstance(value, (float, complex, np.generic)):
        return type(value), np.array(value).tobytes()
    return type(value), value.getvalue() if isinstance(value, io.BytesIO) else repr(value)


def travel(new, old, key="k"):
    delta = rle.diff_state_dict({key: new}, {key: old})
    return rle.patch_state_dict_({key: old}, {key: delta[key].cpu().numpy().tobytes()})[key]


SCALARS = [
    *(None, False, True, 0, 1, -1, 127, 128, -128, -129, 2**70, 1.0, -0.0, math.inf, 1 - 2j),
    struct.unpack("<d", b"\1\0\0\0\0\0\xf8\xff")[0],
    *("", "é\ud83d\ude00", b"", b"ab", b"cd", torch.bfloat16, np.float32(3), np.float32(4)),
    *(np.float64(1), np.int64(-5), np.bool_(True)),
]


def test_any_value_replaces_any_other():
    values = [*SCALARS, io.BytesIO(b"xy"), [], (), {}, OrderedDict(a=1), torch.Size([2, 3])]
    for old in values:
        for new in values:
            assert spelled(travel(new, old)) == spelled(new)


TREES = st.recursive(
    st.sampled_from(SCALARS)
    | st.builds(io.BytesIO, st.binary(max_size=2))
    | st.builds(torch.full, st.sampled_from([(), (0,), (2,)]), st.sampled_from([1, 2, 2.5]))
    | st.builds(np.arange, st.integers(1, 2)),
    lambda items: (
        st.lists(items, max_size=3)
        | st.tuples(items)
        | st.dictionaries(st.sampled_from(["a", "b", 0, None, (1, "x")]), items)
    ),
    max_leaves=8,
)


@given(TREES, TREES)
def test_extra_state_may_become_anything(new, old):
    assert spelled(travel(new, copy.deepcopy(old), "a._extra_state")) == spelled(new)


def test_an_optimizer_s_tensors_are_patched_in_place(device):
    def stepped(steps):
        weight = nn.Parameter(torch.zeros(1000, device=device))
        optimizer = torch.optim.Adam([weight], lr=steps)
        for _ in range(steps):
            weight.grad = (torch.arange(1000, device=device) == 7).float()
            optimizer.step()
        return optimizer.state_dict()

    old, new = stepped(1), stepped(2)
    moment = old["state"][0]["exp_avg"]
    delta = rle.diff_state_dict(new, old)
    assert len(delta["state"]) < moment.nbytes / 10
    assert spelled(rle.patch_state_dict_(old, delta)) == spelled(new)
    assert old["state"][0]["exp_avg"] is moment


def test_an_unchanged_value_is_neither_sent_nor_replaced():
    state = {"log": ["line"] * 1000}
    log, delta = state["log"], rle.diff_state_dict(state, state)
    assert len(delta["log"]) == 56
    assert rle.patch_state_dict_(types.MappingProxyType(state), delta)["log"] is log


def test_the_base_of_a_value_is_checked_but_not_its_order():
    old = {"w": torch.zeros(2), "notes": {"a": 1, "b": 2}}
    delta = rle.diff_state_dict({"w": torch.ones(2), "notes": {"a": 1, "b": 3}}, old)
    for notes in {"a": 1, "b": 3}, {"a": 1, "b": 2.0}, None:
        with pytest.raises(ValueError, match=r"at key 'notes'.*skipped, or applied twice"):
            rle.patch_state_dict_({**old, "notes": notes}, delta)
    with pytest.raises(TypeError, match="old must be a mutable dict"):
        rle.patch_state_dict_(types.MappingProxyType(old), delta)
    assert not old["w"].any()
    assert rle.patch_state_dict_({**old, "notes": {"b": 2, "a": 1}}, delta)["notes"]["b"] == 3


def test_bytes_of_one_length_are_an_array():
    delta = rle.diff_state_dict({"k": b"abc"}, {"k": b"abd"})
    assert rle.patch_state_dict_({"k": bytearray(b"abd")}, delta)["k"] == b"abc"


def test_entries_that_cannot_travel():
    loop = []
    loop.append(loop)
    for new, old, error, message in (
        ({"a": [{1}]}, {}, TypeError, r"new\['k'\]\['a'\]\[0\] must be a tensor.*but got set"),
        (object(), None, TypeError, r"new\['k'\] must be a tensor.*but got object"),
        (Counter(), Counter(), TypeError, "or a plain dict, .*but got Counter"),
        (1, torch.ones(()), TypeError, "they are int and Tensor"),
        ({torch.ones(1): 1}, {}, TypeError, "must not be or hold a tensor"),
        (loop, [], ValueError, "must nest at most 64 deep"),
        ([torch.ones(1, device="meta")], [], ValueError, "must have values"),
    ):
        with pytest.raises(error, match=message):
            rle.diff_state_dict({"k": new}, {"k": old})
    with pytest.raises(ValueError, match="the entry is a str, but blob is no delta of one"):
        rle.patch_state_dict_({"k": "text"}, {"k": b"junk"})


class Scaled(nn.Linear):
    """Its extra state is a copy, from which it works out a cache of its weight."""

    def __init__(self, state, weight=1):
        super().__init__(1, 1, bias=False)
        nn.init.constant_(self.weight, weight)
        self.set_extra_state(state)

    def get_extra_state(self):
        return io.BytesIO(self.state) if isinstance(self.state, bytes) else copy.copy(self.state)

    def set_extra_state(self, state):
        self.state = state.read() if isinstance(state, io.BytesIO) else state
        self.cache = self.weight.item()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (torch.zeros(2), torch.tensor([0, 5.0])),
        (torch.zeros(2).byte(), torch.ones(9).byte()),
        (None, torch.ones(2)),
        (torch.ones(2), None),
        (b"old", b"newer"),
        ({"scale": torch.ones(2), "n": 1}, {"scale": torch.zeros(2), "n": 2}),
        ("same", "same"),
    ],
)
@pytest.mark.parametrize(
    "place",
    [
        lambda layer: layer,
        lambda layer: nn.Sequential(layer, layer),
        lambda layer: nn.Sequential(checkpoint_wrapper(layer)),
    ],
    ids=["root", "shared", "checkpointed"],
)
def test_a_module_gets_its_extra_state_after_its_weights(old, new, place):
    layer, before = Scaled(old), spelled(old)
    worker, trainer = place(layer), place(Scaled(new, weight=2))
    delta = rle.diff_state_dict(trainer.state_dict(), worker.state_dict())
    assert rle.patch_state_dict_(worker, delta) is worker
    assert (spelled(layer.state), layer.weight.item(), layer.cache) == (spelled(new), 2, 2)
    assert spelled(old) == before


def test_a_module_is_refused_if_the_patch_would_miss_it():
    def with_entry(make):
        module = nn.Linear(1, 1)
        module.table = torch.zeros(2)
        module.register_state_dict_post_hook(lambda m, state, *_: state.update(added=make(m)))
        return module

    def patch(module, added):
        state = module.state_dict()
        delta = rle.diff_state_dict({**state, "bias": torch.tensor([9.0]), "added": added}, state)
        return rle.patch_state_dict_(module, delta)

    for make, added, message in (
        (lambda m: m.weight.half(), torch.ones(1, 1).half(), "is a copy"),
        (lambda m: 1, 2, "no set_extra_state"),
    ):
        module = with_entry(make)
        with pytest.raises(ValueError, match=f"{message}.*pass that to load_state_dict"):
            patch(module, added)
        assert module.bias != 9
    assert patch(with_entry(lambda m: 1), 1).bias == 9
    assert patch(with_entry(lambda m: m.table[1:]), torch.ones(1)).table.tolist() == [0, 1]


# A writer of bundles from docs/formats.md, which shares no code with rle's.


def node(tag, *contents):
    return tag.encode() + len(b"".join(contents)).to_bytes(8, "little") + b"".join(contents)


def array_node(dtype, *sizes, tag="T"):
    shape = node("l", *(node("i", bytes([size])) for size in sizes))
    return node(tag, node("l", node("y", dtype.encode()), shape))


def bundle(base, outline, *parts, version=1):
    parts = [part.numpy().tobytes() for part in parts]
    head = struct.pack("<IQ", len(parts), len(outline)) + hashlib.sha256(base).digest()
    head += b"".join(struct.pack("<Q", len(part)) for part in parts)
    head += outline + bytes(-len(outline) % 8)
    return b"\x89RLB" + struct.pack("<II", version, zlib.crc32(head)) + head + b"".join(parts)


def plain_delta(new, old):
    return rle.diff_state_dict({"w": new}, {"w": old})["w"]


def test_the_bytes_are_as_specified():
    zeros, ones = torch.zeros(2), torch.ones(2)
    a, b, pair = node("s", b"a"), node("s", b"b"), array_node("float32", 2)
    found = plain_delta({"b": ones, "a": [ones, -2]}, {"b": zeros, "a": None})
    base = node("d", a, node("N"), b, pair)
    outline = node("d", b, pair, a, node("l", pair, node("i", b"\xfe")))
    wanted = bundle(base, outline, rle.compress(ones), plain_delta(ones, zeros))
    assert found.numpy().tobytes() == wanted

    old, new = quantized([1], 1.0), quantized([2], 3.0)
    context = node("d", node("s", b"offset"), node("i", b"\0"))
    outer = node("s", b"Strict"), node("y", b"float32"), node("l", node("i", b"\1")), context
    inner = node("s", b"inner"), array_node("int8", 1), node("s", b"scale"), array_node("float32")
    parts = plain_delta(new.inner, old.inner), plain_delta(new.scale, old.scale)
    wanted = bundle(node("W", node("l", *outer), *inner), b"", *parts)
    assert plain_delta(new, old).numpy().tobytes() == wanted


def deep(levels):
    return node("l", deep(levels - 1)) if levels else node("N")


NONE, PAIR, BLOB = node("N"), array_node("float32", 2), rle.compress(torch.ones(2))
FORGED = [
    (bundle(NONE, NONE, version=2), "bundle of version 2"),
    (bundle(NONE, NONE) + bytes(8), "too long"),
    (bundle(NONE, NONE * 2), "2 roots"),
    (bundle(NONE, node("s", b"ab")[:-1]), "cut short"),
    (bundle(NONE, node("X")), "unknown tag"),
    (bundle(NONE, deep(65)), "nests more than 64"),
    *(
        (bundle(NONE, wrong), "wrong contents")
        for wrong in (
            *(node("N", b"0"), node("?", b"\2"), node("f", b"0"), node("s", b"\xff")),
            *(node("y", b"load"), node("n", b"object 12345678"), node("n", b"int8 12")),
            *(node("z", NONE), node("d", node("l"), NONE)),
        )
    ),
    (bundle(NONE, node("d", NONE)), "without a value"),
    (bundle(NONE, node("d", NONE * 4)), "repeated key"),
    (bundle(NONE, node("d", PAIR, NONE)), "array in a key"),
    (bundle(NONE, node("W")), "subclass that its base lacks"),
    (bundle(NONE, PAIR), "fewer parts"),
    (bundle(NONE, NONE, BLOB), "more parts"),
    (bundle(NONE, array_node("float32", 3), BLOB), "does not hold the array"),
    (bundle(NONE, PAIR, rle.compress(rle.encode(torch.ones(2)))), "does not hold the array"),
]


@pytest.mark.parametrize(("blob", "message"), FORGED, ids=[message for _, message in FORGED])
def test_malformed_bundles(blob, message):
    old = {"w": torch.zeros(2), "k": None}
    with pytest.raises(ValueError, match=f"at key 'k': .*{message}"):
        rle.patch_state_dict_(old, {"w": plain_delta(torch.ones(2), old["w"]), "k": blob})
    assert spelled(old) == spelled({"w": torch.zeros(2), "k": None})


def test_every_cut_and_damaged_byte_is_refused():
    old = {"k": [torch.zeros(2), 1]}
    blob = rle.diff_state_dict({"k": [torch.ones(2), "new", torch.ones(1)]}, old)["k"]
    for at in range(len(blob)):
        damaged = blob.clone()
        damaged[at] ^= 1 << at % 8
        for wrong in damaged, blob[:at]:
            with pytest.raises(ValueError, match="at key 'k'"):
                rle.patch_state_dict_(old, {"k": wrong})
    assert spelled(old) == spelled({"k": [torch.zeros(2), 1]})


def golden_cases():
    """Frozen: golden/ has the deltas between these."""
    values = OrderedDict(
        plain=[None, True, -(2**70), -0.0, 1 - 2j, "é", b"ab", bytearray(b"c"), io.BytesIO(b"d")],
        torch=(torch.bfloat16, torch.Size([2, 3]), np.float32(1.5)),
    )
    ramp = torch.arange(50.0)
    arrays = {"kept": ramp.clamp(min=1), 7: [torch.ones(2, 2).long(), np.arange(3)]}
    return {
        "bundle_values": (values, {"b": 1, "a": 2}),
        "bundle_arrays": (arrays, {"kept": ramp, 7: None}),
        "bundle_subclass": (quantized([1, 5], 0.5, offset=3), quantized([1, 2], 2.0, offset=3)),
    }


@pytest.mark.parametrize("name", golden_cases())
def test_golden_bundles(name):
    new, old = golden_cases()[name]
    blob = (Path(__file__).parents[1] / f"golden/{name}.v1.rle").read_bytes()
    assert spelled(rle.patch_state_dict_({"k": old}, {"k": blob})["k"]) == spelled(new)
