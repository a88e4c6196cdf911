"""The CPU benchmark's cells on a GPU, beside torch, CUB, Thrust and a device-to-device copy.

"rle" is the ordinary call: it allocates exact outputs and waits for the device once. "no wait" is
the call with check=False, which for encoding has the exact capacity. Every result is checked.
A peer that can do the job in several forms counts with its fastest in each cell.
"""

import argparse
import math
import statistics
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

import rle

from . import gpu_torch
from .gpu_peers import NativePeer, decoder, encoder
from .gpu_torch import Forms
from .measure import Call, Report, geometric_mean, parser
from .runs import cells

Row = dict[str, Any]

LOG2_SIZES = range(14, 31)
DEFAULT_LOG2_SIZE = 28
# The most that a cell needs, which is with 8-byte elements and no runs, and a margin.
BYTES_PER_ELEMENT = 80


class Contest(NamedTuple):
    name: str
    encoded: Any
    wanted: tuple[Tensor, ...]  # From each peer.
    ours: dict[str, Call]
    peers: Forms  # Each form under the name of its peer.


def _as_torch(forms: Forms) -> Forms:
    return (("torch", call) for _, call in forms)


def value_contests(x: Tensor) -> Iterator[Contest]:
    runs = rle.encode(x)
    values, lengths = runs

    def encoders() -> Forms:
        yield from _as_torch(gpu_torch.value_encoders(x))
        yield "CUB", encoder("cub encode", x)
        yield "Thrust", encoder("thrust encode", x)

    def decoders() -> Forms:
        yield from _as_torch(gpu_torch.value_decoders(x, values, lengths))
        for name in ("thrust search", "thrust spread"):
            yield "Thrust", decoder(name, x, values, lengths)

    ours: dict[str, Call] = {
        "rle": lambda: rle.encode(x),
        "no wait": lambda: rle.encode(x, len(values), check=False),
    }
    yield Contest("value encode", runs, (values, lengths), ours, encoders())
    yield Contest("value decode", runs, (x,), _our_decoders(runs), decoders())


def sparse_contests(x: Tensor) -> Iterator[Contest]:
    sparse = rle.encode_sparse(x)
    values, indices = sparse.values, sparse.indices

    def encoders() -> Forms:
        yield from _as_torch(gpu_torch.sparse_encoders(x, len(values)))
        yield "CUB", encoder("cub select", x)
        yield "Thrust", encoder("thrust select", x)

    def decoders() -> Forms:
        yield from _as_torch(gpu_torch.sparse_decoders(x, values, indices))
        yield "Thrust", decoder("thrust scatter", x, values, indices.int())

    ours: dict[str, Call] = {
        "rle": lambda: rle.encode_sparse(x),
        "no wait": lambda: rle.encode_sparse(x, capacity=len(values), check=False),
    }
    yield Contest("sparse encode", sparse, (values, indices), ours, encoders())
    yield Contest("sparse decode", sparse, (x,), _our_decoders(sparse), decoders())


def _our_decoders(encoded: Any) -> dict[str, Call]:
    return {"rle": lambda: rle.decode(encoded), "no wait": lambda: rle.decode(encoded, check=False)}


def _check(contest: Contest, name: str, call: Call) -> None:
    decodes = len(contest.wanted) == 1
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


def median_ms(call: Call, device: torch.device, rounds: int) -> float:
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
    times: dict[str, float] = {}
    for name, call in chain(contest.ours.items(), contest.peers):
        _check(contest, name, call)
        times[name] = min(times.get(name, math.inf), median_ms(call, x.device, rounds))
        del call  # Before the next is made.
    peers = [name for name in times if name not in contest.ours]
    times["copy"] = median_ms(partial(torch.empty_like(x).copy_, x), x.device, rounds)
    # Counting the input read once and the outputs written once.
    at_copy_speed = times["copy"] * (x.nbytes + contest.encoded.nbytes) / (2 * x.nbytes)
    return {
        **{f"{name} ms": ms for name, ms in times.items()},
        **{f"{name}, % of copy": 100 * at_copy_speed / times[name] for name in contest.ours},
        **{f"over {name}": times[name] / times["rle"] for name in peers},
    }


def _summary(name: str, rows: list[Row]) -> Row:
    def mean(column: str) -> float | str:
        return geometric_mean(row[column] for row in rows) if column in rows[0] else ""

    return {
        "operation": name,
        "% of copy": mean("rle, % of copy"),
        "lowest": min(row["rle, % of copy"] for row in rows),
        "no wait": mean("no wait, % of copy"),
        **{f"over {peer}": mean(f"over {peer}") for peer in ("torch", "CUB", "Thrust")},
    }


def fitting_log2_size(free_bytes: int) -> int:
    fits = (free_bytes // BYTES_PER_ELEMENT).bit_length() - 1
    return max(LOG2_SIZES[0], min(fits, DEFAULT_LOG2_SIZE))


def gpu_parser(description: str | None) -> argparse.ArgumentParser:
    options = parser(description)
    options.add_argument(
        "--log2-size",
        type=int,
        choices=LOG2_SIZES,
        metavar="N",
        help=f"2^N elements; by default {DEFAULT_LOG2_SIZE}, or what fits the GPU's free memory",
    )
    options.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU")
    return options


def parse(options: argparse.ArgumentParser) -> tuple[argparse.Namespace, str]:
    """Returns the chosen options, and the device to run on."""
    chosen = options.parse_args()
    if not chosen.rehearse and not torch.cuda.is_available():
        options.error("torch sees no GPU; --rehearse runs the same steps on the CPU")
    return chosen, "cpu" if chosen.rehearse else "cuda"


def main() -> None:
    chosen, device = parse(gpu_parser(__doc__))
    where = "a rehearsal with no GPU or CUB" if chosen.rehearse else torch.cuda.get_device_name()
    log2_size = chosen.log2_size or (
        LOG2_SIZES[0] if chosen.rehearse else fitting_log2_size(torch.cuda.mem_get_info()[0])
    )
    report = Report("gpu", chosen)

    tables: dict[str, list[Row]] = {}
    for family, contests in (("value", value_contests), ("sparse", sparse_contests)):
        for cell, x in cells(family, 2**log2_size, device):
            rows = {contest.name: _race(contest, x, chosen.rounds) for contest in contests(x)}
            for name, row in rows.items():
                tables.setdefault(name, []).append({"cell": cell, **row})
            torch.cuda.empty_cache()  # The next cell's blocks have other sizes.
        for name in (f"{family} encode", f"{family} decode"):
            report.table(f"{name}, 2^{log2_size} elements ({where})", tables[name])
    summary = [_summary(name, rows) for name, rows in tables.items()]
    report.table(f"geometric means, 2^{log2_size} elements ({where})", summary)


if __name__ == "__main__":
    main()
