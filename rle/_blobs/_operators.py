"""Declares the operators on blobs, deltas and sync messages."""

from typing import Any

import torch
from torch import Tensor

from .._op import declare, unknown_size


@declare("_compress", derivative="a blob holds no derivative", jit_trace=True)
@declare("_compress_entries", derivative="a blob holds no derivative", jit_trace=True)
def _new_blob(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(unknown_size(), dtype=torch.uint8)


# Deltas and messages refuse derivatives as they read an entry, where they know its name.


@declare("_diff", derivative=None)
def _diff(new_tensors: list[Tensor], *_: Any) -> list[Tensor]:
    return [_new_blob(new) for new in new_tensors]


@declare("_write_message", derivative=None)
def _write_message(tensors: list[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    table = tensors[0].new_empty((len(tensors), 2), dtype=torch.int64, device="cpu")
    return _new_blob(tensors[0]), table


@declare("_patch", derivative=None)
@declare("_update_cells", derivative=None)
@declare("_seal_message", derivative=None)
def _in_place(*_: Any) -> None:
    return None


@declare("_may_shrink", derivative=None, jit_trace=True)
def _may_shrink(xs: list[Tensor], largest_share: float) -> Tensor:
    return xs[0].new_empty(len(xs), dtype=torch.bool, device="cpu")


@declare("_read_blob", derivative=None)
@declare("_blob_heads", derivative=None)
@declare("_open_message", derivative=None)
@declare("_read_changes", derivative=None)
def _needs_values(*_: Any) -> Any:
    raise ValueError("blob must have values, but is on the meta device or fake")
