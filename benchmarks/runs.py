"""Encoding and decoding on the CPU, beside the fastest of torch and NumPy, and the memory floor."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import data
from .measure import PAGES, Report, geometric_mean, parser, with_pages
from .peers import sparse_contests, value_contests

Rows = list[dict[str, Any]]
FAMILIES = {"value": value_contests, "sparse": sparse_contests}


def cells(family: str, size: int, device: str = "cpu") -> Iterator[tuple[str, Tensor]]:
    for dtype in data.DTYPES:
        if family == "value":
            for run in data.MEAN_RUNS:
                yield f"{dtype.itemsize} B, run {run}", data.with_runs(size, dtype, run, device)
        else:
            for density in data.DENSITIES:
                x = data.with_density(size, dtype, density, device)
                yield f"{dtype.itemsize} B, {density * 100:g}%", x


def real_cells(family: str) -> dict[str, Tensor]:
    if family == "value":
        return {"label images": data.label_images()}
    return {"activations": data.training().activations, "gradient": data.training().gradient}


def _summary(rows: Rows) -> dict[str, float]:
    return {
        "speed-up": geometric_mean(row["speed-up"] for row in rows),
        "lowest": min(row["speed-up"] for row in rows),
        "over floor": geometric_mean(row["over floor"] for row in rows),
        "most over floor": max(row["over floor"] for row in rows),
    }


def _tables(log2_size: int | None, threads: int, rounds: int) -> dict[str, Rows]:
    """A table for each operation: of synthetic cells, or without a size of real data."""
    torch.set_num_threads(threads)
    tables: dict[str, Rows] = {}
    for family, contests in FAMILIES.items():
        inputs = real_cells(family).items() if log2_size is None else cells(family, 2**log2_size)
        for cell, x in inputs:
            for step, contest in zip(("encode", "decode"), contests(x), strict=True):
                row = {"cell": cell, **contest.run(rounds)}
                tables.setdefault(f"{family} {step}", []).append(row)
    return tables


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--log2-sizes", type=int, nargs="+", default=[24, 20, 16, 12])
    options.add_argument("--pages", choices=PAGES, nargs="+", default=list(PAGES))
    chosen = options.parse_args()
    report = Report("runs", chosen)

    summary, charted = [], {}
    for pages, log2_size in itertools.product(chosen.pages, chosen.log2_sizes):
        tables = with_pages(pages, _tables, log2_size, chosen.threads, chosen.rounds)
        charted = charted or tables
        for name, rows in tables.items():
            report.table(f"{name}, 2^{log2_size} elements, {pages} pages", rows)
            summary.append(
                {"pages": pages, "size": f"2^{log2_size}", "operation": name, **_summary(rows)}
            )
    real = with_pages(chosen.pages[0], _tables, None, chosen.threads, chosen.rounds)
    report.table(
        f"real data, {chosen.pages[0]} pages",
        [row | {"cell": f"{row['cell']}, {name}"} for name, rows in real.items() for row in rows],
    )
    report.table("geometric means and extremes of the synthetic cells", summary)

    from .chart import draw  # The GPU benchmark shares the cells, and does without Matplotlib.

    draw(charted, chosen.out / "runs.png")


if __name__ == "__main__":
    main()
