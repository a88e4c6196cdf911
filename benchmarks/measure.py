"""Timing, peak memory and tables, for every benchmark."""

import argparse
import ctypes
import json
import multiprocessing
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

import rle
from rle import _native

Call = Callable[[], Any]
_Result = TypeVar("_Result")

# Left alone, glibc chooses between these by what was freed before, and so decides whole cells.
PAGES = {
    # From 128 KiB on, each allocation is mapped anew.
    "fresh": f"glibc.malloc.mmap_threshold={2**17}:glibc.malloc.top_pad=0",
    # Nothing is ever given back to the system.
    "reused": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**40}",
}


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that all benchmarks share. Pass the parsed ones to `Report`."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--threads", type=int, default=2)
    options.add_argument("--rounds", type=int, default=9, help="timed calls of each contender")
    options.add_argument("--out", type=Path, default=Path("results"), help="folder for the tables")
    return options


def _time_once(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def race(calls: Mapping[str, Call], rounds: int = 9) -> dict[str, float]:
    """The median seconds of each call, freeing its result included. The calls take turns.

    Each turn starts with an untimed call, so that no contender inherits another's cache, heap or
    sleeping threads. Short calls are timed in loops of a millisecond. Long ones get three rounds.
    """
    first = {name: _time_once(call, 1) for name, call in calls.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(rounds):
        for name, call in calls.items():
            if turn >= 3 and min(times[name]) > 0.05:
                continue
            estimate = first[name] if first[name] > 0.05 else _time_once(call, 1)
            times[name].append(_time_once(call, max(1, int(1e-3 / estimate))))
    return {name: statistics.median(found) for name, found in times.items()}


def fill_heap() -> None:
    """Takes the big gaps in the heap, which glibc would give to some contenders before it maps."""
    if os.environ.get("GLIBC_TUNABLES") != PAGES["fresh"]:
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    end = libc.sbrk(0)
    while libc.malloc(2**15) < end - 2**16:
        pass


def with_pages(pages: str, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls a function in a new process, in which every contender gets `PAGES` of one kind."""
    os.environ["GLIBC_TUNABLES"] = PAGES[pages]  # Only read as a process starts.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(ratios)


def floor_calls(inputs: Iterable[torch.Tensor], outputs: Iterable[torch.Tensor]) -> dict[str, Call]:
    """Reading the inputs once and filling fresh outputs, in two ways. The faster is the floor."""
    words = [x.flatten().view(torch.uint8)[: x.nbytes // 8 * 8].view(torch.int64) for x in inputs]
    sizes = [-(-x.nbytes // 8) for x in outputs]

    def floor(allocate: Callable[[int], torch.Tensor]) -> Any:
        return [x.sum() for x in words], [allocate(size).fill_(1) for size in sizes]

    return {
        "floor, small pages": lambda: floor(lambda n: torch.empty(n, dtype=torch.int64)),
        # NumPy asks for huge pages.
        "floor, huge pages": lambda: floor(lambda n: torch.from_numpy(np.empty(n, np.int64))),
    }


def _resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


def peak_extra_bytes(call: Call) -> int:
    """How far the process's resident memory rises during the call, its result included."""
    call()  # Brings in code and thread stacks.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _resident_bytes("VmRSS")
    result = call()
    peak = _resident_bytes("VmHWM")
    del result
    return peak - before


def _processor() -> str:
    found = re.search(r"model name\s+: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(rows: list[dict[str, Any]]) -> str:
    cells = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


class Report:
    """Prints tables as they come, and keeps them in NAME.md and NAME.json."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        torch.set_num_threads(options.threads)
        options.out.mkdir(parents=True, exist_ok=True)
        self._path = options.out / name
        self._machine = (
            f"{_processor()}, {_native.instruction_set()}, {options.threads} threads; "
            f"rle {rle.__version__}, torch {torch.__version__}, NumPy {np.__version__}"
        )
        self._tables: dict[str, list[dict[str, Any]]] = {}
        print(self._machine)

    def table(self, title: str, rows: list[dict[str, Any]]) -> None:
        """`rows` are dicts with the same keys, which become the columns."""
        print(f"\n{title}\n\n{markdown(rows)}", flush=True)
        self.save(title, rows)

    def save(self, title: str, rows: list[dict[str, Any]]) -> None:
        """Keeps a table as the last one, without printing it. It replaces any of that title."""
        self._tables.pop(title, None)
        self._tables[title] = rows
        sections = [f"## {name}\n\n{markdown(table)}" for name, table in self._tables.items()]
        self._path.with_suffix(".md").write_text("\n\n".join([self._machine, *sections]) + "\n")
        saved = {"machine": self._machine, "tables": self._tables}
        self._path.with_suffix(".json").write_text(json.dumps(saved, indent=1))
