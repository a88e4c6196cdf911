"""From encodings to tensors."""

import math
from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _bits, _checks
from .._dispatch import call_op
from .._native import call_directly
from .._typing import Array, ArrayLike
from ._batches import BatchEncoding, RunsBatch, SparseRunsBatch
from ._derivatives import join_shapes
from ._encoding import Encoding, resized
from ._single import Runs, SingleEncoding, SparseRuns

_ops = torch.ops.rle
_DECODE = _ops._decode.default


def shaped_destination(obj: object, name: str, values: Tensor, shape: torch.Size) -> Tensor:
    tensor = _checks.destination(obj, name, values)
    if tensor.shape != shape:
        raise ValueError(
            f"{name} must have the encoding's shape, {tuple(shape)}, but got {tuple(tensor.shape)}"
        )
    return tensor


def _spread(encoded: Encoding, bounds: Tensor, size: int) -> Tensor:
    op = _ops._spread.default
    dense: Tensor = call_op(op, encoded.values, bounds, encoded._axis, size)
    return dense


def _decode_slices(runs: SingleEncoding, out: ArrayLike | None, check: bool) -> Any:
    if out is None:
        return _spread(runs, runs._bounds(check), runs._size())
    tensor = shaped_destination(out, "out", runs.values, runs.shape)
    _checks.write(_ops._spread_into.default, tensor, runs.values, runs._bounds(check), runs.dim)
    return out


def _decode_slice_batch(batch: BatchEncoding[Any], check: bool) -> Any:
    dim = batch._axis
    if batch._stacked:
        items, (size,) = batch._items(), batch._encoded_shape()
        joined = _spread(batch, batch._bounds(check), items * size)
        return _bits.contiguous(joined.unflatten(dim, (items, size)).movedim(dim, 0))
    sizes = [size for (size,) in batch._encoded_shapes()]
    joined = _spread(batch, batch._bounds(check, sizes), sum(sizes))
    return [_bits.contiguous(part) for part in joined.split(sizes, dim)]


def _decode_single(runs: SingleEncoding, out: ArrayLike | None, check: bool) -> Any:
    if runs._sliced:
        return _decode_slices(runs, out, check)
    values, steps, count = runs.values, runs._steps, runs._count
    if out is not None:
        tensor = shaped_destination(out, "out", values, runs.shape)
        _checks.write(
            _ops._decode_into.default, tensor, values, steps, count, None, runs._SPARSE, check
        )
        return out
    if check and runs._SPARSE:
        return call_op(_ops.decode_sparse.default, values, steps, runs.shape, count)
    if check and count is None:
        return call_op(_ops.decode.default, values, steps, runs.shape)
    return call_op(
        _ops._decode.default, values, steps, runs.shape, count, None, runs._SPARSE, check
    )


def _decode_batch(batch: BatchEncoding[Any], check: bool) -> Any:
    if batch._sliced:
        return _decode_slice_batch(batch, check)
    offsets, shapes, sparse = batch.offsets, batch.shapes, batch._SPARSE
    if isinstance(shapes, list):
        # Padding belongs to no item, so only the check minds it.
        entries = batch._unpadded() if check else (batch.values, batch._steps)
        listed = *entries, *join_shapes(shapes), offsets
        return list(call_op(_ops._decode_list.default, *listed, sparse, check))
    parts = batch.values, batch._steps, shapes, batch._count, offsets
    return call_op(_ops._decode.default, *parts, sparse, check)


def _decode_batch_into(batch: BatchEncoding[Any], out: ArrayLike, check: bool) -> None:
    values, shape = batch.values, batch._shapes
    if isinstance(shape, list) or (batch._sliced and not batch._stacked):
        raise ValueError("out needs a batch of one tensor: decode a list's items one by one")
    if not batch._stacked:  # It may be padded to any length that holds all entries.
        tensor = _checks.destination(out, "out", values)
        shape = resized(shape, 1, tensor.shape[1]) if tensor.dim() > 1 else shape
    tensor = shaped_destination(out, "out", values, shape)
    if batch._sliced:
        with torch.no_grad():
            _bits.copy_(tensor, _decode_slice_batch(batch, check))
        return
    if check and not batch._stacked:
        batch._check([math.prod(shape[1:])], padded=True)
    parts = values, batch._steps, batch._count, batch.offsets, batch._SPARSE
    _checks.write(_ops._decode_into.default, tensor, *parts, check and batch._stacked)


def _decode_parts(
    values: Tensor, lengths: Tensor, dim: int | None, out: ArrayLike | None, check: bool
) -> Any:
    dim = None if dim is None else _checks.dim(dim, values.shape, "values")
    sliced = dim is not None and values.dim() > 1
    if out is None and sliced:
        return call_op(_ops.decode_slices.default, values, lengths, dim)
    if out is None:
        return call_op(_ops._decode.default, values, lengths, None, None, None, False, True)
    tensor = _checks.destination(out, "out", values)
    if sliced:
        return _decode_slices(Runs(values, lengths, tensor.shape, None, dim), out, check)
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
    encoded: ArrayLike,
    lengths: ArrayLike,
    out: None = None,
    *,
    dim: int | None = None,
    check: bool = True,
) -> Tensor: ...
@overload
def decode(
    encoded: ArrayLike,
    lengths: ArrayLike,
    out: Array,
    *,
    dim: int | None = None,
    check: bool = True,
) -> Array: ...
def decode(
    encoded: Runs | SparseRuns | RunsBatch | SparseRunsBatch | ArrayLike,
    lengths: ArrayLike | None = None,
    out: ArrayLike | None = None,
    *,
    dim: int | None = None,
    check: bool = True,
) -> ArrayLike | list[Tensor]:
    """Decodes value runs, sparse runs, a batch, or values and lengths given apart.

    Sparse runs decode to zeros wherever nothing was kept.

    Args:
        encoded: The encoding, or with `lengths` an array of values: 1-D, unless there is a `dim`.
        lengths: How often each value repeats, in any integer dtype. Zeros are allowed.
        out: An array to fill, with the dtype of the values. It needs the encoding's shape, or with
            `lengths` any shape of `sum(lengths)` elements. After an encoding, pass it by name. A
            batch from `lengths`, a jagged tensor or `select` fills a padded array, of any size in
            dim 1 that holds its entries, with zeros after each item.
        dim: With `lengths`, repeats the slices along this dim, as `repeat_interleave` does. An
            encoding knows its own.
        check: If False, the lengths or gaps are not validated, and the call does not wait for the
            device, unless it has no `out` and must sum `lengths` or read a batch's `shapes`. An
            encoder's unchanged result is treated so in any case, since it needs no check.

    Returns:
        `out`, if it is given. Otherwise a contiguous tensor of the encoding's shape, the repeated
        values for values and `lengths`, or a list of tensors for a batch whose `shapes` is a list.

    Raises:
        TypeError: If `encoded` is an array without `lengths` or an encoding with them or a `dim`,
            `lengths` are not integers, or `out` has another dtype.
        ValueError: If the encoding is malformed or was cut off by its capacity, or if `out` has the
            wrong shape, cannot be written to, or is given for a batch of a list. Malformed are
            negative lengths, gaps below -1, lengths that do not sum to the number of elements, and
            gaps that pass it.

    Examples:
        >>> rle.decode(torch.tensor([7, 0]), torch.tensor([3, 1])).tolist()
        [7, 7, 7, 0]
        >>> rle.decode(torch.tensor([[4, 9], [4, 1]]), torch.tensor([2, 1]), dim=0).tolist()
        [[4, 9], [4, 9], [4, 1]]
    """
    simple = lengths is None and out is None and dim is None and not is_dynamo_compiling()
    if (
        simple
        and isinstance(encoded, SingleEncoding)
        and encoded._count is None
        and encoded.dim is None
    ):
        checks = check and (encoded._trusted is None or encoded._needs(check))
        dense: Tensor | None = call_directly(
            _DECODE,
            encoded.values,
            encoded._steps,
            encoded.shape,
            None,
            None,
            encoded._SPARSE,
            checks,
        )
        if dense is not None:
            return dense
    is_encoding = isinstance(encoded, (SingleEncoding, BatchEncoding))
    if is_encoding == (lengths is not None):
        raise TypeError(
            "decode takes an encoding with out= by name, or values and lengths, but got "
            f"{type(encoded).__name__} {'and a second argument' if is_encoding else 'alone'}"
        )
    if is_encoding and dim is not None:
        raise TypeError("dim goes with values and lengths: an encoding knows its own")
    result: ArrayLike | list[Tensor]
    if isinstance(encoded, SingleEncoding):
        result = _decode_single(encoded, out, encoded._needs(check))
    elif isinstance(encoded, BatchEncoding) and out is not None:
        # Items that differ in size may not fit `out`, however well formed they are.
        _decode_batch_into(encoded, out, encoded._needs(check) if encoded._stacked else check)
        result = out
    elif isinstance(encoded, BatchEncoding):
        # The ordered sums of a gradient take far less memory if they know of a check.
        is_ordered = encoded.values.requires_grad and torch.are_deterministic_algorithms_enabled()
        result = _decode_batch(encoded, check if is_ordered else encoded._needs(check))
    else:
        values = _checks.source(encoded, "values")
        result = _decode_parts(values, _checks.integers(lengths, "lengths"), dim, out, check)
    return result


def decode_sparse(
    values: ArrayLike, gaps: ArrayLike, shape: Sequence[int], *, check: bool = True
) -> Tensor:
    """Decodes sparse runs that are given apart, as `decode(SparseRuns(values, gaps, shape))` does.

    Args:
        values: A 1-D array of the kept elements.
        gaps: How many elements are skipped before each value, in any integer dtype.
        shape: The shape of the result.
        check: As in `decode`.

    Returns:
        A tensor of that shape, with zeros wherever nothing was kept.

    Raises:
        ValueError: If a gap is below -1, or the gaps pass the end of the shape.

    Examples:
        >>> rle.decode_sparse(torch.tensor([7, 5]), torch.tensor([1, 1]), (5,)).tolist()
        [0, 7, 0, 5, 0]
    """
    return decode(SparseRuns(values, gaps, shape), check=check)
