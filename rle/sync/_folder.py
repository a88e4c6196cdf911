"""A run's history in files."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from .._typing import ArrayLike
from . import _message
from ._files import blaming_file, check_messages, messages_in
from ._history import File, History, Route, Run
from ._message import Header
from ._order import Held, OutOfStep
from ._receiver import Receiver
from ._sender import step_number

_UNFINISHED = ".unfinished"


def _follows(header: Header, last: Header) -> bool:
    if header.is_keyframe:
        return (header.serial, header.bucket) == (last.serial, last.bucket + 1)
    return header.serial == last.serial + 1


class _Unfinished:
    """A file that no reader sees until it is whole and on the disk."""

    def __init__(self, folder: Path, first: Header) -> None:
        self._first = self.last = first
        self.path = folder / f"{File.of(first).name}.{os.urandom(4).hex()}{_UNFINISHED}"
        self.file: BinaryIO = self.path.open("xb")

    def publish(self) -> None:
        if self._first.step == self.last.step and self._first.bucket > 0:
            raise ValueError(f"messages must be whole steps, but begin with {self._first}")
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        self.path.replace(self.path.with_name(File.of(self.last).name))
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self.file.close()


class Folder:
    """The steps and keyframes of a trainer, in a folder that its workers can read.

    Each rank of the trainer writes its own files, and no one needs a lock. A step counts once every
    rank has written it. A trainer that resumes from an earlier step replaces the later ones.

    Args:
        path: The folder. The first `write` makes it.

    Examples:
        >>> import tempfile
        >>> trainer, worker = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
        >>> sender = rle.sync.Sender(trainer)
        >>> with tempfile.TemporaryDirectory() as path:
        ...     folder = rle.sync.Folder(path)
        ...     folder.write(sender.keyframe())
        ...     folder.write(sender.step())
        ...     folder.steps(), folder.update_(rle.sync.Receiver(worker))
        ([0, 1], 1)
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self._headers: dict[Path, tuple[object, list[Header]]] = {}

    def write(self, messages: Iterable[ArrayLike]) -> None:
        """Stores a step or a keyframe. Readers never see half of one, even after a crash.

        Args:
            messages: All that `Sender.step` or `Sender.keyframe` gave.

        Raises:
            ValueError: If a message is damaged or missing.
            OSError: If the file cannot be written. The next steps then need a keyframe.
        """
        self._path.mkdir(parents=True, exist_ok=True)
        unfinished: dict[File, _Unfinished] = {}
        is_empty = True
        try:
            for message in messages:
                head, data, _ = _message.read(_message.as_bytes(message).cpu())
                header, is_empty = head.header, False
                if header.version == 1:
                    raise ValueError("a Folder cannot order messages of version 1")
                if (stream := File.of(header)._replace(step=0)) not in unfinished:
                    unfinished[stream] = _Unfinished(self._path, header)
                elif not _follows(header, unfinished[stream].last):
                    raise ValueError(f"{header} cannot follow {unfinished[stream].last}")
                unfinished[stream].file.write(data.numpy().data)
                unfinished[stream].last = header
                if header.completes:
                    unfinished[stream].publish()
                    del unfinished[stream]
            for file in unfinished.values():
                raise ValueError(f"messages must be whole steps, but end with {file.last}")
            if is_empty:
                raise ValueError("messages is empty: has it been looped over before?")
        finally:
            for file in unfinished.values():
                file.discard()

    def steps(self) -> list[int]:
        """Lists what the folder can restore, from the heads of its messages alone.

        Returns:
            The steps that a keyframe and the deltas after it lead to, in order.
        """
        return self._history().restorable()

    def update_(self, receiver: Receiver, step: int | None = None) -> int:
        """Brings a receiver to a step, by deltas if it can and else from a keyframe.

        Each delta is staged and then committed, so a failure leaves the worker at a whole step.

        Args:
            receiver: A `Receiver` or a `Mirror`. It may be past the step.
            step: By default the newest that every rank has written.

        Returns:
            The step.

        Raises:
            FileNotFoundError: If the folder lacks the step, or a file that it needs.
            ValueError: If such a file is damaged, or as from `Receiver.apply_`.
        """
        if not isinstance(receiver, Receiver):
            raise TypeError(f"receiver must be a Receiver, but got {type(receiver).__name__}")
        history = self._history()
        run, step = history.find(None if step is None else step_number(step))
        held, routes, errors = receiver._state.held, [], []
        for start in [held, None] if held else [None]:
            try:
                history.extend(route := Route(), run, step, start)
                routes.append(route)
            except ValueError as error:
                errors.append(error)
        if not routes and held is None and receiver._state.placement is None:
            routes = _from_first_weights(history, run, step)
        if len(routes) > 1:
            routes.sort(key=lambda route: sum(history.path(x).stat().st_size for x in route))
        for route in routes:
            try:
                _follow(history, route, receiver, run, step)
                return step
            except ValueError as error:
                errors.append(error)
        if isinstance(errors[-1], OutOfStep) and not isinstance(errors[0], OutOfStep):
            raise type(errors[0])(f"{errors[0]}. Nor do deltas alone serve: {errors[-1]}")
        raise errors[-1]

    def prune(self, before: int) -> None:
        """Deletes the files that no step from `before` on needs. The newest step always stays.

        Args:
            before: The first step to keep. Those back to its keyframe stay too.
        """
        before, history = step_number(before), self._history()
        if not history.runs:
            return
        before, needed = min(before, max(history.runs)), Route()
        newest = history.runs[max(history.runs)]
        for step, run in history.runs.items():
            files = (File(run, step, False, rank) for rank in range(run.ranks))
            if step >= before and not all(file in needed for file in files):
                with contextlib.suppress(ValueError):  # What leads up to a gap stays.
                    history.extend(needed, run, step, None)
        unneeded = []
        for name in os.listdir(self._path):
            file = File.named(name)
            if file is None or not (name == file.name or name.endswith(_UNFINISHED)):
                continue
            is_current = file.run == newest or history.runs.get(file.step) == file.run
            is_kept = file.run > newest or (is_current and file.step >= before)
            if not (is_kept or (file in needed and name == file.name)):
                unneeded.append((file, name))
        # The newest go first, so that a crash on the way leaves no step without its base.
        for _, name in sorted(unneeded, reverse=True):
            (self._path / name).unlink(missing_ok=True)

    def _history(self) -> History:
        history = History(self._path, self._headers)
        for path in self._headers.keys() - set(map(history.path, history.files)):
            del self._headers[path]
        return history


def _from_first_weights(history: History, run: Run, step: int) -> list[Route]:
    """Without a keyframe, a new receiver may still hold the weights that the run began with."""
    with contextlib.suppress(ValueError):
        first = history.headers(min(x for x in history.files if x.run == run))[0]
        history.extend(route := Route(), run, step, Held(None, first.previous))
        return [route] if first.serial == 0 and route else []
    return []


def _follow(history: History, route: Route, receiver: Receiver, run: Run, step: int) -> None:
    files = sorted(route)
    if not files:
        return _check(history, receiver, run, step)
    restarts = has_keyframe = any(file.is_keyframe for file in files)
    if has_keyframe:
        # A keyframe is written as it is read, so damage must be found before it begins.
        for file in files:
            check_messages(history.path(file), route[file])
    else:
        receiver.commit()
    for file in files:
        for message in messages_in(path := history.path(file), route[file]):
            try:
                with blaming_file(path):
                    if restarts:
                        receiver._restart(message)
                        restarts = False
                    elif file.is_keyframe or (has_keyframe and receiver.step is None):
                        receiver.apply_(message)
                    elif receiver.stage(message):
                        receiver.commit()
            except OutOfStep as error:
                if not error.repeated:  # An earlier call may have staged part of the step.
                    raise
    if (held := receiver._state.held) is None or held[:2] != (run.id, step):
        raise ValueError(f"the receiver has gone past step {step}, or follows another run")


def _check(history: History, receiver: Receiver, run: Run, step: int) -> None:
    """Checks the weights of a receiver that is at the step already."""
    if (held := receiver._state.held) is not None and held.run is not None:
        return receiver._check_unchanged()
    files = [File(run, step, False, rank) for rank in range(run.ranks)]
    receiver._check_result(x for file in files for x in messages_in(history.path(file), step - 1))
