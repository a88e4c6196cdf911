"""Deltas for tensors that may share memory, checked before any is applied."""

import bisect
from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _bits, _checks, _native, _torch
from .._runs._encode import encode_sparse
from .._state._entries import blaming, blaming_items
from .._state._heads import Blob, moved, table_of, with_heads
from .._state._overlaps import Span, meeting, span_of, tangles
from .._state._ties import view_of

_ops = torch.ops.rle


class Write(NamedTuple):
    key: str
    name: str
    tensor: Tensor
    blob: Blob  # Its head may still be empty.


def _patch_one(tensor: Tensor, blob: Tensor, *, check: bool) -> None:
    applied = torch.zeros((), dtype=torch.bool, device="cpu")
    heads = _ops._blob_heads.default([blob])
    with blaming_items(None):
        _ops._patch.default([tensor], [blob], heads, check, applied)


def _diff_one(new: Tensor, old: Tensor) -> Tensor:
    blob: Tensor = _ops._diff.default([new], [old], 0)[0]
    return blob


def patched_copy(tensor: Tensor, blob: Tensor) -> Tensor:
    result = _bits.clone(_checks.in_memory(tensor, "the tensor").detach())
    _patch_one(result, blob.to(tensor.device), check=True)
    return result


def _as_stored(tensor: Tensor, like: Tensor) -> Tensor:
    """A view that undoes the lazy conjugation and negation of `like`."""
    tensor = tensor.conj() if like.is_conj() else tensor
    return _torch.neg_view(tensor) if like.is_neg() else tensor


def _gives(write: Write, result: Tensor) -> bool:
    wanted = patched_copy(write.tensor, write.blob.tensor)
    return not encode_sparse(result, reference=wanted, capacity=0, check=False).count


def _check_agreement(span: Span, writes: list[Write]) -> None:
    """Applies them all to a copy of their memory, where each must find its own result."""
    begin = span.begin - span.begin % 16  # Keeps every dtype aligned.
    memory = writes[0].tensor.new_empty(span.end - begin, dtype=torch.uint8).untyped_storage()
    twins = []
    for _, _, tensor, _ in writes:
        storage = memory[tensor.data_ptr() - begin :]
        twin = _bits.empty([0], tensor.dtype, tensor.device)
        twins.append(twin.set_(storage, 0, tensor.shape, tensor.stride()))
        _bits.copy_(twin, tensor)
    for twin, (_, _, tensor, blob) in zip(twins, writes, strict=True):
        # Made anew at level 0, since level 1 counts from elements that another may have changed.
        _patch_one(twin, _diff_one(patched_copy(tensor, blob.tensor), tensor), check=False)
    for twin, write in zip(twins, writes, strict=True):
        if not _gives(write, twin):
            others = (each for each in writes if each is not write)
            names = [each.name for each in others if _native.overlap(each.tensor, write.tensor)]
            raise ValueError(
                f"{write.name} overlaps {' and '.join(names[:5])} in memory, but their deltas "
                "give the elements that they share different values"
            )


def _check(writes: list[Write]) -> None:
    tensors, blobs = [write.tensor for write in writes], [write.blob for write in writes]
    with blaming_items([write.key for write in writes]):
        _ops._patch.default(tensors, [x.tensor for x in blobs], table_of(blobs), True, None)


def _on_stored_memory(write: Write) -> Write:
    """Operators cannot write to a lazy view, so its delta is made anew for its memory."""
    key, name, tensor, blob = write
    if not (tensor.is_conj() or tensor.is_neg()):
        return write._replace(blob=Blob(moved(blob.tensor, tensor.device), blob.head))
    with blaming(key):
        wanted = _as_stored(patched_copy(tensor, blob.tensor), tensor)
    stored = _as_stored(tensor, tensor)
    return Write(key, name, stored, *with_heads([_diff_one(wanted, stored)]))


class Checked(NamedTuple):
    tensors: list[Tensor]
    blobs: list[Tensor]
    heads: Tensor

    def apply(self, applied: Tensor) -> None:
        _ops._patch.default(self.tensors, self.blobs, self.heads, False, applied)


def checked(planned: list[Write]) -> Checked:
    """Checks each blob and its base, and that no write spoils another."""
    heads = iter(with_heads([write.blob.tensor for write in planned if not write.blob.head]))
    planned = [write if write.blob.head else write._replace(blob=next(heads)) for write in planned]

    # Tied weights are written once. A twin's blob is checked too, unless it has the same bytes.
    first_of_tie: dict[Hashable, Write] = {}
    writes, twins, clashes = [], [], []
    for write in planned:
        first = first_of_tie.setdefault(view_of(write.tensor), write)
        if first is write or write.tensor.numel() == 0:
            writes.append(_on_stored_memory(write))
        elif not (
            write.blob.tensor.is_cpu
            and first.blob.tensor.is_cpu
            and write.blob.tensor.equal(first.blob.tensor)
        ):
            twins.append(_on_stored_memory(write))
            clashes += [] if write.blob.is_like(first.blob) else [(first, write)]
    if planned:
        _check(writes + twins)
    for first, write in clashes:
        if _gives(write, patched_copy(first.tensor, first.blob.tensor)):  # As at two levels.
            continue
        with blaming(write.key):
            raise ValueError(f"{first.name} and {write.name} are tied, but their deltas differ")

    writes = [write for write in writes if write.tensor.numel()]
    spans = []
    for span, members in meeting([write.tensor for write in writes]):
        spans.append(span)
        if len(members) == 1:
            continue
        groups = tangles([writes[index].tensor for index in members])
        if tangled := sorted(members[at] for tangle in groups for at in tangle.members):
            _check_agreement(span, [writes[index] for index in tangled])
    blobs = []
    for write in writes:
        device, begin, end = span_of(blob := write.blob.tensor)
        at = bisect.bisect_left(spans, (device, end)) - 1
        in_the_way = at >= 0 and spans[at].device == device and spans[at].end > begin
        blobs.append(blob.clone() if in_the_way else blob)
    return Checked(
        [write.tensor for write in writes], blobs, table_of([write.blob for write in writes])
    )
