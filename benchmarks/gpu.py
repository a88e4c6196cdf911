"""The CPU benchmark's cells on a GPU, beside torch, CUB, Thrust and a device-to-device copy.

"rle" is the ordinary call: it allocates exact outputs and waits for the device once. "no wait" is
the call with check=False, which for encoding has the exact capacity. Every result is checked.
"""

import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

import rle

from .gpu_peers import NativePeer, decoder, encoder
from .measure import Call, Report, geometric_mean, parser
from .runs import cells

Row = dict[str, Any]


class Contest(NamedTuple):
    name: str
    encoded: Any
    wanted: tuple[Tensor, ...]  # From each peer.
    ours: dict[str, Call]
    peers: dict[str, Call]


def value_contests(x: Tensor) -> Iterator[Contest]:
    runs = rle.encode(x)
    values, lengths = runs.values, runs.lengths.long()
    ours: dict[str, Call] = {
        "rle": lambda: rle.encode(x),
        "no wait": lambda: rle.encode(x, len(values), check=False),
    }
    encoders: dict[str, Call] = {
        "torch": lambda: x.unique_consecutive(return_counts=True),
        "CUB": encoder("cub encode", x),
        "Thrust": encoder("thrust encode", x),
    }
    yield Contest("value encode", runs, (values, lengths), ours, encoders)
    decoders: dict[str, Call] = {
        "torch": lambda: values.repeat_interleave(lengths, output_size=len(x)),
        "Thrust": decoder("thrust decode", x, values, lengths),
    }
    yield Contest("value decode", runs, (x,), _our_decoders(runs), decoders)


def sparse_contests(x: Tensor) -> Iterator[Contest]:
    sparse = rle.encode_sparse(x)
    values, indices = sparse.values, sparse.indices

    def with_torch() -> Any:
        found = x.nonzero().flatten()
        return x[found], found

    ours: dict[str, Call] = {
        "rle": lambda: rle.encode_sparse(x),
        "no wait": lambda: rle.encode_sparse(x, capacity=len(values), check=False),
    }
    encoders: dict[str, Call] = {
        "torch": with_torch,
        "CUB": encoder("cub select", x),
        "Thrust": encoder("thrust select", x),
    }
    yield Contest("sparse encode", sparse, (values, indices), ours, encoders)
    decoders: dict[str, Call] = {
        "torch": lambda: torch.zeros_like(x).index_copy_(0, indices, values),
        "Thrust": decoder("thrust scatter", x, values, indices),
    }
    yield Contest("sparse decode", sparse, (x,), _our_decoders(sparse), decoders)


def _our_decoders(encoded: Any) -> dict[str, Call]:
    return {"rle": lambda: rle.decode(encoded), "no wait": lambda: rle.decode(encoded, check=False)}


def _check(contest: Contest) -> None:
    decodes = len(contest.wanted) == 1
    for name, call in (contest.ours | contest.peers).items():
        if isinstance(call, NativePeer):
            call = call.decoded if decodes else call.encoded
        found = (call(),) if decodes else call()
        wanted = contest.encoded if name in contest.ours and not decodes else contest.wanted
        if not all(torch.equal(a.to(b.dtype), b) for a, b in zip(found, wanted, strict=True)):
            raise AssertionError(f"{contest.name}: {name} gives another result")


class _HostEvent:
    """Stands in for torch.cuda.Event in a rehearsal."""

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: "_HostEvent") -> float:
        return (end.seconds - self.seconds) * 1e3


def _median_ms(call: Call, device: torch.device, rounds: int) -> float:
    def event() -> Any:
        return torch.cuda.Event(enable_timing=True) if device.type == "cuda" else _HostEvent()

    call()
    spans = [(event(), event()) for _ in range(rounds)]
    for start, end in spans:
        start.record()
        call()
        end.record()
    torch.get_device_module(device).synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in spans))


def _race(contest: Contest, x: Tensor, rounds: int) -> Row:
    _check(contest)
    copy = torch.empty_like(x)
    calls = {**contest.ours, **contest.peers, "copy": lambda: copy.copy_(x)}
    times = {name: _median_ms(call, x.device, rounds) for name, call in calls.items()}
    # Counting the input read once and the outputs written once.
    at_copy_speed = times["copy"] * (x.nbytes + contest.encoded.nbytes) / (2 * x.nbytes)
    return {
        **{f"{name} ms": ms for name, ms in times.items()},
        **{f"{name}, % of copy": 100 * at_copy_speed / times[name] for name in contest.ours},
        **{f"over {name}": times[name] / times["rle"] for name in contest.peers},
    }


def _targets(tables: dict[str, list[Row]]) -> list[Row]:
    """The goals for an H100. A share of copy bandwidth is that of the worst cell."""

    def column(table: str, name: str, widths: str = "1248", ending: str = "") -> list[float]:
        rows = (row for row in tables[table] if row["cell"][0] in widths)
        return [row[name] for row in rows if row["cell"].endswith(ending)]

    goals = []
    for table in tables:
        ending = " run 4096" if table.startswith("value") else " 0.1%"
        for widths, goal in (("12", 70), ("48", 80)):
            share = min(column(table, "rle, % of copy", widths, ending))
            goals.append((f"{table},{ending}, {' and '.join(widths)} B: % of copy", share, goal))
    ratios = [
        ("value encode: over CUB", column("value encode", "over CUB"), 1.5),
        ("value encode, 1 B: over CUB", column("value encode", "over CUB", "1"), 3),
        ("value decode: over repeat_interleave", column("value decode", "over torch"), 5),
    ]
    return [
        {"target": name, "found": found, "goal": goal, "met": "yes" if found >= goal else "no"}
        for name, found, goal in [*goals, *((n, geometric_mean(r), g) for n, r, g in ratios)]
    ]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--log2-size", type=int, default=28, choices=range(14, 31), metavar="N")
    options.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU")
    chosen = options.parse_args()
    if not chosen.rehearse and not torch.cuda.is_available():
        options.error("torch sees no GPU; --rehearse runs the same steps on the CPU")
    device = "cpu" if chosen.rehearse else "cuda"
    where = "a rehearsal with no GPU or CUB" if chosen.rehearse else torch.cuda.get_device_name()
    report = Report("gpu", chosen)

    tables: dict[str, list[Row]] = {}
    for family, contests in (("value", value_contests), ("sparse", sparse_contests)):
        for cell, x in cells(family, 2**chosen.log2_size, device):
            for contest in contests(x):
                row = {"cell": cell, **_race(contest, x, chosen.rounds)}
                tables.setdefault(contest.name, []).append(row)
        for name in (f"{family} encode", f"{family} decode"):
            report.table(f"{name}, 2^{chosen.log2_size} elements ({where})", tables[name])
    report.table(f"targets ({where})", _targets(tables))


if __name__ == "__main__":
    main()
