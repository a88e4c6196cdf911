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
from .._blobs._deltas._entries import elements
from . import _records

MAX_PIECE_ELEMENTS = 2**30  # Keeps both numbers of a blob within 31 bits.

_MAGIC = b"\x89RLM"
_VERSION = 1
_START = struct.Struct("<4sIqI")  # The magic, the version, the sum of words, and the head's CRC.
_FIELDS = struct.Struct("<IQQ8sQQIIII")  # The number of blobs, the head's words, and a Header.
_FIXED_BYTES = _START.size + _FIELDS.size
_HEAD_WORDS_AT = 3  # In words.
_BLOB_START_WORDS = 32  # See _blobs/_deltas/_heads.py.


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


class Draft(NamedTuple):
    """A message whose head is yet to be written."""

    header: Header
    table: bytes
    data: Tensor
    counts: list[list[int]]  # The bytes and the changed elements of each blob.


def draft(
    header: Header, table: bytes, news: list[Tensor], olds: list[Tensor], device: torch.device
) -> Draft:
    lead = _FIXED_BYTES + 8 * len(news) + len(table)
    if not news:
        return Draft(header, table, torch.empty(lead, dtype=torch.uint8, device=device), [])
    data, counts = torch.ops.rle._write_joined.default(news, olds, lead)
    return Draft(header, table, data, counts.tolist())


def seal(draft: Draft) -> Tensor:
    """Writes the head, without waiting for the device."""
    header, table, data, counts = draft
    rest = b"".join(struct.pack("<II", size // 8, changed) for size, changed in counts) + table
    rest = _FIELDS.pack(len(counts), (_FIXED_BYTES + len(rest)) // 8, *header) + rest
    head = bytearray(_START.pack(_MAGIC, _VERSION, 0, zlib.crc32(rest)) + rest)
    data[: len(head)].copy_(torch.frombuffer(head, dtype=torch.uint8), non_blocking=True)
    words = data.view(torch.int64)
    words[1].copy_(words[2:].sum())
    return data


class Message(NamedTuple):
    header: Header
    records: list[_records.Record]
    data: Tensor
    borders: list[int]  # Of the blobs in `data`.
    changed: list[int]
    heads: Tensor  # Of the blobs, as the operators take them.


def _fetch(words: Tensor, head_words: int, blobs: int) -> tuple[bytes, Tensor, int]:
    """The head, the blobs' heads and the sum of words, in one copy from the device.

    The caller guesses both sizes. Rows beyond the true number of blobs mean nothing.
    """
    sizes = words[_FIXED_BYTES // 8 :][:blobs, None] & 0xFFFFFFFF
    ends = words[_HEAD_WORDS_AT] + sizes.cumsum(0)
    starts = ends - sizes + torch.arange(_BLOB_START_WORDS, device=words.device)
    places = torch.cat([starts, ends - 1], 1).clamp_(0, len(words) - 1)
    parts = [words[:head_words], words.take(places).flatten(), words[2:].sum()[None]]
    head, heads, total = torch.cat(parts).cpu().split([len(part) for part in parts])
    return head.numpy().tobytes(), heads.view(places.shape).view(torch.uint8), int(total)


def _aligned(given: object) -> Tensor:
    data = _checks.in_memory(read_blob(elements(given, "message"), "message"), "message")
    if data.dim() != 1:
        raise ValueError(f"message must be a 1-D uint8 tensor, but has shape {tuple(data.shape)}")
    if len(data) < _FIXED_BYTES:
        raise ValueError(f"message is cut short: {len(data)} bytes cannot hold its head")
    is_aligned = data.is_contiguous() and data.data_ptr() % 8 == data.storage_offset() % 8 == 0
    return data if is_aligned else data.clone()


def read(given: object, head_bytes: int, blobs: int, max_text: int) -> Message:
    """Checks all but the insides of the blobs. Waits once, unless the head exceeds `head_bytes`.

    It fetches the heads of at most `blobs` blobs, and inflates the table to at most `max_text`.
    """
    data = _aligned(given)
    words = data[: len(data) // 8 * 8].view(torch.int64)
    head, heads, total = _fetch(words, (_FIXED_BYTES + head_bytes) // 8, blobs)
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
