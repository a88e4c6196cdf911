"""The operators that write blobs at each level."""

from typing import Any, NamedTuple

import torch

from .. import _checks

_ops = torch.ops.rle


class Writers(NamedTuple):
    tensor: Any
    entries: Any
    deltas: Any


_LEVELS = (
    Writers(_ops._compress.default, _ops._compress_entries.default, _ops._diff_all.default),
    Writers(
        _ops._compress_level1.default,
        _ops._compress_entries_level1.default,
        _ops._diff_all_level1.default,
    ),
)


def checked_level(level: object) -> int:
    number = _checks.integer(level, "level")
    if number not in (0, 1):
        raise ValueError(f"level must be 0 or 1, but got {number}")
    return number


def writers_at(level: object) -> Writers:
    return _LEVELS[checked_level(level)]
