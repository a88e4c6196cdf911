"""What compress_saved_tensors saves in peak memory, and costs in time, on ReLU convolutions.

With --smol-lm, what it costs where nothing shrinks. That needs transformers.
"""

import argparse
import contextlib
import ctypes
import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import rle
from benchmarks import measure

MIB = 2**20
TRAINING_STEPS = 30
# Whether freed memory goes back to the system at once.
ALLOCATORS = {"default": False, "MALLOC_MMAP_THRESHOLD_=65536": True}


def digit_images(size: int) -> tuple[Tensor, Tensor]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.from_numpy(digits.images).float()[:, None] / 16
    return nn.functional.interpolate(images, size, mode="bilinear"), torch.from_numpy(digits.target)


def network(normalised: bool) -> nn.Module:
    """In the manner of VGG: twelve convolutions, halving the image after every four."""
    layers: list[nn.Module] = []
    channels = 1
    for width in (16, 32, 64):
        for _ in range(4):
            convolution = nn.Conv2d(channels, width, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight)
            norm = nn.BatchNorm2d(width) if normalised else nn.Identity()
            layers += [convolution, norm, nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 10))


def step(model: nn.Module, images: Tensor, labels: Tensor, compressed: bool) -> Any:
    model.zero_grad()
    with rle.compress_saved_tensors() if compressed else contextlib.nullcontext() as stats:
        loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    if images.is_cuda:
        torch.cuda.synchronize()
    return stats


def trained(normalised: bool, images: Tensor, labels: Tensor) -> nn.Module:
    """A few steps, since training changes how many activations are zero."""
    torch.manual_seed(0)
    model = network(normalised).to(images.device)
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.randint(len(images), (TRAINING_STEPS, 16)):
        step(model, images[batch], labels[batch], compressed=False)
        optimizer.step()
    return model


def peak_bytes(call: measure.Call, device: torch.device) -> int:
    if device.type == "cpu":
        return measure.peak_extra_bytes(call)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def release_freed_memory_at_once() -> None:
    """As MALLOC_MMAP_THRESHOLD_=65536 does. Otherwise glibc keeps freed blocks of up to 32 MiB."""
    mmap_threshold = -3
    ctypes.CDLL(None).mallopt(mmap_threshold, 65536)


def compare(model: nn.Module, images: Tensor, labels: Tensor, rounds: int) -> dict[str, object]:
    plain, compressed = (functools.partial(step, model, images, labels, on) for on in (False, True))
    plain()
    expected = [parameter.grad for parameter in model.parameters()]
    stats = compressed()
    if not all(map(torch.equal, expected, (parameter.grad for parameter in model.parameters()))):
        raise AssertionError("compression changed the gradients")
    peaks = [peak_bytes(call, images.device) for call in (plain, compressed)]
    seconds = measure.race({"plain": plain, "compressed": compressed}, rounds)
    return {
        "saved MiB": stats.original_bytes / MIB,
        "stored MiB": stats.stored_bytes / MIB,
        "peak MiB": peaks[0] / MIB,
        "compressed peak MiB": peaks[1] / MIB,
        "peak change": f"{peaks[1] / peaks[0] - 1:+.0%}",
        "step ms": seconds["plain"] * 1e3,
        "compressed step ms": seconds["compressed"] * 1e3,
        "time change": f"{seconds['compressed'] / seconds['plain'] - 1:+.0%}",
    }


def run_case(options: argparse.Namespace, normalised: bool, release: bool) -> dict[str, object]:
    if release:
        release_freed_memory_at_once()
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.deterministic = True
    images, labels = (part.to(options.device) for part in digit_images(options.size))
    model = trained(normalised, images, labels)
    return compare(model, images[: options.batch].clone(), labels[: options.batch], options.rounds)


def smol_lm_step(options: argparse.Namespace, release: bool) -> Callable[[bool], Any]:
    """Only the layers are trained and timed, since the large output layer would hide the cost."""
    from benchmarks import pretrained

    if release:
        release_freed_memory_at_once()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    whole, batches = pretrained.language_model(pretrained.SMOL_LM, 2, 256)
    model = whole.model
    model.layers = model.layers[: options.smol_lm]
    model.to(options.device).embed_tokens.requires_grad_(False)
    tokens = batches()["input_ids"].to(options.device)

    def run(compressed: bool) -> Any:
        model.zero_grad(set_to_none=False)  # So that the gradients are no part of the peak.
        with rle.compress_saved_tensors() if compressed else contextlib.nullcontext() as stats:
            loss = model(tokens).last_hidden_state.square().mean()
        loss.backward()
        if tokens.is_cuda:
            torch.cuda.synchronize()
        return stats

    return run


def smol_lm_peak(options: argparse.Namespace, release: bool, compressed: bool) -> float:
    run = smol_lm_step(options, release)
    return peak_bytes(lambda: run(compressed), options.device) / MIB


def smol_lm_time(options: argparse.Namespace, release: bool) -> dict[str, object]:
    """The change is the median over pairs of steps, whose order alternates, so drift cancels."""
    run = smol_lm_step(options, release)
    clock = time.process_time if options.device.type == "cpu" else time.perf_counter
    run(False)
    stats = run(True)
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(options.rounds):
        for compressed in (False, True) if turn % 2 else (True, False):
            start = clock()
            run(compressed)
            seconds[compressed].append(clock() - start)
    changes = [on / off - 1 for off, on in zip(seconds[False], seconds[True], strict=True)]
    low, median, high = statistics.quantiles(changes)
    return {
        "saved MiB": stats.original_bytes / MIB,
        "stored MiB": stats.stored_bytes / MIB,
        "step ms": statistics.median(seconds[False]) * 1e3,
        "time change": f"{median:+.1%}",
        "quartiles": f"{low:+.1%} to {high:+.1%}",
    }


def run_smol_lm(pool: Any, options: argparse.Namespace, release: bool) -> dict[str, object]:
    plain, compressed = (pool.apply(smol_lm_peak, (options, release, on)) for on in (False, True))
    peaks = {"peak MiB": plain, "peak change": f"{compressed / plain - 1:+.1%}"}
    return pool.apply(smol_lm_time, (options, release)) | peaks


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--size", type=int, default=32, help="height and width of the images")
    parser.add_argument("--smol-lm", type=int, metavar="LAYERS", help="so many layers of SmolLM2")
    options = parser.parse_args()
    report = measure.Report("saved_smol_lm" if options.smol_lm else "saved_tensors", options)
    allocators = ALLOCATORS if options.device.type == "cpu" else {"default": False}
    networks = {"conv, ReLU": False, "conv, batch norm, ReLU": True}

    rows = []
    # A process for each case, since the heap that one leaves behind would change the next.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for allocator, release in allocators.items():
            if options.smol_lm:
                rows.append({"allocator": allocator, **run_smol_lm(pool, options, release)})
                continue
            for name, normalised in networks.items():
                figures = pool.apply(run_case, (options, normalised, release))
                rows.append({"allocator": allocator, "network": name, **figures})
    shape = f"{options.batch} images of {options.size} by {options.size}"
    if options.smol_lm:
        shape = f"{options.smol_lm} layers of SmolLM2, 2 by 256 tokens"
    report.table(f"Forward and backward, {shape}, on {options.device}", rows)


if __name__ == "__main__":
    main()
