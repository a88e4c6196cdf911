"""The types that several public signatures share. They serve type checkers, and check nothing."""

from typing import TYPE_CHECKING, Any, NewType, Protocol, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Buffer, CapsuleType

if TYPE_CHECKING:
    from pyarrow import ChunkedArray as ChunkedArray
    from pyarrow import RunEndEncodedArray as RunEndEncodedArray
else:  # pyarrow is optional, and slow to import.
    ChunkedArray = NewType("ChunkedArray", object)
    RunEndEncodedArray = NewType("RunEndEncodedArray", object)


class _DLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> object: ...


class _CudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


class _ArrayInterface(Protocol):
    @property
    def __array_interface__(self) -> object: ...


_Exporter: TypeAlias = _DLPack | _CudaArrayInterface | _ArrayInterface | Buffer | CapsuleType


class _CudaWrapper(Protocol):
    def cuda(self) -> _Exporter: ...


ArrayLike: TypeAlias = Tensor | np.ndarray[Any, Any] | _Exporter | _CudaWrapper
"""A tensor, or an array of NumPy, JAX, CuPy or another library that exports its memory.

Unlike NumPy's type of this name, it leaves out lists and Python numbers.
"""

Array = TypeVar("Array", bound=ArrayLike)
"""An `ArrayLike` that the call writes to and returns, and so keeps its type."""

Device: TypeAlias = torch.device | str | int
"""A device, its name, or the index of a GPU."""
