"""Builds, tests and times the CUDA kernels on this machine's GPU, within eight minutes.

It needs no network, and uses the Python that runs it.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from .stages import PYTEST, ROOT, Outcome, Stage, Workspace, table

# Seconds from the start. Time that a step leaves over goes to the next.
DEADLINES = {"build": 200, "tests": 370, "benchmark": 470}
STREAMS = ROOT / "tests/test_streams.py"
FAR_OFFSETS = ROOT / "tests/test_far_offsets.py"
EVERY_KERNEL = ROOT / "tests/test_every_kernel.py"

_PRINT_ARCHITECTURES = """
import torch
torch.cuda.init()
chips = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
print(*(f"{major}.{minor}" for major, minor in chips))
"""


def _local_architectures() -> str:
    # In another process, so that this one holds no GPU memory.
    command = [sys.executable, "-c", _PRINT_ARCHITECTURES]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        reason = ran.stderr.strip().rpartition("\n")[2]
        sys.exit(f"{sys.executable} has no GPU to use ({reason}). Try `make gpu-check-rehearsal`.")
    return ran.stdout.strip()


def _build_stage(workspace: Workspace, rehearse: bool) -> Stage:
    variables = {
        "RLE_CUDA": "ON",
        "TORCH_CUDA_ARCH_LIST": "9.0" if rehearse else _local_architectures(),
        # CMake and ninja may be installed only in an environment that is not activated.
        "PATH": os.pathsep.join([os.environ["PATH"], sysconfig.get_path("scripts")]),
    }
    return workspace.build_stage(["-DRLE_GPU_PEERS=ON"], variables)


def _test_stages(rehearse: bool) -> list[Stage]:
    on_gpu = [*PYTEST, "--tb=short", "-m", "gpu_only", "--require-gpu"]
    kernels = [*PYTEST, "--tb=short", "--emulated"] if rehearse else on_gpu
    edges = [*PYTEST, "--tb=short", "-m", "not gpu_only"] if rehearse else on_gpu

    def sanitized(tool: str) -> Stage:
        # Failed API calls are left out: torch provokes some, and rle raises on its own.
        options = ["--error-exitcode=1", "--report-api-errors=no", "--kernel-name=kns=rle"]
        sanitizer = [] if rehearse else ["compute-sanitizer", f"--tool={tool}", *options]
        # Within one block of torch's cache, no access would be out of bounds.
        variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        return Stage(tool, [*sanitizer, *kernels, EVERY_KERNEL], variables)

    suite = [*kernels, ROOT / "tests", f"--ignore={STREAMS}", f"--ignore={FAR_OFFSETS}"]
    suite.append("--continue-on-collection-errors")
    return [
        Stage("suite", suite, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}),
        Stage("streams", [*edges, STREAMS]),
        Stage("past 2^32", [*edges, FAR_OFFSETS]),
        sanitized("memcheck"),
        sanitized("racecheck"),
    ]


def _benchmark_stage(out: Path, rehearse: bool) -> Stage:
    small = ["--rehearse", "--log2-size=14", "--rounds=1"] if rehearse else []
    return Stage("benchmark", [sys.executable, "-m", "benchmarks.gpu", f"--out={out}", *small])


def _save_summary(out: Path, outcomes: list[Outcome], rehearse: bool) -> None:
    stages = [{"name": o.name, "status": o.status, "seconds": round(o.seconds)} for o in outcomes]
    summary = {"rehearsal": rehearse, "stages": stages}
    (out / "summary.json").write_text(json.dumps(summary, indent=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="folder for the logs and JSON")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with no time limit")
    parser.add_argument("--skip", action="append", default=[], choices=["tests", "benchmark"])
    options = parser.parse_args()
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()

    workspace = Workspace("gpu-check")
    steps = {
        "build": [_build_stage(workspace, options.rehearse)],
        "tests": _test_stages(options.rehearse),
        "benchmark": [_benchmark_stage(out, options.rehearse)],
    }
    for name in ("gpu.json", "gpu.md", *(f"{step}.log" for step in steps)):
        (out / name).unlink(missing_ok=True)

    outcomes: list[Outcome] = []
    for step, stages in steps.items():
        if step in options.skip:
            continue
        print(f"{step}: {', '.join(stage.name for stage in stages)}", flush=True)
        seconds = float("inf") if options.rehearse else start + DEADLINES[step] - time.monotonic()
        if outcomes and not outcomes[0].passed:
            # Without this build, `import rle` could find another.
            ended = [Outcome(stage.name, "not run", 0, "nothing was built") for stage in stages]
        else:
            ended = workspace.run(stages, seconds)
        (out / f"{step}.log").write_text("\n".join(outcome.output for outcome in ended))
        for outcome in ended:
            if outcome.status != "not run" and (not outcome.passed or step == "benchmark"):
                print(*outcome.output.splitlines()[-15:], sep="\n", flush=True)
        outcomes += ended
        _save_summary(out, outcomes, options.rehearse)

    print(f"\n{'Rehearsal without a GPU' if options.rehearse else 'GPU check'}; logs in {out}")
    print(table(outcomes))
    return 0 if all(outcome.passed for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
