"""What a job is, and the checks that its results must pass."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ..gpu import LOG2_SIZES
from ..measure import Call

Shape = tuple[int, ...]
Check = Callable[[Any], bool]

TRAINING = 2**22
# No run allows more elements than this, so a job of this size is as large as the run allows.
LARGEST = 2 ** LOG2_SIZES[-1]


class Way(NamedTuple):
    """One way to do a job. Only `call` is timed."""

    call: Call
    is_right: Check
    # This runs before each call, and undoes what the last one changed.
    prepare: Call = lambda: None


class Trial(NamedTuple):
    """The ways to do a job on the same inputs."""

    ours: Way
    peers: Mapping[str, Way]
    least_bytes: int  # Any implementation must read or write this many.


class Job(NamedTuple):
    name: str
    make_trial: Callable[[Shape, str], Trial]  # It takes a shape and a device.
    training: tuple[Shape, ...] = ((TRAINING,),)
    large: Shape = (LARGEST,)
    # True if torch has no counterpart, so that the peers do something simpler.
    has_stand_in: bool = False


def shrunk(shape: Shape, limit: int) -> Shape:
    """Halves the longest side until the shape has at most `limit` elements."""
    sides = list(shape)
    while math.prod(sides) > limit:
        sides[sides.index(max(sides))] //= 2
    return tuple(sides)


def ways(forms: Iterable[tuple[str, Call]] | Mapping[str, Call], is_right: Check) -> dict[str, Way]:
    return {name: Way(call, is_right) for name, call in dict(forms).items()}


def total_bytes(*parts: Any) -> int:
    return sum(part.nbytes for part in parts)


def equal_to(*wanted: Tensor) -> Check:
    """The result is one tensor or a sequence of them. Their dtypes do not count."""

    def is_right(result: Any) -> bool:
        found = (result,) if isinstance(result, Tensor) else result
        return all(a.to(b.dtype).equal(b) for a, b in zip(found, wanted, strict=True))

    return is_right


def close_to(wanted: Tensor, relative: float, absolute: float) -> Check:
    """This is for sums, whose rounding depends on their order."""

    def is_right(found: Tensor) -> bool:
        same_shape = found.shape == wanted.shape
        return same_shape and found.to(wanted.dtype).allclose(wanted, relative, absolute)

    return is_right
