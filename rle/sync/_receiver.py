"""The worker's side.

Note [Sums as last written]
The receiver keeps a sum of each cell as it last wrote it, and compares the cell with that before it
takes a delta. So it notices a change by something else, whatever part of a tensor it holds. A write
changes a sum by the terms of only its own elements, so `commit` need not read the others.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

import numpy as np
from torch import Tensor, nn

from .._interop._foreign_cuda import ending_loans
from .._jit_trace import refuse_trace
from .._memory import reports_out_of_memory
from .._state._commit import commit
from .._state._entries import refused_item
from .._typing import ArrayLike
from . import _cells, _message, _records, _verify
from ._backlog import Backlog, BucketId, Known, Staged
from ._message import Header, Message
from ._order import Held, Order
from ._placement import Destinations, Placement, place
from ._plan import Plan, Ties, is_sharded_alike, ties_after
from ._records import Record
from ._sender import step_number
from ._stamps import Stamps
from ._worker import Layout, StateWorker, Worker, worker_of


class _State(NamedTuple):
    """The receiver's state. It is replaced as a whole, so that no interrupt leaves half of it."""

    held: Held | None = None
    placement: Placement | None = None
    order: Order = Order()
    backlog: Backlog = Backlog()
    ties: Ties = MappingProxyType({})
    known: Mapping[BucketId, Known] = MappingProxyType({})


class _Arrival(NamedTuple):
    state: _State  # With the message in its order, but not yet in its backlog.
    message: Message
    plan: Plan
    destinations: Destinations


class Receiver:
    """Applies the messages of a trainer's `Sender`s to a worker's weights, in place.

    When `apply_` or `commit` returns True, the worker holds, bit for bit, the weights that the
    trainer had at one call of `step()`, and `step` names that call.

    Args:
        worker: A module or a mapping, whose DTensors may be sharded in any way; or a layout. A
            layout is a function `(name, shape)` that returns a list of `(destination, box)`: `box`
            is a tuple with a slice for each dim of the trainer's whole tensor, and `destination` a
            view of that shape. It returns `[]` if the worker holds none of the tensor, and None if
            it does not know the name. Destinations are looked up anew, so weights may move.
        strict: If False, names that only one side has are skipped.
        step: Says that the worker already holds this step, so that it needs no keyframe. The next
            step's messages check that.

    Raises:
        TypeError: If an entry is no plain tensor or DTensor, or is a module's extra state.
        ValueError: If entries overlap in memory without being tied, or one cannot be written to.
    """

    def __init__(
        self,
        worker: nn.Module | Mapping[str, Any] | Layout,
        *,
        strict: bool = True,
        step: int | None = None,
    ) -> None:
        if not isinstance(strict, bool):
            raise TypeError(f"strict must be a bool, but got {type(strict).__name__}")
        self._worker, self._strict = worker_of(worker), strict
        self._state = _State(None if step is None else Held(None, step_number(step)))
        self._stamps = Stamps()
        self._tables: dict[tuple[bytes, int, int], tuple[list[Record], _records.Catalog]] = {}
        # The largest head and the most blobs so far, which are fetched from a GPU in one wait.
        self._most = 2**15, 2**9
        self._max_text = _records.MAX_TEXT
        if isinstance(self._worker, StateWorker) and strict:
            names = place(self._worker, strict, None)[0].slots
            # This leaves room for another model's table, so that the error can name its keys.
            self._max_text = 2**22 + sum(4 * len(ascii(name)) + 2**12 for name in names)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be pickled or copied, because the copy would write to "
            "its own copy of the model: save the step's number, and make a new Receiver with step="
        )

    @property
    def step(self) -> int | None:
        """The step whose weights the worker holds. None before the first, and midway."""
        return None if self._state.held is None else self._state.held.step

    @property
    def skipped(self) -> list[str]:
        """The names that only the trainer or only the worker has, in order."""
        return [] if self._state.placement is None else list(self._state.placement.skipped)

    @reports_out_of_memory
    def apply_(self, message: ArrayLike) -> bool:
        """Writes a message at once, with all that is staged: all or none, even if interrupted.

        Nothing else may write to the worker until the step is complete.

        Args:
            message: From a `Sender`, as a tensor on any device or as bytes. It need not be trusted.

        Returns:
            Whether this completes a step or a keyframe, from every rank of the trainer.

        Raises:
            OutOfStep: If a message was missed, or this one is repeated.
            TypeError: If `message` is not bytes or a uint8 array.
            ValueError: If it is damaged or of a newer version, if the worker has other keys,
                shapes or dtypes, if something else has changed its weights, or if the trainer's
                ranks have not called `step()` equally often.
        """
        return ending_loans(self._apply, self._state, message)

    @reports_out_of_memory
    def stage(self, message: ArrayLike) -> bool:
        """Checks and decodes a message for `commit`, and writes no weight.

        It only reads the weights, so the worker may serve meanwhile. It raises what `apply_` does,
        and then stages nothing.

        Args:
            message: As for `apply_`.

        Returns:
            Whether this completes a step or a keyframe, from every rank of the trainer.
        """
        return ending_loans(self._stage, message)

    @reports_out_of_memory
    def commit(self) -> bool:
        """Writes the complete steps that are staged: all or none, even if it is interrupted.

        Nothing else may write to the worker after `stage`. This checks only the elements that it
        overwrites, which catches a wipe or a reload.

        Returns:
            Whether there was a complete step.

        Raises:
            ValueError: If the worker's weights or entries have changed since `stage`.
        """
        refuse_trace("deltas or messages")
        state = self._state
        if not state.backlog.ready:
            return False
        state, destinations = _found(state, (x.plan for x in state.backlog.ready))
        self._write(state._replace(held=state.backlog.complete), destinations)
        return True

    def _worker_for(self, header: Header, records: Sequence[Record], state: _State) -> Worker:
        """The worker for a message that opens."""
        return self._worker

    def _read(self, raw: object) -> tuple[Message, list[Record], _records.Catalog]:
        message = _message.read(raw, *self._most)
        header, borders, changed, _, table = message.head
        key = table, header.version, len(changed)
        if key not in self._tables:
            records = _records.unpack(*key, self._max_text)
            if len(self._tables) > 2 * header.ranks * header.buckets:  # Those of earlier runs.
                self._tables.clear()
            self._tables[key] = records, _records.catalog_of(records)
        self._most = max(self._most[0], borders[0]), max(self._most[1], len(changed))
        if len(message.blob_heads) < len(changed):
            message = _message.read(message.data, *self._most)
        return message, *self._tables[key]

    def _admit(self, state: _State, raw: object) -> _Arrival | None:
        """Checks that a message comes next and fits the worker. None if it is to be dropped."""
        message, records, catalog = self._read(raw)
        header, backlog = message.head.header, state.backlog
        order = state.order.after(header, backlog.complete if backlog.ready else state.held)
        if order is None:
            return None
        if header.opens:
            worker = self._worker_for(header, records, state)
            placement, destinations = place(worker, self._strict, catalog, state.placement)
        else:
            assert state.placement is not None
            names = catalog.keys() & state.placement.slots
            placement, destinations = state.placement.find(names)
        if state.placement and not placement.holds_the_same(state.placement):
            # The worker is now another, so it begins as a new one would.
            state = _State(order=Order(retired=order.retired))
            order, backlog = state.order.after(header, None), state.backlog
            assert order is not None
        if not state.order.follows(header):
            order = order._replace(alone=is_sharded_alike(placement, header, records))
            state, backlog = state._replace(ties={}), Backlog(backlog.ready, backlog.complete)
        elif state.order.alone and not order.alone and not backlog.ready:
            backlog = backlog._replace(complete=None)  # The other ranks have yet to complete it.
        key = message.head.table, header.version, order.alone
        if key not in placement.plans:
            placement.plans[key] = Plan(records, placement, with_replicas=order.alone)
        plan = placement.plans[key]
        if not plan.names.keys() <= destinations.keys():
            destinations = placement.find(plan.names)[1]
        ties = plan.note_ties(state.ties, message)
        state = _State(state.held, placement, order, backlog, ties, state.known)
        return _Arrival(state, message, plan, destinations)

    def _stage(self, raw: object) -> bool:
        if (arrival := self._admit(self._state, raw)) is None:
            return False
        state, staged = _decoded(arrival)
        if (base := staged.base) is not None:
            tensors = staged.plan.tensors(arrival.destinations)
            sums = _cells.sums_of(tensors, staged.plan.geometry, staged.changes)
            _verify.check_sums(staged.plan, sums[:, 0], base.sums)
            staged = staged._replace(overwritten=sums[:, 1])
        state = state._replace(backlog=state.backlog.add(staged))
        completed = _completed(state, staged.header)
        self._state = completed or state
        return completed is not None

    def _apply(self, state: _State, raw: object) -> bool:
        if (arrival := self._admit(state, raw)) is None:
            return False
        state, staged = _decoded(arrival)
        state = state._replace(backlog=state.backlog.add(staged).flushed(state.order))
        header, ready, destinations = staged.header, state.backlog.ready, arrival.destinations
        completed = _completed(state, header)
        rewritten = {x.bucket for x in ready}
        others = [x for at, x in _of_run(state).items() if at not in rewritten] if completed else []
        if others or len(ready) > 1:
            state, destinations = _found(state, [x.plan for x in ready] + [x.plan for x in others])
        # Something else may have changed what the step's earlier messages wrote.
        names = {name for known in others for name in known.plan.names}
        if others and (header.is_keyframe or self._stamps.differ(destinations, names)):
            try:
                _check_known(others, destinations)
            except ValueError:
                if not header.is_keyframe:
                    raise
                completed, state = None, state._replace(held=None)
        if completed is not None:
            state = completed._replace(placement=state.placement, held=completed.backlog.complete)
        elif not state.backlog.is_at(state.held, state.order):
            state = state._replace(held=None)
        self._write(state, destinations)
        return completed is not None

    def _write(self, state: _State, destinations: Destinations) -> None:
        """Writes what is ready, and then takes this state."""
        assert state.placement is not None
        update, ready, spans = _cells.Update(), state.backlog.ready, []
        turns: dict[BucketId, int] = {}
        for staged in ready:
            tensors, changes = staged.plan.tensors(destinations), staged.changes
            if staged.signatures is not state.placement.signatures:
                changes = changes.beside(tensors)
            turn = turns[staged.bucket] = turns.get(staged.bucket, -1) + 1
            known, check, expected = state.known.get(staged.bucket), _cells.UNCHECKED, None
            if staged.overwritten is not None and staged.base is known:
                check, expected = _cells.CHECK_CHANGED, staged.overwritten
            elif known and turn == 0 and not staged.header.is_keyframe:
                check, expected = _cells.CHECK_ALL, known.sums
            spans.append(update.add(tensors, staged.plan.geometry, changes, check, expected, turn))
        written = {name: destinations[name] for staged in ready for name in staged.plan.names}
        is_whole = state.held is not None

        def advance() -> None:
            # Those of an earlier run serve until every rank of this one has taken its first step.
            known = dict(_of_run(state, ready[0].run) if is_whole else state.known)
            for staged, span in zip(ready, spans, strict=True):
                sums = staged.changes.sums
                if not staged.header.is_keyframe:
                    _, overwritten, new = update.sums[span].swapaxes(0, 1)
                    patched = known[staged.bucket].sums - overwritten + new
                    sums = np.where(staged.changes.dense[:, None], sums, patched)
                known[staged.bucket] = Known(staged.run, staged.plan, sums)
            self._state = state._replace(backlog=state.backlog._replace(ready=()), known=known)

        try:
            commit(update.run, [advance, functools.partial(self._stamps.bump, written, is_whole)])
        except ValueError as error:
            if (item := refused_item(error)[0]) is None:
                raise
            raise _verify.changed([x for each in ready for x in each.plan.cells][item]) from None

    # A Folder uses the last three methods.

    def _restart(self, message: Tensor) -> None:
        """Applies the first message of a keyframe, which may be older than the worker."""
        self._apply(_State(placement=self._state.placement), message)

    def _check_unchanged(self) -> None:
        known = list(_of_run(self._state, self._state.held and self._state.held.run).values())
        _check_known(known, _found(self._state, (x.plan for x in known))[1])

    def _check_result(self, deltas: Iterable[Tensor]) -> None:
        """Checks that the worker holds what these deltas of one step lead to."""
        placement = None
        for raw in deltas:
            message, records, catalog = self._read(raw)
            if placement is None:
                placement, destinations = place(self._worker, self._strict, catalog)
            plan = Plan(records, placement, with_replicas=False)
            sums = _cells.sums_of(plan.tensors(destinations), plan.geometry)[:, 0]
            _verify.check_bands(message, plan, list(range(len(plan.cells))), sums)


def _of_run(state: _State, run: bytes | None = None) -> dict[BucketId, Known]:
    run = run or state.order.run
    return {bucket: known for bucket, known in state.known.items() if known.run == run}


def _found(state: _State, plans: Iterable[Plan]) -> tuple[_State, Destinations]:
    """Looks up the destinations of these plans."""
    assert state.placement is not None
    placement, destinations = state.placement.find({name for x in plans for name in x.names})
    if not placement.holds_the_same(state.placement):
        raise ValueError("the worker's entries or boxes have changed; send a keyframe")
    return state._replace(placement=placement), destinations


def _check_known(buckets: Sequence[Known], destinations: Destinations) -> None:
    update = _cells.Update()
    spans = [update.add(x.plan.tensors(destinations), x.plan.geometry) for x in buckets]
    sums = update.run()
    for known, span in zip(buckets, spans, strict=True):
        _verify.check_sums(known.plan, sums[span, 0], known.sums)


def _decoded(arrival: _Arrival) -> tuple[_State, Staged]:
    """Decodes a message. For a delta, it also finds the sums that the worker must have."""
    state, message, plan, destinations = arrival
    header, placement, run = message.head.header, state.placement, state.order.run
    assert placement is not None
    tensors = plan.tensors(destinations)
    staged = Staged(header, run, plan, plan.stage(message, tensors), placement.signatures)
    if header.is_keyframe:
        return state, staged
    earlier = state.backlog.of_bucket(header)
    if any(x.run != run for x in state.backlog.ready) or any(
        x.plan.cells != plan.cells for x in earlier
    ):
        raise ValueError(f"{header} builds on a step that is only staged: call commit() first")
    if any(x.header.is_keyframe for x in earlier):
        return state, staged
    known, start = state.known.get(staged.bucket), state.order.start
    if known is not None and known.run == run and known.plan.cells == plan.cells:
        return state, staged._replace(base=known)
    # A resumed run may begin with the very weights that the last one ended on.
    is_resumed = header.origin != 0 and start == (
        known and known.run,
        header.previous,
        header.origin,
    )
    if known is not None and is_resumed and known.plan.cells == plan.cells:
        sums = known.sums
    else:
        sums = _verify.first_sums(message, plan, placement, tensors, staged.changes)
    known = Known(run, plan, sums)
    return state._replace(known={**state.known, staged.bucket: known}), staged._replace(base=known)


def _completed(state: _State, header: Header) -> _State | None:
    """The state in which the message's step is ready, if the message completes that."""
    if (backlog := state.backlog.completed_by(header, state.order)) is None:
        return None
    ties = ties_after(state.ties, header)
    return state._replace(order=state.order.completed(header.step), backlog=backlog, ties=ties)
