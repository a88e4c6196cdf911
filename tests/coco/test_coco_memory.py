"""Memory and work follow the job, and a lack of memory is reported in one way."""

import pytest
import torch
from coco_oracle import noise
from limits import run_limited

from rle import coco
from rle.coco import Masks

SMALL_JOBS = """
from rle.coco import Masks

side = 65535
thin = [n for point in range(1000) for n in (side * (point % 2), 7 + point % 2)]
retraced = [0, 0, side, 3000] * 50
bars = [[0, 1, side, 1, side, 3, 0, 3]] * 200
full = Masks.from_pairs([f"1 {2 * 10**8}"], (10**8, 2))
large = Masks.from_dense(torch.rand(512, 512) < 0.5)
small = large.crop(0, 0, 0, 0).crop(0, 0, 512, 512)[[0] * 10_000]
with within(64 << 20):
    print(rle.coco.area(Masks.from_coco([[thin], [retraced], bars], (side, side))).tolist())
    print(full.transpose().to_pairs())
    print(small.equal(large))
"""


def test_scratch_follows_the_job():
    assert run_limited(SMALL_JOBS) == [f"[0, 0, {2 * 65535}]", f"['1 {2 * 10**8}']", "False"]


SHORT_OF_MEMORY = """
import numpy as np
from rle import coco
from rle.coco import Masks

dense = (torch.rand(2**5, 2**10) < 0.5).repeat(2**5, 1)
masks, size = Masks.from_dense(dense), dense.shape
dicts, counts, pairs = masks.to_dicts(), masks.to_dicts(False), masks.to_pairs()
labels, floats = dense.long(), dense.double().numpy()
many = Masks.from_dense(torch.ones(2**16, 1, 1))
tiny, scores, boxes = many.to_dicts(), [0.5] * len(many), np.ones((len(many), 4))
rings = [[[0, 0, 9, 0, 9, 9]]] * len(many)
calls = {
    "from_dicts": lambda: Masks.from_dicts(dicts),
    "from_pairs": lambda: Masks.from_pairs(pairs, size),
    "from_coco": lambda: Masks.from_coco(counts, size),
    "from_coco, many": lambda: Masks.from_coco(rings, (9, 9)),
    "from_boxes": lambda: Masks.from_boxes(boxes, (9, 9)),
    "from_labels": lambda: Masks.from_labels(labels),
    "to_dicts": masks.to_dicts,
    "to_dicts, counts": lambda: masks.to_dicts(False),
    "to_dicts, many": many.to_dicts,
    "to_pairs": masks.to_pairs,
    "to_polygons": many.to_polygons,
    "cat": lambda: Masks.cat([masks, masks]),
    "index": lambda: masks[[0, 0]],
    "bbox": lambda: coco.bbox(tiny),
    "iou": lambda: coco.iou(tiny, tiny[:4]),
    "mask.encode": lambda: coco.mask.encode(floats),
    "mask.decode": lambda: coco.mask.decode(dicts * 4),
    "mask.iou": lambda: coco.mask.iou(boxes, boxes[:9], [0] * 9),
}
import gc
ballast = []
for name, call in calls.items():
    # What earlier calls left as garbage, or free in the heap, would be room on top of the limit.
    gc.collect()
    with within(0), contextlib.suppress(MemoryError):
        while True:
            ballast.append(bytes(1 << 15))
    failures = 0
    # Each limit stops the call at another allocation.
    for room in (1 << 19, 3 << 19, 3 << 20, 5 << 20, 8 << 20):
        try:
            with within(room):
                call()
            break
        except torch.OutOfMemoryError as error:
            failures += "DefaultCPUAllocator: can't allocate memory" in str(error)
        except Exception as error:
            print(name, room, repr(error))
    if failures == 0:
        print(name, "took no memory")
"""


def test_conversions_tell_of_a_lack_of_memory():
    assert run_limited(SHORT_OF_MEMORY) == []


# Each of these would take many minutes if its work grew with the product of its sizes.


@pytest.mark.large
def test_many_masks_are_painted(device):
    labels = torch.arange(2**21, device=device).view(1, -1)
    masks, ids = Masks.from_labels(labels)
    assert masks.to_labels(ids).equal(labels)


def test_a_pile_of_masks_is_painted(device):
    count = 2**16
    full = Masks.from_boxes([[0, 0, 512, 512]], (512, 512)).to(device)
    assert full[[0] * count].to_labels().eq(count).all()


def test_a_flat_ring_costs_nothing_for_each_column():
    ring = [0, 0, 4e8, 0, 4e8, 1, 0, 1]
    assert Masks.from_coco([[ring]] * 100, (1, 4 * 10**8)).to_pairs() == ["1 400000000"] * 100


def test_resizing_skips_the_rows_that_it_drops(device):
    side = 2**17
    dense = noise((1, side, 1)).to(device)
    wanted = [side * int(dense[0, :: side // 4].sum())]
    assert coco.area(Masks.from_dense(dense).resize((4, side))).tolist() == wanted
    wanted = [
        side * int((dense[0, side // 8 - 1 :: side // 4] & dense[0, side // 8 :: side // 4]).sum())
    ]
    assert coco.area(Masks.from_dense(dense, 0.75, size=(4, side))).tolist() == wanted


def test_resizing_repeats_full_and_empty_columns_at_once(device):
    dense = torch.tensor([[[1], [0], [1], [0]], [[0], [1], [0], [1]]], device=device)
    masks = Masks.from_dense(dense.repeat(20, 1, 1)).resize((2, 2**24))
    assert coco.area(masks).tolist() == [2**25, 0] * 20


def test_masks_far_apart_or_in_other_groups_are_not_compared():
    apart, _ = Masks.from_labels(torch.arange(2**18).view(512, 512), None)
    scores = torch.rand(len(apart), generator=torch.Generator().manual_seed(0))
    assert len(coco.nms(apart, scores, 0.5)) == len(apart)
    groups = torch.arange(len(apart)) // 2
    assert len(coco.nms(apart[groups * 0], scores, 0.5, groups=groups)) == len(apart) // 2
