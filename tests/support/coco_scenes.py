"""Seeded data sets with results, and the scores that other evaluators give them."""

import contextlib
import copy
import io
import json
import logging
import sys
import types
import warnings

import numpy as np
import pytest
import torch
from coco_oracle import counts_of, string_of

from rle.coco import Masks

SIZES = ["small", "medium", "large"]
AP_NAMES = ["map", "map_50", "map_75", *(f"map_{size}" for size in SIZES)]
COCO_NAMES = [*AP_NAMES, "mar_1", "mar_10", "mar_100", *(f"mar_{size}" for size in SIZES)]
FREQUENCY_NAMES = ["map_rare", "map_common", "map_frequent"]
LVIS_NAMES = [*AP_NAMES, *FREQUENCY_NAMES, "mar_300", *COCO_NAMES[-3:]]
LVIS_KEYS = ["neg_category_ids", "not_exhaustive_category_ids"]
# No object has the label 11, and nothing at all has 90.
LABELS = [1, 2, 5, 11, 90]


def _rle(box, size, notched=False):
    left, top, width, height = (max(int(number), 0) for number in box)
    dense = np.zeros(size, bool)
    dense[top : top + height, left : left + width] = True
    if notched:
        dense[top + height // 2 : top + height // 2 + 3, left : left + width // 2] = False
    return {"size": list(size), "counts": string_of(counts_of(dense))}


def _area(rle):
    return int(Masks.from_dicts(rle).to_dense().sum())


def scenes(seed, images=6, guesses=14):
    """Annotations and results, full of what evaluators get wrong.

    Boxes on a coarse grid give equal IoUs, IoUs that equal a threshold, and areas of exactly 32²
    and 96². Scores tie, ids are out of order, and some images lack objects or results.
    """
    rng = np.random.default_rng(seed)
    categories = [{"id": label, "frequency": "rcf"[at % 3]} for at, label in enumerate(LABELS)]
    truth = {"info": {}, "images": [], "categories": categories, "annotations": []}
    results = []
    for image_id in rng.permutation(3 * images)[:images].tolist():
        size = int(rng.integers(100, 130)), int(rng.integers(100, 130))
        checked = {key: rng.choice(LABELS, 2, replace=False).tolist() for key in LVIS_KEYS}
        truth["images"].append({"id": image_id, "height": size[0], "width": size[1], **checked})
        objects = []
        for _ in range(rng.choice([0, 1, 4, 8])):
            sides = rng.choice([4, 20, 32, 40, 96, 100]) + rng.choice([0, 0, 0, 4], 2)
            box = np.array([*(4 * rng.integers(0, 3, 2)), *sides])
            objects.append((box, int(rng.choice(LABELS[:3]))))
            rle = _rle(box, size)
            truth["annotations"].append(
                {
                    "id": len(truth["annotations"]) + 1,
                    "image_id": image_id,
                    "category_id": objects[-1][1],
                    "segmentation": rle,
                    "area": _area(rle) * float(rng.choice([1, 1, 1, 1, 0.5, 3, 0])),
                    "iscrowd": int(rng.random() < 0.15),
                    "ignore": int(rng.random() < 0.1),
                }
            )
        for _ in range(rng.choice([0, guesses // 4, guesses, guesses])):
            box, label = rng.integers(0, 60, 4), int(rng.choice(LABELS[:4]))
            if objects and rng.random() < 0.8:
                near, label = objects[rng.integers(len(objects))]
                box = near + rng.choice([-4, -2, -1, 0, 0, 0, 0, 0, 1, 2, 4], 4)
            results.append(
                {
                    "image_id": image_id,
                    "category_id": label,
                    "segmentation": _rle(box, size, notched=rng.random() < 0.3),
                    "score": int(rng.integers(8)) / 7,
                }
            )
    return truth, [results[at] for at in rng.permutation(len(results))]


def batches(truth, results, device="cpu"):
    """The predictions and targets of `MaskAP.update`, for all images."""
    predictions, targets = [], []

    def gathered(records, image, **keys):
        own = [record for record in records if record["image_id"] == image["id"]]
        size = image["height"], image["width"]
        masks = Masks.from_coco([record["segmentation"] for record in own], size, device)
        columns = {name: np.array([record[key] for record in own]) for name, key in keys.items()}
        return {"masks": masks} | {k: torch.from_numpy(v).to(device) for k, v in columns.items()}

    for image in truth["images"]:
        predictions.append(gathered(results, image, labels="category_id", scores="score"))
        keys = {"labels": "category_id", "area": "area", "iscrowd": "iscrowd"}
        target = gathered(truth["annotations"], image, **keys)
        targets.append(target | {"image_id": image["id"]} | {key: image[key] for key in LVIS_KEYS})
    return predictions, targets


def _named(names, numbers, precision, labels):
    scores = dict(zip(names, map(float, numbers), strict=True))
    return scores | {"per_class": dict(zip(labels, precision.mean((0, 1)), strict=True))}


def _with_boundaries(compute_ious, objects_and_results, crowds):
    """Wraps an evaluator's IoUs with Boundary IoU, from SciPy on dense masks."""
    ndimage = pytest.importorskip("scipy.ndimage")
    peer = pytest.importorskip("pycocotools.mask")

    def boundary(record):
        dense = np.asarray(Masks.from_dicts(record["segmentation"]).to_dense()[0])
        distance = max(1, round(0.02 * np.hypot(*dense.shape)))
        inside = ndimage.binary_erosion(dense, np.ones((3, 3)), iterations=distance)
        return {"size": list(dense.shape), "counts": string_of(counts_of(dense & ~inside))}

    def compute(image_id, label):
        ious = compute_ious(image_id, label)
        if len(ious) == 0:
            return ious
        objects, results = objects_and_results(image_id, label)
        results = sorted(results, key=lambda result: -result["score"])[: len(ious)]
        outer = peer.iou([*map(boundary, results)], [*map(boundary, objects)], [0] * len(objects))
        is_crowd = [crowds and each["iscrowd"] for each in objects]
        return np.where(is_crowd, ious, np.minimum(ious, outer))

    return compute


def by_pycocotools(truth, results, boundary=False):
    cocoeval = pytest.importorskip("pycocotools.cocoeval")
    with contextlib.redirect_stdout(io.StringIO()):
        dataset = pytest.importorskip("pycocotools.coco").COCO()
        dataset.dataset = copy.deepcopy(truth)
        dataset.createIndex()
        peer = cocoeval.COCOeval(dataset, dataset.loadRes(copy.deepcopy(results)), "segm")
        if boundary:
            peer.computeIoU = _with_boundaries(
                peer.computeIoU, lambda *key: (peer._gts[key], peer._dts[key]), crowds=True
            )
        peer.evaluate()
        peer.accumulate()
        peer.summarize()
    return _named(COCO_NAMES, peer.stats, peer.eval["precision"][..., 0, -1], peer.params.catIds)


def by_lvis(truth, results, folder, boundary=False):
    path = folder / "for_lvis.json"
    path.write_text(json.dumps(truth))
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        # The package imports OpenCV only to draw, sets up logging, and uses what NumPy has dropped.
        patch.setitem(sys.modules, "lvis.vis", types.SimpleNamespace(LVISVis=None))
        patch.setattr(logging, "basicConfig", lambda **_: None)
        patch.setattr(np, "float", float, raising=False)
        warnings.simplefilter("ignore", DeprecationWarning)
        peer = pytest.importorskip("lvis").LVISEval(str(path), copy.deepcopy(results), "segm")
        if boundary:
            peer.compute_iou = _with_boundaries(peer.compute_iou, peer._get_gt_dt, crowds=False)
        peer.run()
    precision = peer.eval["precision"][..., 0]
    return _named(LVIS_NAMES, peer.results.values(), precision, peer.params.cat_ids)


def assert_scores(found, wanted, without=()):
    """`wanted` comes from another evaluator, which also lists the classes that nothing has."""
    names = [name for name in wanted if name not in (*without, "per_class")]
    assert list(found) == [*names, "map_per_class", "classes"]
    assert {name: found[name].item() for name in names} == pytest.approx(
        {name: wanted[name] for name in names}, rel=0, abs=1e-12
    )
    per_class = dict(zip(found["classes"].tolist(), found["map_per_class"].tolist(), strict=True))
    assert dict.fromkeys(wanted["per_class"], -1) | per_class == pytest.approx(
        wanted["per_class"], rel=0, abs=1e-12
    )


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
