"""The aarch64 instructions that the NEON and the portable kernels execute, counted under qemu.

These are counts, not times. `make aarch64-instructions` builds the program and runs this.
"""

import argparse
import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import data
from .measure import geometric_mean, markdown

SIZE = 2**15
SETS = ("portable", "neon")
STEPS = {"blob": ("compress", "decompress"), "top-k": ("select",)}


def inputs(family: str) -> Iterator[Tensor]:
    if family == "top-k":
        for dtype in (torch.float32, torch.float64):
            yield torch.randn(SIZE, generator=torch.Generator().manual_seed(0), dtype=dtype)
    elif family == "coco":
        rows, columns = torch.arange(SIZE // 256)[:, None], torch.arange(256)
        disc = (rows - 60) ** 2 + (columns - 100) ** 2 < 50**2
        yield from (disc.to(torch.uint8), disc.int())
    else:
        for dtype in data.DTYPES:
            if family == "value":
                yield from (data.with_runs(SIZE, dtype, run) for run in (4, 64))
            else:
                yield from (data.with_density(SIZE, dtype, share) for share in (0.01, 0.5))


def executed(program: Path, instruction_set: str, family: str, x: Tensor) -> list[int]:
    """The instructions of each step. Qemu logs a line for each, with the name of its function."""
    # The option was renamed in qemu 8.1.
    one_by_one = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}
    arguments = [str(program), instruction_set, family, str(x.itemsize)]
    trace = subprocess.run(
        ["qemu-aarch64", "-d", "exec,nochain", *arguments],
        input=x.numpy().tobytes(),
        env=os.environ | one_by_one,
        capture_output=True,
        check=True,
    ).stderr
    return [step.count(b"\n") for step in trace.split(b" rle_step_border\n")[1:-1]]


def rows(program: Path, family: str) -> Iterator[dict[str, Any]]:
    def counts(instruction_set: str) -> list[list[int]]:
        return [executed(program, instruction_set, family, x) for x in inputs(family)]

    with ThreadPoolExecutor() as pool:
        found = dict(zip(SETS, pool.map(counts, SETS), strict=True))
    for index, step in enumerate(STEPS.get(family, ("encode", "decode"))):
        means = {name: geometric_mean(cell[index] / SIZE for cell in found[name]) for name in SETS}
        ratio = means["portable"] / means["neon"]
        yield {"operation": f"{family} {step}", **means, "portable over neon": ratio}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("program", type=Path, help="instructions.cpp, built for aarch64")
    program = options.parse_args().program
    families = ("value", "sparse", "blob", "coco", "top-k")
    print("executed instructions per element, geometric means\n")
    print(markdown([row for family in families for row in rows(program, family)]))


if __name__ == "__main__":
    main()
