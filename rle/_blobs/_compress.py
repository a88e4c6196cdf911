"""Tensors and encodings as self-describing bytes. docs/formats.md specifies them."""

from typing import Any, cast

import torch
from torch import Tensor

from .. import _checks
from .._dispatch import call_detached
from .._jit_trace import refuse_trace
from .._runs._single import Runs, SingleEncoding, SparseRuns
from .._typing import ArrayLike

_ops = torch.ops.rle


def read_blob(obj: object, name: str) -> Tensor:
    blob = _checks.source(obj, name)
    if blob.dtype != torch.uint8:
        raise TypeError(f"{name} must be bytes or a uint8 tensor, but got {blob.dtype}")
    return blob


def checked_level(level: object) -> int:
    number = _checks.integer(level, "level")
    if number not in (0, 1):
        raise ValueError(f"level must be 0 or 1, but got {number}")
    return number


def compress(x: ArrayLike | Runs | SparseRuns, *, checksum: bool = True, level: int = 0) -> Tensor:
    """Packs a tensor or an encoding into a blob: self-describing bytes, without loss.

    A tensor takes the smallest of its raw bytes, value runs, gaps and a bitmask, whatever its
    strides. An encoding is stored entry for entry, without its padding. The call waits for the
    device.

    Args:
        x: An array, a `Runs` or a `SparseRuns`.
        checksum: If False, only the header is protected. Damage to the rest is still safe to
            decode, but may go unnoticed.
        level: 1 adds prediction and entropy coding. The blob is then never larger and often much
            smaller, takes longer to write and read, and needs a release that has `level`.

    Returns:
        The blob, as a 1-D uint8 tensor on the device of `x`.

    Examples:
        >>> x = torch.zeros(1000, 1000)
        >>> x[3, 4] = 1
        >>> blob = rle.compress(x)
        >>> len(blob), rle.decompress(blob).equal(x)
        (88, True)
    """
    if not isinstance(checksum, bool):
        raise TypeError(f"checksum must be a bool, but got {type(checksum).__name__}")
    level = checked_level(level)
    if isinstance(x, SingleEncoding):
        entries = *x._unpadded(), x.shape, x.dim, x._SPARSE
        blob = call_detached(_ops._compress_entries.default, *entries, checksum, level)
    else:
        blob = call_detached(_ops._compress.default, _checks.source(x, "x"), checksum, level)
    return cast(Tensor, blob)


def decompress(blob: ArrayLike, *, max_bytes: int = 2**34) -> Tensor | Runs | SparseRuns:
    """Undoes `compress`, bit for bit. The call waits for the device.

    Args:
        blob: A 1-D uint8 array, or bytes. It need not be trusted.
        max_bytes: The largest dense size that the blob may declare. With a `dim`, it bounds the
            values too.

    Returns:
        What `compress` was given, on the blob's device: a contiguous tensor, a `Runs` or a
        `SparseRuns`. Lengths and gaps come back as int32, or int64 from 2³¹ elements on.

    Raises:
        ValueError: If the blob is cut short, too long, damaged, of a newer version, a delta, or
            above `max_bytes`. That is found before the result is allocated.

    Examples:
        >>> rle.decompress(rle.compress(torch.tensor([0, 7, 7]))).tolist()
        [0, 7, 7]
    """
    refuse_trace("decompress")
    blob = read_blob(blob, "blob")
    max_bytes = _checks.whole_number(max_bytes, "max_bytes")
    # The compiler cannot know the result's shape, dtype or type.
    read = torch.compiler.disable(_read) if torch.compiler.is_compiling() else _read
    return cast("Tensor | Runs | SparseRuns", read(blob, max_bytes))


def _read(blob: Tensor, max_bytes: int) -> Any:
    values, *rest = _ops._read_blob.default(blob, max_bytes)
    if not rest:
        return values
    sparse, dim, *shape = rest[1].tolist()
    kind = SparseRuns if sparse else Runs
    return kind._unchecked(values, rest[0], torch.Size(shape), None, None if dim < 0 else dim)
