"""Times one build of the CUDA kernels on the benchmark's cells at many sizes, for gpu-tune."""

import argparse
import ctypes
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import rle

from .gpu import fitting_log2_size, median_ms
from .measure import Call
from .runs import cells

LOG2_SIZES = range(10, 29, 3)


def _operations(family: str, dense: Tensor) -> dict[str, Call]:
    """Without waits, which no constant changes. The result is checked first."""
    encode: Any = rle.encode if family == "value" else rle.encode_sparse
    entries = len(encode(dense).values)
    encoded, wanted = encode(dense, capacity=entries), dense.clone()
    if not torch.equal(rle.decode(encoded, out=dense.fill_(1)), wanted):
        raise AssertionError(f"{family} runs with strides {dense.stride()} give another result")
    return {
        f"{family} encode": lambda: encode(dense, capacity=entries, check=False),
        f"{family} decode": lambda: rle.decode(encoded, out=dense, check=False),
    }


def _time_cell(family: str, x: Tensor) -> Iterator[tuple[str, float]]:
    crop = x.new_zeros(len(x) // 1024, 1027)[:, 3:].copy_(x.view(-1, 1024))
    for dense in (x, crop):
        for name, call in _operations(family, dense).items():
            ms = median_ms(call, x.device, rounds=5 if len(x) > 2**22 else 25)
            yield "crops" if dense is crop else name, ms


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("out", type=Path, help="the JSON file to write")
    options.add_argument("--library", help="a build that replaces the package's own")
    options.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU")
    chosen = options.parse_args()
    if chosen.library:
        ctypes.CDLL(chosen.library)  # The CUDA library that loads last has the kernels.
    device = "cpu" if chosen.rehearse else "cuda"
    largest = 16 if chosen.rehearse else fitting_log2_size(torch.cuda.mem_get_info()[0])

    rows = []
    for size in (size for size in LOG2_SIZES if size <= largest):
        for family in ("value", "sparse"):
            for cell, x in cells(family, 2**size, device):
                for name, ms in _time_cell(family, x):
                    rows.append({"size": size, "cell": cell, "operation": name, "ms": ms})
    chosen.out.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
