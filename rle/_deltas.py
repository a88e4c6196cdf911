"""What changed between two state dicts, as blobs."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import _checks
from ._blobs import read_blob

_ops = torch.ops.rle
_StateDict = TypeVar("_StateDict", bound=Mapping[str, Any])


def _check_keys(first: object, first_name: str, second: object, second_name: str) -> None:
    if not isinstance(first, Mapping) or not isinstance(second, Mapping):
        name, found = (second_name, second) if isinstance(first, Mapping) else (first_name, first)
        raise TypeError(f"{name} must be a dict of tensors, but got {type(found).__name__}")
    for has, name, lacks in ((first, first_name, second), (second, second_name, first)):
        if extra := [key for key in has if key not in lacks]:
            listed = ", ".join(map(repr, extra[:5])) + (", ..." if len(extra) > 5 else "")
            raise ValueError(
                f"{first_name} and {second_name} must have the same keys, "
                f"but only {name} has {listed}"
            )


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"at key {key!r}: {error}") from None


def _identity(tensor: Tensor) -> Hashable:
    """Equal for tied weights, which are distinct tensors in a state dict."""
    view = (tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg())
    return tensor.device, tensor.data_ptr(), view


def diff_state_dict(new: Mapping[str, object], old: Mapping[str, object]) -> dict[str, Tensor]:
    """A blob for each key, with the elements whose bits changed and a checksum of the old ones.

    The blobs share no memory, so `torch.save` and safetensors both take the result.

    >>> old, new = {"w": torch.zeros(1000)}, {"w": torch.zeros(1000)}
    >>> new["w"][7] = 1
    >>> delta = rle.diff_state_dict(new, old)
    >>> rle.patch_state_dict_(old, delta)["w"].equal(new["w"])
    True
    """
    _check_keys(new, "new", old, "old")
    delta = {}
    # Holding the tensors keeps their addresses from being reused.
    seen: dict[Hashable, tuple[Tensor, Tensor, Tensor]] = {}
    for key, entry in new.items():
        after = _checks.source(entry, f"new[{key!r}]")
        before = _checks.source(old[key], f"old[{key!r}]")
        _checks.same_dtype(before, f"old[{key!r}]", after, f"new[{key!r}]")
        pair = (_identity(after), _identity(before))
        if pair in seen:
            delta[key] = seen[pair][0].clone()
            continue
        with _blaming(key):
            delta[key] = _ops._diff.default(after, before)
        seen[pair] = (delta[key], after, before)
    return delta


def patch_state_dict_(old: _StateDict, delta: Mapping[str, object]) -> _StateDict:
    """Applies a delta from `diff_state_dict` in place, as `load_state_dict` would. Returns `old`.

    Every key, shape, dtype, blob and base is checked first, so a call that raises has written
    nothing. Blobs may be bytes, and are moved to the device of their tensor.
    """
    _check_keys(old, "old", delta, "delta")
    checked: dict[Hashable, tuple[str, Tensor, Tensor]] = {}
    tensors = []
    with torch.no_grad():
        for key, entry in old.items():
            name = f"old[{key!r}]"
            tensor = _checks.destination(entry, name, _checks.source(entry, name))
            blob = read_blob(delta[key], f"delta[{key!r}]").to(tensor.device)
            first_key, _, first_blob = checked.setdefault(_identity(tensor), (key, tensor, blob))
            if first_key == key or not blob.equal(first_blob):
                with _blaming(key):
                    _ops._check_delta.default(tensor.resolve_conj().resolve_neg(), blob)
                if first_key != key:
                    raise ValueError(
                        f"old[{first_key!r}] and old[{key!r}] are tied, but their deltas differ"
                    )
            tensors.append(tensor)
        for _, tensor, blob in checked.values():
            _checks.write(_ops._apply_delta.default, tensor, blob)
    for tensor in tensors:
        _checks.written(tensor)
    return old
