"""The blob of an encoding with a dim: a short head, a blob of its steps, and one of its values."""

import math
import struct
import sys

import torch
from torch import Tensor

from .. import _checks
from .._dispatch import call_detached
from .._jit_trace import refuse_trace
from .._runs._encoding import resized
from .._runs._single import Runs, SingleEncoding, SparseRuns

_ops = torch.ops.rle

_MAGIC = b"\x89RLS"
_VERSION = 1
_HEAD = struct.Struct("<4sIIIq")  # The magic, the version, the dim, its complement, and a length.
_FIRST_WORD = int.from_bytes(_MAGIC, "little") | _VERSION << 32
_ALL_BITS = 2**32 - 1
_TENSOR, _RUNS = 0, 1  # The kinds in a blob's header.

# Empty slices take no bytes, so `max_bytes` cannot bound their steps. A reader decodes the steps of
# this many from version 2 in any case. Those of more are written in version 1, which bounds itself.
_EMPTY_SLICES = 2**20


def pack(encoded: SingleEncoding, dim: int, checksum: bool, level: int) -> Tensor:
    refuse_trace("the blob of an encoding with a dim")
    # The format has no code for a gap of -1, so such slices are dropped along with their values.
    values, steps = encoded._window(0, encoded._size()) if encoded._SPARSE else encoded._unpadded()
    nothing = torch.zeros_like(steps, dtype=torch.uint8)
    entries = nothing, steps, [encoded.shape[dim]], encoded._SPARSE
    is_empty = _checks.known_true(math.prod(encoded.shape) == 0)
    is_unbounded = is_empty and _checks.known_true(encoded.shape[dim] > _EMPTY_SLICES)
    first = call_detached(
        _ops._compress_entries.default, *entries, checksum, 0 if is_unbounded else level
    )
    second = call_detached(_ops._compress.default, values, checksum, level)
    words = _FIRST_WORD, dim | ~dim << 32, first.shape[0]
    # Not `new_full`, whose result vmap would map over. Torch 2.10 could then not view its bytes.
    head = torch.stack(
        [torch.full((), word, dtype=torch.int64, device=steps.device) for word in words]
    )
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
    max_slices = sys.maxsize if first[4].item() == 1 else max(max_bytes, _EMPTY_SLICES)
    steps = _ops._read_blob.default(first, max_slices)[1]
    if len(steps) != values_shape[dim]:
        raise ValueError(
            f"blob is malformed: it has {len(steps)} steps for {values_shape[dim]} values"
        )
    values = _ops._read_blob.default(second, max_bytes)[0]
    return (Runs if kind == _RUNS else SparseRuns)._unchecked(values, steps, shape, None, dim)
