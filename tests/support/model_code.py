"""Small functions of a (4, 6) float tensor, which between them call every operator on segments.

Encoding is only differentiable where a small step keeps the runs, so most take theirs from LABELS.
"""

import torch
from torch.utils.data import default_collate

import rle

LABELS = [[1, 1, 2, 2, 2, 0], [0, 0, 3, 3, 3, 3], [0, 0, 3, 3, 3, 3], [0, 0, 0, 0, 0, 0]]


def sample(device="cpu", dtype=torch.float64, seed=0):
    return torch.randn(4, 6, generator=torch.Generator().manual_seed(seed)).to(device, dtype)


def labels(x):
    return torch.tensor(LABELS, device=x.device)


def numbers(x, *items):
    return torch.tensor(items, device=x.device)


def runs_of(x, *lengths):
    return rle.Runs(x[0, : len(lengths)], numbers(x, *lengths), [sum(lengths)])


def columns_of(x):
    return rle.Runs(x, numbers(x, 2, 0, 1, 3, 1, 1), (4, 8), dim=1)


def sparse_of(x, dim=None):
    return rle.encode_sparse(x, labels(x), dim=dim)


def jagged(x):
    return torch.nested.nested_tensor_from_jagged(x, numbers(x, 1, 3, 4), numbers(x, 1, 1))


def ctc(x, **fixed):
    batch = rle.encode_batch(x, lengths=numbers(x, 5, 0, 6, 2), **fixed)
    keep = torch.arange(batch.values.shape[0], device=x.device) % 3 != 0
    return batch.select(keep, **fixed)


def pooled(op):
    return lambda x: rle.reduce(x, rle.encode(labels(x), dim=0), op)


FIXED = {"capacity": 30, "check": False}

# These never wait, given their tensors.
UNCHECKED = {
    "topk": lambda x: rle.decode(rle.encode_sparse(x, topk=5), check=False),
    "fixed slices": lambda x: rle.decode(rle.encode(x, dim=1, **FIXED), check=False),
    "fixed sparse slices": lambda x: rle.encode_sparse(x, topk=2, dim=0, **FIXED).values,
    "fixed batch": lambda x: rle.decode(
        rle.encode_sparse_batch(x, labels(x), **FIXED), check=False
    ),
    "fixed ctc": lambda x: ctc(x, **FIXED).values,
    "fixed pooling": lambda x: rle.reduce(
        x, rle.encode_batch(labels(x), **FIXED), "amin", check=False
    ),
    "fixed positions": lambda x: x * rle.encode_batch(labels(x), **FIXED).positions(check=False),
    "decode_padded": lambda x: rle.decode_padded(x, labels(x), 9, check=False),
    "to_padded": lambda x: ctc(x, **FIXED).to_padded(-1, 3, check=False)[0],
    "unchecked take": lambda x: rle.take(columns_of(x), numbers(x, 31, 0, 1, 99), check=False),
}

FUNCTIONS = {
    **UNCHECKED,
    **{op: pooled(op) for op in ("sum", "mean", "amax", "amin")},
    "slices": lambda x: rle.decode(rle.encode(x, dim=0)),
    "sparse slices": lambda x: rle.decode(sparse_of(x, 0)),
    "padded topk": lambda x: rle.encode_sparse(x, topk=3, capacity=5).values,
    "repeat": lambda x: rle.decode(x, numbers(x, 2, 0, 1, 3), dim=0),
    "padded": lambda x: torch.cat(rle.decode(ctc(x))),
    "padded rows": lambda x: rle.decode_padded(x.view(4, 3, 2), labels(x)[:, ::2]),
    "padded round trip": lambda x: rle.decode_padded(*ctc(x).to_padded()),
    "checked padding": lambda x: rle.decode_padded(*ctc(x).to_padded(size=5), size=6),
    "sparse parts": lambda x: rle.decode_sparse(x[0], labels(x)[0], (2, 7)),
    "item": lambda x: rle.decode(ctc(x)[2]),
    "padded pooling": lambda x: rle.reduce(
        x, rle.encode_batch(labels(x), lengths=[5, 0, 6, 2]), "mean"
    ),
    "list": lambda x: rle.decode(rle.encode_sparse_batch([x[0], x[1:]], capacity=30), check=False)[
        1
    ],
    "borders": lambda x: x.sum() * torch.cat([(r := rle.encode(labels(x), 9)).ends, r.boundaries]),
    "run index": lambda x: x * rle.encode(labels(x)).run_index(),
    "select": lambda x: rle.decode(columns_of(x).select(labels(x)[0] < 2)),
    "narrow": lambda x: rle.decode(rle.narrow(columns_of(x), 1, 4, dim=1)),
    "narrow across": lambda x: rle.decode(rle.narrow(columns_of(x), 1, 2)),
    "narrow sparse": lambda x: rle.decode(rle.narrow(sparse_of(x), -3, 2)),
    "cat": lambda x: rle.decode(rle.cat([runs_of(x, 2, 1), rle.encode(x[1])])),
    "cat sparse": lambda x: rle.decode(rle.cat([sparse_of(x, 1), sparse_of(x.flip(1), 1)])),
    "take": lambda x: rle.take(sparse_of(x), numbers(x, 0, 0, 5, 8, -1)),
    "apply": lambda x: rle.decode(rle.apply(torch.mul, runs_of(x, 2, 3), runs_of(x[1:], 1, 3, 1))),
}

# Torch makes no nested tensor and collates nothing in a traced program.
UNTRACEABLE = {
    "jagged": lambda x: rle.encode_batch(jagged(x)).values,
    "jagged sparse": lambda x: rle.encode_sparse_batch(jagged(x), capacity=20).values,
    "collated": lambda x: rle.decode(default_collate([columns_of(x), columns_of(2 * x)])),
}
