"""What all four result types share."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, ClassVar

import torch
from torch import Tensor
from typing_extensions import Self

from .. import _bits, _checks
from .._dispatch import call_detached, call_op
from .._jit_trace import in_jit_trace, stacked
from .._movable import Movable
from .._symbolic import holds, needs_wide, require, same_sizes
from .._uploads import uploaded
from . import _trust

_ops = torch.ops.rle

BORDERS = ("starts", "ends", "boundaries")  # By their numbers in `_borders`.
REDUCTIONS = ("sum", "mean", "amax", "amin")  # By their numbers in `_reduce`.

# An encoding without its values, as operators take it: the steps, the count, the offsets, and the
# size of each item or of all. No size stands for any.
StepArguments = tuple[Tensor, Tensor | None, Tensor | None, list[int]]


def rising(numbers: Tensor) -> Tensor:
    """Makes unchecked offsets or origins fit for bounds. See Note [Bounds]."""
    return numbers.long().cummax(0).values


def resized(shape: Sequence[int], dim: int, size: int) -> torch.Size:
    sizes = list(shape)
    sizes[dim] = size
    return torch.Size(sizes)


def end_to_end(entries: Sequence[tuple[Tensor, Tensor]], dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The values, steps and offsets of a batch with these items."""
    steps = [part for _, part in entries]
    if len({part.dtype for part in steps}) > 1:
        steps = [part.long() for part in steps]
    offsets = [0, *accumulate([part.shape[0] for part in steps])]
    values = _bits.cat([part for part, _ in entries], dim)
    return values, _bits.cat(steps), uploaded(stacked(offsets), values.device)


def join_items(
    entries: Sequence[tuple[Tensor, Tensor]], sizes: list[int], dim: int, sparse: bool
) -> tuple[Tensor, Tensor]:
    """The values and steps of one encoding that holds these items, checked, one after another."""
    values, steps, offsets = end_to_end(entries, dim)
    size = sum(sizes)
    parts = values, steps, None, offsets, sizes, dim, sparse, 0, size, needs_wide(size)
    values, steps, _ = call_op(_ops._window.default, *parts)
    return values, steps


def merge_neighbours(values: Tensor, lengths: Tensor, dim: int, size: int) -> tuple[Tensor, Tensor]:
    """Joins equal neighbours. The runs must have been checked, and none may be empty."""
    parts = values, lengths, dim, size, needs_wide(size)
    values, lengths, _ = call_op(_ops._merge.default, *parts)
    return values, lengths


def bytes_of(*tensors: Tensor) -> int:
    """The total size in bytes. `Tensor.nbytes` would raise on symbolic sizes."""
    return sum([tensor.numel() * tensor.itemsize for tensor in tensors])


class Encoding(Movable):
    """Values, each with a step: a length in value runs, a gap in sparse runs."""

    _SPARSE: ClassVar[bool]
    # The attributes that hold a tensor or None, and the rest.
    _TENSORS: ClassVar[tuple[str, ...]]
    _OTHERS: ClassVar[tuple[str, ...]]

    values: Tensor
    """The value of each entry: a 1-D tensor, or with a `dim` the slices along that dim."""
    dim: int | None = None
    """The dim of each item along which it was sliced, from 0. None for single elements."""
    _steps: Tensor
    _count: Tensor | None = None
    _trusted: _trust.Trust | None = None

    def _set_entries(self, values: object, steps: object, count: object, dim: object) -> None:
        self.values = _checks.source(values, "values")
        self.dim = None if dim is None else _checks.dim(dim, self.values.shape, "values")
        if dim is None and self.values.dim() != 1:
            raise ValueError(f"values must be 1-D, but got shape {tuple(self.values.shape)}")
        name = self._steps_name()
        self._steps = self._companion(steps, name, rank=1)
        entries = self.values.shape[self._axis]
        if not torch.compiler.is_compiling() and entries != len(self._steps):
            raise ValueError(
                f"values and {name} must be equally long, but got {entries} and {len(self._steps)}"
            )
        if count is None:
            self._count = None
        elif isinstance(count, Tensor):
            self._count = self._companion(count, "count", rank=0)
        else:
            self._count = self._scalar(_checks.whole_number(count, "count"))

    def _require_slices_of(self, shape: Sequence[int], name: str) -> None:
        if self.dim is None:
            return
        values_shape = self.values.shape
        if not same_sizes(shape, values_shape, but=self.dim):
            raise ValueError(
                f"{name} must be the shape of values, {tuple(values_shape)}, "
                f"except in dim {self.dim}, "
                f"but got {tuple(shape)}"
            )

    @property
    def _axis(self) -> int:
        """The dim of `values` along which the entries lie."""
        return 0 if self.dim is None else self.dim

    @property
    def _sliced(self) -> bool:
        """True if each entry is a slice and not a scalar."""
        return self.dim is not None and self.values.dim() > 1

    def _step_arguments(self) -> StepArguments:
        raise NotImplementedError

    def _checked_parts(self) -> tuple[list[Tensor], object]:
        """Returns what a check reads: every tensor except the values, and a copy of the sizes."""
        tensors = (getattr(self, name) for name in self._TENSORS if name != "values")
        sizes = (getattr(self, name) for name in self._OTHERS)
        return (
            [tensor for tensor in tensors if tensor is not None],
            [list(size) if isinstance(size, list) else size for size in sizes],
        )

    def _made(self, whole: bool = True) -> Self:
        """Marks an encoder's result, unless it may be cut off. See Note [Trusted results]."""
        if whole and _trust.is_useful(self._steps):
            self._trusted = _trust.in_present(*self._checked_parts())
        return self

    def _needs(self, check: bool) -> bool:
        """Whether a check that the caller wants has to be made."""
        if not check or self._trusted is None or torch.compiler.is_compiling():
            return check
        return not self._trusted.covers(*self._checked_parts())

    def _bounds(
        self,
        check: bool,
        sizes: list[int] | None = None,
        padded: bool = False,
        origins: Tensor | None = None,
    ) -> Tensor:
        """Lists where each entry begins and ends. `sizes` replaces the sizes of the items.

        They lie end to end, or at `origins`.
        """
        steps, count, offsets, item_sizes = self._step_arguments()
        if offsets is not None and not check and self._needs(True):
            offsets = rising(offsets)
        parts = steps, count, offsets, item_sizes if sizes is None else sizes, padded, self._SPARSE
        bounds: Tensor = call_detached(_ops._bounds.default, *parts, origins, check)
        return bounds

    def _check(self, sizes: list[int] | None = None, padded: bool = False) -> None:
        """Raises unless the entries fit the sizes, which `_bounds` takes too."""
        bounds = self._bounds(True, sizes, padded)
        if torch.compiler.is_compiling():  # A compiler drops an operator whose result is unused.
            require(bounds[0] >= 0, "the encoding is malformed")

    def _borders(self, name: str) -> Tensor:
        """One of `BORDERS`, checked and without the padding. Waits."""
        parts = *self._step_arguments(), self._SPARSE, BORDERS.index(name)
        borders: Tensor = call_detached(_ops._borders.default, *parts)
        return borders

    def _window(self, begin: int, end: int, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The values and steps of a range, checked and without empty runs. Waits."""
        parts = self.values if values is None else values, *self._step_arguments(), self._axis
        wide = needs_wide(end - begin)
        result = call_op(_ops._window.default, *parts, self._SPARSE, begin, end, wide)
        return result[0], result[1]

    def _scalar(self, number: int) -> Tensor:
        return torch.full((), number, dtype=torch.int64, device=self.device)

    def _unpadded(self) -> tuple[Tensor, Tensor]:
        """Values and steps without the padding. Waits for the device if there is a count."""
        if self._count is None:
            return self.values, self._steps
        return self._entries(0, self._count if in_jit_trace() else self._count.item())

    def _companion(self, obj: object, name: str, rank: int) -> Tensor:
        tensor = _checks.integers(obj, name)
        if tensor.dim() != rank:
            raise ValueError(f"{name} must be {rank}-D, but got shape {tuple(tensor.shape)}")
        if tensor.device != self.values.device:
            raise ValueError(
                f"{name} must be on the device of values, {self.values.device}, "
                f"but is on {tensor.device}"
            )
        return tensor

    def _steps_name(self) -> str:
        return "gaps" if self._SPARSE else "lengths"

    def _entries(self, begin: Any, end: Any) -> tuple[Tensor, Tensor]:
        """A slice of the values and steps, whose bounds a traced program checks at run time."""
        room = self._steps.shape[0]
        if not (
            in_jit_trace() or (holds(begin >= 0) and holds(end >= begin) and holds(end <= room))
        ):
            raise ValueError(
                f"the encoding is cut off or malformed: its count is {end}, "
                f"but it has room for {room} entries"
            )
        count = end - begin
        return self.values.narrow(self._axis, begin, count), self._steps.narrow(0, begin, count)

    def _map(self, convert: Callable[[Tensor], Tensor]) -> Self:
        result = object.__new__(type(self))
        # In torch 2.10, Dynamo cannot list the attributes.
        for name in self._TENSORS + self._OTHERS if torch.compiler.is_compiling() else vars(self):
            attribute = None if name == "_trusted" else getattr(self, name)
            if name in self._TENSORS and attribute is not None:
                attribute = convert(attribute)
            setattr(result, name, list(attribute) if isinstance(attribute, list) else attribute)
        return result

    @property
    def count(self) -> Tensor:
        """How many entries are needed, as a 0-dim tensor. Any further entries are padding."""
        return self._scalar(self._steps.shape[0]) if self._count is None else self._count

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of `values`, and of what they decode to."""
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        """The device of all its tensors."""
        return self.values.device

    def _describe(self, **fields: Any) -> str:
        if self.dim is not None:
            fields.update(dim=self.dim)
        if isinstance(self.values, Tensor):
            entries = self.values.shape[self._axis]
            fields.update(entries=entries, dtype=self.dtype, device=self.device)
        listed = ", ".join(f"{name}={value}" for name, value in fields.items())
        return f"{type(self).__name__}({listed})"
