"""The blob of an encoding with a dim: a short head, a blob of its steps, and one of its values."""

import math
import struct
import sys

import torch
from torch import Tensor

from .._dispatch import without_gradient
from .._runs._encoding import resized
from .._runs._single import Runs, SingleEncoding, SparseRuns
from ._levels import Writers

_ops = torch.ops.rle

_MAGIC = b"\x89RLS"
_VERSION = 1
_HEAD = struct.Struct("<4sIIIq")  # The magic, the version, the dim, its complement, and a length.
_FIRST_WORD = int.from_bytes(_MAGIC, "little") | _VERSION << 32
_ALL_BITS = 2**32 - 1
_TENSOR, _RUNS = 0, 1  # The kinds in a blob's header.


def pack(encoded: SingleEncoding, dim: int, checksum: bool, writers: Writers) -> Tensor:
    values, steps = encoded._unpadded()
    # The format has no code for a gap of -1, so such slices are dropped.
    may_pad = encoded._SPARSE and steps.dtype.is_signed
    if may_pad and (torch.compiler.is_compiling() or bool((steps == -1).any())):
        values, steps = encoded._window(0, encoded._size())
    nothing = torch.zeros_like(steps, dtype=torch.uint8)
    entries = nothing, steps, [encoded.shape[dim]], encoded._SPARSE
    first = without_gradient(writers.entries, *entries, checksum)
    second = without_gradient(writers.tensor, values, checksum)
    words = _FIRST_WORD, dim | ~dim << 32, first.shape[0]
    head = torch.stack([steps.new_full((), word, dtype=torch.int64) for word in words])
    return torch.cat([head.view(torch.uint8), first, second])


def holds_slices(blob: Tensor) -> bool:
    return blob.dim() == 1 and not blob.is_meta and bytes(blob[:4].tolist()) == _MAGIC


def unpack(blob: Tensor, max_bytes: int, itemsizes: list[int]) -> Runs | SparseRuns:
    """`itemsizes` are those of the dtypes, by their codes."""
    if len(blob) < _HEAD.size:
        raise ValueError(f"blob is cut short: its {len(blob)} bytes end within the header")
    _, version, dim, complement, length = _HEAD.unpack(bytes(blob[: _HEAD.size].tolist()))
    if version != _VERSION:
        raise ValueError(f"blob holds slices in version {version}, but this rle reads {_VERSION}")
    if dim ^ complement != _ALL_BITS or not 0 <= length <= len(blob) - _HEAD.size:
        raise ValueError("blob is cut short or damaged: its dim or its first length is invalid")
    first, second = blob[_HEAD.size : _HEAD.size + length], blob[_HEAD.size + length :]

    kind, _, *size = _ops._describe_blob.default(first, sys.maxsize).tolist()
    values_kind, dtype, *values_shape = _ops._describe_blob.default(second, max_bytes).tolist()
    if kind == _TENSOR or values_kind != _TENSOR or len(size) != 1 or dim >= len(values_shape):
        raise ValueError("blob is malformed: its parts are not steps and values along its dim")
    shape = resized(values_shape, dim, size[0])
    if (dense := math.prod(shape) * itemsizes[dtype]) > max_bytes:
        raise ValueError(f"blob declares {dense} bytes, which is above max_bytes, {max_bytes}")
    # Version 1 stores each step, so its own size bounds them. Version 2 may hold far more.
    is_version_1 = first[4].item() == 1
    steps = _ops._read_blob.default(first, sys.maxsize if is_version_1 else max_bytes)[1]
    if len(steps) != values_shape[dim]:
        raise ValueError(
            f"blob is malformed: it has {len(steps)} steps for {values_shape[dim]} values"
        )
    values = _ops._read_blob.default(second, max_bytes)[0]
    return (Runs if kind == _RUNS else SparseRuns)._unchecked(values, steps, shape, None, dim)
