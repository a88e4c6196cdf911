"""The scripts behind `make gpu-check` and `make check-kernels` must notice what goes wrong."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return lambda name: importlib.import_module(f"tools.{name}")


@pytest.fixture
def stages(tool, monkeypatch, tmp_path):
    module = tool("stages")
    monkeypatch.setattr(module, "ROOT", tmp_path)
    return module


def test_each_way_for_a_stage_to_end(stages):
    commands = [["echo", "hello"], ["false"], ["./no-such-program"], ["sleep", "600"]]
    outcomes = stages.Workspace("test").run([stages.Stage("", line) for line in commands], 2)
    assert [outcome.status for outcome in outcomes] == ["passed", "failed", "failed", "timed out"]
    assert outcomes[0].output.endswith("\nhello\n")


@pytest.mark.parametrize(
    ("programs", "statuses", "exit_status"),
    [
        (["true", "true", "true", "true"], ["passed", "passed", "passed", "passed"], 0),
        (["true", "false", "true", "true"], ["passed", "failed", "passed", "passed"], 1),
        (["true", "true", "false", "true"], ["passed", "passed", "failed", "passed"], 1),
        (["true", "true", "true", "false"], ["passed", "passed", "passed", "failed"], 1),
        (["false", "true", "true", "true"], ["failed", "not run", "not run", "not run"], 1),
    ],
)
def test_gpu_check_carries_on(tool, stages, monkeypatch, tmp_path, programs, statuses, exit_status):
    gpu_check = tool("gpu_check")
    build, tests, *timed = (stages.Stage(program, [program]) for program in programs)
    benchmarks = dict(zip(gpu_check.BENCHMARKS, timed, strict=True))
    monkeypatch.setattr(gpu_check, "find_machine", lambda _: None)
    monkeypatch.setattr(gpu_check, "_build_stage", lambda *_: build)
    monkeypatch.setattr(gpu_check, "_test_stages", lambda *_: [tests])
    monkeypatch.setattr(gpu_check, "_benchmark_stage", lambda step, *_: benchmarks[step])
    monkeypatch.setattr(sys, "argv", ["gpu_check", str(tmp_path)])
    assert gpu_check.main() == exit_status
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [stage["status"] for stage in summary["stages"]] == statuses


@pytest.mark.parametrize(
    ("free_gib", "cores", "workers", "log2_size"),
    [(78, 16, 12, 28), (39, 64, 7, 28), (23, 16, 2, 28), (15, 4, 2, 27), (3, 2, 2, 25)],
)
def test_gpu_check_fits_the_machine(tool, free_gib, cores, workers, log2_size):
    assert tool("gpu_check").Machine("9.0", free_gib, cores).suite_workers == workers
    assert importlib.import_module("benchmarks.gpu").fitting_log2_size(free_gib << 30) == log2_size


def test_every_tuning_constant_has_candidates(tool):
    gpu_tune = tool("gpu_tune")
    constants = gpu_tune.read_constants()
    assert len(constants) == gpu_tune.HEADER.read_text().count("#ifndef RLE_TUNE_") > 0
    assert all(c.others and c.default not in c.others for c in constants)


def test_tuning_picks_only_gains_above_the_noise(tool):
    gpu_tune = tool("gpu_tune")

    def times(ms):
        return [{"size": size, "operation": "encode", "ms": ms * size} for size in (10, 28)]

    found = {"A=2": times(0.5), "A=3": times(0.8), "B=2": times(0.95), "C=2": times(2)}
    lines = gpu_tune.report(times(1), times(1.1), found).splitlines()
    assert lines[-1] == "Best: -DRLE_TUNE_A=2"
    assert next(line for line in lines if line.startswith("A=2")).split()[1:] == ["2.00"] * 4


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A repository whose one source includes one of two headers."""
    if not shutil.which("git") or not shutil.which("c++"):
        pytest.skip("no git, or no compiler")
    monkeypatch.chdir(tmp_path)
    for name, text in {"a.cpp": '#include "a b.h"\n', "a b.h": "", "other.h": ""}.items():
        (tmp_path / name).write_text(text)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-b", "main"], ["add", "."], [*author, "commit", "-m", "Begin"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    return tmp_path.resolve()


def test_tidy_finds_what_a_change_reaches(tool, checkout):
    tidy = tool("tidy")
    entry = {"command": "c++ -o a.o -c a.cpp", "directory": str(checkout)}
    assert tidy.files_read(entry) == {checkout / "a.cpp", checkout / "a b.h"}
    (checkout / "a b.h").write_text("int changed;\n")
    (checkout / "new.h").touch()
    assert tidy.changes_since("main") == {checkout / "a b.h", checkout / "new.h"}


def test_tidy_reads_everything_where_it_cannot_tell(tool, checkout):
    changes_since = tool("tidy").changes_since
    assert changes_since("main") is None
    (checkout / "other.h").write_text("int changed;\n")
    assert changes_since("origin/main") is None
    (checkout / ".clang-tidy").touch()
    assert changes_since("main") is None


NARROW_KERNEL_WITH_A_STACK = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry _Z14ChecksumKernelPm(.param .u64 data) {
  .local .align 8 .b8 table[256];
  .reg .b64 %r<4>;
  ld.param.u64 %r0, [data];
  ld.global.u64 %r1, [%r0];
  ld.global.u64 %r2, [%r0+8];
  mov.u64 %r3, table;
  add.u64 %r1, %r1, %r3;
  add.u64 %r2, %r2, %r3;
  st.local.u64 [%r1], %r0;
  ld.local.u64 %r3, [%r2];
  st.global.u64 [%r0], %r3;
  ret;
}
"""


@pytest.mark.skipif(not shutil.which("ptxas"), reason="no ptxas")
def test_stack_frames_and_narrow_loads_are_found(tool):
    check_kernels = tool("check_kernels")
    (kernel,) = check_kernels.assemble(NARROW_KERNEL_WITH_A_STACK)
    assert check_kernels.problems_of(kernel) == [
        "ChecksumKernel has 256 bytes of stack frame and spills",
        "ChecksumKernel has 0 of 4 16-byte loads",
    ]


@pytest.mark.parametrize(("packed", "problems"), [("true", 1), ("false", 0)])
def test_register_budgets_are_held(tool, packed, problems):
    check_kernels = tool("check_kernels")
    kernel = check_kernels.Kernel(f"ScatterKernel<int, {packed}>", 41, 0, 0, 0, 0)
    found = check_kernels.problems_of(kernel)
    assert found == [f"{kernel.name} has 41 registers, with a budget of 40"] * problems
