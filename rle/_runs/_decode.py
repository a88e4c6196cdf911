"""From encodings to tensors."""

import numbers
from typing import Any, TypeVar, overload

import torch
from torch import Tensor

from .. import _checks
from .._dispatch import in_transform, without_autograd
from .._subclasses import naming_wrappers
from ._autograd import join_shapes
from ._batches import BatchEncoding
from ._single import SingleEncoding, SparseRuns

_ops = torch.ops.rle
_Array = TypeVar("_Array")


def _destination(obj: object, name: str, values: Tensor, shape: torch.Size) -> Tensor:
    tensor = _checks.destination(obj, name, values)
    if tensor.shape != shape:
        raise ValueError(
            f"{name} must have the encoding's shape, {tuple(shape)}, but got {tuple(tensor.shape)}"
        )
    return tensor


def _decode_single(runs: SingleEncoding, out: object, check: bool) -> Any:
    values, steps, count = runs.values, runs._steps, runs._count
    if out is not None:
        tensor = _destination(out, "out", values, runs.shape)
        _checks.write(
            _ops._decode_into.default, tensor, values, steps, count, None, runs._SPARSE, check
        )
        return out
    if check and runs._SPARSE:
        return without_autograd(_ops.decode_sparse.default, values, steps, runs.shape, count)
    if check and count is None:
        return without_autograd(_ops.decode.default, values, steps, runs.shape)
    return without_autograd(
        _ops._decode.default, values, steps, runs.shape, count, None, runs._SPARSE, check
    )


def _decode_batch(batch: BatchEncoding[Any], out: object, check: bool) -> Any:
    values, steps, offsets, shapes = batch.values, batch._steps, batch.offsets, batch.shapes
    if isinstance(shapes, list):
        if out is not None:
            raise ValueError("out needs a batch of one tensor: decode a list's items one by one")
        parts = values, steps, *join_shapes(shapes), offsets
        return list(without_autograd(_ops._decode_list.default, *parts, batch._SPARSE, check))
    if out is None:
        return without_autograd(
            _ops._decode.default, values, steps, shapes, None, offsets, batch._SPARSE, check
        )
    tensor = _destination(out, "out", values, shapes)
    _checks.write(
        _ops._decode_into.default, tensor, values, steps, None, offsets, batch._SPARSE, check
    )
    return out


def _decode_parts(values: Tensor, lengths: Tensor, out: object, check: bool) -> Any:
    if out is None:
        return without_autograd(_ops._decode_flat.default, values, lengths)
    tensor = _checks.destination(out, "out", values)
    _checks.write(_ops._decode_into.default, tensor, values, lengths, None, None, False, check)
    return out


@overload
def decode(encoded: SingleEncoding, *, check: bool = True) -> Tensor: ...
@overload
def decode(
    encoded: object, lengths: object = None, out: object = None, *, check: bool = True
) -> Any: ...
def decode(
    encoded: object, lengths: object = None, out: object = None, *, check: bool = True
) -> Any:
    """Decodes runs, sparse runs, a batch, or `values` and `lengths` given apart.

    With `out` it fills that array and returns it. `check=False` skips validation and does not
    wait for the device, unless the size must be found from the lengths. A batch of a list may
    still wait to copy its tables, and no CUDA graph can capture it.

    >>> rle.decode(torch.tensor([7, 0]), torch.tensor([3, 1])).tolist()
    [7, 7, 7, 0]
    """
    is_encoding = isinstance(encoded, (SingleEncoding, BatchEncoding))
    if is_encoding == (lengths is not None):
        raise TypeError(
            "decode takes an encoding with out= by name, or values and lengths, but got "
            f"{type(encoded).__name__} {'and a second argument' if is_encoding else 'alone'}"
        )
    if isinstance(encoded, SingleEncoding):
        return _decode_single(encoded, out, check)
    if isinstance(encoded, BatchEncoding):
        return _decode_batch(encoded, out, check)
    return _decode_parts(
        _checks.source(encoded, "values"), _checks.integers(lengths, "lengths"), out, check
    )


def _sparse_destination(dst: object, sparse: SparseRuns) -> Tensor:
    if not isinstance(sparse, SparseRuns):
        raise TypeError(f"sparse must be a SparseRuns, but got {type(sparse).__name__}")
    return _destination(dst, "dst", sparse.values, sparse.shape)


def patch_(dst: _Array, sparse: SparseRuns, *, check: bool = True) -> _Array:
    """Overwrites the kept positions of `dst`, and returns it.

    >>> old, new = torch.tensor([1, 2, 3]), torch.tensor([1, 0, 3])
    >>> rle.patch_(old, rle.encode_sparse(new, reference=old)).tolist()
    [1, 0, 3]
    """
    tensor = _sparse_destination(dst, sparse)
    _checks.write(_ops._patch.default, tensor, sparse.values, sparse.gaps, sparse._count, check)
    return dst


def _read_alpha(alpha: Any, dtype: torch.dtype) -> Tensor | None:
    if isinstance(alpha, Tensor) and alpha.dim() == 0:
        if alpha.requires_grad and torch.is_grad_enabled():
            raise _checks._AutogradRefusal(
                "add_ gives no gradient, but alpha requires grad: use torch.no_grad()"
            )
        if in_transform():
            return alpha.cpu()  # A number would lose its tangent, which the operator refuses.
        alpha = alpha.item()
    if isinstance(alpha, (int, numbers.Integral)):
        if not -(2**63) <= int(alpha) < 2**63:
            raise ValueError(f"alpha must fit in int64, but got {alpha}")
        return None if alpha == 1 else _checks.scalar(int(alpha))
    if isinstance(alpha, (float, numbers.Real)) and (dtype.is_floating_point or dtype.is_complex):
        return _checks.scalar(float(alpha))
    if isinstance(alpha, (complex, numbers.Complex)) and dtype.is_complex:
        return _checks.scalar(complex(alpha))
    raise TypeError(f"alpha must be a number that needs no promotion of {dtype}, but got {alpha!r}")


@naming_wrappers
def add_(dst: _Array, sparse: SparseRuns, alpha: complex = 1, *, check: bool = True) -> _Array:
    """`dst += alpha * sparse`, touching only the kept positions. Returns `dst`.

    >>> rle.add_(torch.ones(3), rle.encode_sparse(torch.tensor([0., 4., 0.])), alpha=0.5).tolist()
    [1.0, 3.0, 1.0]
    """
    tensor = _sparse_destination(dst, sparse)
    if tensor.dtype in _checks.FLOAT8_DTYPES or tensor.dtype in _checks.MICROSCALING_DTYPES:
        raise TypeError(f"dst must have a dtype that torch.add takes, but got {tensor.dtype}")
    factor = _read_alpha(alpha, tensor.dtype)
    _checks.write(
        _ops._add.default, tensor, sparse.values, sparse.gaps, sparse._count, check, factor
    )
    return dst
