"""From two state dicts to a delta."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ... import _checks, _subclasses
from .._compress import compress
from . import _bundle
from ._entries import (
    CONSTANT_ARRAYS,
    blaming,
    check_keys,
    elements,
    is_array,
    is_compound,
    is_extra_state,
)
from ._outline import MAX_DEPTH, Leaf, Outline


def _diff(key: str, new: Tensor, old: Tensor) -> Tensor:
    with blaming(key):
        return cast(Tensor, torch.ops.rle._diff.default(new, old))


def _same(a: Any, b: Any, depth: int = 0) -> bool:
    """Equality for the contexts of wrappers, which may hold anything, and survives a deepcopy."""
    if a is b or depth == MAX_DEPTH:
        return a is b
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(_same(*pair, depth + 1) for pair in zip(a, b, strict=True))
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key], depth + 1) for key in a)
    if isinstance(a, (Tensor, np.ndarray)):
        return bool(a.shape == b.shape and (a == b).all())
    kind: Any = type(a)
    if kind.__eq__ is object.__eq__ and hasattr(a, "__dict__") and not callable(a):
        return _same(vars(a), vars(b), depth + 1)
    return bool(a == b) or (a != a and b != b)


def _not_in_place(new: object, name: str, old_name: str) -> ValueError:
    return ValueError(
        f"{name} is a {type(new).__name__}, so {old_name} must be one too and differ only in the "
        "elements of its inner tensors: send this step whole, for load_state_dict"
    )


def _parts(key: str, new: Leaf, old: Leaf | None) -> list[Tensor]:
    if old is not None and old.node == new.node and _same(new.contexts, old.contexts):
        return [
            _diff(key, elements(after, name), elements(before, old_name))
            for (name, after), (old_name, before) in zip(new.arrays, old.arrays, strict=True)
        ]
    if _subclasses.has_parts(new.obj):
        raise _not_in_place(new.obj, new.name, "old" + new.name.removeprefix("new"))
    return [compress(elements(new.obj, new.name))]


def _diff_entry(key: str, new: Any, old: Any) -> Tensor:
    name, old_name = f"new[{key!r}]", f"old[{key!r}]"
    new, old = _subclasses.awaited(new), _subclasses.awaited(old)
    are_wrappers = _subclasses.has_parts(new) and _subclasses.has_parts(old)
    are_values = all(isinstance(x, CONSTANT_ARRAYS) or not is_array(x) for x in (new, old))
    # Only what is replaced as a whole can change its type, dtype or shape.
    is_free = are_values or is_extra_state(key)
    if is_array(new) and is_array(old) and not (are_wrappers and is_compound(new)):
        after, before = elements(new, name), elements(old, old_name)
        if are_wrappers and not _same(_subclasses.parts(new)[1], _subclasses.parts(old)[1]):
            raise _not_in_place(new, name, old_name)
        if not is_free or (after.dtype, after.shape) == (before.dtype, before.shape):
            _checks.same_dtype(before, old_name, after, name)
            return _diff(key, after, before)
    elif not (is_free or are_wrappers):
        for entry, its_name in (new, name), (old, old_name):
            if is_array(entry) and not isinstance(entry, Tensor):
                elements(entry, its_name)  # An entry of no known type is the one to blame.
        raise TypeError(
            f"{name} must be a tensor if {old_name} is one and not otherwise, "
            f"but they are {type(new).__name__} and {type(old).__name__}"
        )
    target, base = Outline(new, name), Outline(old, old_name)
    parts = [
        part
        for path, leaf in target.leaves.items()
        for part in _parts(key, leaf, base.leaves.get(path))
    ]
    outline = b"" if target.data == base.data else target.data
    return _bundle.pack(_bundle.Bundle(base.digest(), outline, parts))


def diff_state_dict(new: Mapping[str, object], old: Mapping[str, object]) -> dict[str, Tensor]:
    """A blob for each key, with the elements whose bits changed and a checksum of the old ones.

    Tensor subclasses are followed to their inner tensors, and entries such as numbers, strings and
    nested dicts travel too. The blobs share no memory, so `torch.save` and safetensors both take
    the result.

    >>> old, new = {"w": torch.zeros(1000)}, {"w": torch.zeros(1000)}
    >>> new["w"][7] = 1
    >>> delta = rle.diff_state_dict(new, old)
    >>> rle.patch_state_dict_(old, delta)["w"].equal(new["w"])
    True
    """
    check_keys(new, "new", old, "old")
    # A mapping may make its entries on demand, so each is fetched once and let go before the next.
    return {key: _diff_entry(key, new[key], old[key]) for key in new}
