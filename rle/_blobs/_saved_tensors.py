"""Compression of the tensors that autograd saves for the backward pass."""

import contextlib
import dataclasses
import weakref
from collections.abc import Hashable, Iterator
from typing import cast

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from .. import _bits, _checks
from ._compress import compress, decompress
from ._heap import HeapTrimmer
from ._levels import checked_level

# Math libraries choose kernels by alignment, up to this many bytes, and kernels round differently.
# So a restored tensor keeps its offset modulo this.
_ALIGNMENT = 256

# A blob is worth its decoding only if it is at most this share of the tensor.
_LARGEST_SHARE = 7 / 8


@dataclasses.dataclass
class SavedTensorStats:
    """What `compress_saved_tensors` gained. The counts are final once its block has ended.

    Both count each tensor once, whether or not it was compressed. They leave out parameters, and
    tensors that a blob cannot hold.
    """

    original_bytes: int = 0
    """The bytes that autograd saved."""
    stored_bytes: int = 0
    """The bytes that were kept for them."""


def _is_parameter(tensor: Tensor) -> bool:
    """Whether it is a parameter, a leaf that requires grad, or a view of one. These stay alive."""
    base = tensor if tensor._base is None else tensor._base
    return isinstance(base, torch.nn.Parameter) or (base.is_leaf and base.requires_grad)


def _is_plain(tensor: Tensor) -> bool:
    """Whether its bytes, dtype and strides describe it fully, so that a blob can restore it."""
    return (
        type(tensor) is Tensor
        and (tensor.is_cpu or tensor.is_cuda)
        and tensor.layout == torch.strided
        and tensor.dtype in _checks.DTYPES
        and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and not (tensor._is_zerotensor() or torch._is_functional_tensor(tensor))
    )


def _elements(tensor: Tensor) -> Tensor:
    """A view of its elements in memory order, the same for a transposed or reshaped alias."""
    dims = zip(tensor.stride(), tensor.shape, strict=True)
    distinct = sorted((dim for dim in dims if dim[0] != 0 or dim[1] == 0), reverse=True)
    view = tensor.as_strided([size for _, size in distinct], [stride for stride, _ in distinct])
    extent = _checks.extent(tensor)
    return tensor.as_strided((extent,), (1,)) if extent <= view.numel() else view


def _is_capturing(tensor: Tensor) -> bool:
    """A blob's size depends on the data, which a CUDA graph cannot wait for."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class _Contents:
    """A range of memory, raw or compressed. Saved tensors that alias it share this object."""

    def __init__(self, elements: Tensor, level: int, heap: HeapTrimmer) -> None:
        self.stored = elements
        self.is_blob = False
        self._nbytes = elements.nbytes
        self._level = level
        self._heap = heap
        self._stream = torch.cuda.current_stream(elements.device) if elements.is_cuda else None

    def shrink(self) -> int:
        """Compresses the memory if that pays, and returns the bytes saved."""
        if _is_capturing(self.stored):
            return 0
        with contextlib.nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            blob = compress(self.stored, checksum=False, level=self._level)
        if blob.nbytes <= _LARGEST_SHARE * self._nbytes:
            self.stored, self.is_blob = blob, True
        self._note_turnover()  # A blob that is dropped leaves a hole in the heap too.
        return self._nbytes - self.stored.nbytes

    def expand(self) -> Tensor:
        self._note_turnover()
        return cast(Tensor, decompress(self.stored, max_bytes=self._nbytes))

    def _note_turnover(self) -> None:
        if self.stored.is_cpu:
            self._heap.note(self._nbytes)


class _Saved:
    """One saved tensor. It is detached, since a saved output and its graph would form a cycle."""

    def __init__(self, tensor: Tensor, contents: _Contents | None) -> None:
        self._contents = contents
        self._shape = () if tensor.is_nested else tuple(tensor.shape)
        self._version = tensor._version
        self._alias = tensor.detach()
        if contents is not None:
            self._strides = tensor.stride()
            self._offset = tensor.storage_offset()
            self._extent = _checks.extent(tensor)
            # The alias lets go of the memory, but still shares the version counter.
            self._alias.data = _bits.empty([0], tensor.dtype, tensor.device)

    def restore(self) -> Tensor:
        self._check_unchanged()
        if self._contents is None:
            return self._alias
        if not self._contents.is_blob:
            return self._contents.stored.as_strided(self._shape, self._strides)
        elements = self._contents.expand()
        lead = self._offset % (_ALIGNMENT // elements.itemsize)
        if lead == 0 and elements.numel() == self._extent:
            return elements.as_strided(self._shape, self._strides)
        memory = _bits.empty([int(lead) + self._extent], elements.dtype, elements.device)
        tensor = memory.as_strided(self._shape, self._strides, lead)
        _bits.copy_(_elements(tensor), elements)
        return tensor

    def _check_unchanged(self) -> None:
        """Autograd leaves this check to whoever installs hooks."""
        if self._alias._version != self._version:
            shape = "" if self._alias.is_nested else f" of shape {self._shape}"
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: a {self._alias.dtype} tensor{shape} is at version "
                f"{self._alias._version}; expected version {self._version} instead. "
                "torch.autograd.set_detect_anomaly(True) shows the operation that saved it."
            )


class _Packer:
    def __init__(self, min_bytes: int, level: int) -> None:
        self.stats = SavedTensorStats()
        self._min_bytes = min_bytes
        self._level = level
        self._seen: weakref.WeakValueDictionary[Hashable, _Contents] = weakref.WeakValueDictionary()
        self._waiting: weakref.WeakSet[_Contents] = weakref.WeakSet()
        self._operation = -1
        self._heap = HeapTrimmer()

    def pack(self, tensor: Tensor) -> _Saved:
        operation = torch._C._autograd._get_sequence_nr()
        if operation != self._operation:
            self._operation = operation
            self.shrink_waiting()
        if _is_parameter(tensor) or not _is_plain(tensor):
            return _Saved(tensor, None)
        elements = _elements(tensor.detach())
        # Unlike an address, a weak reference is never shared with a later tensor.
        storage = StorageWeakRef(tensor.untyped_storage())
        place = elements.storage_offset(), elements.shape, elements.stride()
        key = storage, place, tensor.dtype, tensor._version
        contents = self._seen.get(key)
        if contents is None:
            contents = self._seen[key] = _Contents(elements, self._level, self._heap)
            self._admit(contents, tensor.requires_grad)
        return _Saved(tensor, contents)

    def _admit(self, contents: _Contents, requires_grad: bool) -> None:
        size = contents.stored.nbytes
        self.stats.original_bytes += size
        self.stats.stored_bytes += size
        if size < self._min_bytes or _is_capturing(contents.stored):
            return
        if requires_grad:
            self.stats.stored_bytes -= contents.shrink()
        else:
            # Inputs are saved before their operation runs, and it may fill a buffer among them
            # without telling autograd, as RReLU does with its noise.
            self._waiting.add(contents)

    def shrink_waiting(self) -> None:
        while self._waiting:
            self.stats.stored_bytes -= self._waiting.pop().shrink()


@contextlib.contextmanager
def compress_saved_tensors(*, min_bytes: int = 16384, level: int = 0) -> Iterator[SavedTensorStats]:
    """A context manager in which the tensors that autograd saves are stored as blobs.

    The backward pass decodes each when it needs it, and gradients stay the same to the bit.
    Parameters, and tensors that shrink by less than an eighth, are left as they are.

    Args:
        min_bytes: Smaller tensors are left as they are too.
        level: As in `compress`. At 1, floats without zeros shrink too, and a step takes longer.

    Yields:
        The bytes before and after compression.

    Raises:
        TypeError: If `min_bytes` or `level` is not an integer.
        ValueError: If `min_bytes` is negative, or `level` is not 0 or 1.

    Examples:
        >>> x = torch.linspace(-3, 1, 100_000, requires_grad=True)
        >>> with rle.compress_saved_tensors() as stats:
        ...     loss = x.relu().sum()
        >>> loss.backward()
        >>> stats.original_bytes, stats.stored_bytes < 120_000
        (400000, True)
    """
    packer = _Packer(_checks.whole_number(min_bytes, "min_bytes"), checked_level(level))
    with torch.autograd.graph.saved_tensors_hooks(packer.pack, _Saved.restore):
        yield packer.stats
    packer.shrink_waiting()
