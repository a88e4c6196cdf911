"""Finds out whether a transform of `torchvision.transforms.v2` is flattening a sample.

Note [Masks in torchvision]
A v2 transform flattens its sample as a pytree, and changes only the leaves that are tensors. Given
the usual leaves of `Masks`, it would skip them, or take their edges for an image. So while such a
transform runs, `Masks` flatten to one leaf that it treats as a mask (`_v2_leaf.py`). That cannot be
their leaf at all times, because `torch.export` and `tree_map` need the real tensors, and
torchvision has no hook for other types. This file is the only one that looks at the call stack.
"""

import os
import sys
from types import FrameType
from typing import Any

import torch

from .. import _torch

_PACKAGE = "torchvision.transforms.v2"
_UNCOMPILABLE = (
    "a torchvision transform cannot be compiled or exported with Masks in its sample: "
    "call it outside the compiled function"
)


def _running_transform() -> Any:
    v2 = sys.modules.get(_PACKAGE)
    if not hasattr(v2, "Compose"):  # It is not imported, or not yet in full.
        return None
    assert v2 is not None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in ("forward", "__call__"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, v2.Transform):
                # A container flattens nothing itself, but may call any function that does.
                containers = v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder
                return None if isinstance(owner, containers) else owner
        frame = frame.f_back
    return None


@_torch.run_while_tracing
def _refuse_traced_transform() -> None:
    """Dynamo calls this, and does not trace it. It would take a traced error for a graph break."""
    if _PACKAGE not in sys.modules:
        return
    folder = os.path.dirname(sys.modules[_PACKAGE].__file__ or "")
    traced = any(
        os.path.dirname(frame.filename) == folder and not frame.filename.endswith("container.py")
        for frame in _torch.traced_stack()
    )
    if traced or _running_transform() is not None:
        raise RuntimeError(_UNCOMPILABLE)


def calling_transform() -> Any:
    """The innermost v2 transform that is running on this thread, or None."""
    if torch.compiler.is_compiling():
        _refuse_traced_transform()
        return None
    return _running_transform()
