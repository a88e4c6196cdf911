"""The tensors that autograd has saved, grouped by the storage that they keep alive.

Note [Sole owner]
A blob frees memory only once nothing but saved tensors holds the storage, so a storage waits for
that before it is compressed. From then on nobody can write it, not even behind autograd's back, as
RReLU does with its noise. Weights never get that far, however they were detached or unwrapped.

The end of the block is the last chance, so a storage that the caller still holds is compressed
then too. As long as that storage lives, the backward pass reads it and not the blob.
"""

import contextlib
import math
import operator
import weakref
from collections.abc import Hashable
from typing import Any, cast

import torch
from torch import Tensor

from .. import _bits, _torch
from ._compress import compress, decompress
from ._heap import HeapTrimmer

# Math libraries choose kernels by alignment, up to this many bytes, and kernels round differently.
# So a restored tensor keeps its offset modulo this.
_ALIGNMENT = 256

# A blob is worth its decoding only if it is at most this share of the tensor.
LARGEST_SHARE = 7 / 8


def _extent(sizes: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The number of storage elements from the first element to the last, inclusive."""
    return 1 + sum(map(operator.mul, sizes, strides)) - sum(strides)


def _memory_order(tensor: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The sizes and strides of its elements, the same for a transposed or reshaped alias."""
    if tensor.is_contiguous():
        return (tensor.numel(),), (1,)
    dims = zip(tensor.stride(), tensor.shape, strict=True)
    distinct = sorted((dim for dim in dims if dim[0] != 0), reverse=True)
    sizes, strides = tuple(dim[1] for dim in distinct), tuple(dim[0] for dim in distinct)
    extent = _extent(sizes, strides)
    return ((extent,), (1,)) if extent <= math.prod(sizes) else (sizes, strides)


class _Part:
    """Some elements of a storage. Saved tensors that have the same ones share this object."""

    def __init__(self, sizes: tuple[int, ...], strides: tuple[int, ...], width: int) -> None:
        self.sizes, self.strides = sizes, strides
        self.nbytes = math.prod(sizes) * width
        self.extent = _extent(sizes, strides)
        self.blob: Tensor | None = None

    def of(self, tensor: Tensor) -> Tensor:
        return tensor.as_strided(self.sizes, self.strides)


class Saved:
    """One saved tensor. It is detached, since a saved output and its graph would form a cycle."""

    def __init__(self, tensor: Tensor) -> None:
        self.alias = tensor.detach()
        self._saved_version = _torch.version_of(tensor)

    def restore(self) -> Tensor:
        # Autograd leaves this check to the hooks.
        if (version := _torch.version_of(self.alias)) != self._saved_version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: a {self._description()} is at version "
                f"{version}; expected version {self._saved_version} instead. "
                "torch.autograd.set_detect_anomaly(True) shows the operation that saved it."
            )
        return self.alias

    def _description(self) -> str:
        shape = "" if self.alias.is_nested else f" of shape {tuple(self.alias.shape)}"
        return f"{self.alias.dtype} tensor{shape}"


class _SavedPart(Saved):
    """A saved tensor whose elements may move into a blob."""

    def __init__(self, tensor: Tensor, memory: "Memory", part: _Part) -> None:
        super().__init__(tensor)
        self.part = part
        self.original = weakref.ref(tensor)
        self._memory = memory
        self._layout: tuple[torch.Size, tuple[int, ...], int] | None = None

    def let_go(self) -> None:
        """Drops the storage, once the part has a blob. The new alias shares the version counter."""
        alias = self.alias.detach()
        self._layout = alias.shape, alias.stride(), int(alias.storage_offset())
        alias.data = _bits.empty([0], alias.dtype, alias.device)
        self.alias = alias  # Last, since another thread may be restoring.

    def restore(self) -> Tensor:
        tensor = super().restore()
        if self._layout is None or self.part.blob is None:
            return tensor
        shape, strides, offset = self._layout
        if (storage := self._memory.whole_storage()) is not None:
            view = _bits.empty([0], tensor.dtype, tensor.device)
            return view.set_(storage, offset, shape, strides)
        elements = self._memory.expand(self.part.blob, self.part.nbytes)
        lead = offset % (_ALIGNMENT // elements.itemsize)
        if lead == 0 and self.part.strides == (1,):
            return elements.as_strided(shape, strides)
        fresh = _bits.empty([lead + self.part.extent], elements.dtype, elements.device)
        tensor = fresh.as_strided(shape, strides, lead)
        _bits.copy_(self.part.of(tensor), elements)
        return tensor

    def _description(self) -> str:
        if self._layout is None:
            return super()._description()
        return f"{self.alias.dtype} tensor of shape {tuple(self._layout[0])}"


class Memory:
    """A storage, or the blobs that replace it. Only its saved tensors keep this object alive."""

    def __init__(self, storage: torch.UntypedStorage, heap: HeapTrimmer) -> None:
        self.storage = weakref.ref(storage)
        self.nbytes = 0  # Of all parts.
        self.largest_part = 0
        self.is_pinned = False  # True if it must stay at its address.
        self.is_activation = False
        self.site: Hashable = None
        self.stream: torch.cuda.Stream | None = None  # The first one that saved it.
        self._streams: set[torch.cuda.Stream] = set()
        self._end = 0  # Of the last part, in bytes.
        self._parts: dict[Hashable, _Part] = {}
        self._saved: list[weakref.ref[_SavedPart]] = []
        self._heap = heap

    def add(self, tensor: Tensor) -> Saved:
        order = _memory_order(tensor)
        offset = int(tensor.storage_offset())
        key = offset, order, tensor.dtype, _torch.version_of(tensor)
        part = self._parts.get(key)
        if part is None:
            part = self._parts[key] = _Part(*order, tensor.itemsize)
            self.nbytes += part.nbytes
            self.largest_part = max(self.largest_part, part.nbytes)
            self._end = max(self._end, (offset + part.extent) * tensor.itemsize)
        if tensor.is_cuda:
            stream = torch.cuda.current_stream(tensor.get_device())
            self._streams.add(stream)
            if self.stream is None:
                self.stream = stream
        saved = _SavedPart(tensor, self, part)
        self._saved.append(weakref.ref(saved))
        return saved

    def _live(self) -> list[_SavedPart]:
        live = [saved for ref in self._saved if (saved := ref()) is not None]
        if len(live) < len(self._saved):
            self._saved = list(map(weakref.ref, live))
        return live

    def whole_storage(self) -> torch.UntypedStorage | None:
        """The storage, unless it was freed. FSDP frees a gathered weight by resizing it."""
        storage = self.storage()
        return storage if storage is not None and storage.nbytes() >= self._end else None

    def _owners(self) -> int:
        storage = self.storage()
        return 0 if storage is None else _torch.count_owners(storage)

    def is_held_elsewhere(self) -> bool:
        """See Note [Sole owner]."""
        owners = self._owners()
        return owners > len(self._saved) or owners > len(self._live())

    def is_borrowed(self) -> bool:
        """Whether it belongs to something that outlives the step, such as a weight.

        That is taken to be so if it is no activation, and is held by anything but the very tensors
        that were saved and their bases.
        """
        if self.whole_storage() is None:
            return True
        if self.is_activation:
            return False
        live = self._live()
        originals = [tensor for saved in live if (tensor := saved.original()) is not None]
        known = {id(each) for tensor in originals for each in (tensor, _torch.base_of(tensor))}
        return self._owners() > len(live) + len(known)

    def elements(self) -> list[Tensor]:
        """Each part, as a view in memory order."""
        return list(self._elements(self._live()).values())

    def _elements(self, live: list[_SavedPart]) -> dict[_Part, Tensor]:
        if self.whole_storage() is None:
            return {}
        aliases = {saved.part: saved.alias for saved in live}
        views = {part: part.of(alias) for part, alias in aliases.items()}
        return views if all(map(_bits.has_address, views.values())) else {}  # They may be fake.

    def on_its_stream(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.stream is None else torch.cuda.stream(self.stream)

    def shrink(self, level: int) -> int:
        """Compresses all parts or none, since one keeps the storage. Returns the bytes saved."""
        live = self._live()
        elements = self._elements(live)
        with self.on_its_stream():
            blobs = {part: compress(x, checksum=False, level=level) for part, x in elements.items()}
        raw = sum(part.nbytes for part in blobs)
        stored = sum(blob.nbytes for blob in blobs.values())
        pays = stored <= LARGEST_SHARE * min(raw, self._end)  # Parts may overlap.
        if pays and live:
            for stream in self._streams:  # These may still be reading it when it is freed.
                live[0].alias.record_stream(stream)
            for part, blob in blobs.items():
                part.blob = blob
            for saved in live:
                saved.let_go()
        del elements, blobs
        self._note_turnover(raw)  # A blob that is dropped leaves a hole in the heap too.
        return raw - stored if pays else 0

    def expand(self, blob: Tensor, nbytes: int) -> Tensor:
        self._note_turnover(nbytes)
        if self.stream is not None:
            current = torch.cuda.current_stream(blob.device)
            if current != self.stream:
                current.wait_stream(self.stream)
                blob.record_stream(current)
        return cast(Tensor, decompress(blob, max_bytes=nbytes))

    def _note_turnover(self, nbytes: int) -> None:
        if self.stream is None:
            self._heap.note(nbytes)
