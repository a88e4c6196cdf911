"""The operations of `pycocotools.mask` in rle and its three peers, and how they are compared."""

from collections.abc import Callable
from typing import Any

import numpy as np
import rlemasklib
import torch
from hotcoco import mask as hotcoco
from pycocotools import mask as pycocotools
from rlemasklib import RLEMask
from torch import Tensor

from rle import coco

from .measure import Call, race

Rles = list[dict[str, Any]]
# "rle" comes first. A peer with several ways has an entry for each, named "peer, way".
Contest = dict[str, Call]


def plain(result: Any) -> Any:
    """Each library's masks as dicts with bytes, and its tensors as arrays."""
    if isinstance(result, coco.Masks):
        return plain(result.to_dicts())
    if isinstance(result, RLEMask):
        return result.to_dict()
    if isinstance(result, dict) and isinstance(result.get("counts"), str):
        return {**result, "counts": result["counts"].encode()}
    if isinstance(result, (list, tuple)):
        return [plain(item) for item in result]
    return result.numpy() if isinstance(result, Tensor) else result


def _agree(found: Any, wanted: Any) -> bool:
    if isinstance(found, np.ndarray) or isinstance(wanted, np.ndarray):
        return np.array_equal(found, wanted)
    return bool(found == wanted)


def checked_race(
    name: str, calls: Contest, rounds: int, view: Callable[[Any], Any] = plain
) -> dict[str, float]:
    """Times the calls, if `view` makes the same of all their results."""
    wanted = view(calls["rle"]())
    for peer, call in calls.items():
        if not _agree(view(call()), wanted):
            raise SystemExit(f"{name}: rle and {peer} disagree")
    return race(calls, rounds)


def beside_fastest(name: str, seconds: dict[str, float]) -> dict[str, Any]:
    fastest = min((peer for peer in seconds if peer != "rle"), key=seconds.__getitem__)
    return {
        "operation": name,
        "rle, ms": seconds["rle"] * 1e3,
        "fastest peer": fastest,
        "peer, ms": seconds[fastest] * 1e3,
        "speed-up": seconds[fastest] / seconds["rle"],
    }


def on_dicts(call: Callable[[Any], Any]) -> Contest:
    """hotcoco has the interface of pycocotools, and dicts are the only objects of both."""
    return {"pycocotools": lambda: call(pycocotools), "hotcoco": lambda: call(hotcoco)}


def objects(rles: Rles) -> list[RLEMask]:
    return [RLEMask.from_dict(rle) for rle in rles]


def _bytes_of(masks: Tensor) -> Any:
    return masks.view(torch.uint8).numpy()


def _encoders(masks: Callable[[], Any]) -> Contest:
    """The peers' ways from uint8 of shape (N, H, W) to dicts."""
    return {
        "pycocotools": lambda: pycocotools.encode(np.asfortranarray(masks().transpose(1, 2, 0))),
        "hotcoco": lambda: hotcoco.encode(masks().transpose(1, 2, 0)),
        "hotcoco, looped": lambda: [hotcoco.encode(mask) for mask in masks()],
        "rlemasklib": lambda: rlemasklib.encode(masks(), batch_first=True),
        "rlemasklib, looped": lambda: [RLEMask.from_array(mask).to_dict() for mask in masks()],
        # Noise is cheaper to transpose as pixels than as runs.
        "rlemasklib, not sparse": lambda: [
            RLEMask.from_array(mask, is_sparse=False).to_dict() for mask in masks()
        ],
    }


def _nms(items: list[Any], scores: Tensor, iou: Callable[[Any, Any], Any]) -> list[int]:
    """No peer has one for Python, so this asks for only the IoUs that are needed."""
    left, kept = scores.argsort(descending=True, stable=True).numpy(), []
    while len(left) > 0:
        best, left = left[0], left[1:]
        kept.append(best)
        if len(left) > 0:
            left = left[iou([items[best]], [items[index] for index in left.tolist()])[0] <= 0.5]
    return kept


def _queries(masks: Tensor, packed: bool) -> dict[str, Contest]:
    """The operations on encoded masks. `packed` spares rle and rlemasklib reading the dicts."""
    rles, others = plain(coco.encode(masks)), plain(coco.encode(masks))
    a, b = (coco.Masks.from_dense(masks) if packed else coco.encode(masks) for _ in range(2))
    ready, other_ready = objects(rles), objects(others)
    scores = torch.rand(len(masks), generator=torch.Generator().manual_seed(0))
    iscrowd = [0] * len(masks)

    def read() -> list[RLEMask]:
        return ready if packed else objects(rles)

    def read_others() -> list[RLEMask]:
        return other_ready if packed else objects(others)

    return {
        # The peers are spared the copy that would make their results row-major, or one array.
        "decode": {
            "rle": lambda: coco.decode(a),
            **on_dicts(lambda peer: peer.decode(rles).transpose(2, 0, 1)),
            "hotcoco, looped": lambda: [hotcoco.decode(rle) for rle in rles],
            "rlemasklib": lambda: rlemasklib.decode(rles).transpose(2, 0, 1),
            "rlemasklib, looped": lambda: [mask.to_array() for mask in read()],
        },
        "iou": {
            "rle": lambda: coco.iou(a, b),
            **on_dicts(lambda peer: peer.iou(rles, others, iscrowd)),
            "rlemasklib": lambda: RLEMask.iou_matrix(read(), read_others()),
        },
        "area": {
            "rle": lambda: coco.area(a),
            # pycocotools overflows on more than 255 masks.
            **on_dicts(lambda peer: _in_parts(peer.area, rles, 255)),
            "rlemasklib": lambda: rlemasklib.area(rles),
            "rlemasklib, looped": lambda: [mask.area() for mask in read()],
        },
        "bbox": {
            "rle": lambda: coco.bbox(a),
            **on_dicts(lambda peer: peer.toBbox(rles)),
            "rlemasklib": lambda: rlemasklib.to_bbox(rles),
            "rlemasklib, looped": lambda: [mask.bbox() for mask in read()],
        },
        "merge": {
            "rle": lambda: coco.merge(a),
            **on_dicts(lambda peer: peer.merge(rles)),
            "rlemasklib": lambda: rlemasklib.union(rles),
            "rlemasklib, objects": lambda: RLEMask.union(read()).to_dict(),
        },
        "nms": {
            "rle": lambda: coco.nms(a, scores, 0.5),
            **on_dicts(lambda peer: _nms(rles, scores, lambda x, y: peer.iou(x, y, [0] * len(y)))),
            "rlemasklib": lambda: _nms(read(), scores, RLEMask.iou_matrix),
        },
    }


def _in_parts(call: Callable[[Rles], Any], rles: Rles, limit: int) -> Any:
    if len(rles) <= limit:
        return call(rles)
    return np.concatenate([call(rles[at : at + limit]) for at in range(0, len(rles), limit)])


def dict_contests(masks: Tensor) -> dict[str, Contest]:
    """Every library reads and writes COCO's dicts."""
    logits = masks.float() - 0.5
    by_columns = masks.mT.contiguous().mT
    return {
        "encode": {"rle": lambda: coco.encode(masks), **_encoders(lambda: _bytes_of(masks))},
        "encode float32 logits": {
            "rle": lambda: coco.encode(logits, threshold=0),
            **_encoders(lambda: (logits.numpy() > 0).view(np.uint8)),
            # One mask at a time stays in the cache.
            "rlemasklib, thresholds looped": lambda: [
                rlemasklib.encode(mask > 0) for mask in logits.numpy()
            ],
        },
        "encode column-major": {
            "rle": lambda: coco.encode(by_columns),
            **_encoders(lambda: _bytes_of(by_columns)),
        },
        **_queries(masks, packed=False),
    }


def object_contests(masks: Tensor) -> dict[str, Contest]:
    """rle starts from `Masks`, and rlemasklib from a list of `RLEMask`."""
    return _queries(masks, packed=True)
