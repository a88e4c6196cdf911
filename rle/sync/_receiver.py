"""The worker's side."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from .._interop._foreign_cuda import ending_loans
from .._state import _local
from .._state._commit import commit
from .._state._entries import refused_item
from .._state._local import Entry
from .._typing import ArrayLike
from . import _message, _worker
from ._fit import check_fit, is_sharded_alike
from ._message import Header, Message
from ._order import Order, missed
from ._writes import Tie, Writes


class _Progress(NamedTuple):
    """The receiver's state. It is replaced as a whole, so that no interrupt leaves half of it."""

    order: Order
    ties: Mapping[int, Mapping[str, Tie]]  # By rank.
    outline: Mapping[str, object]  # Of the worker that has come this far.


class Receiver:
    """Applies the messages of a `Sender` to a worker's weights, in place.

    A worker that holds whole tensors takes the messages of every rank of the trainer. One with
    DTensors that are sharded as the trainer's takes those of its own rank.

    Args:
        worker: A module, or a dict of tensors, with the keys, shapes and dtypes that the `Sender`
            sends. Each message looks its tensors up anew, so they may be moved or replaced.

    Raises:
        TypeError: If an entry is no plain tensor or DTensor, or is a module's extra state.
        ValueError: If entries overlap in memory without being tied, or one cannot be written to.
    """

    def __init__(self, worker: nn.Module | Mapping[str, Any]) -> None:
        _local.check_type(worker, "worker")
        self._worker = worker
        self._layout, _ = _worker.read_layout(worker)
        self._progress = _Progress(Order(), {}, self._layout.outline)

    @property
    def step(self) -> int | None:
        """The step whose weights the worker holds. None before the first, and midway."""
        return self._progress.order.step

    def apply_(self, message: ArrayLike) -> bool:
        """Writes all of a message or none, even if it is interrupted.

        It waits once for a message that is on a GPU, and once for each GPU that it writes to.

        Args:
            message: From a `Sender`, as a tensor on any device or as bytes. It need not be trusted.

        Returns:
            Whether this completes a step or a keyframe, from every rank that the worker follows.

        Raises:
            OutOfStep: If a message was missed, or this one is repeated.
            TypeError: If `message` is not bytes or a uint8 array.
            ValueError: If it is damaged or of a newer version, if the worker has other keys,
                shapes, dtypes or shards, or if something else has changed its weights.
        """
        return ending_loans(self._apply, message)

    def _apply(self, message: ArrayLike) -> bool:
        parsed, entries = self._read(message)
        header, outline = parsed.header, self._layout.outline
        before, ties, _ = self._progress if outline == self._progress.outline else (Order(), {}, {})
        order = before.after(header, header.opens and is_sharded_alike(entries, parsed))
        if order is None:
            return False
        rank_ties = ties.get(header.rank, {}) if header.bucket else {}
        writes = Writes(parsed, entries, self._layout.first, rank_ties, with_replicas=order.alone)
        after = _Progress(order, {**ties, header.rank: writes.ties}, outline)
        advance = functools.partial(setattr, self, "_progress", after)
        try:
            commit(writes.carry_out, [advance, writes.tell_autograd])
        except ValueError as error:
            raise _explained(error, header, before, writes) from None
        return order.completes(before)

    def _read(self, raw: object) -> tuple[Message, dict[str, Entry]]:
        """The message, and entries that fit it."""
        *_, head_bytes, blobs = self._layout
        # With room for another model's table, so that the error can name its keys.
        message = _message.read(raw, head_bytes, blobs, 2**22 + 4 * head_bytes)
        keys = (key for record in message.records for key in record.keys)
        # Reading every entry for every message would take longer than the kernels.
        entries = (
            _worker.unmoved_entries(self._worker, self._layout, keys)
            if message.header.bucket
            else None
        )
        if entries is None:
            self._layout, entries = _worker.read_layout(self._worker)
        check_fit(entries, message)
        if len(message.changed) > self._layout.blobs:
            raise ValueError("message is malformed: it cuts its entries into too many pieces")
        return (message, entries) if len(message.changed) <= blobs else self._read(raw)


def _explained(error: ValueError, header: Header, before: Order, writes: Writes) -> ValueError:
    item, reason = refused_item(error)
    if item is None or "is not the base" not in reason:
        return ValueError(f"message is damaged or malformed: {reason}")
    name = f"worker[{writes.keys[item]!r}]"
    if before.position(header) is None:
        return missed(header, f"{name} is not what the Sender began with")
    return ValueError(
        f"{name} does not hold the weights that the message builds on: something else has changed "
        "them, or they never were the trainer's; send a keyframe"
    )
