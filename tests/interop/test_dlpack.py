import threading

import numpy as np
import pytest
import torch
from oracle import assert_same_bits
from producers import (
    BOOL,
    CUDA_HOST,
    FLOAT,
    INT,
    IS_COPIED,
    OPAQUE,
    OPENCL,
    PADDED,
    READ_ONLY,
    UINT,
    Capsule,
    OldProducer,
    OnlyDLPack,
    Producer,
)
from samples import DTYPES, run_python, with_runs

import rle

both_kinds = pytest.mark.parametrize("version", [None, (1, 1)], ids=["legacy", "versioned"])


def numbers(count=6):
    return np.arange(count, dtype=np.int32)


@both_kinds
def test_byte_offset_and_null_strides(version):
    export = Capsule(numbers(), (3,), byte_offset=8, version=version)
    tensor = rle.as_tensor(export.capsule, copy=False)
    assert (tensor.tolist(), tensor.dtype) == ([2, 3, 4], torch.int32)
    assert tensor.data_ptr() == export.memory.ctypes.data + 8


@pytest.mark.parametrize(
    ("shape", "options", "wanted"),
    [
        ((2, 3), {}, [[0, 1, 2], [3, 4, 5]]),
        ((3, 2), {"strides": (1, 3)}, [[0, 3], [1, 4], [2, 5]]),
        ((2, 2), {"strides": (0, 5)}, [[0, 5], [0, 5]]),
        ((3,), {"strides": (-2,), "byte_offset": 20}, [5, 3, 1]),
        (None, {"byte_offset": 4}, 1),
        ((2, 0), {"data": None}, [[], []]),
        ((2,), {"dtype": (INT, 32, 3)}, [[0, 1, 2], [3, 4, 5]]),
        ((2,), {"dtype": (INT, 32, 2), "strides": (2,)}, [[0, 1], [4, 5]]),
        (None, {"dtype": (INT, 32, 4)}, [0, 1, 2, 3]),
        ((2,), {"device": (CUDA_HOST, 0)}, [0, 1]),
        ((2,), {"version": (1, 99)}, [0, 1]),
        ((2,), {"has_deleter": False}, [0, 1]),
        ((2,), {"byte_offset": 3}, [256, 512]),
    ],
)
def test_geometry(shape, options, wanted):
    assert rle.as_tensor(Capsule(numbers(), shape, **options).capsule).tolist() == wanted


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_viewed(device, dtype):
    x = with_runs((4, 6), dtype, 2).to(device)[:, 1::2]
    tensor = rle.as_tensor(OnlyDLPack(x), copy=False)
    assert (tensor.data_ptr(), tensor.stride(), tensor.device) == (x.data_ptr(), x.stride(), device)
    assert_same_bits(tensor, x)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "wanted"),
    [
        ((6,), (INT, 4, 1), {}, [1, -1, -8, 7, 3, 2]),
        ((5,), (UINT, 4, 1), {}, [1, 15, 8, 7, 3]),
        ((2, 3), (INT, 4, 1), {}, [[1, -1, -8], [7, 3, 2]]),
        ((3,), (INT, 4, 2), {}, [[1, -1], [-8, 7], [3, 2]]),
        ((2,), (INT, 4, 1), {"strides": (3,)}, [1, 7]),
        ((2,), (INT, 4, 1), {"strides": (-3,), "byte_offset": 2}, [3, -1]),
        (None, (INT, 4, 1), {"byte_offset": 1}, -8),
        ((3,), (INT, 4, 1), {"flags": PADDED}, [1, -8, 3]),
        ((0,), (UINT, 4, 1), {}, []),
    ],
)
def test_4_bit_integers_are_unpacked(shape, dtype, options, wanted):
    memory = np.array([0xF1, 0x78, 0x23], np.uint8)
    tensor = rle.as_tensor(Capsule(memory, shape, dtype, **options).capsule)
    assert tensor.tolist() == wanted
    assert tensor.dtype == (torch.int8 if dtype[0] == INT else torch.uint8)
    assert memory.tolist() == [0xF1, 0x78, 0x23]
    with pytest.raises(ValueError, match="4-bit"):
        rle.as_tensor(Capsule(memory, shape, dtype, **options).capsule, copy=False)


@pytest.mark.parametrize(("flag", "reason"), [(READ_ONLY, "read-only"), (IS_COPIED, "as a copy")])
def test_flags_keep_writes_out(flag, reason):
    memory = numbers(2)
    runs = rle.encode(Capsule(memory, (2,), flags=flag).capsule)
    assert runs.values.tolist() == [0, 1]
    with pytest.raises(ValueError, match=f"^out .*{reason}"):
        rle.decode(runs, out=Capsule(memory, (2,), flags=flag).capsule)
    with pytest.raises(ValueError, match=f"^batch .*{reason}"):
        rle.zero_copy_split(Capsule(memory, (2,), flags=flag).capsule)


@both_kinds
def test_the_deleter_runs_once_after_the_last_view(version):
    export = Capsule(numbers(), (2, 3), version=version)
    first, second = rle.zero_copy_split(export.capsule)
    del first
    assert (export.deletions, second.tolist()) == (0, [3, 4, 5])
    del second
    assert export.deletions == 1


@pytest.mark.parametrize("call", [rle.encode, rle.to_numpy, lambda x: rle.as_tensor(x, copy=True)])
@pytest.mark.parametrize(("shape", "strides"), [((2,), (1,)), ((2,), (-1,)), ((0,), None)])
def test_the_deleter_runs_once_when_no_view_is_kept(call, shape, strides):
    export = Capsule(numbers(), shape, strides=strides, byte_offset=4)
    call(export.capsule)
    assert export.deletions == 1


@pytest.mark.parametrize(
    ("shape", "options", "error", "message"),
    [
        ((2,), {"version": (2, 0), "ndim": -5}, ValueError, "major version 1.* 2.0"),
        ((2,), {"version": (0, 8)}, ValueError, "major version"),
        ((-1,), {}, ValueError, "shape.*negative"),
        ((2**40, 2**40), {}, ValueError, "shape"),
        ((2**62,), {}, ValueError, "shape.*bytes"),
        (None, {"ndim": 2}, ValueError, "shape.*null"),
        ((2,), {"ndim": -1}, ValueError, "ndim"),
        ((2,), {"ndim": 2**30}, ValueError, "ndim"),
        ((2,), {"strides": (2**62,)}, ValueError, "strides"),
        ((2**20,), {"strides": (2**50,)}, ValueError, "strides"),
        ((2,), {"strides": (-(2**60),)}, ValueError, "address space"),
        ((2,), {"byte_offset": 2**64 - 1}, ValueError, "byte_offset"),
        ((2,), {"data": None, "byte_offset": 8}, ValueError, "data.*null"),
        ((2,), {"device": (OPENCL, 0)}, ValueError, "device type 4"),
        ((2,), {"dtype": (INT, 32, 0)}, ValueError, "lanes"),
        ((2,), {"dtype": (OPAQUE, 64, 1)}, TypeError, "code 3 with 64 bits"),
        ((2,), {"dtype": (FLOAT, 128, 1)}, TypeError, "128 bits"),
        ((2,), {"dtype": (BOOL, 1, 1)}, TypeError, "1 bits"),
        ((2,), {"flags": READ_ONLY}, ValueError, "read-only"),
        ((2,), {"strides": (-1,), "byte_offset": 4}, ValueError, "negative strides"),
    ],
)
def test_a_refusal_runs_the_deleter_once(shape, options, error, message):
    export = Capsule(numbers(), shape, **options)
    with pytest.raises(error, match=message) as caught:
        rle.as_tensor(export.capsule, copy=False)
    assert "obj" in str(caught.value)
    assert export.deletions == 1
    with pytest.raises(ValueError, match="already used"):
        rle.as_tensor(export.capsule)
    assert export.deletions == 1


@both_kinds
def test_a_capsule_is_used_once(version):
    export = Capsule(numbers(), (2,), version=version)
    tensor = rle.as_tensor(export.capsule)
    with pytest.raises(ValueError, match=r"^x .*already used"):
        rle.encode(export.capsule)
    assert (tensor.tolist(), export.deletions) == ([0, 1], 0)


def test_other_capsules_are_left_alone():
    export = Capsule(numbers(), (2,), name=b"arrow_array")
    with pytest.raises(TypeError, match="arrow_array"):
        rle.as_tensor(export.capsule)
    assert export.deletions == 0
    export.capsule = [1, 2]
    with pytest.raises(TypeError, match=r"obj.__dlpack__\(\) must return a capsule.*list"):
        rle.as_tensor(Producer(export))


def test_producers_are_asked_for_a_version_that_they_know():
    new, old = (
        Producer(Capsule(numbers(), (2,))),
        OldProducer(Capsule(numbers(), (2,), version=None)),
    )
    assert rle.as_tensor(new).tolist() == rle.as_tensor(old).tolist() == [0, 1]
    assert new.requests == [{"max_version": (1, 1)}]
    assert old.requests == [{"stream": None}]


def test_another_protocol_serves_when_dlpack_refuses():
    swapped = np.array([1, 2], ">i4")
    producer = OnlyDLPack(swapped)
    with pytest.raises(ValueError, match=r"^x cannot be exported through DLPack: .*byte order"):
        rle.encode(producer)
    producer.__array_interface__ = swapped.__array_interface__
    assert rle.encode(producer).values.tolist() == [1, 2]


def test_a_view_may_die_on_another_thread_or_during_an_exception():
    export = Capsule(numbers(), (2,))
    thread = threading.Thread(target=[rle.as_tensor(export.capsule)].clear)
    thread.start()
    thread.join()
    assert export.deletions == 1

    export = Capsule(numbers(), (2,))
    with pytest.raises(ZeroDivisionError):
        print(rle.as_tensor(export.capsule), 1 // 0)
    assert export.deletions == 1


def test_views_may_outlive_the_interpreter():
    script = (
        "import numpy as np, rle; x = np.arange(4);"
        "np.kept = [rle.as_tensor(y) for y in (x, x.__dlpack__(), bytearray(3))]"
    )
    result = run_python("-c", script)
    assert (result.returncode, result.stderr) == (0, "")
