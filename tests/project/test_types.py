"""A user's program. `make lint` has mypy check it, and pytest shows that the types tell the truth.

Strict mypy reports an unused `type: ignore`, so each one asserts that the call is rejected.
"""

import array
from typing import Any

import numpy as np
import pytest
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from typing_extensions import assert_type

import rle

X = torch.tensor([[7, 7, 7], [0, 0, 5]])


class DLPackArray:
    def __dlpack__(self, *, stream: int | None = None) -> object:
        return np.arange(3).__dlpack__()


class InterfaceArray:
    def __init__(self) -> None:
        self.memory = np.arange(3)
        self.__array_interface__ = self.memory.__array_interface__


class Wrapper:
    def cuda(self) -> InterfaceArray:
        return InterfaceArray()


def test_each_kind_of_array() -> None:
    found = [
        rle.encode(torch.arange(3)),
        rle.encode(np.arange(3)),
        rle.encode(np.arange(3).__dlpack__()),
        rle.encode(b"\0\1\2"),
        rle.encode(memoryview(bytearray(range(3)))),
        rle.encode(array.array("i", range(3))),
        rle.encode(DLPackArray()),
        rle.encode(InterfaceArray()),
        rle.encode(Wrapper()),
    ]
    assert all(runs.values.tolist() == [0, 1, 2] for runs in assert_type(found, list[rle.Runs]))


def test_the_result_of_decode_follows_its_arguments() -> None:
    runs, batch = rle.encode(X), rle.encode_batch([X, X[0]])
    values, lengths = runs
    out: NDArray[np.int64] = np.empty((2, 3), np.int64)
    assert assert_type(rle.decode(runs), Tensor).equal(X)
    assert assert_type(rle.decode(values, lengths), Tensor).equal(X.flatten())
    assert assert_type(rle.decode(runs, out=out), NDArray[np.int64]) is out
    assert assert_type(rle.decode(values, lengths, out), NDArray[np.int64]) is out
    assert len(assert_type(rle.decode(batch), Tensor | list[Tensor])) == 2
    assert assert_type(batch.to("cpu")[torch.tensor(1)], rle.Runs).shape == (3,)


def test_writes_return_their_destination() -> None:
    dst, sparse = bytearray(2), rle.encode_sparse(b"\0\4", np.ones(2))
    assert assert_type(rle.patch_(dst, sparse), bytearray) is dst
    assert assert_type(rle.add_(dst, sparse, torch.tensor(2)), bytearray) is dst
    assert assert_type(rle.copy_from(torch.empty(1, 2), [[1, 2.5]]), Tensor).sum() == 3.5
    model = torch.nn.Linear(2, 2)
    delta = rle.diff_state_dict(torch.nn.Linear(2, 2).state_dict(), model.state_dict())
    assert assert_type(rle.patch_state_dict_(model, delta), torch.nn.Linear) is model


def test_blobs() -> None:
    found = rle.decompress(rle.compress(rle.encode(X)).numpy().tobytes())
    assert isinstance(assert_type(found, Tensor | rle.Runs | rle.SparseRuns), rle.Runs)
    with rle.compress_saved_tensors() as stats:
        assert assert_type(stats.stored_bytes, int) == 0


def test_lists_give_lists() -> None:
    pair = assert_type(rle.RLE.encode(X, X), tuple[Tensor, Tensor])
    pairs = assert_type(rle.RLE.encode([X], [X]), list[tuple[Tensor, Tensor]])
    assert assert_type(rle.RLE.decode(pair, X.shape), Tensor).equal(X)
    assert assert_type(rle.RLE.decode(pairs, [X.shape]), list[Tensor])[0].equal(X)


def test_masks() -> None:
    masks = rle.coco.Masks.from_dense(np.ones((2, 3, 3)), threshold=0.5)
    from_json: dict[str, Any] = {"size": [3, 3], "counts": [0, 9]}
    assert isinstance(assert_type(masks.to_dicts()[0]["counts"], str), str)
    assert rle.coco.iou(rle.coco.encode(X), rle.coco.encode(X[None]), [True]).item() == 1
    joined = rle.coco.Masks.from_dicts([masks[0], from_json])
    assert len(assert_type(joined[rle.coco.nms(joined, [0.1, 0.9], 0.5)], rle.coco.Masks)) == 1


def register_the_hook(model: DistributedDataParallel) -> None:
    """Only for mypy: the tests of the hook run such calls."""
    state = rle.distributed.SparseGradientState(model, 0.1)
    state.density = assert_type(state.density, float) / 2
    state.warmup_steps = 0.5  # type: ignore[assignment]
    model.register_comm_hook(state, rle.distributed.sparse_gradient_hook)


def test_what_the_types_reject_raises() -> None:
    runs = rle.encode(X)
    with pytest.raises(TypeError):
        rle.encode([7, 7, 0])  # type: ignore[arg-type]
    with pytest.raises(TypeError):
        rle.encode(runs)  # type: ignore[arg-type]
    with pytest.raises(TypeError):
        rle.decode(runs.values)  # type: ignore[call-overload]
    with pytest.raises(TypeError):
        rle.decode(runs, X.clone())  # type: ignore[call-overload]
    with pytest.raises(TypeError):
        rle.patch_(X.clone(), runs)  # type: ignore[arg-type]
    with pytest.raises(TypeError):
        rle.compress(rle.encode_batch(X))  # type: ignore[arg-type]
    with pytest.raises(TypeError):
        rle.decompress("blob")  # type: ignore[arg-type]
