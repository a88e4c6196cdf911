"""The table of a message, which says where each blob belongs."""

import json
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .. import _torch
from .._state._boxes import Box, volume, whole

MAX_PIECE_ELEMENTS = 2**30  # Keeps both numbers of a blob within 31 bits.

# These keep a few bytes from asking for much memory.
_MAX_RATIO = 32
MAX_TEXT = 2**26

# The dtype and the shape under each key of a run.
Catalog = dict[str, tuple[str, tuple[int, ...]]]


class Record(NamedTuple):
    """An entry of the state dict."""

    keys: tuple[str, ...]  # Several if they are tied.
    dtype: str
    shape: tuple[int, ...]
    shard: Box
    replica: bool  # Another rank speaks for this shard.
    pieces: tuple[Box, ...] = ()  # Those in this message. Each has a blob.
    cuts: tuple[tuple[int, ...], ...] = ()  # For the leading dims. See _bands.py.


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def plain_key(key: str) -> str:
    """The key that an entry would have without `torch.compile`."""
    if _torch.COMPILED_CHILD not in key:
        return key
    return ".".join(part for part in key.split(".") if part != _torch.COMPILED_CHILD)


def catalog_of(records: Sequence[Record]) -> Catalog:
    return {key: (record.dtype, record.shape) for record in records for key in record.keys}


def pack(records: Sequence[Record]) -> bytes:
    text = json.dumps(records, separators=(",", ":")).encode()
    packed = zlib.compress(text).ljust(len(text) // _MAX_RATIO + 1, b"\0")
    return packed + bytes(-len(packed) % 8)


def _listed(value: Any, kind: type) -> tuple[Any, ...]:
    if type(value) is not list or any(type(item) is not kind for item in value):
        raise ValueError(f"it lacks a list of {kind.__name__}")
    return tuple(value)


def _box(value: Any, outer: Box) -> Box:
    box = tuple(_listed(pair, int) for pair in _listed(value, list))
    for (start, stop), (first, last) in zip(box, outer, strict=True):
        if not first <= start <= stop <= last < 2**63:
            raise ValueError("a box lies outside its tensor")
    return box


def _record(fields: list[Any], version: int) -> Record:
    keys, dtype, shape, shard, replica, pieces, cuts = fields if version > 1 else [*fields, []]
    if not keys or type(dtype) is not str or type(replica) is not bool:
        raise ValueError("a record has a wrong field")
    shape = _listed(shape, int)
    shard = _box(shard, whole(shape))
    boxes = tuple(_box(piece, shard) for piece in _listed(pieces, list))
    most = 1 + 2 * volume(shard) // MAX_PIECE_ELEMENTS
    if len(boxes) > most or sum(map(volume, boxes)) > volume(shard):
        raise ValueError("it cuts an entry into too many pieces")
    cuts = tuple(_listed(each, int) for each in _listed(cuts, list))
    if len(cuts) > len(shape) or any(a >= b for each in cuts for a, b in pairwise(each)):
        raise ValueError("a record has wrong cuts")
    keys = tuple(map(plain_key, _listed(keys, str)))
    return Record(keys, dtype, shape, shard, replica, boxes, cuts)


def unpack(table: bytes, version: int, blobs: int, max_text: int = MAX_TEXT) -> list[Record]:
    try:
        inflater = zlib.decompressobj()
        max_text = min(max_text, _MAX_RATIO * len(table))
        text = inflater.decompress(table, max_text)
        if not inflater.eof:
            raise ValueError(f"it is cut short, or inflates to more than {max_text} bytes")
        records = [_record(fields, version) for fields in _listed(json.loads(text.decode()), list)]
        if len(catalog_of(records)) != sum(len(record.keys) for record in records):
            raise ValueError("a key comes twice")
        if sum(len(record.pieces) for record in records) != blobs:
            raise ValueError("it does not have a piece for each blob")
    except (ValueError, TypeError, RecursionError, zlib.error) as error:
        raise ValueError(f"message is malformed: its table cannot be read: {error}") from None
    return records
