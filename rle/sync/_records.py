"""The table of a message, which says where each blob belongs."""

import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._state._boxes import Box, whole

# So that a few bytes cannot ask for much memory.
_MAX_RATIO = 32


class Record(NamedTuple):
    """An entry of the state dict."""

    keys: tuple[str, ...]  # Several if they are tied.
    dtype: str
    shape: tuple[int, ...]
    shard: Box
    replica: bool  # Another rank speaks for this shard.
    pieces: tuple[Box, ...]  # Those in this message. Each has a blob.


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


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


def _record(keys: Any, dtype: Any, shape: Any, shard: Any, replica: Any, pieces: Any) -> Record:
    if not keys or type(dtype) is not str or type(replica) is not bool:
        raise ValueError("a record has a wrong field")
    shape = _listed(shape, int)
    shard = _box(shard, whole(shape))
    boxes = tuple(_box(piece, shard) for piece in _listed(pieces, list))
    return Record(_listed(keys, str), dtype, shape, shard, replica, boxes)


def unpack(data: bytes, blobs: int, max_bytes: int) -> list[Record]:
    try:
        inflater = zlib.decompressobj()
        max_bytes = min(max_bytes, _MAX_RATIO * len(data))
        text = inflater.decompress(data, max_bytes)
        if not inflater.eof:
            raise ValueError(f"it is cut short, or inflates to more than {max_bytes} bytes")
        records = [_record(*fields) for fields in _listed(json.loads(text.decode()), list)]
        keys = [key for record in records for key in record.keys]
        if len(set(keys)) != len(keys):
            raise ValueError("a key comes twice")
        if sum(len(record.pieces) for record in records) != blobs:
            raise ValueError("it does not have a piece for each blob")
    except (ValueError, TypeError, RecursionError, zlib.error) as error:
        raise ValueError(f"message is malformed: its table cannot be read: {error}") from None
    return records
