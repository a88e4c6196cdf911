"""Any nonzero byte is True. Each answer is the one for the same bools stored as 0 and 1."""

import numpy as np
import pytest
import samples
import torch

import rle

SHAPE = (3, 20, 601)  # Rows long enough to be read in place, and a few tiles.


def pair(device, mean_run=9, density=None, shape=SHAPE, seed=0):
    """Bytes that are 0 or 1, and bytes of any value that mean the same."""
    rng = np.random.default_rng(seed)
    draws = rng.random(shape)
    clean = (
        np.cumsum(draws < 1 / mean_run).reshape(shape) % 2 if density is None else draws < density
    )
    odd = clean * rng.choice([1, 2, 128, 254, 255], shape)
    return [torch.tensor(x, dtype=torch.uint8, device=device) for x in (clean, odd)]


def bools(x):
    return x.view(torch.bool)


def assert_same(found, wanted):
    assert found.values.view(torch.uint8).equal(wanted.values.view(torch.uint8))
    assert found._steps.equal(wanted._steps)


def test_one_run(device):
    runs = rle.encode(bools(torch.tensor([1, 255, 1, 2], dtype=torch.uint8, device=device)))
    assert (runs.values.view(torch.uint8).tolist(), runs.lengths.tolist()) == ([1], [4])


@pytest.mark.parametrize("layout", ["contiguous", "offset", "crop", "transposed"])
@pytest.mark.parametrize("mean_run", [1, 2, 900])
def test_encodings(kernel_device, layout, mean_run):
    clean, odd = (bools(samples.laid_out(x, layout)) for x in pair(kernel_device, mean_run))
    other_clean, other_odd = map(bools, pair(kernel_device, seed=1))
    assert rle.encode(odd).lengths.equal(rle.encode(clean.view(torch.uint8)).lengths)
    for encode in (
        lambda x, _: rle.encode(x),
        lambda x, _: rle.encode(x, 30, check=False),
        lambda x, _: rle.encode_batch(x),
        lambda x, other: rle.encode_batch([x[0, 0, :5], other[1]]),
        lambda x, _: rle.encode_sparse(x),
        lambda x, other: rle.encode_sparse(x, other.view(torch.uint8)),
        lambda x, other: rle.encode_sparse(x, reference=other),
        lambda x, other: rle.encode_sparse_batch([*x], references=[*other]),
    ):
        assert_same(encode(odd, other_odd), encode(clean, other_clean))
    assert len(rle.encode_sparse(odd, reference=clean).values) == 0


def test_a_bool_mask_leaves_other_bytes_alone(device):
    _, odd = pair(device)
    assert rle.encode_sparse(odd, bools(odd)).values.equal(odd[odd != 0])


@pytest.mark.parametrize(
    "form",
    [
        {"mean_run": 2},
        {"mean_run": 300},
        {"density": 0.003},
        {"density": 1},
        {"density": 0.7, "shape": (7,)},
        {"shape": (2, 8192), "mean_run": 300},
    ],
    ids=str,
)
def test_blobs_and_deltas(kernel_device, form):
    clean, odd = pair(kernel_device, **form)
    blob = rle.compress(bools(odd))
    assert blob.equal(rle.compress(bools(clean)))
    assert len(blob) == len(rle.compress(clean))
    assert rle.decompress(blob).view(torch.uint8).equal(clean)
    ones = torch.ones(odd.numel(), dtype=torch.int32, device=kernel_device)
    stored = rle.compress(rle.Runs(bools(odd).flatten(), ones, odd.shape))
    assert rle.decompress(stored).values.view(torch.uint8).equal(clean.flatten())

    for old_clean, old_odd in (pair(kernel_device, **form, seed=1), (1 - clean, (1 - clean) * 255)):
        delta = rle.diff_state_dict({"w": bools(odd)}, {"w": bools(old_odd)})
        assert delta["w"].equal(
            rle.diff_state_dict({"w": bools(clean)}, {"w": bools(old_clean)})["w"]
        )
        for base in (old_clean, old_odd):
            rle.patch_state_dict_({"w": bools(base)}, delta)
            assert (base != 0).equal(clean != 0)


def test_another_base_is_still_refused(device):
    clean, odd = pair(device)
    delta = rle.diff_state_dict({"w": bools(1 - clean)}, {"w": bools(odd)})
    odd[0, 0, 0] = odd[0, 0, 0] == 0
    with pytest.raises(ValueError, match="not the base"):
        rle.patch_state_dict_({"w": bools(odd)}, delta)


def test_bools_that_no_encoder_wrote(device):
    clean, odd = map(bools, pair(device, density=0.5, shape=(40,)))
    sparse = rle.SparseRuns(odd, torch.zeros(40, dtype=torch.int32, device=device), (40,))
    for found in (sparse.to_sparse_coo().to_dense(), rle.add_(odd.clone(), sparse)):
        assert found.view(torch.uint8).equal(clean.view(torch.uint8))


def test_masks(kernel_device):
    clean, odd = map(bools, pair(kernel_device, shape=(20, 40, 48)))
    masks = rle.coco.Masks.from_dense(odd)
    assert masks.to_dicts() == rle.coco.encode(clean)
    flags, odd_flags = map(bools, pair(kernel_device, density=0.5, shape=(20,)))
    assert masks[odd_flags].to_dense().equal(clean[flags])
    assert rle.coco.iou(masks, masks, odd_flags).equal(rle.coco.iou(masks, masks, flags))
    assert rle.coco.nms(masks, odd_flags, 1).equal(rle.coco.nms(masks, flags, 1))


def test_true_counts_as_one(device):
    true = bools(torch.tensor(255, dtype=torch.uint8, device=device))
    assert not rle.coco.Masks.from_dense(true.expand(1, 4, 4), threshold=1).to_dense().any()
    assert rle.coco.Masks.from_dense(true.expand(1, 4, 4), threshold=0.5).to_dense().all()
    x = torch.tensor([1.0, 2.0], device=device)
    assert rle.encode_sparse(x, threshold=true).values.tolist() == [2]
    torch.ops.rle._update(x, *rle.encode_sparse(x), None, True, True, true.cpu())
    assert x.tolist() == [2, 4]
