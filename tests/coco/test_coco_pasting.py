"""from_rois, and from_dense with a `window`."""

import math

import pytest
import torch
from coco_oracle import assert_masks
from hypothesis import given
from hypothesis import strategies as st
from pasting import pasted_bilinearly, resized
from torch.nn import functional
from vision import paste_masks_in_image

from rle import coco
from rle.coco import Masks

sides = st.tuples(*[st.integers(1, 12)] * 2)
sizes = st.tuples(*[st.integers(1, 60)] * 2)
seeds = st.integers(0, 9999)


def check(found, values, threshold):
    dense = found.to_dense().cpu()
    assert_masks(found, dense)
    assert ((values - threshold).abs()[dense != (values > threshold)] < 2e-5).all()


def rois(side, size, seed):
    """Boxes from under a pixel to over the image, whose middles lie in it."""
    generator, corner = torch.Generator().manual_seed(seed), torch.tensor(size[::-1])
    middle = torch.rand(5, 2, generator=generator) * corner
    reach = torch.rand(5, 2, generator=generator) ** 2 * corner + 0.1
    return torch.rand(5, *side, generator=generator), torch.cat([middle - reach, middle + reach], 1)


@given(sides, sizes, st.sampled_from([0, 0.2, 0.5]), seeds)
def test_as_in_detectron2(device, side, size, threshold, seed):
    small, boxes = rois(side, size, seed)
    found = Masks.from_rois(small.to(device), boxes.to(device), size, threshold)
    check(found, pasted_bilinearly(small, boxes, size), threshold)


@given(sides, sizes, st.sampled_from([torch.float32, torch.float64, torch.int64]), seeds)
def test_as_in_torchvision(device, side, size, dtype, seed):
    small, boxes = rois(side, size, seed)
    small, boxes = small[:, None], (boxes.round() if seed % 2 else boxes).to(dtype)
    found = Masks.from_rois(small.to(device), boxes.to(device), size, method="torchvision")
    check(found, paste_masks_in_image(small, boxes, size)[:, 0], 0.5)


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float64, torch.bool], ids=str
)
def test_dtypes_and_strides(device, dtype):
    small, boxes = rois((9, 9), (50, 70), 1)
    small = (small > 0.5 if dtype == torch.bool else small.to(dtype)).mT
    found = Masks.from_rois(small.to(device), boxes.tolist(), (50, 70), 0.4)
    check(found, pasted_bilinearly(small.float(), boxes, (50, 70)), 0.4)


def test_boxes_without_pixels(device):
    small = torch.ones(3, 4, 4, device=device)
    boxes = [[2, 2, 2, 6], [-90, -90, -50, -50], [50, 0, 90, 9]]
    assert Masks.from_rois(small, boxes, (9, 9)).area().tolist() == [0, 0, 0]
    assert Masks.from_rois(small, boxes, (9, 9), method="torchvision").area()[1:].tolist() == [0, 0]
    for method in "bilinear", "torchvision":
        assert Masks.from_rois(small[:0], [], (9, 8), method=method).shape == (0, 9, 8)
        assert Masks.from_rois(small, boxes, (0, 8), method=method).shape == (3, 0, 8)


def test_a_huge_image_takes_only_the_outline(device):
    small, box = torch.ones(1, 28, 28, device=device), [[60_000, 60_000, 60_056, 60_056]]
    found = Masks.from_rois(small, box, (2**16 - 1, 2**16 - 1))
    assert found.bbox("xyxy").tolist() == box


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probabilities": torch.ones(1, 3, 4, 4)}, "pick that of each box's label"),
        ({"probabilities": torch.ones(1, 0, 4)}, "with h and w above 0"),
        ({"boxes": [[0, 0, 1, 1]] * 2}, r"boxes must have shape \(1, 4\)"),
        ({"boxes": [[5, 5, 2, 2]]}, "add x and y to the last two"),
        ({"boxes": [[0, 0, math.nan, 1]]}, "must be finite and within ±4e8, but box 0"),
        ({"boxes": [[0, 0, math.inf, 1]]}, "must be finite"),
        ({"threshold": -1}, "threshold must not be negative"),
        ({"threshold": torch.tensor(-0.1)}, "threshold must not be negative"),
        ({"threshold": math.nan}, "threshold must be a number"),
        ({"method": "nearest"}, "method must be"),
    ],
)
def test_bad_rois(changes, message):
    good = {"probabilities": torch.ones(1, 4, 4), "boxes": [[0, 0, 3, 3]], "size": (9, 9)}
    with pytest.raises(ValueError, match=message):
        Masks.from_rois(**good | changes)


def logits_of(seed):
    return torch.randn(3, 14, 17, generator=torch.Generator().manual_seed(seed))


@given(st.tuples(st.integers(0, 2), st.integers(0, 5)), sides, sizes, seeds)
def test_a_whole_window_is_a_slice(device, corner, side, size, seed):
    logits, (top, left) = logits_of(seed), corner
    found = Masks.from_dense(logits.to(device), 0.2, size=size, window=(*corner, *side))
    check(found, resized(logits[:, top : top + side[0], left : left + side[1]], size), 0.2)


@given(st.tuples(st.floats(0.01, 2), st.floats(0.01, 5)), sides, sizes, seeds)
def test_a_fractional_window(device, corner, side, size, seed):
    logits, side = logits_of(seed), [length - 0.37 for length in side]
    found = Masks.from_dense(logits.to(device), 0.2, size=size, window=(*corner, *side))
    axes = []
    for start, length, pixels, limit in zip(corner, side, size, logits.shape[1:], strict=True):
        centres = start + (torch.arange(pixels).double() + 0.5) * length / pixels
        touched = math.floor(start + 1e-6) + 0.5, math.ceil(start + length - 1e-6) - 0.5
        axes.append(centres.clamp(*touched) / limit * 2 - 1)
    grid = torch.stack(torch.meshgrid(axes[::-1], indexing="xy"), 2)[None]
    check(found, functional.grid_sample(logits[None].double(), grid, align_corners=False)[0], 0.2)


def test_a_window_with_boxes_and_unusual_logits(device):
    logits = torch.ones(1, 8, 8, device=device)
    logits[:, 0], logits[:, 7], logits[:, :, 6:] = torch.nan, torch.inf, -torch.inf
    options = {"size": (20, 30), "window": torch.tensor([1.5, 0.25, 5, 5.5])}
    assert Masks.from_dense(logits, 0, **options).area().tolist() == [600]
    (found,) = coco.encode(logits, threshold=0, boxes=[[3, 4, 9, 19]], **options)
    assert coco.bbox(found, "xyxy").tolist() == [3, 4, 9, 19]


@pytest.mark.parametrize(
    "window", [(0, 0, 15, 17), (-1, 0, 5, 5), (0, 0, 0, 5), (0, 0, math.nan, 5), (0, 0, 5), 5]
)
def test_bad_windows(window):
    with pytest.raises(ValueError, match="window must be"):
        Masks.from_dense(logits_of(0), 0, size=(9, 9), window=window)


def test_a_window_needs_a_size():
    with pytest.raises(ValueError, match="needs a size"):
        Masks.from_dense(logits_of(0), 0, window=(0, 0, 5, 5))
