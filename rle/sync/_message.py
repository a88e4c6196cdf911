"""A message as bytes: a head, and then a blob for each piece."""

import enum
import struct
import zlib
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _checks
from .._blobs._compress import read_blob
from .._state._entries import elements
from . import _records

MAX_PIECE_ELEMENTS = 2**30  # Keeps both numbers of a blob within 31 bits.

_MAGIC = b"\x89RLM"
_VERSION = 1
_START = struct.Struct("<4sIqI")  # The magic, the version, the sum of words, and the head's CRC.
_FIELDS = struct.Struct("<IQQ8sQQIIII")  # The number of blobs, the head's words, and a Header.
_FIXED_BYTES = _START.size + _FIELDS.size
_BLOB_HEAD_WORDS = 33  # See _blobs/_deltas/_heads.py.

_ops = torch.ops.rle


class Flag(enum.IntFlag):
    KEYFRAME = 1
    COMPLETES = 2  # After it, the rank's weights are those of one step.
    COVERED = 4  # A keyframe that holds this delta went out before it.


class Header(NamedTuple):
    flags: int
    stream: bytes  # Tells Senders apart.
    serial: int  # How many deltas the Sender made before it.
    step: int
    bucket: int
    buckets: int
    rank: int
    ranks: int

    @property
    def is_keyframe(self) -> bool:
        return bool(self.flags & Flag.KEYFRAME)

    @property
    def opens(self) -> bool:
        """Whether a receiver can begin with it. Its table then lists every entry."""
        return self.bucket == 0 and (self.is_keyframe or self.serial == 0)


class UnsealedMessage(NamedTuple):
    """A message whose head is yet to be written."""

    header: Header
    table: bytes
    data: Tensor
    counts: Tensor  # On the CPU: the bytes and the changed elements of each blob.


def _lead(table: bytes, blobs: int) -> int:
    return _FIXED_BYTES + 8 * blobs + len(table)


def blank(header: Header, table: bytes, blobs: int, device: torch.device) -> UnsealedMessage:
    """Returns a message for `write_step` to fill in. Without blobs, it is already complete."""
    data = torch.empty(0 if blobs else _lead(table, 0), dtype=torch.uint8, device=device)
    return UnsealedMessage(
        header, table, data, torch.empty(blobs, 2, dtype=torch.int64, device="cpu")
    )


def write_step(
    draft: UnsealedMessage, new_tensors: list[Tensor], olds: list[Tensor], applied: Tensor
) -> None:
    """Fills in the deltas and makes `olds` equal to `news`: both or neither, as `applied` tells."""
    if new_tensors:
        lead = _lead(draft.table, len(new_tensors))
        _ops._write_step.default(new_tensors, olds, lead, draft.data, draft.counts, applied)


def keyframe(
    header: Header, table: bytes, tensors: list[Tensor], device: torch.device
) -> UnsealedMessage:
    if not tensors:
        return blank(header, table, 0, device)
    return UnsealedMessage(
        header, table, *_ops._write_keyframe.default(tensors, _lead(table, len(tensors)))
    )


def seal(draft: UnsealedMessage) -> Tensor:
    """Writes the head, without waiting for the device."""
    header, table, data, counts = draft
    rest = b"".join(struct.pack("<II", size // 8, changed) for size, changed in counts.tolist())
    rest += table
    rest = _FIELDS.pack(len(counts), (_FIXED_BYTES + len(rest)) // 8, *header) + rest
    head = bytearray(_START.pack(_MAGIC, _VERSION, 0, zlib.crc32(rest)) + rest)
    _ops._seal_message.default(data, torch.frombuffer(head, dtype=torch.uint8))
    return data


class Message(NamedTuple):
    header: Header
    records: list[_records.Record]
    data: Tensor
    borders: list[int]  # Of the blobs in `data`.
    changed: list[int]
    heads: Tensor  # Of the blobs, as the operators take them.


def _fetch(data: Tensor, head_words: int, blobs: int) -> tuple[bytes, Tensor, int]:
    """The head, the blobs' heads and the sum of words, in one wait.

    The caller guesses both sizes. Rows beyond the true number of blobs mean nothing.
    """
    head_words, blobs = min(head_words, len(data) // 8), min(blobs, len(data) // 8)
    fetched = _ops._open_message.default(data, head_words, blobs)
    heads = fetched[1 + head_words :].view(blobs, _BLOB_HEAD_WORDS).view(torch.uint8)
    words = fetched.numpy()
    return words[1 : 1 + head_words].tobytes(), heads, int(words[0])


def _aligned(message: object) -> Tensor:
    data = _checks.in_memory(read_blob(elements(message, "message"), "message"), "message")
    if data.dim() != 1:
        raise ValueError(f"message must be a 1-D uint8 tensor, but has shape {tuple(data.shape)}")
    if len(data) < _FIXED_BYTES:
        raise ValueError(f"message is cut short: {len(data)} bytes cannot hold its head")
    is_aligned = data.is_contiguous() and data.data_ptr() % 8 == data.storage_offset() % 8 == 0
    return data if is_aligned else data.clone()


def read(message: object, head_bytes: int, blobs: int, max_text: int) -> Message:
    """Checks all but the insides of the blobs. Waits once, unless the head exceeds `head_bytes`.

    It fetches the heads of at most `blobs` blobs, and inflates the table to at most `max_text`.
    """
    data = _aligned(message)
    head, heads, total = _fetch(data, (_FIXED_BYTES + head_bytes) // 8, blobs)
    magic, version, wanted_total, crc = _START.unpack_from(head)
    if magic != _MAGIC:
        raise ValueError("message is damaged, or does not come from rle.sync.Sender")
    if version != _VERSION:
        raise ValueError(
            f"message is damaged, or of version {version}, but this rle reads version {_VERSION}"
        )
    count, head_words, *fields = _FIELDS.unpack_from(head, _START.size)
    table_at = _FIXED_BYTES + 8 * count
    if not table_at < 8 * head_words <= len(data):
        raise ValueError(f"message is cut short or damaged: its head needs {8 * head_words} bytes")
    if 8 * head_words > len(head):
        head = data[: 8 * head_words].numpy(force=True).tobytes()
    if zlib.crc32(head[_START.size : 8 * head_words]) != crc:
        raise ValueError("message is damaged: its head does not match its checksum")
    sizes, changed = np.frombuffer(head, "<u4", 2 * count, _FIXED_BYTES).reshape(-1, 2).T.tolist()
    borders = [8 * border for border in accumulate(sizes, initial=head_words)]
    if borders[-1] != len(data):
        raise ValueError(
            f"message is cut short or too long: it declares {borders[-1]} bytes, "
            f"but has {len(data)}"
        )
    if total != wanted_total:
        raise ValueError("message is damaged: its bytes do not match its checksum")
    header = Header(*fields)
    if header.flags > sum(Flag) or header.bucket >= header.buckets or header.rank >= header.ranks:
        raise ValueError("message is malformed: its flags, bucket or rank are out of range")
    records = _records.unpack(head[table_at : 8 * head_words], count, max_text)
    return Message(header, records, data, borders, changed, heads[:count])
