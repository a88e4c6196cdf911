"""What the tests of compress_saved_tensors share."""

import contextlib
import copy
from unittest import mock

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import rle


def mostly_zero(*shape, device="cpu", dtype=torch.float32):
    return (torch.randn(shape) - 1).relu().to(device, dtype)


def memory_of(tensor):
    return StorageWeakRef(tensor.untyped_storage())


class Save(torch.autograd.Function):
    """Saves any tensors. `result.grad_fn.saved_tensors` unpacks them."""

    @staticmethod
    def forward(ctx, anchor, *tensors):
        ctx.save_for_backward(*tensors)
        return anchor.clone()


def save(*tensors, **options):
    with rle.compress_saved_tensors(**options) as stats:
        result = Save.apply(torch.zeros((), requires_grad=True), *tensors)
    return result, stats


def bits(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)


def compare_gradients(model, run, level=0):
    """Runs `run(model)` with and without compression, and returns the statistics."""
    found = []
    for context in contextlib.nullcontext, lambda: rle.compress_saved_tensors(level=level):
        twin = copy.deepcopy(model)
        torch.manual_seed(1)
        with context() as stats:
            loss = run(twin)
        loss.backward()
        found.append(torch.cat([bits(parameter.grad) for parameter in twin.parameters()]))
    assert torch.equal(*found)
    assert found[0].any()
    return stats


def mlp(activation=nn.ReLU):
    return nn.Sequential(nn.Linear(32, 256), activation(), nn.Linear(256, 256), activation())


@contextlib.contextmanager
def attempts():
    """Lists the bytes of each tensor that is compressed, whether or not its blob is kept."""
    sizes = []

    def compress(x, **options):
        sizes.append(x.nbytes)
        return rle.compress(x, **options)

    with mock.patch("rle._blobs._saved_memory.compress", compress):
        yield sizes
