"""Turns a model's mask logits into a COCO results file, and scores it with COCOeval.

The scenes and the model are computed here, so nothing is downloaded. Needs pycocotools.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

import rle

HEIGHT, WIDTH = 240, 320
IMAGES, OBJECTS, GUESSES = 8, 4, 3
CATEGORY = 1


def disc_logits(discs: Tensor) -> Tensor:
    """For each row of (x, y, radius), a picture that is positive inside the disc."""
    x, y, radius = discs.T[:, :, None, None]
    rows = torch.arange(HEIGHT, device=discs.device)[:, None]
    return radius - torch.hypot(torch.arange(WIDTH, device=discs.device) - x, rows - y)


def random_scene(device: str) -> Tensor:
    discs = torch.rand(OBJECTS, 3) * torch.tensor([WIDTH, HEIGHT, 50]) + torch.tensor([0, 0, 15])
    return discs.to(device)


def predict(discs: Tensor) -> tuple[Tensor, Tensor]:
    """Stands in for a model: several rough guesses at each disc, as logits and scores."""
    errors = 3 * torch.randn(GUESSES * len(discs), 3).to(discs.device)
    return disc_logits(discs.repeat(GUESSES, 1) + errors), 1 / (1 + errors.norm(dim=1))


def results_of(image_id: int, logits: Tensor, scores: Tensor) -> list[dict[str, Any]]:
    masks = rle.coco.Masks.from_dense(logits, threshold=0)
    kept = rle.coco.nms(masks, scores, iou_threshold=0.5)
    return [
        {"image_id": image_id, "category_id": CATEGORY, "segmentation": mask, "score": score}
        for mask, score in zip(masks[kept].to_dicts(), scores[kept].tolist(), strict=True)
    ]


def annotations_of(image_id: int, discs: Tensor) -> list[dict[str, Any]]:
    masks = rle.coco.Masks.from_dense(disc_logits(discs), threshold=0)
    areas, boxes = rle.coco.area(masks).tolist(), rle.coco.bbox(masks).tolist()
    return [
        {
            "id": image_id * OBJECTS + index + 1,
            "image_id": image_id,
            "category_id": CATEGORY,
            "segmentation": mask,
            "area": areas[index],
            "bbox": boxes[index],
            "iscrowd": 0,
        }
        for index, mask in enumerate(masks.to_dicts())
    ]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
    options.add_argument("--device", default="cpu")
    chosen = options.parse_args()

    torch.manual_seed(0)
    annotations, results = [], []
    for image_id in range(IMAGES):
        discs = random_scene(chosen.device)
        annotations += annotations_of(image_id, discs)
        results += results_of(image_id, *predict(discs))
    dataset = {
        "info": {"description": "Computed discs"},
        "images": [{"id": index, "height": HEIGHT, "width": WIDTH} for index in range(IMAGES)],
        "categories": [{"id": CATEGORY, "name": "disc"}],
        "annotations": annotations,
    }
    chosen.out.mkdir(parents=True, exist_ok=True)
    truth_path, results_path = chosen.out / "discs_truth.json", chosen.out / "discs_results.json"
    truth_path.write_text(json.dumps(dataset))
    results_path.write_text(json.dumps(results))

    truth = COCO(str(truth_path))
    evaluation = COCOeval(truth, truth.loadRes(str(results_path)), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    print(f"Wrote {len(results)} masks to {results_path}. Mask AP: {evaluation.stats[0]:.3f}")


if __name__ == "__main__":
    main()
