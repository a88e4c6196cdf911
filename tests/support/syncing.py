"""Tiny models for rle.sync, and a reader and writer of its messages that follow docs/formats.md."""

import json
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import oracle
import torch
from torch import nn

import rle

BUCKET = 256  # Cuts `weights` into several messages, and its largest tensor too.


class Tiny(nn.Module):
    """Has tied weights, sizes that no rank count divides, and buffers."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding, self.hidden = nn.Embedding(37, 8), nn.Linear(8, 8)
        self.gate, self.head = nn.Linear(8, 1), nn.Linear(8, 37, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("calls", torch.tensor(seed))
        self.register_buffer("scale", torch.rand(8))

    def forward(self, tokens):
        self.calls += self.training
        x = self.hidden(self.embedding(tokens)) * self.scale
        return self.head(x * self.gate(x).sigmoid())


def train(model, optimizer, seed):
    tokens = torch.randint(37, (9,), generator=torch.Generator().manual_seed(seed))
    tokens = tokens.to(model.scale.device)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()
    optimizer.step()


def weights(device="cpu", seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"a": (5, 8), "b": (20, 7), "c": (30,), "d": (3, 9)}
    return {key: torch.randn(s, generator=generator).to(device) for key, s in shapes.items()}


def change(state):
    for tensor in state.values():
        tensor[::3] += 1


def state_of(weights):
    return weights.state_dict() if isinstance(weights, nn.Module) else weights


def snapshot(weights, dtype=None):
    return {
        key: x.to(dtype if dtype and x.is_floating_point() else x.dtype, copy=True)
        for key, x in state_of(weights).items()
    }


def assert_holds(worker, wanted, dtype=None):
    found, wanted = state_of(worker), snapshot(wanted, dtype)
    assert found.keys() == wanted.keys()
    for key in wanted:
        oracle.assert_same_bits(found[key], wanted[key])


def feed(receiver, messages):
    """Only the last message may complete the step, and must."""
    done = [receiver.apply_(message) for message in messages]
    assert done == [False] * (len(done) - 1) + [True]


def in_step(device="cpu", bucket_bytes=BUCKET):
    trainer, worker = weights(device), weights(device, seed=1)
    sender = rle.sync.Sender(trainer, bucket_bytes=bucket_bytes)
    receiver = rle.sync.Receiver(worker)
    feed(receiver, sender.keyframe())
    return trainer, sender, worker, receiver


def state_at(step, device="cpu"):
    """The weights of a step, of which a few change in each."""
    state = weights(device)
    for earlier in range(step):
        for x in state.values():
            x.view(-1)[earlier % 5 :: 5] += 1
    return state


class Sharded:
    """A worker that holds boxes of each entry, in destinations with gaps or transposed."""

    def __init__(self, state, boxes):
        self.parts = {}
        for name, x in state.items():
            views = (x[box] for box in boxes(name, x.shape))
            copies = (
                torch.stack([view, view], -1)[..., 1] if at % 2 else view.t().clone().t()
                for at, view in enumerate(views)
            )
            self.parts[name] = list(zip(copies, boxes(name, x.shape), strict=True))

    def __call__(self, name, shape):
        return self.parts[name]

    def assert_holds(self, state):
        for name, parts in self.parts.items():
            for destination, box in parts:
                oracle.assert_same_bits(destination, state[name][box])


def chunk_of(rank, ranks, dim):
    """The boxes of one rank of a tensor-parallel worker."""

    def boxes(name, shape):
        at = dim % len(shape)
        size = -(-shape[at] // ranks)
        part = slice(rank * size, (rank + 1) * size)
        return [tuple(part if each == at else slice(None) for each in range(len(shape)))]

    return boxes


_FIELDS = ("flags", "run", "serial", "step", "index", "count", "rank", "ranks")
_MORE_FIELDS = ("previous", "born", "clock", "origin", "fingerprint")


def _word_sum(data):
    return int(np.frombuffer(data, "<u8").sum(dtype=np.uint64))


def parse(message):
    data = message if isinstance(message, bytes) else message.cpu().numpy().tobytes()
    magic, version, total, crc, count, words = struct.unpack_from("<4sIQIIQ", data)
    assert (magic, version) == (b"\x89RLM", 2)
    assert (total, crc) == (_word_sum(data[16:]), zlib.crc32(data[20 : 8 * words]))
    parts = dict(zip(_FIELDS, struct.unpack_from("<QQQQIIII", data, 32), strict=True))
    *more, sums = struct.unpack_from("<QQqQQQ", data, at := 80 + 8 * count)
    parts |= dict(zip(_MORE_FIELDS, more, strict=True), version=2)
    parts["sums"] = list(struct.unpack_from(f"<{sums}I", data, at + 48))
    table = data[at + 48 + 4 * (sums + sums % 2) : 8 * words]
    parts["table"] = json.loads(zlib.decompressobj().decompress(table))
    parts["blobs"], at = [], 8 * words
    for size, changed in struct.iter_unpack("<II", data[80 : 80 + 8 * count]):
        parts["blobs"].append((data[at : at + 8 * size], changed))
        at += 8 * size
    assert at == len(data)
    return parts


def build(parts):
    """With right checksums, whatever the parts. A table of bytes is taken as it is."""
    table, blobs, version = parts["table"], parts["blobs"], parts["version"]
    table = table if isinstance(table, bytes) else zlib.compress(json.dumps(table).encode(), 0)
    rest = b"".join(struct.pack("<II", len(blob) // 8, changed) for blob, changed in blobs)
    if version > 1:
        sums, more = parts["sums"], (parts[name] for name in _MORE_FIELDS)
        rest += struct.pack(f"<QQqQQQ{len(sums)}I", *more, len(sums), *sums)
    rest += bytes(-len(rest) % 8) + table + bytes(-len(table) % 8)
    fields = (parts[name] for name in _FIELDS)
    head = struct.pack("<IQQQQQIIII", len(blobs), 10 + len(rest) // 8, *fields) + rest
    body = struct.pack("<I", zlib.crc32(head)) + head + b"".join(blob for blob, _ in blobs)
    return struct.pack("<4sIQ", b"\x89RLM", version, _word_sum(body)) + body


def in_version_1(message):
    """The message as a Sender of version 1 wrote it, whose every rank had its own stream."""
    parts = parse(message)
    opens = parts["index"] == 0 and (parts["flags"] & 1 or parts["serial"] == 0)
    table = [record[:6] for record in parts["table"] if opens or record[5]]
    older = {"version": 1, "flags": parts["flags"] & 7, "run": parts["run"] ^ parts["rank"]}
    return build(parts | older | {"table": table})


def _scramble(x):
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


def box_sum(tensor, box):
    """The two halves of the sum of a box of a whole tensor."""
    data = tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy()
    units = data if tensor.itemsize == 1 else data.view("<i2")
    places = np.arange(len(units)).reshape(*tensor.shape, -1)[tuple(slice(*x) for x in box)].ravel()
    x = (places % 1024 + 1).astype(np.uint32) * np.uint32(0x9E3779B9)
    x = (x ^ x >> 15) * np.uint32(0x85EBCA6B)
    x ^= x >> 16
    block = _scramble((places // 1024).astype(np.uint64))
    return [
        int((units[places] * (near | 1).astype(np.int16).astype(np.int64) * far).sum()) % 2**32
        for near, far in (
            (x, (block | np.uint64(1)).astype(np.uint32)),
            (x >> 16, (block >> np.uint64(32) | np.uint64(1)).astype(np.uint32)),
        )
    ]


def lockstep(trainers, **options):
    """Senders for the stages of a pipeline, made in threads that stand in for their processes."""
    barrier, slots = threading.Barrier(len(trainers), timeout=60), {}
    local = threading.local()

    def all_gather_object(parts, value, group):
        slots[local.rank] = value
        barrier.wait()
        parts[:] = [slots[rank] for rank in range(len(trainers))]
        barrier.wait()

    def make(rank):
        local.rank = rank
        return rle.sync.Sender(trainers[rank], group="all", **options)

    stand_ins = {
        "all_gather_object": all_gather_object,
        "get_rank": lambda group: local.rank,
        "get_world_size": lambda group: len(trainers),
    }
    patch = mock.patch.multiple(torch.distributed, **stand_ins)
    with patch, ThreadPoolExecutor(len(trainers)) as pool:
        return list(pool.map(make, range(len(trainers))))


def stages(state, count):
    """Deals the entries out to the stages of a pipeline."""
    return [dict(list(state.items())[rank::count]) for rank in range(count)]
