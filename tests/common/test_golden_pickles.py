"""Files that version 0.1 saved with torch. They must open in every later version."""

import inspect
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
    program = torch.export.load(GOLDEN / "public_program.v1.pt2")
    named = {str(node.target) for node in program.graph.nodes}
    assert named >= {f"rle.{name}.default" for name in ("encode", "decode", "decode_sparse")}

    x = torch.cat((X, torch.ones(1, 3)))
    results = program.module()(x)
    assert results["runs"].tolist() == x.tolist()
    assert results["sparse"].tolist() == [*X.tolist(), [0, 0, 0]]
    assert type(results["encoded"]) is rle.Runs
    assert torch.equal(rle.decode(results["encoded"]), x)


def test_the_hook_that_was_saved_beside_its_state():
    hook = pickle.loads(b"crle.distributed._state\nsparse_gradient_hook\n.")
    assert hook is rle.distributed.sparse_gradient_hook


@pytest.mark.parametrize("package", [rle, rle.coco, rle.sync, rle.distributed])
def test_pickles_name_public_packages(package):
    for function in filter(
        inspect.isfunction, (getattr(package, name) for name in package.__all__)
    ):
        assert function.__module__ == package.__name__
        assert pickle.loads(pickle.dumps(function)) is function


def test_pickled_stats_of_saved_tensors():
    stats = pickle.loads(
        b"ccopy_reg\n_reconstructor\n(crle._saved_tensors\nSavedTensorStats\nc__builtin__\nobject\n"
        b"NtR(dVoriginal_bytes\nI400\nsVstored_bytes\nI72\nsb."
    )
    assert (stats.original_bytes, stats.stored_bytes) == (400, 72)
