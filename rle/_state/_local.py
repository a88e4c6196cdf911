"""An entry of a state dict, as the plain tensor that this rank holds."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .. import _checks, _subclasses, _torch
from . import _boxes
from ._entries import elements
from ._shards import shard_of
from ._ties import view_of


class Entry(NamedTuple):
    name: str  # For errors.
    original: Any  # As the state dict has it, which may be a DTensor.
    tensor: Tensor
    shape: tuple[int, ...]
    shard: _boxes.Box  # The part of `shape` that `tensor` holds.

    @property
    def dtensor(self) -> Any | None:
        return self.original if _subclasses.is_dtensor(self.original) else None

    def identity(self) -> Hashable:
        """Returns a key that is equal for tied weights."""
        return (view_of(self.tensor), self.shape, self.shard) if self.tensor.numel() else self.name

    def view(self, box: _boxes.Box) -> Tensor:
        return _boxes.view(self.tensor, self.shard, box)


def entry_of(original: Any, name: str, *, written: bool) -> Entry:
    if not isinstance(original, (Tensor, np.ndarray)):
        raise TypeError(
            f"{name} must be a tensor, but got {type(original).__name__}: pass a dict without it, "
            "and send it with rle.diff_state_dict"
        )
    shard = shard_of(original, name) if _subclasses.is_dtensor(original) else None
    local = _subclasses.awaited(original if shard is None else _torch.local_tensor(original))
    if _subclasses.is_wrapper(local) and _subclasses.content(local) is None:
        raise TypeError(
            f"{name} is a {type(local).__name__}, a tensor subclass that is more than one plain "
            "tensor: put its inner tensors into a dict, or send it with rle.diff_state_dict"
        )
    tensor = _checks.in_memory(elements(local, name, written=written).detach(), name)
    shape = tuple(original.shape)
    return Entry(name, original, tensor, shape, _boxes.whole(shape) if shard is None else shard)
