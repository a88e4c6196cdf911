"""Whether a worker holds the weights that a delta builds on."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._state import _boxes
from .._state._entries import refused_item
from .._state._heads import moved
from . import _cells
from ._bands import StatedSums, folded
from ._cells import Changes, Sums
from ._message import Message
from ._order import missed
from ._placement import Placement
from ._plan import Cell, Plan

_ops = torch.ops.rle


def name_of(cell: Cell) -> str:
    return f"worker[{cell.slot[0]!r}]"


def changed(cell: Cell) -> ValueError:
    return ValueError(
        f"{name_of(cell)} does not hold the weights that the message builds on: something else has "
        "changed them; send a keyframe"
    )


def check_sums(plan: Plan, sums: Sums, expected: Sums) -> None:
    for cell in np.flatnonzero((sums != expected).any(1)):
        raise changed(plan.cells[cell])


def check_bands(message: Message, plan: Plan, cells: Sequence[int], sums: Sums) -> None:
    """Compares the sums that cells have after a delta with its own. See Note [Bands]."""
    header = message.head.header
    stated = StatedSums(plan.records, message.head.sums) if cells and header.version > 1 else None
    for cell, total in zip((plan.cells[at] for at in cells), folded(sums[cells]), strict=True):
        expected = stated and stated.of(cell.blob, cell.box)
        if expected is None:
            part = f"{name_of(cell)}{_boxes.text(cell.box)}"
            raise missed(header, f"it has no sum by which to check {part} without a keyframe")
        if total != expected:
            raise missed(header, f"{name_of(cell)} is not what the Sender began with")


def first_sums(
    message: Message, plan: Plan, placement: Placement, tensors: Sequence[Tensor], changes: Changes
) -> Sums:
    """Checks cells that the receiver has never written, and returns their present sums."""
    whole = [at for at, cell in enumerate(plan.cells) if cell.is_whole_piece]
    copies = {x: moved(message.data, x) for x in {tensors[at].device for at in whole}}
    views, blobs, borders = [], [], message.head.borders
    for at in whole:
        (name, index), blob, box, _ = plan.cells[at]
        views.append(_boxes.view(tensors[at].detach(), placement.slots[name][index].box, box))
        blobs.append(copies[tensors[at].device][borders[blob] : borders[blob + 1]])
    try:
        if whole:
            heads = message.blob_heads[[plan.cells[at].blob for at in whole]].view(torch.uint8)
            _ops._patch.default(views, blobs, heads, True, None)
    except ValueError as error:
        item, reason = refused_item(error)
        if item is None or "is not the base" not in reason:
            raise ValueError(f"message is damaged or malformed: {reason}") from None
        why = f"{name_of(plan.cells[whole[item]])} is not what the Sender began with"
        raise missed(message.head.header, why) from None
    present, overwritten, written = _cells.sums_of(tensors, plan.geometry, changes).swapaxes(0, 1)
    # A part whose every element is overwritten needs no base.
    dense = changes.dense
    parts = [at for at, cell in enumerate(plan.cells) if not (cell.is_whole_piece or dense[at])]
    check_bands(message, plan, parts, present - overwritten + written)
    sums: Sums = present
    return sums
