"""Encodes real data, verifies each round trip, and times it beside PyTorch's own operators."""

import torch

import rle
from benchmarks import data
from benchmarks.measure import markdown, race
from benchmarks.peers import sparse_contests, value_contests


def describe(name: str, x: torch.Tensor, sparse: bool) -> dict[str, object]:
    encoded = rle.encode_sparse(x) if sparse else rle.encode(x)
    if not torch.equal(rle.decode(encoded), x):
        raise AssertionError(f"the round trip of {name} changed it")
    row: dict[str, object] = {
        "data": name,
        "coding": "sparse" if sparse else "value",
        "KiB": x.nbytes // 1024,
        "smaller by": x.nbytes / encoded.nbytes,
    }
    contests = sparse_contests(x) if sparse else value_contests(x)
    for step, contest in zip(("encode", "decode"), contests, strict=True):
        peers = {name: call for name, call in contest.peers.items() if name.startswith("torch")}
        times = race({"rle": contest.ours, **peers})
        row[f"{step} ms"] = times.pop("rle") * 1e3
        row[f"torch {step} ms"] = min(times.values()) * 1e3
    return row


def main() -> None:
    trained = data.training()
    print(f"Trained a small ReLU network on digits to {trained.accuracy:.1%}.\n")
    largest = trained.gradient.abs() > trained.gradient.abs().quantile(0.99)
    rows = [
        describe("label images", data.label_images(), sparse=False),
        describe("ReLU activations", trained.activations, sparse=True),
        describe("gradient", trained.gradient, sparse=True),
        describe("gradient, top 1%", trained.gradient * largest, sparse=True),
    ]
    print(markdown(rows))
    print("\nEvery round trip gave back its input.")


if __name__ == "__main__":
    main()
