"""The members of `Masks` that make new masks on their device."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from .. import _checks
from .._dispatch import call_detached
from .._memory import reports_out_of_memory
from .._uploads import uploaded
from . import _arguments, _groups
from ._store import Store
from ._typing import Matrices, Numbers

_ops = torch.ops.rle

# See Logic in csrc/core/coco/generators.h.
_NOT, _MINUS, _XOR, _AND, _OR = 0b0101, 0b0010, 0b0110, 0b1000, 0b1110


def _read_shift(value: Any, name: str) -> int:
    """Any shift past the limit leaves every mask empty."""
    shift = _checks.integer(value, name)
    return shift if torch.compiler.is_compiling() else min(max(shift, -(2**40)), 2**40)


def _is_one_number(value: Any) -> bool:
    return not isinstance(value, (Tensor, list, tuple, range)) and getattr(value, "ndim", 0) == 0


class Geometry(Store):
    def _combine(self, other: object, logic: int) -> Self:
        if not isinstance(other, Store):
            return NotImplemented  # type: ignore[no-any-return]
        self._require_pairs_with(other)
        parts = self._edges, self._offsets, other._edges, other._offsets, *self._size_parts()
        return self._like(*call_detached(_ops._coco_combine.default, *parts, logic))

    def __and__(self, other: Self) -> Self:
        """The pixels in both, mask by mask. A batch of one serves for all, in each operator."""
        return self._combine(other, _AND)

    def __or__(self, other: Self) -> Self:
        """The pixels in either."""
        return self._combine(other, _OR)

    def __xor__(self, other: Self) -> Self:
        """The pixels in exactly one."""
        return self._combine(other, _XOR)

    def __sub__(self, other: Self) -> Self:
        """The pixels that are not in `other`."""
        return self._combine(other, _MINUS)

    def __invert__(self) -> Self:
        """The background."""
        return self._combine(self, _NOT)

    def equal(self, other: Self) -> bool:
        """Compares masks one by one. A batch of one serves for all.

        Args:
            other: Masks on the same device.

        Returns:
            Whether all agree in size and pixels. Batches of other lengths are not equal.
        """
        if not isinstance(other, Store):
            raise TypeError(f"other must be Masks, but got {type(other).__name__}")
        self._require_device_of(other)
        if self._size_mismatch(other) is not None:
            return False
        if len(self) != len(other):
            # This spares the work of comparing many small masks with a large one.
            if len(self._edges) * len(other) != len(other._edges) * len(self):
                return False
            return (self ^ other)._edges.shape[0] == 0
        # A mask has one form.
        return self._offsets.equal(other._offsets) and self._edges.equal(other._edges)

    def __eq__(self, other: object) -> bool:
        """Whether both have as many masks, of the same sizes and pixels, on whichever devices."""
        if not isinstance(other, Geometry):
            return NotImplemented
        if self is other:
            return True
        return len(self) == len(other) and self.equal(other.to(self.device))

    @reports_out_of_memory
    def __hash__(self) -> int:
        return hash(tuple(part.tobytes() for part in self._on_host()))

    @reports_out_of_memory
    def merge(self, intersect: bool = False, *, groups: Numbers | None = None) -> Self:
        """Merges all masks into one, or those of each group.

        Args:
            intersect: Gives their intersection in place of their union.
            groups: An integer from 0 on for each mask, such as its class.

        Returns:
            A batch of one, or with `groups` a mask for each id from 0 to the greatest. The union
            of no masks is empty, and their intersection is full.

        Raises:
            ValueError: If the masks differ in size, or there are none and their size is unknown.
                With `groups`, if there is not one id for each mask, or an id is negative or huge.

        Examples:
            >>> masks = rle.coco.Masks.from_dense(torch.eye(3)[:, None])
            >>> masks.merge(groups=[2, 0, 2]).to_dense().int().tolist()
            [[[0, 1, 0]], [[0, 0, 0]], [[1, 0, 1]]]
        """
        if groups is not None:
            return self._merge_groups(groups, bool(intersect))
        if self._size is None and self._mixed is None:
            raise ValueError("there must be at least one mask to merge, or a size, but got neither")
        parts = self._edges, self._offsets, self._common_size("masks"), bool(intersect)
        return self._like(*call_detached(_ops._coco_merge.default, *parts))

    def _merge_groups(self, groups: Numbers, intersect: bool) -> Self:
        size = self._common_size("masks")
        given = _arguments.integers_per_mask(groups, "groups", len(self), bools=True)
        ids = given.long().cpu().numpy().copy()
        for mask in np.flatnonzero((ids < 0) | (ids >= 2**31 - 1))[:1]:
            raise ValueError(
                f"groups must be from 0 to 2^31 - 2, but that of mask {mask} is {given[mask]}"
            )
        if len(ids) == 0:
            return self
        # Each id that no mask has gets the merge of no masks.
        absent = np.flatnonzero(np.bincount(ids) == 0)
        edges, offsets = self._runs()
        if len(absent) > 0:
            full = [0, size[0] * size[1]] if intersect and min(size) > 0 else []
            added = torch.from_numpy(np.tile(np.array(full, np.uint32).view(np.int32), len(absent)))
            ends = len(edges) + len(full) * torch.arange(1, len(absent) + 1, device=self.device)
            edges = torch.cat([edges, uploaded(added, self.device)])
            offsets = torch.cat([offsets, ends])
        for pairs in _groups.rounds_of(np.concatenate([ids, absent])):
            table = uploaded(torch.from_numpy(pairs), self.device)
            parts = edges, offsets, edges, offsets, None, size, _AND if intersect else _OR, table
            edges, offsets = call_detached(_ops._coco_combine.default, *parts)
        return self._like(edges, offsets)

    def _shifted(self, corners: Tensor | None, top: int, left: int, model: Self) -> Self:
        parts = *self._parts(), corners, top, left, *model._size_parts()
        return model._like(*call_detached(_ops._coco_crop.default, *parts))

    @reports_out_of_memory
    def crop(self, top: int | Numbers, left: int | Numbers, height: int, width: int) -> Self:
        """Cuts a window out of each mask. Outside is background, so this also shifts and pastes.

        Args:
            top: The row of the window's first pixel, which may be negative. One integer, or one for
                each mask.
            left: Its column, likewise.
            height: The height of the results.
            width: Their width.

        Returns:
            The windows.

        Raises:
            ValueError: If there is not one `top` or `left` for each mask, or the size is negative
                or has 2³² pixels or more.

        Examples:
            >>> masks = rle.coco.Masks.from_dense(torch.tensor([[1, 0], [1, 1]]))
            >>> masks.crop(1, -1, 1, 3).to_dense().int().tolist()
            [[[0, 1, 1]]]
        """
        model = self._of_one_size(self._edges, self._offsets, _arguments.size((height, width)))
        if _is_one_number(top) and _is_one_number(left):
            shifts = _read_shift(top, "top"), _read_shift(left, "left")
            return self._shifted(None, *shifts, model)
        corners = torch.stack([self._per_mask(top, "top"), self._per_mask(left, "left")], 1)
        return self._shifted(corners, 0, 0, model)

    def _per_mask(self, shifts: Any, name: str) -> Tensor:
        if _is_one_number(shifts):
            return self._offsets.new_full((self._count(),), _read_shift(shifts, name))
        if isinstance(shifts, Tensor) and shifts.dim() == 0:
            shifts = shifts.expand(self._count())
        numbers = _arguments.integers_per_mask(shifts, name, self._count())
        if numbers.dtype == torch.uint64:  # The cast would make a huge one negative.
            numbers = numbers.double().clamp(max=2**40)
        return uploaded(numbers.long(), self.device)

    @reports_out_of_memory
    def pad(self, left: int, right: int, top: int, bottom: int) -> Self:
        """Adds background around each mask, as `torch.nn.functional.pad` does.

        Args:
            left: How many columns to add on the left. A negative number removes some.
            right: The same on the right.
            top: How many rows to add above.
            bottom: The same below.

        Returns:
            The padded masks.

        Raises:
            ValueError: If a size would be negative, or have 2³² pixels or more.
        """
        left, right = _checks.integer(left, "left"), _checks.integer(right, "right")
        top, bottom = _checks.integer(top, "top"), _checks.integer(bottom, "bottom")
        if self._mixed is None:
            height, width = self._common_size("masks")
            if self._size is None:
                return self
            return self.crop(-top, -left, height + top + bottom, width + left + right)
        padded = [(height + top + bottom, width + left + right) for height, width in self.sizes]
        model = self._of_sizes(self._edges, self._offsets, _arguments.sizes(padded, len(padded)))
        return self._shifted(None, _read_shift(-top, "top"), _read_shift(-left, "left"), model)

    def hflip(self) -> Self:
        """Mirrors each mask from left to right.

        Returns:
            The mirrored masks.
        """
        return self._like(*call_detached(_ops._coco_flip.default, *self._parts(), True))

    def vflip(self) -> Self:
        """Mirrors each mask from top to bottom.

        Returns:
            The mirrored masks.
        """
        return self._like(*call_detached(_ops._coco_flip.default, *self._parts(), False))

    def resize(
        self, size: Sequence[int], mode: Literal["nearest", "nearest-exact"] = "nearest"
    ) -> Self:
        """Resizes each mask exactly as `torch.nn.functional.interpolate` does on the CPU.

        Args:
            size: The new height and width.
            mode: `"nearest"` or `"nearest-exact"`.

        Returns:
            The resized masks.

        Raises:
            ValueError: If `mode` is unknown, `size` is negative or has 2³² pixels or more, or a
                mask has no pixels to take from.

        Examples:
            >>> masks = rle.coco.Masks.from_dense(torch.tensor([[0, 1]]))
            >>> masks.resize((1, 5)).to_dense().int().tolist()
            [[[0, 0, 0, 1, 1]]]
        """
        if mode not in ("nearest", "nearest-exact"):
            raise ValueError(f"mode must be 'nearest' or 'nearest-exact', but got {mode!r}")
        new = _arguments.size(size)
        if not torch.compiler.is_compiling() and new.numel() > 0:
            sizes = self._mixed if self._mixed is not None else [self._common_size("masks")]
            if len(self) > 0 and not np.all(sizes):
                first = int(np.prod(sizes, 1).argmin())
                raise ValueError(f"mask {first} has no pixels, so it cannot be resized")
        made = call_detached(_ops._coco_resize.default, *self._parts(), new, mode != "nearest")
        return self._of_one_size(made[0], made[1], new)

    @reports_out_of_memory
    def affine(self, matrix: Matrices, size: Sequence[int]) -> Self:
        """Rotates, scales, shears and shifts each mask. Outside is background.

        The pixel in row `i` and column `j` has its centre at x = j + 0.5 and y = i + 0.5. Each
        pixel of the result takes the source pixel in which its centre lies.

        Args:
            matrix: Takes a source point (x, y, 1) to the result. It has shape (2, 3), or (N, 2, 3)
                for one for each mask.
            size: The height and width of the results.

        Returns:
            The warped masks.

        Raises:
            ValueError: If `matrix` has another shape, is singular, or has a number that is NaN or
                beyond ±4e8, or if `size` is negative or has 2³² pixels or more.

        Examples:
            >>> masks = rle.coco.Masks.from_dense(torch.tensor([[1, 1, 0]]))
            >>> masks.affine([[0, -1, 1], [1, 0, 0]], (3, 1)).to_dense().int().tolist()
            [[[1], [1], [0]]]
        """
        new = _arguments.size(size)
        each = uploaded(_arguments.matrices(matrix, self._count()), self.device)
        edges, offsets = call_detached(_ops._coco_affine.default, *self._parts(), each, new)
        return self._of_one_size(edges, offsets, new)
