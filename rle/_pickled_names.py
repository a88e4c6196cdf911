"""A pickle of a function, such as a dataset's `transform=rle.encode`, names its module."""

import inspect
import sys

from ._blobs import _saved_tensors

# Pickles of version 0.1 name these private modules. Their public package stands in for them.
_FORMER_MODULES = {
    "rle": "_decode _deltas _encode _exchange _int4 _views",
    "rle.distributed": "_state",
}


def register() -> None:
    """Makes new pickles name the public package, and keeps the names in older ones alive."""
    sys.modules["rle._saved_tensors"] = _saved_tensors  # Its SavedTensorStats is not public.
    for name in ("rle", "rle.coco", "rle.distributed", "rle.sync"):
        if (package := sys.modules.get(name)) is None:
            continue
        for public in package.__all__:
            if inspect.isfunction(found := getattr(package, public)):
                found.__module__ = name
        for former in _FORMER_MODULES.get(name, "").split():
            sys.modules[f"{name}.{former}"] = package
