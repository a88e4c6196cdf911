"""From `Masks` to COCO's twelve numbers: MaskAP, beside `to_dicts` and three fast evaluators.

The scenes have the shape of COCO's validation set, and are computed here. Each contender is given
the ground truth in its own form beforehand, and all must agree on the twelve numbers.
"""

import contextlib
import functools
import io
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import hotcoco
import numpy as np
import torch
import ultrafast_pycocotools
from numpy.typing import NDArray
from vernier import instance as vernier

from rle import coco
from rle.coco import Masks

from .measure import Report, parser, peak_extra_bytes, race

SIZE = HEIGHT, WIDTH = 480, 640
CLASSES, BATCH = 80, 16
LIMITS = [1, 10, 100]
ANGLES = np.linspace(0, 2 * np.pi, 20, endpoint=False)

Record = dict[str, Any]


def _blobs(rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    """Rows of x, y, radius and phase. About a third each are small, medium and large."""
    radii = 6 * 25 ** rng.random(count)
    return np.c_[rng.random((count, 2)) * (WIDTH, HEIGHT), radii, rng.uniform(0, 6, count)]


def _drawn(blobs: NDArray[np.float64]) -> Masks:
    x, y, radius, phase = blobs.T[..., None]
    reach = radius * (1 + 0.25 * np.sin(3 * ANGLES + phase))
    rings = np.stack([x + reach * np.cos(ANGLES), y + reach * np.sin(ANGLES)], 2)
    return Masks.from_coco(rings.reshape(len(blobs), 1, -1).tolist(), SIZE)


def scene(image_id: int, detections: int) -> tuple[Record, Record]:
    """About seven objects of three classes. Half of the detections are guesses at one of them."""
    rng = np.random.default_rng(image_id)
    objects = _blobs(rng, rng.geometric(1 / 7.3))
    labels = rng.choice(rng.integers(1, CLASSES + 1, 3), len(objects))
    aims = rng.integers(len(objects), size=detections // 2)
    errors = rng.exponential(0.2, (len(aims), 1)).clip(max=1) * rng.normal(size=(len(aims), 4))
    guesses = objects[aims] + errors * objects[aims, 2:3] * (1, 1, 0.2, 0)
    strays = detections - len(aims)
    scores = np.r_[np.exp(-4 * np.hypot(*errors.T[:2])), rng.random(strays) / 2]
    prediction = {
        "masks": _drawn(np.r_[guesses, _blobs(rng, strays)]),
        "scores": torch.from_numpy(scores * rng.uniform(0.7, 1, detections)).float(),
        "labels": torch.from_numpy(np.r_[labels[aims], rng.integers(1, CLASSES + 1, strays)]),
    }
    masks, crowds = _drawn(objects), torch.from_numpy(rng.random(len(objects)) < 0.01)
    target = {"masks": masks, "labels": torch.from_numpy(labels), "iscrowd": crowds}
    return prediction, {**target, "area": coco.area(masks), "image_id": image_id}


class Contenders:
    def __init__(self, scenes: list[tuple[Record, Record]], threads: int) -> None:
        self.predictions, self.targets = map(list, zip(*scenes, strict=True))
        self.threads = threads
        self.images = [{"id": at, "height": HEIGHT, "width": WIDTH} for at in range(len(scenes))]
        self.categories = [{"id": at + 1, "name": str(at)} for at in range(CLASSES)]
        self.annotations = [self._annotations(target) for target in self.targets]
        flat = [annotation for image in self.annotations for annotation in image]
        for number, annotation in enumerate(flat, 1):
            annotation["id"] = number
        dataset = {"images": self.images, "categories": self.categories, "annotations": flat}
        text = json.dumps(dataset)
        self.for_hotcoco = hotcoco.COCO(json.loads(text))
        self.for_ultrafast = ultrafast_pycocotools.COCO(json.loads(text), verbose=False)
        self.for_vernier = vernier.CocoDataset.from_json(text.encode())

    @staticmethod
    def _annotations(target: Record) -> list[Record]:
        columns = {
            "segmentation": target["masks"].to_dicts(),
            "bbox": coco.bbox(target["masks"]).tolist(),
            "category_id": target["labels"].tolist(),
            "iscrowd": target["iscrowd"].int().tolist(),
            "area": target["area"].tolist(),
        }
        rows = zip(*columns.values(), strict=True)
        return [dict(zip(columns, row, strict=True), image_id=target["image_id"]) for row in rows]

    def _batches(self) -> Iterator[slice]:
        return (slice(at, at + BATCH) for at in range(0, len(self.images), BATCH))

    def _results(self, images: slice = slice(None)) -> list[Record]:
        return [
            {"image_id": image["id"], "category_id": label, "segmentation": mask, "score": score}
            for image, found in zip(self.images[images], self.predictions[images], strict=True)
            for mask, label, score in zip(
                found["masks"].to_dicts(),
                found["labels"].tolist(),
                found["scores"].tolist(),
                strict=True,
            )
        ]

    @staticmethod
    def _stats(evaluation: Any) -> list[float]:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.accumulate()
            evaluation.summarize()
        return list(evaluation.stats)[:12]

    def _as_pycocotools(self, library: Any, truth: Any) -> list[float]:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = library.COCOeval(truth, truth.loadRes(self._results()), "segm")
            evaluation.evaluate()
        return self._stats(evaluation)

    def rle(self) -> list[float]:
        metric = coco.MaskAP()
        for batch in self._batches():
            metric.update(self.predictions[batch], self.targets[batch])
        return [score.item() for score in list(metric.compute().values())[:12]]

    def hotcoco_streaming(self) -> list[float]:
        stream = hotcoco.StreamingEval(self.categories, "segm")
        for batch in self._batches():
            objects = [annotation for image in self.annotations[batch] for annotation in image]
            stream.update(self.images[batch], objects, self._results(batch))
        return self._stats(stream.finalize())

    def vernier(self) -> list[float]:
        """It takes arrays for each image, which spares a dict for each detection."""
        detections = [
            {
                "image_id": image_id,
                "boxes": np.zeros((len(found["masks"]), 4)),
                "scores": found["scores"].double().numpy(),
                "labels": found["labels"].numpy(),
                "rles": [
                    {**rle, "counts": rle["counts"].encode()} for rle in found["masks"].to_dicts()
                ],
            }
            for image_id, found in enumerate(self.predictions)
        ]
        grid = vernier.evaluate_segm_grid(
            self.for_vernier,
            detections,
            parity_mode="strict",
            max_dets_per_image=LIMITS[-1],
            use_cats=True,
            num_threads=self.threads,
            dt_area="mask",
        )
        return list(grid.accumulate(LIMITS).summarize(LIMITS).stats)

    def calls(self) -> dict[str, Callable[[], list[float]]]:
        whole = self._as_pycocotools
        return {
            "rle": self.rle,
            "hotcoco, streaming": self.hotcoco_streaming,
            "hotcoco": functools.partial(whole, hotcoco, self.for_hotcoco),
            "ultrafast-pycocotools": functools.partial(
                whole, ultrafast_pycocotools, self.for_ultrafast
            ),
            "vernier": self.vernier,
        }


def first_run(warm_up: Callable[[], Any], call: Callable[[], list[float]]) -> tuple[Any, int]:
    """The result and the peak. An earlier full run would leave memory in a peer's own allocator."""
    turns, results = iter([warm_up, call]), []
    peak = peak_extra_bytes(lambda: results.append(next(turns)()))
    return results[-1], peak


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--images", type=int, default=5000)
    options.add_argument("--detections", type=int, default=100, help="for each image")
    chosen = options.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(chosen.threads)  # All three peers are written in Rust.
    report = Report("coco_ap", chosen)
    scenes = [scene(image_id, chosen.detections) for image_id in range(chosen.images)]
    calls, small = (Contenders(part, chosen.threads).calls() for part in (scenes, scenes[:BATCH]))

    runs = {name: first_run(small[name], call) for name, call in calls.items()}
    wanted, our_peak = runs["rle"]
    for name, (numbers, _) in runs.items():
        if not np.allclose(numbers, wanted, rtol=0, atol=1e-12):
            raise SystemExit(f"rle and {name} disagree: {wanted} and {numbers}")
    seconds = race(calls, chosen.rounds)
    rows = [
        {
            "evaluator": name,
            "seconds": seconds[name],
            "rle's speed-up": seconds[name] / seconds["rle"],
            "peak MiB": peak / 2**20,
            "rle's memory, %": 100 * our_peak / max(peak, 1),
        }
        for name, (_, peak) in runs.items()
    ]
    report.table(
        f"{chosen.images} images, {chosen.detections} detections, AP {wanted[0]:.3f}", rows
    )


if __name__ == "__main__":
    main()
