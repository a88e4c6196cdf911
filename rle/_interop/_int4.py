"""4-bit integers, two to a byte."""

from typing import Literal

import torch
from torch import Tensor

from .. import _checks
from .._jit_trace import refuse_trace
from .._subclasses import naming_wrappers
from .._symbolic import require
from .._typing import ArrayLike
from ._arrays import readable


def _read(obj: object, name: str, dtypes: tuple[torch.dtype, ...], order: str) -> Tensor:
    refuse_trace("pack_int4 or unpack_int4")
    tensor = _checks.in_memory(readable(obj, name), name)
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, but got {tensor.dtype}")
    if tensor.dim() == 0:
        raise ValueError(f"{name} must have a last dim to hold the pairs, but is 0-dim")
    if order not in ("low", "high"):
        raise ValueError(f"order must be 'low' or 'high', but got {order!r}")
    return tensor.resolve_neg()


def _check_range(x: Tensor) -> None:
    if x.numel() == 0 or x.is_meta:
        return
    low, high = (-8, 7) if x.dtype == torch.int8 else (0, 15)
    rule = f"x must hold values from {low} to {high}"
    # Under vmap, only the tensor of all samples can be read.
    whole = x if torch.compiler.is_compiling() else torch.func.debug_unwrap(x)
    extremes = torch.stack(whole.aminmax())
    fits = (extremes >= low) & (extremes <= high)
    require(fits, rule, lambda at: ValueError(f"{rule}, but holds {extremes.tolist()[at]}"))


@naming_wrappers
def pack_int4(x: ArrayLike, *, order: Literal["low", "high"] = "low") -> Tensor:
    """Packs pairs of 4-bit integers along the last dim into bytes.

    It waits for the device, to check the range of the values.

    Args:
        x: int8 from -8 to 7, or uint8 from 0 to 15, with an even last dim.
        order: The half of the byte that gets the first of a pair. DLPack's is "low", and that of
            TVM's `numpy()` is "high".

    Returns:
        A uint8 tensor whose last dim is half as long.

    Examples:
        >>> hex(rle.pack_int4(torch.tensor([1, -1], dtype=torch.int8)).item())
        '0xf1'
    """
    tensor = _read(x, "x", (torch.int8, torch.uint8), order)
    if tensor.shape[-1] % 2 != 0:
        raise ValueError(f"x must have an even last dim, but has shape {tuple(tensor.shape)}")
    _check_range(tensor)
    bits = tensor.view(torch.uint8)
    first, second = bits[..., 0::2], bits[..., 1::2]
    low, high = (first, second) if order == "low" else (second, first)
    return (low & 0xF).add_(high, alpha=16)


@naming_wrappers
def unpack_int4(
    packed: ArrayLike, *, signed: bool = True, order: Literal["low", "high"] = "low"
) -> Tensor:
    """Undoes `pack_int4`.

    Args:
        packed: A uint8 array.
        signed: Whether the values are from -8 to 7, and not from 0 to 15.
        order: The half of the byte that holds the first of a pair.

    Returns:
        A tensor whose last dim is twice as long: int8 if `signed`, and otherwise uint8.

    Examples:
        >>> rle.unpack_int4(torch.tensor([0xF1], dtype=torch.uint8), order="high").tolist()
        [-1, 1]
    """
    bits = _read(packed, "packed", (torch.uint8,), order)
    # Interleaving is slow, so each half moves to the top of one byte of a little-endian pair.
    pairs = bits.to(torch.int16, memory_format=torch.contiguous_format)
    if order == "low":
        pairs.bitwise_or_(pairs << 4).bitwise_left_shift_(4)
    else:
        pairs.mul_(1 + (1 << 12))
    halves = pairs.view(-1).view(torch.int8 if signed else torch.uint8).bitwise_right_shift_(4)
    return halves.view(*bits.shape[:-1], 2 * bits.shape[-1])
