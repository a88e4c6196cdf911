"""Conditions that a traced program may be unable to decide, as they depend on the data.

A check of sizes uses `holds`, and a check of a tensor's values uses `require`. Both act at once in
eager code, and leave an assertion in a traced program. SymPy is slow to import, so the parts of
torch that need it are imported only while tracing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _torch


def _is_symbolic(condition: object) -> bool:
    # Dynamo shows a symbolic condition as a bool.
    return is_dynamo_compiling() or isinstance(condition, torch.SymBool)


def known_true(condition: Any) -> bool:
    """Chooses between two branches. A condition that cannot be decided counts as False."""
    if not _is_symbolic(condition):
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def holds(condition: Any) -> bool:
    """A condition that cannot be decided counts as True, and the program asserts it as it runs."""
    if not _is_symbolic(condition):
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import guard_or_true

    if not guard_or_true(condition):
        return False
    _torch.assume(condition)
    return True


def require(flags: Tensor, rule: str, error: Callable[[int], Exception] | None = None) -> None:
    """Raises unless all flags are set, which waits for their device.

    Eager code raises `error` of the index of the first clear flag, or else `rule` as a ValueError.
    """
    if torch.compiler.is_compiling():
        _torch.assert_async(flags.all(), rule)
    elif not (flags if flags.dim() == 0 else flags.all()):
        raise ValueError(rule) if error is None else error(int((~flags).flatten().nonzero()[0]))


def same_sizes(sizes: Sequence[int], wanted: Sequence[int], but: int | None = None) -> bool:
    """Whether two shapes agree, except in the dim `but`."""
    if len(sizes) != len(wanted):
        return False
    for dim, size in enumerate(sizes):
        if dim != but and not holds(size == wanted[dim]):
            return False
    return True


def as_size(number: Any) -> int:
    """Tells a tracer that a number which was read from a tensor is not negative."""
    if torch.compiler.is_compiling():
        _torch.assume(number >= 0)
    return number  # type: ignore[no-any-return]


def needs_wide(size: int) -> bool:
    """Whether steps must be int64. Unlike `known_true`, this does not constrain a dynamic size."""
    if not torch.compiler.is_compiling():
        return size >= 2**31
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(size >= 2**31)
