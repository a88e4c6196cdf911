"""The steps that a folder holds, and the files that lead to each."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ._bands import add_fingerprints
from ._files import MissingFile, headers_in
from ._message import Header
from ._order import Held, drifted

_NAME = re.compile(r"run-(\d+)-([0-9a-f]{16})\.(step|keyframe)-(\d+)\.rank-(\d+)-of-(\d+)\.rle")


class Run(NamedTuple):
    born: int
    id: bytes
    ranks: int


class File(NamedTuple):
    """One rank's messages of a step or a keyframe. Files sort in the order in which they apply."""

    run: Run
    step: int
    is_keyframe: bool
    rank: int

    @staticmethod
    def of(header: Header) -> "File":
        run = Run(header.born, header.run, header.ranks)
        return File(run, header.step, header.is_keyframe, header.rank)

    @staticmethod
    def named(name: str) -> "File | None":
        if (match := _NAME.match(name)) is None:
            return None
        born, run, kind, step, rank, ranks = match.groups()
        return File(
            Run(int(born), bytes.fromhex(run), int(ranks)), int(step), kind == "keyframe", int(rank)
        )

    @property
    def name(self) -> str:
        (born, run, ranks), kind = self.run, "keyframe" if self.is_keyframe else "step"
        return f"run-{born}-{run.hex()}.{kind}-{self.step:08}.rank-{self.rank}-of-{ranks}.rle"


# The files to apply, each with the step after which its messages count.
Route = dict[File, int]


class History:
    """One listing of a folder."""

    def __init__(self, path: Path, headers: dict[Path, tuple[object, list[Header]]]) -> None:
        self._path, self._headers = path, headers
        names = os.listdir(path) if path.exists() else []
        self.files = {file for name in names if (file := File.named(name)) and file.name == name}
        ranks: dict[tuple[Run, int], set[int]] = {}
        for file in self.files:
            ranks.setdefault((file.run, file.step), set()).add(file.rank)
        self._whole = sorted(at for at, present in ranks.items() if len(present) == at[0].ranks)
        # The run of each step that all ranks have written. A run that was resumed from an earlier
        # step replaces the steps that came after that.
        self.runs: dict[int, Run] = {}
        limit = None
        for run, step in reversed(self._whole):
            if limit is None or step < limit:
                self.runs[step], limit = run, step

    def path(self, file: File) -> Path:
        return self._path / file.name

    def find(self, step: int | None) -> tuple[Run, int]:
        step = max(self.runs, default=None) if step is None else step
        if step is not None and step in self.runs:
            return self.runs[step], step
        for run, _, is_keyframe, _ in sorted(
            (x for x in self.files if x.step == step), reverse=True
        ):
            assert step is not None
            files = (File(run, step, is_keyframe, rank) for rank in range(run.ranks))
            for file in (x for x in files if x not in self.files):
                raise MissingFile(f"{self.path(file)} is missing")
        raise MissingFile(
            f"{self._path} holds no {'whole step' if step is None else f'step {step}'}"
        )

    def _own_headers(self, file: File) -> list[Header]:
        path = self.path(file)
        try:
            status = path.stat()
        except FileNotFoundError:
            raise MissingFile(f"{path} is missing") from None
        version = status.st_size, status.st_mtime_ns
        if path not in self._headers or self._headers[path][0] != version:
            headers = headers_in(path)
            if not headers[-1].completes or File.of(headers[-1]) != file:
                raise ValueError(f"{path} is cut short or misnamed: it ends with {headers[-1]}")
            # Those that begin a step tell what it builds on, and the last tells where it ends.
            kept = [x for at, x in enumerate(headers) if at == 0 or x.bucket == 0 or x.completes]
            self._headers[path] = version, kept
        return self._headers[path][1]

    def headers(self, file: File) -> list[Header]:
        """Reads the heads of a file, and checks that it is of the same step as the first rank's."""
        headers = self._own_headers(file)
        first = self._end(file.run, file.step, 0) if file.rank > 0 else None
        if first is not None and first.clock != headers[-1].clock:
            raise drifted(first, headers[-1])
        return headers

    def _end(self, run: Run, step: int, rank: int) -> Header | None:
        for file in File(run, step, False, rank), File(run, step, True, rank):
            try:
                if file in self.files:
                    return self._own_headers(file)[-1]
            except ValueError:  # A route that needs this file reports it.
                continue
        return None

    def _origins(self, delta: Header) -> Iterator[Run]:
        """The earlier runs that ended on the weights that a run's first delta builds on."""
        for run, step in reversed(self._whole) if delta.origin else ():
            if step == delta.previous and run < File.of(delta).run:
                ends = [self._end(run, step, rank) for rank in range(run.ranks)]
                if add_fingerprints([end.fingerprint for end in ends if end]) == delta.origin:
                    yield run

    def _bases(self, file: File) -> list[int]:
        """The steps on which a file of deltas can build, the latest first."""
        # A file may begin with what an earlier step left unsent, and even with only part of that.
        headers = [x for at, x in enumerate(self.headers(file)) if x.bucket == 0 or at == 0]
        return [x.previous if x.bucket == 0 else x.step for x in reversed(headers)]

    def _has_keyframe(self, run: Run, step: int, rank: int) -> bool:
        """A damaged keyframe counts as absent if there is a delta to go back by."""
        if (file := File(run, step, True, rank)) not in self.files:
            return False
        try:
            self.headers(file)
        except ValueError:
            if file._replace(is_keyframe=False) not in self.files:
                raise
            return False
        return True

    def extend(self, route: Route, run: Run, step: int, start: Held | None) -> None:
        """Adds the files that lead to a step: deltas from `start`, or without it from keyframes."""
        while True:
            firsts = [self._walk(route, run, step, rank, start) for rank in range(run.ranks)]
            if (first := next(filter(None, firsts), None)) is None:
                return
            if (earlier := next(self._origins(first), None)) is None:
                keyframe = File(run, first.previous, True, first.rank)
                raise MissingFile(f"{self.path(keyframe)} is missing, and step {step} builds on it")
            run, step = earlier, first.previous

    def _walk(
        self, route: Route, run: Run, step: int, rank: int, start: Held | None
    ) -> Header | None:
        """Goes back through one rank's files. Returns the run's first delta if it gets that far."""

        def is_start(at: int) -> bool:
            if start is None:
                return self._has_keyframe(run, at, rank)
            return start.step == at and start.run in (None, run.id)

        while not is_start(step):
            file = File(run, step, False, rank)
            bases = self._bases(file)
            route[file] = step = next(filter(is_start, bases), bases[-1])
            if step >= file.step:
                raise ValueError(f"{self.path(file)} is malformed: it builds on step {step}")
            if (first := self.headers(file)[0]).serial == 0 and not is_start(step):
                return first
        if start is None:
            route[File(run, step, True, rank)] = -1
        return None

    def restorable(self) -> list[int]:
        """The steps to which `extend` finds a route from keyframes."""
        reached: set[tuple[Run, int, int]] = set()

        def is_whole(run: Run, step: int) -> bool:
            return all((run, step, rank) in reached for rank in range(run.ranks))

        for file in sorted(self.files):
            try:
                first = self.headers(file)[0]
            except ValueError:
                continue
            run, step, is_keyframe, rank = file
            if (
                is_keyframe
                or any((run, base, rank) in reached for base in self._bases(file))
                or any(is_whole(earlier, first.previous) for earlier in self._origins(first))
            ):
                reached.add((run, step, rank))
        return sorted(step for step, run in self.runs.items() if is_whole(run, step))
