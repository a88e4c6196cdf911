"""Blobs, and the saved tensors that are kept as blobs."""

from . import _operators  # noqa: F401
from ._compress import compress, decompress

__all__ = ["compress", "decompress"]
