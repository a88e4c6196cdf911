"""Results with a dim, a count or ragged items are stored, moved and converted like the others."""

import copy
import io
import pickle
import struct
from pathlib import Path

import oracle
import pytest
import torch
from samples import ONE_PER_WIDTH, with_density, with_slice_runs
from torch.utils import _pytree as pytree
from torch.utils.data import default_collate

import rle

GOLDEN = Path(__file__).parents[1] / "golden"
X = torch.tensor([[[1, 1, 0], [2, 2, 0]], [[0, 3, 3], [0, 3, 3]]], dtype=torch.int16)


def results():
    runs = rle.encode(X, dim=2)
    batch = default_collate([rle.encode(item, dim=1) for item in X])
    return {
        "runs": runs,
        "sparse": rle.encode_sparse(X[0], dim=1, capacity=3),
        "collated": batch,
        "selected": batch.select(batch.lengths > 1),
        "counted": rle.encode_sparse_batch(X, capacity=9),
        "ragged": rle.encode_batch(X, lengths=[2, 1], capacity=9),
    }


def assert_same(found, wanted):
    assert (type(found), found.dim, repr(found)) == (type(wanted), wanted.dim, repr(wanted))
    assert pytree.tree_structure(found) == pytree.tree_structure(wanted)
    torch.testing.assert_close(pytree.tree_leaves(found), pytree.tree_leaves(wanted))
    torch.testing.assert_close(rle.decode(found), rle.decode(wanted))


def through_torch_save(encoded):
    file = io.BytesIO()
    torch.save(encoded, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "trip",
    [
        lambda encoded: pickle.loads(pickle.dumps(encoded)),
        through_torch_save,
        copy.deepcopy,
        lambda encoded: encoded.to("cpu"),
        lambda encoded: pytree.tree_map(torch.clone, encoded),
    ],
)
def test_trips(trip):
    for encoded in results().values():
        assert_same(trip(encoded), encoded)


def test_moving_takes_every_tensor():
    for encoded in results().values():
        assert all(leaf.is_meta for leaf in pytree.tree_leaves(encoded.to("meta")))


def test_contexts_survive_json():
    for encoded in results().values():
        spec = pytree.tree_structure(encoded)
        assert pytree.treespec_loads(pytree.treespec_dumps(spec)) == spec


def test_saved_results_open():
    saved = torch.load(GOLDEN / "slice_results.v1.pt", weights_only=True)
    made = results()
    for name in ("sparse", "counted"):
        made[name].gaps.clamp_(min=0)  # That release padded gaps with zeros.
    for name, wanted in made.items():
        assert_same(saved[name], wanted)


@pytest.mark.parametrize("encode", [rle.encode, rle.encode_sparse])
@pytest.mark.parametrize("dim", [0, 1])
def test_collation(device, encode, dim):
    xs = [with_density((6, 6), torch.int32, 0.1, seed).to(device) for seed in range(3)]
    batch = default_collate([encode(x, dim=dim, capacity=7) for x in xs])
    assert (batch.dim, batch[1].dim) == (dim, dim)
    assert torch.equal(rle.decode(batch), torch.stack(xs))
    assert torch.equal(rle.decode(batch, out=torch.stack(xs) + 1), torch.stack(xs))
    assert torch.equal(rle.decode(batch[-1]), xs[-1])
    xs = [x.narrow(dim, 0, size) for x, size in zip(xs, (2, 0, 5), strict=True)]
    torch.testing.assert_close(rle.decode(default_collate([encode(x, dim=dim) for x in xs])), xs)


def test_collation_refuses_a_mix():
    with pytest.raises(ValueError, match="item 1 must have the dim of item 0, 0, but has None"):
        default_collate([rle.encode(X, dim=0), rle.encode(X)])
    with pytest.raises(ValueError, match=r"shape of item 1 must be .* except in dim 0"):
        default_collate([rle.encode(X, dim=0), rle.encode(X[:, 1:], dim=0)])


@pytest.mark.parametrize("dtype", [torch.bool, *ONE_PER_WIDTH], ids=str)
@pytest.mark.parametrize(
    ("shape", "dim"), [((300, 4), 0), ((2, 40, 3), 1), ((9,), 0), ((0, 2), 0), ((4, 0), 0)]
)
def test_blobs(device, dtype, shape, dim):
    x = with_slice_runs(shape, dim, dtype, 9).to(device)
    for encode in (rle.encode, rle.encode_sparse):
        blob = rle.compress(encode(x, dim=dim, capacity=shape[dim] + 1))
        assert blob.device == x.device
        found, wanted = rle.decompress(blob), encode(x, dim=dim)
        assert (type(found), found.dim, found.shape) == (type(wanted), dim, x.shape)
        for part, its in zip(found, wanted, strict=True):
            oracle.assert_same_bits(part, its)


@pytest.mark.parametrize("name", ["runs", "sparse"])
def test_saved_blobs(name):
    data, wanted = (GOLDEN / f"slices_{name}.v1.rle").read_bytes(), results()[name]
    assert bytes(rle.compress(wanted).tolist()) == data
    assert torch.equal(rle.decode(rle.decompress(data)), rle.decode(wanted))


def test_every_flipped_bit_and_cut_of_a_blob_is_refused():
    blob = rle.compress(rle.encode(X, dim=2))
    damaged = [blob[:size] for size in range(len(blob))] + [torch.cat([blob, blob[:8]])]
    for bit in range(8 * len(blob)):
        damaged.append(blob.clone())
        damaged[-1][bit // 8] ^= 1 << bit % 8
    for bad in damaged:
        with pytest.raises(ValueError, match="blob"):
            rle.decompress(bad)


@pytest.mark.parametrize(
    ("dim", "first", "second"),
    [
        (0, X[0, 0], X),
        (0, rle.encode(X), X),
        (0, rle.encode(X[0, 0]), rle.encode(X)),
        (3, rle.encode(X[0, 0]), X),
        (2, rle.encode(X[0, 0]), X),
    ],
)
def test_parts_that_do_not_belong_together_are_refused(dim, first, second):
    first, second = (bytes(rle.compress(part).tolist()) for part in (first, second))
    head = struct.pack("<4sIIiq", b"\x89RLS", 1, dim, ~dim, len(first))
    with pytest.raises(ValueError, match="blob is malformed"):
        rle.decompress(head + first + second)


def test_max_bytes_counts_the_decoded_tensor():
    blob = rle.compress(rle.Runs(torch.ones(1, 4), torch.tensor([1000]), (1000, 4), dim=0))
    assert rle.decompress(blob, max_bytes=16_000).shape == (1000, 4)
    with pytest.raises(
        ValueError, match=r"shape \(1000, 4\), which takes more than max_bytes, 15999"
    ):
        rle.decompress(blob, max_bytes=15_999)


def empty_slices(count, device="cpu"):
    lengths = torch.ones(count, dtype=torch.int32, device=device)
    return rle.Runs(torch.ones(count, 0, device=device), lengths, (count, 0), dim=0)


@pytest.mark.parametrize("level", [0, 1])
def test_empty_slices_open_at_their_own_size(device, level):
    x = torch.ones(300, 0, device=device)
    for runs in rle.encode(x, dim=0), rle.encode_sparse(x, dim=0), empty_slices(9000, device):
        blob = rle.compress(runs, level=level)
        found = rle.decompress(blob, max_bytes=x.nbytes)
        assert found.shape == runs.shape
        assert all(map(torch.equal, found, runs))
    assert (len(blob) < 900) == (level == 1)


def test_max_bytes_bounds_the_steps_of_very_many_empty_slices():
    count = 2**20 + 1
    runs = empty_slices(count)
    assert rle.decompress(rle.compress(runs, level=1), max_bytes=0).lengths.equal(runs.lengths)
    # A few bytes of version 2 can declare as many steps.
    steps = rle.Runs(torch.zeros(count, dtype=torch.uint8), runs.lengths, [count])
    first, second = (bytes(rle.compress(part, level=1).tolist()) for part in (steps, runs.values))
    coded = struct.pack("<4sIIiq", b"\x89RLS", 1, 0, ~0, len(first)) + first + second
    assert len(coded) < 1000
    assert rle.decompress(coded, max_bytes=count).lengths.equal(runs.lengths)
    with pytest.raises(ValueError, match=rf"\({count},\), which takes more than max_bytes"):
        rle.decompress(coded, max_bytes=0)


def test_an_embeddings_gradient_does_not_grow(device):
    table = torch.nn.Embedding(10**5, 8, sparse=True, device=device)
    table(torch.tensor([7, 99_999, 7, 3], device=device)).sum().backward()
    sparse = rle.SparseRuns.from_sparse_coo(table.weight.grad, dim=0)
    assert (sparse.dim, sparse.values.shape, sparse.gaps.tolist()) == (0, (3, 8), [3, 3, 99_991])
    back = sparse.to_sparse_coo()
    assert (back.sparse_dim(), back.values().shape, back.is_coalesced()) == (1, (3, 8), True)
    assert torch.equal(back.to_dense(), table.weight.grad.to_dense())
    assert rle.SparseRuns.from_sparse_coo(back).dim is None


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_coo_along_any_dim(device, dim):
    x = (with_density((4, 5, 6), torch.uint8, 0.03) % 7).float().to(device)
    wanted = rle.encode_sparse(x, dim=dim)
    torch.testing.assert_close([*rle.SparseRuns.from_sparse_coo(x.to_sparse(), dim=dim)], [*wanted])
    coo = rle.encode_sparse(x, dim=dim, capacity=7).to_sparse_coo()
    torch._validate_sparse_coo_tensor_args(coo.indices(), coo.values(), coo.shape, True)
    assert torch.equal(coo.to_dense(), x)


def test_a_dense_dim_of_a_coo_tensor_is_refused():
    with pytest.raises(ValueError, match="one of the 1 sparse dims"):
        rle.SparseRuns.from_sparse_coo(X.to_sparse(1), dim=1)
