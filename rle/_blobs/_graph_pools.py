"""Finds the tensors that live in the memory pool of `torch.compile(mode="reduce-overhead")`.

That mode records the backward graph with the addresses of the saved tensors, and records it again
whenever one has moved. Its pool never gives memory back, so a blob would gain nothing either.
"""

import weakref
from typing import Any

import torch

from .. import _torch


class GraphPools:
    def __init__(self) -> None:
        self._node: weakref.ref[Any] | None = None
        self._addresses: set[int] = set()

    def hold(self, storage: torch.UntypedStorage, device_index: int) -> bool:
        """Whether it is an output of this step's graphs, in a warm-up, a recording or a replay."""
        node = _torch.current_graph_node(device_index)
        if node is None:
            return False
        if self._node is None or self._node() is not node:
            self._node = weakref.ref(node)
            self._addresses = {output.data_ptr() for output in node.path_live_weakrefs()}
        return storage.data_ptr() in self._addresses
