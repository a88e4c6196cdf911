"""The members of `Masks` that read and write polygons, boxes, Kaggle's text and label maps."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from typing_extensions import Self

from .. import _bits, _checks, _native
from .._dispatch import call_detached
from .._memory import reports_out_of_memory
from .._runs._encode import encode
from .._symbolic import holds, require
from .._typing import ArrayLike, Device
from .._uploads import uploaded
from . import _arguments
from ._morphology import Morphology
from ._store import MAX_BYTES
from ._typing import Boxes, Numbers, Segmentation, Sizes

_ops = torch.ops.rle


def _is_by_rows(order: object) -> bool:
    if order not in ("F", "C"):
        raise ValueError(f"order must be 'F', by columns, or 'C', by rows, but got {order!r}")
    return order == "C"


def _items_of(obj: Any, name: str) -> tuple[Any, ...]:
    if isinstance(obj, (str, bytes, Mapping)) or not isinstance(obj, Iterable):
        raise TypeError(
            f"{name} must be a list with an item for each mask, but got {type(obj).__name__}"
        )
    return tuple(obj)


def _holds(dtype: torch.dtype, number: int) -> bool:
    if dtype == torch.bool:
        return 0 <= number <= 1
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max


def _read_labels(obj: object, name: str) -> Tensor:
    tensor = _checks.source(obj, name)
    return tensor if tensor.dtype == torch.bool else _checks.integers(tensor, name)


def _copy_of(labels: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        return _bits.clone(labels)
    # Inductor would drop a clone.
    rows = torch.arange(1, labels.shape[0] + 1, device=labels.device)
    copy: Tensor = _ops._gather.default(labels, rows, 0)
    return copy


def _sort_keys(labels: Tensor) -> Tensor:
    """Signed integers that order as the labels do. Torch can do little with wide unsigned ones."""
    if labels.dtype == torch.uint64:
        return labels.view(torch.int64) ^ -(2**63)
    return labels.long() if labels.dtype in (torch.bool, torch.uint16, torch.uint32) else labels


def _group_by_sorting(keys: Tensor, ends: Tensor, skipped: int | None) -> tuple[Tensor, ...]:
    """`_coco_group` for any device."""
    order = keys.argsort(stable=True)
    if skipped is not None:
        order = order[keys[order] != skipped]
    borders = torch.nn.functional.pad(ends, (1, 0)).int()
    edges = torch.stack([borders[order], borders[order + 1]], 1).flatten()
    heads = torch.nn.functional.pad(encode(keys[order]).ends, (1, 0))
    return edges, heads * 2, order[heads[:-1]]


class Formats(Morphology):
    @classmethod
    def _from_host(cls, made: Any, sizes: Any, size: Any, device: Device | None = None) -> Self:
        edges, offsets = map(torch.from_numpy, made)
        if len(sizes) == 0 and _arguments.is_one_size(size):
            masks = cls._of_one_size(edges, offsets, _arguments.size(size))
        else:
            masks = cls._of_sizes(edges, offsets, sizes)
        return masks if device is None else masks.to(device)

    @classmethod
    @reports_out_of_memory
    def from_coco(
        cls, segmentations: Iterable[Segmentation], size: Sizes, device: Device | None = None
    ) -> Self:
        """Reads the `segmentation` values of COCO annotations, pixel for pixel as pycocotools does.

        Args:
            segmentations: For each mask a list of polygon rings and RLE dicts, whose union it is;
                or one dict; or the points of one ring. A ring has x and y in turn, or is a list or
                array of points, and is filled by the even-odd rule. None, NaN, `pandas.NA` and `[]`
                are empty. A ring of under three points adds nothing to the others.
            size: The height and width, or one such pair for each mask. A dict must have that size.
            device: Where to put the masks. By default the CPU.

        Returns:
            The masks.

        Raises:
            ValueError: If a dict is malformed or has another size, a ring has an odd count of
                numbers, a mask has points but no ring of three, a coordinate is NaN or beyond
                ±4e8, or `size` is invalid.

        Examples:
            >>> triangle = [[0.5, 0.5, 4.5, 0.5, 2.5, 3.5]]
            >>> masks = rle.coco.Masks.from_coco([triangle, None], (4, 5))
            >>> [mask["counts"] for mask in masks.to_dicts()]
            ['5131OO4', 'd0']
        """
        items = _items_of(segmentations, "segmentations")
        sizes = _arguments.sizes(size, len(items))
        return cls._from_host(_native.read_coco_segmentations(items, sizes), sizes, size, device)

    @classmethod
    @reports_out_of_memory
    def from_boxes(
        cls, boxes: Boxes, size: Sizes, *, format: Literal["xywh", "xyxy"] = "xywh"
    ) -> Self:
        """Draws boxes as pycocotools does.

        Args:
            boxes: Four numbers for each mask, as an array or a list of shape (N, 4).
            size: The height and width, or one such pair for each mask.
            format: `"xywh"` for x, y, width and height, or `"xyxy"` for x1, y1, x2 and y2.

        Returns:
            The masks, on the device of `boxes`.

        Raises:
            ValueError: If it has another shape, a corner is NaN or beyond ±4e8, `size` or `format`
                is invalid, or a box of corners has `x2 < x1` or `y2 < y1`.

        Examples:
            >>> rle.coco.Masks.from_boxes([[1, 0, 2, 1]], (2, 4)).to_dense().int().tolist()
            [[[0, 1, 1, 0], [0, 0, 0, 0]]]
        """
        given = _arguments.boxes(boxes)
        host = given.cpu()
        if _arguments.has_corners(format):
            _arguments.require_corners(host)
            host = torch.cat([host[:, :2], host[:, 2:] - host[:, :2]], 1)
        sizes = _arguments.sizes(size, len(host))
        made = _native.read_coco_boxes(host.numpy(), sizes)
        return cls._from_host(made, sizes, size, None if given.is_cpu else given.device)

    @classmethod
    @reports_out_of_memory
    def from_pairs(
        cls,
        texts: str | Iterable[str | float | None],
        size: Sizes,
        order: Literal["F", "C"] = "F",
        *,
        relative: bool = False,
    ) -> Self:
        """Reads Kaggle's text: the start of each run, counted from 1, and its length.

        Args:
            texts: One text for each mask, or a single one. Any whitespace may part the numbers, and
                the pairs may come in any order. `""`, `"-1"`, None, NaN and `pandas.NA` are empty.
            size: The height and width, or one such pair for each mask.
            order: Pixels count down the columns with `"F"`, and along the rows with `"C"`.
            relative: Each start counts from the end of the run before, and the first from pixel 0.

        Returns:
            The masks, on the CPU.

        Raises:
            ValueError: If a text holds anything but pairs of whole numbers, a pair overlaps another
                or passes the end, a start that is not relative is 0, or `size` or `order` is
                invalid.

        Examples:
            >>> rle.coco.Masks.from_pairs(["5 2 8 2"], (3, 4)).to_dicts()
            [{'size': [3, 4], 'counts': '42102'}]
        """
        by_rows = _is_by_rows(order)
        single = isinstance(texts, (str, bytes)) or not isinstance(texts, Iterable)
        items = (texts,) if single else _items_of(texts, "texts")
        sizes = _arguments.sizes(size, len(items))
        made = _native.read_coco_pairs(items, sizes, bool(relative))
        if by_rows and len(items) > 0:
            return cls._from_host(made, sizes[:, ::-1].copy(), size).transpose()
        return cls._from_host(made, sizes, size)

    @reports_out_of_memory
    def to_pairs(self, order: Literal["F", "C"] = "F", *, relative: bool = False) -> list[str]:
        """Writes Kaggle's text, on the host.

        Args:
            order: As in `from_pairs`.
            relative: As in `from_pairs`.

        Returns:
            A text for each mask. That of an empty mask is `""`.
        """
        masks = self._map(Tensor.cpu).transpose() if _is_by_rows(order) else self
        return _native.write_coco_pairs(*masks._on_host(), bool(relative))

    @reports_out_of_memory
    def to_polygons(self, tolerance: float = 0, join: bool = False) -> list[list[list[int]]]:
        """Traces the masks along pixel borders, on the host.

        Without a tolerance, `from_coco` and pycocotools draw the rings back to exactly these masks.
        They join rings by union, so a hole hangs on the outline around it by a cut without width.

        Args:
            tolerance: Leaves out points as long as no outline moves by more than this many pixels.
                Every part keeps a ring of at least three points.
            join: Links the parts of a mask into one ring, by lines without width. YOLO's labels
                need that.

        Returns:
            For each mask a ring for each part whose pixels share sides, with x and y in turn. With
            `join` that is a single ring. An empty mask has none.

        Raises:
            ValueError: If `tolerance` is negative or NaN.

        Examples:
            >>> rle.coco.Masks.from_dense(torch.tensor([[0, 1, 1]])).to_polygons()
            [[[3, 0, 3, 1, 1, 1, 1, 0]]]
        """
        distance = float(_arguments.number(tolerance, "tolerance"))
        if not distance >= 0:
            raise ValueError(f"tolerance must be 0 or more, but got {distance}")
        return _native.write_coco_polygons(*self._on_host(), self._sizes(), distance, bool(join))

    @classmethod
    @reports_out_of_memory
    def from_labels(cls, labels: ArrayLike, background: int | None = 0) -> tuple[Self, Tensor]:
        """Makes a mask for each label of a map, on its device.

        Args:
            labels: An array of integers or bools, of shape (H, W) or (1, H, W).
            background: The label that gets no mask, or None.

        Returns:
            The masks, and their labels as int64 in ascending order.

        Raises:
            ValueError: If `labels` has another shape, 2³² pixels or more, or a label that int64
                cannot hold.

        Examples:
            >>> masks, ids = rle.coco.Masks.from_labels(torch.tensor([[7, 0, 3], [7, 7, 3]]))
            >>> ids.tolist(), rle.coco.area(masks).tolist()
            ([3, 7], [2, 3])
        """
        dense = _read_labels(labels, "labels")
        if dense.dim() == 3 and dense.shape[0] == 1:
            dense = dense[0]
        elif dense.dim() != 2:
            raise ValueError(
                f"labels must have shape (H, W) or (1, H, W), but got {tuple(dense.shape)}"
            )
        size = _arguments.size(dense.shape)
        if background is not None:
            background = _checks.integer(background, "background")
        # A run takes the label of its last pixel, which is read a second time. Without the copy, a
        # write to that pixel by another thread would relabel the whole run.
        runs = encode(_copy_of(dense).t())
        skipped = None
        if background is not None and _holds(dense.dtype, background):
            skipped = background - (2**63 if dense.dtype == torch.uint64 else 0)
        keys = _sort_keys(runs.values)
        if keys.is_cpu:
            grouped = call_detached(_ops._coco_group.default, keys.long(), runs.ends, skipped)
        else:
            grouped = _group_by_sorting(keys, runs.ends, skipped)
        edges, offsets, first_places = grouped
        ids = call_detached(_ops._gather.default, runs.values, first_places + 1, 0)
        if ids.dtype == torch.uint64:
            ids = ids.view(torch.int64)
            require(ids >= 0, "labels must be below 2^63 for int64 ids: view the map as int64")
        return cls._of_one_size(edges, offsets, size), ids.long()

    @reports_out_of_memory
    def to_labels(
        self, ids: Numbers | None = None, background: int = 0, *, max_bytes: int = MAX_BYTES
    ) -> Tensor:
        """Paints the masks into one map, on their device. Later masks lie on top.

        Args:
            ids: An integer for each mask. By default they are int32 and count from 1.
            background: The label where there is no mask.
            max_bytes: The largest result to allocate, 16 GiB by default.

        Returns:
            A contiguous tensor of shape (H, W), in the dtype of `ids`.

        Raises:
            ValueError: If the masks differ in size, there is not one id for each, their dtype
                cannot hold `background`, or the result would exceed `max_bytes`.

        Examples:
            >>> masks = rle.coco.Masks.from_dense(torch.tensor([[[1, 1, 0]], [[0, 1, 0]]]))
            >>> masks.to_labels().tolist()
            [[1, 2, 0]]
        """
        height, width = self._common_size("masks")
        if ids is None:
            labels_of = torch.arange(1, self._count() + 1, dtype=torch.int32, device=self.device)
        else:
            checked_ids = _arguments.integers_per_mask(ids, "ids", self._count(), bools=True)
            labels_of = uploaded(checked_ids, self.device)
        background = _checks.integer(background, "background")
        if not _holds(labels_of.dtype, background):
            raise ValueError(
                f"background must fit in the dtype of ids, {labels_of.dtype}, but is {background}"
            )
        needed = height * width * labels_of.itemsize
        if not holds(needed <= _checks.whole_number(max_bytes, "max_bytes")):
            raise ValueError(f"the map does not fit max_bytes={max_bytes}: it needs {needed} bytes")
        palette = _bits.cat([labels_of.new_full((1,), background), labels_of])
        parts = self._edges, self._offsets, (height, width), palette
        labels: Tensor = call_detached(_ops._coco_paint.default, *parts)
        return labels
