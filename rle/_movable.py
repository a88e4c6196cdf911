"""Moving between devices, which encodings and masks do alike."""

from collections.abc import Callable

from torch import Tensor
from typing_extensions import Self

from . import _bits, _checks
from ._typing import Device


class Movable:
    def _map(self, convert: Callable[[Tensor], Tensor]) -> Self:
        """A new object with each tensor converted."""
        raise NotImplementedError

    def _transfer(self, transfer: Callable[[Tensor], Tensor]) -> Self:
        return self._map(lambda tensor: _bits.moved_plainly(transfer, tensor))

    def to(self, device: Device, non_blocking: bool = False) -> Self:
        """Moves all its tensors to a device.

        Args:
            device: The device to move to.
            non_blocking: As in `Tensor.to`.

        Returns:
            A new object, which shares its tensors with this one if they are on `device` already.

        Raises:
            TypeError: If `device` is not a device. Unlike `Tensor.to`, this takes no dtype.
        """
        _checks.device(device)
        return self._transfer(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        """Copies its tensors to page-locked memory. `DataLoader(pin_memory=True)` calls this.

        Returns:
            The copy.
        """
        return self._transfer(lambda tensor: tensor.pin_memory())
