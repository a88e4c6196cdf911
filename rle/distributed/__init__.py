"""Sparse gradient exchange for DistributedDataParallel."""

from ._state import SparseGradientState, sparse_gradient_hook

__all__ = ["SparseGradientState", "sparse_gradient_hook"]
