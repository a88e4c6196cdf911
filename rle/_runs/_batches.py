"""The encodings of many tensors, stored end to end."""

import math
import operator
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Generic, SupportsIndex, TypeVar, cast

import torch
from torch import Tensor
from typing_extensions import Self

from .. import _checks
from .._jit_trace import refuse_trace
from .._symbolic import as_size, require
from .._typing import ArrayLike
from .._uploads import uploaded
from ._encoding import Encoding, StepArguments, bytes_of, resized
from ._locate import Located
from ._padded import to_padded
from ._single import Runs, SingleEncoding, SparseRuns

Shapes = torch.Size | list[torch.Size]
_Item = TypeVar("_Item", bound=SingleEncoding)


def _read_shapes(shapes: Any) -> Shapes:
    if not isinstance(shapes, Sequence):
        raise TypeError(
            f"shapes must be a shape or a list of them, but got {type(shapes).__name__}"
        )
    if not isinstance(shapes, torch.Size) and all(isinstance(s, Sequence) for s in shapes):
        return [_checks.shape(shape, f"shapes[{item}]") for item, shape in enumerate(shapes)]
    if len(shapes) == 0:
        raise ValueError("shapes must have a dim 0 to hold the items, but is 0-dim")
    return _checks.shape(shapes, "shapes")


class BatchEncoding(Encoding, Generic[_Item]):
    _TENSORS = ("values", "_steps", "offsets", "_count", "_sizes")
    _OTHERS = ("_shapes", "dim")
    _ITEM: ClassVar[type[SingleEncoding]]

    offsets: Tensor
    """The int64 bounds of the items: item `i` has the entries `offsets[i]:offsets[i + 1]`."""
    _shapes: Shapes
    # A ragged batch keeps each item's size along `_axis` on the device, so that making it needs no
    # wait. `_shapes` then has the number of items, and their other sizes.
    _sizes: Tensor | None = None
    # Not kept with a count: a CUDA graph may hold that call, and rewrite its tensors.
    _host_shapes: list[torch.Size] | None = None
    _host_offsets: list[int] | None = None

    def _set_parts(
        self,
        values: object,
        steps: object,
        offsets: object,
        shapes: object,
        count: object,
        dim: object,
    ) -> None:
        self._set_entries(values, steps, count, dim)
        self.offsets = self._companion(offsets, "offsets", rank=1).long()
        self._shapes = _read_shapes(shapes)
        if dim is not None:
            for shape in self._shapes if isinstance(self._shapes, list) else [self._shapes[1:]]:
                self._require_slices_of(shape, "the shape of each item")
        if not torch.compiler.is_compiling() and len(self.offsets) != len(self) + 1:
            raise ValueError(
                f"offsets must have {len(self) + 1} entries for {len(self)} items, "
                f"but has {len(self.offsets)}"
            )

    @classmethod
    def _unchecked(
        cls,
        values: Tensor,
        steps: Tensor,
        offsets: Tensor,
        shapes: Shapes,
        count: Tensor | None = None,
        sizes: Tensor | None = None,
        dim: int | None = None,
    ) -> Self:
        self = object.__new__(cls)
        self.values = values
        self._steps = steps
        self.offsets = offsets
        self._shapes = shapes
        self._count = count
        self._sizes = sizes
        self.dim = dim
        return self

    @property
    def shapes(self) -> torch.Size | list[torch.Size]:
        """The whole tensor's shape, or a list of the items' shapes. `decode` returns that form.

        A batch from `lengths`, a jagged tensor or `select` has a list. Reading it waits for the
        device: the first time, or with a capacity each time.
        """
        shapes = self._read_shapes()
        return shapes.copy() if isinstance(shapes, list) and self._sizes is not None else shapes

    def _read_shapes(self) -> torch.Size | list[torch.Size]:
        """As `shapes`, but it may return the cached list, which the caller must not change."""
        if self._sizes is None:
            return self._shapes
        refuse_trace("the shapes of a batch whose items have lengths of their own")
        if self._host_shapes is not None:
            return self._host_shapes
        shapes = [self._ragged_shape(size) for size in self._sizes.tolist()]
        if not torch.compiler.is_compiling() and self._count is None:
            self._host_shapes = shapes
        return shapes

    def _ragged_shape(self, size: Any) -> torch.Size:
        return resized(cast(torch.Size, self._shapes)[1:], self._axis, as_size(size))

    @property
    def _stacked(self) -> bool:
        """Whether it decodes to one tensor."""
        return self._sizes is None and not isinstance(self._shapes, list)

    def _encoded_shape(self, shape: Sequence[int] | None = None) -> Sequence[int]:
        """The dims of an item's shape that the entries cover. By default, of a stacked one's."""
        shape = cast(torch.Size, self._shapes)[1:] if shape is None else shape
        return shape if self.dim is None else (shape[self.dim],)

    def _encoded_shapes(self) -> list[Sequence[int]]:
        shapes = self._read_shapes()
        if isinstance(shapes, list):
            return [self._encoded_shape(shape) for shape in shapes]
        return [self._encoded_shape()] * shapes[0]

    def _row_shape(self) -> Sequence[int]:
        """The encoded dims after the one along which items are padded. All must share them."""
        if not isinstance(self._shapes, list):
            shapes = [self._encoded_shape()]
        else:
            shapes = self._encoded_shapes() or [(0,)]
        if any(len(shape) == 0 or shape[1:] != shapes[0][1:] for shape in shapes):
            raise ValueError("only items that differ in their first dim alone can be padded")
        return shapes[0][1:]

    def _item_rows(self) -> Tensor:
        """Each item's size in the dim along which it is padded."""
        if self._sizes is not None:
            return self._sizes
        rows = [shape[0] for shape in self._encoded_shapes()]
        return uploaded(torch.tensor(rows, dtype=torch.int64, device="cpu"), self.device)

    def _step_arguments(self) -> StepArguments:
        if self._stacked:
            sizes = [math.prod(self._encoded_shape())]
        elif self._sizes is None:
            sizes = [math.prod(shape) for shape in self._encoded_shapes()]
        else:
            sizes = []
        return self._steps, self._count, self.offsets, sizes

    def _offsets_of(self, item: int) -> list[int]:
        if self._count is not None:
            return self._rising(self.offsets[item : item + 2].tolist(), len(self._unpadded()[1]))
        if self._host_offsets is None:
            self._host_offsets = self._rising(self.offsets.tolist(), len(self._steps), whole=True)
        return self._host_offsets[item : item + 2]

    def _rising(self, offsets: list[int], entries: int, whole: bool = False) -> list[int]:
        rising = all(low <= high for low, high in pairwise([0, *offsets, entries]))
        if not rising or (whole and (offsets[0], offsets[-1]) != (0, entries)):
            raise ValueError(
                f"offsets must rise from 0 to the number of entries, {entries}, "
                f"but got {self.offsets}"
            )
        return offsets

    def _items(self) -> int:
        """The number of items. Unlike `len`, this keeps a symbolic size symbolic."""
        return len(self._shapes) if isinstance(self._shapes, list) else self._shapes[0]

    def _entries_of(self, item: int) -> tuple[Tensor, Tensor]:
        if not torch.compiler.is_compiling():
            return self._entries(*self._offsets_of(item))
        offsets, room = self.offsets, self._steps.shape[0]
        whole = (offsets[0] == 0) & (offsets[-1] == self.count) & (offsets[-1] <= room)
        rising = (offsets[:-1] <= offsets[1:]).all()
        require(whole & rising, "offsets must rise from 0 to the number of entries")
        return self._entries(offsets[item].item(), offsets[item + 1].item())

    def _shape_of(self, item: int) -> torch.Size:
        if self._sizes is not None and (self._count is not None or torch.compiler.is_compiling()):
            return self._ragged_shape(self._sizes[item].item())
        shapes = self._read_shapes()
        return shapes[item] if isinstance(shapes, list) else shapes[1:]

    @property
    def nbytes(self) -> int:
        """The bytes of the values, the lengths or gaps, and the offsets."""
        return bytes_of(self.values, self._steps, self.offsets)

    def __len__(self) -> int:
        """The number of items."""
        return self._items()

    def __getitem__(self, index: SupportsIndex) -> _Item:
        """Gives one item. That waits for the device: the first time, or with a capacity each time.

        Args:
            index: The item's position. A negative one counts from the end.

        Returns:
            A `Runs` or `SparseRuns` that views the batch's memory.

        Raises:
            IndexError: If it is out of range.
            ValueError: If `offsets` do not rise from 0 to the number of entries.
        """
        if isinstance(index, Tensor) and index.dtype in (torch.bool, torch.uint8):
            raise TypeError(f"index must be an integer, but a tensor of {index.dtype} holds flags")
        refuse_trace("an item of a batch")
        item = operator.index(index)
        items = self._items()
        if not -items <= item < items:
            raise IndexError(f"index {item} is out of range for a batch of {items} items")
        values, steps = self._entries_of(item + items if item < 0 else item)
        shape = self._shape_of(item)
        return cast(_Item, self._ITEM._unchecked(values, steps, shape, None, self.dim))

    def __iter__(self) -> Iterator[_Item]:
        """Yields each item, as indexing gives it."""
        return (self[item] for item in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        shapes = self._shapes
        plain = [tuple(shape) for shape in shapes] if isinstance(shapes, list) else tuple(shapes)
        parts: tuple[Any, ...] = self.values, self._steps, self.offsets, plain
        if self._count is not None or self.dim is not None:
            parts += self._count, self.dim
        return type(self), parts, None if self._sizes is None else {"sizes": self._sizes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._sizes = self._companion(state["sizes"], "sizes", rank=1)

    def __repr__(self) -> str:
        if not self._stacked:
            return self._describe(items=len(self))
        whole = self._shapes
        return self._describe(shape=tuple(whole) if isinstance(whole, torch.Size) else whole)


class RunsBatch(BatchEncoding[Runs], Located):
    """The value runs of many items, end to end, as `encode_batch` returns them.

    Args:
        values: The values of all items: a 1-D array, or with `dim` the slices along that dim.
        lengths: A 1-D array of any integer dtype, with one for each value and on their device.
        offsets: A 1-D array of integers on that device: where each item's entries start, and then
            their total.
        shapes: The shape of a tensor whose items lie along dim 0, or a list of the items' shapes.
        count: The `count` of a batch that was made with a `capacity`.
        dim: The dim of each item whose slices are counted, instead of elements.
    """

    __module__ = "rle"  # Pickles name the class by this.
    _SPARSE = False
    _ITEM = Runs

    def __init__(
        self,
        values: ArrayLike,
        lengths: ArrayLike,
        offsets: ArrayLike,
        shapes: Sequence[int] | Sequence[Sequence[int]],
        count: int | Tensor | None = None,
        dim: int | None = None,
    ) -> None:
        self._set_parts(values, lengths, offsets, shapes, count, dim)

    def _item_labels(self, positions: bool, check: bool) -> Tensor | list[Tensor]:
        if self._stacked:
            shape = self._encoded_shape()
            return self._labels([math.prod(shape)], positions, check).view(self._items(), *shape)
        shapes = self._encoded_shapes()
        sizes = [math.prod(shape) for shape in shapes]
        parts = self._labels(sizes or [0], positions, check).split(sizes)
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def run_index(self, *, check: bool = True) -> Tensor | list[Tensor]:
        """Does `Runs.run_index` on each item, so the numbers start anew in each.

        Args:
            check: If False, nothing is validated, and only `shapes` may wait for the device.

        Returns:
            One int64 tensor with the items along dim 0, or a list if `shapes` is one.

        Examples:
            >>> rle.encode_batch(torch.tensor([[5, 5, 7], [7, 8, 8]])).run_index().tolist()
            [[0, 0, 1], [0, 1, 1]]
        """
        return self._item_labels(False, check)

    def positions(self, *, check: bool = True) -> Tensor | list[Tensor]:
        """Does `Runs.positions` on each item.

        Args:
            check: As in `run_index`.

        Returns:
            The positions, in the form that `run_index` gives.

        Examples:
            >>> rle.encode_batch(torch.tensor([[5, 5, 7], [7, 8, 8]])).positions().tolist()
            [[0, 1, 0], [0, 0, 1]]
        """
        return self._item_labels(True, check)

    def select(self, keep: ArrayLike, *, capacity: int | None = None, check: bool = True) -> Self:
        """Does `Runs.select` on each item.

        Args:
            keep: A bool for each of `lengths`. Padding is dropped whatever its flag.
            capacity: As in `encode_batch`.
            check: If False, nothing is validated, and a call with a `capacity` never waits for the
                device. The result's `count` then does not show if this batch was cut off.

        Returns:
            A batch with as many items, whose `shapes` is a list.

        Raises:
            ValueError: If `keep` has another length or device, `capacity` is too small, or the
                batch is malformed or cut off, as in `decode`.

        Examples:
            >>> batch = rle.encode_batch(torch.tensor([[3, 3, 0, 3], [0, 0, 4, 4]]))
            >>> labels = batch.select(batch.values != 0)
            >>> labels.values.tolist(), labels.offsets.tolist()
            ([3, 3, 4], [0, 2, 3])
        """
        values, lengths, _, offsets, count, sizes = self._select(keep, capacity, check)
        whole = torch.Size([self._items(), *resized(values.shape, self._axis, 0)])
        count = None if capacity is None else count
        return self._unchecked(values, lengths, offsets, whole, count, sizes, self.dim)._made(check)

    def to_padded(
        self, fill_value: complex = 0, size: int | None = None, *, check: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Gives each item's runs a row of their own. `decode_padded` takes the result.

        Args:
            fill_value: The value of the padding.
            size: The number of runs in a row. By default it is the most that an item has, and the
                call waits for the device to learn it.
            check: If False, nothing is validated, and the runs beyond `size` are dropped. With a
                `size`, the call then never waits for the device.

        Returns:
            The values, of shape (B, size), or with a `dim` (B, size, ...) for the other dims of a
            slice. And the lengths, of shape (B, size), which are 0 in the padding.

        Raises:
            ValueError: If an item has more than `size` runs, the dtype cannot hold `fill_value`, or
                the batch is malformed or cut off, as in `decode`.

        Examples:
            >>> batch = rle.encode_batch(torch.tensor([[3, 3, 5], [4, 4, 4]]))
            >>> values, lengths = batch.to_padded(-1)
            >>> values.tolist(), lengths.tolist()
            ([[3, 5], [4, -1]], [[2, 1], [3, 0]])
        """
        return to_padded(self, self.offsets, fill_value, size, check)


class SparseRunsBatch(BatchEncoding[SparseRuns]):
    """The sparse runs of many items, end to end, as `encode_sparse_batch` returns them.

    Args:
        values: The values of all items: a 1-D array, or with `dim` the slices along that dim.
        gaps: A 1-D array of any integer dtype, with one for each value and on their device.
        offsets: A 1-D array of integers on that device: where each item's entries start, and then
            their total.
        shapes: The shape of a tensor whose items lie along dim 0, or a list of the items' shapes.
        count: The `count` of a batch that was made with a `capacity`.
        dim: The dim of each item whose slices are counted, instead of elements.
    """

    __module__ = "rle"
    _SPARSE = True
    _ITEM = SparseRuns

    def __init__(
        self,
        values: ArrayLike,
        gaps: ArrayLike,
        offsets: ArrayLike,
        shapes: Sequence[int] | Sequence[Sequence[int]],
        count: int | Tensor | None = None,
        dim: int | None = None,
    ) -> None:
        self._set_parts(values, gaps, offsets, shapes, count, dim)

    @property
    def gaps(self) -> Tensor:
        """How many elements are skipped before each value. The count starts anew in each item."""
        return self._steps
