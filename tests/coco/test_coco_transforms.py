"""Algebra, crops, flips, resizing and label maps, against dense torch."""

import operator

import pytest
import torch
from coco_oracle import (
    assert_masks,
    assorted,
    dicts_of,
    ious_of,
    kept_by_nms,
    noise,
    rings,
    small_masks,
)
from hypothesis import given
from hypothesis import strategies as st
from samples import INTEGERS, with_runs
from torch.nn import functional

from rle import coco
from rle.coco import Masks
from rle.coco._formats import _group_by_sorting

OPERATORS = {
    "and": (operator.and_, operator.and_),
    "or": (operator.or_, operator.or_),
    "xor": (operator.xor, operator.xor),
    "minus": (operator.sub, lambda a, b: a & ~b),
    "not": (lambda a, _: ~a, lambda a, _: ~a),
}
SIZES = [(1, 1), (1, 70), (70, 1), (37, 150)]


def packed(dense, device="cpu"):
    return Masks.from_dense(dense.to(device))


def cropped(dense, top, left, height, width):
    return functional.pad(dense, [200] * 4)[..., 200 + top :, 200 + left :][..., :height, :width]


def resized(dense, size, mode):
    return functional.interpolate(dense[:, None].float(), size, mode=mode)[:, 0] > 0


def mixed(device):
    dense = [rings((1, 7, 9)), noise((1, 12, 4)), noise((1, 3, 3), 1)]
    return dense, Masks.cat([packed(own, device) for own in dense])


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("size", [*SIZES, (0, 3), (3, 0)])
def test_algebra(device, name, size):
    ours, theirs = OPERATORS[name]
    a, b = assorted(*size), assorted(*size, seed=1).roll(2, 0)
    for own, other in ((a, b), (a, a), (a[7:8], b), (a, b[9:10]), (a[:0], b[:1])):
        assert_masks(ours(packed(own, device), packed(other, device)), theirs(own, other))


@given(small_masks(6), st.sampled_from(list(OPERATORS)))
def test_algebra_on_any_masks(device, dense, name):
    ours, theirs = OPERATORS[name]
    a, b = dense.chunk(2)
    assert_masks(ours(packed(a, device), packed(b, device)), theirs(a, b))


@pytest.mark.parametrize("count", [0, 1, 2, 5, 11])
def test_merge(device, count):
    dense = noise((count, 20, 30), 0.8) & rings((1, 20, 30))
    assert_masks(packed(dense, device).merge(), dense.any(0, keepdim=True))
    assert_masks(packed(dense, device).merge(intersect=True), dense.all(0, keepdim=True))
    assert [coco.merge(packed(dense, device))] == dicts_of(dense.any(0, keepdim=True))


def test_equal(device):
    dense = assorted(5, 6)
    masks = packed(dense, device)
    assert masks.equal(~~masks) is True
    assert masks[[7, 7]].equal(masks[7])
    for other in (masks.hflip(), masks[:5], masks[0], masks.pad(0, 1, 0, 0)):
        assert masks.equal(other) is False


def test_masks_compare_and_hash_by_value(device):
    masks = packed(assorted(5, 6), device)
    for same in (masks.hflip().hflip(), masks.to("cpu"), Masks.from_dicts(masks.to_dicts())):
        assert (masks == same, masks != same, hash(masks)) == (True, False, hash(same))
    for other in (masks.hflip(), masks[:5], masks.pad(0, 1, 0, 0), masks.to_dicts(), None):
        assert (masks == other, masks != other) == (False, True)
    assert masks[[7, 7]] != masks[7]
    assert len({*masks, *masks}) == len({own["counts"] for own in masks.to_dicts()})


@given(
    small_masks(),
    st.lists(st.integers(-12, 12), min_size=6, max_size=6),
    st.integers(0, 12),
    st.integers(0, 30),
)
def test_crop(device, dense, shifts, height, width):
    masks, tops, lefts = packed(dense, device), shifts[:3], torch.tensor(shifts[3:], device=device)
    assert_masks(masks.crop(*shifts[:2], height, width), cropped(dense, *shifts[:2], height, width))
    each = [cropped(*parts, height, width) for parts in zip(dense, tops, shifts[3:], strict=True)]
    assert_masks(masks.crop(tops, lefts, height, width), torch.stack(each))


@pytest.mark.parametrize("size", SIZES)
def test_pad_and_flips(device, size):
    dense = assorted(*size)
    masks = packed(dense, device)
    for sides in ((0, 0, 0, 0), (1, 2, 3, 4), (5, 0, 0, 0), (-1, 3, 2, -1)):
        assert_masks(masks.pad(*sides), functional.pad(dense, sides))
    assert_masks(masks.hflip(), dense.flip(2))
    assert_masks(masks.vflip(), dense.flip(1))


@given(small_masks())
def test_flips_of_any_masks(device, dense):
    assert_masks(packed(dense, device).hflip(), dense.flip(2))
    assert_masks(packed(dense, device).vflip(), dense.flip(1))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@given(small_masks(), st.integers(1, 40), st.sampled_from([*range(1, 40), 135]))
def test_resize(device, mode, dense, height, width):
    found = packed(dense, device).resize((height, width), mode)
    assert_masks(found, resized(dense, (height, width), mode))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_resize_rounds_as_torch_does(mode):
    pairs = [
        (200, 370),
        (200, 268),
        *((old, new) for old in range(2, 62, 4) for new in range(1, 126)),
    ]
    for old, new in pairs:
        dense = (torch.arange(old) % 2 == 0)[None, None]
        for other in (1, 130):
            assert_masks(
                packed(dense).resize((other, new), mode), resized(dense, (other, new), mode)
            )
        assert_masks(packed(dense.mT).resize((new, 2), mode), resized(dense.mT, (new, 2), mode))


def test_masks_of_different_sizes(device):
    dense, masks = mixed(device)
    steps = [
        (lambda m: ~m, lambda d: ~d),
        (lambda m: m ^ m.vflip(), lambda d: d ^ d.flip(1)),
        (Masks.hflip, lambda d: d.flip(2)),
        (Masks.transpose, lambda d: d.mT),
        (lambda m: m.pad(1, 0, -1, 2), lambda d: functional.pad(d, (1, 0, -1, 2))),
        (lambda m: m.crop(1, 1, 5, 5), lambda d: cropped(d, 1, 1, 5, 5)),
        (lambda m: m.resize((6, 11)), lambda d: resized(d, (6, 11), "nearest")),
    ]
    for ours, theirs in steps:
        for found, own in zip(ours(masks), dense, strict=True):
            assert_masks(found, theirs(own))
    assert coco.intersection(masks, masks, paired=True).tolist() == [own.sum() for own in dense]


def test_threads(threads):
    dense = noise((9, 100, 120))
    assert_masks((packed(dense) | packed(dense).hflip()).transpose(), (dense | dense.flip(2)).mT)


def test_time_follows_the_runs(device):
    side = 2**16 - 1
    masks = Masks.from_boxes([[side - 4, 3, 2, 5], [0, 0, side, side]], (side, side)).to(device)
    assert coco.area(~masks).tolist() == [side**2 - 10, 0]
    assert coco.bbox(masks.hflip().vflip())[0].tolist() == [2, side - 8, 2, 5]
    assert coco.area(masks.crop(0, 1, side, side)).tolist() == [10, side * (side - 1)]
    row = Masks.from_pairs([f"2 {2**32 - 3}"], (1, 2**32 - 1)).to(device)
    assert row.hflip().vflip().transpose().transpose().dilate(0).equal(row)
    assert coco.area(row.resize((1, 8))).tolist() == [7]
    assert coco.area(masks.crop(10**30, [2**62, -(2**63)], 5, 5)).tolist() == [0, 0]


def test_cat(device):
    dense = assorted(4, 5)
    assert_masks(Masks.cat([packed(dense[:3], device), packed(dense[3:], device)]), dense)
    assert len(Masks.cat([])) == 0


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=str)
@pytest.mark.parametrize("background", [0, 1, None, -1, 2**64 - 1, 2**70])
def test_from_labels(device, dtype, background):
    numbers = with_runs((9, 14), torch.uint8, 3).long() % 5 - 1
    too_large = dtype == torch.uint64 and background != 2**64 - 1
    labels = (numbers & 2**63 - 1 if too_large else numbers).to(dtype)
    masks, ids = Masks.from_labels(labels.to(device), background)
    rows = labels.tolist()
    wanted = sorted({label for row in rows for label in row} - {background})
    assert (ids.tolist(), ids.dtype) == (wanted, torch.int64)
    assert_masks(masks, torch.tensor([[[n == own for n in row] for row in rows] for own in wanted]))


def test_the_ids_of_an_image_with_one_channel_are_indices(device):
    masks, ids = Masks.from_labels(torch.tensor([[[2, 0, 1]]], dtype=torch.uint8, device=device))
    assert torch.tensor([7, 8, 9], device=device)[ids].tolist() == [8, 9]
    assert masks.sizes == [(1, 3)] * 2


@given(st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)), st.sampled_from([None, 0]))
def test_runs_are_grouped_alike_on_the_host_and_on_a_device(labels, skipped):
    keys, ends = torch.tensor(labels, dtype=torch.int64), torch.arange(1, len(labels) + 1) * 2**25
    found = torch.ops.rle._coco_group(keys, ends, skipped)
    assert found[2].tolist() == [labels.index(label) for label in sorted({*labels} - {skipped})]
    torch.testing.assert_close(_group_by_sorting(keys, ends, skipped), found)


@pytest.mark.parametrize("shape", [(0, 4), (3, 3), (70, 9), (150, 130)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_labels_come_back(device, shape, dtype):
    labels = with_runs(shape, dtype, 20).to(device)
    masks, ids = Masks.from_labels(labels, 5)
    found = masks.to_labels(ids.to(dtype), 5)
    assert (found.dtype, found.is_contiguous()) == (dtype, True)
    assert torch.equal(found, labels)


def test_later_masks_lie_on_top(device):
    dense = assorted(70, 40)[2:]
    wanted = (dense * torch.arange(1, 10, dtype=torch.int32)[:, None, None]).amax(0)
    torch.testing.assert_close(packed(dense, device).to_labels().cpu(), wanted)
    assert packed(dense[:0], device).to_labels([], -1).eq(-1).all()


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (3, 200), (130, 141), (4100, 2)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_a_pile_of_masks(device, size, dtype):
    dense = torch.cat(
        [assorted(*size)[[0, *[1] * 100]], rings((4, *size)), noise((1, *size), 0.01)]
    )
    dense[:, size[0] // 2, size[1] // 2 + 1 :: 97] = False
    ids = torch.arange(1, len(dense) + 1, dtype=dtype)
    for first in (0, 100):
        found = packed(dense[first:], device).to_labels(ids[first:])
        torch.testing.assert_close(found.cpu(), (dense * ids[:, None, None])[first:].amax(0))


def test_pairs_and_empty_masks(device):
    a, b = assorted(12, 9), assorted(12, 9, 1).roll(1, 0)
    b[0] = False
    own, other = packed(a, device), packed(b, device)
    shared = a.flatten(1).double() @ b.flatten(1).double().T
    torch.testing.assert_close(coco.intersection(own, other).cpu(), shared.long())
    assert coco.intersection(own, other, paired=True).tolist() == shared.diagonal().tolist()
    assert coco.intersection(own[7], other, paired=True).tolist() == shared[7].tolist()
    crowds = [1, 0] * 5 + [1]
    wanted = ious_of(a, b, crowds)
    wanted[0, :2] = 1
    assert torch.equal(coco.iou(own, other, crowds, empty=1).cpu(), wanted)
    assert torch.equal(
        coco.iou(own, other, crowds, paired=True, empty=1.0).cpu(), wanted.diagonal()
    )
    assert torch.equal(coco.iou(own, other[8], paired=True).cpu(), ious_of(a, b)[:, 8])


def test_only_masks_of_one_group_suppress_each_other(device):
    dense, scores = rings((70, 20, 20)), torch.rand(70, generator=torch.Generator().manual_seed(0))
    groups, wanted = torch.arange(70) % 3 - 1, []
    for group in (-1, 0, 1):
        own = (groups == group).nonzero()[:, 0]
        wanted += own[kept_by_nms(dense[own], scores[own].tolist(), 0.2)].tolist()
    found = coco.nms(packed(dense, device), scores, 0.2, groups=groups)
    assert found.tolist() == sorted(wanted, key=lambda index: -scores[index])
    assert len(wanted) > len(coco.nms(packed(dense, device), scores, 0.2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m & m[:2], ValueError, "as many masks on both sides, or one, but got 3 and 2"),
        (lambda m: m | m.transpose(), ValueError, r"mask 0 are \[4, 5\] and \[5, 4\]"),
        (lambda m: m[0] ^ Masks.cat([m, m.transpose()]), ValueError, "those of mask 3"),
        (lambda m: m - m.to("meta"), ValueError, "on one device"),
        (lambda m: m & 1, TypeError, "unsupported operand"),
        (lambda m: m.equal(m.to_dense()), TypeError, "must be Masks"),
        (lambda m: Masks.cat([]).merge(), ValueError, "at least one mask"),
        (lambda m: m.crop(0.5, 0, 1, 1), TypeError, "top must be an integer"),
        (lambda m: m.crop(0, [0.5] * 3, 1, 1), TypeError, "left must have an integer dtype"),
        (lambda m: m.crop([0, 1], 0, 1, 1), ValueError, r"top must have shape \(3,\)"),
        (lambda m: m.crop(0, 0, -1, 1), ValueError, "must not be negative"),
        (lambda m: m.pad(-3, -3, 0, 0), ValueError, "must not be negative"),
        (lambda m: m.resize((2**16, 2**16)), ValueError, r"fewer than 2\^32"),
        (lambda m: m.resize(5), TypeError, "a height and a width"),
        (lambda m: m.resize((5, 5), "bilinear"), ValueError, "mode must be"),
        (lambda m: m.crop(0, 0, 0, 4).resize((5, 5)), ValueError, "mask 0 has no pixels"),
        (lambda m: Masks.cat([m, {}]), TypeError, r"masks\[1\] must be Masks"),
        (lambda m: Masks.from_labels(m.to_dense()), ValueError, r"shape \(H, W\)"),
        (lambda m: Masks.from_labels(torch.ones(2, 2)), TypeError, "integer dtype"),
        (
            lambda m: Masks.from_labels(torch.full((1, 1), -1).view(torch.uint64)),
            ValueError,
            "int64",
        ),
        (lambda m: m.to_labels([1, 2]), ValueError, r"ids must have shape \(3,\)"),
        (lambda m: m.to_labels(torch.ones(3).byte(), -1), ValueError, "background must fit"),
        (lambda m: m.to_labels(max_bytes=79), ValueError, "needs 80 bytes"),
        (lambda m: coco.iou(m, m[:2], paired=True), ValueError, "as many masks"),
        (lambda m: coco.intersection(m, m.transpose()), ValueError, "must have one size"),
        (lambda m: coco.nms(m, [1, 2, 3], 0.5, groups=[0.5] * 3), TypeError, "integer dtype"),
    ],
)
def test_refusals(device, call, error, message):
    with pytest.raises(error, match=message):
        call(packed(rings((3, 4, 5)), device))


@pytest.mark.parametrize(
    ("call", "waits"),
    [
        (lambda masks: (masks.to_labels(), coco.intersection(masks, masks)), 0),
        (lambda masks: masks & masks, 1),
        (lambda masks: ~masks, 1),
        (lambda masks: masks.crop(1, 1, 5, 5), 1),
        (lambda masks: masks.vflip(), 1),
        (lambda masks: masks.resize((9, 9)), 1),
        (lambda masks: Masks.from_dense(masks.to_dense().float(), 0.5, size=(40, 50)), 2),
    ],
)
def test_waits_do_not_grow_with_the_masks(device_work, call, waits):
    for count in (2, 40):
        masks = Masks.from_dense(rings((count, 20, 24)))
        with device_work() as work:
            call(masks)
        assert (work.waits, work.uploads) == (waits, 0)


def pipeline(logits, boxes, labels):
    masks = Masks.from_dense(logits, 0, size=(20, 30), boxes=boxes)
    moved = (masks.hflip() - masks.vflip()[0]).pad(1, 1, 0, 0).crop(boxes[:, 0].long(), 1, 9, 11)
    parts, owners = moved.resize((18, 18)).dilate(1).fill_holes().transpose().components()
    parts = parts.remove_small_regions(2.5)
    found, ids = Masks.from_labels(labels)
    return (
        (parts ^ parts.hflip()).merge().to_dense(),
        owners,
        coco.iou(masks, masks.erode(1), paired=True, empty=1.0),
        found.to_labels(ids),
    )


@pytest.mark.compiles
@pytest.mark.parametrize("how", ["compile", "export"])
def test_tracing(how):
    torch.compiler.reset()
    given = (
        rings((3, 8, 8)).float() - 0.5,
        torch.tensor([[1.0, 2, 25, 18]] * 3),
        with_runs((6, 7), torch.uint8, 5),
    )
    if how == "compile":
        traced = torch.compile(pipeline, fullgraph=True, backend="aot_eager")
    else:
        module = type("Pipeline", (torch.nn.Module,), {"forward": staticmethod(pipeline)})()
        traced = torch.export.export(module, given).module()
    given = -given[0], *given[1:]
    torch.testing.assert_close(traced(*given), pipeline(*given))
