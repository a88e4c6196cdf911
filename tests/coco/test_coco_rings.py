"""Polygons with a tolerance, and joined into one ring."""

import numpy as np
import pytest
import torch
from coco_oracle import assert_masks, assorted, noise, rings, small_masks
from hypothesis import given
from hypothesis import strategies as st

from rle.coco import Masks

peer = pytest.importorskip("pycocotools.mask")


def points_of(ring):
    return np.reshape(ring, (-1, 2)).astype(float)


def distances_to(ring, points):
    starts = points_of(ring)
    sides, offsets = np.roll(starts, -1, 0) - starts, points[:, None] - starts
    along = ((offsets * sides).sum(2) / (sides**2).sum(1).clip(1)).clip(0, 1)
    return np.linalg.norm(offsets - along[..., None] * sides, axis=2).min(1)


def check_joined(dense, device):
    masks, size = Masks.from_dense(dense.to(device)), dense.shape[1:]
    joined = masks.to_polygons(join=True)
    assert [len(polygon) for polygon in joined] == dense.flatten(1).any(1).tolist()
    assert_masks(Masks.from_coco(joined, size), dense)
    for polygon, mask in zip(joined, dense, strict=True):
        if polygon:
            assert_masks(Masks.from_dicts(peer.frPyObjects(polygon, *size)), mask[None])


def check_simplified(dense, tolerance):
    masks = Masks.from_dense(dense)
    simple = masks.to_polygons(tolerance)
    for exact_rings, simple_rings in zip(masks.to_polygons(), simple, strict=True):
        for exact, ring in zip(exact_rings, simple_rings, strict=True):
            assert 6 <= len(ring) <= len(exact)
            assert distances_to(ring, points_of(exact)).max() <= tolerance + 1e-9
            assert distances_to(exact, points_of(ring)).max() == 0

    # Only pixels near a true border may change. So the cuts to holes must not open.
    reach = int(tolerance + 0.5)
    near = masks.dilate(reach + 1) - masks.erode(reach + 1)
    for polygons in (simple, masks.to_polygons(tolerance, join=True)):
        changed = Masks.from_coco(polygons, dense.shape[1:]) ^ masks
        assert not (changed - near).to_dense().any()


@given(small_masks())
def test_any_joined_ring_has_the_same_pixels(device, dense):
    check_joined(dense, device)


@given(small_masks(most=14), st.sampled_from([0.3, 0.75, 1, 2.5, 100]))
def test_any_ring_stays_within_the_tolerance(dense, tolerance):
    check_simplified(dense, tolerance)


def test_assorted_masks(device):
    check_joined(assorted(30, 41), device)


@pytest.mark.parametrize("tolerance", [0.75, 1, 3])
def test_shapes_with_holes(tolerance):
    check_simplified(rings((6, 150, 200)) & ~noise((6, 150, 200), 0.0005), tolerance)


def test_a_tolerance_leaves_few_points():
    masks = Masks.from_dense(rings((6, 300, 400)))
    exact, fine, coarse = (
        sum(len(ring) for polygon in masks.to_polygons(tolerance) for ring in polygon)
        for tolerance in (0, 1, 4)
    )
    assert exact > 6 * fine > 9 * coarse
    speck = Masks.from_dense(torch.ones(1, 1))
    assert speck.to_polygons(np.inf) == speck.to_polygons()


def test_parts_are_linked_where_they_are_close():
    masks = Masks.from_boxes([[0, 0, 10, 10], [12, 11, 10, 10]], (30, 30)).merge()
    points = points_of(masks.to_polygons(join=True)[0][0])
    sides = np.abs(np.roll(points, 1, 0) - points).tolist()
    assert sorted(sides) == [[0, 10]] * 4 + [[2, 1]] * 2 + [[10, 0]] * 4


def test_a_long_comb_and_many_specks():
    dense = torch.zeros(2, 40, 200_000, dtype=torch.bool)
    dense[0, 0] = dense[0, :, ::2] = dense[1, 5, ::2] = True
    comb, specks = Masks.from_dense(dense).to_polygons(0.25, join=True)
    assert (len(comb[0]) // 2, len(specks[0]) // 2) == (400_002, 599_998)


@pytest.mark.parametrize(
    ("tolerance", "error"), [(-1, ValueError), (np.nan, ValueError), ("1", TypeError)]
)
def test_bad_tolerances(tolerance, error):
    with pytest.raises(error, match="tolerance must be"):
        Masks.from_dense(torch.eye(3)).to_polygons(tolerance)
