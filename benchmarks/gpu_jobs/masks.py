"""COCO masks of shape (N, H, W).

Torch can find and expand runs, but cannot compute on them. For those jobs the same operation on
dense masks stands in, and it is spared all encoding and decoding.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from rle import coco
from rle.coco import Masks

from .. import data, gpu_torch
from ..measure import Call
from .job import Job, Shape, Trial, Way, close_to, equal_to, total_bytes, ways

PROPOSALS = 4  # A detector gives this many similar masks for each object.
NMS_THRESHOLD = 0.5


def _interpolated(logits: Tensor, size: Shape) -> Tensor:
    return functional.interpolate(logits[:, None], size, mode="bilinear")[:, 0]


def _logits(shape: Shape, device: str) -> Tensor:
    """The proposals for one object are neighbours, and each is shifted a little further."""
    objects = data.smooth_logits(math.ceil(shape[0] / PROPOSALS)).to(device)
    proposals = torch.stack([objects.roll((3 * k, -2 * k), (1, 2)) for k in range(PROPOSALS)], 1)
    # A shrunk job has smaller logits too.
    side = min(objects.shape[1], *shape[1:])
    return _interpolated(proposals.flatten(0, 1)[: shape[0]], (side, side))


def _dense(shape: Shape, device: str) -> Tensor:
    return _interpolated(_logits(shape, device), shape[1:]) > 0


def _decodes_to(wanted: Tensor) -> Callable[[Masks], bool]:
    return lambda masks: masks.to_dense().equal(wanted)


def _transform(ours: Call, forms: dict[str, Call], wanted: Tensor, *inputs: Masks) -> Trial:
    return Trial(
        Way(ours, _decodes_to(wanted)), ways(forms, equal_to(wanted)), total_bytes(*inputs, ours())
    )


def from_dense(shape: Shape, device: str) -> Trial:
    """COCO's runs go down the columns. Torch is spared cutting them where a mask ends."""
    dense = _dense(shape, device)
    pixels = dense.mT.flatten()

    def compared() -> Tensor:
        flat = dense.mT.flatten()
        return (flat[1:] != flat[:-1]).nonzero()[:, 0]

    def counted() -> tuple[Tensor, Tensor]:
        return dense.mT.flatten().unique_consecutive(return_counts=True)

    last_pixels = pixels.unique_consecutive(return_counts=True)[1].cumsum(0)[:-1] - 1
    peers = {
        "compare, nonzero": Way(compared, equal_to(last_pixels)),
        "unique_consecutive": Way(
            counted, lambda runs: torch.repeat_interleave(*runs).equal(pixels)
        ),
    }
    ours = partial(Masks.from_dense, dense)
    return Trial(Way(ours, _decodes_to(dense)), peers, total_bytes(dense, ours()))


def to_dense(shape: Shape, device: str) -> Trial:
    """Torch is spared the copy that would make its masks row-major."""
    dense = _dense(shape, device)
    masks, pixels = Masks.from_dense(dense), dense.mT.flatten()
    values, lengths = pixels.unique_consecutive(return_counts=True)
    starts = lengths.cumsum(0) - lengths
    steps = values.char().diff(prepend=values.new_zeros(1).char())

    def summed() -> Tensor:
        marks = steps.new_zeros(len(pixels)).scatter_(0, starts, steps)
        return marks.cumsum(0, dtype=torch.int8).view(torch.bool)

    forms = {**dict(gpu_torch.value_decoders(pixels, values, lengths)), "cumsum": summed}
    ours = Way(masks.to_dense, equal_to(dense))
    return Trial(ours, ways(forms, equal_to(pixels)), total_bytes(masks, dense))


def upsample(shape: Shape, device: str) -> Trial:
    logits = _logits(shape, device)
    # The answer comes from the last axis first and then the other, which rounds differently.
    values = _interpolated(_interpolated(logits, (logits.shape[1], shape[2])), shape[1:])
    wanted, is_clear = values > 0, values.abs() > 1e-3

    def is_right(dense: Tensor) -> bool:
        # A value within rounding of the threshold may fall on either side.
        return dense.shape == shape and not ((dense != wanted) & is_clear).any()

    ours = partial(Masks.from_dense, logits, 0, size=shape[1:])
    return Trial(
        Way(ours, lambda masks: is_right(masks.to_dense())),
        {"interpolate": Way(lambda: _interpolated(logits, shape[1:]) > 0, is_right)},
        total_bytes(logits, ours()),
    )


def _ious(a: Tensor, b: Tensor, dtype: torch.dtype, batched: bool) -> Tensor:
    """Counts the shared pixels with a product of matrices."""
    left = a.flatten(1).to(dtype)
    right = left if b is a else b.flatten(1).to(dtype)
    if batched:
        # Counts of up to 1,024 are exact in float16, and many short products fill a GPU.
        piece = math.gcd(left.shape[1], 1024)
        first, second = (x.view(len(x), -1, piece).transpose(0, 1) for x in (left, right))
        shared = (first @ second.mT).sum(0, dtype=torch.float32)
    elif dtype == torch.float16:
        shared = torch.mm(left, right.T, out_dtype=torch.float32)
    else:
        shared = left @ right.T
    if b is a:
        areas = other_areas = shared.diagonal()
    else:
        areas, other_areas = (x.sum(1, dtype=shared.dtype) for x in (left, right))
    return shared / (areas[:, None] + other_areas - shared).clamp_(min=1)


def _iou_forms(a: Tensor, b: Tensor) -> dict[str, Call]:
    forms = {
        "mm, float32": partial(_ious, a, b, torch.float32, batched=False),
        "bmm, float16": partial(_ious, a, b, torch.float16, batched=True),
    }
    if a.is_cuda:  # The CPU has no `out_dtype`.
        forms["mm, float16"] = partial(_ious, a, b, torch.float16, batched=False)
    return forms


def iou(shape: Shape, device: str) -> Trial:
    dense = _dense(shape, device)
    others = dense.flip(0)
    a, b = Masks.from_dense(dense), Masks.from_dense(others)
    wanted = _ious(dense, others, torch.float64, batched=False)
    return Trial(
        Way(lambda: coco.iou(a, b), close_to(wanted, 1e-12, 0)),
        ways(_iou_forms(dense, others), close_to(wanted, 1e-6, 0)),
        total_bytes(a, b, wanted),
    )


def nms(shape: Shape, device: str) -> Trial:
    dense, scores = _dense(shape, device), data.normal(shape[:1], device)
    masks = Masks.from_dense(dense)

    def suppress(ious: Call) -> Tensor:
        # The greedy pass is serial, so the host does it. Torch is spared uploading the result.
        overlaps = (ious() > NMS_THRESHOLD).cpu().numpy()
        dropped, kept = overlaps[0] & False, []
        for index in scores.cpu().argsort(descending=True, stable=True).tolist():
            if not dropped[index]:
                kept.append(index)
                dropped |= overlaps[index]
        return torch.tensor(kept)

    wanted = suppress(partial(_ious, dense, dense, torch.float64, batched=False))
    forms = {name: partial(suppress, ious) for name, ious in _iou_forms(dense, dense).items()}
    return Trial(
        Way(lambda: coco.nms(masks, scores, NMS_THRESHOLD), equal_to(wanted.to(device))),
        ways(forms, equal_to(wanted)),
        total_bytes(masks, scores, wanted),
    )


def crop(shape: Shape, device: str) -> Trial:
    dense = _dense(shape, device)
    masks = Masks.from_dense(dense)
    top, left, height, width = shape[1] // 8, shape[2] // 8, shape[1] * 3 // 4, shape[2] * 3 // 4
    forms = {"slice, copy": lambda: dense[:, top : top + height, left : left + width].contiguous()}
    wanted = dense.narrow(1, top, height).narrow(2, left, width)
    return _transform(lambda: masks.crop(top, left, height, width), forms, wanted, masks)


def resize(shape: Shape, device: str) -> Trial:
    dense = _dense(shape, device)
    masks, size = Masks.from_dense(dense), (shape[1] * 3 // 4, shape[2] * 3 // 4)
    # rle promises the pixels that `interpolate` picks on the CPU.
    rows, columns = (
        functional.interpolate(torch.arange(float(old))[None, None], new)[0, 0].long().to(device)
        for old, new in zip(shape[1:], size, strict=True)
    )
    as_bytes = dense.view(torch.uint8)[None]
    forms = {
        "interpolate": lambda: functional.interpolate(as_bytes, size)[0].view(torch.bool),
        "indexing": lambda: dense[:, rows[:, None], columns],
    }
    wanted = dense.index_select(1, rows).index_select(2, columns)
    return _transform(lambda: masks.resize(size), forms, wanted, masks)


def intersect(shape: Shape, device: str) -> Trial:
    """Most masks meet another proposal for their object."""
    dense = _dense(shape, device)
    others = dense.roll(1, 0)
    a, b = Masks.from_dense(dense), Masks.from_dense(others)
    forms = {"&": lambda: dense & others}
    if shape[2] % 8 == 0:
        first, second = dense.view(torch.int64), others.view(torch.int64)
        forms["&, as int64"] = lambda: (first & second).view(torch.bool)
    return _transform(lambda: a & b, forms, dense.logical_and(others), a, b)


_IMAGES, _MASK_HEAD, _FULL_HD = (16, 480, 640), (1000, 28, 28), (100, 1080, 1920)
_beside_dense = partial(Job, training=(_IMAGES,), large=_FULL_HD, has_stand_in=True)

JOBS = (
    Job("masks, from_dense", from_dense, (_MASK_HEAD, _IMAGES), _FULL_HD),
    Job("masks, to_dense", to_dense, (_IMAGES,), _FULL_HD),
    _beside_dense("masks, from logits", upsample),
    _beside_dense("masks, iou", iou),
    _beside_dense("masks, nms", nms),
    _beside_dense("masks, crop", crop),
    _beside_dense("masks, resize", resize),
    _beside_dense("masks, &", intersect),
)
