"""Batches and small calls, where the cost of a call itself shows."""

import torch

import rle

from . import data
from .measure import Report, parser, race


def main() -> None:
    options = parser(__doc__).parse_args()
    report = Report("calls", options)

    rows = []
    for mean_run in (4, 64):
        x = data.with_runs(4096 * 1024, torch.int32, mean_run).view(4096, 1024)
        batch, items = rle.encode_batch(x), list(x)
        looped = [row.unique_consecutive(return_counts=True) for row in items]
        assert torch.equal(batch.values, torch.cat([values for values, _ in looped]))
        assert torch.equal(batch.lengths, torch.cat([lengths for _, lengths in looped]))
        times = race(
            {
                "batch": lambda x=x: rle.encode_batch(x),
                "list": lambda items=items: rle.encode_batch(items),
                "flat": lambda x=x: rle.encode(x),
                "loop": lambda items=items: [
                    row.unique_consecutive(return_counts=True) for row in items
                ],
            },
            options.rounds,
        )
        rows += [
            {
                "mean run": mean_run,
                "given as": given,
                "rle ms": times[name] * 1e3,
                "speed-up over a loop": times["loop"] / times[name],
                "over one flat tensor": times[name] / times["flat"],
                "µs more an item": (times[name] - times["flat"]) / len(items) * 1e6,
            }
            for name, given in (("batch", "tensor"), ("list", "list"))
        ]
    report.table("4,096 rows of 1,024 int32, beside a loop of unique_consecutive", rows)

    x = data.with_runs(64, torch.int32, 4)
    assert torch.equal(rle.encode(x).lengths, x.unique_consecutive(return_counts=True)[1])
    times = race(
        {
            "rle.encode": lambda: rle.encode(x),
            "torch.ops.rle.encode": lambda: torch.ops.rle.encode(x),
            "torch.unique_consecutive": lambda: torch.unique_consecutive(x, return_counts=True),
        },
        10 * options.rounds,
    )
    peer = times["torch.unique_consecutive"]
    report.table(
        "64 elements",
        [{"call": name, "µs": t * 1e6, "over the peer": t / peer} for name, t in times.items()],
    )


if __name__ == "__main__":
    main()
