"""Files that version 0.1 saved with torch. They must open in every later version."""

from pathlib import Path

import pytest
import torch

import rle

GOLDEN = Path(__file__).parent / "golden"
X = torch.tensor([[0.0, 2.0, 2.0], [0.0, 0.0, 5.0]])


@pytest.mark.parametrize("name", ["Runs", "SparseRuns", "RunsBatch", "SparseRunsBatch"])
def test_encodings(name):
    encoded = torch.load(GOLDEN / "results.v1.pt", weights_only=True)[name]
    assert type(encoded) is getattr(rle, name)
    assert [row.tolist() for row in rle.decode(encoded)] == X.tolist()


def test_masks():
    masks = torch.load(GOLDEN / "results.v1.pt", weights_only=True)["Masks"]
    assert torch.equal(masks.to_dense()[0], X != 0)


def test_torchscript():
    by_runs, by_gaps = torch.jit.load(GOLDEN / "module.v1.pt")(X)
    assert by_runs.tolist() == X[1].tolist()
    assert by_gaps.tolist() == X.tolist()
