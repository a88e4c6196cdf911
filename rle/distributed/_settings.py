"""The hook's settings, which are checked whenever they are set."""

import numbers
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch.distributed as dist
from torch.amp.grad_scaler import GradScaler

from .. import _checks

_Value = TypeVar("_Value")


class Settings(NamedTuple):
    density: float = 0.01
    warmup_steps: int = 0
    dense_fallback: bool = True
    process_group: dist.ProcessGroup | None = None
    grad_scaler: GradScaler | None = None


def _read_density(density: object, name: str) -> float:
    if isinstance(density, bool) or not isinstance(density, (int, float, numbers.Real)):
        raise TypeError(f"{name} must be a number, but got {type(density).__name__}")
    if not 0 < float(density) <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, but got {density}")
    return float(density)


def _optional(kind: type) -> Callable[[object, str], object]:
    def read(value: object, name: str) -> object:
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{name} must be a {kind.__name__} or None, but got {type(value).__name__}"
            )
        return value

    return read


_READERS: dict[str, Callable[[Any, str], object]] = {
    "density": _read_density,
    "warmup_steps": _checks.whole_number,
    "dense_fallback": lambda value, _: bool(value),
    "process_group": _optional(dist.ProcessGroup),
    "grad_scaler": _optional(GradScaler),
}


class Setting(Generic[_Value]):
    """A descriptor that gets, or validates and sets, one field of the state's `_next_settings`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, state: Any, owner: type) -> _Value:
        value: Any = self if state is None else getattr(state._next_settings, self._name)
        return value  # type: ignore[no-any-return]

    def __set__(self, state: Any, value: _Value) -> None:
        checked = _READERS[self._name](value, self._name)
        state._next_settings = state._next_settings._replace(**{self._name: checked})
