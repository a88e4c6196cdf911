"""Permuted inputs beside `.contiguous()` first, and the peak memory of strided calls."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rle

from . import data
from .measure import Report, parser, peak_extra_bytes, race


def permuted(x: Tensor) -> Iterator[tuple[str, Tensor]]:
    """The same 2^24 elements, in the same logical order."""
    yield "transposed 4096 x 4096", x.view(4096, 4096).t().contiguous().t()
    for shape in ((64, 64, 64, 64), (16, 4, 512, 512)):
        view = x.view(shape).contiguous(memory_format=torch.channels_last)
        yield f"channels-last {shape}", view


def speed_rows(rounds: int) -> Iterator[dict[str, Any]]:
    for dtype in (torch.uint8, torch.int32):
        for mean_run in (4, 4096):
            x = data.with_runs(2**24, dtype, mean_run)
            for name, view in permuted(x):
                assert all(map(torch.equal, rle.encode(view), rle.encode(x)))
                calls = {
                    "in place": partial(rle.encode, view),
                    "copied": lambda view=view: rle.encode(view.contiguous()),
                }
                times = race(calls, rounds)
                yield {
                    "layout": name,
                    "cell": f"{dtype.itemsize} B, run {mean_run}",
                    "in place ms": times["in place"] * 1e3,
                    "copy first ms": times["copied"] * 1e3,
                    "speed-up": times["copied"] / times["in place"],
                }


def memory_rows() -> Iterator[dict[str, Any]]:
    size = 2**26
    allowed = size / 4 + 8 * 2**20
    # Run 32 is where scratch is largest: tiles are only just sparse enough to keep their values.
    for mean_run in (2, 32, 4096):
        x = data.with_runs(size, torch.int32, mean_run).view(8192, 8192)
        runs = rle.encode(x)
        for name, view in (("contiguous", x), ("transposed", x.t().contiguous().t())):
            encoding = peak_extra_bytes(partial(rle.encode, view)) - runs.nbytes
            decoding = peak_extra_bytes(partial(rle.decode, runs, out=view))
            yield {
                "layout": name,
                "mean run": mean_run,
                "encode MiB": encoding / 2**20,
                "decode MiB": decoding / 2**20,
                "allowed MiB": allowed / 2**20,
            }


def main() -> None:
    options = parser(__doc__).parse_args()
    report = Report("layouts", options)
    report.table("value encode of permuted inputs", list(speed_rows(options.rounds)))
    report.table("peak memory beyond the outputs, 2^26 int32", list(memory_rows()))


if __name__ == "__main__":
    main()
