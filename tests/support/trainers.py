"""A model under the DDP hook whose gradients a test dictates, and what the hook should give."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from rle.distributed import SparseGradientState, sparse_gradient_hook

SIZES = [700, 700, 3000, 1, 700]  # Equal sizes let a mix-up of parameters go without an error.
TINY_BUCKETS = 0.005
DEFAULTS = {"per_parameter": None, "carry_over": None}
LOSSLESS = {"per_parameter": True, "carry_over": 1.0}


class Dictated(nn.Module):
    """Its input is a list of the gradients that its parameters get. None leaves one unused."""

    def __init__(self, weights):
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, gradients):
        pairs = zip(self.weights, gradients, strict=True)
        return sum((w * g.conj()).real.sum() for w, g in pairs if g is not None)


class Trainer:
    """Its hook is lossless unless told otherwise, so that a test can account for everything."""

    def __init__(self, rank, density, weights=None, ddp=None, **options):
        weights = weights or [torch.zeros(size) for size in SIZES]
        self.module = Dictated([weight.clone() for weight in weights]).to(rank.device)
        self.model = DistributedDataParallel(self.module, bucket_cap_mb=TINY_BUCKETS, **ddp or {})
        self.state = SparseGradientState(self.model, density, **{**LOSSLESS, **options})
        self.layouts = []
        # The state has the model's only hook, so a wrapper shows which buckets it gets.
        places = {id(weight): index for index, weight in enumerate(self.module.weights)}
        layouts = self.layouts

        def hook(state, bucket):
            if bucket.index() == 0:
                layouts.append([])
            layouts[-1].append([places[id(weight)] for weight in bucket.parameters()])
            return sparse_gradient_hook(state, bucket)

        self.model.register_comm_hook(self.state, hook)

    def random(self, step, rank_index):
        """Any rank can work out any other's gradients."""
        generator = torch.Generator().manual_seed(1000 * step + rank_index)
        return [
            torch.randn(w.shape, dtype=w.dtype, generator=generator).to(w.device)
            for w in self.module.weights
        ]

    def step(self, gradients, scale=lambda loss: loss):
        self.model.zero_grad()
        scale(self.model(gradients)).backward()
        return [None if w.grad is None else w.grad.clone() for w in self.module.weights]

    def residuals(self):
        return list(self.state.state_dict()["residuals"].values())


class Reference:
    """Top-k with error feedback for all ranks at once, in plain torch."""

    def __init__(self, rank, density):
        self.density = density
        self.owed = [torch.zeros(rank.world_size, size, device=rank.device) for size in SIZES]

    def step(self, gradients_by_rank):
        means = []
        for owed, gradients in zip(self.owed, zip(*gradients_by_rank, strict=True), strict=True):
            owed += torch.stack(gradients)
            count = max(1, round(self.density * owed.shape[1]))
            best = owed.abs().argsort(descending=True, stable=True)[:, :count]
            sent = torch.zeros_like(owed).scatter(1, best, owed.gather(1, best))
            owed -= sent
            means.append(sent.mean(0))
        return means

    def residuals(self, rank):
        return [owed[rank.index] for owed in self.owed]


def tensors(rank, *rows):
    return [torch.tensor(row, dtype=torch.float32, device=rank.device) for row in rows]


def all_random(trainer, rank, step):
    return [trainer.random(step, index) for index in range(rank.world_size)]


def mean_of(gradients_by_rank):
    return [torch.stack(each).mean(0) for each in zip(*gradients_by_rank, strict=True)]


def assert_same_bits(found, expected):
    assert_close(found, expected, rtol=0, atol=0)


def assert_same_on_all_ranks(tensors):
    own = torch.cat([tensor.flatten().view(torch.uint8) for tensor in tensors])
    first = own.clone()
    dist.broadcast(first, 0)
    assert torch.equal(own, first)
