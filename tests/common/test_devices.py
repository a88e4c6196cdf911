"""The meta device, and torch's default device."""

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import default_collate

import rle
from rle import coco

ops = torch.ops.rle
X = torch.tensor([[0.0, 2.0, 2.0], [0.0, 0.0, 5.0]])
VALUES, STEPS, OFFSETS = torch.ones(2), torch.tensor([1, 3]), torch.tensor([0, 2])
COUNT = torch.tensor(2)
EDGES, EXTENTS = STEPS.int(), torch.tensor([[2, 0, 0, 2, 2]])

CALLS = {
    "decode": (VALUES, STEPS, [4]),
    "decode_sparse": (VALUES, STEPS, [6], COUNT),
    "_decode": (VALUES, STEPS, [1, 4], COUNT, OFFSETS, False, False),
    "_decode_list": (VALUES, STEPS, [4], [1], OFFSETS, False, True),
    "_decode_into": (X, VALUES, STEPS, COUNT, None, True, True),
    "_patch": (X, VALUES, STEPS, COUNT, True),
    "_add": (X, VALUES, STEPS, COUNT, True, None),
    "_collect": ([X, X], STEPS, None, torch.tensor([0, 1, 2]), True, False),
    "_encode_fixed": (X, True, X, None, None, False, False, 4, True),
    "_live_steps": (STEPS, [4], COUNT, False),
    "_encode_slices_fixed": (X, 0, True, X, None, None, False, None, False, 4, True),
    "_encode_batch_fixed": ([X], True, [X], None, [], False, False, True, 4, True),
    "_encode_ragged": (X, OFFSETS, STEPS[:1], True, X, None, None, False, False, 4, True),
    "encode_sparse_slices": (X, 0, X),
    "decode_slices": (X, STEPS, 0, 4),
    "decode_sparse_slices": (X, STEPS, 0, 6, COUNT),
    "_bounds": (STEPS, COUNT, OFFSETS, [4], False, False, COUNT[None], True),
    "_borders": (STEPS, COUNT, OFFSETS, [4], False),
    "_boundaries": (STEPS, COUNT, OFFSETS, [4]),
    "_label": (STEPS, COUNT, OFFSETS, [4], False, True),
    "_find": (STEPS, COUNT, [4], 0, False, STEPS, True),
    "_spread": (X, STEPS.expand(2, 2), 0, 4),
    "_spread_into": (X, X, STEPS.expand(2, 2), 0),
    "_gather": (X, STEPS, 0),
    "_reduce": (X, STEPS.expand(2, 2), 0, 0),
    "_window": (X, STEPS, COUNT, OFFSETS, [4], 0, False, 0, 4, False),
    "_cut": (STEPS, COUNT, STEPS, COUNT, 4, False, False),
    "_merge": (X, STEPS, 0, 4, False),
    "_select": (X, STEPS, COUNT, OFFSETS, [4], 0, STEPS.bool(), 2, True),
    "_apply_delta": (X, STEPS.byte()),
    "_coco_decode": (EDGES, OFFSETS, 2, 2),
    "_coco_measure": (EDGES, OFFSETS, STEPS[:1]),
    "_coco_iou": (EDGES, OFFSETS, EXTENTS, EDGES, OFFSETS, EXTENTS, STEPS[:1].bool()),
    "_coco_suppress": (EDGES, OFFSETS, EXTENTS, OFFSETS[:1], 0.5),
}


@pytest.mark.parametrize("name", CALLS)
def test_operators_refuse_any_one_meta_argument(name):
    leaves, spec = pytree.tree_flatten(CALLS[name])
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            mixed = [*leaves[:index], leaf.to("meta"), *leaves[index + 1 :]]
            with pytest.raises(ValueError, match=r"must be on the device of .* meta"):
                getattr(ops, name)(*pytree.tree_unflatten(mixed, spec))


@pytest.mark.parametrize(
    "call",
    [
        lambda meta: rle.decode(rle.encode(X).to("meta"), out=X.clone()),
        lambda meta: rle.decode(rle.encode_batch(X), out=meta),
        lambda meta: rle.decode(VALUES, STEPS.to("meta")),
        lambda meta: rle.add_(X.clone(), rle.encode_sparse(X).to("meta")),
        lambda meta: rle.patch_(meta, rle.encode_sparse(X)),
        lambda meta: rle.encode_sparse(X, meta, capacity=4),
        lambda meta: rle.encode_sparse(X, reference=meta),
        lambda meta: rle.encode_sparse(X, threshold=meta[0, 0], capacity=4),
        lambda meta: rle.encode_batch([X, meta]),
    ],
)
def test_functions_refuse_one_meta_argument(call):
    with pytest.raises(ValueError, match=r"must be on the device of .* meta"):
        call(X.to("meta"))


def test_all_on_meta_gives_shapes():
    sparse = rle.encode_sparse(X.to("meta"), threshold=1, capacity=4)
    found = rle.add_(rle.decode(sparse), sparse, alpha=2)
    assert (found.shape, found.is_meta) == (X.shape, True)


def results():
    sparse, masks = rle.encode_sparse(X, threshold=1, capacity=4), coco.Masks.from_dense(X, 1)
    coo = sparse.to_sparse_coo()
    old = {"w": X.clone(), "more": [1]}
    return [
        *(coo.to_dense(), rle.SparseRuns.from_sparse_coo(coo), sparse.indices),
        *(rle.encode(X).starts, rle.encode(X).count, rle.add_(X.clone(), sparse, 2)),
        *(default_collate([sparse, sparse]), rle.encode_batch([X])[0]),
        *(rle.decompress(rle.compress(sparse)), torch.vmap(rle.decode, (0, None))(X[:, :2], STEPS)),
        rle.patch_state_dict_(old, rle.diff_state_dict({"w": X + 1, "more": [X, 2]}, old)),
        *(masks[0], masks[::-1], masks[::2], masks[[0, 0]], default_collate([masks, masks])),
        *(coco.nms(masks, [1], 0), coco.iou(masks.to_dicts(), masks, [0]), coco.bbox(masks)),
    ]


def test_the_default_device_is_ignored():
    with torch.device("meta"):
        found = results()
    torch.testing.assert_close(pytree.tree_leaves(found), pytree.tree_leaves(results()))
