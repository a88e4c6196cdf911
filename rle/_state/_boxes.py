"""Parts of a tensor: shards, and the pieces that fit a bucket."""

import math
from collections.abc import Iterator, Sequence

from torch import Tensor

# A start and a stop for each dim, in the whole tensor.
Box = tuple[tuple[int, int], ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple((0, size) for size in shape)


def sizes(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def volume(box: Box) -> int:
    return math.prod(sizes(box))


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(start, stop) for start, stop in box)


def text(box: Box) -> str:
    return f"[{', '.join(f'{start}:{stop}' for start, stop in box)}]"


def overlap(first: Box, second: Box) -> Box | None:
    pairs = zip(first, second, strict=True)
    box = tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in pairs)
    return box if all(start < stop for start, stop in box) else None


def view(tensor: Tensor, shard: Box, box: Box) -> Tensor:
    """Returns the view of `box` in a tensor that holds `shard`."""
    if box == shard:
        return tensor
    dims = zip(box, shard, strict=True)
    return tensor[tuple(slice(start - first, stop - first) for (start, stop), (first, _) in dims)]


def split(box: Box, limit: int) -> Iterator[Box]:
    """Splits a box into boxes of 1 to `limit` elements, in row-major order."""
    if volume(box) <= limit:
        yield from [box] if volume(box) else []
        return
    (start, stop), row = box[0], box[1:]
    rows = max(limit // volume(row), 1)
    for first in range(start, stop, rows):
        for part in split(row, limit):
            yield ((first, min(first + rows, stop)), *part)
