"""The delta of an entry that is more than one plain tensor: an outline, and a blob per array."""

import struct
import zlib
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from .._state._heads import Blob, moved

_MAGIC = b"\x89RLB"
_VERSION = 1
_START = struct.Struct("<4sII")  # The magic, the version, and a CRC of the rest of the head.
_FIELDS = struct.Struct("<IQ32s")  # The number of parts, the outline's length, and the base.
_FIXED_BYTES = _START.size + _FIELDS.size


class Bundle(NamedTuple):
    base: bytes  # The digest of the old entry's outline.
    outline: bytes  # Empty if it has not changed.
    parts: list[Tensor]


def is_bundle(blob: Blob) -> bool:
    return blob.head.startswith(_MAGIC)


def pack(bundle: Bundle) -> Tensor:
    """On the device of the first part."""
    base, outline, parts = bundle
    head = _FIELDS.pack(len(parts), len(outline), base)
    head += struct.pack(f"<{len(parts)}Q", *map(len, parts)) + outline + bytes(-len(outline) % 8)
    head = _START.pack(_MAGIC, _VERSION, zlib.crc32(head)) + head
    pieces = [torch.frombuffer(bytearray(head), dtype=torch.uint8), *parts]
    device = parts[0].device if parts else torch.device("cpu")
    return torch.cat([moved(piece, device) for piece in pieces])


def unpack(bundle_blob: Blob) -> Bundle:
    """Checks all but the parts, which are views of the blob and have checksums of their own."""
    blob = bundle_blob.tensor
    if len(blob) < _FIXED_BYTES:
        raise ValueError(f"blob is cut short: {len(blob)} bytes cannot hold a bundle's header")
    fixed = bundle_blob.start(_FIXED_BYTES)
    _, version, crc = _START.unpack_from(fixed)
    if version != _VERSION:
        raise ValueError(f"blob is a bundle of version {version}, but this rle reads {_VERSION}")
    count, length, base = _FIELDS.unpack_from(fixed, _START.size)
    outline_at = _FIXED_BYTES + 8 * count
    parts_at = outline_at + length + -length % 8
    if parts_at > len(blob):
        raise ValueError(f"blob is cut short or damaged: its head needs {parts_at} bytes")
    head = bundle_blob.start(parts_at)
    if zlib.crc32(memoryview(head)[_START.size :]) != crc:
        raise ValueError("blob is damaged: its head does not match its checksum")
    borders = [*accumulate(struct.unpack_from(f"<{count}Q", head, _FIXED_BYTES), initial=parts_at)]
    if borders[-1] != len(blob):
        raise ValueError(
            f"blob is cut short or too long: it declares {borders[-1]} bytes, but has {len(blob)}"
        )
    parts = [blob[begin:end] for begin, end in pairwise(borders)]
    return Bundle(base, head[outline_at : outline_at + length], parts)
