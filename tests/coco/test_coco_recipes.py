"""The guide's recipes for four models give the AP of each model's own dense post-processing."""

import contextlib
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from pasting import pasted_bilinearly, resized
from pycocotools import mask as pycocotools
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from vision import paste_masks_in_image

from rle.coco import Masks

GUIDE = (Path(__file__).parents[2] / "docs/masks.md").read_text()
RECIPES = {"torch": torch, "Masks": Masks}
for _block in re.findall(r"^```python\n(def paste_.*?)^```", GUIDE, re.DOTALL | re.MULTILINE):
    exec(_block, RECIPES)

SIZES = [(150, 200), (213, 160), (141, 250), (187, 187), (125, 167), (240, 135)] * 4
OBJECTS, CLASSES = 10, 2


class Scene:
    """Blobs in an image, and a model that sees each with a smooth error of its own."""

    def __init__(self, size, seed):
        self.size, generator = size, torch.Generator().manual_seed(seed)
        self.random = lambda *shape: torch.rand(shape, generator=generator)
        self.middle = (0.1 + 0.8 * self.random(OBJECTS, 2)) * torch.tensor(size[::-1])
        self.radius = 10 + 35 * self.random(OBJECTS, 2)
        self.error = self.random(4, OBJECTS, 1, 1)
        self.labels = torch.arange(OBJECTS) % CLASSES
        self.scores = 0.5 + 0.5 * self.random(OBJECTS)
        self.boxes = torch.cat(
            [self.middle - 1.1 * self.radius, self.middle + 1.1 * self.radius], 1
        )

    def logits(self, x, y, mistaken=True):
        """At these places in the image, which have shape (w,) and (h,) or one row for each blob."""
        x = ((x - self.middle[:, :1]) / self.radius[:, :1])[:, None]
        y = ((y - self.middle[:, 1:]) / self.radius[:, 1:])[:, :, None]
        amount, across, down, sharpness = self.error
        error = 0.4 * amount * torch.sin(4 * across * x + 4 * down * y + 9 * amount) * mistaken
        return (4 + 12 * sharpness) * (1 - torch.hypot(x, y) + error)

    def seen(self, shape, stride, scaled, top=0, left=0):
        """The logits of an input in which the image has the size `scaled`."""
        y = ((torch.arange(shape[0]) + 0.5) * stride - top) * self.size[0] / scaled[0]
        x = ((torch.arange(shape[1]) + 0.5) * stride - left) * self.size[1] / scaled[1]
        return self.logits(x, y)

    def truth(self):
        return (
            self.logits(torch.arange(self.size[1]) + 0.5, torch.arange(self.size[0]) + 0.5, 0) > 0
        )

    def in_boxes(self):
        steps, (x1, y1, x2, y2) = (torch.arange(28) + 0.5) / 28, self.boxes.T[..., None]
        return self.logits(x1 + steps * (x2 - x1), y1 + steps * (y2 - y1))


def mask_rcnn(scene):
    own = scene.in_boxes()
    logits = torch.stack(
        [own.where(scene.labels[:, None, None] == c, -own) for c in range(CLASSES)], 1
    )
    masks = RECIPES["paste_mask_rcnn"](logits, scene.boxes, scene.labels, scene.size)
    dense = paste_masks_in_image(own[:, None].sigmoid(), scene.boxes, scene.size)[:, 0] > 0.5
    return [(found, scene.scores, scene.labels) for found in (masks, dense)]


def detectron2(scene):
    parts = scene.in_boxes().sigmoid(), scene.boxes, scene.size
    both = Masks.from_rois(*parts), pasted_bilinearly(*parts) >= 0.5
    return [(found, scene.scores, scene.labels) for found in both]


def yolo(scene):
    gain = 320 / max(scene.size)
    height, width = (round(side * gain) for side in scene.size)
    top, left = (320 - height) // 2, (320 - width) // 2
    logits = scene.seen((80, 80), 4, (height, width), top, left)
    mixing = torch.linalg.qr(scene.random(OBJECTS, OBJECTS)).Q
    prototypes = torch.einsum("nc,nhw->chw", mixing, logits)
    boxes = scene.boxes * gain + torch.tensor([left, top, left, top])
    masks = RECIPES["paste_yolo"](mixing, prototypes, boxes, (320, 320), scene.size)

    inner = resized(logits, (320, 320))[:, top : top + height, left : left + width]
    x1, y1, x2, y2 = scene.boxes.T[..., None, None]
    x, y = torch.arange(scene.size[1]), torch.arange(scene.size[0])[:, None]
    dense = (resized(inner, scene.size) > 0) & (x >= x1) & (x < x2) & (y >= y1) & (y < y2)
    return [(found, scene.scores, scene.labels) for found in (masks, dense)]


def mask2former(scene):
    scaled = [round(side * 250 / min(scene.size)) for side in scene.size]
    padded = [-(-side // 32) * 32 for side in scaled]
    logits = scene.seen([side // 4 for side in padded], 4, scaled)
    class_logits = scene.random(OBJECTS, CLASSES + 1)
    class_logits[range(OBJECTS), scene.labels] += 4 * scene.scores
    ours = RECIPES["paste_mask2former"](class_logits, logits, scaled, scene.size, count=15)

    scores, best = class_logits.softmax(1)[:, :-1].flatten().topk(15)
    large = resized(resized(logits, padded)[:, : scaled[0], : scaled[1]], scene.size)[
        best // CLASSES
    ]
    confidence = (large.sigmoid() * (large > 0)).sum((1, 2)) / ((large > 0).sum((1, 2)) + 1e-6)
    return ours, (large > 0, scores * confidence, best % CLASSES)


def sam(scene):
    scaled = [int(side * 1024 / max(scene.size) + 0.5) for side in scene.size]
    logits = scene.seen((256, 256), 4, scaled)
    dense = resized(resized(logits, (1024, 1024))[:, : scaled[0], : scaled[1]], scene.size) > 0
    masks = RECIPES["paste_sam"](logits, scene.size)
    return [(found, scene.scores, scene.labels) for found in (masks, dense)]


def dicts(masks):
    if isinstance(masks, Masks):
        return masks.to_dicts()
    return pycocotools.encode(np.asfortranarray(masks.permute(1, 2, 0).numpy(), np.uint8))


def average_precision(scenes, predictions):
    annotations, results = [], []
    for image, (scene, (masks, scores, labels)) in enumerate(zip(scenes, predictions, strict=True)):
        for rle, label in zip(dicts(scene.truth()), scene.labels.tolist(), strict=True):
            own = {"id": len(annotations) + 1, "area": pycocotools.area(rle), "iscrowd": 0}
            annotations.append(
                {"image_id": image, "category_id": label, "segmentation": rle, **own}
            )
        for rle, score, label in zip(dicts(masks), scores.tolist(), labels.tolist(), strict=True):
            results.append(
                {"image_id": image, "category_id": label, "segmentation": rle, "score": score}
            )
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": i, "height": h, "width": w} for i, (h, w) in enumerate(SIZES)],
            "categories": [{"id": label} for label in range(CLASSES)],
            "annotations": annotations,
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize("model", [mask_rcnn, detectron2, yolo, mask2former, sam])
def test_the_ap_of_the_dense_route(model):
    scenes = [Scene(size, seed) for seed, size in enumerate(SIZES)]
    ours, dense = (average_precision(scenes, way) for way in zip(*map(model, scenes), strict=True))
    assert 0.3 < dense < 0.9  # Only then would a small shift of the masks show.
    assert abs(ours - dense) <= 0.002
