"""Which part of a DTensor a rank holds. Nothing here communicates."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from .. import _torch
from ._boxes import Box, sizes


def _chunk(items: Sequence[int], count: int, index: int) -> Sequence[int]:
    """As torch.chunk, which leaves the last ranks short or empty."""
    size = -(-len(items) // count)
    return items[index * size : (index + 1) * size]


@functools.lru_cache(1024)
def _box(
    shape: Sequence[int], placements: Sequence[Any], mesh: Sequence[int], place: Sequence[int]
) -> Box | None:
    from torch.distributed.tensor.placement_types import Shard

    indices: list[Sequence[int]] = [range(size) for size in shape]
    for placement, count, index in zip(placements, mesh, place, strict=True):
        if type(placement) is Shard:
            indices[placement.dim] = _chunk(indices[placement.dim], count, index)
        elif _torch.is_strided_shard(placement):  # FSDP2 over tensor parallelism.
            items, factor = indices[placement.dim], int(placement.split_factor)
            if len(items) % factor:
                return None
            parts = (_chunk(items, factor, part) for part in range(factor))
            indices[placement.dim] = [at for part in parts for at in _chunk(part, count, index)]
        elif not placement.is_replicate():
            return None
    box = tuple((items[0], items[-1] + 1) if items else (0, 0) for items in indices)
    return box if sizes(box) == tuple(map(len, indices)) else None


def shard_of(dtensor: Any, name: str) -> Box:
    mesh, placements = dtensor.device_mesh, tuple(dtensor.placements)
    if (place := mesh.get_coordinate()) is None:
        raise ValueError(f"{name} is a DTensor whose mesh does not include this rank")
    box = _box(dtensor.shape, placements, tuple(mesh.shape), tuple(place))
    if box is None:
        raise ValueError(
            f"{name} has the placements {placements}, under which a rank holds no one block of "
            "its values: redistribute it to Shard or Replicate"
        )
    local_shape = tuple(_torch.local_tensor(dtensor).shape)
    if local_shape != sizes(box) and not (0 in local_shape and 0 in sizes(box)):
        raise ValueError(
            f"{name} must have a shard of shape {sizes(box)} under the placements {placements}, "
            f"but has one of shape {local_shape}"
        )
    return box


class Ranks:
    """The ranks that share a state dict, counted from 0. Without DTensors there is one."""

    def __init__(self, meshes: Iterable[Any]) -> None:
        members = {mesh: set(mesh.mesh.flatten().tolist()) for mesh in set(meshes)}
        self.index, self.count = 0, 1
        self.groups: list[Any] = []  # The process groups along the dims of the widest mesh.
        if not members:
            return
        widest = max(members, key=lambda mesh: len(members[mesh]))
        if not all(ranks <= members[widest] for ranks in members.values()):
            raise ValueError(
                "one mesh of the DTensors must hold the ranks of all the others: "
                "pass the group of all ranks"
            )
        ordered = sorted(members[widest])
        self.index, self.count = ordered.index(widest.get_rank()), len(ordered)
        self.groups = widest.get_all_groups()
        # A smaller mesh has siblings, which hold the same values.
        self._leading = {mesh for mesh, ranks in members.items() if ordered[0] in ranks}

    def is_replica(self, mesh: Any | None, placements: Sequence[Any]) -> bool:
        """Whether another rank speaks for this rank's part. A plain tensor has no mesh."""
        if mesh is None:
            return self.index > 0
        dims = zip(placements, mesh.get_coordinate(), strict=True)
        return mesh not in self._leading or any(
            placement.is_replicate() and index > 0 for placement, index in dims
        )
