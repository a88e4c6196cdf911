"""Masks as a container: indices, lists of them, pytrees and DataLoaders."""

import sys
import threading

import numpy as np
import pytest
import torch
from coco_oracle import assorted, dicts_of, noise
from torch.utils import _pytree as pytree
from torch.utils.data import default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from rle import _native, coco

DENSE = assorted(9, 7)[3:7]
RLES = dicts_of(DENSE)
OTHER = {"size": [2, 3], "counts": "33"}
each_kind = pytest.mark.parametrize("rles", [RLES, [*RLES[:3], OTHER]], ids=["one size", "mixed"])


@each_kind
def test_uint8_holds_flags_in_a_tensor_and_indices_in_an_array(device, rles):
    packed = coco.Masks.from_dicts(rles, device)
    keep = np.array([1, 0, 0, 3], np.uint8)
    assert packed[torch.tensor(keep, device=device)].to_dicts() == [rles[0], rles[3]]
    assert packed[keep].to_dicts() == [rles[1], rles[0], rles[0], rles[3]]
    with pytest.raises(IndexError, match="2 flags, but there are 4 masks"):
        packed[torch.tensor(keep[:2], device=device)]


@each_kind
def test_the_result_of_where_is_an_index(device, rles):
    packed, wanted = coco.Masks.from_dicts(rles, device), np.array([False, True, False, True])
    for index in (np.where(wanted), torch.where(torch.tensor(wanted, device=device))):
        assert packed[index].to_dicts() == rles[1::2]
    with pytest.raises(TypeError, match="index must be"):
        packed[torch.where(torch.eye(2) > 0)]


@each_kind
def test_empty_indices(device, rles):
    packed = coco.Masks.from_dicts(rles, device)
    tensors = [torch.tensor([], dtype=dtype, device=device) for dtype in (None, torch.int64)]
    for index in (*tensors, np.array([]), np.array([], bool), range(0)):
        none = packed[index]
        assert (len(none), none.to_dicts(), none[index].sizes, none[:].sizes) == (0, [], [], [])


@each_kind
def test_every_slice(device, rles):
    packed = coco.Masks.from_dicts(rles, device)
    bounds = [None, -9, -1, 0, 1, 4]
    for index in (slice(a, b, step) for a in bounds for b in bounds for step in (None, 2, -1)):
        assert packed[index].to_dicts() == rles[index]
    edges = packed[1]._edges
    assert edges.untyped_storage().nbytes() == edges.nbytes


def test_huge_unsigned_indices_do_not_wrap():
    with pytest.raises(IndexError, match=f"index {2**64 - 1} is out of range"):
        coco.Masks.from_dicts(RLES)[np.array([2**64 - 1], np.uint64)]


def test_lists_of_masks(device):
    packed = coco.Masks.from_dicts(RLES, device)
    for parts in (list(packed), (packed[:0], packed[:3], packed[3]), [RLES[0], packed[1:]]):
        joined = coco.Masks.from_dicts(parts)
        assert (joined.to_dicts(), joined.device) == (RLES, device)
        assert torch.equal(coco.decode(parts).cpu(), DENSE)
        assert torch.equal(coco.iou(RLES, parts), coco.iou(packed, packed))
        assert coco.merge(parts) == coco.merge(packed)
    mixed = [packed, OTHER, coco.Masks.from_dicts([], device)]
    assert coco.Masks.from_dicts(mixed).to_dicts() == [*RLES, OTHER]
    assert coco.decode([packed[:0], packed[:0]]).shape == (0, 9, 7)


def test_bad_lists_of_masks():
    packed = coco.Masks.from_dicts(RLES)
    with pytest.raises(ValueError, match="one device, cpu, but item 1 is on meta"):
        coco.area([packed, packed.to("meta")])
    with pytest.raises(TypeError, match=r"m\[1\]: expected an RLE dict, but got NoneType"):
        coco.area([packed, None])


@pytest.mark.parametrize("rles", [RLES, [*RLES, OTHER], []], ids=len)
def test_pytrees(rles):
    packed = coco.Masks.from_dicts(rles)
    leaves, spec = pytree.tree_flatten({"masks": packed})
    spec = pytree.treespec_loads(pytree.treespec_dumps(spec))
    again = pytree.tree_unflatten([leaf.clone() for leaf in leaves], spec)["masks"]
    assert (again.to_dicts(), repr(again)) == (rles, repr(packed))
    assert pytree.tree_map(lambda leaf: leaf.to("meta"), packed).device.type == "meta"
    counts = pytree.tree_map(torch.numel, packed)
    assert pytree.tree_leaves(counts) == [leaf.numel() for leaf in leaves]
    assert repr(counts) == "Masks(...)"


SPOILERS = {
    "flip": lambda leaf: leaf.flip(-1),
    "flipped edges": lambda leaf: leaf.flip(0) if leaf.dtype == torch.int32 else leaf,
    "edges past the end": lambda leaf: leaf + 1000 if leaf.dtype == torch.int32 else leaf,
    "in place": lambda leaf: leaf.neg_() if leaf.dtype == torch.int32 else leaf,
    "odd offsets": lambda leaf: (
        leaf.index_fill(0, leaf[:1] + 1, 1) if leaf.dtype == torch.int64 else leaf
    ),
    "zeros": torch.zeros_like,
    "float": torch.Tensor.float,
    "stacked": lambda leaf: leaf[None],
    "cut": lambda leaf: leaf[:3],
    "emptied": lambda leaf: leaf[:0],
}


@pytest.mark.parametrize("rles", [RLES, [*RLES, OTHER]], ids=len)
@pytest.mark.parametrize("name", SPOILERS)
def test_invalid_leaves_are_refused(device, rles, name):
    packed = coco.Masks.from_dicts(rles, device)
    assert pytree.tree_map(torch.clone, packed) == packed
    with pytest.raises(ValueError, match="Masks cannot be rebuilt from these leaves"):
        pytree.tree_map(SPOILERS[name], packed)


def test_a_smaller_size_is_refused():
    packed = coco.Masks.from_dense(torch.ones(1, 4, 5))
    with pytest.raises(ValueError, match="within each mask's pixels"):
        pytree.tree_map(lambda leaf: leaf[:, 1:] if leaf.dim() == 3 else leaf, packed)


def test_members_that_tensors_have(device):
    dense = noise((3, 4, 5)).to(device)
    packed = coco.Masks.from_dense(dense)
    assert (packed.shape, packed[:0].shape) == (dense.shape, (0, 4, 5))
    assert torch.equal(packed.area(), dense.sum((1, 2)))
    assert (packed.cpu().device.type, packed.cpu()) == ("cpu", packed)
    mixed = coco.Masks.from_dicts([*RLES, OTHER])
    assert not hasattr(mixed, "shape")
    with pytest.raises(ValueError, match="sizes and no shape"):
        _ = mixed.shape


@pytest.mark.gpu_only
def test_cuda():
    packed = coco.Masks.from_dicts(RLES)
    assert (packed.cuda().device.type, packed.cuda(0, True).cpu()) == ("cuda", packed)


def test_boxes_as_corners(device):
    corners = torch.tensor([[1, 0, 4, 3], [0, 0, 0, 0], [4, 2, 5, 4]], device=device).double()
    packed = coco.Masks.from_boxes(corners, (4, 5), format="xyxy")
    assert packed.area().tolist() == [9, 0, 2]
    assert packed.bbox().tolist() == [[1, 0, 3, 3], [0, 0, 0, 0], [4, 2, 1, 2]]
    assert torch.equal(packed.bbox("xyxy"), corners)
    for encoded in packed, packed.to_dicts():
        assert coco.bbox(encoded, format="xyxy").tolist() == corners.tolist()
        with pytest.raises(ValueError, match="format must be 'xywh' or 'xyxy', but got 'cxcywh'"):
            coco.bbox(encoded, format="cxcywh")
    with pytest.raises(ValueError, match=r"but box 0 is \[3.0, 0.0, 2.0, 1.0\]"):
        coco.Masks.from_boxes([[3, 0, 2, 1]], (4, 5), format="xyxy")


def test_collation_keeps_the_samples_apart():
    packed = coco.Masks.from_dicts([*RLES, OTHER])
    single = default_collate([{"masks": one} for one in packed])["masks"]
    assert single.to_dicts() == [*RLES, OTHER]
    several = default_collate([packed[:2], packed[:0], packed[4]])
    assert [sample.to_dicts() for sample in several] == [RLES[:2], [], [OTHER]]
    with pytest.raises(TypeError, match="item 1 must be a Masks as item 0 is, but got dict"):
        default_collate([packed, OTHER])


def test_data_loader_finds_pin_memory(monkeypatch):
    pinned = []
    # Pinning needs a GPU, so a copy stands in for it.
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: pinned.append(t) or t.clone())
    packed = coco.Masks.from_dicts(RLES)
    assert pin_memory([packed])[0].to("cpu", non_blocking=True).to_dicts() == RLES
    assert sum(tensor.nbytes for tensor in pinned) == packed.nbytes


def test_other_threads_run_while_strings_are_written():
    packed = coco.Masks.from_dense(noise((4, 500, 500)))
    arrays = *packed._on_host(), packed._sizes()  # Torch's own calls would let go of the GIL too.
    gate, ran = threading.Lock(), []
    gate.acquire()
    thread = threading.Thread(target=lambda: ran.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now a thread runs only if another one lets go.
    try:
        thread.start()
        gate.release()
        ran_meanwhile = any(_native.write_coco_dicts(*arrays) and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert ran_meanwhile
