"""Keeps workers' weights in step with a trainer's. docs/formats.md specifies the messages."""

import importlib
from types import ModuleType

from ._broadcast import broadcast
from ._describe import describe
from ._folder import Folder
from ._mirror import Mirror
from ._order import OutOfStep
from ._receiver import Receiver
from ._sender import Sender

__all__ = ["Folder", "Mirror", "OutOfStep", "Receiver", "Sender", "broadcast", "describe"]


def __getattr__(name: str) -> ModuleType:
    if name == "vllm":  # It imports vLLM, which is optional and slow to load.
        return importlib.import_module(f"{__name__}.vllm")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
