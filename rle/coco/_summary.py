"""Turns the matches of many images into the numbers that papers report."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _native
from ._matching import Matches, Rules

# An image's id. One without an id has a tuple with a random text instead, so that it still counts
# once however often metrics are merged.
ImageKey: TypeAlias = int | str | tuple[str]

_SIZES = ("small", "medium", "large")
FREQUENCIES = {"r": "map_rare", "c": "map_common", "f": "map_frequent"}


def _place(key: ImageKey) -> tuple[int, Any]:
    """Sorts images by id, as pycocotools does to break ties. Those without one keep their order."""
    if isinstance(key, tuple):
        return 2, 0
    return int(isinstance(key, str)), key


def _mean(scores: NDArray[np.float64]) -> Tensor:
    """Leaves out the classes that have no objects. If that is all of them, it gives -1."""
    known = scores[scores >= 0]
    return torch.from_numpy(np.array(known.mean() if known.size > 0 else -1.0))


def summarize(
    images: Mapping[ImageKey, Matches],
    rules: Rules,
    labels: Sequence[int] = (),
    frequencies: Mapping[int, str] | None = None,
) -> dict[str, Tensor]:
    """`labels` are listed among the classes even if no image has them."""
    ordered = [images[key] for key in sorted(images, key=_place)]
    classes, rows = _native.score_coco_matches(ordered, labels)
    # The axes are the class, the area range or the limit, and the IoU threshold. See ClassScores
    # in csrc/core/coco/precision.h.
    precision, recall, limited = rows[:, :4], rows[:, 4:8], rows[:, 8:]
    parts = {"map": precision[:, 0], "map_50": precision[:, 0, 0], "map_75": precision[:, 0, 5]}
    parts |= {f"map_{size}": precision[:, row] for row, size in enumerate(_SIZES, 1)}
    if frequencies is not None:
        letters = np.array([frequencies[label] for label in classes.tolist()], str)
        parts |= {name: precision[letters == letter, 0] for letter, name in FREQUENCIES.items()}
    if rules.lvis:
        parts["mar_300"] = recall[:, 0]
    else:
        parts |= {"mar_1": limited[:, 0], "mar_10": limited[:, 1], "mar_100": recall[:, 0]}
    parts |= {f"mar_{size}": recall[:, row] for row, size in enumerate(_SIZES, 1)}
    return {name: _mean(part) for name, part in parts.items()} | {
        "map_per_class": torch.from_numpy(precision[:, 0].mean(1)),
        "classes": torch.from_numpy(classes),
    }
