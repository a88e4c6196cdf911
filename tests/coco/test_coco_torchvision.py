"""Masks in the transforms of torchvision.transforms.v2, beside tv_tensors.Mask."""

import re
from pathlib import Path

import pytest
import torch
from coco_oracle import assert_masks, assorted, rings
from hypothesis import given
from hypothesis import strategies as st
from samples import run_python
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader
from vision import tv_tensors, v2

from rle.coco import Masks

SIZE = 37, 52
DENSE = assorted(*SIZE)
F = v2.functional
FILLS = {tv_tensors.Mask: 0, "others": 114}
EXACT = v2.InterpolationMode.NEAREST_EXACT


def sample_with(masks, boxes):
    size = tuple(masks.shape[1:])
    image = torch.arange(3 * size[0] * size[1]).view(3, *size).to(masks.device, torch.uint8)
    target = {
        "masks": masks,
        "boxes": tv_tensors.BoundingBoxes(boxes.float(), format="XYXY", canvas_size=size),
        "labels": torch.arange(len(boxes), device=masks.device),
    }
    return tv_tensors.Image(image), target


def both_ways(transform, dense, seed=0):
    """The masks that come out, as `Masks` and as bools. All else must come out the same."""
    masks, results = Masks.from_dense(dense), []
    for given_as in masks, tv_tensors.Mask(dense.to(torch.uint8)):
        torch.manual_seed(seed)
        results.append(transform(*sample_with(given_as, masks.bbox("xyxy"))))
    found, wanted = (target.pop("masks") for _, target in results)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert (type(found), found.device) == (Masks, dense.device)
    return found, wanted.as_subclass(torch.Tensor) != 0


class Custom(v2.Transform):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def transform(self, inpt, params):
        return self.function(inpt)


class OwnForward(v2.Transform):
    def forward(self, *inputs):
        return pytree.tree_map_only(tv_tensors.TVTensor, F.vertical_flip, inputs)


SAME_PIXELS = {
    "hflip": v2.RandomHorizontalFlip(),
    "vflip": v2.RandomVerticalFlip(1),
    "resize": v2.Resize((50, 31)),
    "resize, exact": v2.Resize((90, 77), EXACT),
    "resize, shorter side": v2.Resize(60, max_size=70),
    "resize, longer side": v2.Resize(None, max_size=41),
    "RandomResize": v2.RandomResize(20, 70),
    "RandomShortestSize": v2.RandomShortestSize([24, 48], 60),
    "ScaleJitter": v2.ScaleJitter((64, 64)),
    "RandomResizedCrop": v2.RandomResizedCrop((30, 45)),
    "RandomResizedCrop, exact": v2.RandomResizedCrop(33, interpolation=EXACT),
    "CenterCrop": v2.CenterCrop(20),
    "CenterCrop, odd": v2.CenterCrop((34, 47)),
    "CenterCrop, larger": v2.CenterCrop((44, 49)),
    "RandomCrop": v2.RandomCrop((45, 40), padding=2, pad_if_needed=True, fill=FILLS),
    "RandomIoUCrop": v2.Compose([v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()]),
    "Sanitize": v2.SanitizeBoundingBoxes(min_size=3),
    "Pad": v2.Pad([1, 2, -3, 4]),
    "Pad, foreground": v2.Pad(3, fill=1),
    "Pad, dict": v2.Pad([2], fill=FILLS),
    "Pad, dict without others": v2.Pad(2, fill={tv_tensors.Mask: 1, tv_tensors.Image: 9}),
    "RandomZoomOut": v2.RandomZoomOut(fill=FILLS, p=1),
    "perspective": v2.RandomPerspective(p=1, fill=FILLS),
    "perspective, foreground": v2.RandomPerspective(p=1, fill=1),
    "elastic": v2.ElasticTransform(30.0, 3.0),
    "colours": v2.Compose([v2.RandomPhotometricDistort(p=1), v2.RandomInvert(1), v2.Grayscale()]),
    "dtypes": v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [2]), v2.ToPureTensor()]
    ),
    "dtype dict": v2.ToDtype({tv_tensors.Mask: torch.int64, "others": torch.float32}),
    "choice": v2.RandomChoice([v2.RandomApply([v2.Pad(1)]), v2.RandomOrder([v2.Resize(9)])]),
    "own transform": Custom(lambda x: F.crop(x, -2, 3, 20, F.get_size(x)[1])),
    "own forward": OwnForward(),
    "Lambda": v2.Lambda(F.horizontal_flip, tv_tensors.Mask),
}


@pytest.mark.parametrize("name", SAME_PIXELS)
def test_the_pixels_of_a_dense_mask(device, name):
    for seed in range(3):
        assert_masks(*both_ways(SAME_PIXELS[name], DENSE.to(device), seed))


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
@given(st.lists(st.integers(-2, 6), min_size=4, max_size=4))
def test_padding_modes(mode, padding):
    dense, pad = assorted(9, 11), v2.Pad(padding, padding_mode=mode)
    assert_masks(pad(Masks.from_dense(dense)), pad(tv_tensors.Mask(dense)).data)


WARPS = {
    "rotation": v2.RandomRotation(180),
    "rotation, expanded": v2.RandomRotation(180, expand=True, fill=FILLS),
    "rotation, off centre": v2.RandomRotation(60, center=[10.3, 7], fill=1),
    "affine": v2.RandomAffine(180, (0.2, 0.2), (0.5, 2), (-20, 20, -30, 30), fill=FILLS),
    "affine, off centre": v2.RandomAffine(30, shear=15, center=[40, 3.3], fill=1),
    "affine, one shear": Custom(lambda x: F.affine(x, 10, [2.25, -3], 1.3, [12.0])),
}


@pytest.mark.parametrize("name", WARPS)
def test_warps_differ_only_within_rounding(device, name):
    """Torchvision's grid is float32, so about one centre in 10^5 falls on the other side."""
    differing = 0
    for seed in range(8):
        found, wanted = both_ways(WARPS[name], DENSE.to(device), seed)
        assert found.shape == wanted.shape
        differing += (found.to_dense() != wanted).any(0).sum()
    assert differing <= 2


@pytest.mark.parametrize("degrees", [0, 90, 180, 270, -90, 450])
@pytest.mark.parametrize(("size", "expand"), [((9, 9), False), ((8, 12), False), ((9, 14), True)])
def test_right_angles_are_exact(degrees, size, expand):
    assert_masks(*both_ways(v2.RandomRotation((degrees, degrees), expand=expand), assorted(*size)))


def test_only_perspective_and_elastic_decode(monkeypatch):
    monkeypatch.setattr(Masks, "to_dense", None)
    masks = Masks.from_dense(DENSE)
    for mode in "edge", "reflect", "symmetric":
        assert v2.RandomCrop(40, padding=(3, 9), padding_mode=mode)(masks).shape == (11, 40, 40)
    for name, transform in (SAME_PIXELS | WARPS).items():
        if not name.startswith(("perspective", "elastic")):
            assert isinstance(transform(*sample_with(masks, masks.bbox("xyxy")))[1]["masks"], Masks)


@pytest.mark.parametrize("name", ["hflip", "resize", "Pad", "elastic", "rotation, expanded"])
def test_no_masks(name):
    found, wanted = both_ways((SAME_PIXELS | WARPS)[name], DENSE[:0])
    assert found.shape == wanted.shape


def test_any_place_in_a_sample():
    masks, flip = Masks.from_dense(DENSE), v2.RandomHorizontalFlip(1)
    assert flip(masks) == masks.hflip()
    first, image, nested = flip(masks, DENSE.float(), {"a": [masks[:2], "text"]})
    assert (first, nested) == (masks.hflip(), {"a": [masks[:2].hflip(), "text"]})
    assert torch.equal(image, DENSE.flip(2).float())  # A plain tensor is still the image.


def test_a_fill_for_the_type_itself():
    masks = Masks.from_dense(DENSE)
    assert v2.Pad(1, fill={Masks: 1, "others": 114})(masks) == ~(~masks).pad(1, 1, 1, 1)


def test_a_function_in_compose_gets_masks_and_their_usual_leaves():
    masks = Masks.from_dense(DENSE)
    steps = [lambda m: pytree.tree_map(torch.clone, m).dilate(1), v2.RandomVerticalFlip(1)]
    assert v2.Compose(steps)(masks) == masks.dilate(1).vflip()


@pytest.mark.parametrize(
    ("transform", "error", "message"),
    [
        (v2.Pad(2, fill=114), ValueError, "fill of Masks must be 0 or 1, but got 114"),
        (v2.RandomRotation(9, fill=(0, 1, 0)), ValueError, "must be 0 or 1"),
        (v2.FiveCrop(5), TypeError, "not supported by FiveCrop"),
        (v2.RandAugment(), TypeError, "not supported by RandAugment"),
        (Custom(lambda x: x.flip(-1)), TypeError, r"as a dense tensor \(flip\)"),
        (Custom(lambda x: x[..., 1:]), TypeError, "as a dense tensor"),
        (Custom(lambda x: x.as_subclass(torch.Tensor).float()), TypeError, "as a dense tensor"),
        (Custom(lambda x: torch.Tensor.as_subclass(x, torch.Tensor)), TypeError, "dense tensor"),
        (v2.Lambda(Masks.hflip, Masks), TypeError, "put the function itself into Compose"),
    ],
)
def test_what_cannot_work_raises(transform, error, message):
    with pytest.raises(error, match=message):
        transform(tv_tensors.Image(torch.zeros(3, *SIZE)), Masks.from_dense(DENSE))


def test_sizes_that_do_not_fit_raise():
    masks = Masks.from_dense(DENSE)
    with pytest.raises(ValueError, match="must have one size, but mask 0 has"):
        v2.Resize(9)(Masks.cat([masks, masks.transpose()]))
    with pytest.raises(ValueError, match="multiple HxW"):
        v2.RandomCrop(9)(torch.zeros(3, 20, 20), masks)
    with pytest.raises(ValueError, match="37 pixels are too few for a padding of 37"):
        v2.Pad([0, 37], padding_mode="reflect")(masks)
    with pytest.raises(TypeError, match="supports inputs of type"):
        F.horizontal_flip(masks)


class FlipsByItself(v2.Transform):
    def forward(self, *inputs):
        leaves, structure = pytree.tree_flatten(inputs)
        return pytree.tree_unflatten([F.horizontal_flip(leaf) for leaf in leaves], structure)


@pytest.mark.compiles
@pytest.mark.parametrize(
    "transform", [v2.Resize(9), v2.SanitizeBoundingBoxes(labels_getter=None), FlipsByItself()]
)
@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: v2.Compose([t]), lambda t: t.forward])
def test_a_compiled_transform_raises(transform, wrap):
    torch.compiler.reset()
    compiled = torch.compile(wrap(transform), backend="eager")
    with pytest.raises(RuntimeError, match="cannot be compiled or exported with Masks"):
        compiled(tv_tensors.Image(torch.zeros(3, *SIZE)), Masks.from_dense(DENSE))


@pytest.mark.compiles
def test_other_compiled_code_keeps_the_usual_leaves():
    masks = Masks.from_dense(DENSE)
    count = torch.compile(lambda m: pytree.tree_leaves(m)[1] + 1, fullgraph=True, backend="eager")
    assert count(masks).shape == (len(masks) + 1,)


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return v2.RandomVerticalFlip(1)(Masks.from_dense(rings((2, 9, 9), index)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_in_a_worker():
    (batch,) = DataLoader(Augmented(), batch_size=2, num_workers=1)
    assert batch == [Masks.from_dense(rings((2, 9, 9), index).flip(1)) for index in range(2)]


def test_rle_does_not_import_torchvision():
    program = """if True:
        import sys, torch, rle
        torch.utils._pytree.tree_map(torch.clone, rle.coco.Masks.from_dense(torch.ones(2, 2)))
        assert "torchvision" not in sys.modules
    """
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr


def test_the_guide():
    guide = (Path(__file__).parents[2] / "docs/masks.md").read_text()
    (block,) = re.findall(r"^```py\n(from torchvision.*?)^```", guide, re.DOTALL | re.MULTILINE)
    namespace = {"torch": torch, "truth": Masks.from_dense(rings((2, 32, 48)))}
    exec(block, namespace)
    assert isinstance(namespace["target"]["masks"], Masks)
