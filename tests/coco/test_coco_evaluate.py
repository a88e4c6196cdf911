"""Scoring files, against pycocotools and the lvis package."""

import copy
import json

import numpy as np
import pytest
import torch
from coco_scenes import (
    COCO_NAMES,
    LABELS,
    assert_same,
    assert_scores,
    by_lvis,
    by_pycocotools,
    scenes,
)

from rle import coco
from rle.coco import Masks, evaluate


def with_polygons(truth):
    """As COCO has them: counts in a list for a crowd, and polygons for the other objects."""
    for each in truth["annotations"]:
        mask = Masks.from_dicts(each["segmentation"])
        slanted = [[number + 0.3 * at for at, number in enumerate(mask.to_polygons()[0][0])]]
        each["segmentation"] = mask.to_dicts(compressed=False)[0] if each["iscrowd"] else slanted
    return truth


@pytest.mark.parametrize("iou_type", ["segm", "boundary"])
@pytest.mark.parametrize("seed", range(30, 35))
def test_the_numbers_of_both_peers(seed, iou_type, tmp_path):
    truth, results = scenes(seed)
    before = copy.deepcopy((with_polygons(truth), results))
    found, boundary = evaluate(truth, results, iou_type=iou_type), iou_type == "boundary"
    assert_scores(found, by_pycocotools(truth, results, boundary))
    assert found["classes"].tolist() == LABELS
    found = evaluate(truth, results, "lvis", iou_type)
    assert_scores(found, by_lvis(truth, results, tmp_path, boundary))
    assert (truth, results) == before


def test_results_with_boxes_are_sized_by_them(tmp_path):
    truth, results = scenes(36, images=12)
    boxed = [each | {"bbox": (2 * coco.bbox(each["segmentation"])).tolist()} for each in results]
    assert_scores(evaluate(truth, boxed), by_pycocotools(truth, boxed))
    assert_scores(evaluate(truth, boxed, "lvis"), by_lvis(truth, boxed, tmp_path))
    assert evaluate(truth, boxed)["map_small"] != evaluate(truth, results)["map_small"]
    assert_same(evaluate(truth, results[:1] + boxed[1:]), evaluate(truth, results))
    assert_same(
        evaluate(truth, [each | {"bbox": []} for each in results]), evaluate(truth, results)
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(encoding, tmp_path):
    truth, results = scenes(37)
    wanted = evaluate(truth, results)
    del truth["info"]
    truth["categories"][0]["name"] = "crème brûlée"
    for name, contents in (("truth", truth), ("results", results)):
        text = json.dumps(contents, indent="\t", ensure_ascii=False)
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert_same(evaluate(tmp_path / "truth", str(tmp_path / "results")), wanted)


def converted(records, key, convert):
    return [each | {key: convert(each[key])} for each in records]


def with_image_ids(truth, results, convert):
    images = converted(truth["images"], "id", convert)
    annotations = converted(truth["annotations"], "image_id", convert)
    renamed = truth | {"images": images, "annotations": annotations}
    return renamed, converted(results, "image_id", convert)


def test_string_image_ids():
    truth, results = scenes(38)
    named = with_image_ids(truth, results, "frame_{:03}".format)
    assert_same(evaluate(*named), evaluate(truth, results))
    # As text, "10" comes before "9". That decides between equal scores in pycocotools too.
    digits = with_image_ids(truth, results, str)
    assert_scores(evaluate(*digits), by_pycocotools(*digits))
    assert_same(evaluate(digits[0], results), evaluate(*digits))


@pytest.mark.parametrize("form", [str, float, np.int64, np.float32, torch.tensor])
@pytest.mark.parametrize("key", ["image_id", "category_id"])
def test_ids_of_another_type_in_the_results(key, form):
    truth, results = scenes(38)
    assert_same(evaluate(truth, converted(results, key, form)), evaluate(truth, results))


def test_keys_that_annotations_may_lack():
    truth, results = scenes(39)
    for each in truth["annotations"]:
        each["area"] = int(coco.area(each["segmentation"]))
    wanted = evaluate(truth, results)
    for each in truth["annotations"][::2]:
        del each["area"], each["id"]
        if not each["iscrowd"]:
            del each["iscrowd"]
    truth["categories"] = converted(truth["categories"], "id", str)
    truth["images"] = converted(truth["images"], "height", float)
    assert_same(evaluate(truth, results), wanted)


def test_no_results_and_no_objects():
    truth, results = scenes(30)
    reference = by_pycocotools(truth, results)
    found = evaluate(truth, [])
    assert [found[name] for name in COCO_NAMES] == [min(reference[name], 0) for name in COCO_NAMES]
    assert evaluate(truth | {"annotations": []}, results)["map"] == -1
    nothing = {"images": [], "categories": [], "annotations": []}
    assert evaluate(nothing, [], "lvis")["map_rare"] == -1


MASK = {"size": [3, 4], "counts": "453"}


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("results", {"image_id": 8}, "^result 0 has the image_id 8, which the annotations do not"),
        ("results", {"image_id": [7]}, r"^result 0 has the image_id \[7\]"),
        ("results", {"image_id": None}, "^result 0 must have 'image_id'"),
        ("results", {"category_id": 0}, "^image 7: result 0 has the category_id 0, which"),
        ("results", {"score": np.nan}, "^image 7: scores must not be NaN"),
        ("results", {"score": "high"}, "^image 7: scores must hold real numbers"),
        ("results", {"score": None}, "^image 7: result 0 must have 'score'"),
        ("results", {"segmentation": None}, "^image 7: result 0 must have 'segmentation'"),
        (
            "results",
            {"segmentation": MASK | {"size": [4, 3]}},
            r"^image 7: its results: .*\[4, 3\]",
        ),
        ("results", {"segmentation": MASK | {"counts": "45"}}, "^image 7: its results: .*sum to"),
        ("results", {"bbox": [1, 2]}, "a bbox must be x, y, width and height"),
        ("annotations", {"image_id": "a"}, "^annotation 0 has the image_id 'a', which"),
        ("annotations", {"category_id": 2}, "^image 7: annotation 0 has the category_id 2"),
        ("annotations", {"segmentation": []}, "^image 7: annotation 0 has an empty segmentation"),
        ("annotations", {"area": -1}, "^image 7: an area must be finite"),
        ("images", {"height": 5}, r"^image 7: its annotations: .*must be \[5, 4\]"),
        ("images", {"width": None}, "^image 7: it must have 'width'"),
        ("images", {"neg_category_ids": None}, "^image 7: an LVIS image must have 'neg_category"),
        ("categories", {"id": "cat"}, "the ids of categories must be a list of integers"),
        ("categories", {"frequency": None}, "LVIS category 0 must have 'frequency'"),
        ("categories", {"frequency": "rare"}, "frequency of category 1 must be 'r', 'c' or 'f'"),
    ],
)
def test_bad_contents(part, change, message):
    checked = {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    record = {"image_id": 7, "category_id": 1, "segmentation": MASK, "score": 1}
    parts = {
        "images": [{"id": 7, "height": 3, "width": 4, **checked}],
        "categories": [{"id": 1, "frequency": "r"}],
        "annotations": [record],
        "results": [record],
    }
    parts[part] = [{k: v for k, v in (parts[part][0] | change).items() if v is not None}]
    with pytest.raises(ValueError, match=message):
        evaluate(parts, parts["results"], "lvis")


def test_bad_files(tmp_path):
    truth, results = scenes(30)
    cut = tmp_path / "cut.json"
    cut.write_text(json.dumps(results)[:-20])
    with pytest.raises(ValueError, match=r"results must be JSON, but .*cut\.json is not: .*line 1"):
        evaluate(truth, cut)
    with pytest.raises(FileNotFoundError):
        evaluate(tmp_path / "missing.json", results)
    with pytest.raises(ValueError, match="Results come second"):
        evaluate(results, truth)
    with pytest.raises(ValueError, match="results must be a list of dicts, but got dict"):
        evaluate(truth, truth)
    with pytest.raises(ValueError, match="result 0 must be a dict, but got list"):
        evaluate(truth, [results])
    with pytest.raises(ValueError, match="annotations must have 'annotations'"):
        evaluate({"images": [], "categories": []}, results)
