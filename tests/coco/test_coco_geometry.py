"""Areas, boxes, IoU, merging and suppression, against dense arithmetic."""

import math

import numpy as np
import pytest
import torch
from coco_oracle import (
    assorted,
    boxes_of,
    dense_of,
    dicts_of,
    ious_of,
    kept_by_nms,
    noise,
    rings,
    string_of,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from rle import coco

SIZES = [(0, 0), (0, 4), (4, 0), (1, 1), (1, 50), (50, 1), (2, 2), (45, 70)]


def packed_on(device, masks):
    return coco.Masks.from_dicts(dicts_of(masks), device)


def from_counts(device, size, *all_counts):
    rles = [{"size": size, "counts": counts} for counts in all_counts]
    return coco.Masks.from_dicts(rles, device)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_areas_and_boxes(device, size):
    masks = assorted(*size)
    areas, boxes = coco.area(packed_on(device, masks)), coco.bbox(packed_on(device, masks))
    assert (areas.dtype, areas.device, areas.stride()) == (torch.int64, device, (1,))
    assert (boxes.dtype, boxes.device, boxes.stride()) == (torch.float64, device, (4, 1))
    assert areas.tolist() == masks.sum((1, 2)).tolist()
    assert boxes.tolist() == boxes_of(masks)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_ious(device, size):
    a, b = assorted(*size), assorted(*size, seed=1)[1:]
    for iscrowd in (None, [1, 0] * 5, np.array([False, True] * 5), torch.ones(20)[::2]):
        found = coco.iou(packed_on(device, a), dicts_of(b), iscrowd)
        assert (found.dtype, found.device) == (torch.float64, device)
        assert torch.equal(found.cpu(), ious_of(a, b, iscrowd))
    assert torch.equal(coco.iou(dicts_of(a), packed_on(device, b)).cpu(), ious_of(a, b))


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("picked", [[8], [6, 7], [1, 9, 10], [9, 9], range(11), range(6, 11)])
def test_merging(device, size, picked):
    masks = assorted(*size)[list(picked)]
    assert [coco.merge(packed_on(device, masks))] == dicts_of(masks.any(0)[None])
    assert [coco.merge(dicts_of(masks), intersect=True)] == dicts_of(masks.all(0)[None])


def test_many_masks_on_threads(device, threads):
    masks = rings((300, 60, 80))
    packed = packed_on(device, masks)
    assert coco.area(packed).tolist() == masks.sum((1, 2)).tolist()
    assert coco.bbox(packed).tolist() == boxes_of(masks)
    for rows, columns in ((2, 300), (40, 35)):
        found = coco.iou(packed[-rows:], packed[:columns])
        assert torch.equal(found.cpu(), ious_of(masks[-rows:], masks[:columns]))


def test_measures_are_those_of_pycocotools(device):
    peer = pytest.importorskip("pycocotools.mask")
    packed = packed_on(device, rings((20, 50, 60)))
    rles, iscrowd = packed.to_dicts(), [0, 1] * 10
    assert coco.area(packed).tolist() == peer.area(rles).tolist()
    assert coco.bbox(packed).tolist() == peer.toBbox(rles).tolist()
    assert coco.iou(packed, packed, iscrowd).tolist() == peer.iou(rles, rles, iscrowd).tolist()
    for intersect in (False, True):
        ours = coco.merge(packed[:2], intersect)
        assert ours["counts"].encode() == peer.merge(rles[:2], intersect)["counts"]


def test_zero_counts_inside(device):
    split = from_counts(device, [2, 2], [1, 0, 1, 2])
    assert coco.iou(split, split).tolist() == [[1]]
    assert coco.bbox(from_counts(device, [2, 2], [2, 0, 2])).tolist() == [[0, 0, 0, 0]]
    leading = from_counts(device, [3, 3], string_of([0, 0, 0, 0, 4, 1, 4]))
    assert string_of([0, 0, 0, 0, 4, 1, 4]).startswith("000")
    assert coco.bbox(leading).tolist() == [[1, 1, 1, 1]]


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 4), max_size=7), min_size=2, max_size=2))
def test_any_counts_measure_as_their_decoded_masks(device, starts):
    all_counts = [[*counts, 30 - sum(counts)] for counts in starts]
    masks = torch.stack([dense_of(counts, 5, 6) for counts in all_counts])
    packed = from_counts(device, [5, 6], *all_counts)
    assert torch.equal(packed.to_dense().cpu(), masks)
    assert coco.bbox(packed).tolist() == boxes_of(masks)
    assert torch.equal(coco.iou(packed, packed).cpu(), ious_of(masks, masks))
    assert [coco.merge(packed)] == dicts_of(masks.any(0)[None])


def test_huge_masks_count_exactly(device):
    counts = [1, 2**29 + 100, 1, 5, 1]
    rles = from_counts(device, [1, sum(counts)], counts).to_dicts()
    assert coco.area(coco.Masks.from_dicts(rles, device)).tolist() == [536871017]

    side = 65535
    pixels = side * side
    packed = from_counts(device, [side, side], [0, pixels], [1, pixels - 1], [pixels - 2, 2])
    assert coco.area(packed).tolist() == [pixels, pixels - 1, 2]
    assert coco.bbox(packed)[1:].tolist() == [[0, 0, side, side], [side - 1, side - 2, 1, 2]]
    assert coco.iou(packed[0], packed).tolist() == [[1, (pixels - 1) / pixels, 2 / pixels]]
    assert [coco.merge(packed, intersect=True)] == packed[2].to_dicts()
    assert coco.nms(packed, [3, 2, 1], (pixels - 1) / pixels).tolist() == [0, 1, 2]
    assert coco.nms(packed, [3, 2, 1], (pixels - 2) / pixels).tolist() == [0, 2]


def test_one_dict_gives_one_result():
    one = {"size": [2, 3], "counts": "33"}
    assert (coco.area(one).tolist(), coco.bbox(one).tolist()) == (3, [1, 0, 2, 2])
    assert coco.iou(one, [one, one]).tolist() == [[1, 1]]


def test_empty_lists(device):
    none, some = coco.Masks.from_dicts([], device), packed_on(device, rings((3, 4, 4)))
    for empty in ([], none):
        assert (coco.area(empty).shape, coco.bbox(empty).shape) == ((0,), (0, 4))
        assert coco.iou(empty, some, [0, 1, 0]).shape == (0, 3)
        assert coco.iou(some, empty, []).shape == (3, 0)
        kept = coco.nms(empty, [], 0.5)
        assert (kept.shape, kept.dtype) == ((0,), torch.int64)
        with pytest.raises(ValueError, match="at least one mask"):
            coco.merge(empty)


@pytest.mark.parametrize("threshold", [-0.1, 0, 0.3, 0.6, 1])
@pytest.mark.parametrize("count", [1, 32, 100])
def test_suppression(device, threads, count, threshold):
    masks = rings((count, 40, 120))
    masks[3::17] = False
    scores = np.random.default_rng(0).integers(0, 12, count).tolist()  # With many ties.
    kept = coco.nms(packed_on(device, masks), torch.tensor(scores, device=device) / 12, threshold)
    assert (kept.dtype, kept.device) == (torch.int64, device)
    assert kept.tolist() == kept_by_nms(masks, scores, threshold)


@pytest.mark.parametrize(("threshold", "groups"), [(0.2, 1), (0, 9), (-1, 400)])
def test_suppression_with_many_survivors(threads, threshold, groups):
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.integers(0, 40, (600, 2)), rng.integers(0, 5, (600, 2))])
    masks, ids, wanted = coco.Masks.from_boxes(boxes, (44, 44)), rng.integers(0, groups, 600), []
    suppresses = (ious_of(*[masks.to_dense()] * 2).numpy() > threshold) & (ids[:, None] == ids)
    for index in range(600):
        if not suppresses[index, wanted].any():
            wanted.append(index)
    assert 256 < len(wanted) < 600
    assert coco.nms(masks, -torch.arange(600), threshold, groups=ids).tolist() == wanted


def test_only_kept_masks_suppress_and_only_above_the_threshold(device):
    chain = from_counts(device, [1, 5], [0, 3, 2], [1, 3, 1], [2, 3])
    assert coco.nms(chain, [3, 2, 1], 0.5).tolist() == [0, 1, 2]
    assert coco.nms(chain, [3, 2, 1], 0.49).tolist() == [0, 2]
    assert coco.nms(chain, [1, 1 + 1e-12, 1], 0.49).tolist() == [1]
    for dtype in (torch.uint8, torch.uint32, torch.bfloat16, torch.float8_e5m2):
        assert coco.nms(chain, torch.tensor([1, 2, 3]).to(dtype), 0.49).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: coco.iou(m, m, [0]), ValueError, r"iscrowd must have shape \(2,\)"),
        (lambda m: coco.iou(m, m, ["0", "1"]), TypeError, "iscrowd must hold real numbers"),
        (lambda m: coco.nms(m, [1, 2, 3], 0.5), ValueError, r"scores must have shape \(2,\)"),
        (lambda m: coco.nms(m, [1, math.nan], 0.5), ValueError, "NaN, but that of mask 1 is"),
        (lambda m: coco.nms(m, None, 0.5), TypeError, "scores must be"),
        (lambda m: coco.nms(m, [1, 2], math.nan), ValueError, "iou_threshold must be a number"),
        (lambda m: coco.nms(m, [1, 2], None), TypeError, "iou_threshold must be a real number"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(dicts_of(noise((2, 3, 3))))


@pytest.mark.gpu_only
def test_masks_on_two_devices_are_refused(device):
    packed = coco.Masks.from_dense(noise((2, 3, 3)))
    with pytest.raises(ValueError, match="b must be on the device of a, cpu, but is on cuda"):
        coco.iou(packed, packed.to(device))
