"""Keeps workers' weights in step with a trainer's. docs/formats.md specifies the messages."""

from ._describe import describe
from ._order import OutOfStep
from ._receiver import Receiver
from ._sender import Sender

__all__ = ["OutOfStep", "Receiver", "Sender", "describe"]
