"""Tied weights: entries that are the same view of the same memory."""

from collections.abc import Hashable, Mapping

from torch import Tensor


def view_of(tensor: Tensor) -> Hashable:
    """Returns a key that is equal for tied weights, which are distinct tensors in a state dict."""
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), layout


def group_tied(identities: Mapping[str, Hashable]) -> list[tuple[str, ...]]:
    """The keys of each distinct tensor."""
    groups: dict[Hashable, list[str]] = {}
    for key, identity in identities.items():
        groups.setdefault(identity, []).append(key)
    return [tuple(keys) for keys in groups.values()]
