"""A batch of masks, held as runs on a device."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _checks, _native
from .._runs._encoding import bytes_of
from .._typing import ArrayLike, Device
from . import _arguments, _indexing
from ._typing import Rle, RleDict

MAX_BYTES = 2**34

_ops = torch.ops.rle


def _is_dense(obj: Any) -> bool:
    """Whether it looks like dense masks. An object array or an empty one may be a list of dicts."""
    if isinstance(obj, Tensor):
        return True
    return getattr(obj, "ndim", 0) >= 2 and len(obj) > 0 and getattr(obj, "dtype", None) != "object"


class Masks:
    """A batch of binary masks as runs on a device, which the functions take in place of dicts.

    `from_dense` and `from_dicts` make one. It takes 8 bytes for each mask and each foreground run.

    Examples:
        >>> packed = rle.coco.Masks.from_dense(torch.tensor([[[0, 1], [1, 1]], [[1, 0], [0, 0]]]))
        >>> len(packed), rle.coco.area(packed).tolist()
        (2, [3, 1])
        >>> packed[1].to_dicts()
        [{'size': [2, 2], 'counts': '013'}]
    """

    __module__ = "rle.coco"  # Pickles name the class by this.

    # See Note [Edges] in csrc/core/coco/edges.h.
    _edges: Tensor
    _offsets: Tensor
    # The height and width that all masks share, which an empty batch may keep or lack.
    _size: torch.Size | None
    # The height and width of each mask if they differ, and otherwise None.
    _mixed: NDArray[np.int64] | None

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError("Masks are made by Masks.from_dense or Masks.from_dicts")

    @classmethod
    def _of_one_size(cls, edges: Tensor, offsets: Tensor, size: torch.Size | None) -> "Masks":
        self = object.__new__(cls)
        self._edges, self._offsets, self._size, self._mixed = edges, offsets, size, None
        return self

    @classmethod
    def _of_sizes(cls, edges: Tensor, offsets: Tensor, sizes: NDArray[np.int64]) -> "Masks":
        if len(sizes) > 0 and (sizes == sizes[0]).all():
            return cls._of_one_size(edges, offsets, torch.Size(sizes[0].tolist()))
        self = cls._of_one_size(edges, offsets, None)
        self._mixed = sizes if len(sizes) > 0 else None
        return self

    @classmethod
    def from_dense(cls, masks: ArrayLike, threshold: float | Tensor | None = None) -> "Masks":
        """Encodes dense masks on their device.

        Args:
            masks: As in `encode`. A mask of shape (H, W) gives a batch of one.
            threshold: As in `encode`.

        Returns:
            The masks as runs.

        Raises:
            TypeError: As `encode` does.
            ValueError: As `encode` does.
        """
        dense = _arguments.real(masks, "masks")
        if dense.dim() == 2:
            dense = dense[None]
        elif dense.dim() == 4 and dense.shape[1] == 1:
            dense = dense[:, 0]
        elif dense.dim() != 3:
            raise ValueError(
                "masks must have shape (N, 1, H, W), (N, H, W) or (H, W), "
                f"but got {tuple(dense.shape)}"
            )
        limit = None if threshold is None else _arguments.number(threshold, "threshold")
        edges, offsets = _ops._coco_encode.default(dense, limit)
        return cls._of_one_size(edges, offsets, dense.shape[1:])

    @classmethod
    def from_dicts(cls, rles: "Encoded", device: Device | None = None) -> "Masks":
        """Reads and checks COCO's dicts, or joins several `Masks`.

        Args:
            rles: The masks, which may differ in size.
            device: Where to put them. By default that is the device of the `Masks` among them, or
                else the CPU.

        Returns:
            All the masks as one batch.

        Raises:
            TypeError: If `rles` is not dicts or `Masks`.
            ValueError: If a dict is malformed, or the `Masks` are on different devices.
        """
        masks = cls._read(rles, "rles")
        return masks if device is None else masks.to(device)

    @classmethod
    def _read(cls, rles: object, name: str) -> "Masks":
        if isinstance(rles, cls):
            return rles
        if isinstance(rles, Mapping):
            return cls._read_dicts((rles,), name)
        if _is_dense(rles) or isinstance(rles, (str, bytes)) or not isinstance(rles, Iterable):
            raise TypeError(
                f"{name} must be RLE dicts or Masks, but got {type(rles).__name__}. "
                "rle.coco.encode makes them from dense masks"
            )
        items = tuple(rles)
        if any(issubclass(kind, Masks) for kind in set(map(type, items))):
            return cls._join(items, name)
        return cls._read_dicts(items, name)

    @classmethod
    def _read_dicts(cls, dicts: tuple[object, ...], name: str) -> "Masks":
        edges, offsets, sizes = _native.read_coco_dicts(dicts, name)
        return cls._of_sizes(torch.from_numpy(edges), torch.from_numpy(offsets), sizes)

    @classmethod
    def _join(cls, items: Sequence[object], name: str) -> "Masks":
        """One batch from several `Masks`. Dicts among them go to their device."""
        device = next(item.device for item in items if isinstance(item, Masks))
        parts = []
        for index, item in enumerate(items):
            if not isinstance(item, Masks):
                item = cls._read_dicts((item,), f"{name}[{index}]").to(device)
            elif item.device != device:
                raise ValueError(
                    f"all of {name} must be on one device, {device}, "
                    f"but item {index} is on {item.device}"
                )
            parts.append(item)
        edges, offsets = _indexing.join([p._edges for p in parts], [p._offsets for p in parts])
        size = parts[0]._size
        if size is not None and all(part._size == size for part in parts):
            return cls._of_one_size(edges, offsets, size)
        return cls._of_sizes(edges, offsets, np.concatenate([part._sizes() for part in parts]))

    @property
    def device(self) -> torch.device:
        """The device that holds the runs."""
        return self._edges.device

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The height and width of each mask."""
        return [(height, width) for height, width in self._sizes().tolist()]

    @property
    def nbytes(self) -> int:
        """The bytes held on the device."""
        return bytes_of(self._edges, self._offsets)

    def _map(self, convert: Callable[[Tensor], Tensor]) -> "Masks":
        result = self._of_one_size(convert(self._edges), convert(self._offsets), self._size)
        result._mixed = self._mixed
        return result

    def to(self, device: Device, non_blocking: bool = False) -> "Masks":
        """Moves the masks to a device.

        Args:
            device: The device to move to.
            non_blocking: As in `Tensor.to`.

        Returns:
            A new object, which shares its tensors with this one if they are on `device` already.

        Raises:
            TypeError: If `device` is not a device. Unlike `Tensor.to`, this takes no dtype.
        """
        _checks.device(device)
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Masks":
        """Copies the masks to page-locked memory. `DataLoader(pin_memory=True)` calls this.

        Returns:
            The copy.
        """
        return self._map(lambda tensor: tensor.pin_memory())

    def to_dicts(self) -> list[RleDict]:
        """Writes the masks in COCO's format, on the host.

        Returns:
            A dict for each mask.
        """
        return _native.write_coco_dicts(*self._on_host(), self._sizes())

    def to_dense(self, *, max_bytes: int = MAX_BYTES) -> Tensor:
        """Decodes the masks on their device.

        Args:
            max_bytes: The largest result to allocate, 16 GiB by default.

        Returns:
            A contiguous bool tensor of shape (N, H, W).

        Raises:
            ValueError: If the masks differ in size, or the result would exceed `max_bytes`.
        """
        size = self._decoded_size("masks", max_bytes)
        dense: Tensor = _ops._coco_decode.default(self._edges, self._offsets, *size)
        return dense

    def _on_host(self) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        return self._edges.cpu().numpy(), self._offsets.cpu().numpy()

    def _count(self) -> int:
        """The number of masks. Unlike `len`, this keeps a symbolic size symbolic."""
        return self._offsets.shape[0] - 1

    def _sizes(self) -> NDArray[np.int64]:
        if self._mixed is not None:
            return self._mixed
        return np.array([self._common_size("masks")], np.int64).repeat(len(self), 0)

    def _common_size(self, name: str) -> tuple[int, int]:
        if self._mixed is None:
            return (0, 0) if self._size is None else (self._size[0], self._size[1])
        other = int((self._mixed != self._mixed[0]).any(1).argmax())
        raise ValueError(
            f"all of {name} must have one size, but mask 0 has {self._mixed[0].tolist()} "
            f"and mask {other} has {self._mixed[other].tolist()}"
        )

    def _decoded_size(self, name: str, max_bytes: int) -> tuple[int, int]:
        max_bytes = _checks.whole_number(max_bytes, "max_bytes")
        height, width = self._common_size(name)
        needed = self._count() * height * width
        if _arguments.fails(needed <= max_bytes):
            raise ValueError(
                f"mask {max_bytes // (height * width)} of {name} does not fit max_bytes="
                f"{max_bytes}: shape {(len(self), height, width)} needs {needed} bytes"
            )
        return height, width

    def _extents(self) -> Tensor:
        """The area, left, top, right and bottom of each mask."""
        if self._mixed is None:
            heights = self._offsets.new_full((self._count(),), self._common_size("masks")[0])
        else:
            heights = torch.from_numpy(self._mixed[:, 0].copy()).to(self.device)
        extents: Tensor = _ops._coco_measure.default(self._edges, self._offsets, heights)
        return extents

    def _measured(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._edges, self._offsets, self._extents()

    def __len__(self) -> int:
        """The number of masks."""
        return self._count()

    def __iter__(self) -> Iterator["Masks"]:
        """Yields each mask as a batch of one."""
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice | Sequence[int] | ArrayLike) -> "Masks":
        """Picks masks.

        Args:
            index: An int, a slice, or indices or bool flags in a list or 1-D array. A uint8 tensor
                holds flags, as in torch, and a uint8 array holds indices, as in NumPy.

        Returns:
            The masks picked. An int gives a batch of one.

        Raises:
            TypeError: If `index` is none of those.
            IndexError: If an index is out of range, or there is not one flag for each mask.
        """
        count = self._count()
        picked: Any = _indexing.stretch(index, count)
        if picked is None:
            picked = _indexing.positions(index, count)
            edges, offsets = _indexing.gather(self._edges, self._offsets, picked)
        elif picked == slice(0, count):
            edges, offsets = self._edges, self._offsets  # Nothing ever writes to them.
        else:
            edges, offsets = _indexing.copy_stretch(self._edges, self._offsets, picked)
        if self._mixed is None:
            return self._of_one_size(edges, offsets, self._size)
        rows = picked if isinstance(picked, slice) else picked.cpu().numpy()
        return self._of_sizes(edges, offsets, self._mixed[rows].copy())

    # A pickle holds COCO's own format. The empty tensor lets `map_location` choose the device.
    def __getstate__(self) -> dict[str, Any]:
        size = None if self._size is None else tuple(self._size)
        return {"rles": self.to_dicts(), "size": size, "device": self._edges.new_empty(0)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_dicts(state["rles"], state["device"].device)))
        if len(self) == 0 and state["size"] is not None:
            self._size = torch.Size(state["size"])

    def __repr__(self) -> str:
        if not isinstance(self._offsets, Tensor) or self._offsets.dim() != 1:
            return "Masks(...)"  # tree_map may put anything in place of the tensors.
        shared = tuple(self._size) if isinstance(self._size, torch.Size) else self._size
        size = shared if self._mixed is None else "mixed"
        return f"Masks(count={len(self)}, size={size}, device={self.device})"


Encoded: TypeAlias = Masks | Rle | Iterable[Rle | Masks]
"""`Masks`, one dict, or a list of dicts and `Masks`, which counts as all their masks in order."""
