"""Merging by group, and suppression by the smaller area."""

import pytest
import torch
from coco_oracle import assert_masks, noise, rings
from hypothesis import given
from hypothesis import strategies as st

from rle import coco
from rle.coco import Masks


@given(st.lists(st.sampled_from([0, 1, 1, 1, 4, 6]), min_size=1, max_size=20), st.booleans())
def test_merging_groups(device, ids, intersect):
    dense, groups = noise((len(ids), 6, 7), 0.8 if intersect else 0.2), torch.tensor(ids)
    reduce = torch.all if intersect else torch.any
    wanted = torch.stack([reduce(dense[groups == group], 0) for group in range(max(ids) + 1)])
    found = Masks.from_dense(dense.to(device)).merge(intersect, groups=groups.to(device))
    assert_masks(found, wanted)


def test_groups_without_masks_or_pixels(device):
    masks = Masks.from_dense(noise((2, 4, 5)).to(device))
    assert masks[:0].merge(groups=[]).shape == (0, 4, 5)
    assert masks.crop(0, 0, 0, 5).merge(True, groups=[2, 2]).area().tolist() == [0, 0, 0]
    huge = masks.crop(0, 0, 2**16, 2**16 - 1)
    assert huge.merge(True, groups=[1, 1]).area()[0] == 2**32 - 2**16


def test_bad_groups():
    masks = Masks.from_dense(noise((2, 4, 5)))
    for groups, message in ([0, -1], "of mask 1 is -1"), ([2**40, 0], "of mask 0"), ([0], "shape"):
        with pytest.raises(ValueError, match=message):
            masks.merge(groups=groups)
    with pytest.raises(TypeError, match="groups must have an integer dtype"):
        masks.merge(groups=[0.5, 1])
    with pytest.raises(ValueError, match="must have one size"):
        Masks.cat([masks, masks.transpose()]).merge(groups=[0, 0, 1, 1])


@pytest.mark.parametrize("threshold", [0, 0.3, 0.8, 1])
@pytest.mark.parametrize("classes", [1, 3])
def test_suppression_by_the_smaller_area(device, threshold, classes):
    dense = torch.cat([rings((40, 20, 24)), torch.zeros(2, 20, 24, dtype=torch.bool)])
    scores = torch.rand(42, generator=torch.Generator().manual_seed(0))
    groups, flat = torch.arange(42) % classes, dense.flatten(1).double()
    smaller = torch.minimum(flat.sum(1)[:, None], flat.sum(1)).clamp(min=1)
    clashes = (flat @ flat.T / smaller > threshold) & (groups[:, None] == groups)
    kept = []
    for index in scores.argsort(descending=True).tolist():
        if not clashes[index, kept].any():
            kept.append(index)
    masks = Masks.from_dense(dense.to(device))
    assert coco.nms(masks, scores, threshold, groups=groups, metric="ios").tolist() == kept


def test_a_piece_of_an_object(device):
    masks = Masks.from_boxes([[0, 0, 8, 8], [0, 0, 2, 8]], (9, 9)).to(device)
    assert coco.nms(masks, [0.9, 0.8], 0.5).tolist() == [0, 1]
    assert coco.nms(masks, [0.9, 0.8], 0.5, metric="ios").tolist() == [0]
    with pytest.raises(ValueError, match="metric must be 'iou' or 'ios', but got 'dice'"):
        coco.nms(masks, [0.9, 0.8], 0.5, metric="dice")
