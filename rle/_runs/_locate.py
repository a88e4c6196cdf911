"""Where value runs are, for one tensor and for a batch."""

from typing import Any

import torch
from torch import Tensor

from .. import _checks
from .._dispatch import call_detached, call_op
from .._typing import ArrayLike
from ._encoding import Encoding

_ops = torch.ops.rle


class Located(Encoding):
    @property
    def lengths(self) -> Tensor:
        """The length of each run, as a 1-D tensor."""
        return self._steps

    @property
    def starts(self) -> Tensor:
        """The int64 index at which each run starts within its item, without the padding.

        It counts elements in row-major order, or with a `dim` slices. It waits for the device.
        """
        return self._borders("starts")

    @property
    def ends(self) -> Tensor:
        """`starts + lengths`: the index just past each run. It waits for the device."""
        return self._borders("ends")

    @property
    def boundaries(self) -> Tensor:
        """0 and then the running sum of `lengths`, in their dtype and across all items.

        These are the `cu_seqlens` of attention kernels. It waits for the device.

        Raises:
            ValueError: If the encoding is malformed or cut off, as in `decode`, or the dtype of
                `lengths` cannot hold their sum.
        """
        return self._borders("boundaries")

    def _labels(self, sizes: list[int], positions: bool, check: bool) -> Tensor:
        parts = *self._step_arguments()[:3], sizes, positions, self._needs(check)
        labels: Tensor = call_detached(_ops._label.default, *parts)
        return labels

    def _select(self, keep: ArrayLike, capacity: int | None, check: bool) -> Any:
        flags = _checks.source(keep, "keep")
        if flags.dtype != torch.bool:
            raise TypeError(f"keep must be bool, but got {flags.dtype}")
        if capacity is not None:
            capacity = _checks.whole_number(capacity, "capacity")
        else:  # With a capacity, the check covers that too.
            check = self._needs(check)
        parts = self.values, *self._step_arguments(), self._axis
        return call_op(_ops._select.default, *parts, flags, capacity, check)
