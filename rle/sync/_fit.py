"""Whether a message is for the entries that a worker has."""

from collections.abc import Mapping

from .._state import _boxes
from .._state._entries import check_keys
from .._state._local import Entry
from ._message import Message
from ._records import dtype_name

_RULE = "a sharded worker must be sharded as the trainer is"


def check_fit(entries: Mapping[str, Entry], message: Message) -> None:
    header = message.header
    records = {key: record for record in message.records for key in record.keys}
    worker_keys = {key: None for key in entries if header.opens or key in records}
    check_keys(records, "the trainer", worker_keys, "the worker")
    for key, record in records.items():
        name, _, tensor, shape, shard = entries[key]
        if (record.dtype, record.shape) != (dtype_name(tensor.dtype), shape):
            raise ValueError(
                f"{name} must be {record.dtype} of shape {record.shape}, as the Sender has it, "
                f"but is {dtype_name(tensor.dtype)} of shape {shape}"
            )
        if shard not in (record.shard, _boxes.whole(shape)):
            raise ValueError(
                f"{name} is the shard {_boxes.text(shard)}, but rank {header.rank} of "
                f"{header.ranks} sends {_boxes.text(record.shard)}: {_RULE}, and takes the "
                "messages of its own rank"
            )


def is_sharded_alike(entries: Mapping[str, Entry], message: Message) -> bool:
    """Whether they include DTensors, and are just what the Sender of an opening message holds."""
    if all(entry.dtensor is None for entry in entries.values()):
        return False
    pairs = ((entries[key], record) for record in message.records for key in record.keys)
    unlike = [entry.name for entry, record in pairs if entry.shard != record.shard]
    if unlike and any(entry.shard != _boxes.whole(entry.shape) for entry in entries.values()):
        raise ValueError(f"{unlike[0]} is whole, but the trainer shards it: {_RULE}")
    return not unlike
