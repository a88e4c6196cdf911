"""compress_saved_tensors at both levels beside activation checkpointing, on pretrained models."""

import argparse
import contextlib
import functools
import multiprocessing
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import rle

from . import measure, pretrained
from .saved_tensors import ALLOCATORS, release_freed_memory_at_once

MIB = 2**20
# Each model, and the class of the blocks that are checkpointed.
MODELS = {
    "ResNet-18": (lambda: pretrained.image_model(pretrained.RESNET, 32), "ResNetBasicLayer"),
    "distilgpt2": (lambda: pretrained.language_model(pretrained.GPT2, 2, 256), "GPT2Block"),
    "SmolLM2": (lambda: pretrained.language_model(pretrained.SMOL_LM, 2, 256), "LlamaDecoderLayer"),
}
LEVELS = {f"level {n}": functools.partial(rle.compress_saved_tensors, level=n) for n in (0, 1)}


@contextlib.contextmanager
def checkpointing(blocks: list[nn.Module]) -> Iterator[None]:
    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    yield
    for block in blocks:
        del block.forward


def stored(name: str, dtype: torch.dtype) -> dict[str, Any]:
    """Runs no backward pass, which takes minutes in bfloat16 on a processor that lacks it."""
    torch.manual_seed(0)
    model, batches = MODELS[name][0]()
    model.to(dtype)
    batch = {key: x.to(dtype) if x.is_floating_point() else x for key, x in batches().items()}
    row: dict[str, Any] = {"model": name, "dtype": str(dtype).removeprefix("torch.")}
    for way, context in LEVELS.items():
        with context() as stats:
            loss = model(**batch).loss
        del loss  # Only now, since the end of the block still compresses.
        row["saved MiB"] = stats.original_bytes / MIB
        row[way] = f"{stats.stored_bytes / stats.original_bytes - 1:+.0%}"
    return row


def costs(options: argparse.Namespace, name: str, release: bool) -> dict[str, Any]:
    if release:
        release_freed_memory_at_once()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    load, block_class = MODELS[name]
    model, batches = load()
    batch = batches()
    blocks = [module for module in model.modules() if type(module).__name__ == block_class]

    def step(context: Any) -> None:
        torch.manual_seed(0)
        model.zero_grad(set_to_none=False)  # So that the gradients are no part of the peak.
        with context():
            loss = model(**batch).loss
        loss.backward()

    contexts = {
        "plain": contextlib.nullcontext,
        **LEVELS,
        "checkpoints": lambda: checkpointing(blocks),
    }
    steps = {way: functools.partial(step, context) for way, context in contexts.items()}
    steps["plain"]()
    expected = [parameter.grad.clone() for parameter in model.parameters()]
    for way in LEVELS:
        steps[way]()
        if not all(map(torch.equal, expected, (each.grad for each in model.parameters()))):
            raise AssertionError("compression changed the gradients")
    peaks = {way: measure.peak_extra_bytes(call) for way, call in steps.items()}
    seconds = measure.race(steps, options.rounds)
    row = {"model": name, "peak MiB": peaks["plain"] / MIB, "step s": seconds["plain"]}
    for way in list(steps)[1:]:
        row[way] = ", ".join(f"{of[way] / of['plain'] - 1:+.0%}" for of in (peaks, seconds))
    return row


def main() -> None:
    options = measure.parser(__doc__).parse_args()
    report = measure.Report("saved_models", options)
    rows = [stored(name, dtype) for name in MODELS for dtype in (torch.float32, torch.bfloat16)]
    report.table("The change of the saved bytes", rows)
    # A process for each case, since the heap that one leaves behind would change the next.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = [
            {"allocator": allocator, **pool.apply(costs, (options, name, release))}
            for allocator, release in ALLOCATORS.items()
            for name in MODELS
        ]
    report.table("In float32, the change of the peak, and of the time", rows)


if __name__ == "__main__":
    main()
