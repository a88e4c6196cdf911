"""Saves a TorchScript module for run_module.cpp, at the path given."""

import sys

import torch

import rle  # noqa: F401  (registers the operators)


class RoundTrip(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values, lengths = torch.ops.rle.encode(x)
        return lengths, torch.ops.rle.decode(values, lengths, x.shape)


if __name__ == "__main__":
    torch.jit.save(torch.jit.script(RoundTrip()), sys.argv[1])
