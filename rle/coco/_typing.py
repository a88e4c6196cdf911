"""The types in the signatures of `rle.coco`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from .._typing import ArrayLike


class RleDict(TypedDict):
    """One mask in COCO's format, as rle writes it. It is a plain dict, ready for `json.dumps`."""

    size: list[int]
    """The height and width."""
    counts: str
    """The run lengths, as the string that pycocotools writes."""


class CountsDict(TypedDict):
    """One mask in COCO's uncompressed format."""

    size: list[int]
    """The height and width."""
    counts: list[int]
    """The run lengths, background first."""


Rle: TypeAlias = Mapping[str, Any]
"""One mask in COCO's format, as rle reads it: with `"size"`, `"counts"` and any other keys."""

Numbers: TypeAlias = ArrayLike | Sequence[float | ArrayLike]
"""A 1-D array of real numbers, or a list or tuple of numbers or 0-dim tensors."""

Segmentation: TypeAlias = (
    Rle | Sequence[Rle | Sequence[float] | Sequence[Sequence[float]] | ArrayLike] | ArrayLike | None
)
"""The `segmentation` of a COCO annotation: an RLE dict, a list of rings and dicts, or None."""

Boxes: TypeAlias = ArrayLike | Sequence[Sequence[float]]
"""Four numbers for each mask, as an array or a list of shape (N, 4)."""

Matrices: TypeAlias = ArrayLike | Sequence[Sequence[float]] | Sequence[Sequence[Sequence[float]]]
"""Two rows of three numbers, or such a matrix for each mask, as an array or as lists."""

Sizes: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | ArrayLike
"""A height and a width, or one such pair for each mask. It may be a DataFrame or a Series."""
