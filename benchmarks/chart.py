"""The chart of the CPU benchmark."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

_TICKS = (0.5, 1, 2, 4, 8, 16, 32)


def draw(tables: dict[str, list[dict[str, Any]]], path: Path) -> None:
    """A panel for each operation, with a line for each element width."""
    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, len(tables), sharey=True)
    for panel, (name, rows) in zip(panels, tables.items(), strict=True):
        lines: dict[str, dict[str, float]] = {}
        for row in rows:
            width, case = row["cell"].split(", ")
            lines.setdefault(width, {})[case.removeprefix("run ")] = row["speed-up"]
        for (width, points), marker in zip(lines.items(), "os^D", strict=True):
            panel.plot(list(points), list(points.values()), marker=marker, label=width)
        panel.axhline(1, color="black", linewidth=1)
        panel.set_title(name.capitalize())
        panel.set_xlabel("mean run length" if name.startswith("value") else "density")
        panel.set_yscale("log")
        panel.set_yticks(_TICKS, [f"{tick:g}x" for tick in _TICKS])
        panel.yaxis.set_minor_locator(NullLocator())
        panel.grid(axis="y", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("speed-up over the fastest\nof torch and NumPy")
    panels[-1].legend(title="element", frameon=False, ncols=2)
    figure.savefig(path, dpi=110)
