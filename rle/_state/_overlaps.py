"""Finds the tensors that share memory, without comparing every two.

Tensors whose spans do not meet share nothing. The columns of one matrix have spans that meet, but
their addresses differ modulo the stride of a row. Sorting by those two tells apart the slices of a
tensor. Only what is left is compared, in pairs or on a map of its memory, whichever is less work.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .. import _checks, _native

_MAX_PERIODS = 8
# Comparing two tensors takes about as long as marking this many elements on a map.
_ELEMENTS_PER_PAIR = 1000


class Span(NamedTuple):
    """Addresses from `begin` up to `end`."""

    device: str
    begin: int
    end: int


class Tangle(NamedTuple):
    """Indices of tensors that share no memory with any others."""

    members: list[int]
    pair: tuple[int, int]  # Two of them that overlap.


def span_of(tensor: Tensor) -> Span:
    begin = tensor.data_ptr()
    return Span(str(tensor.device), begin, begin + _checks.extent(tensor) * tensor.itemsize)


def _merged(spans: Iterable[tuple[Span, int]]) -> Iterator[tuple[Span, list[int]]]:
    """Joins the spans that meet, and lists their indices."""
    ordered, at = sorted(spans), 0
    while at < len(ordered):
        (device, begin, end), members = ordered[at][0], []
        while at < len(ordered) and ordered[at][0] < (device, end):
            end = max(end, ordered[at][0].end)
            members.append(ordered[at][1])
            at += 1
        yield Span(device, begin, end), members


def meeting(tensors: Sequence[Tensor]) -> Iterator[tuple[Span, list[int]]]:
    """The indices of tensors whose spans meet, with the span of them all, in order of address."""
    for span, members in _merged((span_of(tensor), at) for at, tensor in enumerate(tensors)):
        yield span, sorted(members)


def _dims(tensor: Tensor) -> list[tuple[int, int]]:
    """The size, and the stride in bytes, of each dim that has several elements."""
    dims = zip(tensor.shape, tensor.stride(), strict=True)
    return [(size, stride * tensor.itemsize) for size, stride in dims if size > 1 and stride > 0]


def _span_modulo(tensor: Tensor, period: int) -> Span:
    """Returns the tensor's span modulo `period`. It may wrap around the period's end."""
    begin = tensor.data_ptr() % period
    reach = sum((size - 1) * (stride % period) for size, stride in _dims(tensor))
    return Span("", begin, begin + reach + tensor.itemsize)


def _split(tensors: list[Tensor]) -> list[list[int]]:
    """Groups that share nothing with each other, among tensors of one device. There may be one."""
    if len(groups := [members for _, members in meeting(tensors)]) > 1:
        return groups
    strides = Counter(stride for tensor in tensors for _, stride in _dims(tensor))
    for period, _ in strides.most_common(_MAX_PERIODS):
        spans = ((_span_modulo(tensor, period), at) for at, tensor in enumerate(tensors))
        *others, (last, wrapping) = _merged(spans)
        wrapping += [at for span, group in others if span.begin < last.end - period for at in group]
        if apart := [group for span, group in others if span.begin >= last.end - period]:
            return [*apart, wrapping]
    return groups


def _first_on_marked_memory(tensors: list[Tensor]) -> int | None:
    """The index of the first tensor that overlaps an earlier one."""
    spans = [*map(span_of, tensors)]
    begin, end = min(span.begin for span in spans), max(span.end for span in spans)
    unit = math.gcd(*(x.itemsize for x in tensors), *(span.begin - begin for span in spans))
    marks = np.zeros((end - begin) // unit, bool)  # Only the pages that are touched take memory.
    for at, (tensor, span) in enumerate(zip(tensors, spans, strict=True)):
        dims = [*_dims(tensor), (tensor.itemsize // unit, unit)]
        shape, strides = [size for size, _ in dims], [stride // unit for _, stride in dims]
        covered = np.ndarray(shape, bool, marks, (span.begin - begin) // unit, strides)
        if covered.any():
            return at
        covered.fill(True)
    return None


def _overlapping_pair(tensors: list[Tensor]) -> tuple[int, int] | None:
    pairs: Iterable[tuple[int, int]]
    count = len(tensors)
    if math.comb(count, 2) <= count + sum(x.numel() for x in tensors) // _ELEMENTS_PER_PAIR:
        pairs = combinations(range(count), 2)
    elif (later := _first_on_marked_memory(tensors)) is not None:
        pairs = ((earlier, later) for earlier in range(later))
    else:
        return None
    return next(((a, b) for a, b in pairs if _native.overlap(tensors[a], tensors[b])), None)


def tangles(tensors: Sequence[Tensor]) -> Iterator[Tangle]:
    """The groups in which two tensors or more overlap. No tensor may be empty."""
    waiting = [members for _, members in meeting(tensors)]
    while waiting:
        if len(members := sorted(waiting.pop())) == 1:
            continue
        candidates = [tensors[at] for at in members]
        if len(groups := _split(candidates)) > 1:
            waiting += [[members[at] for at in group] for group in groups]
        elif (pair := _overlapping_pair(candidates)) is not None:
            yield Tangle(members, (members[pair[0]], members[pair[1]]))
