"""Error feedback: the part of each parameter's gradient that a rank has not sent yet."""

from collections.abc import Container, Mapping

import torch
from torch import Tensor

from .. import _subclasses

Names = tuple[str, ...]


def bucket_size(parameter: Tensor) -> int:
    """Buckets hold complex numbers as pairs of real ones."""
    return parameter.numel() * (2 if parameter.is_complex() else 1)


def _zeros_for(parameter: Tensor) -> Tensor:
    # Small gradients would vanish in a 16-bit sum.
    dtype = torch.promote_types(parameter.dtype.to_real(), torch.float32)
    return parameter.new_zeros(bucket_size(parameter), dtype=dtype)


def _shaped_as(parameter: Tensor, flat: Tensor) -> Tensor:
    """Views `flat` as DDP lays a gradient out: with the parameter's strides, if those are dense."""
    if parameter.is_complex():
        flat = torch.view_as_complex(flat.view(-1, 2))
    if torch.empty_like(parameter, device="meta").stride() == parameter.stride():
        return flat.as_strided(parameter.shape, parameter.stride())
    return flat.view(parameter.shape)


class Residuals:
    """Kept by name, because DDP regroups and reorders its buckets after the first step."""

    def __init__(self, parameters: dict[str, Tensor]) -> None:
        self._parameters = parameters
        self._by_name: dict[str, Tensor] = {}  # 1-D. A missing residual is zero.
        self._by_bucket: dict[Names, Tensor] = {}  # The same memory, joined.

    def in_model_order(self, names: Container[str]) -> Names:
        return tuple(name for name in self._parameters if name in names)

    def sizes(self, names: Names) -> list[int]:
        return [bucket_size(self._parameters[name]) for name in names]

    def any_in(self, names: Names) -> bool:
        return any(name in self._by_name for name in names)

    def joined(self, names: Names) -> Tensor:
        """The residuals of one bucket, laid out as its gradients are."""
        if names not in self._by_bucket:
            moved = set(names)
            self._by_bucket = {
                others: flat for others, flat in self._by_bucket.items() if moved.isdisjoint(others)
            }
            self._store(names, torch.cat([self._flat(name) for name in names]))
        return self._by_bucket[names]

    def replace_if(self, condition: Tensor, names: Names, flat: Tensor, keep_old: bool) -> None:
        """If `condition` is false, the residuals stay with `keep_old`, and are zeroed without."""
        if not condition.is_cpu:
            old = self.joined(names)
            torch.where(condition, flat, old if keep_old else old.new_zeros(()), out=old)
        elif condition:
            self._store(names, flat)
        elif not keep_old:
            self.joined(names).zero_()

    def save(self) -> dict[str, Tensor]:
        """Contiguous copies, in the parameters' shapes."""
        return {
            name: _shaped_as(parameter, self._flat(name).clone()).contiguous()
            for name, parameter in self._parameters.items()
        }

    def load(self, saved: object) -> None:
        if not isinstance(saved, Mapping):
            raise TypeError(f"residuals must be a mapping, but got {type(saved).__name__}")
        if saved.keys() != self._parameters.keys():
            raise ValueError(
                "residuals must name the model's parameters, but lack "
                f"{[name for name in self._parameters if name not in saved]} and have unknown "
                f"{[name for name in saved if name not in self._parameters]}"
            )
        loaded = {name: self._read(name, residual) for name, residual in saved.items()}
        self._by_name = {name: flat for name, flat in loaded.items() if flat.any()}
        self._by_bucket = {}

    def _read(self, name: str, residual: object) -> Tensor:
        parameter, label = self._parameters[name], f"residuals[{name!r}]"
        if not isinstance(residual, Tensor):
            raise TypeError(f"{label} must be a tensor, but got {type(residual).__name__}")
        if _subclasses.is_wrapper(residual):
            raise _subclasses.refusal(residual, label, "that the hook never saves")
        if not (residual.is_complex() if parameter.is_complex() else residual.is_floating_point()):
            raise TypeError(
                f"{label} must have a dtype like {parameter.dtype}, but got {residual.dtype}"
            )
        if residual.shape != parameter.shape:
            raise ValueError(
                f"{label} must have shape {tuple(parameter.shape)}, but got {tuple(residual.shape)}"
            )
        flat = _zeros_for(parameter)
        _shaped_as(parameter, flat).copy_(residual.detach())
        if not flat.isfinite().all():
            raise ValueError(f"{label} must be finite, but holds an infinity or NaN")
        return flat

    def _flat(self, name: str) -> Tensor:
        flat = self._by_name.get(name)
        return _zeros_for(self._parameters[name]) if flat is None else flat

    def _store(self, names: Names, flat: Tensor) -> None:
        self._by_bucket[names] = flat
        self._by_name.update(zip(names, torch.split(flat, self.sizes(names)), strict=True))
