"""Knows which encodings need no check.

Note [Trusted results]
On a GPU, checking an encoding makes the host wait. What an encoder has made is well formed, so the
result remembers its tensors and their versions, and is not checked while those stay the same.
Version counters miss what autograd misses too, such as a write through `.data`. Unchecked kernels
stay in bounds even then. On the CPU a check is nearly free, and is always made.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _torch
from .._bits import has_address
from .._native import cpu_calls_wait


def _state(tensor: Tensor) -> tuple[int, int]:
    return _torch.version_of(tensor), tensor.data_ptr()


class Trust(NamedTuple):
    """An encoding's structure as it was made."""

    tensors: Sequence[Tensor]  # Held, so that no other tensor can take the address of one.
    states: list[tuple[int, int]]
    sizes: object

    def covers(self, tensors: Sequence[Tensor], sizes: object) -> bool:
        return (
            list(map(id, tensors)) == list(map(id, self.tensors))
            and list(map(_state, tensors)) == self.states
            and sizes == self.sizes
        )


def is_useful(steps: Tensor) -> bool:
    """Whether a check would wait, and a change would show. Inference tensors have no version."""
    if is_dynamo_compiling() or not (steps.is_cuda or cpu_calls_wait()):
        return False
    return has_address(steps) and bool(_torch.version_of) and not steps.is_inference()


def in_present(tensors: Sequence[Tensor], sizes: object) -> Trust:
    return Trust(tensors, list(map(_state, tensors)), sizes)
