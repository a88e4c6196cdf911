"""Copies of small arguments from the host to a GPU, for which the host does not wait."""

import torch
from torch import Tensor

from . import _bits


def uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. The caller may change `tensor` as soon as this returns."""
    if not (tensor.is_cpu and device.type == "cuda" and _bits.has_address(tensor)):
        return tensor.to(device)
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            # A replay would read host memory that has long been freed.
            raise RuntimeError(
                "a CUDA graph cannot capture this call, because it copies an argument from the "
                "host: pass it on the device"
            )
        # The driver may wait for the stream to copy pageable memory. Torch keeps pinned memory
        # until its copy is done.
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        _bits.copy_(pinned, tensor)
        return pinned.to(device, non_blocking=True)
