"""COCO masks beside pycocotools: real or computed outlines, and noise."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools import mask as peer
from torch import Tensor

from rle import coco

from .measure import Call, Report, parser, peak_extra_bytes, race

Rles = list[dict[str, Any]]

HEIGHT, WIDTH = 848, 480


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


def _as_text(rle: dict[str, Any]) -> dict[str, Any]:
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def _peer_encode(masks: Tensor) -> Rles:
    columns = np.asfortranarray(masks.view(torch.uint8).numpy().transpose(1, 2, 0))
    return [_as_text(rle) for rle in peer.encode(columns)]


def _peer_nms(rles: Rles, scores: Tensor, threshold: float) -> list[int]:
    """pycocotools has none for Python, so this asks it for only the IoUs that are needed."""
    left, kept = scores.argsort(descending=True, stable=True).tolist(), []
    while left:
        kept.append(left.pop(0))
        if left:
            ious = peer.iou([rles[kept[-1]]], [rles[index] for index in left], [0] * len(left))[0]
            left = [index for index, iou in zip(left, ious, strict=True) if iou <= threshold]
    return kept


def contests(masks: Tensor) -> dict[str, tuple[Call, Call]]:
    """rle's call and pycocotools' for each operation. Both give the same result."""
    rles, others = coco.encode(masks), coco.encode(masks)
    logits = masks.float() - 0.5
    by_columns = masks.mT.contiguous().mT
    scores = torch.rand(len(masks), generator=torch.Generator().manual_seed(0))
    iscrowd = [0] * len(masks)
    return {
        "encode": (lambda: coco.encode(masks), lambda: _peer_encode(masks)),
        "encode float32 logits": (
            lambda: coco.encode(logits, threshold=0),
            lambda: _peer_encode(logits > 0),
        ),
        "encode column-major": (lambda: coco.encode(by_columns), lambda: _peer_encode(by_columns)),
        # pycocotools is spared the copy that would make its result row-major.
        "decode": (lambda: coco.decode(rles), lambda: peer.decode(rles).transpose(2, 0, 1)),
        "iou": (lambda: coco.iou(rles, others), lambda: peer.iou(rles, others, iscrowd)),
        "bbox": (lambda: coco.bbox(rles), lambda: peer.toBbox(rles)),
        "merge": (lambda: coco.merge(rles), lambda: _as_text(peer.merge(rles))),
        "nms": (lambda: coco.nms(rles, scores, 0.5), lambda: _peer_nms(rles, scores, 0.5)),
    }


def compare(masks: Tensor, rounds: int) -> list[dict[str, Any]]:
    rows = []
    for name, (ours, theirs) in contests(masks).items():
        if not np.array_equal(np.asarray(ours()), theirs()):
            raise SystemExit(f"{name}: rle and pycocotools disagree")
        seconds = race({"rle": ours, "peer": theirs}, rounds)
        rows.append(
            {
                "operation": name,
                "rle, ms": seconds["rle"] * 1e3,
                "pycocotools, ms": seconds["peer"] * 1e3,
                "speed-up": seconds["peer"] / seconds["rle"],
                "rle, peak MiB": peak_extra_bytes(ours) / 2**20,
                "pycocotools, peak MiB": peak_extra_bytes(theirs) / 2**20,
            }
        )
    return rows


def main() -> None:
    options = parser(__doc__)
    options.add_argument("path", nargs="?", type=Path, help="a JSON file that holds RLE dicts")
    options.add_argument("--masks", type=int, default=200)
    options.add_argument("--noisy-masks", type=int, default=8)
    chosen = options.parse_args()
    report = Report("coco", chosen)
    try:
        masks = saved_masks(chosen.path, chosen.masks) if chosen.path else outlines(chosen.masks)
    except (OSError, ValueError) as error:
        options.error(f"cannot read {chosen.path}: {error}")
    source = chosen.path.name if chosen.path else "computed outlines"
    for name, batch in ((source, masks), ("noise", noise(chosen.noisy_masks))):
        report.table(f"{name}, shape {tuple(batch.shape)}", compare(batch, chosen.rounds))


if __name__ == "__main__":
    main()
