"""A reader and a writer of blobs in NumPy, written from docs/formats.md. They share no code with
rle, and the writer takes any fields at all."""

import math
import struct
from types import SimpleNamespace

import blob_streams
import numpy as np
from blob_streams import ALTERNATE, BASE, NO_PREDICTOR, ROWS

DTYPE_NAMES = [
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
]
WIDTHS = (1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 1, 1, 1, 1, 1, 1)
TENSOR, STORED_RUNS, STORED_SPARSE_RUNS, DELTA = range(4)
RAW, RUNS, SPARSE, FLAGGED = range(4)

_MAGIC = b"\x89RLE"
_FIELDS = struct.Struct("<6BH3Q")
_NAMES = [
    "kind",
    "dtype",
    "method",
    "code_width",
    "long_width",
    "has_checksum",
    "rank",
    "count",
    "long_count",
    "base",
]


def _padded(data, unit=8):
    return data + bytes(-len(data) % unit)


def _mix(x):
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


def checksum(data):
    words = np.frombuffer(_padded(data), "<u8")
    keyed = words ^ _mix(np.arange(len(words), dtype=np.uint64) % np.uint64(512))
    terms = keyed + (keyed & np.uint64(2**32 - 1)) * (keyed >> np.uint64(32))
    pages = np.add.reduceat(terms, np.arange(0, len(words), 512))
    return int(_mix(pages + _mix(np.arange(len(pages), dtype=np.uint64))).sum())


def _header_checksum(header, version):
    return struct.pack("<Q", (checksum(header) + version - 1) % 2**64)


def _places(bitmask):
    return np.flatnonzero(np.unpackbits(bitmask, bitorder="little"))


def _read_sections(p, size, section):
    """Returns the bitmask or the steps, and the flags."""
    p.predictor = NO_PREDICTOR
    p.values = section(p.count * WIDTHS[p.dtype], 1).reshape(p.count, WIDTHS[p.dtype])
    if p.code_width == 0:
        places = section(-(-size // 8) * (p.method != RAW), 1)
    else:
        places = section(p.count, p.code_width).astype(np.int64)
        places[places == 256**p.code_width - 1] = section(p.long_count, p.long_width)
    return places, section(-(-size // 8) * (p.method == FLAGGED), 1)


def _read_streams(p, size, section):
    """The same for version 2. It adds the `chunks`, their `sizes` and `lengths`, and `moves`."""
    p.predictor, coded, p.long_width, p.long_count = p.long_width, p.long_count, 0, 0
    bitmask = -(-size // 64) * 8
    streams = [
        (2 if p.predictor == ALTERNATE else p.count, WIDTHS[p.dtype]),
        (p.count, p.code_width) if p.code_width else (bitmask * (p.method != RAW), 1),
        (bitmask if p.method == FLAGGED else p.count * (p.predictor == ROWS), 1),
    ]
    p.lengths = blob_streams.chunk_lengths(streams)
    p.sizes = p.lengths if coded == sum(p.lengths) else section(len(p.lengths), 2).tolist()
    assert sum(p.sizes) == coded
    p.chunks = [part.tobytes() for part in np.split(section(coded, 1), np.cumsum(p.sizes)[:-1])]
    p.values, places, extras = blob_streams.read_streams(streams, p.chunks)
    places = places.view(f"<u{p.code_width}").astype(np.int64) if p.code_width else places
    if p.predictor == ALTERNATE:
        p.values = p.values[np.arange(p.count) % 2]
    if p.predictor == ROWS:
        row = [length for length in p.shape if length != 1][-1]
        p.moves = extras[:, 0]
        blob_streams.follow_moves(p.values, places[:, 0], p.moves, row, 256**p.code_width - 1)
    return places[:, 0], extras[: bitmask * (p.method == FLAGGED), 0]


def parse(blob, strict=True):
    """The header's fields, `values` as rows of bytes, `steps`, and `flags`.

    If `strict`, padding must be zero, as writers leave it.
    """
    data = blob if isinstance(blob, bytes) else blob.cpu().numpy().tobytes()
    p = SimpleNamespace(**dict(zip(_NAMES, _FIELDS.unpack_from(data, 16), strict=True)), shape=[])
    magic, p.version = struct.unpack_from("<4sI", data)
    assert magic == _MAGIC
    at = 48
    for _ in range(p.rank):
        end = next(index for index in range(at, len(data)) if data[index] < 128) + 1
        p.shape.append(sum((byte & 127) << 7 * i for i, byte in enumerate(data[at:end])))
        at = end
    at += -at % 16
    assert data[8:16] == _header_checksum(data[16:at], p.version)
    size = math.prod(p.shape)

    def section(count, width):
        nonlocal at
        found = np.frombuffer(data, f"<u{width or 1}", count, at)
        assert not strict or data[at:].startswith(_padded(found.tobytes()))
        at += len(_padded(found.tobytes()))
        return found

    places, flags = {1: _read_sections, 2: _read_streams}[p.version](p, size, section)
    if p.method == RAW:
        p.steps = np.zeros(size, np.int64)
    elif p.code_width == 0:
        p.steps = np.diff(_places(places), prepend=-1) - (p.method != RUNS)
    else:
        p.steps = places
    p.flags = _places(flags)
    assert data[at:] == (struct.pack("<Q", checksum(data[:at])) if p.has_checksum else b"")
    return p


def read(blob, base=None, strict=True):
    """One row of bytes for each element. A delta needs the rows of its base."""
    p = parse(blob, strict)
    if p.method == RUNS:
        return np.repeat(p.values, p.steps, axis=0)
    rows = np.zeros((math.prod(p.shape), WIDTHS[p.dtype]), np.uint8)
    if p.kind == DELTA:
        assert p.base == checksum(base.tobytes())
        rows[:] = base
    byte, bit = (-1, 128) if p.dtype in (*range(9, 13), *range(15, 19)) else (0, 1)
    rows[p.flags, byte] = bit
    at = np.cumsum(p.steps + 1) - 1
    rows[at] = blob_streams.add_distances(p.values, rows[at]) if p.predictor == BASE else p.values
    return rows


def forge(shape, *sections, version=1, **fields):
    """A blob with sound checksums. Fields default to 0, and the dtype to uint8."""
    fields = {"dtype": 1, "rank": len(shape), **fields}
    header = _FIELDS.pack(*(fields.get(name, 0) for name in _NAMES))
    for size in shape:
        groups = [size >> shift & 127 for shift in range(0, (size | 1).bit_length(), 7)]
        header += bytes([*(group | 128 for group in groups[:-1]), groups[-1]])
    header = _padded(header, 16)
    data = _MAGIC + struct.pack("<I", version) + _header_checksum(header, version) + header
    data += b"".join(_padded(bytes(section)) for section in sections)
    return data + (struct.pack("<Q", checksum(data)) if fields.get("has_checksum") else b"")


def forge_chunks(shape, *chunks, predictor=NO_PREDICTOR, sizes=None, **fields):
    """The same in version 2. `sizes=[]` leaves them out."""
    sizes = np.array([*map(len, chunks)] if sizes is None else sizes, "<u2").tobytes()
    data = b"".join(map(bytes, chunks))
    fields = {"long_width": predictor, "long_count": len(data), **fields}
    return forge(shape, sizes, data, version=2, **fields)
