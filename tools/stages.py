"""Builds a private copy of the package, and runs commands on it side by side."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--durations=5"]


@dataclass
class Stage:
    name: str
    command: Sequence[object]
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Outcome:
    name: str
    status: str
    seconds: float
    output: str

    @property
    def passed(self) -> bool:
        return self.status == "passed"


class Workspace:
    """A build folder whose package never replaces the libraries in the checkout."""

    def __init__(self, name: str) -> None:
        self._build = ROOT / "build" / name
        self.site = self._build / "site"
        self.site.mkdir(parents=True, exist_ok=True)

    def build_stage(self, options: Sequence[str], variables: Mapping[str, str]) -> Stage:
        shutil.rmtree(self.site)
        shutil.copytree(ROOT / "rle", self.site / "rle", ignore=shutil.ignore_patterns("*.so"))
        build, python = str(self._build), f"-DPython_EXECUTABLE={sys.executable}"
        steps = [
            ["-G", "Ninja", "-S", str(ROOT), "-B", build, python, "-DRLE_TESTING=ON", *options],
            ["--build", build, "--parallel", str(len(os.sched_getaffinity(0)))],
            ["--install", build, "--prefix", str(self.site)],
        ]
        script = " && ".join(shlex.join(["cmake", *step]) for step in steps)
        return Stage("build", ["sh", "-c", script], variables)

    def run(self, stages: Sequence[Stage], seconds: float) -> list[Outcome]:
        """Starts all stages at once, and ends those that are still running after `seconds`."""
        runs = [_Run(stage, self.site) for stage in stages]
        deadline = time.monotonic() + seconds
        try:
            while sum(run.is_running() for run in runs) and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            outcomes = [run.end() for run in runs]
        return outcomes


class _Run:
    def __init__(self, stage: Stage, site: Path) -> None:
        self._name = stage.name
        self._output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._start = self._last_seen = time.monotonic()
        path = [str(site), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = {"PYTHONPATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1"}
        assignments = [
            f"{name}={value}" for name, value in (variables | {**stage.variables}).items()
        ]
        # Through env, a missing program is a failed stage like any other.
        command = ["env", *assignments, *map(str, stage.command)]
        print("$", shlex.join(command), file=self._output, flush=True)
        self._process = subprocess.Popen(
            command, cwd=site, stdout=self._output, stderr=subprocess.STDOUT, start_new_session=True
        )

    def is_running(self) -> bool:
        if self._process.returncode is None:
            self._last_seen = time.monotonic()
        return self._process.poll() is None

    def _interrupt(self) -> None:
        # First gently, so that pytest prints the failures that it has seen.
        os.killpg(self._process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=2)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def end(self) -> Outcome:
        if self.is_running():
            self._interrupt()
            status = "timed out"
        else:
            status = "passed" if self._process.returncode == 0 else "failed"
        with self._output as output:
            output.seek(0)
            return Outcome(self._name, status, self._last_seen - self._start, output.read())


def table(outcomes: Sequence[Outcome]) -> str:
    def row(outcome: Outcome) -> str:
        last_line = outcome.output.strip().rpartition("\n")[2][:70]
        return f"{outcome.name:<12}{outcome.status:<11}{outcome.seconds:4.0f} s  {last_line}"

    return "\n".join(map(row, outcomes))
