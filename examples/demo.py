"""Encodes, decodes and splits real data, on a GPU too if there is one, and verifies every bit.

It then times the CPU's round trip beside PyTorch's own operators.
"""

import torch

import rle
from benchmarks import data
from benchmarks.measure import markdown, race
from benchmarks.peers import sparse_contests, value_contests

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def verify(name: str, x: torch.Tensor, sparse: bool) -> None:
    def require(found: torch.Tensor, wanted: torch.Tensor, step: str) -> None:
        same_bits = found.flatten().view(torch.uint8).equal(wanted.flatten().view(torch.uint8))
        if not same_bits or found.shape != wanted.shape:
            raise AssertionError(f"{step} changed {name} on {x.device}")

    encoded = rle.encode_sparse(x, exact=True) if sparse else rle.encode(x)
    require(rle.decode(encoded), x, "the round trip")
    parts = rle.zero_copy_split(x.view(-1, 8).T)
    batch = rle.encode_sparse_batch(parts, exact=True) if sparse else rle.encode_batch(parts)
    require(torch.stack(rle.decode(batch), 1), x.view(-1, 8), "the round trip of its strided parts")


def describe(name: str, x: torch.Tensor, sparse: bool) -> dict[str, object]:
    for device in DEVICES:
        verify(name, x.to(device), sparse)
    encoded = rle.encode_sparse(x) if sparse else rle.encode(x)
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
    print(f"\nEvery round trip gave back the bits of its input, on {' and '.join(DEVICES)}.")


if __name__ == "__main__":
    main()
