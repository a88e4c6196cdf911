"""Scores a results file against an annotation file."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._memory import reports_out_of_memory
from . import _arguments, _matching
from ._functions import area
from ._masks import Masks
from ._matching import Instances, Matches, Rules, Target, field, naming
from ._metric import read_image_id
from ._summary import FREQUENCIES, ImageKey, summarize


def _loaded(source: Any, name: str) -> Any:
    if not isinstance(source, (str, os.PathLike)):
        return source
    with naming(f"{name} must be JSON, but {os.fspath(source)} is not"):
        return json.loads(Path(source).read_bytes())


def _records(obj: Any, name: str) -> Sequence[Any]:
    if not isinstance(obj, (list, tuple)):
        raise ValueError(f"{name} must be a list of dicts, but got {type(obj).__name__}")
    return obj


def _column(records: Sequence[Any], key: str, kind: str) -> list[Any]:
    try:
        return [record[key] for record in records]
    except (KeyError, TypeError):
        return [field(record, key, f"{kind} {index}") for index, record in enumerate(records)]


class _Ids:
    """Finds the listed id that a record means, though one may have 7 where the other has "7"."""

    def __init__(self, ids: Iterable[Any], kind: str) -> None:
        self._kind = kind
        self._listed = {listed: listed for listed in ids}
        self._by_text = {str(listed): listed for listed in self._listed}

    def find(self, value: Any, owner: str, index: int) -> Any:
        if isinstance(value, (int, str)) and value in self._listed:  # This is only a shortcut.
            return self._listed[value]
        text = str(value.item() if getattr(value, "ndim", None) == 0 else value)
        text = text if isinstance(value, str) else text.removesuffix(".0")
        if text not in self._by_text:
            raise ValueError(
                f"{owner} {index} has the {self._kind} {value!r}, which the annotations do not list"
            )
        return self._by_text[text]


def _labels(ids: Any, name: str) -> list[int]:
    with naming(f"{name} must be a list of integers"):
        numbers = [int(each) if isinstance(each, str) else each for each in ids]
    labels: list[int] = _matching.integers(numbers, name).tolist()
    return labels


def _by_image(records: Sequence[Any], images: _Ids, kind: str) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for index, image_id in enumerate(_column(records, "image_id", kind)):
        groups.setdefault(images.find(image_id, kind, index), []).append(records[index])
    return groups


def _instances(records: Sequence[Any], size: Any, categories: _Ids, kind: str) -> Instances:
    ids = _column(records, "category_id", kind)
    labels = [categories.find(each, kind, index) for index, each in enumerate(ids)]
    segmentations = _column(records, "segmentation", kind)
    for index, segmentation in enumerate(segmentations):
        if segmentation is None or (isinstance(segmentation, list) and not segmentation):
            raise ValueError(
                f"{kind} {index} has an empty segmentation. Masks are needed, not boxes"
            )
    with naming(f"its {kind}s"):
        return Instances(Masks.from_coco(segmentations, size), np.array(labels, np.int64))


def _areas(stated: list[Any], masks: Masks) -> NDArray[np.float64]:
    """Where no area is stated, the mask's own serves."""
    if None in stated:
        own = area(masks).tolist()
        stated = [own[index] if each is None else each for index, each in enumerate(stated)]
    return _matching.reals(stated, "area", len(masks))


def _box_area(result: Mapping[str, Any]) -> float | None:
    box = result.get("bbox")
    if box is None or len(box) == 0:
        return None
    if len(box) != 4:
        raise ValueError(f"a bbox must be x, y, width and height, but got {box!r}")
    return float(box[2]) * float(box[3])


def _target(
    image: Any, records: Sequence[Any], size: Any, categories: _Ids, rules: Rules
) -> Target:
    masks, labels, _ = _instances(records, size, categories, "annotation")
    objects = Instances(masks, labels, _areas([each.get("area") for each in records], masks))
    key = "ignore" if rules.lvis else "iscrowd"
    optional = _matching.flags([each.get(key) or 0 for each in records], key, len(records))
    if not rules.lvis:
        return Target(objects, optional, [], [])
    absent, incomplete = (
        _labels(field(image, key, "an LVIS image"), key)
        for key in ("neg_category_ids", "not_exhaustive_category_ids")
    )
    return Target(objects, optional, absent, incomplete)


def _frequencies(categories: Sequence[Any], labels: list[int]) -> dict[int, str]:
    letters = _column(categories, "frequency", "LVIS category")
    for label, letter in zip(labels, letters, strict=True):
        if letter not in FREQUENCIES:
            raise ValueError(
                f"the frequency of category {label} must be 'r', 'c' or 'f', but is {letter!r}"
            )
    return dict(zip(labels, letters, strict=True))


def _score(dataset: Any, results: Sequence[Any], rules: Rules) -> dict[str, Tensor]:
    images, categories, annotations = (
        _records(field(dataset, key, "annotations"), key)
        for key in ("images", "categories", "annotations")
    )
    labels = _labels(_column(categories, "id", "category"), "the ids of categories")
    frequencies = _frequencies(categories, labels) if rules.lvis else None
    listed = dict(zip(map(read_image_id, _column(images, "id", "image")), images, strict=True))
    image_ids, category_ids = _Ids(listed, "image_id"), _Ids(labels, "category_id")
    wanted = _by_image(annotations, image_ids, "annotation")
    found = _by_image(results, image_ids, "result")
    # If the first result has a box, pycocotools and lvis take the areas of all from their boxes.
    sized_by_boxes = len(results) > 0 and _box_area(results[0]) is not None

    matches: dict[ImageKey, Matches] = {}
    for image_id, image in listed.items():
        with naming(f"image {image_id!r}"):
            size = _arguments.size([field(image, side, "it") for side in ("height", "width")])
            target = _target(image, wanted.get(image_id, []), size, category_ids, rules)
            records = found.get(image_id, [])
            predicted = _instances(records, size, category_ids, "result")
            if sized_by_boxes:
                areas = _areas([_box_area(record) for record in records], predicted.masks)
                predicted = predicted._replace(areas=areas)
            scores = _matching.reals(_column(records, "score", "result"), "scores", len(records))
            matches[image_id] = _matching.match(predicted, scores, target, rules)
    return summarize(matches, rules, labels, frequencies)


@reports_out_of_memory
def evaluate(
    annotations: str | os.PathLike[str] | Mapping[str, Any],
    results: str | os.PathLike[str] | Sequence[Mapping[str, Any]],
    protocol: Literal["coco", "lvis"] = "coco",
    iou_type: Literal["segm", "boundary"] = "segm",
) -> dict[str, Tensor]:
    """Scores a results file, as pycocotools or the `lvis` package does.

    Args:
        annotations: The path of a JSON file with `images`, `categories` and `annotations`, or its
            loaded contents, which do not change.
        results: The path of a JSON list, or that list. Each result has `image_id`, `category_id`,
            `segmentation` and `score`.
        protocol: As in `MaskAP`.
        iou_type: As in `MaskAP`.

    Returns:
        The scores of `MaskAP.compute`, with every listed category among the `classes`. LVIS also
        has `map_rare`, `map_common` and `map_frequent`.

    Raises:
        ValueError: If a file is no JSON, a key is missing, an image or a category is not listed, a
            mask is malformed or has not the size of its image, or a score is NaN.

    Examples:
        >>> box = {"image_id": 1, "category_id": 7, "segmentation": [[0, 0, 4, 0, 4, 4, 0, 4]]}
        >>> images, categories = [{"id": 1, "height": 6, "width": 8}], [{"id": 7}]
        >>> truth = {"images": images, "categories": categories, "annotations": [box]}
        >>> rle.coco.evaluate(truth, [{**box, "score": 0.9}])["mar_100"].item()
        1.0
    """
    rules = Rules.checked(protocol, iou_type)
    dataset = _loaded(annotations, "annotations")
    if isinstance(dataset, (list, tuple)):
        raise ValueError("annotations must be a dict, but is a list. Results come second")
    try:
        return _score(dataset, _records(_loaded(results, "results"), "results"), rules)
    except TypeError as error:
        # In a file, a value of the wrong type is bad content like any other.
        raise ValueError(str(error)) from error
