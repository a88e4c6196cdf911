"""Runs the CPU kernels and the emulated CUDA kernels under AddressSanitizer and UBSan.

Arguments go to pytest, in place of the folder of all tests.
"""

import math
import os
import subprocess
import sys
from pathlib import Path

from .stages import PYTEST, ROOT, Stage, Workspace, table

FLAGS = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
OPTIONS = ["-DCMAKE_BUILD_TYPE=Sanitize", f"-DCMAKE_CXX_FLAGS={FLAGS}", "-DRLE_EMULATE_AVX512=ON"]


def _runtime(name: str) -> str:
    command = [os.environ.get("CXX", "c++"), f"-print-file-name={name}"]
    return subprocess.check_output(command, text=True).strip()


def _test_stages(arguments: list[str]) -> list[Stage]:
    variables = {
        # Python is not linked with ASan, which must load first and find C++ exceptions there.
        "LD_PRELOAD": f"{_runtime('libasan.so')} {_runtime('libstdc++.so')}",
        # Python and torch free little at exit, and the tests ask for impossible sizes.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        # The two runs share the cores, so idle threads must not spin.
        "OMP_WAIT_POLICY": "passive",
    }
    # A report goes to file descriptor 2 as the process dies, so pytest must not hold that.
    pytest = [*PYTEST, "--capture=sys", "-m", "kernels and not large and not gpu_only", *arguments]
    # Tracing reaches no further kernel, and Inductor would run its compiler under ASan.
    pytest.append(f"--ignore={ROOT / 'tests/common/test_compile.py'}")
    return [Stage("cpu", pytest, variables), Stage("emulated", [*pytest, "--emulated"], variables)]


def main() -> int:
    workspace = Workspace("sanitize")
    arguments = [
        os.path.abspath(word) if Path(word.partition("::")[0]).exists() else word
        for word in sys.argv[1:]
    ]
    outcomes = workspace.run([workspace.build_stage(OPTIONS, {"RLE_CUDA": "OFF"})], math.inf)
    if outcomes[0].passed:
        outcomes += workspace.run(_test_stages(arguments or [str(ROOT / "tests")]), math.inf)
    for outcome in outcomes:
        if outcome.name != "build" or not outcome.passed:
            print(outcome.output)
    print(table(outcomes))
    return 0 if all(outcome.passed for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
