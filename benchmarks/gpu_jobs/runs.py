"""The four codecs, top-k and sparse updates, on a flat tensor of floats."""

from functools import partial

import torch
from torch import Tensor

import rle

from .. import data, gpu_torch
from .job import Job, Shape, Trial, Way, close_to, equal_to, total_bytes, ways

MEAN_RUN = 64
DENSITY = 0.01
ALPHA = -0.5


def _with_runs(shape: Shape, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Returns a tensor, and the values and lengths that it was made from."""
    lengths = data.run_lengths(*shape, MEAN_RUN, device)
    values = torch.arange(len(lengths), dtype=torch.float32, device=device)
    return values.repeat_interleave(lengths), values, lengths


def _with_zeros(shape: Shape, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Returns a tensor, and the values and indices that it was made from."""
    indices = data.chances(*shape, DENSITY, device).nonzero()[:, 0]
    values = data.normal(indices.shape, device).exp()  # No value may be zero.
    return values.new_zeros(shape).index_copy_(0, indices, values), values, indices


def value_encode(shape: Shape, device: str) -> Trial:
    x, values, lengths = _with_runs(shape, device)
    is_right = equal_to(values, lengths)
    peers = ways(gpu_torch.value_encoders(x), is_right)
    return Trial(Way(lambda: rle.encode(x), is_right), peers, total_bytes(x, rle.encode(x)))


def value_decode(shape: Shape, device: str) -> Trial:
    x, values, lengths = _with_runs(shape, device)
    runs = rle.Runs(values, lengths.int(), shape)
    peers = ways(gpu_torch.value_decoders(x, values, lengths), equal_to(x))
    return Trial(Way(lambda: rle.decode(runs), equal_to(x)), peers, total_bytes(x, runs))


def sparse_encode(shape: Shape, device: str) -> Trial:
    x, values, indices = _with_zeros(shape, device)
    is_right = equal_to(values, indices)
    return Trial(
        Way(lambda: rle.encode_sparse(x), lambda found: is_right((found.values, found.indices))),
        ways(gpu_torch.sparse_encoders(x, len(values)), is_right),
        total_bytes(x, rle.encode_sparse(x)),
    )


def sparse_decode(shape: Shape, device: str) -> Trial:
    x, values, indices = _with_zeros(shape, device)
    sparse = rle.encode_sparse(x)
    peers = ways(gpu_torch.sparse_decoders(x, values, indices), equal_to(x))
    return Trial(Way(lambda: rle.decode(sparse), equal_to(x)), peers, total_bytes(x, sparse))


def top_percent(shape: Shape, device: str, dtype: torch.dtype) -> Trial:
    """Torch is spared sorting its indices, although rle's come in order."""
    x = data.normal(shape, device).to(dtype)
    k = len(x) // 100

    def with_torch() -> tuple[Tensor, Tensor]:
        indices = x.abs().topk(k, sorted=False).indices
        return x.gather(0, indices), indices

    def is_right(values: Tensor, indices: Tensor) -> bool:
        # Any choice among equal magnitudes is right.
        others = x.abs().index_fill_(0, indices, -1)
        are_distinct = len(indices) == int((others < 0).count_nonzero()) == k
        return (
            are_distinct and values.equal(x[indices]) and bool(values.abs().min() >= others.max())
        )

    ours = partial(rle.encode_sparse, x, topk=k)
    return Trial(
        Way(ours, lambda found: is_right(found.values, found.indices)),
        {"topk": Way(with_torch, lambda found: is_right(*found))},
        total_bytes(x, ours()),
    )


def add(shape: Shape, device: str) -> Trial:
    x, values, indices = _with_zeros(shape, device)
    sparse, narrow, target = rle.encode_sparse(x), indices.int(), torch.empty_like(x)
    way = partial(
        Way, is_right=close_to(1 + ALPHA * x, 1e-6, 1e-6), prepare=lambda: target.fill_(1)
    )
    peers = {
        "index_add_, int64": way(lambda: target.index_add_(0, indices, values, alpha=ALPHA)),
        "index_add_, int32": way(lambda: target.index_add_(0, narrow, values, alpha=ALPHA)),
        "scatter_add_": way(lambda: target.scatter_add_(0, indices, ALPHA * values)),
    }
    ours = way(lambda: rle.add_(target, sparse, ALPHA))
    return Trial(ours, peers, sparse.nbytes + 2 * values.nbytes)


# The benchmark's cells time the codecs on larger tensors.
_codec = partial(Job, training=((2**16,), (2**20,)), large=(2**24,))

JOBS = (
    _codec("value encode", value_encode),
    _codec("value decode", value_decode),
    _codec("sparse encode", sparse_encode),
    _codec("sparse decode", sparse_decode),
    Job("top 1%, float32", partial(top_percent, dtype=torch.float32)),
    Job("top 1%, bfloat16", partial(top_percent, dtype=torch.bfloat16)),
    Job("add_", add),
)
