"""The encodings of one tensor."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from .. import _checks
from .._jit_trace import refuse_trace
from .._native import cpu_calls_wait
from .._symbolic import as_size
from .._typing import ArrayLike, ChunkedArray, RunEndEncodedArray
from . import _arrow, _coo
from ._encoding import Encoding, StepArguments, bytes_of, resized
from ._locate import Located


class SingleEncoding(Encoding):
    _TENSORS = ("values", "_steps", "_count")
    _OTHERS = ("shape", "dim")

    shape: torch.Size
    """The shape of the decoded tensor."""

    def _set_parts(
        self, values: object, steps: object, shape: object, count: object, dim: object
    ) -> None:
        self._set_entries(values, steps, count, dim)
        self.shape = _checks.shape(shape, "shape")
        self._require_slices_of(self.shape, "shape")
        _checks.countable(self._encoded_shape(), "shape")

    @classmethod
    def _unchecked(
        cls,
        values: Tensor,
        steps: Tensor,
        shape: torch.Size,
        count: Tensor | None,
        dim: int | None = None,
    ) -> Self:
        self = object.__new__(cls)
        self.values = values
        self._steps = steps
        self.shape = shape
        self._count = count
        self.dim = dim
        return self

    @classmethod
    def _encoded(cls, parts: tuple[Tensor, Tensor], x: Any) -> Self:
        """The result of a direct call that has encoded all elements of the tensor `x`."""
        self = object.__new__(cls)
        (self.values, self._steps), self.shape = parts, x.shape
        return self._made() if x.is_cuda or cpu_calls_wait() else self

    def _checked_parts(self) -> tuple[list[Tensor], object]:
        tensors = [self._steps] if self._count is None else [self._steps, self._count]
        return tensors, (self.shape, self.dim)

    def _encoded_shape(self) -> Sequence[int]:
        return self.shape if self.dim is None else (self.shape[self.dim],)

    def _size(self) -> int:
        """How many elements or slices it encodes."""
        return math.prod(self._encoded_shape())

    def _step_arguments(self) -> StepArguments:
        return self._steps, self._count, None, [self._size()]

    @property
    def nbytes(self) -> int:
        """The bytes of the values and of the lengths or gaps, padding included."""
        return bytes_of(self.values, self._steps)

    def __iter__(self) -> Iterator[Tensor]:
        """Yields the values, and then the lengths or gaps."""
        return iter((self.values, self._steps))

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.values, self._steps, tuple(self.shape), self._count
        return type(self), parts if self.dim is None else (*parts, self.dim)

    def __repr__(self) -> str:
        shape = tuple(self.shape) if isinstance(self.shape, torch.Size) else self.shape
        return self._describe(shape=shape)


class Runs(SingleEncoding, Located):
    """Value runs: `values[i]` repeated `lengths[i]` times, in row-major order.

    `encode` returns one. It unpacks as `values, lengths`.

    Args:
        values: A 1-D array, or with `dim` an array whose slices along that dim are the values.
        lengths: A 1-D array of any integer dtype, with one for each value and on their device.
            Its contents are validated when they are used.
        shape: The shape of the decoded tensor.
        count: The `count` of an encoding that was made with a `capacity`.
        dim: The dim whose slices are counted, instead of elements.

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
        dim: int | None = None,
    ) -> None:
        self._set_parts(values, lengths, shape, count, dim)

    def run_index(self, *, check: bool = True) -> Tensor:
        """Numbers the runs from 0, and gives each element the number of its run.

        Args:
            check: If False, the lengths are not validated, and the call does not wait for the
                device.

        Returns:
            An int64 tensor of `shape`. With a `dim` it is 1-D, and has a number for each slice.

        Examples:
            >>> rle.encode(torch.tensor([5, 5, 7, 5, 5, 5])).run_index().tolist()
            [0, 0, 1, 2, 2, 2]
        """
        return self._labels([self._size()], False, check).view(self._encoded_shape())

    def positions(self, *, check: bool = True) -> Tensor:
        """Gives each element its position within its run.

        Args:
            check: As in `run_index`.

        Returns:
            An int64 tensor, shaped as that of `run_index`.

        Examples:
            >>> rle.encode(torch.tensor([5, 5, 7, 5, 5, 5])).positions().tolist()
            [0, 1, 0, 0, 1, 2]
        """
        return self._labels([self._size()], True, check).view(self._encoded_shape())

    def select(self, keep: ArrayLike) -> Self:
        """Keeps some of the runs, and merges none. It waits for the device.

        Args:
            keep: A bool for each of `lengths`. Padding is dropped whatever its flag.

        Returns:
            The kept runs, end to end. Their shape is 1-D, or with a `dim` shorter along that dim.

        Examples:
            >>> runs = rle.encode(torch.tensor([5, 5, 0, 5]))
            >>> runs.select(runs.values != 0).lengths.tolist()
            [2, 1]
        """
        values, lengths, _, _, _, sizes = self._select(keep, None, True)
        shape = resized(values.shape, self._axis, as_size(sizes.item()))
        return self._unchecked(values, lengths, shape, None, self.dim)

    def to_arrow(self) -> RunEndEncodedArray:
        """Converts to Arrow's run-end encoding. It needs pyarrow, and waits for the device.

        Returns:
            A `pyarrow.RunEndEncodedArray` in host memory, with a copy of the elements in row-major
            order. Its run ends are int32, or int64 from 2³¹ elements on.

        Raises:
            TypeError: If Arrow lacks the dtype: bfloat16, float8, float4 or a complex one.
            ValueError: If the runs are of slices, or malformed or cut off, as in `decode`.
        """
        refuse_trace("to_arrow")
        return _arrow.to_arrow(self, self.shape)

    @classmethod
    def from_arrow(
        cls, array: RunEndEncodedArray | ChunkedArray, *, fill_value: float | None = None
    ) -> Self:
        """Converts from Arrow's run-end encoding. It needs pyarrow.

        Args:
            array: A run-end encoded `pyarrow.Array` or `ChunkedArray` of bools, integers or floats.
                It may be a slice.
            fill_value: What nulls become.

        Returns:
            1-D runs on the CPU, which share no memory with `array`. Equal neighbours are merged.

        Raises:
            ValueError: If it has nulls and there is no `fill_value`, or its type cannot hold that.
        """
        values, lengths, size = _arrow.from_arrow(array, fill_value)
        return cls._unchecked(values, lengths, torch.Size([size]), None)


class SparseRuns(SingleEncoding):
    """Sparse runs: `gaps[i]` elements are skipped before `values[i]`, in row-major order.

    `encode_sparse` returns one. It unpacks as `values, gaps`. An entry with a gap of -1 is padding,
    wherever it stands: it keeps nothing, as a run of length 0 covers nothing.

    Args:
        values: A 1-D array, or with `dim` an array whose slices along that dim are the values.
        gaps: A 1-D array of any integer dtype, with one for each value and on their device. Its
            contents are validated when they are used.
        shape: The shape of the decoded tensor.
        count: The `count` of an encoding that was made with a `capacity`.
        dim: The dim whose slices are counted, instead of elements.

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
        dim: int | None = None,
    ) -> None:
        self._set_parts(values, gaps, shape, count, dim)

    @property
    def gaps(self) -> Tensor:
        """How many elements are skipped before each value, as a 1-D tensor."""
        return self._steps

    @property
    def indices(self) -> Tensor:
        """The int64 index of each kept element in row-major order, or slice, without the padding.

        It waits for the device.
        """
        return self._borders("starts")

    def to_sparse_coo(self) -> Tensor:
        """Converts to torch's sparse COO layout. It waits for the device.

        Returns:
            A coalesced tensor of the kept elements, with the kept zeros and without the padding.
            With a `dim` it is hybrid: the later dims are dense.
        """
        refuse_trace("to_sparse_coo")
        values, indices = self._unpadded()[0], self.indices
        if values.shape[self._axis] > len(indices):  # Some gaps are -1.
            values = self._window(0, self._size())[0]
        return _coo.to_coo(values, indices, self.shape, self.dim)

    @classmethod
    def from_sparse_coo(cls, t: Tensor, *, dim: int | None = None) -> Self:
        """Converts from torch's sparse COO layout.

        Args:
            t: A sparse COO tensor, which may be uncoalesced or have dense dims.
            dim: A sparse dim of `t`, whose slices are kept whole. With `dim=0`, a hybrid tensor
                such as an embedding's gradient takes one gap for each row.

        Returns:
            The elements or slices that `t` stores, zeros included. Duplicates are summed.

        Raises:
            TypeError: If `t` is not a sparse COO tensor, or is float4 and not coalesced.
        """
        refuse_trace("from_sparse_coo")
        return cls(*_coo.from_coo(t, dim), t.shape, None, dim)
