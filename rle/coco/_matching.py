"""Reads the prediction and the target of one image, and matches them.

Matching runs on the host. Only runs travel there, and they are small.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _native
from . import _arguments
from ._masks import Masks

# All that is kept of an image. See Note [Match records] in csrc/core/coco/matches.h.
Matches: TypeAlias = bytes


class Rules(NamedTuple):
    protocol: str
    iou_type: str

    @classmethod
    def checked(cls, protocol: str, iou_type: str) -> "Rules":
        if protocol not in ("coco", "lvis"):
            raise ValueError(f"protocol must be 'coco' or 'lvis', but got {protocol!r}")
        if iou_type not in ("segm", "boundary"):
            raise ValueError(f"iou_type must be 'segm' or 'boundary', but got {iou_type!r}")
        return cls(protocol, iou_type)

    @property
    def lvis(self) -> bool:
        return self.protocol == "lvis"


class Instances(NamedTuple):
    """The predictions or the objects of an image, with one entry for each mask."""

    masks: Masks
    labels: NDArray[np.int64]
    areas: NDArray[np.float64] | None = None

    def arrays(self) -> tuple[Any, Any, Any, Any]:
        return *self.masks._on_host(), self.labels, self.areas


class Target(NamedTuple):
    objects: Instances
    # Crowds for COCO, and what is marked `ignore` for LVIS.
    optional: NDArray[np.bool_] | None
    absent_classes: list[int]
    incomplete_classes: list[int]


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Begins the message of an error about bad input with `place`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{place}: {error}") from None


def field(record: Any, key: str, owner: str) -> Any:
    if not isinstance(record, Mapping):
        raise TypeError(f"{owner} must be a dict, but got {type(record).__name__}")
    if key not in record:
        raise ValueError(f"{owner} must have {key!r}, but has only {list(record)}")
    return record[key]


def _numbers(obj: object, name: str, count: int | None) -> torch.Tensor:
    numbers = _arguments.numbers_of(list(obj) if isinstance(obj, (set, frozenset)) else obj, name)
    if count is not None and numbers.shape != (count,):
        raise ValueError(
            f"{name} must have an entry for each of the {count} masks, "
            f"but has shape {tuple(numbers.shape)}"
        )
    return numbers.cpu()


def reals(obj: object, name: str, count: int | None = None) -> NDArray[np.float64]:
    return _numbers(obj, name, count).double().contiguous().numpy()


def integers(obj: object, name: str, count: int | None = None) -> NDArray[np.int64]:
    """Floats pass if they are whole, since many detectors keep classes beside their boxes."""
    numbers = _numbers(obj, name, count)
    if not numbers.is_floating_point() and numbers.dtype != torch.uint64:
        return numbers.long().contiguous().numpy()
    rounded = numbers.double()
    wrong = (rounded != rounded.trunc()) | (rounded.abs() >= 2**53)
    if wrong.any():
        raise ValueError(f"{name} must be whole numbers, but has {rounded[wrong][0].item()}")
    return rounded.long().contiguous().numpy()


def flags(obj: object, name: str, count: int) -> NDArray[np.bool_]:
    return integers(obj, name, count).astype(np.bool_)


def _masks_of(record: Any, owner: str) -> Masks:
    given = field(record, "masks", owner)
    if isinstance(given, Masks):
        return given
    if getattr(given, "shape", None) == (0,):
        return Masks.cat([])
    is_dense = getattr(given, "ndim", 0) >= 2 and getattr(given, "dtype", None) != "object"
    with naming(f"the masks of {owner}"):
        return Masks.from_dense(given) if is_dense else Masks._read(given, "masks")


def _instances(record: Any, owner: str) -> Instances:
    masks = _masks_of(record, owner)
    labels = integers(field(record, "labels", owner), f"the labels of {owner}", len(masks))
    return Instances(masks, labels)


def read_prediction(record: Any) -> tuple[Instances, NDArray[np.float64]]:
    found = _instances(record, "the prediction")
    return found, reals(field(record, "scores", "the prediction"), "scores", len(found.masks))


def read_target(record: Any, rules: Rules) -> Target:
    objects = _instances(record, "the target")
    count = len(objects.masks)
    if (areas := record.get("area")) is not None:
        objects = objects._replace(areas=reals(areas, "area", count))
    if rules.lvis:
        absent, incomplete = (
            integers(field(record, key, "an LVIS target"), key).ravel().tolist()
            for key in ("neg_category_ids", "not_exhaustive_category_ids")
        )
        return Target(objects, None, absent, incomplete)
    crowds = record.get("iscrowd")
    return Target(objects, None if crowds is None else flags(crowds, "iscrowd", count), [], [])


def match(found: Instances, scores: NDArray[np.float64], target: Target, rules: Rules) -> Matches:
    predicted = found.masks._common_size("the predicted masks")
    size = target.objects.masks._common_size("the target's masks")
    if len(target.objects.masks) == 0:
        size = predicted
    elif len(found.masks) > 0 and predicted != size:
        raise ValueError(
            f"the predicted masks must have the size of the target's, {list(size)}, "
            f"but have {list(predicted)}"
        )
    return _native.match_coco_masks(
        *size,
        found.arrays(),
        scores,
        target.objects.arrays(),
        target.optional,
        target.absent_classes,
        target.incomplete_classes,
        rules.lvis,
        rules.iou_type == "boundary",
    )
