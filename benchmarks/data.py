"""Seeded synthetic cells, and real data that a package ships or that is computed here."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

# Integers, because the peers are fastest on them. rle sees only the width.
DTYPES = (torch.uint8, torch.int16, torch.int32, torch.int64)
MEAN_RUNS = (1, 4, 64, 4096)
DENSITIES = (0.001, 0.01, 0.1, 0.5)


def chances(size: int, chance: float, device: str) -> Tensor:
    generator = torch.Generator(device).manual_seed(0)
    return torch.rand(size, generator=generator, device=device) < chance


def with_runs(size: int, dtype: torch.dtype, mean_run: int, device: str = "cpu") -> Tensor:
    """Runs of geometrically distributed lengths. Neighbouring runs always differ."""
    return chances(size, 1 / mean_run, device).cumsum(0, dtype=torch.int32).to(dtype)


def with_density(size: int, dtype: torch.dtype, density: float, device: str = "cpu") -> Tensor:
    """Each element is nonzero by independent chance."""
    values = torch.arange(size, dtype=torch.int32, device=device).to(dtype) | 1
    return values * chances(size, density, device)


def run_lengths(size: int, mean_run: int, device: str) -> Tensor:
    """The lengths of the runs of `with_runs`, as int64."""
    runs = with_runs(size, torch.int32, mean_run, device)
    return runs.unique_consecutive(return_counts=True)[1]


def normal(shape: tuple[int, ...], device: str) -> Tensor:
    """Standard normal floats. They have their own seed, and so are independent of `chances`."""
    return torch.randn(shape, generator=torch.Generator(device).manual_seed(1), device=device)


def smooth_logits(count: int) -> Tensor:
    """A blob in each, with a wavy outline, and values that level off as a model's do."""
    rng = np.random.default_rng(0)
    logits = torch.empty(count, 256, 256)
    for item in logits:
        y = torch.arange(256)[:, None] - rng.uniform(32, 224)
        x = torch.arange(256) - rng.uniform(32, 224)
        waves = torch.sin(rng.integers(2, 7) * torch.atan2(y, x) + rng.uniform(0, 6))
        inside = 10 * 10 ** rng.random() * (1 + 0.3 * waves) - torch.hypot(y, x)
        item.copy_(10 * torch.tanh(inside / 10))
    return logits


def label_images() -> Tensor:
    """Connected components of three of scikit-image's pictures, enlarged: int32 (3, 1024, 1024)."""
    from skimage import data, filters, measure, transform

    pictures = (
        transform.resize(p, (1024, 1024)) for p in (data.coins(), data.camera(), data.text())
    )
    labels = (measure.label(picture > filters.threshold_otsu(picture)) for picture in pictures)
    return torch.stack([torch.from_numpy(label).int() for label in labels])


class Training(NamedTuple):
    """Snapshots of a small ReLU network that has learnt scikit-learn's digits."""

    activations: Tensor  # Of the second hidden layer, for all 1,797 images.
    gradient: Tensor  # Of that layer's weight, for one batch.
    old_weights: Tensor  # That weight in bfloat16, before and after one more small step.
    new_weights: Tensor
    accuracy: float


@functools.cache
def training() -> Training:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.from_numpy(digits.data).float() / 16
    labels = torch.from_numpy(digits.target)
    torch.manual_seed(0)
    hidden = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU())
    model = nn.Sequential(hidden, nn.Linear(1024, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    weight = model.get_parameter("0.2.weight")

    def step() -> None:
        batch = torch.randint(len(images), (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()

    for _ in range(80):
        step()
    old_weights = weight.detach().bfloat16()
    optimizer.param_groups[0]["lr"] = 1e-5
    step()
    assert weight.grad is not None
    with torch.no_grad():
        accuracy = (model(images).argmax(1) == labels).float().mean().item()
        return Training(hidden(images), weight.grad, old_weights, weight.bfloat16(), accuracy)
