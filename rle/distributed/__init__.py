"""Sparse gradient exchange for DistributedDataParallel."""

from ._hook import SparseGradientState, sparse_gradient_hook

__all__ = ["SparseGradientState", "sparse_gradient_hook"]
