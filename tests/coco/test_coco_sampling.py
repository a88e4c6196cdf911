"""roi_align and sample, beside sampling the dense masks."""

import math

import pytest
import torch
from coco_oracle import assorted, noise, rings, small_masks
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from vision import torchvision

from rle.coco import Masks

bins = st.tuples(*[st.integers(1, 9)] * 2)
seeds = st.integers(0, 9999)


def weights(low, high, count, pixels):
    """What each bin takes from each pixel along one axis, sample by sample."""
    length = (high - 0.5) - (low - 0.5)
    per_bin = math.ceil(length / count)
    if per_bin == 0:
        return torch.zeros(count, pixels).double()
    places = low - 0.5 + (torch.arange(count * per_bin).double() + 0.5) * length / (count * per_bin)
    near = 1 - (places.clamp(0, pixels - 1)[:, None] - torch.arange(pixels)).abs()
    inside = (places >= -1) & (places <= pixels)
    return (near.clamp(min=0) * inside[:, None]).view(count, per_bin, pixels).mean(1)


def aligned_by_definition(dense, boxes, size, index):
    each = [
        weights(y1, y2, size[0], len(mask))
        @ mask.double()
        @ weights(x1, x2, size[1], len(mask.T)).T
        for mask, (x1, y1, x2, y2) in zip(dense[index], boxes, strict=True)
    ]
    return torch.stack(each).float()


def aligned_by_torchvision(dense, boxes, size, index):
    rois = torch.cat([index[:, None], boxes], 1)
    return torchvision.ops.roi_align(dense[:, None].float(), rois, size, aligned=True)[:, 0]


ORACLES = [
    aligned_by_definition,
    pytest.param(
        aligned_by_torchvision,
        marks=pytest.mark.skipif(
            not torchvision.extension._has_ops(), reason="torchvision was built for another torch"
        ),
    ),
]


def check_rois(oracle, dense, size, seed, device):
    generator, corner = torch.Generator().manual_seed(seed), torch.tensor(dense.shape[:0:-1])
    low = (1.4 * torch.rand(20, 2, generator=generator) - 0.4) * corner
    boxes = torch.cat([low, low + 1.5 * torch.rand(20, 2, generator=generator) ** 2 * corner], 1)
    boxes[0], boxes[1, 2] = torch.cat([0 * corner, corner]), boxes[1, 0]
    boxes[2:6] = boxes[2:6].round().clamp(corner.repeat(2) * 0, corner.repeat(2))
    index = torch.randint(len(dense), (20,), generator=generator)
    found = Masks.from_dense(dense.to(device)).roi_align(boxes.to(device), size, index.to(device))
    assert ((found >= 0) & (found <= 1)).all()
    torch.testing.assert_close(found.cpu(), oracle(dense, boxes, size, index), rtol=0, atol=3e-5)


@pytest.mark.parametrize("oracle", ORACLES)
@given(small_masks(), bins, seeds)
def test_rois_of_small_masks(device, oracle, dense, size, seed):
    check_rois(oracle, dense, size, seed, device)


@pytest.mark.parametrize("oracle", ORACLES)
@pytest.mark.parametrize("size", [(28, 28), (1, 1), (3, 50)])
def test_rois_of_large_masks(device, oracle, size):
    check_rois(oracle, assorted(150, 201), size, 0, device)


def test_a_box_for_each_mask_of_any_size(device):
    dense = [rings((1, 20, 30)), noise((1, 7, 5))]
    masks = Masks.cat([Masks.from_dense(one.to(device)) for one in dense])
    boxes, first = torch.tensor([[2.5, 1, 25, 18], [0, 0, 5, 7]]), torch.tensor([0])
    wanted = [aligned_by_definition(dense[k], boxes[k : k + 1], (4, 4), first) for k in range(2)]
    torch.testing.assert_close(masks.roi_align(boxes.tolist(), 4).cpu(), torch.cat(wanted))


def test_nothing_to_sample(device):
    masks = Masks.from_dense(noise((2, 3, 3)).to(device))
    assert masks.roi_align([], 7, []).shape == masks[:0].roi_align([], 7).shape == (0, 7, 7)
    assert masks.sample(torch.empty(2, 0, 2)).shape == (2, 0)
    assert masks[:0].sample(torch.rand(1, 5, 2)).shape == (0, 5)
    empty = masks.crop(0, 0, 0, 3)
    assert not empty.roi_align([[-1, -1, 2, 2]] * 2, 3).any()
    assert not empty.sample(torch.rand(2, 5, 2)).any()


def test_a_huge_mask_takes_only_its_outline(device):
    side = 2**16 - 2
    left = Masks.from_dicts({"size": [side, side], "counts": [0] + [side**2 // 2] * 2}, device)
    wanted = torch.tensor([[[1, 0.5, 0]] * 2], device=device)
    torch.testing.assert_close(left.roi_align([[0, 0, side, side]], (2, 3)), wanted)
    assert left.sample([[[0.25, 0.9], [0.5, 0.5], [0.9, 0.9]]]).tolist() == [[1, 0.5, 0]]


@pytest.mark.parametrize(
    ("boxes", "index", "error", "message"),
    [
        ([[0, 0, 1, 1]], None, ValueError, r"boxes must have shape \(2, 4\)"),
        ([[0, 0, 0, 1, 1]], [0], ValueError, r"boxes must have shape \(N, 4\)"),
        ([[0, 0, 1, 1]], [0, 1], ValueError, "one entry for each box"),
        ([[0, 0, 1, 1]], [2], IndexError, "index 2 of box 0 is out of range for 2 masks"),
        ([[0, 0, 1, 1]], [-1], IndexError, "index -1 of box 0"),
        ([[0, 0, 1, 1]], [0.5], TypeError, "index must have an integer dtype"),
        ([[3, 0, 1, 1]], [0], ValueError, "x1 <= x2"),
        ([[0, 0, math.nan, 1]], [0], ValueError, "must be finite"),
    ],
)
def test_bad_rois(boxes, index, error, message):
    with pytest.raises(error, match=message):
        Masks.from_dense(noise((2, 3, 3))).roi_align(boxes, 2, index)


def check_points(dense, points, device):
    found = Masks.from_dense(dense.to(device)).sample(points.to(device))
    grid = points.double().expand(len(dense), -1, -1)[:, None] * 2 - 1
    wanted = functional.grid_sample(dense[:, None].double(), grid, align_corners=False)
    torch.testing.assert_close(found.cpu(), wanted[:, 0, 0].float(), rtol=0, atol=1e-6)


@given(small_masks(), st.sampled_from([1, 3]), seeds)
def test_points_of_small_masks(device, dense, lists, seed):
    points = torch.rand(lists, 90, 2, generator=torch.Generator().manual_seed(seed)) * 3 - 1
    points[:, :30] = (points[:, :30] * 4).round() / 4
    check_points(dense, points, device)


def test_many_points(device):
    points = torch.rand(11, 2, 2500, generator=torch.Generator().manual_seed(0)).mT
    check_points(assorted(150, 201), points, device)
    check_points(assorted(150, 201), points[:1, :99].half().expand(11, -1, -1), device)


def test_points_that_are_not_finite(device):
    points = [[[math.nan, 0.5], [0.5, math.nan], [math.inf, 0.5], [0.5, -math.inf], [1e30, 0]]]
    found = Masks.from_dense(torch.ones(3, 3, device=device)).sample(points)
    assert found.nan_to_num(7).tolist() == [[7, 7, 0, 0, 0]]


def test_bad_points():
    masks = Masks.from_dense(noise((2, 3, 3)))
    for shape in (5, 2), (3, 5, 2), (2, 5, 3):
        with pytest.raises(ValueError, match=r"points must have shape \(2, P, 2\) or \(1, P, 2\)"):
            masks.sample(torch.zeros(shape))
    with pytest.raises(TypeError, match="fractions of the width and height"):
        masks.sample(torch.zeros(2, 5, 2, dtype=torch.int64))


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.uint64, torch.float8_e4m3fn, torch.bfloat16], ids=str
)
def test_coordinates_of_any_dtype(device, dtype):
    masks, small = Masks.from_dense(rings((1, 9, 9)).to(device)), torch.ones(1, 2, 2, device=device)
    box, matrix = [[1, 2, 7, 8]], [[1, 1, 0], [0, 2, 1]]
    boxes, matrices = (torch.tensor(numbers).to(device, dtype) for numbers in (box, matrix))
    assert torch.equal(masks.roi_align(boxes, 3), masks.roi_align(box, 3))
    assert masks.affine(matrices, (9, 9)) == masks.affine(matrix, (9, 9))
    for method in "bilinear", "torchvision":
        wanted = Masks.from_rois(small, box, (9, 9), method=method)
        assert Masks.from_rois(small.to(dtype), boxes, (9, 9), method=method) == wanted


def targets(logits, boxes, points):
    masks = Masks.from_rois(logits, boxes, (12, 14), method="torchvision")
    masks = masks | Masks.from_dense(logits, 0.5, size=(12, 14), window=(0.5, 0, 3, 3.5))
    turned = masks.affine([[1, 0.3, 0], [0, 1, 1]], (13, 15))
    return turned.roi_align(boxes, 3), turned.sample(points), turned.bbox("xyxy")


@pytest.mark.compiles
def test_in_one_graph():
    generator = torch.Generator().manual_seed(0)
    logits, points = (torch.rand(2, 4, n, generator=generator) for n in (4, 2))
    inputs = logits, torch.tensor([[1.0, 2, 9, 9], [0, 0, 14, 5]]), points
    compiled = torch.compile(targets, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), targets(*inputs))
