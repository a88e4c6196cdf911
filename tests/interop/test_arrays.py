"""NumPy, the array interface and the buffer protocol, as arguments of every call."""

import array
import ctypes
import mmap
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_same_bits, bits
from producers import MISSING, CudaInterface, CudaWrapper, Interface, OnlyDLPack
from samples import DTYPES, FLOAT8S, with_runs

import rle

NUMPY_DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]
PROTOCOLS = {
    "numpy": lambda x: x,
    "dlpack": OnlyDLPack,
    "capsule": lambda x: x.__dlpack__(max_version=(1, 0)),
    "interface": Interface,
    "buffer": memoryview,
    "wrapper": lambda x: CudaWrapper(x, lambda: Interface(x)),
}
every_protocol = pytest.mark.parametrize("expose", PROTOCOLS.values(), ids=list(PROTOCOLS))


def read_only(x):
    view = x.view()
    view.flags.writeable = False
    return view


def packed_field():
    records = np.zeros(3, [("tag", "u1"), ("value", "<f4")])
    records["value"] = [1.5, -2, 3]
    return records["value"]


@every_protocol
@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_views_share_memory(expose, dtype):
    x = np.arange(24).astype(dtype).reshape(4, 6)[1:, ::2]
    tensor = rle.as_tensor(expose(x), copy=False)
    assert (tensor.data_ptr(), tensor.stride()) == (x.ctypes.data, (6, 2))
    assert_same_bits(tensor, torch.from_numpy(x))
    assert rle.as_tensor(expose(x)).data_ptr() == x.ctypes.data
    assert rle.as_tensor(expose(x), copy=True).data_ptr() != x.ctypes.data


@every_protocol
def test_every_call_takes_arrays(expose):
    x = np.array([[0, 5, 5], [0, 0, 2]], np.int16)
    runs, sparse = rle.encode(expose(x)), rle.encode_sparse(expose(x))
    assert (runs.values.tolist(), sparse.gaps.tolist()) == ([0, 5, 0, 2], [1, 0, 2])
    assert rle.encode_sparse(expose(x), expose(x == 5)).values.tolist() == [5, 5]
    assert rle.encode_sparse(expose(x), reference=expose(x % 5)).values.tolist() == [5, 5]
    assert rle.encode_batch(expose(x)).offsets.tolist() == [0, 2, 4]
    assert rle.encode_sparse_batch([expose(x), expose(x[1])]).offsets.tolist() == [0, 3, 4]
    assert rle.decode(expose(x[0]), expose(x[1])).tolist() == [5, 5]

    out = np.ones((2, 6), np.int16)
    destination = expose(out[:, ::2])
    assert rle.decode(runs, out=destination) is destination
    rle.add_(expose(out[:, ::2]), sparse)
    rle.patch_(expose(out[:, 1::2]), sparse)
    assert out.tolist() == [[0, 1, 10, 5, 10, 5], [0, 1, 0, 1, 4, 2]]


@every_protocol
def test_read_only_memory_needs_a_promise(expose):
    x = read_only(np.arange(4))
    rle.as_tensor(expose(x)).zero_()
    rle.to_numpy(expose(x)).fill(0)
    assert x.tolist() == [0, 1, 2, 3]
    assert rle.as_tensor(expose(x), readonly=True).data_ptr() == x.ctypes.data
    assert rle.as_tensor(expose(x), copy=False, readonly=True).data_ptr() == x.ctypes.data
    with pytest.raises(ValueError, match=r"^obj .*read-only.*readonly=True"):
        rle.as_tensor(expose(x), copy=False)


def test_a_read_only_memory_map_is_encoded_in_place_and_never_written(tmp_path, monkeypatch):
    path = tmp_path / "labels"
    np.repeat(np.int32([3, 4]), 500).tofile(path)
    mapped = np.memmap(path, np.int32, "r")
    addresses, encode = [], rle._runs._encode.call_op

    def spy(op, x, **options):
        addresses.append(x.data_ptr())
        return encode(op, x, **options)

    monkeypatch.setattr(rle._runs._encode, "call_op", spy)
    runs = rle.encode(mapped)
    assert (runs.lengths.tolist(), addresses) == ([500, 500], [mapped.ctypes.data])

    with pytest.raises(ValueError, match=r"^out cannot be written in place.*read-only$"):
        rle.decode(runs, out=mapped)
    for write in (rle.patch_, rle.add_):
        with pytest.raises(ValueError, match=r"^dst .*read-only"):
            write(mapped, rle.SparseRuns(runs.values, runs.values, (1000,)))
    with pytest.raises(ValueError, match=r"^dst .*read-only"):
        rle.copy_from(mapped, torch.zeros(1000))


@pytest.mark.parametrize(
    ("x", "wanted", "reason"),
    [
        (np.arange(12.0).reshape(3, 4)[:, ::-1][:1], [[3, 2, 1, 0]], "negative strides"),
        (np.array([1, -2, 300], ">i4"), [1, -2, 300], "byte order"),
        (np.array([1 + 2j, -3j], ">c8"), [1 + 2j, -3j], "byte order"),
        (packed_field(), [1.5, -2, 3], "strides.*no multiple of the element size"),
        (np.ndarray(2, "<u2", bytearray(b"\0\1\0\2\0"), 1), [1, 2], "address.*no multiple"),
        (np.array([-8, 7, -1], ml_dtypes.int4), [-8, 7, -1], "4-bit"),
        (np.array([15, 8], ml_dtypes.uint4), [15, 8], "4-bit"),
        (np.float32(2.5), 2.5, "read-only"),
        (b"\1\2", [1, 2], "read-only"),
    ],
)
def test_what_cannot_be_viewed_is_copied_or_refused(x, wanted, reason):
    for tensor in (rle.as_tensor(x), rle.as_tensor(x, copy=True), rle.decode(rle.encode(x))):
        assert tensor.tolist() == wanted
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
    with pytest.raises(ValueError, match=f"^obj .*{reason}"):
        rle.as_tensor(x, copy=False)
    with pytest.raises(ValueError, match=f"^batch .*{reason}"):
        rle.zero_copy_split(x)
    with pytest.raises(ValueError, match=f"^out .*{reason}"):
        rle.decode(rle.encode(x), out=x)


@given(
    dtype=st.sampled_from(NUMPY_DTYPES),
    order=st.sampled_from("<>"),
    dims=st.lists(st.tuples(st.integers(0, 3), st.integers(-20, 20)), max_size=4),
    unit=st.sampled_from([1, 2, 16]),
    shift=st.sampled_from([0, 0, 1, 4]),
)
@pytest.mark.parametrize("expose", [Interface, memoryview])
def test_any_layout_has_the_bits_that_numpy_reads(expose, dtype, order, dims, unit, shift):
    memory = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, 8192, np.uint8)
    shape, strides = [size for size, _ in dims], [stride * unit for _, stride in dims]
    x = np.ndarray(shape, order + dtype, memory, 4096 + shift, strides)
    before = memory.copy()
    wanted = torch.from_numpy(x.astype(dtype, order="C"))
    assert_same_bits(rle.as_tensor(expose(x)), wanted)
    assert np.array_equal(memory, before)


def test_strides_that_nothing_steps_along_do_not_matter():
    x = np.arange(4, dtype=np.int32)
    for stride in (-8, 3):
        exporter = Interface(x, shape=(1, 2), strides=(stride, 8))
        assert rle.as_tensor(exporter, copy=False).tolist() == [[0, 2]]
    assert rle.as_tensor(Interface(x.view("u1"), typestr=">u1"), copy=False).shape == (16,)
    assert rle.as_tensor(b"", copy=False).shape == (0,)


@pytest.mark.parametrize(
    ("x", "dtype", "wanted"),
    [
        (memoryview(bytearray(np.int32([1, -2]).tobytes())).cast("i"), torch.int32, [1, -2]),
        (memoryview(bytearray(b"abcd")).cast("c", (2, 2)), torch.uint8, [[97, 98], [99, 100]]),
        (memoryview(bytearray(b"abcd"))[::-2], torch.uint8, [100, 98]),
        (array.array("d", [0.5]), torch.float64, [0.5]),
        (array.array("L", [7]), torch.uint64, [7]),
        ((ctypes.c_int16 * 2 * 2)((1, 2), (3, 4)), torch.int16, [[1, 2], [3, 4]]),
        ((ctypes.c_int32.__ctype_be__ * 2)(1, 2), torch.int32, [1, 2]),
        (ctypes.c_float(1.5), torch.float32, 1.5),
    ],
)
def test_buffers_keep_their_dtype(x, dtype, wanted):
    tensor = rle.as_tensor(x)
    assert (tensor.dtype, tensor.tolist()) == (dtype, wanted)


def test_a_buffer_cannot_move_under_its_view():
    memory, mapped = bytearray(b"ab"), mmap.mmap(-1, 16)
    with memoryview(memory) as view:
        tensors = [rle.as_tensor(view), rle.as_tensor(mapped)]
    for move in (memory.clear, mapped.close):
        with pytest.raises(BufferError):
            move()
    tensors.clear()
    memory.clear()
    mapped.close()
    with pytest.raises(ValueError, match=r"^the buffer of x is not available: .*closed"):
        rle.encode(mapped)


def test_an_interface_may_point_into_a_buffer():
    x = np.arange(6, dtype=np.int32)
    exporter = Interface(x[:2], data=x.data, offset=20, strides=(-8,))
    assert rle.as_tensor(exporter).tolist() == [5, 3]
    with pytest.raises(ValueError, match="read-only"):
        rle.as_tensor(Interface(x, data=x.tobytes()), copy=False)

    class Samples(bytearray):
        __array_interface__ = property(lambda _: {"shape": (2,), "typestr": "<u2", "version": 3})

    assert rle.as_tensor(Samples(b"\1\0\0\1"), copy=False).tolist() == [1, 256]


BAD_FIELDS = [
    ({"shape": MISSING}, ValueError, "'shape'"),
    ({"typestr": MISSING}, ValueError, "'typestr'"),
    ({"data": MISSING}, ValueError, "'data'"),
    ({"version": MISSING}, ValueError, "'version'"),
    ({"version": "3"}, TypeError, "the version"),
    ({"shape": (2, -3)}, ValueError, "the shape.*negative"),
    ({"shape": (2**40, 2**40)}, ValueError, "the shape"),
    ({"shape": (0, 2**61)}, ValueError, "the shape"),
    ({"shape": (2**64,)}, ValueError, "the shape"),
    ({"shape": (1,) * 65}, ValueError, "the shape.*64 dims"),
    ({"shape": (2.0,)}, TypeError, "the shape"),
    ({"shape": 6}, TypeError, "the shape"),
    ({"strides": (4, 4)}, ValueError, "the strides"),
    ({"strides": ()}, ValueError, "the strides"),
    ({"strides": (2**62,)}, ValueError, "the strides"),
    ({"strides": (-(2**63),), "shape": (2,)}, ValueError, "the strides"),
    ({"typestr": "<U1"}, TypeError, "the typestr.*'<U1'"),
    ({"typestr": "<i3"}, TypeError, "the typestr"),
    ({"typestr": "<i4x"}, TypeError, "the typestr"),
    ({"typestr": ""}, TypeError, "the typestr"),
    ({"typestr": 4}, TypeError, "the typestr"),
    ({"data": (0, False)}, ValueError, "the data.*null"),
    ({"data": (-8, False)}, ValueError, "the data"),
    ({"data": (2**64 - 8, False)}, ValueError, "the data.*address space"),
    ({"data": (8,)}, TypeError, "the data"),
    ({"data": None}, TypeError, "the data"),
    ({"mask": np.ones(6, bool)}, ValueError, "the mask"),
]


@pytest.mark.parametrize("kind", [Interface, CudaInterface])
@pytest.mark.parametrize(("changes", "error", "message"), BAD_FIELDS)
def test_a_bad_field_is_named(kind, changes, error, message):
    with pytest.raises(error, match=message) as caught:
        rle.encode_sparse(torch.ones(6), kind(np.arange(6, dtype=np.int32), **changes))
    assert f"mask.{kind.attribute}" in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": (7,)}, "the shape.*24 bytes"),
        ({"strides": (8,)}, "the shape.*strides"),
        ({"strides": (-4,), "offset": 16}, "the shape.*strides"),
        ({"offset": 1}, "the shape.*offset 1"),
        ({"offset": -1}, "the offset"),
        ({"offset": 25, "shape": (0,)}, "the offset"),
        ({"data": memoryview(bytes(48))[::2]}, "the data.*contiguous"),
    ],
)
def test_an_interface_may_not_outrun_its_buffer(changes, message):
    with pytest.raises(ValueError, match=message):
        rle.as_tensor(Interface(np.zeros(6, np.int32), **{"data": bytes(24), **changes}))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1, 2], "list"),
        (None, "NoneType"),
        (np.ndarray, "the class ndarray"),
        (np.array(["a"]), "<U1"),
        (np.array([None]), "object"),
        (np.zeros(2, "M8[s]"), "datetime64"),
        (np.zeros(2, [("a", "u1"), ("b", "u1")]), "V2"),
        (np.zeros(2, ml_dtypes.float8_e3m4), "float8_e3m4"),
        (memoryview(np.zeros(2, [("a", "u1")])), "format"),
        (CudaWrapper(None, list), r"cuda\(\) returns list"),
        (type("Odd", (), {"__array_interface__": 3})(), "must be a dict"),
    ],
)
def test_other_types_are_refused(x, message):
    with pytest.raises(TypeError, match=message) as caught:
        rle.encode_batch([torch.ones(1), x])
    assert "xs[1]" in str(caught.value)


def test_a_masked_array_is_refused():
    with pytest.raises(ValueError, match=r"^x must have no mask"):
        rle.encode(np.ma.masked_array([1, 2], [False, True]))


def test_torch_objects_are_never_moved():
    class Model(torch.nn.Module):
        def cuda(self):
            pytest.fail("moved")

    with pytest.raises(TypeError, match="but got Model"):
        rle.as_tensor(Model())


def test_a_wrapper_lives_as_long_as_its_views():
    x = np.arange(3)
    wrapper = CudaWrapper(x, lambda: OnlyDLPack(x))
    alive, tensor = weakref.ref(wrapper), rle.as_tensor(wrapper)
    del wrapper
    assert alive() is not None
    del tensor
    assert alive() is None
    assert rle.as_tensor(CudaWrapper(None, lambda: torch.ones(1))).tolist() == [1]


@every_protocol
def test_no_reference_leaks(expose):
    x = np.arange(6)
    before = sys.getrefcount(x)
    for view in (x, x[::-1], x[:0], read_only(x)):
        rle.encode(expose(view))
        rle.as_tensor(expose(view))
    del view
    assert sys.getrefcount(x) == before


def test_tensors_pass_through(device):
    x = torch.ones(3, device=device, requires_grad=True)
    assert rle.as_tensor(x) is rle.as_tensor(x, copy=False) is x
    copy = rle.as_tensor(x, copy=True)
    assert copy.data_ptr() != x.data_ptr()
    copy.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]
    with pytest.raises(TypeError, match="copy must be None, True or False"):
        rle.as_tensor(x, copy="never")


def test_compiled_code_steps_out_for_foreign_arrays():
    @torch.compile(backend="eager")
    def total(x, exporter):
        return x + rle.as_tensor(exporter).sum()

    for values in ([1, 2], [30, 40]):
        assert total(torch.tensor(1), Interface(np.array(values))) == 1 + sum(values)


def test_ml_dtypes_bits():
    tensor = rle.as_tensor(np.array([1.5], ml_dtypes.bfloat16), copy=False)
    assert (tensor.dtype, tensor.view(torch.uint16).tolist()) == (torch.bfloat16, [0x3FC0])
    back = rle.to_numpy(torch.tensor([1.5], dtype=torch.bfloat16))
    assert (back.dtype, back.view(np.uint16).tolist()) == (ml_dtypes.bfloat16, [0x3FC0])
    assert rle.as_tensor(np.array([-8], ml_dtypes.int4)).dtype == torch.int8


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float8_e8m0fnu], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
def test_to_numpy_round_trip(device, dtype, shape):
    x = with_runs(shape, dtype, 1).to(device)
    x = x.T if shape else x
    found = rle.to_numpy(x)
    assert f"torch.{found.dtype.name}" == str(dtype)
    assert found.tobytes() == bits(x).tobytes()
    assert_same_bits(rle.as_tensor(found, copy=False), x)
    if x.is_cpu and x.numel():
        assert found.ctypes.data == x.data_ptr()

    raw = rle.to_numpy(x, raw=True)
    lacking = dtype in (torch.bfloat16, torch.float8_e8m0fnu, *FLOAT8S)
    assert raw.dtype == (f"u{dtype.itemsize}" if lacking else found.dtype)
    assert raw.tobytes() == found.tobytes()


def test_to_numpy_reads_lazy_views_by_value(device):
    x = torch.tensor([1 + 2j, 3 + 4j], device=device, requires_grad=True)
    assert rle.to_numpy(x.conj().imag).tolist() == [-2, -4]
    assert rle.to_numpy(x.conj()).tolist() == [1 - 2j, 3 - 4j]
    halves = torch.ones(1, dtype=torch.bfloat16, device=device, requires_grad=True)
    assert rle.to_numpy(torch._neg_view(halves)).tolist() == [-1]


def test_to_numpy_refusals(monkeypatch):
    with pytest.raises(ValueError, match="meta"):
        rle.to_numpy(torch.empty(1, device="meta"))
    with pytest.raises(TypeError, match="dense"):
        rle.to_numpy(torch.ones(1).to_sparse())
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(ImportError, match="ml_dtypes, or pass raw=True"):
        rle.to_numpy(torch.ones(1, dtype=torch.bfloat16))
