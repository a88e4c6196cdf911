"""From encodings to tensors."""

import numbers
from typing import Any, overload

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _checks
from .._direct import decode_directly
from .._dispatch import in_transform, without_autograd
from .._subclasses import naming_wrappers
from .._typing import Array, ArrayLike
from ._autograd import join_shapes
from ._batches import BatchEncoding, RunsBatch, SparseRunsBatch
from ._single import Runs, SingleEncoding, SparseRuns

_ops = torch.ops.rle


def _destination(obj: object, name: str, values: Tensor, shape: torch.Size) -> Tensor:
    tensor = _checks.destination(obj, name, values)
    if tensor.shape != shape:
        raise ValueError(
            f"{name} must have the encoding's shape, {tuple(shape)}, but got {tuple(tensor.shape)}"
        )
    return tensor


def _decode_single(runs: SingleEncoding, out: ArrayLike | None, check: bool) -> Any:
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


def _decode_batch(batch: BatchEncoding[Any], out: ArrayLike | None, check: bool) -> Any:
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


def _decode_parts(values: Tensor, lengths: Tensor, out: ArrayLike | None, check: bool) -> Any:
    if out is None:
        return without_autograd(_ops._decode_flat.default, values, lengths)
    tensor = _checks.destination(out, "out", values)
    _checks.write(_ops._decode_into.default, tensor, values, lengths, None, None, False, check)
    return out


@overload
def decode(encoded: Runs | SparseRuns, *, out: None = None, check: bool = True) -> Tensor: ...
@overload
def decode(
    encoded: RunsBatch | SparseRunsBatch, *, out: None = None, check: bool = True
) -> Tensor | list[Tensor]: ...
@overload
def decode(
    encoded: Runs | SparseRuns | RunsBatch | SparseRunsBatch, *, out: Array, check: bool = True
) -> Array: ...
@overload
def decode(
    encoded: ArrayLike, lengths: ArrayLike, out: None = None, *, check: bool = True
) -> Tensor: ...
@overload
def decode(encoded: ArrayLike, lengths: ArrayLike, out: Array, *, check: bool = True) -> Array: ...
def decode(
    encoded: Runs | SparseRuns | RunsBatch | SparseRunsBatch | ArrayLike,
    lengths: ArrayLike | None = None,
    out: ArrayLike | None = None,
    *,
    check: bool = True,
) -> ArrayLike | list[Tensor]:
    """Decodes value runs, sparse runs, a batch, or values and lengths given apart.

    Sparse runs decode to zeros wherever nothing was kept.

    Args:
        encoded: The encoding, or with `lengths` a 1-D array of values.
        lengths: How often each value repeats, in any integer dtype. Zeros are allowed.
        out: An array to fill, with the dtype of the values. It needs the encoding's shape, or with
            `lengths` any shape of `sum(lengths)` elements. After an encoding, pass it by name.
        check: If False, the lengths or gaps are not validated, and the call does not wait for the
            device, unless it has `lengths` and no `out` and so must find the size.

    Returns:
        `out`, if it is given. Otherwise a contiguous tensor of the encoding's shape, a 1-D tensor
        for values and `lengths`, or a list of tensors for a batch whose `shapes` is a list.

    Raises:
        TypeError: If `encoded` is an array without `lengths` or an encoding with them, `lengths`
            are not integers, or `out` has another dtype.
        ValueError: If the encoding is malformed or was cut off by its capacity, or if `out` has the
            wrong shape, cannot be written to, or is given for a batch of a list. Malformed are
            negative lengths or gaps, lengths that do not sum to the number of elements, and gaps
            that pass it.

    Examples:
        >>> rle.decode(torch.tensor([7, 0]), torch.tensor([3, 1])).tolist()
        [7, 7, 7, 0]
    """
    simple = lengths is None and out is None and not is_dynamo_compiling()
    if simple and isinstance(encoded, SingleEncoding) and encoded._count is None:
        dense = decode_directly(encoded.values, encoded._steps, encoded.shape, encoded._SPARSE)
        if dense is not None:
            return dense
    is_encoding = isinstance(encoded, (SingleEncoding, BatchEncoding))
    if is_encoding == (lengths is not None):
        raise TypeError(
            "decode takes an encoding with out= by name, or values and lengths, but got "
            f"{type(encoded).__name__} {'and a second argument' if is_encoding else 'alone'}"
        )
    result: ArrayLike | list[Tensor]
    if isinstance(encoded, SingleEncoding):
        result = _decode_single(encoded, out, check)
    elif isinstance(encoded, BatchEncoding):
        result = _decode_batch(encoded, out, check)
    else:
        values = _checks.source(encoded, "values")
        result = _decode_parts(values, _checks.integers(lengths, "lengths"), out, check)
    return result  # type: ignore[no-any-return]


def _sparse_destination(dst: object, sparse: SparseRuns) -> Tensor:
    if not isinstance(sparse, SparseRuns):
        raise TypeError(f"sparse must be a SparseRuns, but got {type(sparse).__name__}")
    return _destination(dst, "dst", sparse.values, sparse.shape)


def patch_(dst: Array, sparse: SparseRuns, *, check: bool = True) -> Array:
    """Overwrites the kept positions of `dst` with the kept values, and touches no others.

    Args:
        dst: The array to write to, with the shape, dtype and device of `sparse`.
        sparse: The positions and their new values.
        check: If False, the gaps are not validated, and the call does not wait for the device.

    Returns:
        `dst`.

    Raises:
        TypeError: If `sparse` is not a `SparseRuns`, or `dst` has another dtype.
        ValueError: If `sparse` is malformed, or `dst` has another shape or device or cannot be
            written to.

    Examples:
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
def add_(
    dst: Array, sparse: SparseRuns, alpha: complex | Tensor = 1, *, check: bool = True
) -> Array:
    """Does `dst += alpha * sparse` at the kept positions, and touches no others.

    Args:
        dst: The array to add to, with the shape, dtype and device of `sparse`. It cannot be float8
            or float4.
        sparse: The positions and the values to add.
        alpha: A number or 0-dim tensor. It cannot promote the dtype, so integers need an integer.
        check: If False, the gaps are not validated, and the call does not wait for the device.

    Returns:
        `dst`.

    Raises:
        TypeError: As `patch_` does, or if the dtype is float8 or float4, or `alpha` would promote
            it.
        ValueError: As `patch_` does, or if an integer `alpha` does not fit in int64.

    Examples:
        >>> sparse = rle.encode_sparse(torch.tensor([0.0, 4.0, 0.0]))
        >>> rle.add_(torch.ones(3), sparse, alpha=0.5).tolist()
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
