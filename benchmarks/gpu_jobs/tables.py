"""The tables of the jobs. They are saved after each job, so a deadline loses none that ended."""

from typing import Any

from ..measure import Report, geometric_mean, markdown
from .job import Job, Shape
from .timing import Result

Row = dict[str, Any]


def _label(shape: Shape) -> str:
    if len(shape) == 1 and shape[0].bit_count() == 1:
        return f"2^{shape[0].bit_length() - 1}"
    return " x ".join(map(str, shape))


class Tables:
    def __init__(self, report: Report, where: str, bandwidth: float) -> None:
        self._report, self._bandwidth = report, bandwidth
        self._rows: dict[str, list[Row]] = {}
        self._forms: list[Row] = []
        self.failures: list[Row] = []
        report.table("device", [{"name": where, "copy, GB/s": bandwidth / 1e9}])

    def add(self, sizes: str, job: Job, shape: Shape, result: Result) -> None:
        """`sizes` names the table that the job belongs in."""
        case = {"job": job.name, "shape": _label(shape)}
        self._forms += [{**case, "way": way, "µs": s * 1e6} for way, s in result.seconds.items()]
        self.failures += [{**case, "in": way, "error": e} for way, e in result.errors.items()]
        peers = dict(result.seconds)
        ours = peers.pop("rle", None)
        if ours is not None and peers:
            fastest = min(peers, key=peers.__getitem__)
            row = {
                "rle µs": ours * 1e6,
                "torch µs": peers[fastest] * 1e6,
                "speed-up": peers[fastest] / ours,
                "% of copy": 100 * result.least_bytes / self._bandwidth / ours,
                "torch's fastest": fastest,
                "stand-in": job.has_stand_in,
            }
            self._rows.setdefault(sizes, []).append(case | row)
        for title, rows in {**self._tables(), "every way": self._forms}.items():
            if rows:
                self._report.save(title, rows)

    def print(self) -> None:
        for title, rows in self._tables().items():
            if rows:
                print(f"\n{title}\n\n{markdown(rows)}", flush=True)

    def _tables(self) -> dict[str, list[Row]]:
        return {
            **{f"{sizes} sizes": rows for sizes, rows in self._rows.items()},
            "geometric means": self._means(),
            "failures": self.failures,
        }

    def _means(self) -> list[Row]:
        means = []
        for sizes, rows in self._rows.items():
            groups = {
                "all": rows,
                "counterparts": [row for row in rows if not row["stand-in"]],
                "stand-ins": [row for row in rows if row["stand-in"]],
            }
            means += [
                {"sizes": sizes, "peers": name, **_mean(group)}
                for name, group in groups.items()
                if group
            ]
        return means


def _mean(rows: list[Row]) -> Row:
    lowest = min(rows, key=lambda row: row["speed-up"])
    columns = ("rle µs", "speed-up", "% of copy")
    return {
        "jobs": len(rows),
        **{column: geometric_mean(row[column] for row in rows) for column in columns},
        "lowest speed-up": lowest["speed-up"],
        "in": f"{lowest['job']}, {lowest['shape']}",
    }
