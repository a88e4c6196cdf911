"""Each number of waits that the manual or a docstring states.

A call's waits are torch's and rle's own. Torch reports the first on a GPU, and the emulator counts
the second, so each row is tested in both places.
"""

import contextlib
import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
from modes import deterministic, torch_waits
from producers import OnlyDLPack
from wrappers import quantized

import rle
from rle import coco
from rle.coco import Masks

FIXED = {"capacity": 64, "check": False}
UNCHECKED = {"check": False}


class Row(NamedTuple):
    stated: int
    prepare: Callable  # Takes the inputs, and returns the call. Only that call is counted.
    by_torch: int = 0  # Of the stated waits.
    on_host: int = 0  # What only the emulator counts, as it cannot tell host tensors apart.


class Inputs:
    def __init__(self, device, count=3):
        self.device, self.count = device, count
        self.x = (torch.arange(24, device=device).view(4, 6) // 2 % 3).float()
        self.out = torch.zeros_like(self.x)
        self.pixels = torch.arange(count * 20, device=device).view(count, 4, 5) % 7 < 3

    def on(self, data):
        return torch.tensor(data, device=self.device)

    def runs(self, **options):
        return rle.encode(self.x, **options)

    def sparse(self, **options):
        return rle.encode_sparse(self.x, **options)

    def batch(self, **options):
        return rle.encode_batch(self.x, **options)

    def listed(self, **options):
        return rle.encode_batch([self.x, self.x[0]], **options)

    def padded(self, **options):
        return self.batch(lengths=self.on([6, 0, 3, 2]), **options)

    def jagged(self):
        return torch.nested.nested_tensor_from_jagged(self.x, self.on([0, 1, 4]))

    def masks(self):
        return Masks.from_dense(self.pixels)

    def mixed(self):
        return Masks.cat([self.masks(), Masks.from_dense(self.x)])

    def state(self, scale):
        large = (torch.arange(4000, device=self.device) % 97 == 0) * scale
        return {"a": large.float(), "b": large.half(), "c": large}

    def bundles(self, value):
        return {key: quantized([value, 7], device=self.device) for key in "abc"}


def rebuilt(encoded):
    """The same parts in an object that no encoder has made."""
    return copy.copy(encoded)


def again(read, encoded):
    read(encoded)
    return partial(read, encoded)


def shapes(batch):
    return batch.shapes


def select(batch, **options):
    return partial(batch.select, batch.values != 0, **options)


def backward(g, function, mode=contextlib.nullcontext):
    result = function(g.x.requires_grad_())
    weights = torch.ones_like(result)

    def call():
        with mode():
            result.backward(weights)

    return call


def round_trip(encode):
    return lambda x: rle.decode(encode(x, **FIXED), **UNCHECKED)


def taken(g):
    return lambda x: rle.take(rle.encode(x), g.on([0, 1, 1, 9]), **UNCHECKED)


def patch(new, old, level=0, to=None):
    delta = rle.diff_state_dict(new, old, level=level)
    return partial(rle.patch_state_dict_, old, {key: blob.to(to) for key, blob in delta.items()})


def linked(g):
    """A sender whose trainer has changed, and a receiver that has had its keyframe."""
    trainer = g.state(1)
    sender, receiver = rle.sync.Sender(trainer), rle.sync.Receiver(g.state(1))
    receiver.apply_(next(sender.keyframe()))
    trainer.update(g.state(2))
    return sender, receiver


def send(kind):
    return lambda g: partial(lambda make: next(make()), getattr(linked(g)[0], kind))


def receive(g, method="apply_", to=None):
    sender, receiver = linked(g)
    message = next(sender.step()).to(to)
    if method != "commit":
        return partial(getattr(receiver, method), message)
    receiver.stage(message)
    return receiver.commit


def merge(count):
    return lambda g: Inputs(g.device, count).masks().merge


RUNS = {
    # docs/architecture.md and docs/gpu.md: the one wait.
    "encode": Row(1, lambda g: g.runs),
    "encode, dim": Row(1, lambda g: partial(g.runs, dim=0)),
    "encode_sparse": Row(1, lambda g: partial(g.sparse, threshold=g.on(0.5))),
    "decode": Row(1, lambda g: partial(rle.decode, rebuilt(g.runs()))),
    "decode, sparse": Row(1, lambda g: partial(rle.decode, rebuilt(g.sparse()))),
    "decode, parts": Row(1, lambda g: partial(rle.decode, *g.runs())),
    "add_": Row(1, lambda g: partial(rle.add_, g.out, rebuilt(g.sparse()))),
    "patch_": Row(1, lambda g: partial(rle.patch_, g.out, rebuilt(g.sparse()))),
    "select": Row(1, lambda g: select(rebuilt(g.padded()))),
    "select, capacity": Row(1, lambda g: select(g.padded(), capacity=64)),
    # docs/rules-arrays.md: the host waits if the array does not name its producer's stream.
    "foreign array": Row(1, lambda g: partial(rle.encode, OnlyDLPack(g.x), **FIXED), by_torch=1),
    # docs/waits.md: top-k.
    "topk": Row(0, lambda g: partial(g.sparse, topk=3)),
    "topk, capacity": Row(0, lambda g: partial(g.sparse, topk=3, capacity=5)),
    "topk, dim": Row(1, lambda g: partial(g.sparse, topk=3, dim=0)),
    "topk, dim, fixed": Row(0, lambda g: partial(g.sparse, topk=3, dim=0, **FIXED)),
    # docs/waits.md: batches.
    "batch": Row(1, lambda g: g.batch),
    "batch, list": Row(1, lambda g: g.listed),
    "batch, capacity": Row(1, lambda g: partial(g.batch, capacity=64)),
    "batch, sparse": Row(1, lambda g: partial(rle.encode_sparse_batch, g.x, threshold=g.on(0.5))),
    "batch, lengths": Row(1, lambda g: partial(g.batch, lengths=g.on([6, 0, 3, 2]))),
    "batch, listed lengths": Row(1, lambda g: partial(g.batch, lengths=[6, 0, 3, 2])),
    "batch, jagged": Row(1, lambda g: partial(rle.encode_batch, g.jagged())),
    "decode batch": Row(1, lambda g: partial(rle.decode, rebuilt(g.batch()))),
    "decode batch, capacity": Row(1, lambda g: partial(rle.decode, g.batch(**FIXED))),
    "decode batch, list": Row(1, lambda g: partial(rle.decode, rebuilt(g.listed()))),
    "decode batch, list with capacity": Row(
        2, lambda g: partial(rle.decode, g.listed(**FIXED)), by_torch=1
    ),
    "decode batch, padded": Row(1, lambda g: partial(rle.decode, g.padded(), out=g.out)),
    "decode_padded": Row(2, lambda g: partial(rle.decode_padded, g.x, g.x.int()), by_torch=1),
    "decode_padded, size": Row(1, lambda g: partial(rle.decode_padded, g.x, g.x.int(), 9)),
    "to_padded": Row(1, lambda g: g.padded().to_padded, by_torch=1),
    "to_padded, size": Row(1, lambda g: partial(g.padded().to_padded, size=9), by_torch=1),
    "shapes": Row(1, lambda g: partial(shapes, g.padded()), by_torch=1),
    "shapes again": Row(0, lambda g: again(shapes, g.padded())),
    "shapes again, capacity": Row(1, lambda g: again(shapes, g.padded(**FIXED)), by_torch=1),
    "items again": Row(0, lambda g: again(list, g.padded())),
}

# docs/waits.md: calls that never wait, and CUDA graphs. Also each docstring's `check`.
NEVER = {
    "encode": lambda g: partial(g.runs, **FIXED),
    "encode, dim": lambda g: partial(g.runs, dim=1, **FIXED),
    "encode_sparse": lambda g: partial(g.sparse, **FIXED),
    "threshold, number": lambda g: partial(g.sparse, threshold=0.5, **FIXED),
    "threshold, host": lambda g: partial(g.sparse, threshold=torch.tensor(0.5), **FIXED),
    "threshold, device": lambda g: partial(g.sparse, threshold=g.on(0.5), **FIXED),
    "threshold, dim": lambda g: partial(g.sparse, threshold=g.on(0.5), dim=1, **FIXED),
    "mask": lambda g: partial(g.sparse, mask=g.x, **FIXED),
    "reference": lambda g: partial(g.sparse, reference=g.out, **FIXED),
    "batch": lambda g: partial(g.batch, **FIXED),
    "batch, list": lambda g: partial(g.listed, **FIXED),
    "batch, sparse": lambda g: partial(rle.encode_sparse_batch, g.x, g.x, **FIXED),
    "batch, lengths": lambda g: partial(g.batch, lengths=g.on([6, 0, 3, 2]), **FIXED),
    "batch, jagged": lambda g: partial(rle.encode_sparse_batch, *[g.jagged()] * 2, **FIXED),
    "decode": lambda g: partial(rle.decode, g.runs(**FIXED), **UNCHECKED),
    "decode, dim": lambda g: partial(rle.decode, g.sparse(dim=1), **UNCHECKED),
    "decode, out": lambda g: partial(rle.decode, g.sparse(), out=g.out, **UNCHECKED),
    "decode, parts": lambda g: partial(rle.decode, *g.runs(), g.out, **UNCHECKED),
    "decode, slices": lambda g: partial(rle.decode, *g.runs(dim=1), g.out, dim=1, **UNCHECKED),
    "decode batch": lambda g: partial(rle.decode, g.batch(**FIXED), **UNCHECKED),
    "decode batch, list": lambda g: partial(rle.decode, g.listed(**FIXED), **UNCHECKED),
    "decode batch, padded": lambda g: partial(rle.decode, g.padded(), out=g.out, **UNCHECKED),
    "decode batch, dim": lambda g: partial(
        rle.decode,
        rle.RunsBatch(g.x, g.on([2, 1, 3, 0]), g.on([0, 2, 4]), (2, 3, 6), dim=0),
        **UNCHECKED,
    ),
    "decode_padded": lambda g: partial(rle.decode_padded, g.x, g.x.int(), 9, **UNCHECKED),
    "to_padded": lambda g: partial(g.padded(**FIXED).to_padded, -1, 2, **UNCHECKED),
    "add_": lambda g: partial(rle.add_, g.out, g.sparse(), -0.1, **UNCHECKED),
    "add_, alpha on the device": lambda g: partial(
        rle.add_, g.out, g.sparse(), g.on(-0.1), **UNCHECKED
    ),
    "add_, dim": lambda g: partial(rle.add_, g.out, g.sparse(dim=1), **UNCHECKED),
    "patch_": lambda g: partial(rle.patch_, g.out, g.sparse(**FIXED), **UNCHECKED),
    "patch_, dim": lambda g: partial(rle.patch_, g.out, g.sparse(dim=1), **UNCHECKED),
    "take": lambda g: partial(rle.take, g.runs(dim=1), g.on([0, -1]), **UNCHECKED),
    "run_index": lambda g: partial(g.runs().run_index, **UNCHECKED),
    "positions": lambda g: partial(g.runs().positions, **UNCHECKED),
    "run_index, batch": lambda g: partial(g.batch().run_index, **UNCHECKED),
    "positions, list": lambda g: partial(g.listed().positions, **UNCHECKED),
    "select": lambda g: select(g.padded(**FIXED), **FIXED),
    "reduce": lambda g: partial(rle.reduce, g.x, g.runs(), "mean", **UNCHECKED),
    "reduce, batch": lambda g: partial(rle.reduce, g.x, g.batch(), "amax", **UNCHECKED),
    "reduce, list": lambda g: partial(rle.reduce, [g.x, g.x[0]], g.listed(), "sum", **UNCHECKED),
    "reduce, padded": lambda g: partial(rle.reduce, g.x, g.padded(), "sum", **UNCHECKED),
    "reduce, jagged": lambda g: partial(
        rle.reduce, g.jagged(), rle.encode_batch(g.jagged()), "sum", **UNCHECKED
    ),
    "gradient": lambda g: backward(g, round_trip(rle.encode)),
    "gradient, sparse": lambda g: backward(g, round_trip(rle.encode_sparse)),
    "gradient, dim": lambda g: backward(g, round_trip(partial(rle.encode, dim=1))),
    "gradient, batch": lambda g: backward(g, round_trip(rle.encode_batch)),
    "gradient, topk": lambda g: backward(g, round_trip(partial(rle.encode_sparse, topk=3))),
    "gradient, amax": lambda g: backward(g, lambda x: rle.reduce(x, g.runs(), "amax")),
    "gradient, take": lambda g: backward(g, taken(g)),
    "deterministic gradient": lambda g: backward(g, round_trip(rle.encode), deterministic),
    "deterministic, batch": lambda g: backward(g, round_trip(rle.encode_batch), deterministic),
    "deterministic, take": lambda g: backward(g, taken(g), deterministic),
}

# docs/waits.md: an encoder's own result needs no check.
TRUSTED = {
    "decode": lambda g: partial(rle.decode, g.runs()),
    "decode, capacity": lambda g: partial(rle.decode, g.sparse(capacity=64), out=g.out),
    "decode, dim": lambda g: partial(rle.decode, g.runs(dim=1)),
    "decode, topk": lambda g: partial(rle.decode, g.sparse(topk=3)),
    "decode batch": lambda g: partial(rle.decode, g.batch()),
    "decode batch, list": lambda g: partial(rle.decode, g.listed(capacity=64)),
    "add_": lambda g: partial(rle.add_, g.out, g.sparse(), g.on(0.5)),
    "patch_": lambda g: partial(rle.patch_, g.out, g.sparse(dim=1)),
    "run_index": lambda g: g.runs().run_index,
    "positions": lambda g: g.batch().positions,
    "reduce": lambda g: partial(rle.reduce, g.x, g.runs(), "mean"),
    "reduce, batch": lambda g: partial(rle.reduce, g.x, g.batch(), "mean"),
}

# docs/waits.md.
BLOBS = {
    "compress": Row(1, lambda g: partial(rle.compress, g.state(1)["a"])),
    "compress, level 1": Row(2, lambda g: partial(rle.compress, g.state(1)["a"], level=1)),
    "sampling saved tensors": Row(
        1, lambda g: partial(torch.ops.rle._may_shrink, [*g.state(1).values()], 0.9)
    ),
    "compress runs": Row(2, lambda g: partial(rle.compress, g.runs())),
    "compress runs, level 1": Row(
        3, lambda g: partial(rle.compress, rle.encode(g.state(1)["a"]), level=1)
    ),
    "decompress": Row(2, lambda g: partial(rle.decompress, rle.compress(g.x))),
    "decompress runs": Row(2, lambda g: partial(rle.decompress, rle.compress(g.runs()))),
    "decompress, level 1": Row(
        2, lambda g: partial(rle.decompress, rle.compress(g.state(1)["a"], level=1))
    ),
    "diff": Row(1, lambda g: partial(rle.diff_state_dict, g.state(2), g.state(1))),
    "diff, level 1": Row(
        2, lambda g: partial(rle.diff_state_dict, g.state(2), g.state(1), level=1)
    ),
    "diff, bundles": Row(1, lambda g: partial(rle.diff_state_dict, g.bundles(2), g.bundles(1))),
    "patch": Row(2, lambda g: patch(g.state(2), g.state(1))),
    "patch, level 1": Row(2, lambda g: patch(g.state(2), g.state(1), level=1)),
    "patch from the CPU": Row(1, lambda g: patch(g.state(2), g.state(1), to="cpu"), on_host=1),
    "patch, bundles": Row(3, lambda g: patch(g.bundles(2), g.bundles(1))),
    "step": Row(4, send("step")),
    "keyframe": Row(1, send("keyframe")),
    "apply_": Row(3, receive),
    "stage": Row(3, partial(receive, method="stage")),
    "commit": Row(1, partial(receive, method="commit")),
    "apply_ from the CPU": Row(2, partial(receive, to="cpu"), on_host=1),
}

# docs/waits.md.
BOXES = [[0, 0, 3, 3]] * 3
SHEAR = [[1, 0.5, 0], [0, 1, 0]]
MASKS = {
    "to_dense": Row(0, lambda g: g.masks().to_dense),
    "to_labels": Row(0, lambda g: g.masks().to_labels),
    "to_labels, list": Row(0, lambda g: partial(g.masks().to_labels, [7, 8, 9], 5)),
    "to_labels, host": Row(0, lambda g: partial(g.masks().to_labels, torch.arange(3))),
    "area": Row(0, lambda g: partial(coco.area, g.masks())),
    "bbox": Row(0, lambda g: partial(coco.bbox, g.masks())),
    "bbox, mixed": Row(0, lambda g: partial(coco.bbox, g.mixed())),
    "iou": Row(0, lambda g: partial(coco.iou, g.masks(), g.masks())),
    "iou, list": Row(0, lambda g: partial(coco.iou, g.masks(), g.masks(), [0, 1, 0])),
    "iou, dicts": Row(0, lambda g: partial(coco.iou, g.masks(), g.masks().to_dicts())),
    "intersection": Row(0, lambda g: partial(coco.intersection, g.mixed(), g.mixed(), paired=True)),
    "from_dense": Row(1, lambda g: g.masks),
    "from_dense, threshold": Row(1, lambda g: partial(Masks.from_dense, g.x, 0.5)),
    "from_dense, on the device": Row(
        2, lambda g: partial(Masks.from_dense, g.x, g.on(0.5)), by_torch=1
    ),
    "from_dense, boxes": Row(2, lambda g: partial(Masks.from_dense, g.pixels, boxes=BOXES)),
    "from_dense, boxes on the device": Row(
        2, lambda g: partial(Masks.from_dense, g.pixels, boxes=g.on(BOXES))
    ),
    "upsample": Row(2, lambda g: partial(Masks.from_dense, g.x, 0.5, size=(9, 9))),
    "upsample, boxes": Row(
        2, lambda g: partial(Masks.from_dense, g.x, 0.5, size=(9, 9), boxes=BOXES[:1])
    ),
    "upsample, window": Row(
        2, lambda g: partial(Masks.from_dense, g.x, 0.5, size=(9, 9), window=(0, 0.5, 3, 4))
    ),
    "from_rois": Row(2, lambda g: partial(Masks.from_rois, g.pixels, BOXES, (9, 9))),
    "from_rois, boxes on the device": Row(
        3, lambda g: partial(Masks.from_rois, g.pixels, g.on(BOXES), (9, 9)), by_torch=1
    ),
    "roi_align": Row(0, lambda g: partial(g.masks().roi_align, BOXES, 2, [2, 0, 0])),
    "roi_align, on the device": Row(
        2, lambda g: partial(g.masks().roi_align, g.on(BOXES), 2, g.on([2, 0, 0])), by_torch=2
    ),
    "sample": Row(0, lambda g: partial(g.mixed().sample, g.on([[[0.5, 0.5]]]))),
    "affine": Row(1, lambda g: partial(g.mixed().affine, SHEAR, (9, 9))),
    "affine, on the device": Row(
        2, lambda g: partial(g.masks().affine, g.on(SHEAR), (9, 9)), by_torch=1
    ),
    "merge, groups": Row(1, lambda g: partial(g.masks().merge, groups=[2, 0, 2])),
    "&": Row(1, lambda g: partial(g.masks().__and__, g.masks())),
    "|": Row(1, lambda g: partial(g.masks().__or__, g.masks()[0])),
    "^": Row(1, lambda g: partial(g.mixed().__xor__, g.mixed())),
    "-": Row(1, lambda g: partial(g.masks().__sub__, g.masks())),
    "~": Row(1, lambda g: g.masks().__invert__),
    "crop": Row(1, lambda g: partial(g.masks().crop, 1, 1, 2, 2)),
    "crop, lists": Row(1, lambda g: partial(g.masks().crop, [0, 1, 2], [1, 0, 1], 2, 2)),
    "pad": Row(1, lambda g: partial(g.masks().pad, 1, 1, 1, 1)),
    "pad, mixed": Row(1, lambda g: partial(g.mixed().pad, 1, 1, 1, 1)),
    "hflip": Row(1, lambda g: g.masks().hflip),
    "vflip": Row(1, lambda g: g.mixed().vflip),
    "resize": Row(1, lambda g: partial(g.mixed().resize, (9, 9))),
    "merge 2": Row(1, merge(2)),
    "merge 4": Row(2, merge(4)),
    "merge 16": Row(4, merge(16)),
}

ROWS = RUNS | {f"unchecked {name}": Row(0, call) for name, call in NEVER.items()} | BLOBS | MASKS
ROWS |= {f"trusted {name}": Row(0, call) for name, call in TRUSTED.items()}

# docs/waits.md: a few waits, and no more for more masks.
FEW = {
    "from_labels": lambda g: partial(Masks.from_labels, g.on([[*range(g.count)]] * 2)),
    "equal": lambda g: partial(g.masks().equal, g.masks()),
    "index": lambda g: partial(g.masks().__getitem__, [*range(g.count)]),
    "slice": lambda g: partial(g.masks().__getitem__, slice(1, None)),
    "flags": lambda g: partial(g.masks().__getitem__, g.on([True] * g.count)),
    "nms": lambda g: partial(coco.nms, g.masks(), [0.5] * g.count, 0.5, groups=range(g.count)),
}


def own_waits(device_work, call):
    with device_work() as work:
        call()
    return work.waits


@pytest.mark.gpu_only
@pytest.mark.parametrize("name", ROWS)
def test_torch_waits_for_its_share(device, name):
    assert torch_waits(ROWS[name].prepare(Inputs(device))) == ROWS[name].by_torch


@pytest.mark.parametrize("name", ROWS)
def test_rle_waits_for_the_rest(device_work, name):
    stated, prepare, by_torch, on_host = ROWS[name]
    assert own_waits(device_work, prepare(Inputs("cpu"))) - on_host + by_torch == stated


@pytest.mark.gpu_only
@pytest.mark.parametrize("name", FEW)
def test_torch_waits_no_more_for_more_masks(device, name):
    few, many = (torch_waits(FEW[name](Inputs(device, count))) for count in (3, 70))
    assert few == many <= 4


@pytest.mark.parametrize("name", FEW)
def test_rle_waits_no_more_for_more_masks(device_work, name):
    few, many = (own_waits(device_work, FEW[name](Inputs("cpu", count))) for count in (3, 70))
    assert few == many <= 4


@pytest.mark.gpu_only
def test_an_argument_on_the_host_may_change_once_the_call_returns(device):
    masks, ids = Inputs(device).masks(), torch.tensor([7, 8, 9]).pin_memory()
    wanted = masks.to_labels(ids).cpu()
    with torch.cuda.device(device):
        torch.cuda._sleep(10**7)
    found = masks.to_labels(ids)
    ids.zero_()
    assert found.cpu().equal(wanted)


@pytest.mark.gpu_only
def test_a_cuda_graph_refuses_an_argument_on_the_host():
    masks = Inputs("cuda").masks()
    coco.iou(masks, masks)  # Kernels load on first use, which a capture forbids.
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        coco.iou(masks, masks)
        with pytest.raises(RuntimeError, match="copies an argument from the host"):
            coco.iou(masks, masks, [0, 1, 0])
