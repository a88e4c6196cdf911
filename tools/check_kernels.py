"""Checks the sm_90 code of the CUDA library: no spills, no stack frames, and 16-byte accesses.

The PTX comes out of the library itself, which a build with RLE_TESTING leaves uncompressed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

# The least number of 16-byte loads and stores in each instance of the kernels that move the bulk of
# the data. A mask kernel has one load for any layout, and at least two in flight for packed tiles.
WIDE_ACCESSES = {
    "MaskKernel": (3, 0),
    "SumStepsKernel": (1, 0),
    "ExpandRunsKernel": (1, 1),
    "ExpandSparseKernel": (1, 1),
    "CopyKernel": (1, 1),
    "ChecksumKernel": (1, 0),
    "SurveyKernel": (1, 0),
    "SurveyChangesKernel": (2, 0),
    "UnpackKernel": (1, 1),
}
# These also have an instance for rows that are no whole vectors, which goes pixel by pixel.
PIXEL_WIDE_ACCESSES = {"FindChangesKernel": (4, 0), "DrawPatchKernel": (0, 1)}
ONE_COLUMN = "Li1E"  # The template argument 1, mangled.


class Kernel(NamedTuple):
    symbol: str
    registers: int
    shared_bytes: int
    local_bytes: int  # Stack frame and spills.
    wide_loads: int
    wide_stores: int

    @property
    def family(self) -> str:
        """The first type that is no launcher's loop. A mangled name follows its length."""
        for length in re.finditer(r"(?=(\d\d?)[A-Z])", self.symbol):
            name = self.symbol[length.end(1) :][: int(length[1])]
            if re.fullmatch(r"([A-Z][a-z]+){2,}", name) and not name.endswith("Loop"):
                return name
        return self.symbol


def _count_wide(operation: str, code: str) -> int:
    """Accesses to global memory, or through generic addresses."""
    return len(re.findall(rf"\b{operation}(\.global)?(\.nc)?\.(v4\.[a-z]32|v2\.[a-z]64)\b", code))


def _total(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text)))


def assemble(ptx: str) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "in.ptx").write_text(ptx)
        command = ["ptxas", "-v", "-arch=sm_90", "in.ptx", "-o", "out.cubin"]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        sys.exit(ran.stderr)
    reports = dict(part.split("'", 1) for part in ran.stderr.split("entry function '")[1:])
    kernels = []
    for symbol, code in (part.split("(", 1) for part in ptx.split(".entry ")[1:]):
        report = reports[symbol]
        if "bytes stack frame" not in report:
            sys.exit(f"ptxas reports in a form that this script does not know:\n{report}")
        kernels.append(
            Kernel(
                symbol,
                _total(r"Used (\d+) registers", report),
                _total(r"(\d+) bytes smem", report),
                _total(r"(\d+) bytes (?:stack frame|spill)", report),
                _count_wide("ld", code),
                _count_wide("st", code),
            )
        )
    return kernels


def problems_of(kernel: Kernel) -> list[str]:
    loads, stores = WIDE_ACCESSES.get(kernel.family, (0, 0))
    if ONE_COLUMN not in kernel.symbol:
        loads, stores = PIXEL_WIDE_ACCESSES.get(kernel.family, (loads, stores))
    problems = []
    if kernel.local_bytes > 0:
        problems.append(f"{kernel.local_bytes} bytes of stack frame and spills")
    if kernel.wide_loads < loads:
        problems.append(f"{kernel.wide_loads} of {loads} 16-byte loads")
    if kernel.wide_stores < stores:
        problems.append(f"{kernel.wide_stores} of {stores} 16-byte stores")
    return [f"{kernel.symbol} has {problem}" for problem in problems]


def _print_table(families: dict[str, list[Kernel]]) -> None:
    print(f"{'':<26}instances  registers  shared bytes  local bytes  16-byte loads, stores")
    for name, kernels in sorted(families.items()):
        _, registers, shared, local, loads, stores = zip(*kernels, strict=True)
        print(
            f"{name[:26]:<26}{len(kernels):9}{max(registers):11}{max(shared):14}{max(local):13}"
            f"{min(loads):15}{min(stores):8}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    library = parser.parse_args().library
    if not library.is_file():
        sys.exit(f"{library} is not built: that needs nvcc, and RLE_CUDA not OFF")
    modules = re.findall(rb"\.version [\d.]+\s+\.target sm_90\s[^\0]*", library.read_bytes())
    if not modules:
        sys.exit(f"{library} has no readable PTX for sm_90: TORCH_CUDA_ARCH_LIST must have 9.0")

    families = defaultdict(list)
    problems = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernels in pool.map(assemble, map(bytes.decode, modules)):
            for kernel in kernels:
                families[kernel.family].append(kernel)
                problems += problems_of(kernel)
    _print_table(families)
    for name in WIDE_ACCESSES | PIXEL_WIDE_ACCESSES:
        if name not in families:
            problems.append(f"no kernel is called {name}")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
