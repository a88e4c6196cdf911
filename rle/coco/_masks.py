"""A batch of masks, held as runs on a device."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor

from .. import _checks, _native
from .._dispatch import call_detached
from .._memory import reports_out_of_memory
from .._symbolic import holds, require
from .._typing import ArrayLike, Device
from .._uploads import uploaded
from . import _arguments, _indexing, _placing
from ._formats import Formats
from ._geometry import Geometry
from ._sampling import Sampling
from ._store import MAX_BYTES
from ._typing import Boxes, CountsDict, Rle, RleDict

_ops = torch.ops.rle


def _is_dense(obj: Any) -> bool:
    """Whether it looks like dense masks. An object array or an empty one may be a list of dicts."""
    if isinstance(obj, Tensor):
        return True
    return getattr(obj, "ndim", 0) >= 2 and len(obj) > 0 and getattr(obj, "dtype", None) != "object"


class Masks(Formats, Geometry, Sampling):
    """A batch of binary masks as runs on a device, which the functions take in place of dicts.

    The `from_` methods make one. It takes 8 bytes for each mask and each foreground run. No method
    changes it, and none but `to_dense` makes a dense mask. `a & b`, `a | b`, `a ^ b`, `a - b` and
    `~a` go mask by mask, and a batch of one serves for all. `a == b` is True if both hold the same
    masks, and equal batches have one hash.

    Examples:
        >>> packed = rle.coco.Masks.from_dense(torch.tensor([[[0, 1], [1, 1]], [[1, 0], [0, 0]]]))
        >>> len(packed), rle.coco.area(packed).tolist()
        (2, [3, 1])
        >>> packed[1].to_dicts()
        [{'size': [2, 2], 'counts': '013'}]
    """

    __module__ = "rle.coco"  # Pickles name the class by this.

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError(
            "Masks are made by Masks.from_dense, Masks.from_dicts or another from_ method"
        )

    @classmethod
    @reports_out_of_memory
    def from_dense(
        cls,
        masks: ArrayLike,
        threshold: float | Tensor | None = None,
        *,
        size: Sequence[int] | None = None,
        boxes: Boxes | None = None,
        window: Sequence[float] | ArrayLike | None = None,
    ) -> "Masks":
        """Encodes dense masks on their device.

        Args:
            masks: As in `encode`. A mask of shape (H, W) gives a batch of one.
            threshold: As in `encode`.
            size: As in `encode`.
            boxes: As in `encode`. To paste a small mask into each box, use `from_rois`.
            window: As in `encode`.

        Returns:
            The masks as runs.
        """
        dense = _arguments.real(masks, "masks")
        if dense.dim() == 2:
            dense = dense[None]
        elif dense.dim() == 4 and dense.shape[1] == 1:
            dense = dense[:, 0]
        elif dense.dim() != 3:
            raise ValueError(
                "masks must have shape (N, 1, H, W), (N, H, W) or (H, W), "
                f"but got {tuple(dense.shape)}"
            )
        limit = None if threshold is None else _arguments.number(threshold, "threshold")
        new = None if size is None else _arguments.size(size)
        corners = on_host = places = None
        if window is not None:
            if new is None:
                raise ValueError("window is the part of the logits to resize, and so needs a size")
            dense, places = _placing.window_of(dense, window, new)
            places = None if places is None else uploaded(places, dense.device)
        if boxes is not None:
            # The kernels read the corners twice, so they get a copy that nobody else can write.
            corners = _arguments.boxes(boxes, dense.shape[0]).clone()
            if torch.compiler.is_compiling():
                _arguments.require_corners(corners)
            elif corners.is_cuda and corners.device == dense.device:
                on_host = corners.to("cpu", non_blocking=True)  # It arrives as the operator waits.
            else:
                _arguments.require_corners(corners.cpu())
            corners = uploaded(corners, dense.device)
        parts = dense, limit, new, corners, places
        edges, offsets = call_detached(_ops._coco_encode.default, *parts)
        if on_host is not None:
            _arguments.require_corners(on_host)
        return cls._of_one_size(edges, offsets, dense.shape[1:] if new is None else new)

    @classmethod
    @reports_out_of_memory
    def from_rois(
        cls,
        probabilities: ArrayLike,
        boxes: Boxes,
        size: Sequence[int],
        threshold: float | Tensor = 0.5,
        *,
        method: Literal["bilinear", "torchvision"] = "bilinear",
    ) -> "Masks":
        """Pastes a small mask into each box of an image, as Mask R-CNN does, on their device.

        Args:
            probabilities: An array of shape (N, h, w) or (N, 1, h, w). It is resized in float32.
            boxes: x1, y1, x2 and y2 for each mask, in pixels of the image. They may reach outside.
            size: The height and width of the image.
            threshold: Foreground is `> threshold`. It must not be negative.
            method: `"bilinear"` samples at pixel centres, with zeros around the probabilities, as
                Detectron2 does. `"torchvision"` gives the pixels of its `paste_masks_in_image`,
                which rounds the boxes to whole pixels.

        Returns:
            The masks as runs.

        Raises:
            ValueError: If `probabilities` or `boxes` has another shape, `threshold` is negative or
                NaN, `method` is unknown, or a box has `x2 < x1`, `y2 < y1`, or a corner that is NaN
                or beyond ±4e8.

        Examples:
            >>> small = torch.tensor([[[1.0, 0.0]]])
            >>> masks = rle.coco.Masks.from_rois(small, [[1, 0, 5, 1]], (1, 6))
            >>> masks.to_dense().int().tolist()
            [[[0, 1, 1, 0, 0, 0]]]
        """
        if method not in ("bilinear", "torchvision"):
            raise ValueError(f"method must be 'bilinear' or 'torchvision', but got {method!r}")
        small = _arguments.real(probabilities, "probabilities")
        if small.dim() == 4 and small.shape[1] == 1:
            small = small[:, 0]
        if small.dim() != 3 or 0 in small.shape[1:]:
            raise ValueError(
                "probabilities must have shape (N, h, w) or (N, 1, h, w) with h and w above 0, but "
                f"got {tuple(small.shape)}. Of masks for each class, pick that of each box's label"
            )
        new, limit = _arguments.size(size), _arguments.number(threshold, "threshold")
        rule = "threshold must not be negative, since all outside the boxes would be foreground"
        if isinstance(threshold, Tensor):
            require(~(limit.double() < 0), rule)
        elif threshold < 0:
            raise ValueError(rule)
        corners = _arguments.boxes(boxes, small.shape[0])
        _arguments.require_bounded_corners(corners)
        if method == "bilinear":
            places = _placing.places_of_rois(corners, *small.shape[1:])
        else:
            rounded = corners.to(_placing.arithmetic_of(boxes))
            places = _placing.places_as_in_torchvision(rounded, small.shape[2])
        framed = torch.nn.functional.pad(small.float(), (1, 1, 1, 1))
        parts = framed, limit, new, None, uploaded(places, small.device)
        edges, offsets = call_detached(_ops._coco_encode.default, *parts)
        return cls._of_one_size(edges, offsets, new)

    @classmethod
    @reports_out_of_memory
    def cat(cls, masks: Iterable["Masks"]) -> "Masks":
        """Joins batches, which may differ in size.

        Args:
            masks: Any number of `Masks` on one device.

        Returns:
            All their masks, in order.
        """
        if isinstance(masks, Masks) or not isinstance(masks, Iterable):
            raise TypeError(f"masks must be a list of Masks, but got {type(masks).__name__}")
        items = list(masks)
        for index, item in enumerate(items):
            if not isinstance(item, Masks):
                raise TypeError(f"masks[{index}] must be Masks, but got {type(item).__name__}")
        return cls._join(items, "masks") if items else cls._read_dicts((), "masks")

    @classmethod
    def from_dicts(cls, rles: "Encoded", device: Device | None = None) -> "Masks":
        """Reads and checks COCO's dicts, or joins several `Masks`.

        Args:
            rles: The masks, which may differ in size.
            device: Where to put them. By default that is the device of the `Masks` among them, or
                else the CPU.

        Returns:
            All the masks as one batch.
        """
        masks = cls._read(rles, "rles")
        return masks if device is None else masks.to(device)

    @classmethod
    @reports_out_of_memory
    def _read(cls, rles: object, name: str) -> "Masks":
        batch = cls._masks_or_dicts(rles, name)
        return batch if isinstance(batch, Masks) else cls._read_dicts(batch, name)

    @classmethod
    def _masks_or_dicts(cls, rles: object, name: str) -> "Masks | tuple[object, ...]":
        if isinstance(rles, cls):
            return rles
        if isinstance(rles, Mapping):
            return (rles,)
        if _is_dense(rles) or isinstance(rles, (str, bytes)) or not isinstance(rles, Iterable):
            raise TypeError(
                f"{name} must be RLE dicts or Masks, but got {type(rles).__name__}. "
                "rle.coco.encode makes them from dense masks"
            )
        items = tuple(rles)
        if any(issubclass(kind, Masks) for kind in set(map(type, items))):
            return cls._join(items, name)
        return items

    @classmethod
    def _read_dicts(cls, dicts: tuple[object, ...], name: str) -> "Masks":
        edges, offsets, sizes = _native.read_coco_dicts(dicts, name)
        return cls._of_sizes(torch.from_numpy(edges), torch.from_numpy(offsets), sizes)

    @classmethod
    def _join(cls, items: Sequence[object], name: str) -> "Masks":
        """One batch from several `Masks`. Dicts among them go to their device."""
        device = next(item.device for item in items if isinstance(item, Masks))
        parts = []
        for index, item in enumerate(items):
            if not isinstance(item, Masks):
                item = cls._read_dicts((item,), f"{name}[{index}]")._uploaded(device)
            elif item.device != device:
                raise ValueError(
                    f"all of {name} must be on one device, {device}, "
                    f"but item {index} is on {item.device}"
                )
            parts.append(item)
        edges, offsets = _indexing.join([p._edges for p in parts], [p._offsets for p in parts])
        size = parts[0]._size
        if size is not None and all(part._size == size for part in parts):
            return cls._of_one_size(edges, offsets, size)
        return cls._of_sizes(edges, offsets, np.concatenate([part._sizes() for part in parts]))

    @overload
    def to_dicts(self, compressed: Literal[True] = True) -> list[RleDict]: ...
    @overload
    def to_dicts(self, compressed: Literal[False]) -> list[CountsDict]: ...
    @overload
    def to_dicts(self, compressed: bool) -> list[RleDict] | list[CountsDict]: ...
    @reports_out_of_memory
    def to_dicts(self, compressed: bool = True) -> list[RleDict] | list[CountsDict]:
        """Writes the masks in COCO's format, on the host.

        Args:
            compressed: If False, `counts` is a list of integers, as in COCO's crowd annotations.

        Returns:
            A dict for each mask.
        """
        if not isinstance(compressed, bool):
            raise TypeError(f"compressed must be a bool, but got {type(compressed).__name__}")
        return _native.write_coco_dicts(*self._on_host(), self._sizes(), compressed)

    def to_dense(self, *, max_bytes: int = MAX_BYTES) -> Tensor:
        """Decodes the masks on their device.

        Args:
            max_bytes: The largest result to allocate, 16 GiB by default.

        Returns:
            A contiguous bool tensor of shape (N, H, W).

        Raises:
            ValueError: If the masks differ in size, or the result would exceed `max_bytes`.
        """
        size = self._decoded_size("masks", max_bytes)
        dense: Tensor = call_detached(_ops._coco_decode.default, self._edges, self._offsets, *size)
        return dense

    def _decoded_size(self, name: str, max_bytes: int) -> tuple[int, int]:
        max_bytes = _checks.whole_number(max_bytes, "max_bytes")
        height, width = self._common_size(name)
        needed = self._count() * height * width
        if not holds(needed <= max_bytes):
            raise ValueError(
                f"mask {max_bytes // (height * width)} of {name} does not fit max_bytes="
                f"{max_bytes}: shape {(len(self), height, width)} needs {needed} bytes"
            )
        return height, width

    @reports_out_of_memory
    def area(self) -> Tensor:
        """Counts the foreground pixels of each mask.

        Returns:
            An int64 tensor of shape (N,).
        """
        areas: Tensor = call_detached(_ops._coco_measure.default, *self._runs(), None, None)
        return areas

    @reports_out_of_memory
    def bbox(self, format: Literal["xywh", "xyxy"] = "xywh") -> Tensor:
        """Finds the bounding box of each mask.

        Args:
            format: As in `rle.coco.bbox`.

        Returns:
            A float64 tensor of shape (N, 4). An empty mask has zeros.
        """
        boxes = self._extents()[:, 1:].double()
        if not _arguments.has_corners(format):
            boxes[:, 2:] -= boxes[:, :2]
        return boxes

    def __iter__(self) -> Iterator["Masks"]:
        """Yields each mask as a batch of one."""
        return (self[index] for index in range(len(self)))

    @reports_out_of_memory
    def __getitem__(
        self, index: int | slice | Sequence[int] | ArrayLike | tuple[ArrayLike, ...]
    ) -> "Masks":
        """Picks masks.

        Args:
            index: An int, a slice, or indices or bool flags in a list or 1-D array. A uint8 tensor
                holds flags, as in torch, and a uint8 array holds indices, as in NumPy. It may stand
                in a tuple of one, as `torch.where(condition)` gives it.

        Returns:
            The masks picked. An int gives a batch of one.

        Raises:
            IndexError: If an index is out of range, or there is not one flag for each mask.
        """
        count, index = self._count(), _indexing.alone(index)
        picked: Any = _indexing.stretch(index, count)
        if picked is None:
            picked = _indexing.positions(index, count)
            edges, offsets = _indexing.gather(self._edges, self._offsets, picked)
        elif picked == slice(0, count):
            edges, offsets = self._edges, self._offsets  # Nothing ever writes to them.
        else:
            edges, offsets = _indexing.copy_stretch(self._edges, self._offsets, picked)
        if self._mixed is None:
            return self._of_one_size(edges, offsets, self._size)
        rows = picked if isinstance(picked, slice) else picked.cpu().numpy()
        return self._of_sizes(edges, offsets, self._mixed[rows].copy())

    # A pickle holds COCO's own format. The empty tensor lets `map_location` choose the device.
    def __getstate__(self) -> dict[str, Any]:
        size = None if self._size is None else tuple(self._size)
        return {"rles": self.to_dicts(), "size": size, "device": self._edges.new_empty(0)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_dicts(state["rles"], state["device"].device)))
        if len(self) == 0 and state["size"] is not None:
            self._size = torch.Size(state["size"])

    def __repr__(self) -> str:
        if not isinstance(self._offsets, Tensor) or self._offsets.dim() != 1:
            return "Masks(...)"  # tree_map may put anything in place of the tensors.
        shared = tuple(self._size) if isinstance(self._size, torch.Size) else self._size
        size = shared if self._mixed is None else "mixed"
        return f"Masks(count={len(self)}, size={size}, device={self.device})"


Encoded: TypeAlias = Masks | Rle | Iterable[Rle | Masks]
"""`Masks`, one dict, or a list of dicts and `Masks`, which counts as all their masks in order."""
