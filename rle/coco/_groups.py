"""Plans the merging of masks by group, in rounds that each halve every group."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray


def rounds_of(ids: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Yields the pairs of each round, as indices into the results of the round before.

    The last round has a pair for each distinct id, in rising order. A mask that is left over is
    paired with itself.
    """
    members = ids.argsort(kind="stable")
    counts = np.unique(ids, return_counts=True)[1]
    while True:
        ends, halves = counts.cumsum(), (counts + 1) // 2
        group = np.arange(len(counts)).repeat(halves)
        within = np.arange(len(group)) - (halves.cumsum() - halves)[group]
        first = (ends - counts)[group] + 2 * within
        yield members[np.stack([first, np.minimum(first + 1, ends[group] - 1)], 1)]
        if len(group) == len(counts):
            return
        members, counts = np.arange(len(group)), halves
