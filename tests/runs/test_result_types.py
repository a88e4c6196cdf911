"""Results in pytrees, pickles, DataLoaders and sparse COO."""

import copy
import io
import pickle

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, default_collate

import rle

X = torch.tensor([[0.0, 2.0, 2.0], [0.0, 0.0, 5.0]])
ENCODINGS = {
    "Runs(shape=(2, 3), entries=4": rle.encode(X),
    "SparseRuns(shape=(2, 3), entries=9": rle.encode_sparse(X, capacity=9),
    "RunsBatch(shape=(2, 3), entries=4": rle.encode_batch(X),
    "SparseRunsBatch(items=2, entries=3": rle.encode_sparse_batch(list(X)),
}
each_kind = pytest.mark.parametrize("encoded", ENCODINGS.values(), ids=lambda e: type(e).__name__)


def dense(encoded):
    return torch.stack(list(rle.decode(encoded)))


def saved_and_loaded(encoded):
    file = io.BytesIO()
    torch.save({"delta": encoded}, file)
    file.seek(0)
    return torch.load(file, weights_only=True)["delta"]


@pytest.mark.parametrize("text", ENCODINGS)
def test_repr(text):
    assert repr(ENCODINGS[text]) == f"{text}, dtype=torch.float32, device=cpu)"


@each_kind
@pytest.mark.parametrize(
    "carry",
    [
        saved_and_loaded,
        lambda encoded: pickle.loads(pickle.dumps(encoded)),
        copy.deepcopy,
        lambda encoded: pytree.tree_map(torch.clone, encoded),
    ],
)
def test_copies(encoded, carry):
    found = carry(encoded)
    assert type(found) is type(encoded)
    assert found.values.data_ptr() != encoded.values.data_ptr()
    assert torch.equal(dense(found), X)


@each_kind
def test_pickles_name_only_public_classes(encoded):
    assert f"crle\n{type(encoded).__name__}\n".encode() in pickle.dumps(encoded, protocol=2)
    assert b"crle." not in pickle.dumps(encoded, protocol=2)


@each_kind
def test_pytrees_hold_any_leaves(encoded):
    doubled = pytree.tree_map(lambda t: t * 2 if t.is_floating_point() else t, encoded)
    assert torch.equal(dense(doubled), X * 2)
    sizes = pytree.tree_map(torch.numel, encoded)
    assert pytree.tree_leaves(sizes) == [leaf.numel() for leaf in pytree.tree_leaves(encoded)]


@pytest.mark.gpu_only
@each_kind
def test_pinning_and_moving(encoded):
    pinned = encoded.pin_memory()
    assert all(leaf.is_pinned() for leaf in pytree.tree_leaves(pinned) if leaf.numel())
    assert torch.equal(dense(pinned.to("cuda", non_blocking=True)).cpu(), X)


@each_kind
def test_data_loader_finds_pin_memory(encoded, monkeypatch):
    from torch.utils.data._utils.pin_memory import pin_memory

    # Pinning needs a GPU, so a marker stands in for it.
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: t * 2 if t.is_floating_point() else t)
    assert torch.equal(dense(pin_memory([encoded])[0]), X * 2)


def test_data_loader_workers_collate_into_batches():
    data = [{"runs": rle.encode(X + i), "sparse": rle.encode_sparse(X * i)} for i in range(4)]
    # Forking is unsafe once other tests have started JAX's threads.
    first, second = DataLoader(data, batch_size=2, num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(rle.decode(first["sparse"]), torch.stack([X * 0, X]))
    assert torch.equal(rle.decode(second["runs"]), torch.stack([X + 2, X + 3]))


def test_collating_other_shapes_gives_a_list_without_padding():
    batch = default_collate([rle.encode_sparse(X, capacity=9), rle.encode_sparse(X[1])])
    assert batch.offsets.tolist() == [0, 3, 4]
    assert [x.tolist() for x in rle.decode(batch)] == [X.tolist(), X[1].tolist()]


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (rle.encode_sparse(X), TypeError, "item 1 must be a Runs"),
        (rle.encode(X.int()), TypeError, "item 1 must have the dtype of item 0"),
        (rle.encode(X, 1, check=False), ValueError, "cut off"),
    ],
)
def test_collating_refuses_what_it_would_corrupt(second, error, message):
    with pytest.raises(error, match=message):
        default_collate([rle.encode(X), second])


@pytest.mark.parametrize(
    "x", [X, X[0, 1], X[0, 0], X[:0], X.view(1, 2, 3, 1)], ids=lambda x: x.shape
)
def test_sparse_coo(device, x):
    x = x.to(device)
    coo = rle.encode_sparse(x, capacity=5).to_sparse_coo()
    assert coo.is_coalesced()
    assert (coo.dtype, coo.device) == (x.dtype, x.device)
    assert torch.equal(coo.indices(), x.to_sparse().indices())
    assert torch.equal(coo.to_dense(), x)
    back = rle.SparseRuns.from_sparse_coo(coo)
    assert all(map(torch.equal, back, rle.encode_sparse(x)))
    assert back.gaps.dtype == torch.int32


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")  # sparse_coo_tensor in torch 2.11
def test_coo_with_duplicates_or_dense_dims():
    twice = torch.sparse_coo_tensor([[2, 0, 2]], [1.0, 4.0, 2.0], (4,), check_invariants=True)
    assert rle.decode(rle.SparseRuns.from_sparse_coo(twice)).tolist() == [4, 0, 3, 0]
    rows = torch.cat([X * 0, X])
    assert torch.equal(rle.decode(rle.SparseRuns.from_sparse_coo(rows.to_sparse(1))), rows)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.uint64], ids=str)
def test_positions_from_strided_steps_of_any_dtype(device, dtype):
    steps = torch.tensor([200, 9, 100, 9, 7, 9], device=device).to(dtype)[::2]
    values = torch.ones(3, device=device)
    assert rle.Runs(values, steps, (307,)).starts.tolist() == [0, 200, 300]
    assert rle.SparseRuns(values, steps, (302,), 2).indices.tolist() == [200, 301]
