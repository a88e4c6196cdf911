"""The tables of the operators on cells. See Note [Cells] in csrc/core/blob/cells.h."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._state._boxes import Box
from .._state._heads import moved
from ._message import Message

_ops = torch.ops.rle

Sums = NDArray[np.uint32]  # The last dim has the two halves of a cell's sum, which wrap around.

# How `update` checks a cell: not at all, by all its elements, or by those that change.
UNCHECKED, CHECK_ALL, CHECK_CHANGED = range(3)

_ARENA, _PLACES = 0, 1  # Columns of Changes.rows.


def geometry(cell: Box, outer: Box, shape: Sequence[int]) -> list[int]:
    """Says where a cell lies in a tensor that holds the box `outer` of a whole of that shape."""
    numbers = [len(cell)]
    for (start, stop), (first, last), size in zip(cell, outer, shape, strict=True):
        numbers += start - first, stop - start, last - first, start, size
    return numbers


def joined(geometries: Iterable[list[int]]) -> NDArray[np.int64]:
    return np.array([number for numbers in geometries for number in numbers], np.int64)


class Changes(NamedTuple):
    """The staged changes of some cells."""

    arenas: list[Tensor]
    rows: NDArray[np.int64]  # For each cell, where its changes lie in the arenas.
    sums: Sums  # Of the new values of the dense cells.

    @property
    def dense(self) -> NDArray[np.bool_]:
        """Which cells have a value for every element."""
        return self.rows[:, _PLACES] < 0

    def beside(self, tensors: Sequence[Tensor]) -> "Changes":
        """Copies the changes of any cell whose tensor has moved to another device."""
        rows, numbers = self.rows.copy(), dict[tuple[int, torch.device], int]()
        for row, tensor in zip(rows, tensors, strict=True):
            row[_ARENA] = numbers.setdefault((row[_ARENA], tensor.device), len(numbers))
        return Changes([self.arenas[at].to(device) for at, device in numbers], rows, self.sums)


class Group(NamedTuple):
    """The cells of a message whose destinations are on one device."""

    cells: list[int]
    blobs: NDArray[np.int64]  # For each cell.
    geometry: NDArray[np.int64]  # Of each cell in its piece.


def stage(message: Message, tensors: Sequence[Tensor], groups: Sequence[Group]) -> Changes:
    """Checks and decodes the blobs of the cells, each on the device of its tensor."""
    arenas: list[Tensor] = []
    results = np.empty((len(tensors), 6), np.int64)
    borders = np.array(message.head.borders, np.int64)
    for cells, blobs, numbers in groups:
        *pair, rows = _ops._read_changes.default(
            moved(message.data, tensors[cells[0]].device),
            [tensors[cell] for cell in cells],
            message.blob_heads,
            torch.from_numpy(np.stack([blobs, borders[blobs], borders[blobs + 1]], 1)),
            torch.from_numpy(numbers),
        )
        results[cells] = rows.numpy()
        results[cells, _ARENA] += len(arenas)
        arenas += pair
    return Changes(arenas, results[:, :5], results[:, 5:].copy().view(np.uint32))


class Update:
    """One call that sums or writes cells.

    Afterwards, `sums[cell]` has three sums: of all its elements if it was checked by those, of the
    elements that change, and of their new values.
    """

    def __init__(self) -> None:
        self._tensors: list[Tensor] = []
        self._arenas: list[Tensor] = []
        self._tables = [np.empty((0, 9), np.int64)]
        self._geometries = [np.empty(0, np.int64)]
        self.sums: Sums = np.empty((0, 3, 2), np.uint32)

    def add(
        self,
        tensors: Sequence[Tensor],
        numbers: NDArray[np.int64],
        changes: Changes | None = None,
        check: int = CHECK_ALL,
        expected: Sums | None = None,
        turn: int = 0,
        tensor_of_cell: NDArray[np.int64] | None = None,
    ) -> slice:
        """Adds cells, and returns their rows of `sums`. Lower turns are written first."""
        indices = np.arange(len(tensors)) if tensor_of_cell is None else tensor_of_cell
        table = np.zeros((len(indices), 9), np.int64)
        table[:, 0], table[:, 1], table[:, 2] = indices + len(self._tensors), turn, check
        if expected is not None:
            table[:, 3:4] = np.ascontiguousarray(expected).view(np.int64)
        if changes is not None:
            table[:, 4:] = changes.rows
            table[:, 4 + _ARENA] += len(self._arenas)
            self._arenas += changes.arenas
        first = sum(map(len, self._tables))
        self._tensors += tensors
        self._tables.append(table)
        self._geometries.append(numbers)
        return slice(first, first + len(table))

    def run(self, applied: Tensor | None = None) -> Sums:
        """Without `applied`, it only sums. With it, it writes all or none, as `commit` needs."""
        table = np.concatenate(self._tables)
        self.sums = np.zeros((len(table), 3, 2), np.uint32)
        if len(table):
            arrays = table, np.concatenate(self._geometries), self.sums.view(np.int64)
            tables = map(torch.from_numpy, arrays)
            # A Ctrl-C that arrives as torch.no_grad() ends would leave grad mode off.
            tensors = [x.detach() if x.requires_grad else x for x in self._tensors]
            _ops._update_cells.default(tensors, self._arenas, *tables, applied)
        elif applied is not None:
            applied.fill_(True)
        return self.sums


def sums_of(
    tensors: Sequence[Tensor], numbers: NDArray[np.int64], changes: Changes | None = None
) -> Sums:
    update = Update()
    update.add(tensors, numbers, changes)
    return update.run()
