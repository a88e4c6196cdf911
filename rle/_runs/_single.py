"""The encodings of one tensor."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from .. import _checks
from .._dispatch import without_gradient
from .._typing import ArrayLike
from ._encoding import Encoding, bytes_of


class SingleEncoding(Encoding):
    _TENSORS = ("values", "_steps", "_count")
    _OTHERS = ("shape",)

    shape: torch.Size
    """The shape of the decoded tensor."""
    _count: Tensor | None

    def _set_parts(self, values: object, steps: object, shape: object, count: object) -> None:
        self._set_entries(values, steps)
        self.shape = _checks.shape(shape, "shape")
        if count is None:
            self._count = None
        elif isinstance(count, Tensor):
            self._count = self._companion(count, "count", rank=0)
        else:
            self._count = self._scalar(_checks.whole_number(count, "count"))

    @classmethod
    def _unchecked(
        cls, values: Tensor, steps: Tensor, shape: torch.Size, count: Tensor | None
    ) -> Self:
        self = object.__new__(cls)
        self.values = values
        self._steps = steps
        self.shape = shape
        self._count = count
        return self

    def _scalar(self, number: int) -> Tensor:
        return torch.full((), number, dtype=torch.int64, device=self.device)

    def _unpadded(self) -> tuple[Tensor, Tensor]:
        """Values and steps without the padding. Waits for the device if there is a count."""
        if self._count is None:
            return self.values, self._steps
        if torch.compiler.is_compiling():
            return self._traced_entries(0, self._count.item())
        count = int(self._count)
        if not 0 <= count <= len(self.values):
            raise ValueError(
                f"the encoding is cut off or malformed: its count is {count}, "
                f"but it has room for {len(self.values)} entries"
            )
        return self.values[:count], self._steps[:count]

    def _live_steps(self) -> Tensor:
        """The steps as int64 and without the padding, checked as decoding does. Waits."""
        op = torch.ops.rle._live_steps.default
        steps: Tensor = without_gradient(op, self._steps, self.shape, self._count, self._SPARSE)
        return steps

    @property
    def count(self) -> Tensor:
        """How many entries the tensor needs, as a 0-dim tensor. Any further entries are padding."""
        return self._scalar(self.values.shape[0]) if self._count is None else self._count

    @property
    def nbytes(self) -> int:
        """The bytes of the values and of the lengths or gaps, padding included."""
        return bytes_of(self.values, self._steps)

    def __iter__(self) -> Iterator[Tensor]:
        """Yields the values, and then the lengths or gaps."""
        return iter((self.values, self._steps))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self._steps, tuple(self.shape), self._count)

    def __repr__(self) -> str:
        shape = tuple(self.shape) if isinstance(self.shape, torch.Size) else self.shape
        return self._describe(shape=shape)


class Runs(SingleEncoding):
    """Value runs: `values[i]` repeated `lengths[i]` times, in row-major order.

    `encode` returns one. It unpacks as `values, lengths`.

    Args:
        values: A 1-D array.
        lengths: A 1-D array of any integer dtype, as long as `values` and on its device. Its
            contents are validated when they are used.
        shape: The shape of the decoded tensor.
        count: The `count` of an encoding that was made with a `capacity`.

    Raises:
        TypeError: If a part is not an array of a fitting dtype, or `shape` does not hold integers.
        ValueError: If the parts have the wrong rank, or differ in length or device.

    Examples:
        >>> runs = rle.Runs(torch.tensor([7, 0]), torch.tensor([3, 1]), (2, 2))
        >>> rle.decode(runs).tolist()
        [[7, 7], [7, 0]]
    """

    __module__ = "rle"  # Pickles name the class by this.
    _SPARSE = False

    def __init__(
        self,
        values: ArrayLike,
        lengths: ArrayLike,
        shape: Sequence[int],
        count: int | Tensor | None = None,
    ) -> None:
        self._set_parts(values, lengths, shape, count)

    @property
    def lengths(self) -> Tensor:
        """The length of each run, as a 1-D tensor."""
        return self._steps

    @property
    def starts(self) -> Tensor:
        """The flat int64 index at which each run starts, without the padding.

        It waits for the device.

        Raises:
            ValueError: If the encoding is malformed or cut off, as in `decode`.
        """
        lengths = self._live_steps()
        return lengths.cumsum(0).sub_(lengths)


class SparseRuns(SingleEncoding):
    """Sparse runs: `gaps[i]` elements are skipped before `values[i]`, in row-major order.

    `encode_sparse` returns one. It unpacks as `values, gaps`.

    Args:
        values: A 1-D array.
        gaps: A 1-D array of any integer dtype, as long as `values` and on its device. Its contents
            are validated when they are used.
        shape: The shape of the decoded tensor.
        count: The `count` of an encoding that was made with a `capacity`.

    Raises:
        TypeError: If a part is not an array of a fitting dtype, or `shape` does not hold integers.
        ValueError: If the parts have the wrong rank, or differ in length or device.

    Examples:
        >>> sparse = rle.SparseRuns(torch.tensor([7, 5]), torch.tensor([1, 1]), (5,))
        >>> rle.decode(sparse).tolist()
        [0, 7, 0, 5, 0]
    """

    __module__ = "rle"
    _SPARSE = True

    def __init__(
        self,
        values: ArrayLike,
        gaps: ArrayLike,
        shape: Sequence[int],
        count: int | Tensor | None = None,
    ) -> None:
        self._set_parts(values, gaps, shape, count)

    @property
    def gaps(self) -> Tensor:
        """How many elements are skipped before each value, as a 1-D tensor."""
        return self._steps

    @property
    def indices(self) -> Tensor:
        """The flat int64 index of each kept element, without the padding.

        It waits for the device.

        Raises:
            ValueError: If the encoding is malformed or cut off, as in `decode`.
        """
        return self._live_steps().add_(1).cumsum(0).sub_(1)

    def to_sparse_coo(self) -> Tensor:
        """Converts to torch's sparse COO layout. It waits for the device.

        Returns:
            A coalesced tensor of the kept elements, with the kept zeros and without the padding.

        Raises:
            ValueError: If the encoding is malformed or cut off, as in `decode`.
        """
        flat = self.indices
        values = self.values[: len(flat)]
        if values.dtype == torch.bool:
            values = values.view(torch.uint8).bool()  # Torch would take a byte of 2 for False.
        indices = flat.new_empty((len(self.shape), len(flat)))
        for dim in reversed(range(len(self.shape))):
            indices[dim] = flat % self.shape[dim]
            flat = flat // self.shape[dim]
        # In torch 2.11, sparse_coo_tensor warns of unchecked invariants whatever it is told.
        coo: Tensor = torch.ops.aten._sparse_coo_tensor_unsafe(
            indices, values, self.shape, is_coalesced=True
        )
        return coo

    @classmethod
    def from_sparse_coo(cls, t: Tensor) -> Self:
        """Converts from torch's sparse COO layout.

        Args:
            t: A sparse COO tensor, which may be uncoalesced or have dense dims.

        Returns:
            The elements that `t` stores, zeros included. Duplicates are summed.

        Raises:
            TypeError: If `t` is not a sparse COO tensor.
        """
        if not isinstance(t, Tensor) or t.layout != torch.sparse_coo:
            found = t.layout if isinstance(t, Tensor) else type(t).__name__
            raise TypeError(f"t must be a sparse COO tensor, but got {found}")
        t = t.coalesce()
        flat = t.indices().new_zeros(t.indices().shape[1])
        for size, index in zip(t.shape, t.indices(), strict=False):
            flat = flat * size + index
        block = math.prod(t.shape[t.sparse_dim() :])
        flat = (flat[:, None] * block + torch.arange(block, device=t.device)).flatten()
        gaps = torch.diff(flat, prepend=flat.new_full((1,), -1)) - 1
        return cls(t.values().flatten(), gaps if t.numel() >= 2**31 else gaps.int(), t.shape)
