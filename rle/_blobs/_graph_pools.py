"""Finds the tensors that live in the memory pool of `torch.compile(mode="reduce-overhead")`.

That mode records the backward graph with the addresses of the saved tensors, and records it again
whenever one has moved. Its pool never gives memory back, so a blob would gain nothing either.
"""

import sys
import weakref
from typing import Any

import torch


class GraphPools:
    def __init__(self) -> None:
        self._node: weakref.ref[Any] | None = None
        self._addresses: set[int] = set()

    def hold(self, storage: torch.UntypedStorage, device_index: int) -> bool:
        """Whether it is an output of this step's graphs, in a warm-up, a recording or a replay."""
        trees = sys.modules.get("torch._inductor.cudagraph_trees")  # Importing it takes seconds.
        if trees is None:
            return False
        try:
            manager = trees.get_manager(device_index, create_if_none_exists=False)
        except AssertionError:  # Torch 2.10 says so in a thread that has no graph trees.
            return False
        node = None if manager is None else manager.current_node
        if node is None:
            return False
        if self._node is None or self._node() is not node:
            self._node = weakref.ref(node)
            self._addresses = {output.data_ptr() for output in node.path_live_weakrefs()}
        return storage.data_ptr() in self._addresses
