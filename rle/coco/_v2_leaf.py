"""The leaf that stands for `Masks` in a torchvision transform. See Note [Masks in torchvision].

This imports torchvision, so it is itself imported only once a transform meets `Masks`.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from ._masks import Masks
from ._v2_kernels import FILLING, KERNELS

# What torchvision may ask of the leaf itself, since the answers need no pixels.
_METADATA = (Tensor.dim, Tensor.size, Tensor.numel, Tensor.__len__, Tensor.is_floating_point)


class MasksLeaf(tv_tensors.Mask):  # type: ignore[misc]
    """Has the shape of the dense masks. It is a meta tensor, so nothing can read wrong pixels."""

    masks: Masks
    # The transform's `fill`, if that is a dict. Torchvision looks up the exact type of a leaf in
    # it, and so would give this one the fill of "others".
    fills: dict[Any, Any]

    @classmethod
    def of(cls, masks: Masks, fills: dict[Any, Any]) -> "MasksLeaf":
        shape = (len(masks), *masks._common_size("the Masks in a torchvision transform"))
        leaf: MasksLeaf = torch.empty(shape, dtype=torch.bool, device="meta").as_subclass(cls)
        leaf.masks, leaf.fills = masks, fills
        return leaf

    @property
    def device(self) -> torch.device:
        return self.masks.device

    def __getitem__(self, index: Any) -> "MasksLeaf":
        """`SanitizeBoundingBoxes` picks masks. It leaves them alone after an IndexError."""
        if not (isinstance(index, Tensor) and index.dim() == 1):
            _refuse("indexing by anything but a 1-D tensor")
        return self.of(self.masks[index], self.fills)

    @classmethod
    def wrap(cls, tensor: Tensor, like: Tensor, **_: Any) -> Tensor:
        return tensor if isinstance(tensor, cls) else tv_tensors.Mask(tensor)

    def as_subclass(self, cls: type) -> "MasksLeaf":
        """`ToPureTensor` leaves masks as runs."""
        return self

    def __repr__(self) -> str:
        return repr(self.masks)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _METADATA:
            _refuse(getattr(func, "__name__", repr(func)))
        return func(
            torch.empty(args[0].shape, dtype=torch.bool, device="meta"), *args[1:], **kwargs or {}
        )


def _refuse(what: str) -> NoReturn:
    raise TypeError(
        f"a torchvision transform treated Masks as a dense tensor ({what}), but they have no "
        "pixels: use the functions of torchvision.transforms.v2.functional, call a method of "
        "Masks between two transforms, or pass tv_tensors.Mask(masks.to_dense())"
    )


def to_leaf(masks: Masks, transform: Any) -> MasksLeaf:
    if isinstance(transform, v2.Lambda) and Masks in transform.types:
        raise TypeError(
            "Lambda cannot pick Masks by their type: put the function itself into Compose"
        )
    fill = getattr(transform, "fill", None)
    return MasksLeaf.of(masks, fill if isinstance(fill, dict) else {})


def from_leaf(leaf: Any) -> Any:
    """A transform may have put anything in the leaf's place, as it may in that of a dense mask."""
    if isinstance(leaf, MasksLeaf):
        return leaf.masks
    if isinstance(leaf, Tensor) and leaf.is_meta:
        _refuse("it took their memory")
    return leaf


def _run(kernel: Callable[..., Masks], leaf: MasksLeaf, *args: Any, **options: Any) -> MasksLeaf:
    if kernel in FILLING:
        for kind in (tv_tensors.Mask, Masks):
            if kind in leaf.fills:
                options["fill"] = leaf.fills[kind]
    return leaf.of(kernel(leaf.masks, *args, **options), leaf.fills)


for _name, _kernel in KERNELS.items():
    v2.functional.register_kernel(_name, MasksLeaf)(functools.partial(_run, _kernel))
