"""Checks of types and dtypes. Values and shapes are checked by the operators."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _torch
from ._bits import aligned, copy_, has_address, is_misaligned
from ._dispatch import call_detached
from ._interop._arrays import readable, writable
from ._jit_trace import in_jit_trace, refuse_trace
from ._subclasses import check_operand

INTEGER_DTYPES = frozenset(
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
FLOAT8_DTYPES = frozenset(
    (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
)
REAL_FLOATING_DTYPES = FLOAT8_DTYPES | {torch.float16, torch.bfloat16, torch.float32, torch.float64}
# The dtypes of block-scaled formats. The scale has no sign bit, and a float4 element is a pair.
MICROSCALING_DTYPES = frozenset((torch.float8_e8m0fnu, torch.float4_e2m1fn_x2))
DTYPES = (
    INTEGER_DTYPES
    | REAL_FLOATING_DTYPES
    | MICROSCALING_DTYPES
    | {torch.bool, torch.complex64, torch.complex128}
)
# Most arguments are plain tensors of these dtypes, which pass every check of `source`.
_ALIGNED, _STRIDED = DTYPES - {torch.complex128}, torch.strided


def _supported(tensor: Tensor, name: str) -> Tensor:
    if tensor.dtype not in DTYPES:
        raise TypeError(
            f"{name} must be bool, an integer of 8 to 64 bits, a real float, complex64 or "
            f"complex128, but got {tensor.dtype}"
        )
    return dense(tensor, name)


def dense(tensor: Tensor, name: str) -> Tensor:
    if tensor.layout != torch.strided or tensor.is_nested:
        kind = "a nested one" if tensor.is_nested else tensor.layout
        raise TypeError(f"{name} must be a dense tensor, but got {kind}")
    return tensor


def extent(tensor: Tensor) -> int:
    """The number of storage elements from the tensor's first element to its last, inclusive."""
    dims = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in dims) if tensor.numel() else 0


def in_memory(tensor: Tensor, name: str) -> Tensor:
    """Checks that the storage is large enough. Torch's kernels crash if it was resized smaller."""
    if dense(tensor, name).numel() > 0 and has_address(tensor):
        needed = (tensor.storage_offset() + extent(tensor)) * tensor.itemsize
        available = tensor.untyped_storage().nbytes()
        if available < needed:
            raise ValueError(
                f"{name} needs {needed} bytes of storage, but its storage holds {available}"
            )
    return tensor


def _is_lazy(tensor: Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()


def source(obj: object, name: str) -> Tensor:
    """`obj` as a dense input tensor of a supported dtype."""
    if (
        type(obj) is Tensor
        and obj.dtype in _ALIGNED
        and obj.layout == _STRIDED
        and not obj.is_nested
    ):
        return obj
    tensor = _supported(obj if isinstance(obj, Tensor) else readable(obj, name), name)
    check_operand(tensor, name)
    # Torch itself copies a lazy view before an operator sees it.
    return aligned(tensor) if is_misaligned(tensor) and _is_lazy(tensor) else tensor


def integers(obj: object, name: str) -> Tensor:
    tensor = source(obj, name)
    if tensor.dtype not in INTEGER_DTYPES:
        raise TypeError(f"{name} must have an integer dtype, but got {tensor.dtype}")
    return tensor


def same_dtype(tensor: Tensor, name: str, model: Tensor, model_name: str) -> None:
    if tensor.dtype != model.dtype:
        raise TypeError(
            f"{name} must have the dtype of {model_name}, {model.dtype}, but got {tensor.dtype}"
        )


def device(value: object) -> None:
    """Checks the argument of `to`. `Tensor.to` would also take a dtype, and cast the lengths."""
    if not isinstance(value, (torch.device, str, int)):
        raise TypeError(f"device must be a torch.device, str or int, but got {value!r}")


def integer(value: Any, name: str) -> int:
    """`value` as an int. Symbolic ints pass as they are."""
    if not isinstance(value, (int, torch.SymInt)):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, but got {type(value).__name__}")
        if isinstance(value, Tensor):
            refuse_trace(f"{name} as a tensor or the size of one")
        value = operator.index(value)
    if isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, but got bool")
    return value  # type: ignore[no-any-return]


def whole_number(number: Any, name: str) -> int:
    """`number` as an int from 0 to 2**63 - 1. Symbolic ints pass as they are."""
    if not is_dynamo_compiling() and type(number) is int and 0 <= number < 2**63:
        return number
    value = integer(number, name)
    if not torch.compiler.is_compiling() and not 0 <= value < 2**63:
        raise ValueError(f"{name} must be from 0 to 2**63 - 1, but got {value}")
    return value


def dim(value: Any, shape: Sequence[int], name: str) -> int:
    """`value` as a dim of `name`, counted from the front."""
    index = integer(value, "dim")
    if not -len(shape) <= index < len(shape):
        raise ValueError(
            f"dim must be a dim of {name}, whose shape is {tuple(shape)}, but got {index}"
        )
    return index + len(shape) if index < 0 else index


def promotable(dtypes: Sequence[torch.dtype], name: str) -> None:
    if torch.compiler.is_compiling():
        return
    try:
        functools.reduce(torch.promote_types, dtypes)
    except RuntimeError as error:
        raise TypeError(f"the dtypes of {name} must have a common one: {error}") from None


def jagged(nested: Any, name: str) -> tuple[Tensor, Tensor, Tensor | None]:
    """The values, offsets and lengths of a nested tensor that is jagged along dim 1."""
    if nested.layout != torch.jagged or _torch.ragged_dim(nested) != 1:
        raise TypeError(
            f"{name} must be a dense tensor, or a nested one of layout torch.jagged that is ragged "
            "in dim 1: pass its .unbind() instead"
        )
    return source(nested.values(), name), nested.offsets(), nested.lengths()


def scalar(number: complex) -> Tensor:
    """A Python number as a 0-dim CPU tensor, since the stable ABI has no `Scalar` arguments.

    The dtype holds it exactly. The caller makes sure that an int fits in int64 or uint64.
    """
    if isinstance(number, int):
        dtype = torch.int64 if number < 2**63 else torch.uint64
    else:
        dtype = torch.complex128 if isinstance(number, complex) else torch.float64
    return torch.tensor(number, dtype=dtype, device="cpu")


def _is_traced(size: object) -> bool:
    """`torch.jit.trace` follows sizes as tensors, which a `torch.Size` may then hold."""
    return isinstance(size, Tensor) and in_jit_trace() and size.dtype == torch.int64


def shape(value: Any, name: str) -> torch.Size:
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a sequence of integers, but got {type(value).__name__}")
    name = f"each size in {name}"
    return torch.Size([size if _is_traced(size) else whole_number(size, name) for size in value])


def countable(sizes: Sequence[int], name: str) -> None:
    """Refuses a shape as the operators do, which cannot be given a size beyond int64."""
    is_known = not (torch.compiler.is_compiling() or in_jit_trace())
    if is_known and math.prod(filter(None, sizes)) >= 2**63 - 1:
        raise ValueError(
            f"{name} must have fewer than 2^63 - 1 elements, but the shape is {tuple(sizes)}"
        )


def destination(obj: object, name: str, values: Tensor) -> Tensor:
    """`obj` as a tensor that may be overwritten with `values`."""
    tensor = _supported(obj if isinstance(obj, Tensor) else writable(obj, name), name)
    check_operand(tensor, name, written=True)
    same_dtype(tensor, name, values, "values")
    if torch.is_grad_enabled() and (tensor.requires_grad or values.requires_grad):
        raise ValueError(
            f"writing to {name} gives no gradient, but {name if tensor.requires_grad else 'values'}"
            " requires grad: use torch.no_grad(), or rle.decode without out="
        )
    may_overwrite(tensor, name)
    return tensor


def may_overwrite(tensor: Tensor, name: str) -> None:
    if torch.compiler.is_compiling():
        return
    if tensor.requires_grad and tensor.is_leaf and torch.is_grad_enabled():
        raise ValueError(f"{name} is a leaf that requires grad: use torch.no_grad()")
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError(f"{name} is an inference tensor: write to it in inference mode")


def written(tensor: Tensor) -> None:
    """Bumps the version counter, which operators on the stable ABI cannot do themselves."""
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version(tensor)


def write(op: Any, tensor: Tensor, *arguments: Any) -> None:
    """Calls an operator that writes to `tensor`, which `destination` gave."""
    if not torch.compiler.is_compiling() and _is_lazy(tensor):
        # Torch resolves lazy views only for operators that return their destination.
        resolved = aligned(tensor).resolve_conj().resolve_neg()
        call_detached(op, resolved, *arguments)
        copy_(tensor, resolved)
    else:
        call_detached(op, tensor, *arguments)
        written(tensor)
