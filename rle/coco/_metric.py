"""Mask AP for a validation loop."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor

from .._memory import reports_out_of_memory
from . import _matching
from ._matching import Matches, Rules, naming
from ._summary import ImageKey, summarize

# Of the pickled state. See Note [Match records] in csrc/core/coco/matches.h.
_VERSION = 1


def read_image_id(value: Any) -> int | str:
    """An id as a plain int or str. Data sets often give it as a tensor of one element."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(plain, list) and len(plain) == 1:
        plain = plain[0]
    if isinstance(plain, str):
        return str(plain)
    if isinstance(plain, int) or (isinstance(plain, float) and plain.is_integer()):
        return int(plain)
    raise ValueError(f"an image id must be an integer or a string, but got {value!r}")


def _image_dicts(images: Any, name: str) -> list[Any]:
    if isinstance(images, (Mapping, str)) or not isinstance(images, Iterable):
        raise TypeError(
            f"{name} must be a list with a dict for each image, but got {type(images).__name__}"
        )
    return list(images)


def _image_id_of(prediction: Any, target: Any) -> int | str | None:
    """The target's id. A prediction needs none, but one that differs shows lists out of step."""
    predicted, wanted = (
        read_image_id(record["image_id"])
        if isinstance(record, Mapping) and record.get("image_id") is not None
        else None
        for record in (prediction, target)
    )
    if predicted is not None and wanted is not None and str(predicted) != str(wanted):
        raise ValueError(
            f"the prediction is for image {predicted!r}, but the target for {wanted!r}"
        )
    return predicted if wanted is None else wanted


class MaskAP:
    """Average precision and recall of instance masks, gathered batch by batch.

    It gives the numbers of pycocotools, or of the `lvis` package. It matches each image as it comes
    and keeps no masks, only about ten bytes for each prediction. It can be pickled.

    Args:
        protocol: `"coco"` scores up to 100 predictions for each image and class. `"lvis"` scores up
            to 300 for each image, and only those of classes that were checked in it.
        iou_type: `"segm"` compares masks. `"boundary"` gives Boundary AP, which takes the lesser of
            the masks' IoU and that of their outermost pixels.

    Raises:
        ValueError: If `protocol` or `iou_type` is unknown.

    Examples:
        >>> masks = torch.tensor([[[1, 1, 0, 0]], [[0, 0, 1, 1]]])
        >>> metric = rle.coco.MaskAP()
        >>> metric.update(
        ...     [{"masks": masks[:1], "scores": [0.9], "labels": [7]}],
        ...     [{"masks": masks, "labels": [7, 7]}],
        ... )
        >>> metric.compute()["mar_100"].item()
        0.5
    """

    __module__ = "rle.coco"  # Pickles name the class by this.

    def __init__(
        self,
        protocol: Literal["coco", "lvis"] = "coco",
        iou_type: Literal["segm", "boundary"] = "segm",
    ) -> None:
        self._rules = Rules.checked(protocol, iou_type)
        self._images: dict[ImageKey, Matches] = {}

    @reports_out_of_memory
    def update(
        self, predictions: Sequence[Mapping[str, Any]], targets: Sequence[Mapping[str, Any]]
    ) -> None:
        """Adds a batch of images. If it raises, it adds none of them.

        Args:
            predictions: A dict for each image, with `masks`, `scores` and `labels`. The masks are
                `Masks`, RLE dicts, or a binary array of shape (N, H, W) or (N, 1, H, W). Everything
                may be on any device.
            targets: A dict for each image, with `masks` and `labels`. It may have `iscrowd`, `area`
                and `image_id`. Of images with one id, only the first counts. For LVIS it must have
                `neg_category_ids` and `not_exhaustive_category_ids`, and `iscrowd` is not read.

        Raises:
            ValueError: If a key is missing, lists differ in length, the masks of an image differ in
                size, a score is NaN, a label is fractional, or an area is negative or not finite.
                The message names the image.
        """
        found, wanted = _image_dicts(predictions, "predictions"), _image_dicts(targets, "targets")
        if len(found) != len(wanted):
            raise ValueError(
                "predictions and targets must have a dict for each image, "
                f"but have {len(found)} and {len(wanted)}"
            )
        added: dict[ImageKey, Matches] = {}
        for index, (prediction, target) in enumerate(zip(found, wanted, strict=True)):
            place = f"image {index} of the batch"
            with naming(place):
                image_id = _image_id_of(prediction, target)
            with naming(place if image_id is None else f"image {image_id!r}"):
                matches = _matching.match(
                    *_matching.read_prediction(prediction),
                    _matching.read_target(target, self._rules),
                    self._rules,
                )
            added.setdefault((uuid.uuid4().hex,) if image_id is None else image_id, matches)
        self._add(added)

    def _add(self, images: Mapping[ImageKey, Matches]) -> None:
        self._images |= {key: images[key] for key in images if key not in self._images}

    def _require_rules(self, rules: Rules, owner: str) -> None:
        if rules != self._rules:
            raise ValueError(
                f"{owner} must have this metric's protocol and iou_type, {tuple(self._rules)}, "
                f"but has {tuple(rules)}"
            )

    def merge(self, other: "MaskAP") -> None:
        """Adds the images of another metric. An image that both have counts once.

        Args:
            other: A metric with the same `protocol` and `iou_type`. It does not change.

        Raises:
            ValueError: If its `protocol` or `iou_type` differs.
        """
        if not isinstance(other, MaskAP):
            raise TypeError(f"other must be a MaskAP, but got {type(other).__name__}")
        self._require_rules(other._rules, "other")
        self._add(other._images)

    @reports_out_of_memory
    def synchronize(self, group: "dist.ProcessGroup | None" = None) -> None:
        """Gives every rank the images of all ranks. Each rank of the group must call it.

        Calling it again counts no image twice. Without `torch.distributed`, it does nothing.

        Args:
            group: The process group, by default the whole world. With NCCL, each rank must have
                chosen its GPU with `torch.cuda.set_device`.

        Raises:
            ValueError: If the ranks differ in `protocol` or `iou_type`, or this rank is not in the
                group.
        """
        if group is None and not (dist.is_available() and dist.is_initialized()):
            return
        if dist.get_rank(group) < 0:
            raise ValueError("this rank must be a member of group")
        gathered: list[Any] = [None] * dist.get_world_size(group)
        dist.all_gather_object(gathered, (self._rules, self._images), group)
        joined: dict[ImageKey, Matches] = {}
        for rank, (rules, images) in enumerate(gathered):
            self._require_rules(rules, f"the metric of rank {rank}")
            joined |= {key: images[key] for key in images if key not in joined}
        self._images = joined

    @reports_out_of_memory
    def compute(self) -> dict[str, Tensor]:
        """Scores all images so far. More may be added afterwards.

        Returns:
            CPU tensors under TorchMetrics' names. The 0-dim float64 ones are `map`, `map_50`,
            `map_75`, `map_small`, `map_medium`, `map_large`, `mar_1`, `mar_10`, `mar_100`,
            `mar_small`, `mar_medium` and `mar_large`. LVIS has `mar_300` in place of `mar_1`,
            `mar_10` and `mar_100`. `map_per_class` has the AP of each label of `classes`, which is
            int64. A score is -1 if there was no object to find.
        """
        return summarize(self._images, self._rules)

    def reset(self) -> None:
        """Forgets all images."""
        self._images = {}

    # `torch.load(weights_only=True)` takes an empty bytearray, but no empty bytes.
    def __getstate__(self) -> dict[str, Any]:
        images = [(key, bytearray(matches)) for key, matches in self._images.items()]
        return {"version": _VERSION, **self._rules._asdict(), "images": images}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _VERSION:
            raise ValueError(
                f"this rle reads a MaskAP of version {_VERSION}, but the saved one has version "
                f"{state.get('version')!r}. Upgrade rle"
            )
        self._rules = Rules.checked(state["protocol"], state["iou_type"])
        self._images = {key: bytes(matches) for key, matches in state["images"]}

    def __repr__(self) -> str:
        protocol, iou_type = self._rules
        return f"MaskAP(protocol={protocol!r}, iou_type={iou_type!r}, images={len(self._images)})"


torch.serialization.add_safe_globals([MaskAP])
