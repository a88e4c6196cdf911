"""From two state dicts to a delta."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _checks, _subclasses
from .._blobs._compress import checked_level, compress
from .._state._entries import (
    CONSTANT_ARRAYS,
    blaming_items,
    check_keys,
    elements,
    is_array,
    is_compound,
    is_extra_state,
)
from . import _bundle
from ._aliases import Aliases
from ._outline import MAX_DEPTH, Leaf, Outline

_ops = torch.ops.rle

# Gives a blob once the batch that it belongs to has run.
_Pending = Callable[[], Tensor]


class _Batch:
    """Pairs of tensors, whose deltas take one call for each device."""

    def __init__(self, level: int) -> None:
        self.level = checked_level(level)
        self.aliases = Aliases()
        self._waiting: dict[torch.device, list[tuple[int, str, Tensor, Tensor]]] = {}
        self._blobs: dict[int, Tensor] = {}
        self._numbers = itertools.count()

    def add(self, key: str, arrays: tuple[Any, Any], new: Tensor, old: Tensor) -> _Pending:
        """`new` and `old` are the elements of the two arrays in `arrays`."""
        self.aliases.add(key, *arrays, new, old)
        number = next(self._numbers)
        self._waiting.setdefault(new.device, []).append((number, key, new, old))
        return lambda: self._blobs.pop(number)

    def run(self) -> None:
        for pairs in self._waiting.values():
            numbers, keys, new_tensors, olds = zip(*pairs, strict=True)
            with blaming_items(keys):
                blobs = _ops._diff.default(new_tensors, olds, self.level)
            self._blobs.update(zip(numbers, blobs, strict=True))
        self._waiting.clear()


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


def _is_opaque(entry: object) -> bool:
    return _subclasses.is_wrapper(entry) and not _subclasses.has_parts(entry)


def _not_in_place(new: object, name: str, old_name: str) -> ValueError:
    return ValueError(
        f"{name} is a {type(new).__name__}, so {old_name} must be one too and differ only in the "
        "elements of its inner tensors: send this step whole, for load_state_dict"
    )


def _parts(batch: _Batch, key: str, new: Leaf, old: Leaf | None) -> list[_Pending]:
    if old is not None and old.node == new.node and _same(new.contexts, old.contexts):
        return [
            batch.add(key, (after, before), elements(after, name), elements(before, old_name))
            for (name, after), (old_name, before) in zip(new.arrays, old.arrays, strict=True)
        ]
    if _subclasses.has_parts(new.obj):
        raise _not_in_place(new.obj, new.name, "old" + new.name.removeprefix("new"))
    tensor = elements(new.obj, new.name)
    batch.aliases.add(key, new.obj, None, tensor, None)
    whole = compress(tensor, level=batch.level)
    return [lambda: whole]


def _diff_entry(batch: _Batch, key: str, new: Any, old: Any) -> _Pending:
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
            return batch.add(key, (new, old), after, before)
    elif not (is_free or are_wrappers):
        for entry, entry_name in (new, name), (old, old_name):
            if is_array(entry) and not isinstance(entry, Tensor):
                elements(entry, entry_name)  # An entry of no known type is the one to blame.
        raise TypeError(
            f"{name} must be a tensor if {old_name} is one and not otherwise, "
            f"but they are {type(new).__name__} and {type(old).__name__}"
        )
    target, base = Outline(new, name), Outline(old, old_name)
    parts = [
        part
        for path, leaf in target.leaves.items()
        for part in _parts(batch, key, leaf, base.leaves.get(path))
    ]
    outline = b"" if target.data == base.data else target.data
    digest = base.digest()
    return lambda: _bundle.pack(_bundle.Bundle(digest, outline, [part() for part in parts]))


def _diff(new: Mapping[str, object], old: Mapping[str, object], level: int) -> dict[str, Tensor]:
    check_keys(new, "new", old, "old")
    # Other mappings may load entries on demand, and an opaque wrapper computes its values. Those
    # are diffed one by one, so that they are not all in memory at once.
    are_in_memory = type(new) in (dict, OrderedDict) and type(old) in (dict, OrderedDict)
    batch, pending = _Batch(level), {}
    for key in new:
        pending[key] = _diff_entry(batch, key, new[key], old[key])
        if not are_in_memory or _is_opaque(new[key]) or _is_opaque(old[key]):
            batch.run()
    batch.aliases.check()
    batch.run()
    return {key: blob() for key, blob in pending.items()}


def diff_state_dict(
    new: Mapping[str, object], old: Mapping[str, object], *, level: int = 0
) -> dict[str, Tensor]:
    """Makes the delta that turns the state dict `old` into `new`.

    It compares bits, so NaNs and signed zeros are followed exactly. Tensor subclasses are followed
    to their inner tensors, and entries such as numbers, strings and nested dicts travel too.

    Args:
        new: The state dict to arrive at.
        old: The state dict that the receiver has, with the same keys, and for each key a tensor of
            the same shape, dtype and device. It is a copy, as from `copy.deepcopy`. Tensors that
            never change, such as frozen weights, may be shared with `new`.
        level: As in `compress`. At 1, each element travels as its distance from the old one, which
            for a training step takes under half the bytes.

    Returns:
        A blob for each key, with the elements that changed and a checksum of the old ones. The
        blobs share no memory, so `torch.save` and safetensors both take the result.

    Raises:
        TypeError: If an argument is not a mapping, an entry has an unsupported type, or the dtypes
            at a key differ.
        ValueError: If the keys differ, the shapes or devices at a key differ, a tensor is on the
            meta device, or `level` is not 0 or 1. Also if `new` and `old` share the memory of all
            their tensors, as two `state_dict()`s of one model do.

    Examples:
        >>> old, new = {"w": torch.zeros(1000)}, {"w": torch.zeros(1000)}
        >>> new["w"][7] = 1
        >>> delta = rle.diff_state_dict(new, old)
        >>> rle.patch_state_dict_(old, delta)["w"].equal(new["w"])
        True
    """
    # Addresses mean nothing to the compiler.
    diff = torch.compiler.disable(_diff) if torch.compiler.is_compiling() else _diff
    delta: dict[str, Tensor] = diff(new, old, level)
    return delta
