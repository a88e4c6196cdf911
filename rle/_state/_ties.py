"""Tied weights: entries that are the same view of the same memory."""

from collections.abc import Hashable

from torch import Tensor


def view_of(tensor: Tensor) -> Hashable:
    """Returns a key that is equal for tied weights, which are distinct tensors in a state dict."""
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), layout
