"""Tiny models for rle.sync, and a reader and writer of its messages that follow docs/formats.md."""

import json
import struct
import zlib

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


_FIELDS = ("flags", "stream", "serial", "step", "index", "count", "rank", "ranks")


def _word_sum(data):
    return int(np.frombuffer(data, "<u8").sum(dtype=np.uint64))


def parse(message):
    data = message if isinstance(message, bytes) else message.cpu().numpy().tobytes()
    magic, version, total, crc, count, words = struct.unpack_from("<4sIQIIQ", data)
    assert (magic, version) == (b"\x89RLM", 1)
    assert (total, crc) == (_word_sum(data[16:]), zlib.crc32(data[20 : 8 * words]))
    parts = dict(zip(_FIELDS, struct.unpack_from("<QQQQIIII", data, 32), strict=True))
    parts["table"] = json.loads(zlib.decompressobj().decompress(data[80 + 8 * count : 8 * words]))
    parts["blobs"], at = [], 8 * words
    for size, changed in struct.iter_unpack("<II", data[80 : 80 + 8 * count]):
        parts["blobs"].append((data[at : at + 8 * size], changed))
        at += 8 * size
    assert at == len(data)
    return parts


def build(parts):
    """With right checksums, whatever the parts. A table of bytes is taken as it is."""
    table, blobs = parts["table"], parts["blobs"]
    table = table if isinstance(table, bytes) else zlib.compress(json.dumps(table).encode(), 0)
    rest = b"".join(struct.pack("<II", len(blob) // 8, changed) for blob, changed in blobs)
    rest += table + bytes(-len(table) % 8)
    fields = (parts[name] for name in _FIELDS)
    head = struct.pack("<IQQQQQIIII", len(blobs), 10 + len(rest) // 8, *fields) + rest
    body = struct.pack("<I", zlib.crc32(head)) + head + b"".join(blob for blob, _ in blobs)
    return struct.pack("<4sIQ", b"\x89RLM", 1, _word_sum(body)) + body
