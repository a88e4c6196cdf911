"""The trainer's side.

Note [A chain of deltas]
`step()` makes the deltas of all buckets before it changes anything, so a step that fails on the way
has never happened. It then applies them to the copy, and goes on with that later if it is
interrupted. Each delta takes the next serial number, and waits in `unsent` until it is yielded.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _checks
from .._jit_trace import refuse_trace
from .._memory import reports_out_of_memory
from .._state._commit import commit
from .._state._heads import moved
from .._state._shards import Ranks
from . import _message, _run
from ._bands import add_fingerprints
from ._buckets import Bucket, filled_buckets, snapshots
from ._message import Body, Flag, Header
from ._records import Record, dtype_name
from ._trainer import Dtypes, Source, Trainer, Weights

_ops = torch.ops.rle


def step_number(step: object) -> int:
    if not 0 <= (number := _checks.integer(step, "step")) < 2**63 - 1:
        raise ValueError(f"step must be from 0 to 2^63 - 2, but got {number}")
    return number


class _Progress(NamedTuple):
    """The sender's state. It is replaced as a whole, so that no interrupt leaves half of it."""

    last: Header  # Describes the last step, and has the serial of the next delta.
    unsent: tuple[tuple[Header, Body], ...] = ()
    unapplied: tuple[tuple[Header, Body], ...] = ()  # The deltas that the copy still lacks.


class Sender:
    """Turns the changes of a trainer's weights into messages, for any number of `Receiver`s.

    It keeps one copy of the weights. With DTensors, every rank makes its own at the same point of
    the program, and sends its own shards. The ranks communicate only here, to agree on a run.

    Args:
        trainer: A module, a mapping, or a function that returns an iterable of `(name, tensor)`.
            It is read anew at each step. What a function or a lazy mapping makes is copied at
            once, so it can rename, merge or quantize one tensor after another.
        dtype: What real floating entries are cast to: a dtype, a mapping from names to dtypes, or a
            function `(name, tensor)` that returns one. None keeps an entry's dtype.
        bucket_bytes: The most bytes of weights, after casting, that a message covers. Larger
            tensors are split.
        step: The number of the weights that it starts with, as after loading a checkpoint.
        offload: Keeps the copy in pinned host memory, and not on the GPU.
        group: The process group of all ranks, if they hold different entries, as the stages of a
            pipeline do. By default, the ranks are those of the DTensors' mesh.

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

    @reports_out_of_memory
    def __init__(
        self,
        trainer: Weights,
        dtype: Dtypes = None,
        *,
        bucket_bytes: int = 2**28,
        step: int = 0,
        offload: bool = False,
        group: "dist.ProcessGroup | None" = None,
    ) -> None:
        self._trainer = Trainer(trainer, dtype)
        if (bucket_bytes := _checks.integer(bucket_bytes, "bucket_bytes")) < 1:
            raise ValueError(f"bucket_bytes must be positive, but got {bucket_bytes}")
        if not isinstance(offload, bool):
            raise TypeError(f"offload must be a bool, but got {type(offload).__name__}")
        step = step_number(step)
        records: list[Record] = []
        placements: list[tuple[Any, Any]] = []
        devices: list[torch.device] = []

        def noted(source: Source) -> Source:
            keys, entry, sent_dtype = source
            records.append(Record(keys, dtype_name(sent_dtype), entry.shape, entry.shard, False))
            dtensor = entry.dtensor
            placements.append(
                (None, ()) if dtensor is None else (dtensor.device_mesh, dtensor.placements)
            )
            devices.append(entry.tensor.device)
            return source

        sources = map(noted, self._counting_writes(self._trainer.first_read()))
        self._buckets = filled_buckets(
            sources, bucket_bytes, is_lazy=self._trainer.is_lazy, offload=offload
        ) or [Bucket([], devices[0] if devices else torch.device("cpu"), False)]
        ranks = Ranks(mesh for mesh, _ in placements if mesh is not None and group is None)
        run = _run.begin(ranks, group)
        if group is None:
            pairs = zip(records, placements, strict=True)
            records = [record._replace(replica=ranks.is_replica(*each)) for record, each in pairs]
        else:
            records = [record for part in _run.share_out(run, records) for record in part]
        for index, bucket in enumerate(self._buckets):
            bucket.describe(records, lists_all=index == 0)
        self._clock = (
            _run.Clock(self._writes, has_one_mesh=group is None) if run.ranks > 1 else None
        )
        fingerprint = self._fingerprint()
        origin = add_fingerprints(run.gather(fingerprint))
        place = 0, len(self._buckets), run.rank, run.ranks
        flags = 0 if group is None else Flag.UNEQUAL
        first = Header(flags, run.id, 0, step, *place, step, run.born, 0, origin, fingerprint)
        self._progress = _Progress(first)
        self._sending = step  # The last step whose messages have begun to go out.
        self._keyframe_serial = -1  # That of the last keyframe that has gone out.

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Sender cannot be pickled or copied, because the copy would follow its own copy of "
            "the model: save the step's number, and make a new Sender with step="
        )

    @reports_out_of_memory
    def step(self, step: int | None = None) -> Iterator[Tensor]:
        """Reads the weights now, and sends what changed since the last step.

        If it raises an error, no step was taken. Messages that are never taken from the result go
        out before those of the next step.

        Args:
            step: The number of this step, above the last. By default it is one more.

        Returns:
            A message for each bucket: a 1-D uint8 tensor on the device of its weights. Every
            worker must get them all, in this order.

        Raises:
            ValueError: If the trainer's keys, shapes, dtypes, shards or ties have changed, or
                `step` is not above the last.
            RuntimeError: From the result, if a later step has taken over its messages.
        """
        self._catch_up()
        last, unsent, _ = self._progress
        number = step_number(last.step + 1 if step is None else step)
        if number <= last.step:
            raise ValueError(f"step must be above the last, {last.step}, but got {number}")
        bodies, shares = {}, []
        for index, weights in self._snapshots():
            bucket = self._buckets[index]
            sums, share = bucket.bands.measure(weights)
            olds = bucket.copies_on_device()
            bodies[index] = _message.write(bucket.table, sums, weights, olds, bucket.device)
            shares.append(share)
            del weights, olds
        first = last._replace(
            step=number, previous=last.step, clock=self._now(), fingerprint=add_fingerprints(shares)
        )
        deltas = tuple(
            (first._replace(serial=last.serial + index, bucket=index), bodies[index])
            for index in range(len(bodies))
        )
        last = first._replace(serial=last.serial + len(deltas), origin=0)
        self._progress = _Progress(last, unsent + deltas, deltas)
        self._catch_up()
        return self._deltas(number, last.serial)

    @reports_out_of_memory
    def keyframe(self) -> Iterator[Tensor]:
        """Sends the whole state as of the last step, for a worker that is new or fell behind.

        Workers that are in step need not get it, and come to no harm if they do. If there has been
        no step and no message has gone out, it takes the weights as they are now.

        Returns:
            A message for each bucket, as from `step`. Each is made when it is asked for.

        Raises:
            RuntimeError: From the result, if a step is taken between two of its messages.
        """
        if self._progress.last.serial == 0 and self._keyframe_serial < 0:
            self._start_anew()
        return self._keyframe()

    def _counting_writes(self, sources: Iterator[Source]) -> Iterator[Source]:
        self._writes = 0
        for source in sources:
            self._writes += _run.count_writes(source.entry.dtensor)
            yield source

    def _snapshots(self) -> Iterator[tuple[int, list[Tensor]]]:
        sources = self._counting_writes(self._trainer.read())
        return snapshots(self._buckets, sources, is_lazy=self._trainer.is_lazy)

    def _now(self) -> int:
        return 0 if self._clock is None else self._clock.read(self._writes)

    def _fingerprint(self) -> int:
        return add_fingerprints([x.bands.measure(x.copies)[1] for x in self._buckets])

    def _start_anew(self) -> None:
        """Makes the present weights those that the run begins with."""
        first = self._progress.last
        # If this is broken off, the copy is a mix, which no worker may take for the origin.
        self._progress = _Progress(first._replace(origin=0))
        for index, weights in self._snapshots():
            self._buckets[index].fill(weights)
        fingerprint = self._fingerprint()
        origin = first.origin if fingerprint == first.fingerprint else 0
        first = first._replace(clock=self._now(), origin=origin, fingerprint=fingerprint)
        self._progress = _Progress(first)

    def _catch_up(self) -> None:
        """Applies the last step's deltas to the copy. See Note [A chain of deltas]."""
        while unapplied := self._progress.unapplied:
            (header, body), after = unapplied[0], self._progress._replace(unapplied=unapplied[1:])
            write = functools.partial(_patch, self._buckets[header.bucket].copies, body)
            commit(write, [functools.partial(setattr, self, "_progress", after)])

    def _deltas(self, step: int, end: int) -> Iterator[Tensor]:
        serial = -1
        while serial < end - 1:
            refuse_trace("deltas or messages")
            self._catch_up()
            last, unsent, _ = self._progress
            if self._sending > step:
                raise RuntimeError(
                    f"step {step} cannot go on, since step {self._sending} has begun"
                )
            self._sending = step
            header, body = unsent[0]
            serial = header.serial
            flags = header.flags | (Flag.COMPLETES if serial == end - 1 else 0)
            flags |= Flag.COVERED if serial < self._keyframe_serial else 0
            message = _message.seal(header._replace(flags=flags), body)
            self._progress = _Progress(last, unsent[1:])
            del unsent, body
            yield message

    def _keyframe(self) -> Iterator[Tensor]:
        refuse_trace("deltas or messages")
        self._catch_up()
        last = self._progress.last
        for index, bucket in enumerate(self._buckets):
            if (now := self._progress.last).serial != last.serial:
                raise RuntimeError(
                    f"the keyframe of step {last.step} cannot go on, "
                    f"since step {now.step} has begun"
                )
            flags = last.flags | Flag.KEYFRAME
            flags |= Flag.COMPLETES if index == len(self._buckets) - 1 else 0
            body = _message.write(bucket.table, b"", bucket.copies_on_device(), [], bucket.device)
            self._keyframe_serial = last.serial
            yield _message.seal(last._replace(flags=flags, bucket=index, origin=0), body)
            del body


def _patch(copies: list[Tensor], body: Body, applied: Tensor) -> None:
    if copies:
        blobs = body._replace(data=moved(body.data, copies[0].device)).blobs()
        _ops._patch.default(copies, blobs, _ops._blob_heads.default(blobs), False, applied)
