"""A batch of masks, held as runs on a device."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _checks, _native
from . import _arguments

Device = torch.device | str | int
Rle = Mapping[str, Any]

MAX_BYTES = 2**34

_ops = torch.ops.rle


class Masks:
    """Binary masks as runs, which stay on their device. Functions take them in place of dicts.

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
    # The height and width of each mask, and the pair they share, which an empty batch may keep.
    _sizes: NDArray[np.int64]
    _size: tuple[int, int] | None

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError("Masks are made by Masks.from_dense or Masks.from_dicts")

    @classmethod
    def _from_parts(
        cls,
        edges: Tensor,
        offsets: Tensor,
        sizes: NDArray[np.int64],
        size: tuple[int, int] | None = None,
    ) -> "Masks":
        if size is None and len(sizes) > 0 and (sizes == sizes[0]).all():
            size = (int(sizes[0, 0]), int(sizes[0, 1]))
        self = object.__new__(cls)
        self._edges, self._offsets, self._sizes, self._size = edges, offsets, sizes, size
        return self

    @classmethod
    def from_dense(cls, masks: object, threshold: float | Tensor | None = None) -> "Masks":
        """Encodes (N, H, W) masks, or one of (H, W), on their device.

        Foreground is `!= 0`, or `> threshold` if one is given.
        """
        dense = _arguments.real(masks, "masks")
        if dense.dim() not in (2, 3):
            raise ValueError(
                f"masks must have shape (N, H, W) or (H, W), but got {tuple(dense.shape)}"
            )
        dense = dense if dense.dim() == 3 else dense[None]
        limit = None if threshold is None else _arguments.number(threshold, "threshold")
        edges, offsets = _ops._coco_encode.default(dense, limit)
        count, height, width = dense.shape
        sizes = np.full((count, 2), (height, width), np.int64)
        return cls._from_parts(edges, offsets, sizes, (height, width))

    @classmethod
    def from_dicts(cls, rles: Iterable[Rle] | Rle, device: Device | None = None) -> "Masks":
        """Reads and checks COCO's RLE dicts, which may differ in size. The default is the CPU."""
        masks = cls._read(rles, "rles")
        return masks if device is None else masks.to(device)

    @classmethod
    def _read(cls, rles: object, name: str) -> "Masks":
        if isinstance(rles, cls):
            return rles
        if isinstance(rles, (str, bytes, Tensor)) or not isinstance(rles, Iterable):
            raise TypeError(
                f"{name} must be RLE dicts or Masks, but got {type(rles).__name__}. "
                "rle.coco.encode makes them from dense masks"
            )
        dicts = (rles,) if isinstance(rles, Mapping) else tuple(rles)
        edges, offsets, sizes = _native.read_coco_dicts(dicts, name)
        return cls._from_parts(torch.from_numpy(edges), torch.from_numpy(offsets), sizes)

    @property
    def device(self) -> torch.device:
        return self._edges.device

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The height and width of each mask."""
        return [(height, width) for height, width in self._sizes.tolist()]

    @property
    def nbytes(self) -> int:
        """The bytes held on the device."""
        return self._edges.nbytes + self._offsets.nbytes

    def to(self, device: Device) -> "Masks":
        """The same masks on `device`."""
        _checks.device(device)
        edges, offsets = self._edges.to(device), self._offsets.to(device)
        return self._from_parts(edges, offsets, self._sizes, self._size)

    def to_dicts(self) -> list[dict[str, Any]]:
        """A `{"size": [H, W], "counts": str}` for each mask, ready for `json.dumps`."""
        return _native.write_coco_dicts(*self._on_host(), self._sizes)

    def to_dense(self, *, max_bytes: int = MAX_BYTES) -> Tensor:
        """The masks as a contiguous bool tensor of shape (N, H, W), on their device."""
        size = self._decoded_size("masks", max_bytes)
        dense: Tensor = _ops._coco_decode.default(self._edges, self._offsets, *size)
        return dense

    def _on_host(self) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        return self._edges.cpu().numpy(), self._offsets.cpu().numpy()

    def _common_size(self, name: str) -> tuple[int, int]:
        if self._size is not None or len(self) == 0:
            return self._size or (0, 0)
        other = int((self._sizes != self._sizes[0]).any(1).argmax())
        raise ValueError(
            f"all of {name} must have one size, but mask 0 has {self._sizes[0].tolist()} "
            f"and mask {other} has {self._sizes[other].tolist()}"
        )

    def _decoded_size(self, name: str, max_bytes: int) -> tuple[int, int]:
        max_bytes = _checks.whole_number(max_bytes, "max_bytes")
        height, width = self._common_size(name)
        if len(self) * height * width > max_bytes:
            raise ValueError(
                f"mask {max_bytes // (height * width)} of {name} does not fit max_bytes="
                f"{max_bytes}: shape {(len(self), height, width)} needs "
                f"{len(self) * height * width} bytes"
            )
        return height, width

    def _extents(self) -> Tensor:
        """The area, left, top, right and bottom of each mask."""
        if self._size is None:
            heights = torch.from_numpy(self._sizes[:, 0].copy()).to(self.device)
        else:
            heights = self._offsets.new_full((len(self),), self._size[0])
        extents: Tensor = _ops._coco_measure.default(self._edges, self._offsets, heights)
        return extents

    def _measured(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._edges, self._offsets, self._extents()

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator["Masks"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Masks":
        """A copy of the masks that an int, a slice, or indices or flags in a list or array pick."""
        picked = self._pick(index)
        chosen = torch.from_numpy(picked).to(self.device)
        starts = self._offsets[chosen]
        lengths = self._offsets[chosen + 1] - starts
        offsets = torch.cat((lengths.new_zeros(1), lengths.cumsum(0)))
        places = torch.repeat_interleave(starts - offsets[:-1], lengths)
        places += torch.arange(len(places), device=self.device)
        return self._from_parts(self._edges[places], offsets, self._sizes[picked], self._size)

    def _pick(self, index: Any) -> NDArray[np.int64]:
        count = len(self)
        if isinstance(index, slice):
            return np.arange(*index.indices(count), dtype=np.int64)
        if isinstance(index, (int, np.integer)) and not isinstance(index, bool):
            picked = np.array([operator.index(index)])
        elif isinstance(index, list) and not index:
            picked = np.empty(0, np.int64)
        else:
            tensor = None if isinstance(index, tuple) else _arguments.numbers_of(index, "index")
            if tensor is None or tensor.is_floating_point() or tensor.dim() > 1:
                raise TypeError(
                    f"index must be an int, a slice, or a row of ints or bools, but got {index!r}"
                )
            picked = tensor.cpu().numpy().reshape(-1)
        if picked.dtype == bool:
            if len(picked) != count:
                raise IndexError(f"index has {len(picked)} flags, but there are {count} masks")
            return np.flatnonzero(picked)
        for extreme in (int(picked.min()), int(picked.max())) if len(picked) else ():
            if not -count <= extreme < count:
                raise IndexError(f"index {extreme} is out of range for {count} masks")
        return picked.astype(np.int64) % max(count, 1)

    # A pickle holds COCO's own format. The empty tensor lets `map_location` choose the device.
    def __getstate__(self) -> dict[str, Any]:
        return {"rles": self.to_dicts(), "size": self._size, "device": self._edges.new_empty(0)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_dicts(state["rles"], state["device"].device)))
        if len(self) == 0:
            self._size = state["size"]

    def __repr__(self) -> str:
        size = "mixed" if self._size is None and len(self) > 0 else self._size
        return f"Masks(count={len(self)}, size={size}, device={self.device})"


torch.serialization.add_safe_globals([Masks])
