"""from_dense with `size` and `boxes`."""

import math

import pytest
import torch
from coco_oracle import assert_masks
from hypothesis import given
from hypothesis import strategies as st
from samples import FLOATS, LAYOUTS, laid_out
from torch.nn import functional

from rle import coco
from rle.coco import Masks


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def interpolated(logits, size):
    return functional.interpolate(logits[:, None].cpu().float(), size, mode="bilinear")[:, 0]


def check(logits, size, threshold=0.25):
    found, wanted = Masks.from_dense(logits, threshold, size=size), interpolated(logits, size)
    dense = found.to_dense().cpu()
    assert_masks(found, dense)
    assert ((wanted - threshold).abs()[dense != (wanted > threshold)] < 1e-5).all()


@given(
    st.tuples(*[st.integers(1, 12)] * 2),
    st.tuples(*[st.integers(1, 50)] * 2),
    st.sampled_from([-1.5, 0, 1.5]),
    st.integers(0, 99),
)
def test_any_sizes(device, old, new, bias, seed):
    check(noise(2, *old, seed=seed).to(device) + bias, new)


@pytest.mark.parametrize("size", [(101, 9), (300, 40), (1000, 5)])
@pytest.mark.parametrize("bias", [0, 1.5, -2])
def test_long_columns_of_noise(device, size, bias):
    check(noise(2, 100, 7).to(device) + bias, size)


def test_a_tie_with_the_threshold_is_background(device):
    logits = torch.tensor([[-1.0], [1], [-1], [1], [0], [1]], device=device)
    wanted = interpolated(logits[None], (12, 1)) > 0.5
    assert_masks(Masks.from_dense(logits, 0.5, size=(12, 1)), wanted)


@pytest.mark.parametrize("size", [(64, 48), (333, 517), (17, 500), (300, 9)])
def test_blobs(device, size):
    logits = interpolated(noise(4, 5, 4), (64, 48)) - torch.tensor([-9, -1, 1, 9])[:, None, None]
    check(logits.to(device), size)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.bool, torch.int8, torch.float8_e4m3fn], ids=str)
def test_dtypes(device, dtype):
    check((noise(2, 9, 9) * 2).round().to(device, dtype), (31, 40), 0.3)


def test_the_threshold_is_not_rounded_to_a_half(device):
    logits = torch.ones(1, 2, 2, dtype=torch.bfloat16, device=device)
    assert Masks.from_dense(logits, 0.9999, size=(3, 3)).to_dense().all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout):
    check(laid_out(noise(3, 7, 9).to(device), layout), (20, 21))


@given(
    st.tuples(*[st.integers(1, 7)] * 2),
    st.tuples(*[st.sampled_from([0.4, 1, 2, 3, 4.3, 21])] * 2),
    st.sampled_from([[torch.inf], [-torch.inf], [torch.inf, -torch.inf, torch.nan]]),
    st.sampled_from([torch.float16, torch.float32, torch.float64]),
    st.integers(0, 99),
)
def test_nan_and_infinity(device, old, scales, specials, dtype, seed):
    logits = noise(2, *old, seed=seed) + torch.tensor([0, 9])[:, None, None]
    for index, special in enumerate(specials):
        logits[noise(2, *old, seed=seed + index + 1) > 1] = special
    new = [math.ceil(side * scale) for side, scale in zip(old, scales, strict=True)]
    check(logits.to(device, dtype), new)


def test_infinity_without_weight_is_background(device):
    logits = torch.tensor([[[1, torch.inf, 1, 1]] * 2], device=device)
    found = Masks.from_dense(logits, 0, size=(4, 8)).to_dense()[0]
    assert found[:2].int().tolist() == [[0, 0, 0, 0, 0, 1, 1, 1], [0, 1, 1, 1, 1, 1, 1, 1]]


def test_no_pixels(device):
    assert Masks.from_dense(noise(0, 3, 3).to(device), 0, size=(5, 6)).to_dense().shape == (0, 5, 6)
    assert Masks.from_dense(noise(2, 3, 3).to(device), 0, size=(0, 6)).sizes == [(0, 6)] * 2


def test_a_huge_size_takes_only_its_outline(device):
    logits = torch.tensor([[1.0, 1, 1, 1, -1, -1, -1, -1]], device=device)
    assert coco.area(Masks.from_dense(logits, 0, size=(2**16, 2**13))).tolist() == [2**28]


@pytest.mark.parametrize("size", [None, (19, 23)])
@given(
    st.lists(
        st.floats(-5, 30, width=32) | st.sampled_from([4.0, torch.inf, -torch.inf, torch.nan]),
        min_size=8,
        max_size=8,
    )
)
def test_boxes(device, size, corners):
    logits, boxes = noise(2, 12, 13).to(device) + 1, torch.tensor(corners).view(2, 4)
    boxes = boxes.view(2, 2, 2).sort(1).values.view(2, 4)
    whole = Masks.from_dense(logits, 0, size=size).to_dense().cpu()
    x1, y1, x2, y2 = boxes.T[:, :, None, None]
    rows, columns = torch.arange(whole.shape[1])[:, None], torch.arange(whole.shape[2])
    wanted = whole & (x1 <= columns) & (columns < x2) & (y1 <= rows) & (rows < y2)
    assert_masks(Masks.from_dense(logits, 0, size=size, boxes=boxes), wanted)


@pytest.mark.parametrize("size", [None, (40, 50)])
def test_widths_and_heights_are_not_taken_for_corners(device, size):
    masks = Masks.from_boxes([[0, 0, 9, 9], [5, 20, 10, 8]], (40, 50)).to(device)
    for boxes in (coco.bbox(masks), coco.bbox(masks).tolist()):
        with pytest.raises(ValueError, match=r"box 1 is \[5.0, 20.0, 10.0, 8.0\].* as bbox gives"):
            Masks.from_dense(masks.to_dense(), 0, size=size, boxes=boxes)


def test_encode_takes_both():
    found = coco.encode(torch.ones(2, 2), threshold=0, size=(3, 4), boxes=[1, 0, 2, 3])
    assert found == {"size": [3, 4], "counts": "336"}


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 3, 3), {"size": (4, 4)}, "needs a threshold"),
        ((2, 0, 3), {"size": (4, 4), "threshold": 0}, "must have pixels"),
        ((2, 3, 3), {"size": (4, 4, 4), "threshold": 0}, "a height and a width"),
        ((2, 3, 3), {"size": (4, 4), "threshold": torch.nan}, "got NaN"),
        ((2, 3, 3), {"boxes": [[0, 0, 1, 1]]}, r"boxes must have shape \(2, 4\)"),
        ((2, 3, 3), {"boxes": [[0, 0, 1, 1], [0]]}, "four numbers"),
    ],
)
def test_refusals(device, shape, options, message):
    with pytest.raises(ValueError, match=message):
        Masks.from_dense(noise(*shape).to(device), **options)
