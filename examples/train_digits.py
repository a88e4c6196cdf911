"""Trains on scikit-learn's digits with dense and with sparse gradients, and compares them.

    GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29500 \
        examples/train_digits.py
"""

import argparse
from typing import Any

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import rle

BATCH = 64  # Over all ranks.
RATE = 0.3


def load_data() -> list[Tensor]:
    """Images to train and to test on, then labels to train and to test on."""
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(
        images.astype("float32") / 16, labels, test_size=0.3, stratify=labels, random_state=0
    )
    return [torch.from_numpy(part) for part in parts]


def train(
    data: list[Tensor], rate: float, density: float | None, epochs: int, seed: int, **settings: Any
) -> tuple[float, int]:
    """Returns the test accuracy and the bytes that this rank sent. No density means plain DDP."""
    images, test_images, labels, test_labels = data
    torch.manual_seed(seed)
    network = nn.Sequential(
        nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    model = DistributedDataParallel(network)
    if density is not None:
        state = rle.distributed.SparseGradientState(model, density, **settings)
        model.register_comm_hook(state, rle.distributed.sparse_gradient_hook)

    steps = epochs * (len(images) // BATCH)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).unfold(0, BATCH, BATCH):
            own = batch[dist.get_rank() :: dist.get_world_size()]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[own]), labels[own]).backward()
            optimizer.step()
            schedule.step()

    with torch.no_grad():
        accuracy = (network(test_images).argmax(1) == test_labels).double().mean().item()
    dense_bytes = steps * sum(parameter.nbytes for parameter in model.parameters())
    return accuracy, dense_bytes if density is None else state.bytes_sent


def main() -> None:
    parser = argparse.ArgumentParser(description="Dense against sparse gradients, under torchrun.")
    parser.add_argument("--density", type=float, default=0.01)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    data = load_data()
    sparse = options.density, options.epochs, options.seed
    results = {
        "dense": train(data, RATE, None, options.epochs, options.seed),
        # Residuals fade by default, which plain SGD makes up for with a higher rate.
        "sparse": train(data, 2 * RATE, *sparse),
        "sparse, lossless": train(data, RATE, *sparse, per_parameter=True, carry_over=1.0),
    }
    if dist.get_rank() == 0:
        for name, (accuracy, sent) in results.items():
            print(f"{name}: accuracy {accuracy:.2%}, {sent:,} bytes sent per rank")
        saving = results["dense"][1] / results["sparse"][1]
        print(f"{saving:.1f} times fewer bytes at density {options.density}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
