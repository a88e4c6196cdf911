"""Messages as bytes: stored, damaged and made up."""

import hashlib
import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest
import torch
from syncing import (
    BUCKET,
    Sharded,
    assert_holds,
    box_sum,
    build,
    change,
    chunk_of,
    feed,
    in_step,
    in_version_1,
    lockstep,
    parse,
    snapshot,
    stages,
    weights,
)

import rle
from rle.sync import Receiver, Sender, describe

GOLDEN = Path(__file__).parents[1] / "golden"


def refused(receiver, message, text=None):
    with pytest.raises(ValueError, match=text) as caught:
        receiver.apply_(message)
    assert caught.type is ValueError


def golden_state(step):
    w = (torch.arange(6000) % 251 / 256).to(torch.bfloat16).view(60, 100)
    w.view(torch.int16).view(-1)[::7] += step
    return {
        "w": w,
        "tied": w,
        "größe": torch.tensor(step),
        "flags": torch.arange(5) == step,
        "empty": torch.zeros(0, 3),
    }


@pytest.mark.parametrize("version", [1, 2])
def test_stored_messages_still_apply(device, version):
    worker = {key: torch.zeros_like(x, device=device) for key, x in golden_state(0).items()}
    part = Sharded(worker, lambda name, shape: [tuple(slice(1, None) for _ in shape)])
    receivers = Receiver(worker), Receiver(part)
    for step, kind in enumerate(["keyframe", "step"]):
        messages = [(GOLDEN / f"sync_{kind}_{at}.v{version}.rle").read_bytes() for at in range(2)]
        for receiver in receivers:
            feed(receiver, messages)
            assert receiver.step == step
        assert_holds(worker, golden_state(step))
        part.assert_holds(golden_state(step))
    assert describe(messages[1])["keys"]["größe"]["changed"] == 1
    worker = {key: x.to(device, copy=True) for key, x in golden_state(0).items()}
    feed(Receiver(worker), messages)
    assert_holds(worker, golden_state(1))


def test_a_stored_folder_still_restores_its_steps():
    folder, mirror = rle.sync.Folder(GOLDEN / "sync_folder.v2"), rle.sync.Mirror()
    assert folder.steps() == [0, 1, 2]  # The last is of a second run, which has no keyframe.
    for step in range(3):
        folder.update_(mirror, step)
        assert_holds(mirror.state_dict(), golden_state(step))


def test_stored_sums_still_check_a_part():
    messages = [(GOLDEN / f"sync_step_{at}.v2.rle").read_bytes() for at in range(2)]
    boxes = chunk_of(1, 2, 1)
    worker = Sharded({"w": golden_state(0)["w"]}, boxes)
    feed(Receiver(worker, strict=False, step=0), messages)
    worker.assert_holds(golden_state(1))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
def test_sums_are_as_the_manual_says(device, dtype):
    noise = torch.randint(256, (41, 136 * dtype.itemsize), dtype=torch.uint8)
    trainer = {"größe": noise.to(device).view(dtype)}
    sender = Sender(trainer, bucket_bytes=30 * 136 * dtype.itemsize)
    origin = box_sum(whole := trainer["größe"], [[0, 41], [0, 136]])
    whole.view(torch.uint8)[::3, 5] += 1
    key = hashlib.sha256(f"größe {str(dtype)[6:]} [41, 136]".encode()).digest()

    def fingerprint(halves):
        low, high = (
            (a | 1) * b % 2**32 for a, b in zip(struct.unpack("<II", key[:8]), halves, strict=True)
        )
        return low + (high << 32)

    for parts in map(parse, sender.step()):
        ((*_, (piece,), cuts),) = parts["table"]
        boxes = [piece] + [
            [*piece[:dim], [piece[dim][0], cut], *piece[dim + 1 :]]
            for dim, each in enumerate(cuts)
            for cut in each
            if piece[dim][0] < cut < piece[dim][1]
        ]
        halves = [box_sum(whole, box) for box in boxes]
        assert parts["sums"] == [(low + high * 0x9E3779B1) % 2**32 for low, high in halves]
        assert parts["origin"] == fingerprint(origin)
        assert parts["fingerprint"] == fingerprint(box_sum(whole, [[0, 41], [0, 136]]))


def test_version_1_from_several_ranks():
    trainer, worker = weights(), weights(seed=1)
    senders, receiver = lockstep(stages(trainer, 2), bucket_bytes=BUCKET), Receiver(worker)
    keyframe = [in_version_1(x) for sender in senders for x in sender.keyframe()]
    feed(receiver, keyframe)
    for restarts in False, True:
        change(trainer)
        senders = lockstep(stages(trainer, 2)) if restarts else senders
        messages = (x for each in senders for x in (each.keyframe() if restarts else each.step()))
        feed(receiver, map(in_version_1, messages))
        assert_holds(worker, trainer)
    with pytest.raises(rle.sync.OutOfStep, match="repeated"):
        receiver.apply_(keyframe[0])


def test_messages_are_as_the_manual_says(device):
    trainer = {key: x.to(device) for key, x in golden_state(0).items()}
    trainer["tied"] = trainer["w"]
    sender = Sender(trainer, bucket_bytes=8000)
    list(sender.step())
    first, second = map(parse, sender.keyframe())
    whole = [[0, 60], [0, 100]]
    assert [record[:6] for record in first["table"]] == [
        [["w", "tied"], "bfloat16", [60, 100], whole, False, [[[0, 40], [0, 100]]]],
        [["größe"], "int64", [], [], False, []],
        [["flags"], "bool", [5], [[0, 5]], False, []],
        [["empty"], "float32", [0, 3], [[0, 0], [0, 3]], False, []],
    ]
    assert [record[5] for record in second["table"]] == [[[[40, 60], [0, 100]]], [[]], [[[0, 5]]]]
    numbers = ("flags", "serial", "step", "index", "count", "rank", "ranks")
    assert [first[name] for name in numbers] == [1, 2, 1, 0, 2, 0, 1]
    assert [second[name] for name in numbers] == [3, 2, 1, 1, 2, 0, 1]
    assert rle.decompress(first["blobs"][0][0]).equal(trainer["w"][:40].cpu())
    worker = {key: torch.zeros_like(x) for key, x in trainer.items()}
    feed(Receiver(worker), [build(first), build(second)])
    assert_holds(worker, trainer)


def test_the_head_is_small():
    parts = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "a", "b")
    keys = [
        f"model.layers.{layer}.self_attn.{part}.weight" for layer in range(30) for part in parts
    ]
    (message,) = Sender({key: torch.zeros(16, 16) for key in keys}).step()
    parts = parse(message)
    assert len(message) - sum(len(x) for x, _ in parts["blobs"]) < 14 * len(keys) + 4 * len(
        parts["sums"]
    )


@pytest.mark.parametrize("shape", [(576, 576), (1536, 576), (4096, 1024), (16, 512, 512)], ids=str)
def test_sums_add_under_five_percent_to_a_step(shape):
    generator = torch.Generator().manual_seed(0)
    trainer = {str(at): torch.zeros(shape, dtype=torch.bfloat16) for at in range(2)}
    sender = Sender(trainer)
    for x in trainer.values():
        x.view(torch.int16).add_(torch.rand(shape, generator=generator) < 0.01)
    (message,) = sender.step()
    assert len(message) < 1.05 * len(in_version_1(message))


def test_a_table_that_compresses_very_well_is_still_read():
    trainer = {"w" * 10**6: torch.ones(1)}
    assert describe(message := next(Sender(trainer).keyframe()))["keys"].keys() == trainer.keys()
    assert Receiver(snapshot(trainer)).apply_(message)


def test_messages_in_any_form(device):
    trainer, sender, worker, receiver = in_step(device, 2**20)
    for convert in (
        lambda x: x.cpu().numpy().tobytes(),
        lambda x: bytearray(x.cpu().numpy()),
        lambda x: memoryview(b"abc" + x.cpu().numpy().tobytes())[3:],
        lambda x: torch.cat([x[:1], x])[1:],
        lambda x: torch.stack([x, x], 1)[:, 0],
    ):
        change(trainer)
        feed(receiver, map(convert, sender.step()))
        assert_holds(worker, trainer)
    for wrong in "text", None, torch.zeros(100):
        with pytest.raises(TypeError, match="message"):
            receiver.apply_(wrong)
    refused(receiver, torch.zeros(10, 10, dtype=torch.uint8), "must be a 1-D uint8 tensor")
    refused(receiver, torch.zeros(100, dtype=torch.uint8, device="meta"), "meta device")
    refused(receiver, rle.compress(torch.rand(100)), "does not come from rle.sync")


def test_a_message_may_lie_in_the_memory_that_it_overwrites():
    trainer = {"a": torch.full((999,), 7, dtype=torch.uint8), "b": torch.arange(9)}
    worker = {key: torch.zeros_like(x) for key, x in trainer.items()}
    (message,) = Sender(trainer).keyframe()
    assert Receiver(worker).apply_(worker["a"][: len(message)].copy_(message))
    assert_holds(worker, trainer)


@pytest.mark.parametrize("kind", ["step", "keyframe"])
def test_every_flipped_bit_and_every_cut_is_caught(kind):
    trainer = {"w": torch.arange(9, dtype=torch.int16), "v": torch.ones(1)}
    sender, receiver = Sender(trainer), Receiver(worker := snapshot(trainer))
    before = snapshot(worker)
    change(trainer)
    (message,) = sender.step()
    (message,) = [message] if kind == "step" else sender.keyframe()
    for bit in range(8 * len(message)):
        damaged = message.clone()
        damaged[bit // 8] ^= 1 << bit % 8
        refused(receiver, damaged, "damaged")
    for size in range(len(message)):
        refused(receiver, message[:size], "cut short")
    for extra in 1, 8:
        refused(receiver, torch.cat([message, message.new_zeros(extra)]), "too long")
    with pytest.raises(ValueError, match="damaged"):
        describe(damaged)
    assert_holds(worker, before)
    assert receiver.apply_(message)


@pytest.mark.parametrize("kind", ["step", "keyframe"])
def test_damage_that_the_sum_misses_is_caught_by_the_blobs(device, kind):
    trainer, sender, worker, receiver = in_step(device, 2**20)
    before = snapshot(worker)
    change(trainer)
    (message,) = sender.step()
    (message,) = [message] if kind == "step" else sender.keyframe()
    words = message.view(torch.int64)
    words[-2:] = words[-2:].flip(0)
    refused(receiver, message, "damaged")
    assert_holds(worker, before)


def test_a_newer_version_is_named():
    _, sender, _, receiver = in_step()
    message = next(sender.step())
    message[4] = 3
    refused(receiver, message, "of version 3, but this rle reads up to 2")


GOOD = [["w"], "float32", [4], [[0, 4]], False, [[[0, 4]]], [[1, 2, 3]]]


def record_with(at, value):
    return {"table": [[*GOOD[:at], value, *GOOD[at + 1 :]]]}


MALFORMED = [
    {"flags": 16},
    {"index": 1},
    {"ranks": 0},
    {"blobs": []},
    {"blobs": [(b"", 0)]},
    {"blobs": [(bytes(80), 0)]},
    {"blobs": [(rle.compress(torch.zeros(5)).numpy().tobytes(), 0)]},
    {"blobs": [(rle.compress(rle.encode(torch.zeros(4))).numpy().tobytes(), 0)]},
    *({"table": table} for table in (b"no zlib", zlib.compress(b"[")[:-5], {}, [1], [GOOD[:5]])),
    *({"table": zlib.compress(text, 0)} for text in (b"[" * 10**5, b"\xff", b"[" + b"9" * 5000)),
    {"table": [GOOD, [*GOOD[:5], [], []]]},
    *(record_with(0, keys) for keys in ([], "w", [1], ["w", "w"])),
    record_with(1, 11),
    *(record_with(2, shape) for shape in (4, [4.0], [-4], [2**64], [4, 1], [True])),
    *(record_with(3, box) for box in (None, [[0, 5]], [[0, 2]], [[0, 4, 4]])),
    record_with(4, 0),
    *(record_with(6, cuts) for cuts in (None, [1], [[2, 1]], [[1], [1]], [[0.5]])),
    {"blobs": [(rle.compress(torch.ones(4, dtype=torch.int32)).numpy().tobytes(), 0)]},
    *(record_with(5, [box]) for box in ([[-4, 0]], [[4, 0]], [[1, 5]], [[0, 3]], [], [0, 4])),
]


@pytest.mark.parametrize("edit", MALFORMED, ids=range(len(MALFORMED)))
def test_made_up_messages_with_right_checksums(device, edit):
    parts = parse(next(Sender({"w": torch.ones(4)}).keyframe()))
    assert parts["table"] == [GOOD]
    receiver = Receiver(worker := {"w": torch.zeros(4, device=device)})
    refused(receiver, build(parts | edit), "message is (damaged or )?malformed")
    assert not worker["w"].any()
    assert receiver.apply_(build(parts))


def test_a_keyframe_cannot_hold_a_delta():
    trainer = {"w": torch.arange(99.0)}
    sender, receiver = Sender(trainer), Receiver(snapshot(trainer))
    trainer["w"][0] = 1
    refused(receiver, build(parse(next(sender.step())) | {"flags": 3}), "keyframe holds a delta")


def test_too_few_sums():
    parts = parse(next(Sender(weights()).step()))
    receiver = Receiver(Sharded(weights(), chunk_of(0, 2, 0)))
    refused(receiver, build(parts | {"sums": parts["sums"][:-1]}), "too few sums")


def test_too_many_pieces():
    parts = parse(next(Sender({"w": torch.ones(4)}).keyframe()))
    edit = {"blobs": parts["blobs"] * 2, **record_with(5, GOOD[5] * 2)}
    refused(Receiver({"w": torch.zeros(4)}), build(parts | edit), "too many pieces")


def test_a_table_cannot_ask_for_much_memory():
    parts = parse(next(Sender({"w": torch.ones(4)}).keyframe()))
    bomb = zlib.compress(b"[" + b"[]," * 10**7 + b"[]]")
    receiver = Receiver({"w": torch.zeros(4)})
    for table, limit in (bomb, 2**22), (bomb.ljust(2**20, b"\0"), 2**24):
        message = build(parts | {"table": table})
        tracemalloc.start()
        try:
            refused(receiver, message, "inflates to more than")
            assert tracemalloc.get_traced_memory()[1] < limit
        finally:
            tracemalloc.stop()
