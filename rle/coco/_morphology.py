"""The members of `Masks` that look across columns. They run on the host, as runs are small."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from typing_extensions import Self

from .. import _checks
from .._dispatch import call_detached
from .._memory import reports_out_of_memory
from . import _arguments
from ._store import Store

_ops = torch.ops.rle


# By their numbers in `_coco_morph`.
_STEPS = (
    "transpose",
    "dilate",
    "erode",
    "remove_small",
    "fill_holes",
    "remove_small_regions",
    "dilate_by_disk",
    "erode_by_disk",
)


def _is_diagonal(connectivity: object) -> bool:
    if connectivity not in (4, 8):
        raise ValueError(f"connectivity must be 4 or 8, but got {connectivity!r}")
    return bool(connectivity == 8)


def _step_by(shape: object, step: str) -> str:
    if shape not in ("square", "disk"):
        raise ValueError(f"shape must be 'square' or 'disk', but got {shape!r}")
    return step if shape == "square" else f"{step}_by_disk"


class Morphology(Store):
    def _on_cpu(self, op: Any, *arguments: Any) -> Any:
        """The results of an operator that only the CPU has, on this device."""
        if self._edges.is_cpu:
            return call_detached(op.default, *self._parts(), *arguments)
        on_host = self._map(Tensor.cpu)._on_cpu(op, *arguments)
        return [part.to(self.device) for part in on_host]

    def _morphed(self, step: str, amount: int = 0, connectivity: int = 8) -> Self:
        options = _STEPS.index(step), amount, _is_diagonal(connectivity)
        return self._like(*self._on_cpu(_ops._coco_morph, *options))

    @reports_out_of_memory
    def transpose(self) -> Self:
        """Swaps the rows and columns of each mask.

        Returns:
            Masks of size (W, H).
        """
        edges, offsets = self._morphed("transpose")._runs()
        if self._mixed is not None:
            return self._of_sizes(edges, offsets, self._mixed[:, ::-1].copy())
        size = None if self._size is None else torch.Size([self._size[1], self._size[0]])
        return self._of_one_size(edges, offsets, size)

    def dilate(self, radius: int, shape: Literal["square", "disk"] = "square") -> Self:
        """Grows each mask by a square or a disk.

        Args:
            radius: At least 0.
            shape: A square has the side `2 * radius + 1`. A disk has the offsets with
                `dx² + dy² <= radius²`, and its time grows in step with the radius.

        Returns:
            The grown masks.

        Examples:
            >>> masks = rle.coco.Masks.from_dense(torch.tensor([[0, 0, 0, 1]]))
            >>> masks.dilate(2).to_dense().int().tolist()
            [[[0, 1, 1, 1]]]
        """
        return self._morphed(_step_by(shape, "dilate"), _checks.whole_number(radius, "radius"))

    def erode(self, radius: int, shape: Literal["square", "disk"] = "square") -> Self:
        """Shrinks each mask by a square or a disk. Outside is background.

        Args:
            radius: At least 0.
            shape: As in `dilate`.

        Returns:
            The shrunken masks.
        """
        return self._morphed(_step_by(shape, "erode"), _checks.whole_number(radius, "radius"))

    @reports_out_of_memory
    def components(self, connectivity: Literal[4, 8] = 8) -> tuple[Self, Tensor]:
        """Splits each mask into its connected parts.

        Args:
            connectivity: With 4, pixels touch if they share a side, and with 8 a corner too.

        Returns:
            The parts, and for each the int64 index of its mask. A mask's parts come in the order of
            their first pixels, row by row, as `scipy.ndimage.label` numbers them.

        Examples:
            >>> parts, owners = rle.coco.Masks.from_dense(torch.eye(2)).components(4)
            >>> len(parts), owners.tolist()
            (2, [0, 0])
        """
        edges, offsets, owners = self._on_cpu(_ops._coco_split, _is_diagonal(connectivity))
        if self._mixed is None:
            return self._like(edges, offsets), owners
        return self._of_sizes(edges, offsets, self._mixed[owners.cpu().numpy()]), owners

    def remove_small(self, min_area: float, connectivity: Literal[4, 8] = 8) -> Self:
        """Drops the connected parts that have fewer than `min_area` pixels.

        Args:
            min_area: At least 0.
            connectivity: As in `components`.

        Returns:
            The masks without those parts.
        """
        area = _arguments.area(min_area, "min_area", math.ceil)
        return self._morphed("remove_small", area, connectivity)

    def fill_holes(self, max_area: float | None = None, connectivity: Literal[4, 8] = 4) -> Self:
        """Fills the connected parts of the background that touch no border.

        Args:
            max_area: Leaves holes of more pixels open.
            connectivity: As in `components`, but of the background.

        Returns:
            The masks without those holes.
        """
        area = 2**32 if max_area is None else _arguments.area(max_area, "max_area", math.floor)
        return self._morphed("fill_holes", area, connectivity)

    def remove_small_regions(self, min_area: float) -> Self:
        """Cleans masks up as SAM does, and never empties one.

        It fills each connected part of the background that has fewer than `min_area` pixels, at the
        border too. Then it drops such parts of the foreground. If all would go it keeps the
        largest, or of equal ones the first in `components`. Pixels that share a corner touch.

        Args:
            min_area: At least 0.

        Returns:
            The cleaned masks.

        Examples:
            >>> dense = torch.zeros(12, 12)
            >>> dense[2:6, 2:6] = dense[10, 10] = 1
            >>> rle.coco.area(rle.coco.Masks.from_dense(dense).remove_small_regions(20)).tolist()
            [16]
        """
        area = _arguments.area(min_area, "min_area", math.ceil)
        return self._morphed("remove_small_regions", area)
