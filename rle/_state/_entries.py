"""What an entry of a state dict may be, and the checks that diffing and patching share."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _checks, _subclasses, _torch
from .._jit_trace import refuse_trace
from .._op import check_constant

EXTRA_STATE = "_extra_state"

# Arrays that cannot be written to, and are replaced by a patched copy.
CONSTANT_ARRAYS = (bytes, np.number, np.bool_)
_NO_ARRAYS = (type(None), int, float, complex, str, io.BytesIO, torch.dtype, list, tuple, dict)


def is_extra_state(key: object) -> bool:
    return isinstance(key, str) and key.rpartition(".")[2] == EXTRA_STATE


def is_array(entry: object) -> bool:
    """True for arrays and unknown types. Converting an unknown type raises `TypeError`."""
    return not isinstance(entry, _NO_ARRAYS) or isinstance(entry, CONSTANT_ARRAYS)


def is_compound(entry: Any) -> bool:
    """Whether it is a wrapper whose inner tensors need a delta each."""
    return _subclasses.has_parts(entry) and _subclasses.content(entry) is None


def elements(array: Any, name: str, *, written: bool = False) -> Tensor:
    """The plain tensor that a delta is made from, or with `written` applied to."""
    refuse_trace("deltas or messages")
    array = _subclasses.awaited(array)
    if _subclasses.is_wrapper(array):
        inner = _subclasses.content(array) if written else _subclasses.values(array)
        if inner is None:
            why = "whose inner tensors need deltas of their own, made between two of its class"
            if not _subclasses.has_parts(array):
                why = "that does not list its inner tensors in __tensor_flatten__"
            raise _subclasses.refusal(array, name, why)
        array = inner
    tensor = _checks.source(np.array(array) if isinstance(array, np.generic) else array, name)
    if not torch.compiler.is_compiling() and _torch.is_func_wrapper(tensor):
        raise ValueError(f"a delta holds no derivative, but {name} belongs to a torch.func call")
    check_constant(tensor, "a delta holds no derivative")
    # Operators would skip every check.
    if tensor.untyped_storage().device.type == "meta":
        raise ValueError(f"{name} must have values, but is on the meta device or fake")
    if not written:
        return tensor
    # Parameters are written to, as by load_state_dict. `tensor` may be a copy of the array.
    target = array.detach() if isinstance(array, Tensor) else array
    return _checks.destination(target, name, tensor.detach())


def check_keys(first: object, first_name: str, second: object, second_name: str) -> None:
    if not isinstance(first, Mapping) or not isinstance(second, Mapping):
        name, culprit = (second_name, second) if isinstance(first, Mapping) else (first_name, first)
        raise TypeError(f"{name} must be a dict of tensors, but got {type(culprit).__name__}")
    # Asking a lazy mapping whether it has a key would load the entry.
    for has, name, lacks in ((first, first_name, set(second)), (second, second_name, set(first))):
        if extra := [key for key in has if key not in lacks]:
            listed = ", ".join(map(repr, extra[:5])) + (", ..." if len(extra) > 5 else "")
            raise ValueError(
                f"{first_name} and {second_name} must have the same keys, "
                f"but only {name} has {listed}"
            )


@contextmanager
def blaming(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        prefix = f"at key {key!r}: "
        raise ValueError(prefix + str(error).removeprefix(prefix)) from None


def refused_item(error: ValueError) -> tuple[int | None, str]:
    """The index that an operator on lists has put before its message, and the rest of that."""
    match = re.fullmatch(r"at item (\d+): (.*)", str(error), re.DOTALL)
    return (int(match[1]), match[2]) if match else (None, str(error))


@contextmanager
def blaming_items(keys: Sequence[str] | None) -> Iterator[None]:
    """Turns the index of a refused item into its key. Without `keys`, it only drops the index."""
    try:
        yield
    except ValueError as error:
        item, reason = refused_item(error)
        if item is None:
            raise
        raise ValueError(reason if keys is None else f"at key {keys[item]!r}: {reason}") from None
