"""How much scratch calls take, what they do when memory runs out, and their limits."""

import numpy as np
import pytest
import torch
from limits import run_limited

import rle

ops = torch.ops.rle

SCRATCH = """
def check(name, elements, call):
    result = call()
    parts = result.values() if isinstance(result, dict) else [result]
    room = sum(getattr(part, "nbytes", 0) for part in parts) + elements // 4 + (8 << 20)
    del parts, result
    try:
        with within(room):
            call()
    except RuntimeError as error:
        print(name, error)

size = 2**27
x = ((torch.rand(2**20) < 0.11) * torch.randint(2, 256, (2**20,))).byte().repeat(size // 2**20)
blob = rle.compress(x)
assert blob[19] == 1, "it has codes"
check("compress", size, lambda: rle.compress(x))
check("decompress", size, lambda: rle.decompress(blob))
assert rle.decompress(blob).equal(x)

dense = torch.randn(2**24)
coded = rle.compress(dense, level=1)
assert coded[4] == 2, "it has version 2"
check("decompress level 1", len(dense), lambda: rle.decompress(coded))

old = {"w": torch.zeros_like(x)}
check("diff", size, lambda: rle.diff_state_dict({"w": x}, old))
deltas = [rle.diff_state_dict({"w": x}, old), rle.diff_state_dict(old, {"w": x})]
check("patch", size, lambda: rle.patch_state_dict_(old, deltas.pop(0)) and None)
assert not old["w"].any()

x = torch.randint(0, 3, (2**20,)).byte().repeat(16)
for encode in (rle.encode, rle.encode_sparse):
    check(encode, len(x), lambda: encode(x))
    encoded = encode(x)
    blob = rle.compress(encoded)
    check("compress encoding", len(x), lambda: rle.compress(encoded))
    check("decompress encoding", len(x), lambda: rle.decompress(blob))
    check("decode", len(x), lambda: rle.decode(encoded))
    values, steps = encoded
    narrow = type(encoded)(values, steps.byte(), x.shape)
    check("compress uint8 steps", len(x), lambda: rle.compress(narrow))

matrix = torch.empty(2**8, 2**20, dtype=torch.uint8)
ones = torch.ones(len(matrix), dtype=torch.int32)
check("columns", 0, lambda: rle.decode(matrix[:, 0], ones, matrix[:, 1]) is None)
interleaved = matrix.as_strided((3, 2), (2**26, 3 * 2**25 + 1))
check("interleaved", 0, lambda: rle.decode(ones[:6].byte(), ones[:6], interleaved) is None)
"""


def test_scratch_stays_within_the_promise():
    assert run_limited(SCRATCH) == []


SHORT_OF_MEMORY = """
noise = (torch.rand(64, 64) < 0.5).repeat(4, 2**12, 1)[:, :, :2]
misaligned = torch.frombuffer(bytearray(2**24 + 1), dtype=torch.int32, offset=1)
masks = rle.coco.Masks.from_dense((torch.rand(2**11, 2**11) < 0.5).repeat(1, 2, 1))
calls = {
    "a list that grows in a thread": lambda: torch.ops.rle._coco_encode(noise, None),
    "the copy of a misaligned input": lambda: torch.ops.rle.encode(misaligned),
    "a string": masks.to_dicts,
}
for name, call in calls.items():
    try:
        with within(1 << 20):
            call()
        print(name, "took no memory")
    except torch.OutOfMemoryError:
        call()
"""


def test_every_allocation_tells_of_a_lack_of_memory():
    assert run_limited(SHORT_OF_MEMORY) == []


def one_run(device):
    return torch.ones(1, device=device), torch.tensor([2**58], device=device)


TOO_LARGE = {
    "operator": lambda device: ops.decode(*one_run(device), [2**58]),
    "overload": lambda device: ops.decode.default(*one_run(device), [2**58]),
    "function": lambda device: rle.decode(*one_run(device)),
    "with a gradient": lambda device: rle.decode(
        one_run(device)[0].requires_grad_(), one_run(device)[1]
    ),
    "capacity": lambda device: rle.encode(one_run(device)[0], 2**58),
    "scratch": lambda device: rle.encode(one_run(device)[0].expand(2**60)),
    "compress": lambda device: rle.compress(one_run(device)[0].expand(2**60)),
    "int4": lambda device: rle.unpack_int4(one_run(device)[0].byte().expand(2**58)),
    "crop": lambda device: rle.center_crop(one_run(device)[0], [2**58]),
    "the copy of an array": lambda _: rle.encode(np.broadcast_to(np.ones(2)[::-1], (2**55, 2))),
}


@pytest.mark.parametrize("name", TOO_LARGE)
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)])
def test_out_of_memory(place, name):
    with pytest.raises(torch.OutOfMemoryError) as caught:
        TOO_LARGE[name](place)
    # The batch-size finders of Accelerate and Lightning look for these words.
    (message,) = caught.value.args
    assert (
        "CUDA out of memory." in message or "DefaultCPUAllocator: can't allocate memory" in message
    )
    assert rle.decode(rle.encode(torch.ones(2, device=place))).tolist() == [1, 1]


def test_other_failures_are_not_called_a_lack_of_memory():
    class Broken(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise KeyError("no unbind")

    broken = torch.Tensor._make_wrapper_subclass(Broken, (2, 2))
    with pytest.raises(RuntimeError, match="aten::unbind failed") as caught:
        ops.zero_copy_split(broken)
    assert not isinstance(caught.value, torch.OutOfMemoryError)
    with pytest.raises(ValueError, match=r"more than 2\^63 bytes"):
        ops.decode_sparse(torch.ones(0), torch.ones(0).int(), [2**62])


@pytest.mark.parametrize("items", [2**31, 2**34, 2**62])
def test_too_many_items_are_refused(device, items):
    empty = torch.empty(items, 0, device=device)
    nothing = empty.new_empty(0, dtype=torch.int32)
    offsets = nothing.new_zeros(1, dtype=torch.int64).expand(items + 1)
    for call in (
        lambda: rle.encode_batch(empty),
        lambda: rle.encode_sparse_batch(empty.new_ones(1, 1).expand(items, 1)),
        lambda: rle.decode(rle.RunsBatch(nothing, nothing, offsets, empty.shape)),
        lambda: rle.zero_copy_split(empty),
        lambda: rle.coco.Masks.from_dense(empty[:, :, None]),
    ):
        with pytest.raises(ValueError, match=rf"fewer than 2\^31 items, but has {items}"):
            call()


def test_too_many_dims_are_refused_before_the_elements_are_read():
    with pytest.raises(ValueError, match="at most 65535 dims, but got 65536"):
        rle.compress(torch.ones(()).expand(2**60, *[1] * 65535))
    with pytest.raises(ValueError, match="at most 40 dims that are not contiguous"):
        rle.encode(torch.ones(50).as_strided((2,) * 41, (1,) * 41))


def offsets_of(view):
    """Of each of its bytes."""
    places = view.storage_offset() + np.array(view.stride()) @ np.indices(view.shape).reshape(
        view.dim(), -1
    )
    return (places[:, None] * view.itemsize + np.arange(view.itemsize)).ravel().tolist()


def test_overlap_is_refused_exactly_where_bytes_are_shared():
    rng = np.random.default_rng(0)
    memory = torch.zeros(400, dtype=torch.int64)
    outcomes = dict.fromkeys(("itself", "gaps", None), 0)
    for _ in range(1500):
        dtypes = [(torch.uint8, torch.int16, torch.int64)[i] for i in rng.integers(3, size=2)]
        rank = rng.integers(1, 5)
        shape, strides = rng.integers(1, 5, rank).tolist(), rng.integers(1, 20, rank).tolist()
        dst = memory.view(dtypes[0]).as_strided(shape, strides, rng.integers(30))
        size, stride, start = rng.integers(1, (12, 25, 40)).tolist()
        gaps = memory.view(dtypes[1]).as_strided([size], [stride], start)
        sparse = rle.SparseRuns(torch.zeros(size, dtype=dst.dtype), gaps, shape)

        written = offsets_of(dst)
        if len(set(written)) < len(written):
            outcome, message = "itself", "must not have elements that overlap"
        elif set(written) & set(offsets_of(gaps)):
            outcome, message = "gaps", "must not overlap gaps"
        else:
            outcome = None
        outcomes[outcome] += 1
        if outcome is None:
            rle.patch_(dst, sparse, check=False)
            continue
        with pytest.raises(ValueError, match=message):
            rle.patch_(dst, sparse, check=False)
    assert min(outcomes.values()) > 200
