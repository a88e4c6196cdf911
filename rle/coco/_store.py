"""What `Masks` holds, and what all its members share."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import Self

from .._dispatch import call_detached
from .._jit_trace import refuse_trace
from .._movable import Movable
from .._runs._encoding import bytes_of
from .._symbolic import known_true
from .._typing import Device
from .._uploads import uploaded

_ops = torch.ops.rle

MAX_BYTES = 2**34


class _NoShapeError(ValueError, AttributeError):
    """It is an AttributeError too, so that `hasattr(masks, "shape")` answers."""


class Store(Movable):
    # See Note [Edges] in csrc/core/coco/edges.h.
    _edges: Tensor
    _offsets: Tensor
    # The height and width that all masks share, which an empty batch may keep or lack.
    _size: torch.Size | None
    # The height and width of each mask if they differ, and otherwise None.
    _mixed: NDArray[np.int64] | None

    @classmethod
    def _of_one_size(cls, edges: Tensor, offsets: Tensor, size: torch.Size | None) -> Self:
        refuse_trace("the calls of rle.coco")
        self = object.__new__(cls)
        self._edges, self._offsets, self._size, self._mixed = edges, offsets, size, None
        return self

    @classmethod
    def _of_sizes(cls, edges: Tensor, offsets: Tensor, sizes: NDArray[np.int64]) -> Self:
        if len(sizes) > 0 and (sizes == sizes[0]).all():
            return cls._of_one_size(edges, offsets, torch.Size(sizes[0].tolist()))
        self = cls._of_one_size(edges, offsets, None)
        self._mixed = sizes if len(sizes) > 0 else None
        return self

    @property
    def device(self) -> torch.device:
        """The device that holds the runs."""
        return self._edges.device

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The height and width of each mask."""
        return [(height, width) for height, width in self._sizes().tolist()]

    @property
    def shape(self) -> torch.Size:
        """(N, H, W), the shape of `to_dense()`. Masks that differ in size raise `ValueError`."""
        try:
            return torch.Size((self._count(), *self._common_size("masks")))
        except ValueError as error:
            raise _NoShapeError(f"{error}, so they have sizes and no shape") from None

    @property
    def nbytes(self) -> int:
        """The bytes held on the device."""
        return bytes_of(self._edges, self._offsets)

    def cpu(self) -> Self:
        """Moves the masks to the CPU.

        Returns:
            What `to("cpu")` gives.
        """
        return self.to("cpu")

    def cuda(self, device: Device | None = None, non_blocking: bool = False) -> Self:
        """Moves the masks to a GPU.

        Args:
            device: As in `Tensor.cuda`.
            non_blocking: As in `Tensor.cuda`.

        Returns:
            The masks on that GPU.
        """
        return self._transfer(lambda tensor: tensor.cuda(device, non_blocking))

    def _map(self, convert: Callable[[Tensor], Tensor]) -> Self:
        return self._like(convert(self._edges), convert(self._offsets))

    def _uploaded(self, device: torch.device) -> Self:
        return self._map(lambda tensor: uploaded(tensor, device))

    def _runs(self) -> tuple[Tensor, Tensor]:
        return self._edges, self._offsets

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

    def _like(self, edges: Tensor, offsets: Tensor) -> Self:
        """Other masks of the same sizes."""
        result = self._of_one_size(edges, offsets, self._size)
        result._mixed = self._mixed
        return result

    def _size_parts(self) -> tuple[Tensor | None, tuple[int, int]]:
        """Returns the operators' size arguments: a size for each mask, and the common size."""
        if self._mixed is None:
            return None, self._common_size("masks")
        return uploaded(torch.from_numpy(self._mixed), self.device), (0, 0)

    def _parts(self) -> tuple[Tensor, Tensor, Tensor | None, tuple[int, int]]:
        return self._edges, self._offsets, *self._size_parts()

    def _extents(self) -> Tensor:
        """The area, left, top, right and bottom of each mask."""
        if self._mixed is None:
            heights, height = None, self._common_size("masks")[0]
        else:
            heights, height = uploaded(torch.from_numpy(self._mixed[:, 0].copy()), self.device), 0
        extents: Tensor = call_detached(_ops._coco_measure.default, *self._runs(), heights, height)
        return extents

    def _measured(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._edges, self._offsets, self._extents()

    def _require_device_of(self, other: "Store") -> None:
        if other.device != self.device:
            raise ValueError(
                f"masks must be on one device, but got {self.device} and {other.device}"
            )

    def _size_mismatch(self, other: "Store") -> str | None:
        """Says why the masks cannot be paired, if they cannot. A single mask pairs with all."""
        count, others = self._count(), other._count()
        if known_true(count != others) and known_true(count != 1) and known_true(others != 1):
            return (
                f"there must be as many masks on both sides, or one, but got {count} and {others}"
            )
        if self._mixed is None and other._mixed is None and self._size == other._size:
            return None
        a, b = np.broadcast_arrays(self._sizes(), other._sizes())
        for index in np.flatnonzero((a != b).any(1))[:1]:
            sizes = f"{a[index].tolist()} and {b[index].tolist()}"
            return f"masks must have one size on both sides, but those of mask {index} are {sizes}"
        return None

    def _require_pairs_with(self, other: "Store") -> None:
        self._require_device_of(other)
        if (reason := self._size_mismatch(other)) is not None:
            raise ValueError(reason)

    def __len__(self) -> int:
        """The number of masks."""
        return self._count()
