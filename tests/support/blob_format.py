"""A reader and a writer of blobs in NumPy, written from docs/formats.md. They share no code with
rle, and the writer takes any fields at all."""

import math
import struct
from types import SimpleNamespace

import numpy as np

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

_START = b"\x89RLE\x01\x00\x00\x00"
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


def parse(blob, strict=True):
    """The header's fields, `values` as rows of bytes, `steps`, and `flags`.

    If `strict`, padding must be zero, as writers leave it.
    """
    data = blob if isinstance(blob, bytes) else blob.cpu().numpy().tobytes()
    assert data[:8] == _START
    p = SimpleNamespace(**dict(zip(_NAMES, _FIELDS.unpack_from(data, 16), strict=True)), shape=[])
    at = 48
    for _ in range(p.rank):
        end = next(index for index in range(at, len(data)) if data[index] < 128) + 1
        p.shape.append(sum((byte & 127) << 7 * i for i, byte in enumerate(data[at:end])))
        at = end
    at += -at % 16
    assert data[8:16] == struct.pack("<Q", checksum(data[16:at]))
    size = math.prod(p.shape)

    def section(count, width):
        nonlocal at
        found = np.frombuffer(data, f"<u{width or 1}", count, at)
        assert not strict or data[at:].startswith(_padded(found.tobytes()))
        at += len(_padded(found.tobytes()))
        return found

    def bits():
        return np.flatnonzero(np.unpackbits(section(-(-size // 8), 1), bitorder="little"))

    p.values = section(p.count * WIDTHS[p.dtype], 1).reshape(p.count, WIDTHS[p.dtype])
    if p.method == RAW:
        p.steps = np.zeros(size, np.int64)
    elif p.code_width == 0:
        p.steps = np.diff(bits(), prepend=-1) - (p.method != RUNS)
    else:
        p.steps = section(p.count, p.code_width).astype(np.int64)
        p.steps[p.steps == 256**p.code_width - 1] = section(p.long_count, p.long_width)
    p.flags = bits() if p.method == FLAGGED else np.empty(0, int)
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
    rows[np.cumsum(p.steps + 1) - 1] = p.values
    return rows


def forge(shape, *sections, **fields):
    """A blob with sound checksums. Fields default to 0, and the dtype to uint8."""
    fields = {"dtype": 1, "rank": len(shape), **fields}
    header = _FIELDS.pack(*(fields.get(name, 0) for name in _NAMES))
    for size in shape:
        groups = [size >> shift & 127 for shift in range(0, (size | 1).bit_length(), 7)]
        header += bytes([*(group | 128 for group in groups[:-1]), groups[-1]])
    header = _padded(header, 16)
    data = _START + struct.pack("<Q", checksum(header)) + header
    data += b"".join(_padded(bytes(section)) for section in sections)
    return data + (struct.pack("<Q", checksum(data)) if fields.get("has_checksum") else b"")
