"""The encodings of one tensor."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _checks
from .._dispatch import without_gradient
from ._encoding import Encoding, bytes_of

_Self = TypeVar("_Self", bound="SingleEncoding")


class SingleEncoding(Encoding):
    _TENSORS = ("values", "_steps", "_count")
    _OTHERS = ("shape",)

    shape: torch.Size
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
        cls: type[_Self], values: Tensor, steps: Tensor, shape: torch.Size, count: Tensor | None
    ) -> _Self:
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
        """How many entries the tensor needs, as a 0-dim tensor. The rest is padding."""
        return self._scalar(self.values.shape[0]) if self._count is None else self._count

    @property
    def nbytes(self) -> int:
        """The bytes of both tensors."""
        return bytes_of(self.values, self._steps)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.values, self._steps))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self._steps, tuple(self.shape), self._count)

    def __repr__(self) -> str:
        shape = tuple(self.shape) if isinstance(self.shape, torch.Size) else self.shape
        return self._describe(shape=shape)


class Runs(SingleEncoding):
    """Value runs: `values[i]` repeated `lengths[i]` times, in row-major order.

    >>> runs = rle.Runs(torch.tensor([7, 0]), torch.tensor([3, 1]), (2, 2))
    >>> rle.decode(runs).tolist()
    [[7, 7], [7, 0]]
    """

    __module__ = "rle"  # Pickles name the class by this.
    _SPARSE = False

    def __init__(
        self, values: object, lengths: object, shape: Sequence[int], count: object = None
    ) -> None:
        self._set_parts(values, lengths, shape, count)

    @property
    def lengths(self) -> Tensor:
        return self._steps

    @property
    def starts(self) -> Tensor:
        """The flat int64 index at which each run starts. Padding is left out."""
        lengths = self._live_steps()
        return lengths.cumsum(0).sub_(lengths)


class SparseRuns(SingleEncoding):
    """Sparse runs: `gaps[i]` elements are skipped before `values[i]`, in row-major order.

    >>> sparse = rle.SparseRuns(torch.tensor([7, 5]), torch.tensor([1, 1]), (5,))
    >>> rle.decode(sparse).tolist()
    [0, 7, 0, 5, 0]
    """

    __module__ = "rle"
    _SPARSE = True

    def __init__(
        self, values: object, gaps: object, shape: Sequence[int], count: object = None
    ) -> None:
        self._set_parts(values, gaps, shape, count)

    @property
    def gaps(self) -> Tensor:
        return self._steps

    @property
    def indices(self) -> Tensor:
        """The flat int64 index of each kept element. Padding is left out."""
        return self._live_steps().add_(1).cumsum(0).sub_(1)

    def to_sparse_coo(self) -> Tensor:
        """A coalesced sparse COO tensor of the kept elements, kept zeros included."""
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
    def from_sparse_coo(cls, t: Tensor) -> "SparseRuns":
        """The elements that `t` stores, zeros included. Duplicates are summed."""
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
