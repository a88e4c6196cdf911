"""Builds and times each candidate value in csrc/cuda/tuning.h on this GPU, within ten minutes.

It needs no network, and uses the Python that runs it.
"""

import argparse
import json
import math
import re
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from .gpu_check import cuda_build_stage, find_machine
from .stages import ROOT, Stage, Workspace

HEADER = ROOT / "csrc/cuda/tuning.h"
SECONDS = 570
LEAST_GAIN = 1.01

Times = list[dict[str, Any]]


class Constant(NamedTuple):
    name: str
    default: str
    others: list[str]


def read_constants() -> list[Constant]:
    lines = re.findall(r"#define RLE_TUNE_(\w+) (\d+) +// Or ([\d, ]+)\.", HEADER.read_text())
    return [Constant(name, default, others.split(", ")) for name, default, others in lines]


def _speedups(default: Times, other: Times) -> dict[str, float]:
    """Geometric means: of all, of each size, and of each operation."""
    ratios = defaultdict(list)
    for a, b in zip(default, other, strict=True):
        for column in ("all", f"2^{a['size']}", a["operation"]):
            ratios[column].append(a["ms"] / b["ms"])
    columns = sorted(ratios, key=lambda column: (column != "all", not column.startswith("2^")))
    return {column: geometric_mean(ratios[column]) for column in columns}


def report(default: Times, again: Times, settings: dict[str, Times]) -> str:
    """The defaults' second run shows the noise, which a gain must exceed."""
    rows = {
        name: _speedups(default, times)
        for name, times in {"defaults again": again, **settings}.items()
    }
    noise = rows["defaults again"]
    lines = ["Speed-up over the defaults", " " * 32 + "  ".join(f"{c:>5}" for c in noise)]
    for name, row in rows.items():
        lines.append(f"{name:<32}" + "  ".join(f"{row[c]:{max(len(c), 5)}.2f}" for c in row))
    bar = max(noise["all"], 1 / noise["all"]) * LEAST_GAIN
    gains = sorted((rows[name]["all"], name) for name in settings if rows[name]["all"] > bar)
    best = {name.partition("=")[0]: f"-DRLE_TUNE_{name}" for _, name in gains}
    return "\n".join([*lines, f"Best: {' '.join(best.values()) or 'the defaults'}"])


def main() -> int:
    constants = read_constants()
    names = [constant.name for constant in constants]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="folder for the logs and JSON")
    parser.add_argument("constants", nargs="*", help=f"by default all of {', '.join(names)}")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with no time limit")
    options = parser.parse_args()
    if unknown := set(options.constants) - set(names):
        parser.error(f"{HEADER.name} has no {', '.join(sorted(unknown))}")
    chosen = [constant for constant in constants if constant.name in (options.constants or names)]
    settings = [f"{constant.name}={value}" for constant in chosen for value in constant.others]
    out = options.out.resolve() / "tuning"
    out.mkdir(parents=True, exist_ok=True)
    deadline = math.inf if options.rehearse else time.monotonic() + SECONDS
    workspace = Workspace("gpu-tune")

    def run(stage: Stage) -> bool:
        (outcome,) = workspace.run([stage], deadline - time.monotonic())
        (out / f"{stage.name}.log").write_text(outcome.output)
        print(f"{stage.name}: {outcome.status} in {outcome.seconds:.0f} s", flush=True)
        return outcome.passed

    def sweep(name: str, *arguments: str) -> Times:
        saved = out / f"{name}.json"
        command = [sys.executable, "-m", "benchmarks.gpu_sweep", saved, *arguments]
        passed = run(Stage(name, [*command, *["--rehearse"] * options.rehearse]))
        return list(json.loads(saved.read_text())) if passed else []

    variables = ["-DRLE_TESTING=OFF", f"-DRLE_TUNINGS={';'.join(settings)}"]
    built = run(cuda_build_stage(workspace, find_machine(options.rehearse), variables))
    if not (built and (default := sweep("defaults")) and (again := sweep("defaults again"))):
        sys.exit(f"Nothing to compare with; logs in {out}")
    found = {}
    for setting in settings:
        library = workspace.site / f"lib/librle_cuda_{setting.replace('=', '_')}.so"
        if times := sweep(setting, f"--library={library}"):
            found[setting] = times

    title = "Rehearsal: every row timed the same CPU kernels" if options.rehearse else "GPU tuning"
    text = f"{title}\n{report(default, again, found)}"
    (out / "summary.txt").write_text(text + "\n")
    print(f"\n{text}\nLogs in {out}")
    return 0 if len(found) == len(settings) else 1


if __name__ == "__main__":
    sys.exit(main())
