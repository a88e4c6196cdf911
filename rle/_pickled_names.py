"""A pickle of a function, such as a dataset's `transform=rle.encode`, names its module."""

import inspect
import sys

from ._blobs import _saved_tensors


def register() -> None:
    """Makes pickles name the public package, so that private modules are free to move."""
    for name in ("rle", "rle.coco", "rle.distributed", "rle.sync"):
        if (package := sys.modules.get(name)) is None:
            continue
        for public in package.__all__:
            if inspect.isfunction(function := getattr(package, public)):
                function.__module__ = name
    # Stored results and checkpoints of version 0.1 name these two modules: the first for
    # SavedTensorStats, and the second for the hook that is saved beside its state.
    sys.modules["rle._saved_tensors"] = _saved_tensors
    if "rle.distributed" in sys.modules:
        sys.modules["rle.distributed._state"] = sys.modules["rle.distributed"]
