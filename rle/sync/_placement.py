"""Checks a worker's destinations, and finds them again cheaply while they stay where they are."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native, _subclasses, _torch
from .._state import _boxes
from .._state._local import Entry, entry_of
from .._state._overlaps import tangles
from .._state._targets import Target
from .._state._ties import view_of
from ._records import Catalog, dtype_name
from ._worker import Part, Parts, Worker

SlotId = tuple[str, int]  # A name, and the index among its destinations.


class Slot(NamedTuple):
    """What a destination holds."""

    box: _boxes.Box
    tied: tuple[SlotId, ...]  # All destinations that are this same view. The first is written.
    is_dtensor: bool


class Destination(NamedTuple):
    tensor: Tensor
    original: Any  # As the worker gave it, which may be a DTensor.


Destinations = dict[str, list[Destination]]

_PLAIN_TYPES = Tensor, torch.nn.Parameter


def _entry(array: Any, name: str) -> Entry:
    # rle's operators may write to any tensor, so the weights need not come from the same mode.
    with torch.inference_mode():
        return entry_of(array, name, written=True)


def _plain(array: Any, name: str) -> Tensor:
    tensor = _torch.local_tensor(array) if _subclasses.is_dtensor(array) else array
    if isinstance(tensor, Tensor) and not _subclasses.is_wrapper(tensor) and not tensor.is_sparse:
        return tensor
    return _entry(array, f"worker[{name!r}]").tensor


def _glance(parts: Parts) -> tuple[Destinations, dict[str, list[object]]]:
    """Also returns a signature of each part, which stays equal while the part stays where it is."""
    destinations: Destinations = {}
    signatures: dict[str, list[object]] = {}
    for name, each in parts.items():
        destinations[name], signatures[name] = [], []
        for array, box in each:
            tensor = array
            if type(array) not in _PLAIN_TYPES or array.is_sparse:
                tensor = _plain(array, name)
                if _subclasses.is_dtensor(array):
                    box = box, array.shape, array.placements, array.device_mesh
            destinations[name].append(Destination(tensor, array))
            signatures[name].append((view_of(tensor), box))
    return destinations, signatures


def _checked(part: Part, name: str, wanted: tuple[str, tuple[int, ...]] | None) -> Entry:
    entry = _entry(part.array, f"worker[{name!r}]")
    dtype, shape = wanted or (dtype_name(entry.tensor.dtype), entry.shape)
    if part.box is not None:
        slices = part.box
        if not isinstance(slices, (tuple, list)) or not all(isinstance(x, slice) for x in slices):
            raise TypeError(
                f"the box of {entry.name} must be a tuple of slices, but got {slices!r}"
            )
        if len(slices) != len(shape) or any(x.step not in (None, 1) for x in slices):
            raise ValueError(
                f"the box of {entry.name} must have a slice without a step for each dim of "
                f"{shape}, but got {slices!r}"
            )
        ranges = (range(size)[x] for x, size in zip(slices, shape, strict=True))
        box = tuple((each.start, each.start + len(each)) for each in ranges)
        name = f"the destination of {entry.name}{_boxes.text(box)}"
        entry = Entry(name, part.array, entry.tensor, tuple(entry.tensor.shape), box)
        shape = _boxes.sizes(box)
    if (dtype_name(entry.tensor.dtype), entry.shape) != (dtype, shape):
        raise ValueError(
            f"{entry.name} must be {dtype} of shape {shape}, as the Sender has it, "
            f"but is {dtype_name(entry.tensor.dtype)} of shape {entry.shape}"
        )
    return entry


def _check_writable(entries: list[Entry]) -> None:
    for name, _, tensor, _, _ in entries:
        if tensor.is_conj() or tensor.is_neg():
            raise ValueError(f"{name} is a lazy conjugate or negative view: resolve it")
        if _native.overlaps_itself(tensor):
            raise ValueError(f"{name} has elements that share memory: clone it")
    for _, (a, b) in tangles([entry.tensor for entry in entries]):
        raise ValueError(
            f"{entries[a].name} and {entries[b].name} overlap in memory without being the same "
            "view of the same box: leave one out"
        )


def _slots(target: Target | None, parts: Parts, catalog: Catalog | None) -> dict[str, list[Slot]]:
    entries = {
        (name, index): _checked(part, name, catalog[name] if catalog else None)
        for name, each in parts.items()
        for index, part in enumerate(each)
    }
    ties: dict[Hashable, list[SlotId]] = {}
    for slot, entry in entries.items():
        ties.setdefault(entry.identity() if entry.tensor.numel() else slot, []).append(slot)
    distinct = [entries[first] for first, *_ in ties.values() if entries[first].tensor.numel()]
    if target is not None:
        for entry in distinct:
            target.check_reaches(entry.tensor, entry.name)
    _check_writable(distinct)
    tied = {slot: tuple(sorted(each)) for each in ties.values() for slot in each}
    slots: dict[str, list[Slot]] = {name: [] for name in parts}
    for slot, entry in entries.items():
        slots[slot[0]].append(Slot(entry.shard, tied[slot], entry.dtensor is not None))
    return slots


class Placement(NamedTuple):
    """A worker's checked destinations for the names of a run. It holds none of their memory."""

    worker: Worker
    strict: bool
    catalog: Catalog
    slots: dict[str, list[Slot]]
    skipped: list[str]
    signatures: dict[str, list[object]]
    plans: dict[Hashable, Any]  # A cache for the Receiver.

    def holds_the_same(self, other: "Placement") -> bool:
        """Whether both have the same boxes of the same entries, wherever their memory is."""
        return self is other or self[:5] == other[:5]

    def find(self, names: Collection[str]) -> tuple["Placement", Destinations]:
        """Looks up the destinations of these names, and of all if one has moved."""
        if (parts := self.worker.some_parts(self.catalog, names)) is not None:
            destinations, signatures = _glance(parts)
            if all(self.signatures[name] == each for name, each in signatures.items()):
                return self, destinations
        return place(self.worker, self.strict, self.catalog, self)


def place(
    worker: Worker, strict: bool, catalog: Catalog | None, known: Placement | None = None
) -> tuple[Placement, Destinations]:
    """Looks up all destinations, and checks them unless they are as `known` has them."""
    parts, skipped = worker.all_parts(catalog, strict)
    destinations, signatures = _glance(parts)
    is_alike = known and (known.worker, known.catalog, known.skipped) == (worker, catalog, skipped)
    if known and is_alike and known.signatures == signatures:
        return known, destinations
    target = worker.target()
    slots = _slots(target, parts, catalog)
    if target is None or target.storages is None:
        # A copy cannot come again at the same address while the first one is alive.
        for name, again in _glance(worker.some_parts(catalog or {}, parts) or {})[1].items():
            if again != signatures[name] and any(x.tensor.numel() for x in destinations[name]):
                raise ValueError(
                    f"worker[{name!r}] is a new copy each time, so writing to it misses the "
                    "weights: give a view of them"
                )
    return Placement(worker, strict, catalog or {}, slots, skipped, signatures, {}), destinations
