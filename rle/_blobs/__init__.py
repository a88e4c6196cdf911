"""Blobs, and the deltas and saved tensors that are made of them."""

from ._compress import compress, decompress

__all__ = ["compress", "decompress"]
