"""The hook's settings, which are checked whenever they are set."""

import numbers
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch.distributed as dist
from torch.amp.grad_scaler import GradScaler

from .. import _checks

_Value = TypeVar("_Value")

# The defaults with which states of versions 1 and 2 were trained.
_FIRST_DEFAULTS: dict[str, Any] = {"per_parameter": True, "carry_over": 1.0}


class Settings(NamedTuple):
    density: float = 0.01
    warmup_steps: int = 0
    dense_fallback: bool = True
    process_group: dist.ProcessGroup | None = None
    grad_scaler: GradScaler | None = None
    per_parameter: bool | None = None
    carry_over: float | None = None
    # The settings that the program left at None, and that a loaded state has filled in.
    inherited: frozenset[str] = frozenset()

    def resumed(self, *, with_first_defaults: bool) -> "Settings":
        """These settings, with the defaults that a loaded state was trained with."""
        unset = [name for name in _FIRST_DEFAULTS if getattr(self, name) is None]
        defaults: dict[str, Any] = {
            name: _FIRST_DEFAULTS[name] if with_first_defaults else None
            for name in (*unset, *self.inherited)
        }
        inherited = frozenset(defaults if with_first_defaults else ())
        settings = self._replace(**defaults, inherited=inherited)
        # A new object would make this rank compare its settings with the others'.
        return self if settings == self else settings

    def for_pickle(self) -> dict[str, Any]:
        """Leaves out inherited settings, as the releases that had them as defaults did."""
        saved = self._replace(process_group=None)._asdict()
        for name in saved.pop("inherited"):
            del saved[name]
        return saved

    @classmethod
    def from_pickle(cls, saved: dict[str, Any]) -> "Settings":
        inherited = frozenset(_FIRST_DEFAULTS.keys() - saved.keys())
        return cls(**{**_FIRST_DEFAULTS, **saved}, inherited=inherited)


def _read_number(number: object, name: str) -> float:
    if isinstance(number, bool) or not isinstance(number, (int, float, numbers.Real)):
        raise TypeError(f"{name} must be a number, but got {type(number).__name__}")
    return float(number)


def _read_density(value: object, name: str) -> float:
    if not 0 < (density := _read_number(value, name)) <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, but got {value}")
    return density


def _read_share(value: object, name: str) -> float | None:
    if value is None:
        return None
    if not 0 <= (share := _read_number(value, name)) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, but got {value}")
    return share


def _read_flag(flag: object, name: str) -> bool:
    if not isinstance(flag, bool):
        raise TypeError(f"{name} must be a bool, but got {type(flag).__name__}")
    return flag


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
    "dense_fallback": _read_flag,
    "process_group": _optional(dist.ProcessGroup),
    "grad_scaler": _optional(GradScaler),
    "per_parameter": _optional(bool),
    "carry_over": _read_share,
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
        settings = state._next_settings
        inherited = settings.inherited - {self._name}
        state._next_settings = settings._replace(**{self._name: checked}, inherited=inherited)
