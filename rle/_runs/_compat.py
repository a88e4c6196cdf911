"""The interface of lecoan/pytorch-RLE."""

import math
from typing import Any

import torch

from .. import _checks
from ._decode import decode
from ._encode import encode_sparse
from ._single import SparseRuns


def _pairs(items: Any, items_name: str, others: Any, name: str) -> list[tuple[Any, Any]]:
    if not isinstance(others, (list, tuple)):
        raise TypeError(
            f"{name} must be a list as {items_name} is, but got {type(others).__name__}"
        )
    if len(others) != len(items):
        raise ValueError(
            f"{name} must have as many items as {items_name}, {len(items)}, but has {len(others)}"
        )
    return list(zip(items, others, strict=True))


class RLE:
    """Masked runs as `(counts, symbols)`, for programs written for lecoan/pytorch-RLE.

    >>> x = torch.tensor([0, 2, 1, 0, 0, 0, 6, 0])
    >>> counts, symbols = rle.RLE.encode(x, x != 0)
    >>> counts.tolist(), symbols.tolist()
    ([[1, 0, 3, 8]], [[2, 1, 6]])
    """

    __module__ = "rle"

    @staticmethod
    def encode(x: Any, mask: Any) -> Any:
        """The gaps and then `x.numel()`, shape (1, k + 1), and the kept values, shape (1, k)."""
        if isinstance(x, (list, tuple)):
            return [RLE.encode(*pair) for pair in _pairs(x, "x", mask, "mask")]
        sparse = encode_sparse(x, mask)
        size = sparse.gaps.new_full((1,), math.prod(sparse.shape))
        return torch.cat((sparse.gaps, size))[None], sparse.values[None]

    @staticmethod
    def decode(encoded: Any, size: Any) -> Any:
        """The tensor of shape `size`, with zeros where nothing was kept."""
        if not isinstance(encoded, (list, tuple)):
            raise TypeError(
                f"encoded must be (counts, symbols) or a list of those, "
                f"but got {type(encoded).__name__}"
            )
        if all(isinstance(item, (list, tuple)) for item in encoded):
            return [RLE.decode(*pair) for pair in _pairs(encoded, "encoded", size, "size")]
        if len(encoded) != 2:
            raise ValueError(f"encoded must be (counts, symbols), but has {len(encoded)} parts")
        counts = _checks.integers(encoded[0], "counts").flatten()
        symbols = _checks.source(encoded[1], "symbols").flatten()
        shape = _checks.shape(size, "size")
        rule = "counts must end in the number of elements of size"
        if torch.compiler.is_compiling():
            torch._assert_async(counts[-1].long() == math.prod(shape), rule)
        elif counts[-1:].tolist() != [math.prod(shape)]:
            raise ValueError(f"{rule} {tuple(shape)}, but ends in {counts[-1:].tolist()}")
        return decode(SparseRuns(symbols, counts[:-1], shape))
