"""The meta device, and torch's default device."""

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import default_collate

import rle
from rle import coco

X = torch.tensor([[0.0, 2.0, 2.0], [0.0, 0.0, 5.0]])
VALUES, STEPS = torch.ones(2), torch.tensor([1, 3])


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
