"""Items, bands and crops of a batch."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _bits, _checks
from .._jit_trace import in_jit_trace, refuse_trace
from .._subclasses import naming_wrappers
from .._typing import ArrayLike
from ._arrays import view_or_copy, viewed


def _read_dim(dim: Any, rank: int) -> int:
    if isinstance(dim, bool) or not (isinstance(dim, int) or hasattr(dim, "__index__")):
        raise TypeError(f"dim must be an integer, but got {type(dim).__name__}")
    if rank == 0:
        raise ValueError("batch must have a dim to split, but is 0-dim")
    index = operator.index(dim)
    if not -rank <= index < rank:
        raise ValueError(f"dim must be from {-rank} to {rank - 1}, but got {index}")
    return index


@naming_wrappers
def zero_copy_split(
    batch: ArrayLike, dim: int = 0, *, sizes: Sequence[int] | None = None, readonly: bool = False
) -> list[Tensor]:
    """Splits an array into views. It never copies.

    Args:
        batch: The array to split.
        dim: The dim to split along.
        sizes: Keeps `dim`, and gives bands of these sizes. Without it, `dim` is dropped and each
            item gets a view.
        readonly: Lets read-only memory be viewed, as in `as_tensor`.

    Returns:
        The views, each of which keeps the memory alive. Those of a tensor behave as the views from
        `torch.unbind` do: gradients flow through them, and they share its version counter.

    Raises:
        ValueError: If `batch` cannot be viewed, `dim` is out of range, or `sizes` do not add up to
            its size.

    Examples:
        >>> images = torch.zeros(2, 4, 6, 3)
        >>> [tuple(image.shape) for image in rle.zero_copy_split(images)]
        [(4, 6, 3), (4, 6, 3)]
        >>> [tuple(band.shape) for band in rle.zero_copy_split(images, -1, sizes=[2, 1])]
        [(2, 4, 6, 2), (2, 4, 6, 1)]
    """
    tensor = _checks.dense(viewed(batch, "batch", readonly), "batch")
    dim = _read_dim(dim, tensor.dim())
    if sizes is None:
        if (count := tensor.shape[dim]) >= 2**31:
            raise ValueError(f"batch must have fewer than 2^31 items, but has {count}")
        return list(tensor.unbind(dim))
    bands = _checks.shape(sizes, "sizes")
    if sum(bands) != tensor.shape[dim]:
        raise ValueError(
            f"sizes must add up to the size of dim {dim}, {tensor.shape[dim]}, "
            f"but got {list(bands)}"
        )
    return list(tensor.split_with_sizes(bands, dim))


def _center(tensor: Tensor, size: Sequence[int]) -> Tensor:
    """The middle of `tensor`, with its last dims no larger than `size`."""
    for dim, want in enumerate(size, tensor.dim() - len(size)):
        have = tensor.shape[dim]
        # A traced program must crop larger inputs too. On smaller ones, `narrow` raises.
        if want < have or (in_jit_trace() and want == have):
            tensor = tensor.narrow(dim, (have - want) // 2, want)
    return tensor


def _padded(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    result = tensor.new_zeros(shape)
    _center(result, tensor.shape).copy_(tensor)
    return result


@naming_wrappers
def center_crop(x: ArrayLike, size: Sequence[int], *, readonly: bool = False) -> Tensor:
    """Crops or pads the last dims of an array around their center.

    Args:
        x: The array.
        size: The new sizes of the last `len(size)` dims. The offset in each is `abs(old - new) //
            2`.
        readonly: Lets read-only memory be viewed, as in `as_tensor`.

    Returns:
        A view if no side grows, and otherwise a zero-padded copy. The crop of an array that
        `as_tensor` would copy is a copy too. To be sure that writes arrive, crop `as_tensor(x,
        copy=False)`.

    Examples:
        >>> rle.center_crop(torch.arange(5), [2]).tolist()
        [1, 2]
        >>> rle.center_crop(torch.tensor([7, 8]), [5]).tolist()
        [0, 7, 8, 0, 0]
    """
    imported = view_or_copy(x, "x")
    tensor = _checks.in_memory(imported.tensor, "x")
    wanted = _checks.shape(size, "size")
    if len(wanted) > tensor.dim():
        raise ValueError(
            f"size must have no more entries than x has dims, {tensor.dim()}, "
            f"but got {tuple(wanted)}"
        )
    kept = _center(tensor, wanted)
    shape = tensor.shape[: tensor.dim() - len(wanted)] + wanted
    if kept.shape == shape and imported.shared and (readonly or not imported.readonly):
        return kept
    refuse_trace("a center_crop that pads or copies")
    return _bits.moved(lambda whole: _padded(_center(whole, wanted), shape), tensor)
