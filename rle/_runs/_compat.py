"""The interface of lecoan/pytorch-RLE."""

import math
from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor

from .. import _bits, _checks
from .._symbolic import holds, require
from .._typing import ArrayLike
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

    Unlike the original it gives a pair and not one stacked integer tensor, so values keep their
    dtype.

    Examples:
        >>> x = torch.tensor([0, 2, 1, 0, 0, 0, 6, 0])
        >>> counts, symbols = rle.RLE.encode(x, x != 0)
        >>> counts.tolist(), symbols.tolist()
        ([[1, 0, 3, 8]], [[2, 1, 6]])
    """

    __module__ = "rle"

    @overload
    @staticmethod
    def encode(x: ArrayLike, mask: ArrayLike) -> tuple[Tensor, Tensor]: ...
    @overload
    @staticmethod
    def encode(
        x: Sequence[ArrayLike], mask: Sequence[ArrayLike]
    ) -> list[tuple[Tensor, Tensor]]: ...
    @staticmethod
    def encode(
        x: ArrayLike | Sequence[ArrayLike], mask: ArrayLike | Sequence[ArrayLike]
    ) -> tuple[Tensor, Tensor] | list[tuple[Tensor, Tensor]]:
        """Encodes the `k` elements of `x` where `mask` is nonzero.

        Args:
            x: An array, or a list of them.
            mask: An array of the shape of `x`, or a list of them if `x` is a list.

        Returns:
            `(counts, symbols)`, or a list of such pairs. `counts` has shape (1, k + 1), and holds
            the gaps and then `x.numel()`. `symbols` has shape (1, k), and holds the kept values.
        """
        if isinstance(x, (list, tuple)):
            return [RLE.encode(*pair) for pair in _pairs(x, "x", mask, "mask")]
        sparse = encode_sparse(x, mask)  # type: ignore[arg-type]  # It refuses other sequences.
        size = sparse.gaps.new_full((1,), math.prod(sparse.shape))
        return torch.cat((sparse.gaps, size))[None], sparse.values[None]

    @overload
    @staticmethod
    def decode(encoded: Sequence[ArrayLike], size: Sequence[int]) -> Tensor: ...
    @overload
    @staticmethod
    def decode(
        encoded: Sequence[Sequence[ArrayLike]], size: Sequence[Sequence[int]]
    ) -> list[Tensor]: ...
    @staticmethod
    def decode(
        encoded: Sequence[ArrayLike] | Sequence[Sequence[ArrayLike]],
        size: Sequence[int] | Sequence[Sequence[int]],
    ) -> Tensor | list[Tensor]:
        """Undoes `RLE.encode`.

        Args:
            encoded: `(counts, symbols)`, or a list of such pairs.
            size: The shape of the result, or a list of shapes if `encoded` is a list of pairs.

        Returns:
            A tensor with zeros where nothing was kept, or a list of them.

        Raises:
            ValueError: If `counts` are malformed or do not end in the number of elements of `size`,
                or the lists differ in length.
        """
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
        symbols = _bits.flatten(_checks.source(encoded[1], "symbols"))
        shape = _checks.shape(size, "size")
        rule = "counts must end in the number of elements of size"

        def mismatch(_: int = 0) -> ValueError:
            return ValueError(f"{rule} {tuple(shape)}, but ends in {counts[-1:].tolist()}")

        if not holds(counts.shape[0] > 0):
            raise mismatch()
        require(counts[-1].long() == math.prod(shape), rule, mismatch)
        return decode(SparseRuns(symbols, counts[:-1], shape))
