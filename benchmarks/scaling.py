"""How the time per element changes with ten times the size, and with the instruction set."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rle
from rle import _native

from . import data
from .measure import Call, Report, floor_calls, geometric_mean, parser, race
from .runs import FAMILIES, cells

ENCODERS = {"value": rle.encode, "sparse": rle.encode_sparse}


def seconds_and_floors(family: str, x: Tensor, rounds: int) -> Iterator[tuple[float, float]]:
    """Per element, for encoding and then for decoding."""
    encoded = ENCODERS[family](x)
    assert torch.equal(rle.decode(encoded), x)
    for call, floors in (
        (partial(ENCODERS[family], x), floor_calls([x], encoded)),
        (partial(rle.decode, encoded), floor_calls(encoded, [x])),
    ):
        times = race({"rle": call, **floors}, rounds)
        yield times.pop("rle") / len(x), min(times.values()) / len(x)


def size_rows(rounds: int) -> Iterator[dict[str, Any]]:
    for family, cell, make in (
        ("value", "run 4", partial(data.with_runs, dtype=torch.int32, mean_run=4)),
        ("value", "run 4096", partial(data.with_runs, dtype=torch.int32, mean_run=4096)),
        ("sparse", "1%", partial(data.with_density, dtype=torch.int32, density=0.01)),
    ):
        small, large = (list(seconds_and_floors(family, make(n * 2**24), rounds)) for n in (1, 10))
        for step, before, after in zip(("encode", "decode"), small, large, strict=True):
            yield {
                "cell": f"{family} {step}, {cell}",
                "rle grows by": after[0] / before[0],
                "floor grows by": after[1] / before[1],
            }


def instruction_sets() -> list[str]:
    found = []
    for name in ("portable", "avx2", "avx512", "neon"):
        with contextlib.suppress(ValueError):
            _native.use_instruction_set(name)
            found.append(name)
    return found


def forced(name: str, call: Call) -> Any:
    _native.use_instruction_set(name)
    return call()


def instruction_set_rows(rounds: int) -> Iterator[dict[str, Any]]:
    names = instruction_sets()
    for family, contests in FAMILIES.items():
        ratios: dict[str, list[dict[str, float]]] = {"encode": [], "decode": []}
        for _, x in cells(family, 2**24):
            for found, contest in zip(ratios.values(), contests(x), strict=True):
                peers = {name: c for name, c in contest.peers.items() if name.startswith("torch")}
                times = race({n: partial(forced, n, contest.ours) for n in names} | peers, rounds)
                peer = min(times[name] for name in peers)
                found.append({name: peer / times[name] for name in names})
        for step, found in ratios.items():
            means = {name: geometric_mean(cell[name] for cell in found) for name in names}
            lowest = min(cell["portable"] for cell in found)
            yield {"operation": f"{family} {step}", **means, "portable, lowest": lowest}


def main() -> None:
    options = parser(__doc__).parse_args()
    report = Report("scaling", options)
    report.table("time per int32 from 2^24 to 10 x 2^24 elements", list(size_rows(options.rounds)))
    report.table(
        "speed-up over torch by instruction set, geometric means",
        list(instruction_set_rows(options.rounds)),
    )


if __name__ == "__main__":
    main()
