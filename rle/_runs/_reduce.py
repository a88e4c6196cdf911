"""Pooling a tensor over the runs of an encoding."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .. import _bits, _checks
from .._dispatch import call_op
from .._symbolic import require, same_sizes
from .._typing import ArrayLike
from ._batches import RunsBatch
from ._encoding import REDUCTIONS, rising
from ._single import Runs

_ops = torch.ops.rle


def _as_rows(obj: object, name: str, leading: Sequence[int]) -> Tensor:
    """`obj` with its leading dims as one. That copies it only if no view can do so."""
    y = _checks.source(obj, name)
    rank = len(leading)
    if not same_sizes(y.shape[:rank], leading):
        raise ValueError(
            f"the shape of {name} must begin with the encoded dims, {tuple(leading)}, "
            f"but is {tuple(y.shape)}"
        )
    return y if rank == 1 else _bits.flatten(y, rank - 1) if rank > 0 else y.unsqueeze(0)


def _listed(ys: Sequence[Any], batch: RunsBatch, check: bool) -> tuple[Tensor, Tensor]:
    shapes = batch._encoded_shapes()
    if len(ys) != len(shapes):
        raise ValueError(f"y must have the batch's {len(shapes)} items, but has {len(ys)}")
    rows = [_as_rows(y, f"y[{item}]", shapes[item]) for item, y in enumerate(ys)]
    for item, item_rows in enumerate(rows):
        _checks.same_dtype(item_rows, f"y[{item}]", rows[0], "y[0]")
        if item_rows.shape[1:] != rows[0].shape[1:] or item_rows.device != rows[0].device:
            raise ValueError(f"y[{item}] must have the device and the trailing dims of y[0]")
    joined = _bits.cat(rows) if rows else batch.values.new_empty(0, dtype=torch.float32)
    return joined, batch._bounds(check, [math.prod(shape) for shape in shapes])


def _padded(obj: object, batch: RunsBatch, check: bool) -> tuple[Tensor, Tensor]:
    y = _checks.source(obj, "y")
    leading = batch._items(), y.shape[1] if y.dim() > 1 else 0, *batch._row_shape()
    rows = _as_rows(y, "y", leading)
    if check and batch._sizes is None:
        batch._check()
    return rows, batch._bounds(check, [math.prod(leading[1:])], padded=True)


def _jagged(y: Any, batch: RunsBatch, check: bool) -> tuple[Tensor, Tensor]:
    values, starts, lengths = _checks.jagged(y, "y")
    row_shape = batch._row_shape()
    rows = _as_rows(values, "the values of y", (values.shape[0], *row_shape))
    if y.shape[0] != batch._items():
        raise ValueError(f"y must have the batch's {len(batch)} items, but has {y.shape[0]}")
    if check:
        slots = starts.diff()
        used = slots if lengths is None else lengths
        inside = (used <= slots).all() & (starts[0] >= 0) & (starts[-1] <= values.shape[0])
        require(inside, "the items of y must lie in order within its values")
        require(used == batch._item_rows(), "each item of y must be as long as that of the batch")
    origins = starts.long() * math.prod(row_shape)
    return rows, batch._bounds(check, origins=origins if check else rising(origins))


def _check_dtype(dtype: torch.dtype, op: str) -> None:
    if dtype.is_complex:
        takes = op in ("sum", "mean")
    else:
        takes = dtype.itemsize > 1 if dtype.is_floating_point else op != "mean"
    if not takes:
        raise TypeError(f"y must have a dtype that torch.{op} takes, but got {dtype}")


def reduce(
    y: ArrayLike | Sequence[ArrayLike],
    runs: Runs | RunsBatch,
    op: Literal["sum", "mean", "amax", "amin"],
    *,
    check: bool = True,
) -> Tensor:
    """Reduces `y` over each run.

    Half types are summed in float32, and long runs in float64. A NaN spreads to its run's result.

    Args:
        y: An array whose leading dims are the encoded ones: the encoding's shape, or with a `dim`
            only that dim. For a batch they follow the dim of its items. If those differ in size,
            `y` is padded along dim 1, a jagged nested tensor, or a list.
        runs: A `Runs` or a `RunsBatch`. Its values are not used.
        op: `"sum"`, `"mean"`, `"amax"` or `"amin"`.
        check: If False, the lengths are not validated, and the call does not wait for the device,
            unless `y` is a list and needs the batch's `shapes`.

    Returns:
        A row for each of `runs.lengths`, with the remaining dims and the dtype of `y`. Integers and
        bools sum to int64. Rows of padding are zero. An empty run has a sum of 0, a mean of NaN,
        and as `amax` the lowest value of the dtype, which is `-inf` for floats.

    Raises:
        TypeError: If `runs` is neither of those, or torch's function `op` does not take the dtype
            of `y`.
        ValueError: If `op` is unknown, the shape of `y` does not fit, or the encoding is malformed
            or cut off, as in `decode`.

    Examples:
        >>> runs = rle.encode(torch.tensor([5, 5, 7]))
        >>> rle.reduce(torch.tensor([[1.0, 2.0], [3.0, 6.0], [0.0, 9.0]]), runs, "mean").tolist()
        [[2.0, 4.0], [0.0, 9.0]]
    """
    if not isinstance(runs, (Runs, RunsBatch)):
        raise TypeError(f"runs must be a Runs or a RunsBatch, but got {type(runs).__name__}")
    if op not in REDUCTIONS:
        raise ValueError(f"op must be 'sum', 'mean', 'amax' or 'amin', but got {op!r}")
    bounds = None
    if isinstance(runs, Runs):
        rows = _as_rows(y, "y", runs._encoded_shape())
    elif isinstance(y, (list, tuple)):
        rows, bounds = _listed(y, runs, runs._needs(check))
    elif isinstance(y, Tensor) and y.is_nested:
        rows, bounds = _jagged(y, runs, check)
    elif runs._stacked:
        leading = runs._items(), *runs._encoded_shape()
        rows, bounds = _as_rows(y, "y", leading), runs._bounds(runs._needs(check))
    else:
        rows, bounds = _padded(y, runs, check)
    _check_dtype(rows.dtype, op)
    if rows.device != runs.device:
        raise ValueError(f"y must be on the device of runs, {runs.device}, but is on {rows.device}")
    code, steps, count = REDUCTIONS.index(op), runs._steps, runs._count
    reduced: Tensor = (
        call_op(
            _ops._reduce_entries.default, rows, steps, count, 0, code, False, runs._needs(check)
        )
        if bounds is None
        else call_op(_ops._reduce.default, rows, bounds, 0, code)
    )
    return reduced
