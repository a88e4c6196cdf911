"""Deltas for tensors that may share memory, checked before any is applied."""

import bisect
from collections.abc import Hashable, Iterator
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _checks, _native
from ..._runs._encode import encode_sparse

_ops = torch.ops.rle


class Write(NamedTuple):
    name: str
    tensor: Tensor
    blob: Tensor


class _Span(NamedTuple):
    """Addresses from `begin` up to `end`."""

    device: str
    begin: int
    end: int


def _span_of(tensor: Tensor) -> _Span:
    begin = tensor.data_ptr()
    return _Span(str(tensor.device), begin, begin + _checks.extent(tensor) * tensor.itemsize)


def _view_of(tensor: Tensor) -> Hashable:
    """Equal for tied weights, which are distinct tensors in a state dict."""
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), layout


def patched_copy(tensor: Tensor, blob: Tensor) -> Tensor:
    result, blob = _checks.in_memory(tensor, "the tensor").detach().clone(), blob.to(tensor.device)
    _ops._check_delta.default(result, blob)
    _ops._apply_delta.default(result, blob)
    return result


def _as_stored(tensor: Tensor, like: Tensor) -> Tensor:
    """A view that undoes the lazy conjugation and negation of `like`."""
    tensor = tensor.conj() if like.is_conj() else tensor
    return torch._neg_view(tensor) if like.is_neg() else tensor


def _groups(writes: list[Write]) -> Iterator[tuple[_Span, list[Write]]]:
    """Writes whose spans meet, with the span of them all, in order of address."""
    spans = sorted((_span_of(write.tensor), index) for index, write in enumerate(writes))
    at = 0
    while at < len(spans):
        (device, begin, end), members = spans[at][0], []
        while at < len(spans) and spans[at][0] < (device, end):
            end = max(end, spans[at][0].end)
            members.append(spans[at][1])
            at += 1
        yield _Span(device, begin, end), [writes[index] for index in sorted(members)]


def _check_agreement(span: _Span, writes: list[Write]) -> None:
    """Applies them all to a copy of their memory, where each must find its own result."""
    begin = span.begin - span.begin % 16  # Keeps every dtype aligned.
    memory = writes[0].tensor.new_empty(span.end - begin, dtype=torch.uint8).untyped_storage()
    twins = []
    for _, tensor, _ in writes:
        own = memory[tensor.data_ptr() - begin :]
        twins.append(tensor.new_empty(0).set_(own, 0, tensor.shape, tensor.stride()).copy_(tensor))
    for twin, write in zip(twins, writes, strict=True):
        _ops._apply_delta.default(twin, write.blob)
    for twin, write in zip(twins, writes, strict=True):
        wanted = patched_copy(write.tensor, write.blob)
        if encode_sparse(twin, reference=wanted, capacity=0, check=False).count:
            others = (each for each in writes if each is not write)
            names = [each.name for each in others if _native.overlap(each.tensor, write.tensor)]
            raise ValueError(
                f"{write.name} overlaps {' and '.join(names[:5])} in memory, but their deltas "
                "give the elements that they share different values"
            )


class Writes:
    def __init__(self) -> None:
        self._given: dict[Hashable, Write] = {}
        self._writes: list[Write] = []

    def add(self, name: str, tensor: Tensor, blob: Tensor) -> None:
        """Checks the blob and its base."""
        given = Write(name, tensor, blob.to(tensor.device))
        first = self._given.setdefault(_view_of(tensor), given)
        if first is not given and given.blob.equal(first.blob):
            return
        if tensor.is_conj() or tensor.is_neg():
            # Operators cannot write to a lazy view, so the delta is made anew for its memory.
            wanted = _as_stored(patched_copy(tensor, given.blob), tensor)
            stored = _as_stored(tensor, tensor)
            write = Write(name, stored, _ops._diff.default(wanted, stored))
        else:
            write = given
        _ops._check_delta.default(write.tensor, write.blob)
        if tensor.numel() == 0:
            return
        if first is not given:
            raise ValueError(f"{first.name} and {name} are tied, but their deltas differ")
        self._writes.append(write)

    def checked(self) -> tuple[list[Tensor], list[Tensor]]:
        """The tensors and their blobs, once it is sure that no write spoils another."""
        spans = []
        for span, group in _groups(self._writes):
            spans.append(span)
            # Columns of one matrix have spans that meet, but share nothing.
            if any(_native.overlap(a.tensor, b.tensor) for a, b in combinations(group, 2)):
                _check_agreement(span, group)
        blobs = []
        for _, _, blob in self._writes:
            device, begin, end = _span_of(blob)
            at = bisect.bisect_left(spans, (device, end)) - 1
            in_the_way = at >= 0 and spans[at].device == device and spans[at].end > begin
            blobs.append(blob.clone() if in_the_way else blob)
        return [write.tensor for write in self._writes], blobs
