"""Jobs of hundreds to thousands of elements, where the call itself is most of the cost.

Every contender starts and ends with tensors, so NumPy pays for its conversions. Pages are reused,
as they are in a loop over small tensors.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import rle

from . import data
from .measure import Report, geometric_mean, parser, race, with_pages
from .model_code import Contest, ctc_collapse, length_regulation, segment_mean, top_percent


def value_encode(size: int) -> Contest:
    x = data.with_runs(size, torch.int32, 8)

    def with_numpy() -> tuple[Tensor, Tensor]:
        array = x.numpy()
        borders = np.flatnonzero(np.concatenate(([True], array[1:] != array[:-1], [True])))
        return torch.from_numpy(array[borders[:-1]]), torch.from_numpy(borders[1:] - borders[:-1])

    return {
        "rle": lambda: (*rle.encode(x),),
        "unique_consecutive": lambda: torch.unique_consecutive(x, return_counts=True),
        "NumPy": with_numpy,
    }


def value_decode(size: int) -> Contest:
    runs = rle.encode(data.with_runs(size, torch.int32, 8))
    values, lengths = runs.values, runs.lengths.long()
    return {
        "rle": lambda: rle.decode(runs),
        "repeat_interleave": lambda: values.repeat_interleave(lengths, output_size=size),
        "NumPy": lambda: torch.from_numpy(values.numpy().repeat(lengths.numpy())),
    }


def _sparse(size: int) -> Tensor:
    return torch.randn(size) * (torch.rand(size) < 0.1)


def sparse_encode(size: int) -> Contest:
    x = _sparse(size)

    def with_numpy() -> tuple[Tensor, Tensor]:
        places = (x.numpy() != 0).nonzero()[0]
        return torch.from_numpy(x.numpy()[places]), torch.from_numpy(places)

    # The peers make indices, and rle gaps. Only the values are compared.
    return {
        "rle": lambda: rle.encode_sparse(x).values,
        "nonzero": lambda: x.index_select(0, x.nonzero().view(-1)),
        "NumPy": lambda: with_numpy()[0],
    }


def sparse_decode(size: int) -> Contest:
    sparse = rle.encode_sparse(_sparse(size))
    values, places = sparse.values, sparse.indices

    def with_numpy() -> Tensor:
        dense = np.zeros(size, np.float32)
        dense[places.numpy()] = values.numpy()
        return torch.from_numpy(dense)

    return {
        "rle": lambda: rle.decode(sparse),
        "index_copy_": lambda: torch.zeros(size).index_copy_(0, places, values),
        "scatter_": lambda: torch.zeros(size).scatter_(0, places, values),
        "NumPy": with_numpy,
    }


def padded_regulation(items: int) -> Contest:
    x, durations = torch.randn(items, 60, 256), torch.randint(12, (items, 60))

    def indexed() -> Tensor:
        ends = durations.cumsum(1)
        frames = torch.arange(int(ends[:, -1].max())).expand(items, -1).contiguous()
        rows = torch.searchsorted(ends, frames, right=True) + 61 * torch.arange(items)[:, None]
        return functional.embedding(rows, functional.pad(x, (0, 0, 0, 1)).flatten(0, 1))

    def looped() -> Tensor:
        repeated = [a.repeat_interleave(b, 0) for a, b in zip(x, durations, strict=True)]
        return torch.nn.utils.rnn.pad_sequence(repeated, batch_first=True)

    return {
        "rle": lambda: rle.decode_padded(x, durations),
        "pad_sequence": looped,
        "searchsorted": indexed,
    }


SMALL = 500, 6000
JOBS: dict[str, tuple[Callable[[int], Contest], tuple[int, ...]]] = {
    "value encode": (value_encode, SMALL),
    "sparse encode": (sparse_encode, SMALL),
    "value decode": (value_decode, SMALL),
    "sparse decode": (sparse_decode, SMALL),
    "top 1%": (top_percent, SMALL),
    "segment mean": (functools.partial(segment_mean, rest=()), SMALL),
    "repeating rows, with backward": (length_regulation, (60,)),
}
# These are not in the mean.
BATCHES: dict[str, tuple[Callable[[int], Contest], tuple[int, ...]]] = {
    "CTC collapse of (n, 1000)": (ctc_collapse, (64,)),
    "decode_padded of (n, 60, 256)": (padded_regulation, (16,)),
}


def _rows(jobs: dict[str, Any], threads: int, rounds: int) -> list[dict[str, Any]]:
    torch.set_num_threads(threads)
    rows = []
    for job, (make, sizes) in jobs.items():
        for size in sizes:
            torch.manual_seed(0)
            calls = make(size)
            for call in calls.values():
                torch.testing.assert_close(call(), calls["rle"](), check_dtype=False)
            times = race(calls, rounds)
            own, fastest = times.pop("rle"), min(times, key=times.__getitem__)
            row = {"job": job, "n": size, "rle µs": own * 1e6, "fastest peer": fastest}
            rows.append({**row, "peer µs": times[fastest] * 1e6, "speed-up": times[fastest] / own})
    return rows


def main() -> None:
    options = parser(__doc__).parse_args()
    report = Report("small_jobs", options)
    settings = options.threads, 5 * options.rounds
    rows = with_pages("reused", _rows, JOBS, *settings)
    mean = geometric_mean(row["speed-up"] for row in rows)
    report.table(f"small jobs, whose geometric mean is {mean:.2f}", rows)
    report.table("batches", with_pages("reused", _rows, BATCHES, *settings))


if __name__ == "__main__":
    main()
