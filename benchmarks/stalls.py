"""The slowest calls: on one thread and on several, after a pause and beside a busy process."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import rle

from . import data
from .measure import Call, Report, parser

PAUSE_SECONDS = 0.05
SECONDS_PER_TURN = 0.25


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def milliseconds(call: Call, pause: float) -> Iterator[float]:
    """Of each call in one turn."""
    stop = time.perf_counter() + SECONDS_PER_TURN
    while time.perf_counter() < stop:
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        call()
        yield (time.perf_counter() - start) * 1e3


def row(call: Call, pause: float, threads: int, rounds: int) -> dict[str, Any]:
    times: dict[int, list[float]] = {1: [], threads: []}
    for _ in range(rounds):
        for count, found in times.items():
            torch.set_num_threads(count)
            found += milliseconds(call, pause)
    figures = {"median": statistics.median, "mean": statistics.mean, "slowest": max}
    return {
        f"{name}, {count}": figure(found)
        for name, figure in figures.items()
        for count, found in times.items()
    }


def main() -> None:
    options = parser(__doc__).parse_args()
    report = Report("stalls", options)
    calls: dict[str, Call] = {}
    for log2_size in (16, 20):
        x = data.with_runs(2**log2_size, torch.int32, 64)
        calls[f"encode 2^{log2_size}"] = partial(rle.encode, x)
        calls[f"decode 2^{log2_size}"] = partial(rle.decode, rle.encode(x))

    rows = []
    for when, pause, company in (
        ("in a loop", 0, contextlib.nullcontext()),
        ("after a pause", PAUSE_SECONDS, contextlib.nullcontext()),
        ("beside a busy process", 0, busy_process()),
    ):
        with company:
            rows += [
                {"when": when, "call": name, **row(call, pause, options.threads, options.rounds)}
                for name, call in calls.items()
            ]
    report.table("ms by number of threads, int32 in runs of 64", rows)


if __name__ == "__main__":
    main()
