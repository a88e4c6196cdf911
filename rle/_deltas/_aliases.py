"""Notices an `old` that was never copied, and so has followed every change of `new`."""

from typing import Any

import numpy as np
from torch import Tensor

from .. import _subclasses
from .._state._entries import CONSTANT_ARRAYS, is_extra_state
from .._state._ties import view_of


def _inner_tensors(wrapper: Tensor) -> dict[str, Tensor]:
    if _subclasses.has_parts(wrapper):
        return _subclasses.parts(wrapper)[0]
    return {name: part for name, part in vars(wrapper).items() if isinstance(part, Tensor)}


def _is_same_view(new: Any, old: Any) -> bool:
    """Compares the arrays that the caller gave, since their elements may be read from copies."""
    if new is old:
        return True
    if isinstance(new, np.ndarray) and isinstance(old, np.ndarray):
        return (new.ctypes.data, new.strides) == (old.ctypes.data, old.strides)
    if _subclasses.is_wrapper(new) and type(new) is type(old):
        new_parts, old_parts = _inner_tensors(new), _inner_tensors(old)
        if not new_parts or new_parts.keys() != old_parts.keys():
            return False
        return all(_is_same_view(new_parts[name], old_parts[name]) for name in new_parts)
    if not all(isinstance(x, Tensor) and not _subclasses.is_wrapper(x) for x in (new, old)):
        return False
    return view_of(new) == view_of(old)


class Aliases:
    """Tells whether every array of `new` is that of `old` too."""

    def __init__(self) -> None:
        # For each kind of entry, whether all its arrays so far were shared. `state_dict()` may make
        # extra state anew each time, so that only counts if there is nothing else.
        self._all_shared: dict[bool, bool] = {}

    def add(self, key: str, new: Any, old: Any, after: Tensor, before: Tensor | None) -> None:
        """`after` and `before` have the elements of the arrays. An array may have no `old`."""
        if after.numel() == 0 or isinstance(new, CONSTANT_ARRAYS):
            return
        kind = is_extra_state(key)
        self._all_shared[kind] = (
            self._all_shared.get(kind, True)
            and before is not None
            and (view_of(after) == view_of(before) or _is_same_view(new, old))
        )

    def check(self) -> None:
        if self._all_shared.get(False, self._all_shared.get(True, False)):
            raise ValueError(
                "new and old share the memory of all their tensors, so the delta would hold no "
                "change to them. A state_dict() follows its model: make old a copy, with "
                "copy.deepcopy(model.state_dict())"
            )
