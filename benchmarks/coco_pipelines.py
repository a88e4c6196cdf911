"""Pasting, augmenting and training targets on masks, beside torchvision and rlemasklib.

It needs a torchvision whose compiled operators load beside the installed torch.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops, tv_tensors
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.transforms import v2

from rle.coco import Masks

from .coco_peers import Contest, objects, plain
from .coco_toolbox import rings
from .data import smooth_logits
from .measure import Report, parser, peak_extra_bytes, race

SIZE = 800, 1333


def _truth(count: int, size: tuple[int, int] = SIZE) -> Masks:
    return Masks.from_coco([[ring] for ring in rings(count, size)], size)


def _as_floats(result: Any) -> Tensor:
    if isinstance(result, list):
        result = Masks.from_dicts(plain(result))
    return (result.to_dense() if isinstance(result, Masks) else result).float()


def pasting() -> Contest:
    truth = _truth(100)
    boxes = truth.bbox("xyxy").float()
    small = functional.interpolate(smooth_logits(100)[:, None], 28, mode="area")
    small = (truth.roi_align(boxes, 28)[:, None] * 12 - 6 + small / 10).sigmoid()

    def ours() -> Masks:
        return Masks.from_rois(small, boxes, SIZE, method="torchvision")

    def one_by_one() -> Masks:
        """Each pasted mask is still in the cache when it is encoded."""
        parts = zip(small.split(1), boxes.split(1), strict=True)
        return Masks.cat(Masks.from_dense(paste_masks_in_image(*p, SIZE), 0.5) for p in parts)

    return {
        "rle": ours,
        "torchvision": lambda: Masks.from_dense(paste_masks_in_image(small, boxes, SIZE), 0.5),
        "torchvision, looped": one_by_one,
    }


def pipeline(count: int) -> Contest:
    steps = v2.Compose(
        [v2.RandomHorizontalFlip(1), v2.RandomRotation(30), v2.RandomResizedCrop((640, 640))]
    )
    masks = _truth(count, (480, 640))
    dense = tv_tensors.Mask(masks.to_dense().to(torch.uint8))

    def seeded(sample: Any) -> Any:
        torch.default_generator.manual_seed(0)
        return steps(sample)

    return {"rle": lambda: seeded(masks), "torchvision": lambda: seeded(dense)}


def warping(degrees: float, scale: float) -> Contest:
    masks = _truth(100)
    cos, sin = (scale * ratio(math.radians(degrees)) for ratio in (math.cos, math.sin))
    linear, middle = np.array([[cos, -sin], [sin, cos]]), np.array(SIZE[::-1]) / 2
    matrix = np.column_stack([linear, middle - linear @ middle])
    # In rlemasklib, pixel centres are whole numbers.
    theirs = np.column_stack([linear, matrix @ [0.5, 0.5, 1] - 0.5])
    each = objects(plain(masks))
    return {
        "rle": lambda: masks.affine(matrix, SIZE),
        "rlemasklib": lambda: [mask.warp_affine(theirs, SIZE) for mask in each],
    }


def _decoded(masks: Masks) -> Tensor:
    """Torch converts bytes to floats faster than it does bools."""
    return masks.to_dense().view(torch.uint8)[:, None].float()


def aligning() -> Contest:
    """The positive proposals of one image in Mask R-CNN."""
    masks, generator = _truth(16), torch.Generator().manual_seed(0)
    index = torch.arange(128) % 16
    boxes = masks.bbox("xyxy")[index].float()
    boxes += (
        (torch.rand(128, 4, generator=generator) - 0.5) / 4 * masks.bbox()[index, 2:].repeat(1, 2)
    )
    rois, ones = torch.cat([index[:, None], boxes], 1), list(masks)

    def one_by_one() -> Tensor:
        each = [
            ops.roi_align(_decoded(mask), [boxes[at::16]], 28, aligned=True)
            for at, mask in enumerate(ones)
        ]
        return torch.cat(each, 1).flatten(0, 1)

    return {
        "rle": lambda: masks.roi_align(boxes, 28, index),
        "torchvision": lambda: ops.roi_align(_decoded(masks), rois, 28, aligned=True)[:, 0],
        "torchvision, looped": one_by_one,
    }


def sampling() -> Contest:
    """The points of Mask2Former's loss."""
    masks = _truth(16, (1024, 1024))
    points = torch.rand(16, 112**2, 2, generator=torch.Generator().manual_seed(0))
    grid, ones = points[:, None] * 2 - 1, list(masks)

    def sampled(some: Masks, places: Tensor) -> Tensor:
        return functional.grid_sample(_decoded(some), places, align_corners=False)[:, 0, 0]

    return {
        "rle": lambda: masks.sample(points),
        "grid_sample": lambda: sampled(masks, grid),
        "grid_sample, looped": lambda: torch.cat(list(map(sampled, ones, grid.split(1)))),
    }


# Each with how much the results may differ, as a share of their sum. rlemasklib moves the ends of
# runs, and so rounds the whole outline in another way.
CONTESTS: dict[str, tuple[Callable[[], Contest], float]] = {
    "from_rois, 100 masks": (pasting, 1e-5),
    "flip, rotation and resized crop, 7 masks": (lambda: pipeline(7), 1e-4),
    "flip, rotation and resized crop, 50 masks": (lambda: pipeline(50), 1e-4),
    "affine by 10°, 100 masks": (lambda: warping(10, 1), 0.05),
    "affine by 45° and 1.3, 100 masks": (lambda: warping(45, 1.3), 0.05),
    "affine by 100° and 0.7, 100 masks": (lambda: warping(100, 0.7), 0.05),
    "roi_align, 128 boxes in 16 masks": (aligning, 1e-4),
    "sample, 12,544 points in 16 masks": (sampling, 1e-4),
}


def rows_of(name: str, calls: Contest, tolerance: float, rounds: int) -> list[dict[str, Any]]:
    """A row for each way of the peer, since the fastest need not be the usual one."""
    wanted = _as_floats(calls["rle"]())
    for peer, call in calls.items():
        if (_as_floats(call()) - wanted).abs_().sum() > tolerance * wanted.sum():
            raise SystemExit(f"{name}: rle and {peer} disagree")
    del wanted
    seconds = race(calls, rounds)
    peaks = {way: peak_extra_bytes(call) / 2**20 for way, call in calls.items()}
    return [
        {
            "operation": name,
            "rle, ms": seconds["rle"] * 1e3,
            "peer": peer,
            "peer, ms": seconds[peer] * 1e3,
            "speed-up": seconds[peer] / seconds["rle"],
            "rle, peak MiB": peaks["rle"],
            "peer, peak MiB": peaks[peer],
        }
        for peer in sorted(set(calls) - {"rle"}, key=seconds.__getitem__)
    ]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", default="", help="runs only the rows whose names contain this")
    chosen = options.parse_args()
    names = [name for name in CONTESTS if chosen.only in name]
    if not names:
        options.error(f"no row is named {chosen.only!r}")
    report, rows = Report("coco_pipelines", chosen), []
    for name in names:
        contest, tolerance = CONTESTS[name]
        rows += rows_of(name, contest(), tolerance, chosen.rounds)
    report.table("pasting, augmenting and training targets", rows)


if __name__ == "__main__":
    main()
