"""Copies, joins and allocations that work for every dtype.

Which of torch's kernels lack the rare dtypes depends on the device, the strides, the size and
deterministic mode. All take plain integers, so rare elements are moved as those. Every step in
Python that moves a caller's elements goes through this module.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _torch
from ._jit_trace import in_jit_trace
from ._subclasses import is_wrapper

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def has_address(tensor: Tensor) -> bool:
    """Whether `data_ptr()` is real. It is not for traced, meta, vmapped or wrapper tensors."""
    if torch.compiler.is_compiling() or type(tensor) not in (Tensor, torch.nn.Parameter):
        return False
    return not (tensor.is_meta or _torch.is_func_wrapper(tensor))


def is_rare(dtype: torch.dtype) -> bool:
    """True for floats of one byte, and for unsigned integers of more."""
    if dtype.is_floating_point:
        return dtype.itemsize == 1
    return dtype in (torch.uint16, torch.uint32, torch.uint64)


def as_integers(tensor: Tensor) -> Tensor:
    return tensor.view(_INTEGERS[tensor.itemsize])


def _is_mapped(tensor: Tensor) -> bool:
    """Whether vmap has wrapped it, at any level of `torch.func`."""
    if not _torch.is_func_wrapper(tensor):
        return False
    return _torch.is_batched(tensor) or _is_mapped(_torch.func_unwrapped(tensor))


def _can_view(tensors: Sequence[Tensor]) -> bool:
    """TorchScript, lazy views and wrapper subclasses may refuse a view as another dtype."""
    if any(x.dtype != tensors[0].dtype for x in tensors):
        return False
    if torch.compiler.is_compiling():
        # A traced program could lose its derivatives in integers, and Inductor cannot view float4.
        return not tensors[0].is_floating_point()
    if not _torch.vmap_views_dtypes and any(map(_is_mapped, tensors)):
        return False
    return not (in_jit_trace() or any(x.is_neg() or is_wrapper(x) for x in tensors))


def is_misaligned(tensor: Tensor) -> bool:
    """Torch's kernels crash on a complex128 at no multiple of 16, where `frombuffer` can put it."""
    if tensor.dtype != torch.complex128 or torch.compiler.is_compiling():
        return False
    if _torch.is_func_wrapper(tensor):
        return is_misaligned(_torch.func_unwrapped(tensor))
    return has_address(tensor) and tensor.data_ptr() % 16 != 0


def aligned(tensor: Tensor) -> Tensor:
    """The tensor, or if it is misaligned a copy that was made from its real numbers."""
    if not is_misaligned(tensor):
        return tensor
    if tensor.is_conj():
        return aligned(tensor.conj()).conj()
    parts = torch.view_as_real(tensor).clone(memory_format=torch.contiguous_format)
    return torch.view_as_complex(parts)


def _requires_grad(tensor: Tensor) -> bool:
    """A tensor that vmap has wrapped does not show it."""
    if tensor.requires_grad or not _torch.is_func_wrapper(tensor):
        return tensor.requires_grad
    return _requires_grad(_torch.func_unwrapped(tensor))


def _may_need_derivative(tensors: Sequence[Tensor]) -> bool:
    if not tensors[0].is_floating_point():
        return False
    in_forward_mode = _torch.may_be_in_forward_mode()
    return in_forward_mode or (torch.is_grad_enabled() and any(map(_requires_grad, tensors)))


class _Recode(torch.autograd.Function):
    """Turns each one-byte float into the float32 whose value is its byte, or back.

    Autograd follows no integers, but it follows these through a move. Derivatives are recoded too.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, dtype: torch.dtype) -> Tensor:
        if dtype == torch.float32:
            return x.view(torch.uint8).to(dtype)
        return x.to(torch.uint8).view(dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.source, ctx.target = inputs[0].dtype, inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _recoded(grad, ctx.source), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return _recoded(tangent, ctx.target)


def _recoded(x: Tensor, dtype: torch.dtype) -> Tensor:
    recoded: Tensor = _Recode.apply(x, dtype)
    return recoded


def _in_autocast(tensor: Tensor) -> bool:
    """Under autocast, `cat` and a few more refuse every small float but autocast's own."""
    return (tensor.is_cpu or tensor.is_cuda) and torch.is_autocast_enabled(tensor.device.type)


def without_autocast(tensor: Tensor) -> contextlib.AbstractContextManager[Any]:
    if _in_autocast(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return contextlib.nullcontext()


def moved(move: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`move(*tensors)`, whose result must hold only zeros and their elements, each at most once."""
    dtype = tensors[0].dtype
    if not (is_rare(dtype) and _can_view(tensors)):
        with without_autocast(tensors[0]):
            return move(*[aligned(x) for x in tensors])
    if _may_need_derivative(tensors):
        return _recoded(move(*[_recoded(x, torch.float32) for x in tensors]), dtype)
    return move(*[as_integers(x) for x in tensors]).view(dtype)


def moved_plainly(move: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """As `moved`, but leaves tensors that may need a derivative to torch's own kernels.

    A vmap rule can neither call an `autograd.Function` nor turn autocast off. And a copy to another
    device cannot be recoded before it has arrived.
    """
    first = tensors[0]
    is_awkward = is_rare(first.dtype) or (first.itemsize == 2 and _in_autocast(first))
    if not (is_awkward and _can_view(tensors)) or _may_need_derivative(tensors):
        return move(*[aligned(x) for x in tensors])
    integers = [as_integers(x) for x in tensors]
    result = move(*integers)
    return first if result is integers[0] else result.view(first.dtype)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return moved(lambda *parts: torch.cat(parts, dim), *tensors)


def clone(tensor: Tensor) -> Tensor:
    return moved(lambda x: x.clone(), tensor)


def contiguous(tensor: Tensor) -> Tensor:
    return moved(lambda x: x.contiguous(), tensor)


def flatten(tensor: Tensor, last_dim: int = -1) -> Tensor:
    if not is_rare(tensor.dtype) or tensor.dim() == 1:  # Small calls would notice the detour.
        return aligned(tensor).flatten(0, last_dim)
    return moved(lambda x: x.flatten(0, last_dim), tensor)


def copy_(dst: Tensor, source: Tensor) -> None:
    source = aligned(source)
    if is_misaligned(dst):
        source = source.to(dst.dtype)
        dst, source = (dst.conj(), source.conj()) if dst.is_conj() else (dst, source)
        dst, source = torch.view_as_real(dst), torch.view_as_real(source.resolve_conj())
    both = dst, source
    if is_rare(dst.dtype) and _can_view(both) and not _may_need_derivative(both):
        dst, source = as_integers(dst), as_integers(source)
    dst.copy_(source)


def allocated(allocate: Callable[[torch.dtype], Tensor], dtype: torch.dtype) -> Tensor:
    """`allocate(dtype)`. In deterministic mode, torch fills even an empty tensor."""
    return allocate(_INTEGERS[dtype.itemsize]).view(dtype) if is_rare(dtype) else allocate(dtype)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return allocated(
        lambda stored_dtype: torch.empty(shape, dtype=stored_dtype, device=device), dtype
    )
