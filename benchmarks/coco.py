"""COCO masks beside pycocotools, rlemasklib and hotcoco: real or computed outlines, and noise."""

import contextlib
import io
import json
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from pycocotools import mask as pycocotools
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor
from torch.nn import functional

from rle import coco
from rle.coco import mask as stand_in

from .coco_peers import (
    Contest,
    Rles,
    beside_fastest,
    checked_race,
    dict_contests,
    object_contests,
    on_dicts,
)
from .coco_toolbox import rings, toolbox_rows
from .data import smooth_logits
from .measure import Report, geometric_mean, parser, peak_extra_bytes, race

Rows = list[dict[str, Any]]

HEIGHT, WIDTH = 848, 480
UPSAMPLED = 1080, 1920


def _find_rles(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and "counts" in node:
        yield node
    elif isinstance(node, (dict, list)):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _find_rles(child)


def saved_masks(path: Path, count: int) -> Tensor:
    """The first masks anywhere in a JSON file that have the size of the very first."""
    rles = list(_find_rles(json.loads(path.read_bytes())))
    if not rles:
        raise ValueError("it holds no RLE dict")
    packed = coco.Masks.from_dicts(rles)
    sizes = packed.sizes
    alike = (index for index, size in enumerate(sizes) if size == sizes[0])
    return packed[list(islice(alike, count))].to_dense()


def outlines(count: int) -> Tensor:
    """Blobs of many sizes, with wavy outlines."""
    rng = np.random.default_rng(0)
    masks = torch.empty(count, HEIGHT, WIDTH, dtype=torch.bool)
    for mask in masks:
        y = torch.arange(HEIGHT)[:, None] - rng.uniform(0, HEIGHT)
        x = torch.arange(WIDTH) - rng.uniform(0, WIDTH)
        waves = torch.sin(rng.integers(2, 7) * torch.atan2(y, x) + rng.uniform(0, 6))
        mask.copy_(torch.hypot(y, x) < 20 * 10 ** rng.random() * (1 + 0.3 * waves))
    return masks


def noise(count: int) -> Tensor:
    return torch.rand(count, HEIGHT, WIDTH, generator=torch.Generator().manual_seed(0)) < 0.5


def compare(contests: dict[str, Contest], rounds: int) -> Rows:
    rows = []
    for name, calls in contests.items():
        row = beside_fastest(name, checked_race(name, calls, rounds))
        row["rle, peak MiB"] = peak_extra_bytes(calls["rle"]) / 2**20
        row["peer, peak MiB"] = peak_extra_bytes(calls[row["fastest peer"]]) / 2**20
        rows.append(row)
    return rows


def summary(rows: Rows) -> Rows:
    lowest = min(rows, key=lambda row: row["speed-up"])
    return [
        {
            "operations": len(rows),
            "lowest speed-up": lowest["speed-up"],
            "in": lowest["operation"],
            "geometric mean": geometric_mean(row["speed-up"] for row in rows),
        }
    ]


def _single_calls(mask: Tensor, ring: list[float]) -> dict[str, Callable[[Any], Any]]:
    """Each takes a module with the interface of `pycocotools.mask`."""
    height, width = mask.shape
    dense = np.asfortranarray(mask.numpy(), np.uint8)
    rle = pycocotools.encode(dense)
    other = pycocotools.encode(np.asfortranarray(np.roll(dense, 1, 1)))
    box, other_box = pycocotools.toBbox([rle]), pycocotools.toBbox([other])
    changes = np.flatnonzero(np.diff(dense.ravel("F"), prepend=0))
    counts = np.diff(changes, prepend=0, append=dense.size).tolist()
    counted = {"size": [height, width], "counts": counts}
    return {
        "encode": lambda module: module.encode(dense),
        "decode": lambda module: module.decode(rle),
        "area": lambda module: module.area(rle),
        "toBbox": lambda module: module.toBbox(rle),
        "iou of masks": lambda module: module.iou([rle], [other], [0]),
        "iou of boxes": lambda module: module.iou(box, other_box, [0]),
        "merge": lambda module: module.merge([rle, other]),
        "frPyObjects, polygon": lambda module: module.frPyObjects([ring], height, width),
        "frPyObjects, box": lambda module: module.frPyObjects(box, height, width),
        "frPyObjects, counts": lambda module: module.frPyObjects(counted, height, width),
    }


def single_rows(masks: Tensor, rounds: int) -> Rows:
    """The typical mask is the one of median area."""
    typical = masks[coco.area(coco.Masks.from_dense(masks)).argsort()[len(masks) // 2]]
    cases = {
        "typical": (typical, rings(1, (typical.shape[0], typical.shape[1]))[0]),
        "8 x 8": (torch.ones(8, 8, dtype=torch.bool).triu(2), [2.0, 0.0, 8.0, 0.0, 8.0, 6.0]),
    }
    rows = []
    for case, (mask, ring) in cases.items():
        for name, call in _single_calls(mask, ring).items():
            calls = {"rle": lambda call=call: call(stand_in), **on_dicts(call)}
            seconds = checked_race(name, calls, rounds)
            rows.append(
                {
                    "mask": case,
                    "call": name,
                    **{f"{library}, µs": taken * 1e6 for library, taken in seconds.items()},
                    "over pycocotools": seconds["pycocotools"] / seconds["rle"],
                    "over hotcoco": seconds["hotcoco"] / seconds["rle"],
                }
            )
    return rows


def data_set(images: int) -> tuple[dict[str, Any], Rles]:
    """Seven polygons an image in three categories, and five detections near each."""
    rng, truths, detections = np.random.default_rng(0), [], []
    for index, ring in enumerate(rings(7 * images, (HEIGHT, WIDTH))):
        where = {"image_id": index // 7, "category_id": int(rng.integers(3))}
        area = float(pycocotools.area(pycocotools.frPyObjects([ring], HEIGHT, WIDTH))[0])
        truths.append(
            {**where, "id": index + 1, "segmentation": [ring], "area": area, "iscrowd": 0}
        )
        moved = np.reshape(ring, (-1, 2)) + rng.normal(0, 0.1 * area**0.5, (5, 1, 2))
        for rle in pycocotools.frPyObjects(moved.reshape(5, -1).tolist(), HEIGHT, WIDTH):
            text = {**rle, "counts": rle["counts"].decode()}
            detections.append({**where, "segmentation": text, "score": rng.random()})
    truth = {
        "info": {},
        "images": [{"id": index, "height": HEIGHT, "width": WIDTH} for index in range(images)],
        "categories": [{"id": index} for index in range(3)],
        "annotations": truths,
    }
    return truth, detections


def _evaluate(module: Any, saved: str) -> tuple[float, list[float]]:
    """The seconds of `loadRes` and `evaluate`, and the twelve numbers."""
    with (
        mock.patch("pycocotools.coco.maskUtils", module),
        mock.patch("pycocotools.cocoeval.maskUtils", module),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        truth = COCO()
        truth.dataset, detections = json.loads(saved)  # Evaluating overwrites both.
        truth.createIndex()
        start = time.perf_counter()
        evaluation = COCOeval(truth, truth.loadRes(detections), "segm")
        evaluation.evaluate()
        seconds = time.perf_counter() - start
        evaluation.accumulate()
        evaluation.summarize()
    return seconds, evaluation.stats.tolist()


def evaluation_rows(images: int, rounds: int) -> Rows:
    saved = json.dumps(data_set(images))
    wanted = _evaluate(pycocotools, saved)[1]
    times: dict[Any, list[float]] = {stand_in: [], pycocotools: []}
    for _ in range(rounds):
        for module, found in times.items():
            seconds, stats = _evaluate(module, saved)
            if stats != wanted:
                raise SystemExit("COCOeval: rle and pycocotools disagree")
            found.append(seconds)
    ours, theirs = map(statistics.median, times.values())
    return [
        {
            "images": images,
            "AP of both": wanted[0],
            "rle, ms": ours * 1e3,
            "pycocotools, ms": theirs * 1e3,
            "speed-up": theirs / ours,
        }
    ]


def _upsample(logits: Tensor) -> Tensor:
    return functional.interpolate(logits[:, None], UPSAMPLED, mode="bilinear", align_corners=False)


def upsampling_row(name: str, logits: Tensor, rounds: int) -> dict[str, Any]:
    calls: Contest = {
        "rle": lambda: coco.Masks.from_dense(logits, 0, size=UPSAMPLED),
        "interpolate": lambda: coco.Masks.from_dense(_upsample(logits), 0),
    }
    for mask, item in zip(calls["rle"](), logits, strict=True):
        values = _upsample(item[None])[0]
        # A value within rounding of the threshold may fall on either side.
        if ((mask.to_dense() != (values > 0)) & (values.abs() > 1e-3)).any():
            raise SystemExit(f"upsampling {name}: rle and interpolate disagree")
    seconds = race(calls, rounds)
    peaks = {way: peak_extra_bytes(call) for way, call in calls.items()}
    return {
        "logits": f"{name}, {tuple(logits.shape)}",
        **{f"{way}, ms": taken * 1e3 for way, taken in seconds.items()},
        "speed-up": seconds["interpolate"] / seconds["rle"],
        **{f"{way}, peak MiB": peak / 2**20 for way, peak in peaks.items()},
        "memory, %": 100 * peaks["rle"] / max(peaks["interpolate"], 1),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("path", nargs="?", type=Path, help="a JSON file that holds RLE dicts")
    options.add_argument("--masks", type=int, default=200, help="also the images for COCOeval")
    options.add_argument("--noisy-masks", type=int, default=8)
    chosen = options.parse_args()
    report, rounds = Report("coco", chosen), chosen.rounds
    try:
        masks = saved_masks(chosen.path, chosen.masks) if chosen.path else outlines(chosen.masks)
    except (OSError, ValueError) as error:
        options.error(f"cannot read {chosen.path}: {error}")
    source = chosen.path.name if chosen.path else "computed outlines"
    for name, batch in ((source, masks), ("noise", noise(chosen.noisy_masks))):
        report.table(f"{name}, shape {tuple(batch.shape)}", compare(dict_contests(batch), rounds))
    report.table(f"{source}, as each library's objects", compare(object_contests(masks), rounds))

    rows = toolbox_rows(masks, rounds)
    report.table("toolbox, on each library's objects", rows)
    report.table("toolbox, over the fastest peer", summary(rows))

    report.table("one mask a call, through rle.coco.mask", single_rows(masks, rounds))
    report.table("COCOeval of masks: loadRes and evaluate", evaluation_rows(chosen.masks, rounds))

    noisy = torch.randn(4, 256, 256, generator=torch.Generator().manual_seed(0))
    logits = {"smooth": smooth_logits(min(64, chosen.masks)), "noise": noisy}
    rows = [upsampling_row(name, batch, rounds) for name, batch in logits.items()]
    report.table(f"upsampling to {UPSAMPLED}, beside interpolate and from_dense", rows)


if __name__ == "__main__":
    main()
