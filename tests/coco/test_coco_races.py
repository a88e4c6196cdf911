"""Calls whose input another thread writes give a mix of old and new values, or say so."""

import pytest
import torch
from coco_oracle import noise, rings
from racing import results_of, rewriting
from samples import laid_out

from rle import coco
from rle.coco import Masks

CALLS = 40


def raced(call, target, *versions, calls=CALLS):
    """The results of the calls that did not say that the input changed."""
    with rewriting(target, *versions):
        results = results_of(call, calls)
    target.copy_(versions[0])
    return [*results, call()]


def assert_valid(masks):
    edges, offsets = masks._edges.cpu().long() % 2**32, masks._offsets.cpu()
    assert (offsets[0], offsets[-1]) == (0, len(edges))
    for own, (height, width) in zip(edges.split(offsets.diff().tolist()), masks.sizes, strict=True):
        assert len(own) % 2 == 0
        assert (own.diff() > 0).all()
        assert (own <= height * width).all()


def assert_mix(masks, old, new):
    assert_valid(masks)
    dense = masks.to_dense()
    assert ((dense == old) | (dense == new)).all()


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "every_other"])
def test_from_dense(device, layout):
    old = rings((1, 256, 400)).to(device)
    new = old.clone()
    new[:, 31::32] ^= True  # The last row of each column, and of each word.
    dense = laid_out(old.clone(), layout)
    for masks in raced(lambda: Masks.from_dense(dense), dense, old, new):
        assert_mix(masks, old, new)


def test_from_labels(device):
    old = (torch.arange(300, device=device) // 10 % 3).repeat(300, 1).T.contiguous()
    new = old.clone()
    new[9::10] = (old[9::10] + 1) % 3  # The last pixel of each run takes the next run's label.
    labels = old.clone()
    for masks, ids in raced(lambda: Masks.from_labels(labels), labels, old, new, calls=10):
        assert_valid(masks)
        found = masks.to_labels(ids)
        assert ((found == old) | (found == new)).all()


def test_upsampling(device):
    old = noise((2, 60, 60)).to(device).float() - 0.5
    new = old.clone()
    new[:, :30] = 1
    logits = old.clone()

    def upsample():
        return Masks.from_dense(logits, 0, size=(120, 120))

    wanted = upsample().to_dense()[:, 62:]
    for masks in raced(upsample, logits, old, new, calls=10):
        assert_valid(masks)
        assert masks.to_dense()[:, 62:].equal(wanted)


def test_boxes(device):
    dense = noise((1, 30, 8)).to(device).repeat(300, 1, 1)
    old = torch.tensor([[0.0, 0, 8, 30]] * 300, dtype=torch.float64, device=device)
    new, boxes = old - old.new_tensor([0, 0, 0, 9]), old.clone()
    cut = dense & (torch.arange(30, device=device) < 21)[:, None]
    for masks in raced(lambda: Masks.from_dense(dense, boxes=boxes), boxes, old, new, calls=5):
        assert_mix(masks, dense, cut)


STEPS = {
    "xor": lambda m: m ^ m[0],
    "not": lambda m: ~m,
    "merge": Masks.merge,
    "crop": lambda m: m.crop(0, 1, 64, 90),
    "hflip": Masks.hflip,
    "vflip": Masks.vflip,
    "resize": lambda m: m.resize((40, 120)),
    "transpose": Masks.transpose,
    "affine": lambda m: m.affine([[0.8, -0.6, 30], [0.6, 0.8, 0]], (70, 90)),
    "merge by group": lambda m: m.merge(groups=[1, 1]),
    "dilate": lambda m: m.dilate(1),
    "components": lambda m: m.components()[0][:9],
    "remove_small_regions": lambda m: m.remove_small_regions(3),
}


@pytest.mark.parametrize("name", STEPS)
def test_edges(device, name):
    """They can be written as a leaf of a pytree."""
    masks = Masks.from_dense(noise((2, 64, 100)).to(device))
    old = masks._edges.clone()
    versions = old, old.flip(0), old // 3
    for made in raced(lambda: STEPS[name](masks), masks._edges, *versions, calls=8):
        assert_valid(made)


def test_the_stand_in():
    old = torch.arange(400_000).view(400, 1000) % 7 == 0
    dense = old.clone()
    for rle in raced(lambda: coco.mask.encode(dense.numpy().T), dense, old, old & False, calls=10):
        masks = Masks.from_dicts(rle)
        assert masks.to_dicts()[0]["counts"] == rle["counts"].decode()  # No run is empty.
        assert_mix(masks, old.T, False)
