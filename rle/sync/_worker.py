"""The tensors that a receiver writes to, found anew for each message."""

import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from .. import _native
from .._state import _local
from .._state._local import Entry
from .._state._overlaps import tangles
from .._state._targets import target_of
from .._state._ties import group_tied
from ._message import MAX_PIECE_ELEMENTS


class WorkerLayout(NamedTuple):
    """The cached layout of the worker's tensors, which is invalid once one is reallocated."""

    identities: dict[str, Hashable]
    outline: dict[str, object]  # The dtypes, shapes and shards, which must never change.
    first: dict[str, str]  # Maps each tied key to the first key of its tie.
    # The largest head, and the most blobs, that a message for this worker can have.
    head_bytes: int
    blobs: int


def _check_writable(entries: list[Entry]) -> None:
    for name, _, tensor, _, _ in entries:
        if tensor.is_conj() or tensor.is_neg():
            raise ValueError(f"{name} is a lazy conjugate or negative view: resolve it")
        if _native.overlaps_itself(tensor):
            raise ValueError(f"{name} has elements that share memory: clone it")
    for _, (a, b) in tangles([entry.tensor for entry in entries]):
        raise ValueError(
            f"{entries[a].name} and {entries[b].name} overlap in memory without being the same "
            "view: leave one out, in the trainer's dict too"
        )


def read_layout(worker: object) -> tuple[WorkerLayout, dict[str, Entry]]:
    """Reads and checks every entry."""
    target = target_of(worker)
    for key in target.extra_state_setters:
        raise TypeError(
            f"worker[{key!r}] is extra state, which cannot be written in place: pass a dict "
            "without it, and send it with rle.diff_state_dict"
        )
    entries = _local.entries_of(target.entries, "worker", written=True)
    identities = {key: entry.identity() for key, entry in entries.items()}
    ties = group_tied(identities)
    distinct = [entries[keys[0]] for keys in ties]
    for entry in distinct:
        target.check_reaches(entry.tensor, entry.name)
    _check_writable([entry for entry in distinct if entry.tensor.numel()])
    head_bytes, blobs = 64, 0
    for key, entry in entries.items():
        pieces = 1 + 2 * entry.tensor.numel() // MAX_PIECE_ELEMENTS
        head_bytes += len(ascii(key)) + 64 * (1 + len(entry.shape)) * pieces
        blobs += pieces
    outline: dict[str, object] = {k: (x.tensor.dtype, x.shape, x.shard) for k, x in entries.items()}
    first = {key: keys[0] for keys in ties if len(keys) > 1 for key in keys}
    return WorkerLayout(identities, outline, first, head_bytes, blobs), entries


def _look_up(worker: object, key: str) -> object:
    if isinstance(worker, Mapping):
        return worker[key]
    return functools.reduce(getattr, key.split("."), worker)


def unmoved_entries(
    worker: object, layout: WorkerLayout, keys: Iterable[str]
) -> dict[str, Entry] | None:
    """Reads only these entries. Returns None if one is not where the layout has it."""
    try:
        state = {key: _look_up(worker, key) for key in keys}
        entries = _local.entries_of(state, "worker", written=True)
    except (AttributeError, KeyError, TypeError, ValueError):  # `read_layout` says what is wrong.
        return None
    return (
        entries
        if all(x.identity() == layout.identities.get(k) for k, x in entries.items())
        else None
    )
