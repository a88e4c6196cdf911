"""rle and its peers on one tensor, with every result checked.

Each peer keeps the form that suits it best: int64 lengths, and indices in place of gaps.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import rle

from .measure import Call, fill_heap, floor_calls, race


class Contest(NamedTuple):
    ours: Call
    peers: dict[str, Call]
    floors: dict[str, Call]

    def run(self, rounds: int) -> dict[str, Any]:
        fill_heap()
        # A peer that takes three times as long as another cannot be the fastest, so it sits out.
        heat = race(self.peers, 1)
        peers = {name: c for name, c in self.peers.items() if heat[name] < 3 * min(heat.values())}
        times = race({"rle": self.ours, **peers, **self.floors}, rounds)
        peer = min(peers, key=times.__getitem__)
        floor = min(times[name] for name in self.floors)
        return {
            "rle ms": times["rle"] * 1e3,
            "fastest peer": peer,
            "peer ms": times[peer] * 1e3,
            "speed-up": times[peer] / times["rle"],
            "floor ms": floor * 1e3,
            "over floor": times["rle"] / floor,
        }


def _require_equal(name: str, found: Any, wanted: Any) -> None:
    if not np.array_equal(np.asarray(found).reshape(-1), np.asarray(wanted).reshape(-1)):
        raise AssertionError(f"{name} and rle disagree")


def _encoding(x: Tensor, ours: Call, peers: dict[str, Call], wanted: tuple[Any, Any]) -> Contest:
    for name, call in peers.items():
        for found, part in zip(call(), wanted, strict=True):
            _require_equal(name, found, part)
    return Contest(ours, peers, floor_calls([x], ours()))


def _decoding(x: Tensor, encoded: Any, peers: dict[str, Call]) -> Contest:
    _require_equal("the input", x, rle.decode(encoded))
    for name, call in peers.items():
        _require_equal(name, call(), x)
    return Contest(lambda: rle.decode(encoded), peers, floor_calls(encoded, [x]))


def value_contests(x: Tensor) -> tuple[Contest, Contest]:
    """Encoding and decoding."""
    flat, array = x.flatten(), x.flatten().numpy()
    runs = rle.encode(x)
    values, lengths = runs.values, runs.lengths.long()

    def with_torch() -> Any:
        is_end = torch.ones(len(flat), dtype=torch.bool)
        torch.ne(flat[:-1], flat[1:], out=is_end[:-1])
        ends = is_end.nonzero().flatten()
        return flat[ends], ends.diff(prepend=torch.tensor([-1]))

    def with_numpy() -> Any:
        is_end = np.ones(len(array), bool)
        np.not_equal(array[:-1], array[1:], out=is_end[:-1])
        ends = np.flatnonzero(is_end)
        found = np.empty_like(ends)
        found[0] = ends[0] + 1
        np.subtract(ends[1:], ends[:-1], out=found[1:])
        return array[ends], found

    encoders = {
        "torch.unique_consecutive": lambda: flat.unique_consecutive(return_counts=True),
        "torch.nonzero": with_torch,
        "np.flatnonzero": with_numpy,
    }
    decoders = {
        "torch.repeat_interleave": lambda: values.repeat_interleave(lengths, output_size=len(flat)),
        "np.repeat": lambda: np.repeat(values.numpy(), lengths.numpy()),
    }
    encoding = _encoding(x, lambda: rle.encode(x), encoders, (values, lengths))
    return encoding, _decoding(x, runs, decoders)


def sparse_contests(x: Tensor) -> tuple[Contest, Contest]:
    """Encoding and decoding."""
    flat, array = x.flatten(), x.flatten().numpy()
    sparse = rle.encode_sparse(x)
    values, indices = sparse.values, sparse.indices

    def with_torch() -> Any:
        found = flat.nonzero().flatten()
        return flat[found], found

    def with_numpy() -> Any:
        found = np.flatnonzero(array != 0)  # Much faster on bools than on the array itself.
        return array[found], found

    def assign() -> Any:
        out = np.zeros(len(array), array.dtype)
        out[indices.numpy()] = values.numpy()
        return out

    encoders = {"torch.nonzero": with_torch, "np.flatnonzero": with_numpy}
    decoders = {
        "torch.index_copy_": lambda: torch.zeros_like(flat).index_copy_(0, indices, values),
        "np assignment": assign,
    }
    encoding = _encoding(x, lambda: rle.encode_sparse(x), encoders, (values, indices))
    return encoding, _decoding(x, sparse, decoders)
