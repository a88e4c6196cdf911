"""Runs of rows, means of runs, position ids and CTC collapse."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import rle

from .. import data, gpu_torch
from ..measure import Call
from .job import LARGEST, TRAINING, Job, Shape, Trial, Way, close_to, equal_to, total_bytes, ways

WIDTH = 256
MEAN_REPEATS = 8
MEAN_SEGMENT = 64
MEAN_DOCUMENT = 512
MEAN_FRAMES, LABELS = 3, 32


def _rows_and_repeats(shape: Shape, device: str) -> tuple[Tensor, Tensor]:
    """The repeated rows have the given shape."""
    repeats = data.run_lengths(shape[0], MEAN_REPEATS, device)
    return data.normal((len(repeats), shape[1]), device), repeats


def _exact_sums(y: Tensor, lengths: Tensor) -> Tensor:
    sums = y.new_zeros(len(lengths), *y.shape[1:], dtype=torch.float64)
    return sums.index_add_(0, torch.repeat_interleave(lengths), y.double())


def encode_rows(shape: Shape, device: str) -> Trial:
    rows, repeats = _rows_and_repeats(shape, device)
    x = rows.repeat_interleave(repeats, 0)
    end = repeats.new_full((1,), len(x))

    def compared(words: Tensor) -> tuple[Tensor, Tensor]:
        changes = (words[1:] != words[:-1]).any(1)
        starts = functional.pad(changes, (1, 0), value=True).nonzero()[:, 0]
        return x.index_select(0, starts), starts.diff(append=end)

    forms = {
        "unique_consecutive": lambda: x.unique_consecutive(return_counts=True, dim=0),
        "compare, nonzero": partial(compared, x),
        "compare as int64, nonzero": partial(compared, x.view(torch.int64)),
    }
    ours, is_right = partial(rle.encode, x, dim=0), equal_to(rows, repeats)
    return Trial(Way(ours, is_right), ways(forms, is_right), total_bytes(x, ours()))


def repeat_rows(shape: Shape, device: str) -> Trial:
    rows, repeats = _rows_and_repeats(shape, device)
    x = rows[torch.repeat_interleave(repeats)]
    forms = dict(gpu_torch.value_decoders(x, rows, repeats))
    forms["indexing"] = lambda: rows[torch.repeat_interleave(repeats, output_size=len(x))]
    ours = Way(lambda: rle.decode(rows, repeats, dim=0), equal_to(x))
    return Trial(ours, ways(forms, equal_to(x)), total_bytes(rows, repeats, x))


class _Repeat(torch.autograd.Function):
    """Repeats rows, and sums their gradients without the atomics of torch's own derivative."""

    @staticmethod
    def forward(context: Any, rows: Tensor, repeats: Tensor) -> Tensor:
        context.offsets = functional.pad(repeats.cumsum(0), (1, 0))
        return rows.repeat_interleave(repeats, 0)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return torch.segment_reduce(upstream, "sum", offsets=context.offsets, unsafe=True), None


def repeat_rows_backward(shape: Shape, device: str) -> Trial:
    rows, repeats = _rows_and_repeats(shape, device)
    rows.requires_grad_()
    upstream = data.normal(shape, device)

    def backward(repeated: Tensor) -> Call:
        return lambda: torch.autograd.grad(repeated, rows, upstream, retain_graph=True)[0]

    forms = {
        "repeat_interleave": backward(rows.repeat_interleave(repeats, 0)),
        "embedding": backward(functional.embedding(torch.repeat_interleave(repeats), rows)),
        "segment_reduce": backward(_Repeat.apply(rows, repeats)),
    }
    is_right = close_to(_exact_sums(upstream, repeats), 1e-4, 1e-4)
    ours = Way(backward(rle.decode(rows, repeats, dim=0)), is_right)
    return Trial(ours, ways(forms, is_right), total_bytes(upstream, repeats, rows))


def mean(shape: Shape, device: str, dtype: torch.dtype) -> Trial:
    """Torch's forms get their offsets and indices in advance."""
    y = data.normal(shape, device).to(dtype)
    lengths = data.run_lengths(len(y), MEAN_SEGMENT, device)
    runs = rle.Runs(torch.zeros_like(lengths), lengths.int(), shape[:1])
    offsets = functional.pad(lengths.cumsum(0), (1, 0))
    owners, places = torch.repeat_interleave(lengths), torch.arange(len(y), device=device)
    counts = lengths.view(-1, *[1] * (y.dim() - 1))
    wanted = _exact_sums(y, lengths) / counts
    table, starts = y.view(len(y), -1), offsets[:-1]
    forms = {
        "segment_reduce": lambda: torch.segment_reduce(y, "mean", offsets=offsets, unsafe=True),
        "embedding_bag": lambda: functional.embedding_bag(places, table, starts).view_as(wanted),
        "index_add_": lambda: y.new_zeros(wanted.shape).index_add_(0, owners, y).div_(counts),
    }
    # Some of torch's forms round each partial sum to bfloat16, and they still count.
    rounding = max(torch.finfo(dtype).eps, 1e-5)
    return Trial(
        Way(lambda: rle.reduce(y, runs, "mean"), close_to(wanted, rounding, 1e-5)),
        ways(forms, close_to(wanted, 4 * rounding, 4 * rounding)),
        total_bytes(y, runs.lengths) + wanted.numel() * y.itemsize,
    )


def positions(shape: Shape, device: str) -> Trial:
    """Each row packs several documents, and all ways start from their lengths."""
    size = shape[0] * shape[1]
    ids = data.with_runs(size, torch.int64, MEAN_DOCUMENT, device).view(shape)
    documents = rle.encode_batch(ids)
    lengths, places = documents.lengths.long(), torch.arange(size, device=device)

    def repeated() -> Tensor:
        starts = lengths.cumsum(0) - lengths
        return (places - starts.repeat_interleave(lengths, output_size=size)).view(shape)

    def summed() -> Tensor:
        # The running sum of these steps falls back to 0 where a document starts.
        steps = torch.ones_like(places)
        steps[:1].zero_()
        return steps.scatter_(0, lengths[:-1].cumsum(0), 1 - lengths[:-1]).cumsum_(0).view(shape)

    def running_maximum() -> Tensor:
        starts = lengths.cumsum(0) - lengths
        marks = torch.zeros_like(places).scatter_(0, starts, starts).view(shape)
        return places.view(shape) - marks.cummax(1).values

    forms = {"repeat_interleave": repeated, "cumsum": summed, "cummax": running_maximum}
    wanted = places[: shape[1]] - torch.searchsorted(ids, ids)
    return Trial(
        Way(documents.positions, equal_to(wanted)),
        ways(forms, equal_to(wanted)),
        total_bytes(documents.lengths, wanted),
    )


def ctc_collapse(shape: Shape, device: str) -> Trial:
    """Every other run is the blank, 0. Up to a quarter of each row is padding."""
    items, frames = shape
    run_of = data.with_runs(items * frames, torch.int64, MEAN_FRAMES, device).view(shape)
    x = (1 + run_of // 2 % (LABELS - 1)) * (run_of % 2)
    lengths = torch.linspace(frames * 3 // 4, frames, items, device=device).long()
    places = torch.arange(frames, device=device)

    def with_rle() -> rle.RunsBatch:
        batch = rle.encode_batch(x, lengths=lengths)
        return batch.select(batch.values != 0)

    def masked(flatten: bool) -> tuple[Tensor, Tensor]:
        keep = (x != 0) & (places < lengths[:, None])
        keep[:, 1:] &= x[:, 1:] != x[:, :-1]
        return x.take(keep.view(-1).nonzero()[:, 0]) if flatten else x[keep], keep.sum(1)

    # The answer comes another way: each label is tagged with its row, so that no run spans two.
    tagged = x + LABELS * torch.arange(items, device=device)[:, None]
    kept = tagged[places < lengths[:, None]].unique_consecutive()
    kept = kept[kept % LABELS != 0]
    is_right = equal_to(kept % LABELS, (kept // LABELS).bincount(minlength=items))
    forms = {"masks, indexing": partial(masked, False), "masks, take": partial(masked, True)}
    return Trial(
        Way(with_rle, lambda batch: is_right((batch.values, batch.offsets.diff()))),
        ways(forms, is_right),
        int(lengths.sum()) * x.itemsize + total_bytes(kept, lengths),
    )


_on_rows = partial(Job, training=((TRAINING // WIDTH, WIDTH),), large=(LARGEST // WIDTH, WIDTH))

JOBS = (
    _on_rows("runs of rows", encode_rows),
    _on_rows("repeat rows", repeat_rows),
    _on_rows("repeat rows, backward", repeat_rows_backward),
    Job("mean of runs, float32", partial(mean, dtype=torch.float32)),
    _on_rows("mean of rows, float32", partial(mean, dtype=torch.float32)),
    _on_rows("mean of rows, bfloat16", partial(mean, dtype=torch.bfloat16)),
    Job("positions", positions, ((8, 4096),), (2**14, 4096)),
    Job("CTC collapse", ctc_collapse, ((32, 1024),), (2**16, 1024)),
)
