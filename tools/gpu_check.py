"""Builds, tests and times the CUDA kernels on this machine's GPU, within ten minutes.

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
from typing import NamedTuple

from .stages import PYTEST, ROOT, Outcome, Stage, Workspace, table

# Seconds from the start. Time that a step leaves over goes to the next.
DEADLINES = {"build": 240, "tests": 440, "benchmark": 515, "jobs": 585}
# The steps that measure, each alone on the GPU. A step's tables are named after its module.
BENCHMARKS = {"benchmark": "gpu", "jobs": "gpu_jobs"}
# A job that hangs is ended after this long, which leaves time for those after it.
JOB_SECONDS = 20
STREAMS = ROOT / "tests/common/test_streams.py"
LARGE = [ROOT / "tests/common/test_far_offsets.py", ROOT / "tests/segments/test_large.py"]
EVERY_KERNEL = ROOT / "tests/common/test_every_kernel.py"

# GPU memory for all that runs beside the suite, and for each of the suite's processes.
OTHER_STAGES_GIB = 18
WORKER_GIB = 3

_DESCRIBE_GPUS = """
import json, torch
torch.cuda.init()
chips = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
architectures = " ".join(f"{major}.{minor}" for major, minor in chips)
print(json.dumps([architectures, torch.cuda.mem_get_info()[0] / 2**30]))
"""


class Machine(NamedTuple):
    architectures: str
    free_gib: float  # Of the first GPU.
    cores: int

    @property
    def suite_workers(self) -> int:
        """Leaves a core to each of the four other stages."""
        fitting = int(self.free_gib - OTHER_STAGES_GIB) // WORKER_GIB
        return max(2, min(self.cores - 4, fitting))


def find_machine(rehearse: bool) -> Machine:
    cores = len(os.sched_getaffinity(0))
    if rehearse:
        return Machine("9.0", 80, cores)
    # In another process, so that this one holds no GPU memory.
    command = [sys.executable, "-c", _DESCRIBE_GPUS]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        reason = ran.stderr.strip().rpartition("\n")[2]
        sys.exit(f"{sys.executable} has no GPU to use ({reason}). Try the rehearsal.")
    return Machine(*json.loads(ran.stdout.splitlines()[-1]), cores)


def cuda_build_stage(workspace: Workspace, machine: Machine, options: list[str]) -> Stage:
    variables = {
        "RLE_CUDA": "ON",
        "TORCH_CUDA_ARCH_LIST": machine.architectures,
        # CMake and ninja may be installed only in an environment that is not activated.
        "PATH": os.pathsep.join([os.environ["PATH"], sysconfig.get_path("scripts")]),
    }
    return workspace.build_stage(options, variables)


def _build_stage(workspace: Workspace, machine: Machine, rehearse: bool) -> Stage:
    # A GPU needs no emulator, and many cores are done soonest with a source file each.
    options = ["-DRLE_GPU_PEERS=ON", f"-DRLE_TESTING={rehearse}", "-DRLE_UNITY_BUILD=OFF"]
    return cuda_build_stage(workspace, machine, options)


def _test_stages(machine: Machine, rehearse: bool) -> list[Stage]:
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

    suite = [*kernels, ROOT / "tests", *(f"--ignore={path}" for path in (STREAMS, *LARGE))]
    suite += ["--continue-on-collection-errors", f"--numprocesses={machine.suite_workers}"]
    # Left alone, each process would take every core, and JAX most of the GPU's memory.
    shares = {
        "OMP_NUM_THREADS": "2",
        "OMP_WAIT_POLICY": "passive",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    return [
        Stage("suite", suite, shares),
        Stage("streams", [*edges, STREAMS]),
        Stage("past 2^32", [*edges, *LARGE]),
        sanitized("memcheck"),
        sanitized("racecheck"),
    ]


def _benchmark_stage(step: str, out: Path, log2_size: int | None, rehearse: bool) -> Stage:
    options = ["--rehearse", "--rounds=1"] if rehearse else []
    if log2_size is not None:
        options.append(f"--log2-size={log2_size}")
    if step == "jobs" and not rehearse:
        options.append(f"--job-seconds={JOB_SECONDS}")
    module = f"benchmarks.{BENCHMARKS[step]}"
    return Stage(step, [sys.executable, "-m", module, f"--out={out}", *options])


def _save_summary(out: Path, outcomes: list[Outcome], rehearse: bool) -> None:
    stages = [{"name": o.name, "status": o.status, "seconds": round(o.seconds)} for o in outcomes]
    summary = {"rehearsal": rehearse, "stages": stages}
    (out / "summary.json").write_text(json.dumps(summary, indent=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="folder for the logs and JSON")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with no time limit")
    parser.add_argument("--skip", action="append", default=[], choices=["tests", *BENCHMARKS])
    parser.add_argument(
        "--log2-size", type=int, choices=range(14, 31), metavar="N", help="of cells and large jobs"
    )
    options = parser.parse_args()
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()

    machine = find_machine(options.rehearse)
    workspace = Workspace("gpu-check")
    steps = {
        "build": [_build_stage(workspace, machine, options.rehearse)],
        "tests": _test_stages(machine, options.rehearse),
    }
    for step in BENCHMARKS:
        steps[step] = [_benchmark_stage(step, out, options.log2_size, options.rehearse)]
    tables = [f"{module}.{kind}" for module in BENCHMARKS.values() for kind in ("json", "md")]
    for name in (*tables, *(f"{step}.log" for step in steps)):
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
            if outcome.status != "not run" and (not outcome.passed or step in BENCHMARKS):
                print(*outcome.output.splitlines()[-15:], sep="\n", flush=True)
        outcomes += ended
        _save_summary(out, outcomes, options.rehearse)

    print(f"\n{'Rehearsal without a GPU' if options.rehearse else 'GPU check'}; logs in {out}")
    print(table(outcomes))
    return 0 if all(outcome.passed for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
