"""Transposing, dilating, eroding, and connected parts, against scipy."""

import numpy as np
import pytest
import torch
from coco_oracle import assert_masks, assorted, small_masks
from hypothesis import given
from hypothesis import strategies as st

from rle import coco
from rle.coco import Masks

ndimage = pytest.importorskip("scipy.ndimage")
CONNECTIVITY = st.sampled_from([4, 8])


def each(function, dense):
    return torch.from_numpy(np.stack([function(mask) for mask in dense.numpy()]))


def label(mask, connectivity):
    return ndimage.label(mask, np.ones((3, 3)) if connectivity == 8 else None)


def check_square(dense, radius, device):
    masks, square = Masks.from_dense(dense.to(device)), np.ones((2 * radius + 1,) * 2, bool)
    assert_masks(masks.transpose(), dense.mT)
    assert_masks(
        masks.dilate(radius),
        each(lambda m: ndimage.maximum_filter(m, len(square), mode="constant"), dense),
    )
    assert_masks(
        masks.erode(radius),
        each(lambda m: ndimage.minimum_filter(m, len(square), mode="constant"), dense),
    )


def check_disk(dense, radius, device):
    masks, offsets = Masks.from_dense(dense.to(device)), np.arange(-radius, radius + 1)
    disk = offsets[:, None] ** 2 + offsets**2 <= radius**2
    for found, step in (
        (masks.dilate(radius, "disk"), ndimage.binary_dilation),
        (masks.erode(radius, shape="disk"), ndimage.binary_erosion),
    ):
        assert_masks(found, each(lambda m, step=step: step(m, disk), dense))


def check_parts(dense, connectivity, area, device):
    masks = Masks.from_dense(dense.to(device))
    parts, owners = masks.components(connectivity)
    labelled = [label(mask, connectivity) for mask in dense.numpy()]
    wanted = [labels == part + 1 for labels, count in labelled for part in range(count)]
    assert_masks(parts, torch.from_numpy(np.array(wanted)))
    assert owners.tolist() == [own for own, (_, count) in enumerate(labelled) for _ in range(count)]
    assert (parts.device, owners.device, owners.dtype) == (device, device, torch.int64)

    def without_small(mask):
        labels, _ = label(mask, connectivity)
        return mask & (np.bincount(labels.ravel())[labels] >= area)

    def filled(mask):
        labels, _ = label(~mask, connectivity)
        border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        return mask | (~np.isin(labels, border) & (np.bincount(labels.ravel())[labels] <= area))

    def as_sam(mask):
        labels, _ = label(~mask, 8)
        mask = mask | (np.bincount(labels.ravel())[labels] < area)
        labels, count = label(mask, 8)
        sizes = np.bincount(labels.ravel())[1:]
        if count > 0 and sizes.max() < area:
            return labels == sizes.argmax() + 1
        return np.isin(labels, np.flatnonzero(sizes >= area) + 1)

    assert_masks(masks.remove_small_regions(area), each(as_sam, dense))
    assert_masks(masks.remove_small(area, connectivity), each(without_small, dense))
    assert_masks(masks.fill_holes(area, connectivity), each(filled, dense))
    assert_masks(masks.fill_holes(), each(ndimage.binary_fill_holes, dense))


@given(small_masks(), st.integers(0, 11))
def test_any_square(device, dense, radius):
    check_square(dense, radius, device)


@given(small_masks(), st.integers(0, 11))
def test_any_disk(device, dense, radius):
    check_disk(dense, radius, device)


@pytest.mark.parametrize("radius", [1, 2, 5, 13])
def test_disks_on_larger_masks(device, radius):
    dense = assorted(45, 60)
    check_disk(torch.cat([dense, ~dense]), radius, device)


@given(small_masks(most=14), CONNECTIVITY, st.integers(0, 6))
def test_any_parts(device, dense, connectivity, area):
    check_parts(dense, connectivity, area, device)


@pytest.mark.parametrize("size", [(1, 30), (30, 1), (45, 60)])
def test_assorted_masks(device, size):
    for radius, connectivity in ((1, 4), (6, 8)):
        check_square(assorted(*size), radius, device)
        check_parts(assorted(*size), connectivity, 3 * radius, device)


def test_small_regions_leave_the_largest(device):
    dense = torch.zeros(3, 30, 30, dtype=torch.bool)
    dense[0, 4:8, 4:8] = dense[1, 9, 20] = True
    wanted = dense.clone()
    dense[0, 1, 1] = dense[1, 10, 2] = True
    assert_masks(Masks.from_dense(dense.to(device)).remove_small_regions(20), wanted)


@pytest.mark.parametrize("area", [4.0, np.float32(4), torch.tensor(4.0), 3.5, 4.5, np.inf])
def test_an_area_is_any_number(area):
    dense = torch.zeros(1, 9, 9, dtype=torch.bool)
    dense[0, 1:3, 1:3] = dense[0, 5:8, 5:8] = True
    masks, limit = Masks.from_dense(dense), float(area)
    assert coco.area(masks.remove_small(area)) == sum(n for n in (4, 9) if n >= limit)
    assert coco.area(~(~masks).fill_holes(area)) == sum(n for n in (4, 9) if n > limit)
    assert coco.area(masks.remove_small_regions(area)) == {4.5: 9, np.inf: 81}.get(limit, 13)


def test_threads(threads):
    check_parts(assorted(40, 50).repeat(4, 1, 1), 8, 4, torch.device("cpu"))


def test_no_pixels():
    for shape in ((0, 3, 4), (2, 0, 4), (2, 4, 0)):
        masks = Masks.from_dense(torch.ones(shape))
        assert masks.transpose().to_dense().shape == (shape[0], shape[2], shape[1])
        assert masks.dilate(1).erode(1).fill_holes().remove_small(1).to_dense().shape == shape
        assert masks.dilate(1, "disk").erode(0, "disk").to_dense().shape == shape
        assert masks.remove_small_regions(5).to_dense().shape == shape
        assert len(masks.components()[0]) == 0


def test_parts_keep_the_size_of_their_mask():
    masks = Masks.cat([Masks.from_dense(torch.eye(size)) for size in (2, 0, 3)])
    assert masks.components(4)[0].sizes == [(2, 2)] * 2 + [(3, 3)] * 3


def test_time_follows_the_outline():
    corners = Masks.from_pairs([f"1 1 {2**32 - 2} 1"], (2**31 - 1, 2))
    assert corners.transpose().to_pairs() == corners.to_pairs()
    assert len(corners.components()[0]) == 2
    assert coco.area(corners.dilate(2**62)).tolist() == [2**32 - 2]
    assert coco.area(corners.erode(2**63 - 1)).tolist() == [0]
    for masks in (corners, corners.transpose()):
        assert coco.area(masks.dilate(2**62, "disk")).tolist() == [2**32 - 2]
        assert coco.area(masks.dilate(2**29, "disk")).tolist() == [2**31 + 2]
        assert coco.area(masks.erode(2**63 - 1, "disk")).tolist() == [0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.dilate(-1), ValueError, "radius must be from 0"),
        (lambda m: m.erode(1.5), TypeError, "radius must be an integer"),
        (lambda m: m.erode(1, "cross"), ValueError, "shape must be 'square' or 'disk'"),
        (lambda m: m.components(2), ValueError, "connectivity must be 4 or 8"),
        (lambda m: m.remove_small(-1), ValueError, "min_area must be from 0"),
        (lambda m: m.remove_small_regions(np.nan), ValueError, "min_area must be 0 or more"),
        (lambda m: m.fill_holes("4"), TypeError, "max_area must be a real number"),
        (lambda m: m.fill_holes(connectivity=6), ValueError, "connectivity must be 4 or 8"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(Masks.from_dense(torch.eye(3)))
