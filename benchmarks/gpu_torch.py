"""Torch's forms of the four codecs on a GPU, for the benchmark's cells and for its jobs."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from .measure import Call

# Calls with their names. They are made in turn, since each may hold much memory.
Forms = Iterator[tuple[str, Call]]


def value_encoders(x: Tensor) -> Forms:
    yield "unique_consecutive", lambda: x.unique_consecutive(return_counts=True)


def value_decoders(x: Tensor, values: Tensor, lengths: Tensor) -> Forms:
    for name, dtype in (("int32", torch.int32), ("int64", torch.int64)):
        call = partial(values.repeat_interleave, lengths.to(dtype), dim=0, output_size=len(x))
        yield f"repeat_interleave, {name}", call


def sparse_encoders(x: Tensor, count: int) -> Forms:
    def select(find: Call, take: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        found = find().flatten()
        return take(found), found

    finders = {"nonzero": x.nonzero, "nonzero_static": partial(x.nonzero_static, size=count)}
    takers = {"indexing": x.__getitem__, "index_select": partial(x.index_select, 0)}
    for finder, find in finders.items():
        for taker, take in takers.items():
            yield f"{finder}, {taker}", partial(select, find, take)


def writers(target: Callable[[], Tensor], values: Tensor, indices: Tensor) -> Forms:
    """Each form writes the values into the tensor that `target` returns."""
    narrow = indices.int()
    yield "index_copy_", lambda: target().index_copy_(0, indices, values)
    yield "scatter_", lambda: target().scatter_(0, indices, values)
    yield "index_put_", lambda: target().index_put_((narrow,), values)


def sparse_decoders(x: Tensor, values: Tensor, indices: Tensor) -> Forms:
    return writers(partial(torch.zeros_like, x), values, indices)
