"""MaskAP, against pycocotools and the lvis package."""

import copy
import gc
import io
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from coco_scenes import (
    COCO_NAMES,
    FREQUENCY_NAMES,
    assert_same,
    assert_scores,
    batches,
    by_lvis,
    by_pycocotools,
    scenes,
)
from ranks import Group, on_every_rank

from rle.coco import MaskAP, Masks

GOLDEN = Path(__file__).parents[1] / "golden"
EMPTY = {"masks": [], "scores": [], "labels": []}


def metric_of(predictions, targets, *rules):
    metric = MaskAP(*rules)
    metric.update(predictions, targets)
    return metric


def scores_of(predictions, targets, *rules):
    return metric_of(predictions, targets, *rules).compute()


def without(records, key):
    return [{name: value for name, value in each.items() if name != key} for each in records]


def strips(*ranges, width=20):
    """Masks of one row."""
    columns = torch.arange(width)
    return torch.stack([(columns >= begin) & (columns < end) for begin, end in ranges])[:, None]


@pytest.mark.parametrize("seed", range(25))
def test_the_numbers_of_pycocotools(device, seed):
    truth, results = scenes(seed)
    assert_scores(scores_of(*batches(truth, results, device)), by_pycocotools(truth, results))


@pytest.mark.parametrize("seed", range(12))
def test_the_numbers_of_lvis(seed, tmp_path):
    truth, results = scenes(seed)
    truth["annotations"] = without(truth["annotations"], "ignore")
    found = scores_of(*batches(truth, results), "lvis")
    assert_scores(found, by_lvis(truth, results, tmp_path), without=FREQUENCY_NAMES)


@pytest.mark.parametrize("seed", range(6))
def test_boundary_ap(device, seed):
    truth, results = scenes(seed)
    found = scores_of(*batches(truth, results, device), "coco", "boundary")
    assert_scores(found, by_pycocotools(truth, results, boundary=True))
    assert 0 < found["map"] < scores_of(*batches(truth, results))["map"]


def test_a_boundary_is_two_percent_of_the_diagonal_wide():
    # The diagonal is 500, so the boundaries are frames 10 wide, of 3,600 pixels each. Moved by d,
    # they share 3,600 - 180 d. That is an IoU of 0.538 for d = 6, and of 0.481 for d = 7.
    def recall(shift, iou_type):
        masks = Masks.from_boxes([[50 + shift, 50, 100, 100], [50, 50, 100, 100]], (300, 400))
        found = {"masks": masks[0], "scores": [1], "labels": [0]}
        scores = scores_of([found], [{"masks": masks[1], "labels": [0]}], "coco", iou_type)
        return round(10 * scores["mar_100"].item())

    assert [recall(6, "boundary"), recall(7, "boundary"), recall(7, "segm")] == [1, 0, 8]


def test_more_predictions_than_count(tmp_path):
    truth, results = scenes(3, images=3, guesses=450)
    truth["annotations"] = without(truth["annotations"], "ignore")
    predictions, targets = batches(truth, results)
    assert (
        max(each["labels"].long().bincount().max() for each in predictions if each["masks"]) > 100
    )
    assert max(len(each["labels"]) for each in predictions) > 300
    assert_scores(scores_of(predictions, targets), by_pycocotools(truth, results))
    found = scores_of(predictions, targets, "lvis")
    assert_scores(found, by_lvis(truth, results, tmp_path), without=FREQUENCY_NAMES)


def test_recalls_that_equal_a_level():
    # With 100 objects, every recall is one of the 101 levels up to rounding.
    truth, results = scenes(0, images=1)
    image = truth["images"][0] | {"height": 1, "width": 400}
    masks = Masks.from_dense(strips(*((2 * at, 2 * at + 2) for at in range(200)), width=400))
    shared = {"image_id": image["id"], "category_id": 1, "iscrowd": 0, "area": 2}
    records = [{"segmentation": mask, **shared} for mask in masks.to_dicts()]
    truth["images"] = [image]
    truth["annotations"] = [each | {"id": at + 1} for at, each in enumerate(records[:100])]
    # After 30 hits, misses and hits take turns. So each level has a precision of its own.
    ranked = [*range(30), *(at + wrong for at in range(30, 65) for wrong in (100, 0))]
    results = [records[at] | {"score": -rank} for rank, at in enumerate(ranked)]
    assert_scores(scores_of(*batches(truth, results)), by_pycocotools(truth, results))


def test_ids_and_not_batches_order_equal_scores():
    predictions, targets = batches(*scenes(1, images=12))
    wanted, metric = scores_of(predictions, targets), MaskAP()
    for prediction, target in zip(predictions[::-1], targets[::-1], strict=True):
        metric.update([prediction], [target])
        metric.compute()
    assert_same(metric.compute(), wanted)

    order = np.argsort([target["image_id"] for target in targets])
    nameless = without(targets, "image_id")
    assert_same(
        scores_of([predictions[at] for at in order], [nameless[at] for at in order]), wanted
    )
    assert scores_of(predictions, nameless)["map"] != wanted["map"]


@pytest.mark.parametrize(
    "convert",
    [
        Masks.to_dicts,
        lambda masks: masks.to_dicts(compressed=False),
        Masks.to_dense,
        lambda masks: masks.to_dense()[:, None].float().requires_grad_(),
        lambda masks: masks.to_dense().cpu().numpy().astype(np.uint8),
        lambda masks: masks.to("cpu") if len(masks) > 0 else torch.empty(0),
        list,
    ],
)
def test_every_form_of_masks(device, convert):
    predictions, targets = batches(*scenes(2), device)
    converted = (
        [each | {"masks": convert(each["masks"])} for each in side]
        for side in (predictions, targets)
    )
    assert_same(scores_of(*converted), scores_of(predictions, targets))


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.tolist,
        torch.Tensor.numpy,
        list,
        lambda numbers: numbers.float().requires_grad_(),
        lambda numbers: numbers.repeat_interleave(2)[::2],
    ],
)
def test_every_form_of_numbers(convert):
    predictions, targets = batches(*scenes(2))
    converted = (
        [{k: convert(v) if torch.is_tensor(v) else v for k, v in each.items()} for each in side]
        for side in (predictions, targets)
    )
    assert_same(scores_of(*converted), scores_of(predictions, targets))


def test_narrow_dtypes_and_infinite_scores():
    scores = torch.tensor([-torch.inf, torch.inf], dtype=torch.bfloat16)
    labels = torch.tensor([200, 200], dtype=torch.uint8)
    found = {"masks": strips((0, 4), (8, 12)), "scores": scores, "labels": labels}
    target = {"masks": strips((0, 4)), "labels": [200], "iscrowd": torch.tensor([False])}
    scored = scores_of([found], [target])
    assert (scored["map"].item(), scored["classes"].tolist()) == (pytest.approx(0.5), [200])


def test_scores_and_labels_keep_all_their_bits():
    for label in (-(2**63), -1, 127, 2**63 - 1):
        for miss, hit in ((0.5, 0.5 + 1e-15), (1e300, 2e300), (1e-300, 2e-300)):
            found = {"masks": strips((8, 12), (0, 4)), "scores": [miss, hit], "labels": [label] * 2}
            target = {"masks": strips((0, 4)), "labels": [label]}
            stray = found | {"scores": [miss, miss]}
            scored = scores_of([stray, found], [EMPTY, target])
            assert (scored["map"].item(), scored["classes"].tolist()) == (pytest.approx(1), [label])


def test_optional_keys():
    predictions, targets = batches(*scenes(4))
    stated = [
        each | {"area": each["masks"].to_dense().sum((1, 2)), "iscrowd": 0 * each["iscrowd"]}
        for each in targets
    ]
    bare = without(without(targets, "area"), "iscrowd")
    assert_same(scores_of(predictions, bare), scores_of(predictions, stated))


def test_nothing_to_find():
    found = {"masks": strips((0, 4)), "scores": [1], "labels": [3]}
    for metric, classes in (
        (MaskAP(), []),
        (metric_of([], []), []),
        (metric_of([found], [{"masks": [], "labels": []}]), [3]),
    ):
        scores = metric.compute()
        assert [scores[name].item() for name in COCO_NAMES] == [-1] * 12
        assert (scores["classes"].tolist(), scores["classes"].dtype) == (classes, torch.int64)
        assert scores["map_per_class"].tolist() == [-1] * len(classes)
        assert {scores[name].dtype for name in (*COCO_NAMES, "map_per_class")} == {torch.float64}


@pytest.mark.parametrize("form", [int, np.int32, torch.tensor, lambda n: torch.tensor([n]), float])
def test_an_image_counts_once(form):
    predictions, targets = batches(*scenes(5))
    metric = metric_of(predictions + [EMPTY] * 6, targets * 2)
    metric.update([EMPTY] * 6, [each | {"image_id": form(each["image_id"])} for each in targets])
    assert_same(metric.compute(), scores_of(predictions, targets))


@pytest.mark.parametrize("dropped", ["image_id", None])
def test_merge_and_reset(dropped):
    predictions, targets = batches(*scenes(6))
    targets = without(targets, dropped)
    first, second = metric_of(predictions[:2], targets[:2]), metric_of(predictions[2:], targets[2:])
    for other in (second, second, first, copy.deepcopy(first)):
        first.merge(other)
    assert_same(first.compute(), scores_of(predictions, targets))
    assert repr(first) == "MaskAP(protocol='coco', iou_type='segm', images=6)"

    first.reset()
    first.update(predictions[2:], targets[2:])
    assert_same(first.compute(), second.compute())


def test_it_keeps_no_masks():
    noise = torch.rand(50, 64, 64, generator=torch.Generator().manual_seed(0)) < 0.5
    masks = Masks.from_dense(noise)
    alive, labels = weakref.ref(masks._edges), torch.zeros(50)
    metric = metric_of(
        [{"masks": masks, "scores": labels, "labels": labels}], [{"masks": masks, "labels": labels}]
    )
    del masks
    gc.collect()
    assert alive() is None
    assert len(pickle.dumps(metric)) < 50 * 21 + 400


@pytest.mark.parametrize("iou_type", ["segm", "boundary"])
def test_time_follows_the_outline(iou_type):
    masks = Masks.from_boxes([[0, 0, 40_000, 50_000]] * 20, (60_000, 70_000))
    found = {"masks": masks, "scores": range(20), "labels": range(20)}
    assert scores_of([found], [found], "coco", iou_type)["map_large"] == pytest.approx(1)


def through_torch(metric):
    file = io.BytesIO()
    torch.save(metric, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "restore", [lambda m: pickle.loads(pickle.dumps(m)), through_torch, copy.copy]
)
@pytest.mark.parametrize("dropped", ["image_id", None])
def test_a_pickle_goes_on_where_it_stopped(restore, dropped):
    predictions, targets = batches(*scenes(7, images=10))
    targets, rules = without(targets, dropped), ("lvis", "boundary")
    saved = metric_of(predictions[:7], targets[:7], *rules)
    restored = restore(saved)
    restored.update(predictions[7:], targets[7:])
    assert_same(restored.compute(), scores_of(predictions, targets, *rules))
    assert_same(saved.compute(), scores_of(predictions[:7], targets[:7], *rules))


def golden_images():
    """An image of each kind of id, with a hit at some thresholds, a miss and a crowd."""
    found = {"masks": strips((0, 7), (10, 12), (15, 19)), "scores": [0.5, 0.75, 0.25]}
    target = {"masks": strips((0, 10), (14, 20)), "iscrowd": [0, 1], "area": [2000, 6]}
    return (
        [found | {"labels": [label] * 3} for label in (3, 3, -(2**40))],
        [
            target | {"labels": [label] * 2, "image_id": image_id}
            for label, image_id in ((3, 17), (4, "b"), (-(2**40), None))
        ],
    )


def test_the_golden_pickle():
    metric = torch.load(GOLDEN / "mask_ap.v1.pt", weights_only=True)
    predictions, targets = golden_images()
    metric.update(predictions[:2], targets[:2])
    assert_same(metric.compute(), scores_of(predictions, targets))
    # The hits reach half of the thresholds, and rank second and third in their classes.
    assert metric.compute()["map_per_class"].tolist() == pytest.approx([1 / 2 / 2, 1 / 3 / 2, 0])


def test_a_pickle_that_cannot_be_read():
    state = metric_of(*golden_images()).__getstate__()
    with pytest.raises(ValueError, match="the saved one has version 2"):
        MaskAP().__setstate__(state | {"version": 2})
    state["images"][0][1].pop()
    metric = MaskAP()
    metric.__setstate__(state)
    with pytest.raises(ValueError, match="the stored matches are damaged"):
        metric.compute()


MIXED = Masks.from_boxes([[0, 0, 1, 1]] * 2, [(1, 20), (2, 20)])


@pytest.mark.parametrize(
    ("prediction", "target", "error", "message"),
    [
        ({"scores": [1, np.nan]}, {}, ValueError, "NaN, but that of prediction 1 is"),
        ({"scores": [1]}, {}, ValueError, r"scores .* each of the 2 masks, but has shape \(1,\)"),
        ({"scores": [[1], [1]]}, {}, ValueError, r"but has shape \(2, 1\)"),
        ({"scores": ["1", "1"]}, {}, TypeError, "scores must hold real numbers"),
        ({"scores": None}, {}, ValueError, "the prediction must have 'scores'"),
        ({"labels": [1] * 3}, {}, ValueError, "labels of the prediction must have an entry"),
        ({"labels": [1, 0.9]}, {}, ValueError, "must be whole numbers, but has 0.9"),
        ({"labels": [1, np.nan]}, {}, ValueError, "must be whole numbers, but has nan"),
        ({}, {"labels": []}, ValueError, "labels of the target must have an entry"),
        ({}, {"masks": None}, ValueError, "the target must have 'masks'"),
        ({}, {"iscrowd": [0]}, ValueError, "iscrowd must have an entry"),
        ({}, {"area": [1, -1]}, ValueError, "that of object 1 is -1"),
        ({}, {"area": [np.nan, 1]}, ValueError, "that of object 0 is nan"),
        ({"masks": torch.ones(2, 20, 1)}, {}, ValueError, r"\[1, 20\], but have \[20, 1\]"),
        ({"masks": MIXED}, {}, ValueError, "the predicted masks must have one size"),
        ({}, {"masks": MIXED}, ValueError, "the target's masks must have one size"),
        ({"masks": torch.full((2, 1, 20), 0.7)}, {}, ValueError, "the prediction: .*threshold"),
        ({}, {"masks": [[[0, 0, 1, 1, 2, 0]]] * 2}, ValueError, "the target: .*Masks.from_coco"),
    ],
)
@pytest.mark.parametrize(("image_id", "place"), [(None, "1 of the batch"), ("b", "'b'")])
def test_a_bad_image_is_named_and_adds_nothing(prediction, target, error, message, image_id, place):
    good = {"masks": strips((0, 4), (5, 9)), "scores": [1, 1], "labels": [1, 1]}
    bad = [
        {key: value for key, value in (good | change).items() if value is not None}
        for change in (prediction, target | {"image_id": image_id})
    ]
    metric = MaskAP()
    with pytest.raises(error, match=f"^image {place}: .*{message}"):
        metric.update([good, bad[0]], [good, bad[1]])
    assert metric.compute()["map"] == -1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: MaskAP("voc"), ValueError, "protocol must be 'coco' or 'lvis'"),
        (lambda: MaskAP(iou_type="bbox"), ValueError, "iou_type must be 'segm' or 'boundary'"),
        (lambda: metric_of([EMPTY], []), ValueError, "but have 1 and 0"),
        (lambda: metric_of(EMPTY, EMPTY), TypeError, "a list with a dict for each image"),
        (lambda: metric_of([None], [EMPTY]), TypeError, "the prediction must be a dict"),
        (lambda: metric_of([EMPTY], [EMPTY], "lvis"), ValueError, "must have 'neg_category_ids'"),
        (lambda: metric_of([EMPTY], [EMPTY | {"image_id": 1.5}]), ValueError, "an image id must"),
        (
            lambda: metric_of([EMPTY | {"image_id": 1}], [EMPTY | {"image_id": 2}]),
            ValueError,
            "the prediction is for image 1, but the target for 2",
        ),
        (lambda: MaskAP().merge(MaskAP("lvis")), ValueError, r"but has \('lvis', 'segm'\)"),
        (lambda: MaskAP().merge({}), TypeError, "other must be a MaskAP"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_lone_process_has_nothing_to_synchronize():
    metric = metric_of(*golden_images())
    metric.synchronize()
    assert_same(metric.compute(), scores_of(*golden_images()))


@pytest.fixture(scope="module")
def group():
    ranks = Group("gloo", 2)
    yield ranks
    ranks.stop()


@on_every_rank
def test_a_padded_sampler_on_two_ranks(rank):
    truth, results = scenes(8, images=7)
    predictions, targets = batches(truth, results)
    sampler = torch.utils.data.DistributedSampler(targets)
    assert 2 * len(sampler) > len(targets)
    metric = MaskAP()
    for index in sampler:
        metric.update([predictions[index]], [targets[index]])
    metric.synchronize()
    assert_scores(metric.compute(), by_pycocotools(truth, results))


@on_every_rank
def test_synchronizing_again_counts_nothing_twice(rank):
    predictions, targets = batches(*scenes(9))
    targets, metric = without(targets, "image_id"), MaskAP()
    for shares in ([slice(0, 2), slice(2, 4)], [slice(4, 6), slice(0)], [slice(0)] * 2):
        metric.update(predictions[shares[rank.index]], targets[shares[rank.index]])
        metric.synchronize()
    assert_same(metric.compute(), scores_of(predictions, targets))


@on_every_rank
def test_ranks_that_disagree_and_groups(rank):
    metric = metric_of(*golden_images(), "coco", ["segm", "boundary"][rank.index])
    before = metric.compute()
    with pytest.raises(ValueError, match=f"the metric of rank {1 - rank.index} must have"):
        metric.synchronize()
    groups = [dist.new_group([index]) for index in range(2)]
    metric.synchronize(groups[rank.index])
    with pytest.raises(ValueError, match="must be a member of group"):
        metric.synchronize(groups[1 - rank.index])
    assert_same(metric.compute(), before)
