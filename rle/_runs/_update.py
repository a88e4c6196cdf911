"""Writing sparse runs into a tensor, at their kept positions only."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from .. import _bits, _checks
from .._dispatch import in_transform
from .._jit_trace import refuse_trace
from .._subclasses import naming_wrappers
from .._typing import Array
from ._decode import shaped_destination
from ._single import SparseRuns

_ops = torch.ops.rle


def _sparse_destination(dst: object, sparse: SparseRuns) -> Tensor:
    if not isinstance(sparse, SparseRuns):
        raise TypeError(f"sparse must be a SparseRuns, but got {type(sparse).__name__}")
    return shaped_destination(dst, "dst", sparse.values, sparse.shape)


def _as_elements(dst: Tensor, sparse: SparseRuns, check: bool) -> tuple[Any, ...]:
    """The operators' first arguments. Kept slices become kept elements, with their dim first."""
    values, gaps, count = sparse.values, sparse.gaps, sparse._count
    check = sparse._needs(check)
    if not sparse._sliced:
        return dst, values, gaps, count, check
    begins, ends = sparse._bounds(check)
    dst, values = dst.movedim(sparse._axis, 0), values.movedim(sparse._axis, 0)
    size = math.prod(dst.shape[1:])
    skipped = begins - torch.cat([ends.new_zeros(1), ends])[:-1]
    gaps = skipped.new_zeros(skipped.shape[0], size)
    gaps[:, :1] = skipped[:, None] * size
    # The elements of padding, and of slices past the end, become padding.
    gaps = gaps.where((begins < ends)[:, None], -1)
    return dst, _bits.flatten(values), gaps.flatten(), None, False


def patch_(dst: Array, sparse: SparseRuns, *, check: bool = True) -> Array:
    """Overwrites the kept positions of `dst` with the kept values, and touches no others.

    Args:
        dst: The array to write to, with the shape, dtype and device of `sparse`.
        sparse: The positions and their new values.
        check: If False, the gaps are not validated, and the call does not wait for the device.
            Nor does it wait for an encoder's unchanged result, which needs no check.

    Returns:
        `dst`.

    Raises:
        ValueError: If `sparse` is malformed, or `dst` has another shape or device or cannot be
            written to.

    Examples:
        >>> old, new = torch.tensor([1, 2, 3]), torch.tensor([1, 0, 3])
        >>> rle.patch_(old, rle.encode_sparse(new, reference=old)).tolist()
        [1, 0, 3]
    """
    tensor = _sparse_destination(dst, sparse)
    _checks.write(_ops._update.default, *_as_elements(tensor, sparse, check), False, None)
    return dst


def _promotes(alpha: torch.dtype, dtype: torch.dtype) -> bool:
    if dtype.is_complex:
        return False
    return alpha.is_complex or (alpha.is_floating_point and not dtype.is_floating_point)


def _read_alpha(alpha: Any, dst: Tensor) -> Tensor | None:
    dtype = dst.dtype
    if isinstance(alpha, Tensor) and alpha.dim() == 0:
        if alpha.requires_grad and torch.is_grad_enabled():
            raise ValueError("add_ gives no gradient, but alpha requires grad: use torch.no_grad()")
        if alpha.is_cuda and alpha.device == dst.device and not _promotes(alpha.dtype, dtype):
            return _checks.source(alpha, "alpha")  # The kernel reads it, so nothing waits.
        if in_transform():
            return alpha.cpu()  # A number would lose its tangent, which the operator refuses.
        refuse_trace("alpha as a tensor on the CPU")
        alpha = alpha.item()
    if isinstance(alpha, (int, numbers.Integral)):
        if not -(2**63) <= int(alpha) < 2**63:
            raise ValueError(f"alpha must fit in int64, but got {alpha}")
        return None if alpha == 1 else _checks.scalar(int(alpha))
    if isinstance(alpha, (float, numbers.Real)) and (dtype.is_floating_point or dtype.is_complex):
        return _checks.scalar(float(alpha))
    if isinstance(alpha, (complex, numbers.Complex)) and dtype.is_complex:
        return _checks.scalar(complex(alpha))
    raise TypeError(f"alpha must be a number that needs no promotion of {dtype}, but got {alpha!r}")


@naming_wrappers
def add_(
    dst: Array, sparse: SparseRuns, alpha: complex | Tensor = 1, *, check: bool = True
) -> Array:
    """Does `dst += alpha * sparse` at the kept positions, and touches no others.

    Args:
        dst: The array to add to, with the shape, dtype and device of `sparse`. It cannot be float8
            or float4.
        sparse: The positions and the values to add.
        alpha: A number or 0-dim tensor. It cannot promote the dtype, so integers need an integer.
        check: If False, the gaps are not validated, and the call does not wait for the device.
            Nor does it wait for an encoder's unchanged result, which needs no check.

    Returns:
        `dst`.

    Raises:
        TypeError: As `patch_` does, or if the dtype is float8 or float4, or `alpha` would promote
            it.
        ValueError: As `patch_` does, or if an integer `alpha` does not fit in int64.

    Examples:
        >>> sparse = rle.encode_sparse(torch.tensor([0.0, 4.0, 0.0]))
        >>> rle.add_(torch.ones(3), sparse, alpha=0.5).tolist()
        [1.0, 3.0, 1.0]
    """
    tensor = _sparse_destination(dst, sparse)
    if tensor.dtype in _checks.FLOAT8_DTYPES or tensor.dtype in _checks.MICROSCALING_DTYPES:
        raise TypeError(f"dst must have a dtype that torch.add takes, but got {tensor.dtype}")
    factor = _read_alpha(alpha, tensor)
    _checks.write(_ops._update.default, *_as_elements(tensor, sparse, check), True, factor)
    return dst
