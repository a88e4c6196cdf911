"""A message as bytes: a head, and then a blob for each piece."""

import enum
import struct
import zlib
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _checks
from .._blobs._compress import read_blob
from .._state._entries import elements

MAGIC = b"\x89RLM"
_VERSION = 2
_START = struct.Struct("<4sIqI")  # The magic, the version, the sum of words, and the head's CRC.
_FIELDS = struct.Struct("<IQQ8sQQIIII")  # The number of blobs, the head's words, and a Header.
_MORE_FIELDS = struct.Struct("<QQqQQQ")  # Version 2: the rest of the Header, and how many sums.
FIXED_BYTES = _START.size + _FIELDS.size
_BLOB_HEAD_WORDS = 33  # See _state/_heads.py.

_ops = torch.ops.rle


class Flag(enum.IntEnum):
    KEYFRAME = 1
    COMPLETES = 2  # After it, the rank's weights are those of one step.
    COVERED = 4  # A keyframe that holds this delta went out before it.
    UNEQUAL = 8  # The ranks hold different entries, so no worker can follow one alone.


class Header(NamedTuple):
    flags: int
    run: bytes  # Shared by the Senders of all ranks. In version 1, each has its own.
    serial: int  # How many deltas the Sender made before it.
    step: int
    bucket: int
    buckets: int
    rank: int
    ranks: int
    previous: int  # The step that a delta builds on. Version 1 tells it only in its first delta.
    born: int = 0  # When the run began, in nanoseconds since 1970.
    clock: int = 0  # See Note [Clock] in _run.py.
    origin: int = 0  # In a run's first step, the fingerprint of the weights that it builds on.
    fingerprint: int = 0  # This rank's share of that of this step.
    version: int = _VERSION

    @property
    def is_keyframe(self) -> bool:
        return bool(self.flags & Flag.KEYFRAME)

    @property
    def completes(self) -> bool:
        return bool(self.flags & Flag.COMPLETES)

    @property
    def opens(self) -> bool:
        """Whether a receiver can begin with it. Its table then lists every entry."""
        return self.bucket == 0 and (self.version > 1 or self.is_keyframe or self.serial == 0)

    def __str__(self) -> str:
        kind = "the keyframe of step" if self.is_keyframe else "step"
        rank = f" from rank {self.rank}" if self.ranks > 1 else ""
        return f"message {self.bucket + 1} of {self.buckets} of {kind} {self.step}{rank}"


class Body(NamedTuple):
    """A message whose head is yet to be written."""

    table: bytes
    sums: bytes  # See _bands.py.
    data: Tensor
    counts: list[list[int]]  # The bytes and the changed elements of each blob.

    def blobs(self) -> list[Tensor]:
        sizes = [size for size, _ in self.counts]
        return list(self.data[len(self.data) - sum(sizes) :].split(sizes))


def write(
    table: bytes, sums: bytes, tensors: list[Tensor], olds: list[Tensor], device: torch.device
) -> Body:
    """Writes the deltas of the tensors, or without `olds` the tensors themselves."""
    lead = FIXED_BYTES + 8 * len(tensors) + _MORE_FIELDS.size + len(sums) + len(table)
    lead += -len(sums) % 8
    if not tensors:
        return Body(table, sums, torch.empty(lead, dtype=torch.uint8, device=device), [])
    data, counts = _ops._write_message.default(tensors, olds, lead)
    return Body(table, sums, data, counts.tolist())


def seal(header: Header, body: Body) -> Tensor:
    """Writes the head, without waiting for the device."""
    table, sums, data, counts = body
    rest = b"".join(struct.pack("<II", size // 8, changed) for size, changed in counts)
    rest += _MORE_FIELDS.pack(*header[8:13], len(sums) // 4) + sums + bytes(-len(sums) % 8) + table
    rest = _FIELDS.pack(len(counts), (FIXED_BYTES + len(rest)) // 8, *header[:8]) + rest
    head = bytearray(_START.pack(MAGIC, _VERSION, 0, zlib.crc32(rest)) + rest)
    _ops._seal_message.default(data, torch.frombuffer(head, dtype=torch.uint8))
    return data


class Head(NamedTuple):
    header: Header
    borders: list[int]  # Of the blobs. The last is the length of the message.
    changed: list[int]
    sums: NDArray[np.uint32]
    table: bytes


def head_size(start: bytes, available: int) -> int:
    """The length of the head of a message that begins with `start`."""
    if available < FIXED_BYTES:
        raise ValueError(f"message is cut short: {available} bytes cannot hold its head")
    magic, version, _, _ = _START.unpack_from(start)
    if magic != MAGIC:
        raise ValueError("message is damaged, or does not come from rle.sync.Sender")
    if not 1 <= version <= _VERSION:
        raise ValueError(
            f"message is damaged, or of version {version}, but this rle reads up to {_VERSION}"
        )
    count, words, *_ = _FIELDS.unpack_from(start, _START.size)
    if not FIXED_BYTES + 8 * count < 8 * words <= available:
        raise ValueError(f"message is cut short or damaged: its head needs {8 * words} bytes")
    return int(8 * words)


def parse_head(head: bytes) -> Head:
    _, version, _, crc = _START.unpack_from(head)
    if zlib.crc32(head[_START.size :]) != crc:
        raise ValueError("message is damaged: its head does not match its checksum")
    count, words, *fields = _FIELDS.unpack_from(head, _START.size)
    sizes, changed = np.frombuffer(head, "<u4", 2 * count, FIXED_BYTES).reshape(-1, 2).T.tolist()
    at, more, sums = FIXED_BYTES + 8 * count, [0], 0
    if version > 1:
        *more, sums = _MORE_FIELDS.unpack_from(head.ljust(at + _MORE_FIELDS.size), at)
        at += _MORE_FIELDS.size
    header = Header(*fields, *more)._replace(version=version)
    is_in_range = header.bucket < header.buckets and header.rank < header.ranks
    if header.flags > sum(Flag) or not is_in_range or at + 4 * sums >= len(head):
        raise ValueError("message is damaged or malformed: a field of its head is out of range")
    borders = [8 * border for border in accumulate(sizes, initial=words)]
    table = head[at + 4 * (sums + sums % 2) :]
    return Head(header, borders, changed, np.frombuffer(head, "<u4", sums, at), table)


class Message(NamedTuple):
    head: Head
    data: Tensor
    blob_heads: Tensor  # As the operators take them.


def as_bytes(message: object) -> Tensor:
    """The message as a contiguous uint8 tensor that is aligned to 8 bytes."""
    data = _checks.in_memory(read_blob(elements(message, "message"), "message"), "message")
    if data.dim() != 1:
        raise ValueError(f"message must be a 1-D uint8 tensor, but has shape {tuple(data.shape)}")
    if len(data) < FIXED_BYTES:
        raise ValueError(f"message is cut short: {len(data)} bytes cannot hold its head")
    is_aligned = data.is_contiguous() and data.data_ptr() % 8 == data.storage_offset() % 8 == 0
    return data if is_aligned else data.clone()


def read(message: object, head_bytes: int = 2**17, blobs: int = 0) -> Message:
    """Checks all but the table and the insides of the blobs.

    It fetches the heads of up to `blobs` blobs. It waits once, unless the message's head is longer
    than `head_bytes`.
    """
    data = as_bytes(message)
    words, blobs = min(head_bytes, len(data)) // 8, min(blobs, len(data) // 8)
    fetched = _ops._open_message.default(data, words, blobs)
    numbers = fetched.numpy()
    start = numbers[1 : 1 + words].tobytes()
    size = head_size(start, len(data))
    head = parse_head(start[:size] if size <= len(start) else data[:size].cpu().numpy().tobytes())
    if head.borders[-1] != len(data):
        raise ValueError(
            f"message is cut short or too long: it declares {head.borders[-1]} bytes, "
            f"but has {len(data)}"
        )
    if numbers[0] != _START.unpack_from(start)[2]:
        raise ValueError("message is damaged: its bytes do not match its checksum")
    blob_heads = fetched[1 + words :].view(blobs, _BLOB_HEAD_WORDS)
    return Message(head, data, blob_heads[: len(head.changed)])
