"""Goes from COCO ground truth and a model's small logits to a scored results file.

No dense mask of the image's size is made. The scenes and the model are computed here, so nothing
is downloaded. Needs pycocotools, for COCOeval.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import pycocotools.coco
import pycocotools.cocoeval
import torch
from torch import Tensor

import rle
from rle.coco import Masks

SIZE = HEIGHT, WIDTH = 240, 320
STRIDE = 4  # The model's logits are this many times smaller than the image.
IMAGES, OBJECTS, GUESSES = 8, 4, 3
CATEGORY = 1
SMALL_AREA = 100


def random_ring() -> list[float]:
    """A disc inside the image, as a polygon."""
    radius = 15 + 40 * torch.rand(())
    center = radius + torch.rand(2) * (torch.tensor([WIDTH, HEIGHT]) - 2 * radius)
    angles = torch.arange(32) * 2 * math.pi / 32
    return (center + radius * torch.stack([angles.cos(), angles.sin()], 1)).flatten().tolist()


def make_dataset() -> dict[str, Any]:
    polygons = [[random_ring()] for _ in range(IMAGES * OBJECTS)]
    masks = Masks.from_coco(polygons, SIZE)
    areas, boxes = rle.coco.area(masks).tolist(), rle.coco.bbox(masks).tolist()
    return {
        "info": {"description": "Computed discs"},
        "images": [{"id": index, "height": HEIGHT, "width": WIDTH} for index in range(IMAGES)],
        "categories": [{"id": CATEGORY, "name": "disc"}],
        "annotations": [
            {
                "id": index + 1,
                "image_id": index // OBJECTS,
                "category_id": CATEGORY,
                "segmentation": polygon,
                "area": areas[index],
                "bbox": boxes[index],
                "iscrowd": 0,
            }
            for index, polygon in enumerate(polygons)
        ],
    }


def predict(objects: Masks) -> tuple[Tensor, Tensor]:
    """Stands in for a model: several rough guesses at each disc, as logits and scores."""
    left, top, width, height = rle.coco.bbox(objects).cpu().repeat(GUESSES, 1).T
    errors = 2 * torch.randn(3, len(left))
    discs = torch.stack([left + width / 2, top + height / 2, width / 2]) + errors
    x, y, radius = discs[:, :, None, None]
    rows, columns = (torch.arange(STRIDE / 2, end, STRIDE) for end in SIZE)
    logits = (radius - torch.hypot(columns - x, rows[:, None] - y)).clamp(-4, 4) * 2
    logits[torch.rand_like(logits) < 0.002] *= -1  # Specks, which become holes and islands.
    scores = 1 / (1 + errors.norm(dim=0))
    return logits.to(objects.device), scores.to(objects.device)


def post_process(logits: Tensor, scores: Tensor) -> tuple[Masks, Tensor]:
    """Keeps stable masks, cleans them up as SAM does, and suppresses duplicates."""
    tight, masks, loose = (Masks.from_dense(logits, limit, size=SIZE) for limit in (1, 0, -1))
    stable = rle.coco.area(tight) > 0.8 * rle.coco.area(loose)
    masks = masks[stable].remove_small_regions(SMALL_AREA)
    kept = rle.coco.nms(masks, scores[stable], iou_threshold=0.5)
    return masks[kept], scores[stable][kept]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
    options.add_argument("--device", default="cpu")
    chosen = options.parse_args()
    pycocotools.coco.maskUtils = pycocotools.cocoeval.maskUtils = rle.coco.mask

    torch.manual_seed(0)
    chosen.out.mkdir(parents=True, exist_ok=True)
    truth_path, results_path = chosen.out / "discs_truth.json", chosen.out / "discs_results.json"
    truth_path.write_text(json.dumps(make_dataset()))
    truth = pycocotools.coco.COCO(str(truth_path))

    results = []
    for image_id, annotations in truth.imgToAnns.items():
        segmentations = [annotation["segmentation"] for annotation in annotations]
        objects = Masks.from_coco(segmentations, SIZE, chosen.device)
        # The model sees the mirrored scene, so its masks are mirrored back.
        masks, scores = post_process(*predict(objects.hflip()))
        results += [
            {"image_id": image_id, "category_id": CATEGORY, "segmentation": mask, "score": score}
            for mask, score in zip(masks.hflip().to_dicts(), scores.tolist(), strict=True)
        ]
    results_path.write_text(json.dumps(results))

    evaluation = pycocotools.cocoeval.COCOeval(truth, truth.loadRes(str(results_path)), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    print(f"Wrote {len(results)} masks to {results_path}. Mask AP: {evaluation.stats[0]:.3f}")


if __name__ == "__main__":
    main()
