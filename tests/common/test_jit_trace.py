"""Under torch.jit.trace, every call is right on new inputs or raises an error that says so."""

import io
import warnings

import numpy as np
import pytest
import torch
from oracle import assert_same_bits
from torch.utils._pytree import tree_leaves

import rle
from rle.coco import Masks

# Torch warns wherever Python compares a size, as checks of arguments do.
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")

ops = torch.ops.rle


def sample(seed, rows, columns, device="cpu"):
    """It has zeros, runs and equal rows."""
    rng = np.random.default_rng(seed)
    distinct = rng.integers(0, 3, (rows, columns)) * (rng.random((rows, 1)) < 0.8)
    return torch.tensor(distinct[np.sort(rng.integers(0, rows, rows))], device=device).float()


def whole(encoded):
    return *encoded, encoded.count, rle.decode(encoded)


def whole_batch(batch):
    return batch.values, batch.offsets, batch.count, rle.decode(batch)


def located(runs):
    return runs.starts, runs.ends, runs.boundaries, runs.run_index(), runs.positions()


def lengths_of(x):
    return (x != 0).sum(1)


def ragged(x):
    return rle.encode_batch(x, lengths=lengths_of(x))


def by_rows(x, encode=rle.encode, **options):
    return encode(x, dim=0, **options)


def saved_for_backward(x):
    with rle.compress_saved_tensors(min_bytes=0):
        return (x.repeat(50, 50) * x.new_ones(1).requires_grad_()).relu().detach()


RECORDED = {
    "encode": lambda x: whole(rle.encode(x)),
    "encode, 0-dim": lambda x: whole(rle.encode(x.sum())),
    "encode, float8": lambda x: whole(rle.encode(x.to(torch.float8_e5m2))),
    "encode, capacity": lambda x: whole(rle.encode(x, 99)),
    "encode, cut off": lambda x: rle.decode(rle.encode(x, 3, check=False), check=False),
    "encode, dim": lambda x: whole(rle.encode(x, dim=-1)) + whole(by_rows(x, capacity=20)),
    "sparse": lambda x: whole(rle.encode_sparse(x)),
    "sparse, mask": lambda x: whole(rle.encode_sparse(x, x < 2, capacity=99)),
    "sparse, threshold": lambda x: whole(rle.encode_sparse(x, threshold=x.mean())),
    "sparse, reference": lambda x: whole(rle.encode_sparse(x, reference=x.flip(0))),
    "sparse, topk": lambda x: whole(rle.encode_sparse(x, topk=3, capacity=5)),
    "sparse, dim": lambda x: whole(by_rows(x, rle.encode_sparse, threshold=1)),
    "indices": lambda x: rle.encode_sparse(x, capacity=99).indices,
    "parts": lambda x: whole(rle.Runs(*rle.encode(x), x.shape)),
    "decode, lengths": lambda x: (rle.decode(*rle.encode(x)), rle.decode(x, lengths_of(x), dim=0)),
    "decode, out": lambda x: rle.decode(rle.encode(x), out=torch.empty_like(x)),
    "decode, dim and out": lambda x: rle.decode(by_rows(x), out=torch.empty_like(x)),
    "batch": lambda x: whole_batch(rle.encode_batch(x)),
    "batch, capacity": lambda x: whole_batch(rle.encode_sparse_batch(x, capacity=99)),
    "batch, list": lambda x: whole_batch(rle.encode_batch([x, x[1:, 0]], capacity=199)),
    "batch, parts": lambda x: rle.decode(
        rle.RunsBatch(*tree_leaves(rle.encode_batch(x))[:3], x.shape)
    ),
    "batch, lengths": lambda x: rle.decode(ragged(x), out=torch.empty_like(x)),
    "to_padded": lambda x: ragged(x).to_padded(-1, 7),
    "decode_padded": lambda x: rle.decode_padded(x, (x > 0).int() * 2, 20),
    "decode_sparse": lambda x: rle.decode_sparse(*rle.encode_sparse(x), x.shape),
    "located": lambda x: (located(rle.encode(x, 99)), located(by_rows(x))),
    "located, batch": lambda x: (located(rle.encode_batch(x)), located(rle.encode_batch([x, x]))),
    "reduce": lambda x: rle.reduce(x.cumsum(1), rle.encode(x), "amax"),
    "reduce, batch": lambda x: rle.reduce(x, rle.encode_batch(x), "sum"),
    "reduce, padded": lambda x: rle.reduce(x, ragged(x), "sum"),
    "reduce, list": lambda x: rle.reduce([x, x[0]], rle.encode_batch([x, x[0]]), "sum"),
    "add_": lambda x: rle.add_(x.flip(0), rle.encode_sparse(x), 2),
    "patch_": lambda x: rle.patch_(x.flip(0), by_rows(x, rle.encode_sparse)),
    "narrow": lambda x: whole(rle.narrow(rle.encode(x), -3, 2)),
    "narrow, across": lambda x: whole(rle.narrow(by_rows(x), -2, 2, dim=1)),
    "cat": lambda x: whole(rle.cat([rle.encode(x, 99), rle.encode(x[1:])])),
    "cat, sparse": lambda x: whole(rle.cat([rle.encode_sparse(x), rle.encode_sparse(x - 1)])),
    "cat, across": lambda x: whole(rle.cat([by_rows(x), by_rows(x.flip(0)), by_rows(-x)], dim=1)),
    "take": lambda x: rle.take(by_rows(x), -x.long()),
    "apply": lambda x: whole(rle.apply(torch.add, rle.encode(x), rle.encode(x.flip(1)))),
    "RLE": lambda x: rle.RLE.decode(rle.RLE.encode(x, x > 0), x.shape),
    "compress": lambda x: (rle.compress(x), rle.compress(rle.encode(x, 99), level=1)),
    "compress, dim": lambda x: rle.compress(by_rows(x)),
    "compress_saved_tensors": saved_for_backward,
    "zero_copy_split": lambda x: rle.zero_copy_split(torch.stack([x, -x])),
    "zero_copy_split, sizes": lambda x: rle.zero_copy_split(x, sizes=[1, x.shape[0] - 1]),
    "center_crop": lambda x: rle.center_crop(x, (2, 3)),
    "as_tensor": lambda x: rle.as_tensor(x, copy=True),
    "copy_from": lambda x: rle.copy_from(torch.empty_like(x), x),
    "ops": lambda x: (ops.encode(x), ops.encode_sparse(x), ops.encode_sparse_slices(x, 0)),
    "ops, slices": lambda x: ops.decode_slices(*ops.encode_slices(x, 1), 1),
}

MASKS = Masks.from_dense(torch.eye(3).expand(2, 3, 3))
STATE = {"w": torch.zeros(3)}
DELTA = rle.diff_state_dict({"w": torch.ones(3)}, STATE)
SENDER = rle.sync.Sender({"w": torch.ones(3)})
MESSAGE = next(SENDER.keyframe())
RECEIVER = rle.sync.Receiver(STATE)

REFUSED = {
    "a size as capacity": lambda x: rle.encode(x, x.numel()),
    "a size as topk": lambda x: rle.encode_sparse(x, topk=x.numel() // 2),
    "a tensor as alpha": lambda x: rle.add_(x.clone(), rle.encode_sparse(x), x.sum()),
    "an array as out": lambda x: rle.decode(rle.encode(x), out=np.empty((4, 3), np.float32)),
    "select": lambda x: (runs := rle.encode(x)).select(runs.values > 0),
    "item": lambda x: rle.encode_batch(x)[0],
    "shapes": lambda x: rle.decode(ragged(x)),
    "to_padded without a size": lambda x: ragged(x).to_padded(),
    "decode_padded without a size": lambda x: rle.decode_padded(x, x.int()),
    "to_sparse_coo": lambda x: rle.encode_sparse(x).to_sparse_coo(),
    "from_sparse_coo": lambda x: rle.SparseRuns.from_sparse_coo(x.to_sparse()),
    "to_arrow": lambda x: rle.encode(x).to_arrow(),
    "decompress": lambda x: rle.decompress(rle.compress(x)),
    "diff_state_dict": lambda x: rle.diff_state_dict({"w": x}, {"w": -x}),
    "patch_state_dict_": lambda x: rle.patch_state_dict_(STATE, DELTA),
    "Sender": lambda x: rle.sync.Sender({"w": x}),
    "step": lambda x: next(SENDER.step()),
    "keyframe": lambda x: next(SENDER.keyframe()),
    "apply_": lambda x: RECEIVER.apply_(MESSAGE),
    "describe": lambda x: rle.sync.describe(MESSAGE),
    "center_crop, padding": lambda x: rle.center_crop(x, (9, 9)),
    "to_numpy": rle.to_numpy,
    "copy_from, list": lambda x: rle.copy_from(torch.empty(1), [x.sum()]),
    "pack_int4": lambda x: rle.pack_int4(x[:, :2].to(torch.int8)),
    "unpack_int4": lambda x: rle.unpack_int4(x.byte()),
    "coco.encode": lambda x: rle.coco.encode(x > 0),
    "from_dense": lambda x: Masks.from_dense(x, 0.5, size=(8, 8)),
    "from_labels": lambda x: Masks.from_labels(x.long()),
    "from_boxes": lambda x: Masks.from_boxes(x.t(), (8, 8)),
    "indexed masks": lambda x: MASKS[x[0].long() % 2],
    "nms": lambda x: rle.coco.nms(MASKS, x[0, :2], 0.5),
    "iou": lambda x: rle.coco.iou(MASKS, MASKS, x[0, :2]),
    "ops.decode": lambda x: ops.decode(*rle.encode(x), x.shape),
    "ops.decode_sparse": lambda x: ops.decode_sparse(*ops.encode_sparse(x), x.shape),
}


@pytest.mark.parametrize("name", RECORDED)
def test_a_trace_is_right_on_other_values_and_sizes(device, name):
    def call(x):
        return tuple(tree_leaves(RECORDED[name](x)))

    traced = torch.jit.trace(call, sample(0, 4, 3, device), check_trace=False)
    for seed, shape in enumerate([(4, 3), (7, 5), (3, 9)], 1):
        x = sample(seed, *shape, device)
        for found, wanted in zip(traced(x), call(x), strict=True):
            assert_same_bits(found, wanted)


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_trace_would_freeze_is_refused(name):
    with pytest.raises(RuntimeError, match=r"^torch\.jit\.trace cannot record"):
        torch.jit.trace(REFUSED[name], sample(0, 4, 3))
    assert not STATE["w"].any()


def test_the_operators_take_constant_sizes():
    def call(x):
        top = ops.decode_sparse(*ops.encode_topk(x, 5), [4, 3])
        rows = ops.decode_slices(*ops.encode_slices(x, 0), 0, 4)
        return top, rows, ops.decode(*ops.encode(x), [12])

    traced, x = torch.jit.trace(call, sample(0, 4, 3)), sample(1, 4, 3)
    for found, wanted in zip(traced(x), call(x), strict=True):
        assert_same_bits(found, wanted)


def test_a_round_trip_warns_of_nothing_and_is_saved_with_its_gradient():
    with warnings.catch_warnings():
        warnings.simplefilter("error", torch.jit.TracerWarning)
        traced = torch.jit.trace(
            lambda x: rle.decode(rle.encode(x)), torch.ones(2).requires_grad_()
        )
    torch.jit.save(traced, saved := io.BytesIO())
    x = torch.tensor([5.0, 5.0, 7.0], requires_grad=True)
    y = torch.jit.load(io.BytesIO(saved.getvalue()))(x)
    y.backward(torch.tensor([1.0, 3.0, 8.0]))
    assert (y.tolist(), x.grad.tolist()) == ([5, 5, 7], [2, 2, 8])


def test_a_trace_still_checks_its_encodings():
    def starts(lengths):
        return rle.Runs(lengths, lengths, (3,)).starts

    traced = torch.jit.trace(starts, torch.tensor([1, 2]))
    with pytest.raises(RuntimeError, match="lengths"):
        traced(torch.tensor([4, -1]))


def test_a_traced_crop_raises_where_it_would_have_to_pad():
    traced = torch.jit.trace(lambda x: rle.center_crop(x, [3]), torch.ones(3))
    with pytest.raises(RuntimeError, match="exceeds dimension size"):
        traced(torch.ones(2))
