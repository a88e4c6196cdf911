"""Encoding and decoding on the CPU, beside the fastest of torch and NumPy, and the memory floor."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from . import data
from .measure import Report, geometric_mean, parser
from .peers import sparse_contests, value_contests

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


def _summary(name: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "operation": name,
        "speed-up": geometric_mean(row["speed-up"] for row in rows),
        "lowest": min(row["speed-up"] for row in rows),
        "over floor": geometric_mean(row["over floor"] for row in rows),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--log2-size", type=int, default=24)
    chosen = options.parse_args()
    report = Report("runs", chosen)

    synthetic, real = {}, []
    for family, contests in FAMILIES.items():
        tables: dict[str, list[dict[str, Any]]] = {f"{family} encode": [], f"{family} decode": []}
        for cell, x in cells(family, 2**chosen.log2_size):
            for rows, contest in zip(tables.values(), contests(x), strict=True):
                rows.append({"cell": cell, **contest.run(chosen.rounds)})
        for name, rows in tables.items():
            report.table(name, rows)
        synthetic |= tables
        for cell, x in real_cells(family).items():
            for name, contest in zip(tables, contests(x), strict=True):
                real.append({"cell": f"{cell}, {name}", **contest.run(chosen.rounds)})
    report.table("real data", real)
    summary = [_summary(name, rows) for name, rows in synthetic.items()]
    report.table("geometric means of the synthetic cells", summary)

    from .chart import draw  # The GPU benchmark shares the cells, and does without Matplotlib.

    draw(synthetic, chosen.out / "runs.png")


if __name__ == "__main__":
    main()
