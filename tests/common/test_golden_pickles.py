"""Files that version 0.1 saved with torch. They must open in every later version."""

import functools
import pickle
from pathlib import Path

import pytest
import torch

import rle

GOLDEN = Path(__file__).parents[1] / "golden"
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


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")  # torch.export.load in 2.10
def test_exported_program():
    """It fills `dst` with x, adds twice what is above 1.5, and patches what is above 4."""
    program = torch.export.load(GOLDEN / "program.v1.pt2")
    named = {str(node.target) for node in program.graph.nodes}
    private = "add decode decode_flat decode_into decode_list encode_batch encode_fixed patch"
    assert named >= {f"rle._{name}.default" for name in private.split()}

    x = torch.cat((X, torch.ones(1, 3)))
    dst = torch.empty_like(x)
    found = program.module()(x, dst)
    assert dst.tolist() == [[0, 6, 6], [0, 0, 5], [1, 1, 1]]
    assert found["runs"].tolist() == found["fixed"].tolist() == x.tolist()
    assert found["flat"].tolist() == x.flatten().tolist()
    assert found["sparse"].tolist() == [*X.tolist(), [0, 0, 0]]
    assert [item.tolist() for item in found["list"]] == [x.tolist(), x[0].tolist()]
    assert (type(found["encoded"]), type(found["batch"])) == (rle.Runs, rle.RunsBatch)
    assert torch.equal(rle.decode(found["encoded"]), x)
    assert torch.equal(rle.decode(found["batch"]), x)


def test_pickled_functions_and_classes():
    found = pickle.loads((GOLDEN / "names.v1.pickle").read_bytes())
    assert len(found) > 30
    for name, held in found.items():
        assert held is functools.reduce(getattr, name.split("."), rle)
        assert pickle.loads(pickle.dumps(held)) is held


def test_pickled_stats_of_saved_tensors():
    stats = pickle.loads(
        b"ccopy_reg\n_reconstructor\n(crle._saved_tensors\nSavedTensorStats\nc__builtin__\nobject\n"
        b"NtR(dVoriginal_bytes\nI400\nsVstored_bytes\nI72\nsb."
    )
    assert (stats.original_bytes, stats.stored_bytes) == (400, 72)
