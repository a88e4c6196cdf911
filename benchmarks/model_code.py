"""Jobs of training code beside plain torch, NumPy and pyarrow, and computing without decoding."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn import functional

import rle

from . import data
from .measure import PAGES, Call, Report, fill_heap, parser, race, with_pages

# "rle" comes first, and then the call that people usually reach for. All give the same tensors.
Contest = dict[str, Call]


def top_percent(size: int) -> Contest:
    x, k = torch.randn(size), size // 100

    def with_torch() -> Tensor:
        return x[x.abs().topk(k, sorted=False).indices.sort().values]

    def with_numpy() -> Tensor:
        array = x.numpy()
        return torch.from_numpy(array[np.sort(np.argpartition(np.abs(array), -k)[-k:])])

    return {
        "rle": lambda: rle.encode_sparse(x, topk=k).values,
        "topk": with_torch,
        "argpartition": with_numpy,
    }


def runs_of_rows(rows: int) -> Contest:
    x = data.with_runs(rows, torch.int32, 16)[:, None] * torch.arange(8, dtype=torch.int32)

    def compared() -> tuple[Tensor, Tensor]:
        changes = (x[1:] != x[:-1]).any(1)
        starts = functional.pad(changes, (1, 0), value=True).nonzero()[:, 0]
        return x.index_select(0, starts), starts.diff(append=torch.tensor([rows]))

    return {
        "rle": lambda: [*rle.encode(x, dim=0)],
        "unique_consecutive": lambda: x.unique_consecutive(return_counts=True, dim=0),
        "compare, nonzero": compared,
    }


def length_regulation(phonemes: int) -> Contest:
    x, durations = torch.randn(phonemes, 256, requires_grad=True), torch.randint(12, (phonemes,))
    grad = torch.randn(int(durations.sum()), 256)

    def both_ways(repeat: Call) -> Call:
        return lambda: ((y := repeat()).detach(), *torch.autograd.grad(y, x, grad))

    return {
        "rle": both_ways(lambda: rle.decode(x, durations, dim=0)),
        "repeat_interleave": both_ways(lambda: x.repeat_interleave(durations, 0)),
        "embedding": both_ways(lambda: functional.embedding(torch.repeat_interleave(durations), x)),
    }


def ctc_collapse(items: int) -> Contest:
    run_of = data.with_runs(items * 1000, torch.int64, 3)
    labels = torch.randint(1, 32, run_of.shape) * (torch.arange(len(run_of)) % 2)  # 0 is the blank.
    x, lengths = labels[run_of].view(items, 1000), torch.randint(500, 1001, (items,))

    def with_rle() -> tuple[Tensor, Tensor]:
        batch = rle.encode_batch(x, lengths=lengths)
        kept = batch.select(batch.values != 0)
        return kept.values, kept.offsets[1:]

    def masked(x: Any, lengths: Any, frames: Any) -> tuple[Any, Any]:
        keep = (x != 0) & (frames < lengths[:, None])
        keep[:, 1:] &= x[:, 1:] != x[:, :-1]
        return x[keep], keep.sum(1).cumsum(0)

    parts = x, lengths, torch.arange(1000)
    return {
        "rle": with_rle,
        "torch masks": lambda: masked(*parts),
        "NumPy masks": lambda: tuple(map(torch.from_numpy, masked(*map(Tensor.numpy, parts)))),
    }


def position_ids(items: int) -> Contest:
    ids = data.with_runs(items * 4096, torch.int64, 500).view(items, 4096)
    places, flat_places = torch.arange(4096), torch.arange(ids.numel())

    def is_start() -> Tensor:
        return functional.pad(ids[:, 1:] != ids[:, :-1], (1, 0), value=True)

    def repeated() -> Tensor:
        starts = is_start().flatten().nonzero()[:, 0]
        lengths = starts.diff(append=torch.tensor([ids.numel()]))
        return (flat_places - starts.repeat_interleave(lengths)).view(ids.shape)

    return {
        "rle": lambda: rle.encode_batch(ids).positions(),
        "cummax": lambda: places - (places * is_start()).cummax(1).values,
        "repeat_interleave": repeated,
    }


def segment_mean(rows: int, rest: tuple[int, ...] = (256,)) -> Contest:
    y, runs = torch.randn(rows, *rest), rle.encode(data.with_runs(rows, torch.int32, 20))
    table, places, starts = y.view(rows, -1), torch.arange(rows), runs.starts
    return {
        "rle": lambda: rle.reduce(y, runs, "mean"),
        "segment_reduce": lambda: torch.segment_reduce(y, "mean", lengths=runs.lengths),
        "embedding_bag": lambda: functional.embedding_bag(places, table, starts).view(-1, *rest),
    }


def arrow_encode(size: int) -> Contest:
    x = data.with_runs(size, torch.int32, 16)
    array = pa.array(x.numpy())
    return {"rle": lambda: rle.encode(x).values, "pyarrow": lambda: pc.run_end_encode(array).values}


def arrow_decode(size: int) -> Contest:
    runs = rle.encode(data.with_runs(size, torch.int32, 16))
    array = runs.to_arrow()
    return {"rle": lambda: rle.decode(runs), "pyarrow": lambda: pc.run_end_decode(array)}


JOBS: dict[str, tuple[Callable[[int], Contest], tuple[int, ...]]] = {
    "top 1% of n floats": (top_percent, (40_000, 4_000_000)),
    "runs of the rows of (n, 8)": (runs_of_rows, (10**4, 10**6)),
    "length regulation of (n, 256)": (length_regulation, (100, 10_000)),
    "CTC collapse of (n, 1000)": (ctc_collapse, (64, 1024)),
    "position ids of (n, 4096)": (position_ids, (8, 256)),
    "segment mean of (n, 256)": (segment_mean, (1000, 100_000)),
    "segment mean of n floats": (functools.partial(segment_mean, rest=()), (10**4, 4_000_000)),
    "encode of n int32": (arrow_encode, (2**16, 2**24)),
    "decode of n int32": (arrow_decode, (2**16, 2**24)),
}


def _arrays(result: Any) -> list[Any]:
    return [
        np.asarray(part) for part in (result if isinstance(result, (list, tuple)) else [result])
    ]


def _job_rows(threads: int, rounds: int) -> list[dict[str, Any]]:
    torch.set_num_threads(threads)
    pa.set_memory_pool(pa.system_memory_pool())  # So that it meets the same pages as the others.
    rows = []
    for job, (make, sizes) in JOBS.items():
        for size in sizes:
            torch.manual_seed(0)
            calls = make(size)
            wanted = _arrays(calls["rle"]())
            for call in calls.values():
                for found, own in zip(_arrays(call()), wanted, strict=True):
                    np.testing.assert_allclose(found, own, atol=1e-4)
            fill_heap()
            times = race(calls, rounds)
            own, usual = times.pop("rle"), next(iter(times))
            fastest = min(times, key=times.__getitem__)
            rows.append(
                {
                    "job": job,
                    "n": size,
                    "rle µs": own * 1e6,
                    "usual peer": usual,
                    "over it": times[usual] / own,
                    "fastest peer": fastest,
                    "speed-up": times[fastest] / own,
                }
            )
    return rows


def _without_decoding(count: int, stretch: int) -> Contest:
    """The same `count` runs, each `stretch` times as long."""
    torch.manual_seed(0)
    lengths = torch.randint(1, 4, (count,)) * stretch
    size = int(lengths.sum())
    a = rle.Runs(torch.randn(count), lengths, [size])
    b = rle.Runs(torch.randn(count), lengths.flip(0), [size])
    index = torch.randint(size // stretch, (count,)) * stretch
    return {
        "apply": lambda: rle.apply(torch.add, a, b),
        "narrow": lambda: rle.narrow(a, size // 4, size // 2),
        "take": lambda: rle.take(a, index),
        "cat": lambda: rle.cat([a, b]),
    }


def _scaling_rows(rounds: int) -> list[dict[str, Any]]:
    rows = []
    for count in (1000, 100_000):
        short, long = _without_decoding(count, 1), _without_decoding(count, 1000)
        for name in short:
            times = race({"short": short[name], "long": long[name]}, rounds)
            ratio = times["long"] / times["short"]
            row = {"call": name, "runs": count, "µs": times["short"] * 1e6}
            rows.append({**row, "with 1000 times the elements": ratio})
    return rows


def main() -> None:
    chosen = parser(__doc__).parse_args()
    report = Report("model_code", chosen)
    for pages in PAGES:
        rows = with_pages(pages, _job_rows, chosen.threads, chosen.rounds)
        report.table(f"jobs, {pages} pages", rows)
    report.table("computing without decoding", _scaling_rows(chosen.rounds))


if __name__ == "__main__":
    main()
