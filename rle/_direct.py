"""Calls that skip torch's dispatcher. See Note [Direct calls] in csrc/ops/runs/direct.h.

Each returns None where the dispatcher must take the call. Dynamo cannot trace them.
"""

import contextlib
from typing import Any

import torch
from torch.autograd import forward_ad

from ._native import allow_direct_calls, decode_directly, encode_directly

__all__ = ["decode_directly", "encode_directly"]


def _allow(private: Any) -> None:
    allow_direct_calls(
        tensor=torch.Tensor,
        parameter=torch.nn.Parameter,
        # Sparse, meta and torch.func's wrappers, and any tensor under a dispatch mode.
        is_special=private._dispatch_isTensorSubclassLike,
        is_neg=torch.Tensor.is_neg,
        is_conj=torch.Tensor.is_conj,
        grad_enabled=torch.is_grad_enabled,
        forward_ad=forward_ad,
        observers=(
            private._is_torch_function_mode_enabled,
            private._are_functorch_transforms_active,
            private._is_tracing,
            private._autograd._profiler_enabled,
        ),
        to_handle=private._aoti.unsafe_alloc_void_ptr_from_tensor,
        from_handles=private._aoti.alloc_tensors_by_stealing_from_void_ptrs,
    )


# One build serves later versions of torch too. If one drops a name above, calls are only slower.
with contextlib.suppress(AttributeError):
    _allow(torch._C)
