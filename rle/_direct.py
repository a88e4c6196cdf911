"""Calls that skip torch's dispatcher. See Note [Direct calls] in csrc/ops/runs/direct.h.

Each returns None where the dispatcher must take the call. Dynamo cannot trace them.
"""

import torch

from . import _torch
from ._native import allow_direct_calls, decode_directly, encode_directly

__all__ = ["decode_directly", "encode_directly"]

if (_hooks := _torch.direct_call_hooks()) is not None:
    allow_direct_calls(
        tensor=torch.Tensor,
        parameter=torch.nn.Parameter,
        is_neg=torch.Tensor.is_neg,
        is_conj=torch.Tensor.is_conj,
        grad_enabled=torch.is_grad_enabled,
        **_hooks,
    )
