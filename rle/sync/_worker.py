"""The tensors that a receiver writes to, and whether a message fits them."""

from collections.abc import Hashable
from itertools import combinations

from .. import _native
from .._blobs._deltas._entries import check_keys
from .._blobs._deltas._targets import target_of
from .._blobs._deltas._writes import meeting
from . import _boxes, _state
from ._message import Message
from ._records import dtype_name
from ._state import Entry


class Worker:
    """A receiver's weights as they are now."""

    def __init__(self, weights: object) -> None:
        target = target_of(weights)
        for key in target.extra_state_setters:
            raise TypeError(
                f"worker[{key!r}] is extra state, which cannot be written in place: pass a dict "
                "without it, and send it with rle.diff_state_dict"
            )
        self.entries = _state.entries_of(target.entries, "worker", written=True)
        firsts: dict[Hashable, str] = {}
        # For each key, the first that it is tied to.
        self.first = {key: firsts.setdefault(x.identity(), key) for key, x in self.entries.items()}
        self.tied = {first for key, first in self.first.items() if key != first}
        distinct = [self.entries[key] for key in firsts.values()]
        for entry in distinct:
            target.check_reaches(entry.tensor, entry.name)
        _check_writable([entry for entry in distinct if entry.tensor.numel()])

    def outline(self) -> dict[str, object]:
        """What must stay the same from one message to the next."""
        return {key: (x.tensor.dtype, x.shape, x.shard) for key, x in self.entries.items()}

    def check_fit(self, message: Message) -> None:
        header = message.header
        records = {key: record for record in message.records for key in record.keys}
        own = {key: None for key in self.entries if header.opens or key in records}
        check_keys(records, "the trainer", own, "the worker")
        for key, record in records.items():
            name, _, tensor, shape, shard = self.entries[key]
            if (record.dtype, record.shape) != (dtype_name(tensor.dtype), shape):
                raise ValueError(
                    f"{name} must be {record.dtype} of shape {record.shape}, as the Sender has it, "
                    f"but is {dtype_name(tensor.dtype)} of shape {shape}"
                )
            if shard not in (record.shard, _boxes.whole(shape)):
                raise ValueError(
                    f"{name} is the shard {_boxes.text(shard)}, but rank {header.rank} of "
                    f"{header.ranks} sends {_boxes.text(record.shard)}: a sharded worker must be "
                    "sharded as the trainer is, and takes the messages of its own rank"
                )

    def is_sharded_as(self, message: Message) -> bool:
        """Whether it has DTensors, and holds just what the Sender of an opening message holds."""
        if all(entry.dtensor is None for entry in self.entries.values()):
            return False
        pairs = ((self.entries[key], record) for record in message.records for key in record.keys)
        unlike = [entry.name for entry, record in pairs if entry.shard != record.shard]
        if unlike and any(x.shard != _boxes.whole(x.shape) for x in self.entries.values()):
            raise ValueError(
                f"{unlike[0]} is whole, but the trainer shards it: a sharded worker must be "
                "sharded as the trainer is"
            )
        return not unlike


def _check_writable(entries: list[Entry]) -> None:
    for name, _, tensor, _, _ in entries:
        if tensor.is_conj() or tensor.is_neg():
            raise ValueError(f"{name} is a lazy conjugate or negative view: resolve it")
        if _native.overlaps_itself(tensor):
            raise ValueError(f"{name} has elements that share memory: clone it")
    for _, members in meeting([entry.tensor for entry in entries]):
        for a, b in combinations((entries[index] for index in members), 2):
            if _native.overlap(a.tensor, b.tensor):
                raise ValueError(
                    f"{a.name} and {b.name} overlap in memory without being the same view: "
                    "leave one out, in the trainer's dict too"
                )
