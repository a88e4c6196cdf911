"""The trainer's side.

Note [A chain of deltas]
Each delta brings one bucket of the copy up to date and takes the next serial number, both or
neither. So the deltas form one chain, wherever a step is broken off, and the next step simply
begins at the first bucket again. A delta waits in `unsent` until a `step()` has yielded it.
"""

import functools
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import _checks, _torch
from .._state import _local
from .._state._commit import commit
from .._state._entries import check_keys
from .._state._local import Entry
from .._state._shards import Ranks
from .._state._ties import group_tied
from . import _message
from ._buckets import filled_buckets
from ._message import Flag, Header, UnsealedMessage
from ._records import Record, dtype_name


def _version(entry: Entry) -> int:
    tensors = (x for x in (entry.original, entry.tensor) if isinstance(x, Tensor))
    return sum(_torch.version_of(x) for x in tensors if not x.is_inference())


class _Pass(NamedTuple):
    """The state of one pass over the buckets."""

    step: int
    entries: dict[str, Entry]
    versions: dict[str, int]  # When it began.
    bucket: int = 0  # The next one.
    read: tuple[tuple[str, int], ...] = ()  # The keys so far, and their versions then.

    def is_torn(self) -> bool:
        """Whether it has read neither the weights that it began with nor the present ones."""
        return any(version != self.versions[key] for key, version in self.read) and any(
            version != _version(self.entries[key]) for key, version in self.read
        )


class _Progress(NamedTuple):
    """The sender's state. It is replaced as a whole, so that no interrupt leaves half of it."""

    serial: int = 0
    step: int = 0  # Of the last delta.
    is_whole: bool = True  # Whether the copy is that of one step.
    unsent: tuple[UnsealedMessage, ...] = ()
    current: _Pass | None = None


class Sender:
    """Turns the changes of a trainer's weights into messages, for any number of `Receiver`s.

    It copies the weights at once, as step 0, and keeps that one copy on their devices. With
    DTensors each rank makes its own, which holds that rank's shards and never communicates.

    Args:
        trainer: A module, or a dict of tensors. It is read anew at each step, so its tensors may be
            replaced by others of the same shape.
        dtype: What real floating entries are cast to. None keeps their dtypes.
        bucket_bytes: The most bytes of weights, after casting, that a message covers. Larger
            tensors are split.

    Raises:
        TypeError: If an entry is no plain tensor or DTensor, or `dtype` is not a real float.
        ValueError: If `bucket_bytes` is not positive, a tensor is on the meta device, or a rank's
            part of a DTensor is not one block of it.

    Examples:
        >>> trainer, worker = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8).bfloat16()
        >>> sender = rle.sync.Sender(trainer, dtype=torch.bfloat16)
        >>> receiver = rle.sync.Receiver(worker)
        >>> [receiver.apply_(message) for message in sender.keyframe()]
        [True]
        >>> _ = torch.nn.init.ones_(trainer.bias)
        >>> [receiver.apply_(message) for message in sender.step()]
        [True]
        >>> worker.bias.sum().item()
        8.0
    """

    def __init__(
        self,
        trainer: nn.Module | Mapping[str, Any],
        dtype: torch.dtype | None = None,
        *,
        bucket_bytes: int = 2**28,
    ) -> None:
        _local.check_type(trainer, "trainer")
        if dtype is not None and dtype not in _checks.REAL_FLOATING_DTYPES:
            raise TypeError(f"dtype must be a real floating dtype or None, but got {dtype!r}")
        if (bucket_bytes := _checks.integer(bucket_bytes, "bucket_bytes")) < 1:
            raise ValueError(f"bucket_bytes must be positive, but got {bucket_bytes}")
        self._trainer, self._dtype = trainer, dtype
        entries = self._entries()
        dtensors = (entry.dtensor for entry in entries.values())
        self._ranks = Ranks(x.device_mesh for x in dtensors if x is not None)
        ties = group_tied({key: entry.identity() for key, entry in entries.items()})
        self._records = [self._record(keys, entries[keys[0]]) for keys in ties]
        with torch.inference_mode(False):  # Later steps write to the copy, in any mode.
            self._buckets = filled_buckets(self._records, entries, bucket_bytes)
        self._device = next((x.tensor.device for x in entries.values()), torch.device("cpu"))
        self._stream = os.urandom(8)  # A seed must not give a restarted Sender the same.
        self._progress = _Progress()
        self._steps = 0  # That were begun.
        self._keyframe_serial = 0

    def step(self) -> Iterator[Tensor]:
        """Sends what changed since the last messages, as the next step.

        Each message reads its weights when it is asked for, and waits twice for their device. If a
        step is broken off, the next one makes up for it.

        Yields:
            A message for each bucket: a 1-D uint8 tensor on the device of its weights. Every
            worker must apply them all, in this order.

        Raises:
            ValueError: If the trainer's keys, shapes, dtypes, shards or ties have changed.
            RuntimeError: If it is resumed after a later step has begun.
        """
        step = self._steps + 1
        self._begin(step)
        self._steps = step
        while self._steps == step:
            if not self._progress.unsent:
                self._advance()
            is_last = len(self._progress.unsent) == 1 and self._progress.current is None
            yield self._hand_over()
            if is_last:
                return
        raise RuntimeError(f"step {step} cannot go on, since step {self._steps} has begun")

    def keyframe(self) -> Iterator[Tensor]:
        """Sends the whole state as of the last step, for a worker that is new or fell behind.

        Workers that are in step need not get it, and come to no harm if they do. If the last step
        is unfinished, this first finishes it, and keeps its messages for `step` to yield.

        Yields:
            A message for each bucket, as from `step`.

        Raises:
            RuntimeError: If it is resumed after a later step has begun.
        """
        if not self._progress.is_whole:
            self._begin(self._steps)
            while self._progress.current:
                self._advance()
        serial, step, is_whole, _, _ = self._progress
        self._keyframe_serial = serial
        for index in range(len(self._buckets)):
            if self._progress.serial != serial:
                raise RuntimeError(
                    f"the keyframe of step {step} cannot go on, since step {self._steps} has begun"
                )
            completes = is_whole and index == len(self._buckets) - 1
            flags = Flag.KEYFRAME | (Flag.COMPLETES if completes else 0)
            head, copies = self._head(flags, step, index), self._buckets[index].copies
            yield _message.seal(_message.keyframe(*head, copies, self._device))

    def _entries(self) -> dict[str, Entry]:
        trainer = self._trainer
        state = trainer.state_dict(keep_vars=True) if isinstance(trainer, nn.Module) else trainer
        return _local.entries_of(state, "trainer", written=False)

    def _record(self, keys: tuple[str, ...], entry: Entry) -> Record:
        dtype = entry.tensor.dtype
        if self._dtype is not None and dtype in _checks.REAL_FLOATING_DTYPES:
            dtype = self._dtype
        replica = self._ranks.is_replica(entry.dtensor)
        return Record(keys, dtype_name(dtype), entry.shape, entry.shard, replica, ())

    def _begin(self, step: int) -> None:
        entries = self._entries()
        keys = {key: None for record in self._records for key in record.keys}
        check_keys(entries, "trainer", keys, "the Sender")
        for record in self._records:
            first, *others = (entries[key] for key in record.keys)
            if self._record(record.keys, first) != record:
                raise ValueError(
                    f"{first.name} has changed its shape, dtype or shard: make a new Sender"
                )
            for other in others:
                if other.identity() != first.identity():
                    raise ValueError(
                        f"{other.name} is no longer tied to {first.name}: make a new Sender"
                    )
        versions = {key: _version(entry) for key, entry in entries.items()}
        self._progress = self._progress._replace(current=_Pass(step, entries, versions))

    def _head(self, flags: int, step: int, index: int) -> tuple[Header, bytes]:
        bucket, serial = self._buckets[index], self._progress.serial
        place = index, len(self._buckets), self._ranks.index, self._ranks.count
        header = Header(flags, self._stream, serial, step, *place)
        return header, bucket.opening_table if header.opens else bucket.table

    def _advance(self) -> None:
        """Makes the next delta. See Note [A chain of deltas]."""
        serial, _, _, unsent, current = self._progress
        assert current is not None
        step, entries, _, index, read = current
        bucket, is_last = self._buckets[index], index == len(self._buckets) - 1
        read += tuple((key, _version(entries[key])) for key in bucket.keys)
        current = current._replace(bucket=index + 1, read=read)
        is_whole = is_last and not current.is_torn()
        if is_last and not is_whole:
            warnings.warn(
                f"the trainer's weights changed while step {step} was being sent, so workers hold "
                "a mix, and apply_ does not return True until the next step",
                RuntimeWarning,
                stacklevel=3,
            )
        weights = bucket.current_weights(entries)
        head = self._head(Flag.COMPLETES if is_whole else 0, step, index)
        draft = _message.blank(*head, len(weights), weights[0].device if weights else self._device)
        after = _Progress(
            serial + 1, step, is_whole, (*unsent, draft), None if is_last else current
        )
        write = functools.partial(_message.write_step, draft, weights, bucket.copies)
        commit(write, [functools.partial(setattr, self, "_progress", after)])

    def _hand_over(self) -> Tensor:
        draft, *rest = self._progress.unsent
        if (header := draft.header).serial < self._keyframe_serial:
            draft = draft._replace(header=header._replace(flags=header.flags | Flag.COVERED))
        message = _message.seal(draft)
        self._progress = self._progress._replace(unsent=tuple(rest))
        return message
