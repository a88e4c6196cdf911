"""Computing on encodings without decoding them. Time and memory follow the number of entries."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor

from .. import _bits, _checks
from .._dispatch import call_detached, call_op
from .._symbolic import known_true, needs_wide, same_sizes
from .._typing import ArrayLike
from ._encoding import join_items, merge_neighbours, resized
from ._single import Runs, SingleEncoding, SparseRuns

_ops = torch.ops.rle
_Single = TypeVar("_Single", Runs, SparseRuns)


def _require_single(obj: object, name: str) -> None:
    if not isinstance(obj, SingleEncoding):
        raise TypeError(f"{name} must be a Runs or a SparseRuns, but got {type(obj).__name__}")
    _checks.countable(obj._encoded_shape(), name)


def _require_alike(encodings: Sequence[SingleEncoding], name: str, free_dim: int | None) -> None:
    """Checks that all have the type, dim, device and shape of the first, but for `free_dim`."""
    first = encodings[0]
    for index, other in enumerate(encodings):
        label, model = f"{name}[{index}]", f"{name}[0]"
        if not isinstance(other, SingleEncoding) or other._SPARSE != first._SPARSE:
            raise TypeError(
                f"{label} must be a {type(first).__name__}, but got {type(other).__name__}"
            )
        if other.dim != first.dim:
            raise ValueError(
                f"{label} must have the dim of {model}, {first.dim}, but has {other.dim}"
            )
        if other.device != first.device:
            raise ValueError(
                f"{label} must be on the device of {model}, {first.device}, "
                f"but is on {other.device}"
            )
        if not same_sizes(other.shape, first.shape, but=free_dim):
            apart = "" if free_dim is None else f" except in dim {free_dim}"
            raise ValueError(
                f"{label} must have the shape of {model}, {tuple(first.shape)}{apart}, "
                f"but has {tuple(other.shape)}"
            )


def _read_dim(dim: int, encoded: SingleEncoding) -> int:
    dim = _checks.dim(dim, encoded.shape, "the encoding")
    if dim != 0 and encoded.dim is None:
        raise ValueError(
            f"dim must be 0 for runs in row-major order, but got {dim}: encode with dim="
        )
    return dim


# The two halves of a list of encodings. Each comes with its own halves, which one encoding lacks,
# and with the numbers of its pieces that cover the pieces of the whole list.
_Halves: TypeAlias = list[tuple["_Halves", Tensor]]


def _cut_in_halves(encodings: Sequence[SingleEncoding]) -> tuple[Tensor, Tensor | None, _Halves]:
    """The steps and count of the pieces. As in a merge sort, each border is moved log n times."""
    first, middle = encodings[0], len(encodings) // 2
    if middle == 0:
        return first._steps, first._count, []
    a, a_count, a_halves = _cut_in_halves(encodings[:middle])
    b, b_count, b_halves = _cut_in_halves(encodings[middle:])
    parts = a, a_count, b, b_count, first._size(), first._SPARSE, needs_wide(first._size())
    steps, of_a, of_b = call_detached(_ops._cut.default, *parts)
    return steps, None, [(a_halves, of_a), (b_halves, of_b)]


def _entry_numbers(halves: _Halves, pieces: Tensor | None = None) -> Iterator[Tensor]:
    """Yields for each encoding the numbers of its entries that cover these pieces, or all."""
    for inner, inner_numbers in halves:
        numbers = (
            inner_numbers
            if pieces is None
            else call_detached(_ops._gather.default, inner_numbers, pieces, 0)
        )
        yield from _entry_numbers(inner, numbers) if inner else [numbers]


def _cut_alike(encodings: Sequence[SingleEncoding]) -> tuple[list[Tensor], Tensor]:
    """Cuts all at every border of any. Gives the values of each, and the steps that they share."""
    first = encodings[0]
    if len(encodings) == 1:
        only, steps = first._window(0, first._size())
        return [only], steps
    steps, _, halves = _cut_in_halves(encodings)
    pairs = zip(encodings, _entry_numbers(halves), strict=True)
    op = _ops._gather.default
    return [call_op(op, operand.values, at, first._axis) for operand, at in pairs], steps


def narrow(encoded: _Single, start: int, length: int, *, dim: int = 0) -> _Single:
    """Gives the encoding of `decode(encoded).narrow(dim, start, length)`. It waits for the device.

    Args:
        encoded: A `Runs` or a `SparseRuns`.
        start: The first index to keep. A negative one counts from the end.
        length: How many to keep.
        dim: The dim to narrow. Only an encoding with a `dim` takes another than 0.

    Returns:
        An encoding of the same type and `dim`, without padding or empty runs.

    Raises:
        ValueError: If the range or `dim` lies outside the shape, or the encoding is malformed or
            cut off, as in `decode`.

    Examples:
        >>> values, lengths = rle.narrow(rle.encode(torch.tensor([5, 5, 5, 5, 8, 8, 8, 2])), 2, 3)
        >>> values.tolist(), lengths.tolist()
        ([5, 8], [2, 1])
    """
    _require_single(encoded, "encoded")
    dim = _read_dim(dim, encoded)
    size = encoded.shape[dim]
    requested, length = _checks.integer(start, "start"), _checks.whole_number(length, "length")
    start = requested + size if known_true(requested < 0) else requested
    if known_true(start < 0) or known_true(start + length > size):
        raise ValueError(
            f"start and length must lie within the size of dim {dim}, {size}, "
            f"but got {requested} and {length}"
        )
    if dim == encoded._axis:
        row = math.prod(encoded.shape[1:]) if encoded.dim is None else 1
        values, steps = encoded._window(start * row, (start + length) * row)
    else:
        size = encoded._size()
        values = encoded.values.narrow(dim, start, length)
        values, steps = encoded._window(0, size, values)
        if not encoded._SPARSE:
            values, steps = merge_neighbours(values, steps, encoded._axis, size)
    return encoded._unchecked(values, steps, resized(encoded.shape, dim, length), None, encoded.dim)


def cat(encodings: Sequence[_Single], *, dim: int = 0) -> _Single:
    """Gives the encoding of `torch.cat` of the decoded tensors. It waits for the device.

    Args:
        encodings: One or more `Runs`, or one or more `SparseRuns`, with one `dim` and device. Their
            dtypes are promoted as in `torch.cat`.
        dim: The dim to join along. Only encodings with a `dim` take another than 0.

    Returns:
        An encoding of the same type and `dim`, without padding. Equal runs that meet are merged.

    Raises:
        TypeError: If `encodings` is not a list or tuple of one of those types, or torch cannot
            promote their dtypes.
        ValueError: If it is empty, the encodings differ in `dim`, device or another size than that
            of `dim`, one is malformed or cut off as in `decode`, or the result would have 2⁶³ - 1
            elements or more.

    Examples:
        >>> a, b = rle.encode(torch.tensor([1, 2])), rle.encode(torch.tensor([2, 2]))
        >>> rle.cat([a, b]).lengths.tolist()
        [1, 3]
    """
    if not isinstance(encodings, (list, tuple)):
        raise TypeError(f"encodings must be a list or tuple, but got {type(encodings).__name__}")
    if len(encodings) == 0:
        raise ValueError("encodings must hold an encoding or more, but is empty")
    first: _Single = encodings[0]
    _require_single(first, "encodings[0]")
    dim = _read_dim(dim, first)
    _require_alike(encodings, "encodings", dim)
    _checks.promotable([part.dtype for part in encodings], "encodings")
    shape = list(first.shape)
    shape[dim] = sum([part.shape[dim] for part in encodings])
    _checks.countable(shape, "the joined encodings")
    if dim == first._axis:
        sizes = [part._size() for part in encodings]
        entries = [part._unpadded() for part in encodings]
        values, steps = join_items(entries, sizes, dim, first._SPARSE)
        size = sum(sizes)
    else:
        pieces, steps = _cut_alike(encodings)
        values, size = _bits.cat(pieces, dim), first._size()
    if not first._SPARSE:
        values, steps = merge_neighbours(values, steps, first._axis, size)
    return first._unchecked(values, steps, torch.Size(shape), None, first.dim)


def take(encoded: Runs | SparseRuns, index: ArrayLike, *, check: bool = True) -> Tensor:
    """Gives `torch.take(decode(encoded), index)`.

    Args:
        encoded: A `Runs` or a `SparseRuns`.
        index: Flat indices in row-major order, of any integer dtype and shape. Negative ones count
            from the end.
        check: If False, nothing is validated, the call does not wait for the device, and an index
            that is out of range gives zero.

    Returns:
        A tensor of the shape of `index`.

    Raises:
        ValueError: If an index is out of range, or the encoding is malformed or cut off, as in
            `decode`.

    Examples:
        >>> rle.take(rle.encode(torch.tensor([5, 5, 8, 2])), torch.tensor([1, 2, -1])).tolist()
        [5, 8, 2]
    """
    _require_single(encoded, "encoded")
    indices = _checks.integers(index, "index")
    shape = [encoded._size()] if encoded.dim is None else encoded.shape
    parts = encoded._steps, encoded._count, shape, encoded._axis, encoded._SPARSE
    numbers = call_detached(_ops._find.default, *parts, indices.flatten(), check)
    values = _bits.flatten(encoded.values)
    taken: Tensor = call_op(_ops._gather.default, values, numbers, 0)
    return taken.view(indices.shape)


def apply(fn: Callable[..., Tensor], *runs: Runs) -> Runs:
    """Gives the encoding of `fn` of the decoded tensors. It waits for the device.

    Args:
        fn: An elementwise function, which may change the dtype. It is called once, with the values
            of each of `runs`, cut at the borders of all.
        runs: One or more `Runs` with one shape, `dim` and device.

    Returns:
        The runs of the result, in which equal neighbours are merged.

    Raises:
        TypeError: If `fn` is not callable or returns no tensor, or another argument is no `Runs`.
        ValueError: If the runs differ in shape, `dim` or device, one is malformed or cut off as in
            `decode`, or the result of `fn` has another shape or device than its arguments.

    Examples:
        >>> a, b = rle.encode(torch.tensor([1, 1, 2, 2])), rle.encode(torch.tensor([3, 2, 1, 0]))
        >>> values, lengths = rle.apply(torch.add, a, b)
        >>> values.tolist(), lengths.tolist()
        ([4, 3, 2], [1, 2, 1])
    """
    if not callable(fn):
        raise TypeError(f"fn must be callable, but got {type(fn).__name__}")
    if len(runs) == 0 or not isinstance(runs[0], Runs):
        kind = type(runs[0]).__name__ if len(runs) > 0 else "none"
        raise TypeError(f"apply takes one Runs or more after fn, but got {kind}")
    _require_single(runs[0], "runs[0]")
    _require_alike(runs, "runs", None)
    first = runs[0]
    pieces, steps = _cut_alike(runs)
    result = fn(*pieces)
    if not isinstance(result, Tensor):
        raise TypeError(f"fn must return a tensor, but returned {type(result).__name__}")
    wanted = pieces[0].shape
    if not same_sizes(result.shape, wanted):
        raise ValueError(
            f"fn must be elementwise, but turned shape {tuple(wanted)} into {tuple(result.shape)}"
        )
    result = _checks.source(result, "the result of fn")
    values, lengths = merge_neighbours(result, steps, first._axis, first._size())
    return Runs._unchecked(values, lengths, first.shape, None, first.dim)
