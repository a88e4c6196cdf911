"""The encodings of many tensors, stored end to end."""

import operator
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Generic, SupportsIndex, TypeVar

import torch
from torch import Tensor
from typing_extensions import Self

from .. import _checks
from .._typing import ArrayLike
from ._encoding import Encoding, bytes_of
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
    _TENSORS = ("values", "_steps", "offsets")
    _OTHERS = ("shapes",)
    _ITEM: ClassVar[type[SingleEncoding]]

    offsets: Tensor
    """The int64 bounds of the items: item `i` has the entries `offsets[i]:offsets[i + 1]`."""
    shapes: torch.Size | list[torch.Size]
    """The shape of the whole tensor, or a list of the items' shapes. `decode` returns that form."""
    _host_offsets: list[int] | None = None

    def _set_parts(self, values: object, steps: object, offsets: object, shapes: object) -> None:
        self._set_entries(values, steps)
        self.offsets = self._companion(offsets, "offsets", rank=1).long()
        self.shapes = _read_shapes(shapes)
        if not torch.compiler.is_compiling() and len(self.offsets) != len(self) + 1:
            raise ValueError(
                f"offsets must have {len(self) + 1} entries for {len(self)} items, "
                f"but has {len(self.offsets)}"
            )

    @classmethod
    def _unchecked(cls, values: Tensor, steps: Tensor, offsets: Tensor, shapes: Shapes) -> Self:
        self = object.__new__(cls)
        self.values = values
        self._steps = steps
        self.offsets = offsets
        self.shapes = shapes
        return self

    def _bounds(self) -> list[int]:
        if self._host_offsets is None:
            offsets = self.offsets.tolist()
            rising = all(low <= high for low, high in pairwise(offsets))
            if offsets[0] != 0 or offsets[-1] != len(self.values) or not rising:
                raise ValueError(
                    f"offsets must rise from 0 to the number of entries, {len(self.values)}, "
                    f"but got {self.offsets}"
                )
            self._host_offsets = offsets
        return self._host_offsets

    def _items(self) -> int:
        """The number of items. Unlike `len`, this keeps a symbolic size symbolic."""
        return len(self.shapes) if isinstance(self.shapes, list) else self.shapes[0]

    def _entries_of(self, item: int) -> tuple[Tensor, Tensor]:
        if not torch.compiler.is_compiling():
            begin, end = self._bounds()[item : item + 2]
            return self.values[begin:end], self._steps[begin:end]
        offsets = self.offsets
        whole = (offsets[0] == 0) & (offsets[-1] == self.values.shape[0])
        rising = (offsets[:-1] <= offsets[1:]).all()
        torch._assert_async(whole & rising, "offsets must rise from 0 to the number of entries")
        return self._traced_entries(offsets[item].item(), offsets[item + 1].item())

    @property
    def nbytes(self) -> int:
        """The bytes of the values, the lengths or gaps, and the offsets."""
        return bytes_of(self.values, self._steps, self.offsets)

    def __len__(self) -> int:
        """The number of items."""
        return self._items()

    def __getitem__(self, index: SupportsIndex) -> _Item:
        """Gives one item. The first indexing of a batch waits for the device.

        Args:
            index: The item's position. A negative one counts from the end.

        Returns:
            A `Runs` or `SparseRuns` that views the batch's memory.

        Raises:
            TypeError: If `index` is not an integer.
            IndexError: If it is out of range.
            ValueError: If `offsets` do not rise from 0 to the number of entries.
        """
        if isinstance(index, Tensor) and index.dtype in (torch.bool, torch.uint8):
            raise TypeError(f"index must be an integer, but a tensor of {index.dtype} holds flags")
        item = operator.index(index)
        items = self._items()
        if not -items <= item < items:
            raise IndexError(f"index {item} is out of range for a batch of {items} items")
        values, steps = self._entries_of(item + items if item < 0 else item)
        shape = self.shapes[item] if isinstance(self.shapes, list) else self.shapes[1:]
        return self._ITEM._unchecked(values, steps, shape, None)  # type: ignore[return-value]

    def __iter__(self) -> Iterator[_Item]:
        """Yields each item, as indexing gives it."""
        return (self[item] for item in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        shapes = self.shapes
        plain = [tuple(shape) for shape in shapes] if isinstance(shapes, list) else tuple(shapes)
        return type(self), (self.values, self._steps, self.offsets, plain)

    def __repr__(self) -> str:
        if isinstance(self.shapes, list):
            return self._describe(items=len(self))
        stacked = isinstance(self.shapes, torch.Size)
        return self._describe(shape=tuple(self.shapes) if stacked else self.shapes)


class RunsBatch(BatchEncoding[Runs]):
    """The value runs of many items, end to end, as `encode_batch` returns them.

    Args:
        values: A 1-D array with the values of all items.
        lengths: A 1-D array of any integer dtype, as long as `values` and on its device.
        offsets: A 1-D array of integers on that device: where each item's entries start, and then
            their total.
        shapes: The shape of a tensor whose items lie along dim 0, or a list of the items' shapes.

    Raises:
        TypeError: If a part is not an array of a fitting dtype, or `shapes` holds no shapes.
        ValueError: If the parts have the wrong rank, or do not agree in length or device.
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
    ) -> None:
        self._set_parts(values, lengths, offsets, shapes)

    @property
    def lengths(self) -> Tensor:
        """The length of each run, as a 1-D tensor."""
        return self._steps


class SparseRunsBatch(BatchEncoding[SparseRuns]):
    """The sparse runs of many items, end to end, as `encode_sparse_batch` returns them.

    Args:
        values: A 1-D array with the values of all items.
        gaps: A 1-D array of any integer dtype, as long as `values` and on its device.
        offsets: A 1-D array of integers on that device: where each item's entries start, and then
            their total.
        shapes: The shape of a tensor whose items lie along dim 0, or a list of the items' shapes.

    Raises:
        TypeError: If a part is not an array of a fitting dtype, or `shapes` holds no shapes.
        ValueError: If the parts have the wrong rank, or do not agree in length or device.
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
    ) -> None:
        self._set_parts(values, gaps, offsets, shapes)

    @property
    def gaps(self) -> Tensor:
        """How many elements are skipped before each value. The count starts anew in each item."""
        return self._steps
