"""Applying a delta. See Note [All or none] in _state/_commit.py."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from .. import _bits, _subclasses, _torch
from .._blobs._compress import decompress, read_blob
from .._interop._exchange import to_numpy
from .._interop._foreign_cuda import ending_loans
from .._state._commit import Step, commit
from .._state._entries import CONSTANT_ARRAYS, blaming, check_keys, elements, is_array
from .._state._heads import Blob, with_heads
from .._state._targets import Setter, Target, target_of
from .._typing import ArrayLike
from . import _bundle
from ._outline import NDARRAY, WRAPPER, Outline, build, leaf_of
from ._writes import Write, checked, patched_copy

_ModuleOrDict = TypeVar("_ModuleOrDict", bound=Mapping[str, Any] | nn.Module)

# Gives an entry, anew each time: a module may use up the one that it is given.
_Maker = Callable[[], object]

_UNCHANGED = object()


class _Replacement(NamedTuple):
    setter: Setter
    old: _Maker
    new: _Maker

    def make(self) -> None:
        self.setter(self.new())

    def take_back(self) -> None:
        self.setter(self.old())


def _copy_of(array: Any) -> Any:
    return _bits.clone(array.detach()) if isinstance(array, Tensor) else copy.deepcopy(array)


def _maker(entry: Any, name: str, convert: Callable[[Any], object] = lambda x: x) -> _Maker:
    """Returns a function that rebuilds the entry around its converted arrays."""
    if is_array(entry):
        kept = convert(entry)
        return lambda: kept
    outline = Outline(entry, name)
    leaves = {path: convert(leaf.obj) for path, leaf in outline.leaves.items()}
    return lambda: build(outline.data, lambda path, _: leaves[path])


def _whole_array(blob: Tensor, node: bytes, old: object) -> object:
    """A tensor goes to the device of the one that it replaces."""
    array: object = decompress(blob.to(old.device if isinstance(old, Tensor) else "cpu"))
    if isinstance(array, Tensor):
        array = to_numpy(array) if node.startswith(NDARRAY) else array
        if leaf_of(array, "an array").node == node:
            return array
    raise ValueError("blob is malformed: a part does not hold the array that its outline declares")


def _not_the_base(entry: object) -> ValueError:
    kind = type(entry).__name__
    what = "class, shapes, shard and settings" if isinstance(entry, Tensor) else "type and value"
    return ValueError(
        f"the {kind} is not the base that the delta was made against: was a delta skipped, or "
        f"applied twice? Or is the delta for an entry of another {what}?"
    )


class _Plan:
    """What a patch will change, once everything has been checked."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._writes: list[Write] = []
        self._key = ""  # Of the entry that is being added.
        self._written: list[Tensor] = []
        self._replacements: list[_Replacement] = []
        self._last_steps: list[Step] = []

    def add(self, key: str, blob: Blob) -> None:
        self._key = key
        entry, name = self._target.entries[key], f"old[{key!r}]"
        if (setter := self._target.extra_state_setters.get(key)) is None:
            if (new := self._read(_subclasses.awaited(entry), name, blob)) is not _UNCHANGED:
                replacer = self._target.replacer(key)
                self._replacements.append(_Replacement(replacer, lambda: entry, lambda: new))
            return
        copied = {key: _maker(entry, name, _copy_of)()}
        plan_for_copy = _Plan(target_of(copied))
        plan_for_copy.add(key, blob)
        plan_for_copy.carry_out()
        replacement = _Replacement(setter, _maker(entry, name, _copy_of), _maker(copied[key], name))
        # A module may refuse its extra state, or work something out from it and the new weights.
        self._replacements.append(replacement)
        self._last_steps.append(replacement.make)

    def _read(self, entry: Any, name: str, blob: Blob) -> object:
        """Plans the writes to the arrays of an entry, and returns what replaces it."""
        if _bundle.is_bundle(blob):
            return self._read_bundle(entry, name, _bundle.unpack(blob))
        if not is_array(entry):
            raise ValueError(f"the entry is a {type(entry).__name__}, but blob is no delta of one")
        if not isinstance(entry, CONSTANT_ARRAYS):
            self._write(entry, name, blob)
            return _UNCHANGED
        before = elements(entry, name)
        after = to_numpy(patched_copy(before, blob.tensor))
        if after.tobytes() == to_numpy(before).tobytes():
            return _UNCHANGED
        return after.tobytes() if isinstance(entry, bytes) else after[()]

    def _read_bundle(self, entry: object, name: str, bundle: _bundle.Bundle) -> object:
        base = Outline(entry, name)
        if bundle.base != base.digest():
            raise _not_the_base(entry)
        outline = bundle.outline or base.data
        nodes: dict[bytes, bytes] = {}
        build(outline, nodes.setdefault)
        parts = bundle.parts[::-1]

        def next_part() -> Tensor:
            if not parts:
                raise ValueError("blob is malformed: it has fewer parts than arrays")
            return parts.pop()

        leaves = {}
        for path, node in sorted(nodes.items()):
            old = base.leaves.get(path)
            if old is not None and old.node == node:
                for array_name, array in old.arrays:
                    self._write(array, array_name, Blob(next_part(), b""))
                leaves[path] = old.obj
                self._written += [old.obj] if old.contexts else []
            elif node.startswith(WRAPPER):
                raise ValueError("blob is malformed: it has a tensor subclass that its base lacks")
            else:
                leaves[path] = _whole_array(next_part(), node, old and old.obj)
        if parts:
            raise ValueError("blob is malformed: it has more parts than arrays")
        return build(outline, lambda path, _: leaves[path]) if bundle.outline else _UNCHANGED

    def _write(self, array: Any, name: str, blob: Blob) -> None:
        tensor = elements(array, name, written=True)
        self._target.check_reaches(tensor, name)
        self._writes.append(Write(self._key, name, tensor, blob))
        self._written += [tensor, array] if _subclasses.is_wrapper(array) else [tensor]

    def carry_out(self) -> None:
        writes = checked(self._writes)
        tell_autograd = functools.partial(torch.autograd.graph.increment_version, self._written)
        replacements = [(each.make, each.take_back) for each in self._replacements]
        commit(writes.apply, [tell_autograd, *self._last_steps], before=replacements)


def _blob_at(delta: Mapping[str, object], key: str) -> Tensor:
    name = f"delta[{key!r}]"
    blob = read_blob(elements(delta[key], name), name)
    if blob.dim() != 1:
        with blaming(key):
            raise ValueError(f"blob must be a 1-D uint8 tensor, but has shape {tuple(blob.shape)}")
    return blob


def _patch(old: object, delta: Mapping[str, object]) -> None:
    target = target_of(old)
    check_keys(target.entries, "old", delta, "delta")
    # torch.func would wrap every view, which hides its address.
    with _torch.outside_torch_func():
        plan = _Plan(target)
        blobs = with_heads([_blob_at(delta, key) for key in target.entries])
        for key, blob in zip(target.entries, blobs, strict=True):
            with blaming(key):
                plan.add(key, blob)
        plan.carry_out()


def patch_state_dict_(old: _ModuleOrDict, delta: Mapping[str, ArrayLike]) -> _ModuleOrDict:
    """Applies a delta from `diff_state_dict` in place.

    Everything is checked first, and the patch is all or none, even if it is interrupted or memory
    runs out.

    Args:
        old: A module or a state dict. Its tensors are written in place, parameters too, as by
            `load_state_dict`. Other entries are replaced in a dict, and a module gets its extra
            state through `set_extra_state`.
        delta: A blob for each key of `old`, as bytes or on any device.

    Returns:
        `old`.

    Raises:
        TypeError: If `old` is not a module or a mapping, `delta` is not a mapping of blobs, or an
            entry has an unsupported type.
        ValueError: If the keys differ, a blob is damaged, a tensor is on the meta device, or an
            entry is not the one that the delta was made against, as after a skipped or repeated
            step. The message names the key.

    Examples:
        >>> trainer, worker = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        >>> delta = rle.diff_state_dict(trainer.state_dict(), worker.state_dict())
        >>> rle.patch_state_dict_(worker, delta).weight.equal(trainer.weight)
        True
    """
    # Addresses mean nothing to the compiler.
    run = torch.compiler.disable(ending_loans) if torch.compiler.is_compiling() else ending_loans
    run(_patch, old, delta)
    return old
