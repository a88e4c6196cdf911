"""What all four result types share."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from typing_extensions import Self

from .. import _checks
from .._typing import Device


def bytes_of(*tensors: Tensor) -> int:
    """The total size in bytes. `Tensor.nbytes` would raise on symbolic sizes."""
    return sum([tensor.numel() * tensor.itemsize for tensor in tensors])


class Encoding:
    """Values, each with a step: a length in value runs, a gap in sparse runs."""

    _SPARSE: ClassVar[bool]
    # The attributes that hold a tensor or None, and the rest.
    _TENSORS: ClassVar[tuple[str, ...]]
    _OTHERS: ClassVar[tuple[str, ...]]

    values: Tensor
    """The value of each entry, as a 1-D tensor."""
    _steps: Tensor

    def _set_entries(self, values: object, steps: object) -> None:
        self.values = _checks.source(values, "values")
        if self.values.dim() != 1:
            raise ValueError(f"values must be 1-D, but got shape {tuple(self.values.shape)}")
        name = self._steps_name()
        self._steps = self._companion(steps, name, rank=1)
        if not torch.compiler.is_compiling() and self.values.shape != self._steps.shape:
            raise ValueError(
                f"values and {name} must be equally long, "
                f"but got {len(self.values)} and {len(self._steps)}"
            )

    def _companion(self, obj: object, name: str, rank: int) -> Tensor:
        tensor = _checks.integers(obj, name)
        if tensor.dim() != rank:
            raise ValueError(f"{name} must be {rank}-D, but got shape {tuple(tensor.shape)}")
        if tensor.device != self.values.device:
            raise ValueError(
                f"{name} must be on the device of values, {self.values.device}, "
                f"but is on {tensor.device}"
            )
        return tensor

    def _steps_name(self) -> str:
        return "gaps" if self._SPARSE else "lengths"

    def _traced_entries(self, begin: Any, end: Any) -> tuple[Tensor, Tensor]:
        """A slice of the values and steps, whose bounds a traced program checks at run time."""
        torch._check(begin >= 0)
        torch._check(end >= begin)
        torch._check(end <= self.values.shape[0])
        return self.values.narrow(0, begin, end - begin), self._steps.narrow(0, begin, end - begin)

    def _map(self, convert: Callable[[Tensor], Tensor]) -> Self:
        result = object.__new__(type(self))
        # In torch 2.10, Dynamo cannot list the attributes.
        for name in self._TENSORS + self._OTHERS if torch.compiler.is_compiling() else vars(self):
            held = getattr(self, name)
            if name in self._TENSORS and held is not None:
                held = convert(held)
            setattr(result, name, list(held) if isinstance(held, list) else held)
        return result

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of `values`, and of what they decode to."""
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        """The device of all its tensors."""
        return self.values.device

    def to(self, device: Device, non_blocking: bool = False) -> Self:
        """Moves the encoding to a device.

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

    def pin_memory(self) -> Self:
        """Copies the encoding to page-locked memory. `DataLoader(pin_memory=True)` calls this.

        Returns:
            The copy.
        """
        return self._map(lambda tensor: tensor.pin_memory())

    def _describe(self, **fields: Any) -> str:
        if isinstance(self.values, Tensor):
            fields.update(entries=self.values.shape[0], dtype=self.dtype, device=self.device)
        listed = ", ".join(f"{name}={value}" for name, value in fields.items())
        return f"{type(self).__name__}({listed})"
