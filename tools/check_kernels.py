"""Checks the sm_90 code of the CUDA library: registers, spills, stack frames and 16-byte accesses.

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


class Budget(NamedTuple):
    registers: int
    wide_loads: int = 0  # At least so many of 16 bytes.
    wide_stores: int = 0


# The kernels that move the bulk of the data. Each counts under the first pattern in its name.
# With 40, 48, 64, 80 or 128 registers, a multiprocessor holds 48, 40, 32, 24 or 16 warps.
BUDGETS = {
    r"MaskKernel<.*true>": Budget(40, 4),
    r"MaskKernel<.Predicate.[16],.*false>": Budget(128, 4),  # With a reference.
    r"MaskKernel<.*false>": Budget(80, 4),
    r"ScatterKernel<[\w ]+, true": Budget(40),
    r"ScatterKernel<[\w ]*(long|128), false": Budget(80),
    r"ScatterKernel": Budget(64),
    r"SumTiles": Budget(40, 2),
    r"ExpandKernel<.*(128|false|CodeSteps)": Budget(64, 0, 1),
    r"ExpandKernel<(.Coding.0.*(short|int)|.*long),": Budget(48, 0, 1),
    r"ExpandKernel": Budget(40, 0, 1),
    r"UpdateKernel": Budget(64),
    r"NarrowKernel": Budget(64),
    r"ListSelectedKernel<.* long": Budget(64),
    r"ListSelectedKernel": Budget(40),
    r"FindChangesKernel<.*Reading\)2>": Budget(40),
    r"FindChangesKernel": Budget(80, 4),
    r"EmitEdgesKernel": Budget(40),
    r"DrawSquareKernel": Budget(40, 0, 1),
    r"CopyKernel": Budget(80, 4, 1),
    r"ChecksumKernel": Budget(80, 4),
    r"(Mask|Delta)StatsKernel<.*true>": Budget(64, 4),
    r"(Mask|Delta)StatsKernel": Budget(128, 4),
    r"PackKernel": Budget(96),
    r"UnpackKernel": Budget(80, 4, 1),
    r"PatchCodesKernel": Budget(80),
    r"(Test|Copy)SlicesKernel<Bits128": Budget(64, 1),
    r"ReduceKernel<.*, 8>": Budget(80),  # Eight sums of halves, in doubles.
    r"Reduce(Numbers)?Kernel": Budget(64),
    r"BoundKernel": Budget(48),
    r"LabelKernel": Budget(40),
    r"(Measure|Write)ChunksKernel": Budget(64, 4),
    r"ReadChunksKernel": Budget(40),
}


class Kernel(NamedTuple):
    name: str
    registers: int
    shared_bytes: int
    local_bytes: int  # Stack frame and spills.
    wide_loads: int
    wide_stores: int

    @property
    def family(self) -> str:
        """Its pattern in BUDGETS, or else the first word that calls it a kernel."""
        word = re.search(r"\w+Kernel", self.name)
        patterns = (pattern for pattern in BUDGETS if re.search(pattern, self.name))
        return next(patterns, word[0] if word else self.name)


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
    codes = dict(part.split("(", 1) for part in ptx.split(".entry ")[1:])
    names = subprocess.check_output(["c++filt", "--no-params"], input="\n".join(codes), text=True)
    for (symbol, code), name in zip(codes.items(), names.splitlines(), strict=True):
        report = reports[symbol]
        if "bytes stack frame" not in report:
            sys.exit(f"ptxas reports in a form that this script does not know:\n{report}")
        kernels.append(
            Kernel(
                re.sub(r"(\w+|\(anonymous namespace\))::", "", name),
                _total(r"Used (\d+) registers", report),
                _total(r"(\d+) bytes smem", report),
                _total(r"(\d+) bytes (?:stack frame|spill)", report),
                _count_wide("ld", code),
                _count_wide("st", code),
            )
        )
    return kernels


def problems_of(kernel: Kernel) -> list[str]:
    registers, loads, stores = BUDGETS.get(kernel.family, Budget(kernel.registers))
    problems = []
    if kernel.registers > registers:
        problems.append(f"{kernel.registers} registers, with a budget of {registers}")
    if kernel.local_bytes > 0:
        problems.append(f"{kernel.local_bytes} bytes of stack frame and spills")
    if kernel.wide_loads < loads:
        problems.append(f"{kernel.wide_loads} of {loads} 16-byte loads")
    if kernel.wide_stores < stores:
        problems.append(f"{kernel.wide_stores} of {stores} 16-byte stores")
    return [f"{kernel.name} has {problem}" for problem in problems]


def _print_table(families: dict[str, list[Kernel]]) -> None:
    print(f"{'':<48}instances  registers  shared bytes  local bytes  16-byte loads, stores")
    for name, kernels in sorted(families.items()):
        _, registers, shared, local, loads, stores = zip(*kernels, strict=True)
        print(
            f"{name[:48]:<48}{len(kernels):9}{max(registers):11}{max(shared):14}{max(local):13}"
            f"{min(loads):15}{min(stores):8}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    library = parser.parse_args().library
    if not library.is_file():
        sys.exit(f"{library} is not built: that needs nvcc, and RLE_CUDA not OFF")
    modules = re.findall(
        rb"\.version [\d.]+\s+\.target sm_(?:8\d|90)\s[^\0]*", library.read_bytes()
    )
    if not modules:
        sys.exit(f"{library} has no PTX for sm_90: TORCH_CUDA_ARCH_LIST must have 8.0 to 9.0")

    families = defaultdict(list)
    problems = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernels in pool.map(assemble, map(bytes.decode, modules)):
            for kernel in kernels:
                families[kernel.family].append(kernel)
                problems += problems_of(kernel)
    _print_table(families)
    for name in BUDGETS:
        if name not in families:
            problems.append(f"no kernel is called {name}")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
