"""What a delta is applied to: a dict, or a module."""

import functools
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import _subclasses, _torch
from .._subclasses import storage_of
from ._entries import EXTRA_STATE

Setter = Callable[[Any], object]

_CHECKPOINT_WRAPPER = "_checkpoint_wrapped_module"
_REMEDY = "patch a copy of its state_dict(), and pass that to load_state_dict"


class Target(NamedTuple):
    entries: Mapping[str, Any]
    # By key. Such an entry may be a copy or the module's own, so it is never written to.
    extra_state_setters: Mapping[str, Setter]
    # The memory that a module has. Its state dict may also hold copies, which a hook made.
    storages: set[torch.UntypedStorage] | None

    def check_reaches(self, tensor: Tensor, name: str) -> None:
        if self.storages is not None and tensor.numel() and storage_of(tensor) not in self.storages:
            raise ValueError(f"{name} is a copy, so writing to it misses the module: {_REMEDY}")

    def replacer(self, key: str) -> Setter:
        if self.storages is not None:
            raise ValueError(f"the module has no set_extra_state for old[{key!r}]: {_REMEDY}")
        if not isinstance(self.entries, MutableMapping):
            raise TypeError(
                f"old must be a mutable dict for old[{key!r}] to be replaced, "
                f"but got {type(self.entries).__name__}"
            )
        return functools.partial(self.entries.__setitem__, key)


def _storages_of(module: nn.Module) -> set[torch.UntypedStorage]:
    """Finds the storages of a module's parameters, buffers and plain tensor attributes."""
    attributes = (value for each in module.modules() for value in vars(each).values())
    waiting: list[Any] = [*module.parameters(), *module.buffers(), *attributes]
    storages, seen = set(), {}
    while waiting:
        if id(obj := waiting.pop()) in seen:
            continue
        seen[id(obj)] = obj
        if isinstance(obj, (dict, list, tuple)):
            waiting += obj.values() if isinstance(obj, dict) else obj
        elif _subclasses.has_parts(obj):
            waiting += _subclasses.parts(obj)[0].values()
        elif _subclasses.is_wrapper(obj):
            waiting.append(_subclasses.content(obj))
        elif isinstance(obj, Tensor) and _torch.has_storage(obj):
            storages.add(storage_of(obj))
    return storages


def target_of(old: Any) -> Target:
    if isinstance(old, Mapping):
        return Target(old, {}, None)
    if not isinstance(old, nn.Module):
        raise TypeError(f"old must be a dict of tensors or a module, but got {type(old).__name__}")
    entries = old.state_dict(keep_vars=True)  # First, because it makes FSDP go back to its shards.
    setters: dict[str, Setter] = {}
    for path, module in old.named_modules(remove_duplicate=False):
        if type(module).set_extra_state is not nn.Module.set_extra_state:
            # Activation checkpointing hides its wrapper from state dicts.
            steps = [step for step in path.split(".") if step not in ("", _CHECKPOINT_WRAPPER)]
            setters[".".join([*steps, EXTRA_STATE])] = module.set_extra_state
    return Target(entries, setters, _storages_of(old))
