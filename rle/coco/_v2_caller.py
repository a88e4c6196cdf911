"""Finds out whether a transform of `torchvision.transforms.v2` is flattening a sample.

Note [Masks in torchvision]
A v2 transform flattens its sample as a pytree, and changes only the leaves that are tensors. Given
the usual leaves of `Masks`, it would skip them, or take their edges for an image. So while such a
transform runs, `Masks` flatten to one leaf that it treats as a mask (`_v2_leaf.py`). That cannot be
their leaf at all times, because `torch.export` and `tree_map` need the real tensors, and
torchvision has no hook for other types. This file is the only one that looks at the call stack.
"""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from .. import _torch

_PACKAGE = "torchvision.transforms.v2"
_ENTRIES = "forward", "__call__"
_UNCOMPILABLE = (
    "a torchvision transform cannot be compiled or exported with Masks in its sample: "
    "call it outside the compiled function"
)


def _flattens(kind: type, v2: Any) -> bool:
    """A container flattens nothing itself, but may call any function that does."""
    return not issubclass(kind, (v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder))


def _running_transform(v2: Any) -> Any:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in _ENTRIES:
            owner = frame.f_locals.get("self")
            if isinstance(owner, v2.Transform):
                return owner if _flattens(type(owner), v2) else None
        frame = frame.f_back
    return None


def _entry_lines(kind: Any, v2: Any) -> Iterator[tuple[str, int | None]]:
    """The source lines of `forward` and `__call__` in `kind` and its subclasses."""
    for name in _ENTRIES:
        code = getattr(inspect.unwrap(getattr(kind, name)), "__code__", None)
        if code is not None and name in vars(kind) and _flattens(kind, v2):
            yield from ((code.co_filename, line) for _, _, line in code.co_lines())
    for subclass in kind.__subclasses__():
        yield from _entry_lines(subclass, v2)


def _imported_v2() -> Any:
    v2 = sys.modules.get(_PACKAGE)
    return v2 if hasattr(v2, "Compose") else None  # It may be halfway through its import.


@_torch.run_while_tracing
def _refuse_traced_transform() -> None:
    """Dynamo calls this, and does not trace it. It would take a traced error for a graph break."""
    if (v2 := _imported_v2()) is None:
        return
    # A traced frame has no locals to look at, only its place in the source.
    traced = {(frame.filename, frame.lineno) for frame in _torch.traced_stack()}
    if not traced.isdisjoint(_entry_lines(v2.Transform, v2)) or _running_transform(v2) is not None:
        raise RuntimeError(_UNCOMPILABLE)


def calling_transform() -> Any:
    """The innermost v2 transform that is running on this thread, or None."""
    if torch.compiler.is_compiling():
        _refuse_traced_transform()
        return None
    v2 = _imported_v2()
    return None if v2 is None else _running_transform(v2)
