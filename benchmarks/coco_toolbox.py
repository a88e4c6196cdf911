"""Drawing, algebra, geometry and morphology of masks, beside each peer that has the operation.

No peer has `from_pairs`, `to_pairs`, `nms` in groups or `from_dense` with boxes. None has
`to_polygons` either: rlemasklib's `contours` gives a mask of border pixels, not rings.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import rlemasklib
import torch
from rlemasklib import RLEMask
from torch import Tensor
from torch.nn import functional

from rle import coco
from rle.coco import Masks

from .coco_peers import Contest, beside_fastest, checked_race, objects, on_dicts, plain

Size = tuple[int, int]

SMALL_AREA = 64


class Batch:
    """The same masks as each library's own objects."""

    def __init__(self, dense: Tensor) -> None:
        self.masks = Masks.from_dense(dense)
        self.dicts = plain(self.masks)
        self.objects = objects(self.dicts)

    def contest(self, ours: Callable[[Masks], Any], theirs: Callable[[RLEMask], Any]) -> Contest:
        return {"rle": lambda: ours(self.masks), "rlemasklib": self.looped(theirs)}

    def looped(self, call: Callable[[RLEMask], Any]) -> Callable[[], list[Any]]:
        return lambda: list(map(call, self.objects))


def rings(count: int, size: Size, seed: int = 0) -> list[list[float]]:
    """Polygons as in COCO: 10 to 60 points with two decimals, inside the image."""
    rng, corner, found = np.random.default_rng(seed), np.array(size[::-1]), []
    for points in rng.integers(10, 61, count):
        angles = np.sort(rng.uniform(0, 2 * np.pi, points))
        waves = 1 + 0.3 * np.sin(rng.integers(2, 7) * angles + rng.uniform(0, 6))
        radii = min(size) / 40 * 10 ** rng.random() * waves
        ring = corner * rng.uniform(0.1, 0.9, 2) + (radii * [np.cos(angles), np.sin(angles)]).T
        found.append(ring.clip(0, corner).round(2).ravel().tolist())
    return found


def _in_and_out(a: Batch, size: Size) -> dict[str, Contest]:
    polygons = rings(len(a.dicts), size)
    segmentations = [[ring] for ring in polygons]
    points = [np.reshape(ring, (-1, 2)) for ring in polygons]
    boxes = np.array([[*ring.min(0), *np.ptp(ring, axis=0)] for ring in points])
    box_tensor = torch.from_numpy(boxes)
    counted = [{"size": list(size), "counts": mask.counts.tolist()} for mask in a.objects]
    return {
        "from polygons": {
            "rle": lambda: Masks.from_coco(segmentations, size),
            # With one ring a mask, one call draws them all and nothing needs merging.
            **on_dicts(lambda peer: peer.frPyObjects(polygons, *size)),
            "rlemasklib": lambda: [RLEMask.from_polygon(ring, size) for ring in polygons],
        },
        "from boxes": {
            "rle": lambda: Masks.from_boxes(box_tensor, size),
            **on_dicts(lambda peer: peer.frPyObjects(boxes, *size)),
            "rlemasklib": lambda: [RLEMask.from_bbox(box, size) for box in boxes],
            "rlemasklib, dicts": lambda: rlemasklib.from_bbox(boxes, size),
        },
        "from uncompressed counts": {
            "rle": lambda: Masks.from_coco(counted, size),
            **on_dicts(lambda peer: peer.frPyObjects(counted, *size)),
            "rlemasklib": lambda: [
                RLEMask.from_counts(np.array(rle["counts"], np.uint32), size, validate_sum=False)
                for rle in counted
            ],
        },
        "to uncompressed counts": a.contest(
            lambda m: m.to_dicts(compressed=False),
            lambda m: {"size": list(size), "counts": m.counts_view.tolist()},
        ),
    }


def _labels(dense: Tensor) -> dict[str, Contest]:
    """rlemasklib's maps are uint8 and column-major. It is spared all conversions."""
    a = Batch(dense[:255])
    ids = torch.arange(1, len(a.dicts) + 1).to(torch.uint8)
    by_columns = RLEMask.merge_to_label_map(a.objects)
    labels = torch.from_numpy(by_columns).contiguous()
    return {
        "from_labels": {
            "rle": lambda: Masks.from_labels(labels),
            "rlemasklib": lambda: RLEMask.from_label_map(by_columns),
        },
        "to_labels": {
            "rle": lambda: a.masks.to_labels(ids),
            "rlemasklib": lambda: RLEMask.merge_to_label_map(a.objects),
        },
    }


def _algebra(a: Batch, b: Batch, twin: Batch) -> dict[str, Contest]:
    def pairwise(call: Callable[[Any, Any], Any]) -> Contest:
        return {
            "rle": lambda: call(a.masks, b.masks),
            "rlemasklib": lambda: list(map(call, a.objects, b.objects)),
        }

    pairs = [list(pair) for pair in zip(a.dicts, b.dicts, strict=True)]
    return {
        "and": {
            **pairwise(operator.and_),
            **on_dicts(lambda peer: [peer.merge(pair, True) for pair in pairs]),
        },
        "or": {
            **pairwise(operator.or_),
            **on_dicts(lambda peer: [peer.merge(pair) for pair in pairs]),
        },
        "xor": pairwise(operator.xor),
        "difference": pairwise(operator.sub),
        "not": {
            **a.contest(operator.invert, RLEMask.complement),
            "rlemasklib, dicts": lambda: rlemasklib.complement(a.dicts),
        },
        # Equal masks, so that nobody can stop early.
        "equal": {
            "rle": lambda: bool(a.masks.equal(twin.masks)),
            "rlemasklib": lambda: a.objects == twin.objects,
        },
    }


def _overlaps(a: Batch, b: Batch) -> dict[str, Contest]:
    """No peer counts shared pixels, but they follow from its IoUs and areas."""
    pairs = list(zip(a.dicts, b.dicts, strict=True))

    def paired_ious(peer: Any) -> list[float]:
        return [peer.iou([x], [y], [0])[0, 0] for x, y in pairs]

    def paired_with_rlemasklib() -> list[float]:
        return list(map(RLEMask.iou, a.objects, b.objects))

    def shared(ious: Any, area: Callable[[Batch], Any]) -> Any:
        ious, first, second = np.asarray(ious), np.asarray(area(a)), np.asarray(area(b))
        return np.rint(ious / (1 + ious) * (second + (first[:, None] if ious.ndim > 1 else first)))

    def areas(batch: Batch) -> list[int]:
        return [mask.area() for mask in batch.objects]

    iscrowd = [0] * len(pairs)
    return {
        "paired iou": {
            "rle": lambda: coco.iou(a.masks, b.masks, paired=True),
            **on_dicts(paired_ious),
            "rlemasklib": paired_with_rlemasklib,
        },
        "intersection": {
            "rle": lambda: coco.intersection(a.masks, b.masks),
            # rlemasklib's areas are the cheapest, so all three get those.
            **on_dicts(lambda peer: shared(peer.iou(a.dicts, b.dicts, iscrowd), areas)),
            "rlemasklib": lambda: shared(RLEMask.iou_matrix(a.objects, b.objects), areas),
        },
        "paired intersection": {
            "rle": lambda: coco.intersection(a.masks, b.masks, paired=True),
            **on_dicts(lambda peer: [peer.area(peer.merge([x, y], True)) for x, y in pairs]),
            "rlemasklib": lambda: [m.area() for m in map(operator.and_, a.objects, b.objects)],
            "rlemasklib, from iou": lambda: shared(paired_with_rlemasklib(), areas),
        },
    }


def _geometry(a: Batch, size: Size) -> dict[str, Contest]:
    top, left, height, width = size[0] // 8, size[1] // 8, size[0] * 3 // 4, size[1] * 3 // 4
    box = np.array([left, top, width, height])
    boxes = np.tile(box, (len(a.dicts), 1))
    return {
        "crop": {
            **a.contest(lambda m: m.crop(top, left, height, width), lambda m: m.crop(box)),
            "rlemasklib, slices": a.looped(lambda m: m[top : top + height, left : left + width]),
            "rlemasklib, dicts": lambda: rlemasklib.crop(a.dicts, boxes),
        },
        "shift, by crop": a.contest(lambda m: m.crop(-20, 30, *size), lambda m: m.shift((20, -30))),
        "pad": {
            **a.contest(lambda m: m.pad(10, 20, 30, 40), lambda m: m.pad(30, 40, 10, 20)),
            "rlemasklib, dicts": lambda: rlemasklib.pad(a.dicts, (10, 20, 30, 40)),
        },
        "hflip": a.contest(lambda m: m.hflip(), RLEMask.fliplr),
        "vflip": a.contest(lambda m: m.vflip(), RLEMask.flipud),
        "transpose": a.contest(lambda m: m.transpose(), RLEMask.transpose),
    }


def _resizes(a: Batch, size: Size) -> dict[str, Contest]:
    """rlemasklib rounds in its own way, so this keeps to sizes at which it matches torch."""
    double, half, square = (size[0] * 2, size[1] * 2), (size[0] // 2, size[1] // 2), (1024, 1024)
    contests = {
        "resize to double": {
            **a.contest(lambda m: m.resize(double), lambda m: m.resize(double)),
            "rlemasklib, repeat": a.looped(lambda m: m.repeat(2, 2)),
        }
    }
    if size[0] % 2 == size[1] % 2 == 0:
        contests["resize to half"] = {
            **a.contest(lambda m: m.resize(half), lambda m: m.resize(half)),
            "rlemasklib, slices": a.looped(lambda m: m[::2, ::2]),
        }
    probe = torch.rand(size, generator=torch.Generator().manual_seed(0)).round()
    wanted = functional.interpolate(probe[None, None], square, mode="nearest-exact")[0, 0]
    if np.array_equal(RLEMask.from_array(probe.numpy()).resize(square).to_array(), wanted.numpy()):
        contests["resize to 1024, nearest-exact"] = a.contest(
            lambda m: m.resize(square, "nearest-exact"), lambda m: m.resize(square)
        )
    return contests


def _morphology(a: Batch, dense: Tensor) -> dict[str, Contest]:
    # rlemasklib erodes as if outside were foreground, and fills small parts at the border too.
    # With a frame of background, one pixel wide, neither makes a difference.
    framed = Batch(functional.pad(dense[:, 1:-1, 1:-1], (1, 1, 1, 1)))
    return {
        "dilate by 1": {
            **a.contest(lambda m: m.dilate(1), lambda m: m.dilate3x3(8)),
            "rlemasklib, transposed": a.looped(_dilate_transposed),
        },
        "dilate by 5": a.contest(lambda m: m.dilate(5), lambda m: m.dilate("square", 11)),
        "erode by 1": {
            **framed.contest(lambda m: m.erode(1), lambda m: m.erode3x3(8)),
            "rlemasklib, transposed": framed.looped(
                lambda m: _dilate_transposed(~m).complement(inplace=True)
            ),
        },
        "erode by 5": framed.contest(lambda m: m.erode(5), lambda m: m.erode("square", 11)),
        "components": a.contest(lambda m: m.components(8), lambda m: m.connected_components(8)),
        "remove_small": a.contest(
            lambda m: m.remove_small(SMALL_AREA, 8),
            lambda m: m.remove_small_components(SMALL_AREA, 8),
        ),
        "fill_holes": framed.contest(
            lambda m: m.fill_holes(SMALL_AREA, 4), lambda m: m.fill_small_holes(SMALL_AREA + 1, 4)
        ),
    }


def _dilate_transposed(mask: RLEMask) -> RLEMask:
    """What rlemasklib does for wide squares, with a radius of 1."""
    return mask.dilate_vertical(1, 1).transpose().dilate_vertical(1, 1, inplace=True).transpose()


def _by_label(result: Any) -> dict[int, Any]:
    if isinstance(result, dict):
        return {label: plain(mask) for label, mask in result.items()}
    masks, ids = result
    return dict(zip(ids.tolist(), plain(masks), strict=True))


def _by_owner(result: Any) -> list[tuple[int, bytes]]:
    """The parts of one mask may come in any order."""
    if isinstance(result, list):
        owned = [(owner, part) for owner, parts in enumerate(plain(result)) for part in parts]
    else:
        parts, owners = result
        owned = list(zip(owners.tolist(), plain(parts), strict=True))
    return sorted((owner, part["counts"]) for owner, part in owned)


VIEWS = {"from_labels": _by_label, "components": _by_owner}


def contests(dense: Tensor) -> dict[str, Contest]:
    size = dense.shape[1], dense.shape[2]
    # Each mask's partner is itself, moved a little, as a prediction is to the truth.
    a, b = Batch(dense), Batch(functional.pad(dense, (7, -7, 5, -5)))
    return {
        **_in_and_out(a, size),
        **_labels(dense),
        **_algebra(a, b, Batch(dense)),
        **_overlaps(a, b),
        **_geometry(a, size),
        **_resizes(a, size),
        **_morphology(a, dense),
    }


def toolbox_rows(dense: Tensor, rounds: int) -> list[dict[str, Any]]:
    return [
        beside_fastest(name, checked_race(name, calls, rounds, VIEWS.get(name, plain)))
        for name, calls in contests(dense).items()
    ]
