"""The members of `Masks` that sample them bilinearly, for the targets of a loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _checks
from .._dispatch import call_detached
from .._memory import reports_out_of_memory
from .._symbolic import holds, known_true, require
from .._typing import ArrayLike
from .._uploads import uploaded
from . import _arguments
from ._store import Store
from ._typing import Boxes, Numbers

_ops = torch.ops.rle


class Sampling(Store):
    @reports_out_of_memory
    def roi_align(
        self, boxes: Boxes, output_size: int | Sequence[int], index: Numbers | None = None
    ) -> Tensor:
        """Resamples a box of a mask, as `torchvision.ops.roi_align` does with `aligned=True`.

        Args:
            boxes: x1, y1, x2 and y2 of K boxes, in pixels. They may reach outside the masks.
            output_size: The height and width of each result, or one number for both.
            index: The mask of each box, from 0 to N - 1. By default box `k` takes mask `k`.

        Returns:
            A float32 tensor of shape (K, h, w) on the masks' device, with values from 0 to 1.

        Raises:
            ValueError: If there is not one box for each mask or index, or a box has `x2 < x1`,
                `y2 < y1`, or a corner that is NaN or beyond ±4e8.
            IndexError: If an index names no mask.

        Examples:
            >>> masks = rle.coco.Masks.from_dense(torch.tensor([[1, 1, 1, 0], [1, 1, 0, 0]]))
            >>> masks.roi_align([[0, 0, 4, 2]], (1, 2)).tolist()
            [[[1.0, 0.25]]]
        """
        if not isinstance(output_size, (list, tuple)) and getattr(output_size, "ndim", 0) == 0:
            output_size = (_checks.integer(output_size, "output_size"),) * 2
        bins = _arguments.size(output_size, "output_size")
        corners = _arguments.boxes(boxes, self._count() if index is None else None)
        _arguments.require_bounded_corners(corners)
        picked = None if index is None else self._read_index(index, corners.shape[0])
        parts = *self._parts(), uploaded(corners.float(), self.device), picked, bins
        targets: Tensor = call_detached(_ops._coco_roi_align.default, *parts)
        return targets

    def _read_index(self, index: Numbers, boxes: int) -> Tensor:
        picked = _arguments.numbers_of(index, "index")
        if picked.dim() != 1 or not holds(picked.shape[0] == boxes):
            raise ValueError(
                f"index must have shape ({boxes},), one entry for each box, "
                f"but got {tuple(picked.shape)}"
            )
        picked = (picked if known_true(boxes == 0) else _checks.integers(picked, "index")).long()
        count = self._count()
        require(
            (picked >= 0) & (picked < count),
            "index is out of range for the masks",
            lambda box: IndexError(
                f"index {int(picked[box])} of box {box} is out of range for {count} masks"
            ),
        )
        return uploaded(picked, self.device).contiguous()

    @reports_out_of_memory
    def sample(self, points: ArrayLike | Sequence[Sequence[Sequence[float]]]) -> Tensor:
        """Samples each mask at points, as `grid_sample` does with `align_corners=False`.

        Args:
            points: x and y, as fractions of a mask's width and height, in shape (N, P, 2). With
                shape (1, P, 2), all masks take the same points. Outside [0, 1] is background.

        Returns:
            A float32 tensor of shape (N, P) on the masks' device. A point that is NaN gives NaN.

        Raises:
            ValueError: If `points` has another shape.
            TypeError: If `points` is an array of integers, which are likely to be pixels.

        Examples:
            >>> masks = rle.coco.Masks.from_dense(torch.tensor([[1, 0]]))
            >>> masks.sample([[[0.25, 0.5], [0.5, 0.5]]]).tolist()
            [[1.0, 0.5]]
        """
        places, count = _arguments.numbers_of(points, "points"), self._count()
        if not (places.is_floating_point() or isinstance(points, (list, tuple))):
            raise TypeError(
                f"points must be fractions of the width and height, but got {places.dtype}"
            )
        if (
            places.dim() != 3
            or places.shape[2] != 2
            or not (known_true(places.shape[0] == 1) or holds(places.shape[0] == count))
        ):
            raise ValueError(
                f"points must have shape ({count}, P, 2) or (1, P, 2), "
                f"but got {tuple(places.shape)}"
            )
        if places.stride(0) == 0:  # An expanded tensor need not be copied for each mask.
            places = places[:1]
        places = uploaded(places.float(), self.device).contiguous()
        parts = *self._measured(), *self._size_parts(), places
        values: Tensor = call_detached(_ops._coco_sample.default, *parts)
        return values
