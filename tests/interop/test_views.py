"""Splitting, cropping, copying and 4-bit packing."""

import io
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_same_bits
from producers import INT, Capsule, Interface, OnlyDLPack, pitched_images
from samples import DTYPES, LAYOUTS, laid_out, with_runs

import rle

both_splits = pytest.mark.parametrize(
    "split", [rle.zero_copy_split, torch.ops.rle.zero_copy_split], ids=["function", "operator"]
)


def places(tensors):
    return [(tensor.data_ptr(), tensor.shape, tensor.stride()) for tensor in tensors]


@pytest.mark.parametrize(
    "expose", [np.asarray, torch.from_numpy, OnlyDLPack, Interface, memoryview]
)
def test_pitched_images_split_into_views_that_own_the_source(expose):
    images, memory = pitched_images()
    wanted = images.copy()
    views = rle.zero_copy_split(expose(images))
    assert [(view.shape, view.stride()) for view in views] == [((3, 5, 3), (32, 3, 1))] * 4
    views[2][1, 4, 2] = wanted[2, 1, 4, 2] = 255
    assert memory[2 * 96 + 32 + 14] == 255

    alive = weakref.ref(memory)
    del images, memory
    while views:
        assert alive() is not None
        assert views[-1].tolist() == wanted[len(views) - 1].tolist()
        views.pop()
    assert alive() is None


@both_splits
@pytest.mark.parametrize("layout", LAYOUTS)
def test_items_are_views_along_any_dim(device, split, layout):
    x = laid_out(torch.arange(24, device=device).view(2, 3, 4), layout)
    assert places(split(x)) == places([x[0], x[1]])
    for dim in range(-3, 3):
        views = split(x, dim)
        assert type(views) is list
        assert places(views) == places(x.select(dim, item) for item in range(x.shape[dim]))


@both_splits
def test_odd_batches(split):
    assert split(torch.empty(0, 3)) == []
    assert [view.shape for view in split(torch.empty(2, 0))] == [(0,), (0,)]
    assert [view.item() for view in split(torch.tensor([1j, 2j]).conj())] == [-1j, -2j]
    assert [view.is_meta for view in split(torch.empty(2, 3, device="meta"))] == [True, True]
    with torch.inference_mode():
        assert len(split(torch.ones(3))) == 3


def test_bands_keep_the_dim():
    x = torch.arange(24).view(2, 3, 4)
    bands = rle.zero_copy_split(x, np.int64(-1), sizes=np.array([3, 0, 1]))
    assert places(bands) == places([x[..., :3], x[..., 3:3], x[..., 3:]])
    assert rle.zero_copy_split(torch.empty(0), sizes=[]) == []


def test_a_promise_opens_read_only_memory():
    x = np.broadcast_to(np.arange(3), (2, 3))
    assert [view.data_ptr() for view in rle.zero_copy_split(x, readonly=True)] == [
        x.ctypes.data
    ] * 2
    assert rle.center_crop(x, [1], readonly=True).data_ptr() == x.ctypes.data + 8
    crop = rle.center_crop(x, [1]).add_(5)
    assert (crop.tolist(), crop.untyped_storage().nbytes(), x[0, 1]) == ([[6], [6]], 16, 1)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (torch.ones(()), {}, ValueError, "0-dim"),
        (torch.ones(2, 3), {"dim": 2}, ValueError, "dim must be from -2 to 1, but got 2"),
        (torch.ones(2, 3), {"dim": -3}, ValueError, "dim must be from -2 to 1, but got -3"),
        (torch.ones(2), {"dim": 0.0}, TypeError, "dim must be an integer"),
        (torch.ones(3), {"sizes": [1, 1]}, ValueError, r"sizes must add up .* 3, but got \[1, 1\]"),
        (torch.ones(3), {"sizes": [4, -1]}, ValueError, "sizes.* -1"),
        (torch.ones(3), {"sizes": 3}, TypeError, "sizes must be a sequence"),
        (torch.ones(3).to_sparse(), {}, TypeError, "batch must be a dense tensor"),
        ([torch.ones(3)], {}, TypeError, "batch must be a tensor"),
    ],
)
def test_split_refusals(x, options, error, message):
    with pytest.raises(error, match=message):
        rle.zero_copy_split(x, **options)


def test_operator_refusals():
    for arguments, message in (
        ((torch.ones(()),), "0-dim"),
        ((torch.ones(2), 1), "dim must be from -1 to 0"),
        ((torch.ones(2).to_sparse(),), "dense"),
    ):
        with pytest.raises(ValueError, match=message):
            torch.ops.rle.zero_copy_split(*arguments)


@both_splits
def test_views_keep_autograd_and_share_the_version(device, split):
    x = torch.ones(3, 2, device=device, requires_grad=True)
    first, _, third = split(x)
    (2 * first + third).sum().backward()
    assert x.grad.tolist() == [[2, 2], [0, 0], [1, 1]]

    factors = torch.ones(3, 2, device=device)
    loss = (x * factors).sum()
    rle.decode(rle.encode(torch.zeros(2, device=device)), out=split(factors)[1])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # opcheck reads it in torch 2.14.
def test_operator_contract(device):
    x = torch.rand(3, 4, device=device, requires_grad=True)
    results = torch.library.opcheck(torch.ops.rle.zero_copy_split.default, (x, 1))
    assert set(results.values()) == {"SUCCESS"}


@both_splits
def test_splitting_under_vmap(split):
    x = torch.arange(6).view(2, 3)
    assert torch.vmap(lambda row: split(row)[1])(x).tolist() == [1, 4]


def test_operator_in_torchscript():
    def clear_last(x: torch.Tensor) -> list[torch.Tensor]:
        views = torch.ops.rle.zero_copy_split(x, 1)
        views[-1].zero_()
        return torch.ops.rle.zero_copy_split(x)

    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(clear_last), saved)
    scripted = torch.jit.load(io.BytesIO(saved.getvalue()))
    for _ in range(3):  # The optimizer steps in after the first calls.
        x = torch.ones(2, 2)
        assert places(scripted(x)) == places(x)
        assert x.tolist() == [[1, 0], [1, 0]]


@both_splits
def test_compiled_views_still_alias(split):
    @torch.compile(fullgraph=True, backend="aot_eager", dynamic=True)
    def clear_last(x):
        views = split(x)
        views[-1].zero_()
        return views

    for width in (3, 5):
        x = torch.ones(2, width)
        assert places(clear_last(x)) == places(x)
        assert x.sum(1).tolist() == [width, 0]


@both_splits
@pytest.mark.filterwarnings("ignore:.*LeafSpec.* is deprecated")  # Torch warns itself.
def test_export_with_a_dynamic_item_size(split):
    class Difference(torch.nn.Module):
        def forward(self, x):
            first, second = split(x)
            return second - first

    shapes = ({1: torch.export.Dim("width")},)
    program = torch.export.export(Difference(), (torch.ones(2, 4),), dynamic_shapes=shapes)
    for exported in (program, program.run_decompositions()):
        assert exported.module()(torch.arange(6.0).view(2, 3)).tolist() == [3, 3, 3]


def test_every_function_compiles_whole():
    def chain(x, dst):
        _, band = rle.zero_copy_split(rle.as_tensor(x), -1, sizes=[1, x.shape[-1] - 1])
        padded = rle.center_crop(rle.center_crop(band, (2, 2)), (2, 4))
        return rle.copy_from(dst, rle.unpack_int4(rle.pack_int4(padded)))

    compiled = torch.compile(chain, fullgraph=True, backend="aot_eager")
    for rows, columns in ((3, 5), (4, 4)):
        x = (torch.arange(rows * columns) % 16 - 8).to(torch.int8).view(rows, columns)
        assert_same_bits(compiled(x, torch.empty(2, 4)), chain(x, torch.empty(2, 4)))
    with pytest.raises(RuntimeError, match="from -8 to 7"):
        compiled(x + 100, torch.empty(2, 4))


@pytest.mark.parametrize(
    "window",
    [
        lambda x: rle.zero_copy_split(x, -1, sizes=[1, 2, 1])[1],
        lambda x: rle.center_crop(x, (31, 40, 4)),
    ],
    ids=["band", "crop"],
)
def test_decoding_into_a_window_changes_nothing_outside(kernel_device, window):
    canvas = torch.full((2, 36, 45, 4), -1, dtype=torch.int16, device=kernel_device)
    x = with_runs(window(canvas).shape, torch.int16, 9).to(kernel_device).clamp(min=0)
    for encoded in (rle.encode(x), rle.encode_sparse(x), rle.encode_batch(x)):
        rle.decode(encoded, out=window(canvas.fill_(-1)))
        assert torch.equal(window(canvas), x)
        assert (canvas != -1).sum() == x.numel()


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=3), st.booleans())
def test_center_crop_follows_its_rule(device, dims, batched):
    have, want = [pair[0] for pair in dims], [pair[1] for pair in dims]
    shape = [2] * batched + have
    x = torch.arange(1, int(np.prod(shape)) + 1, device=device).view(shape)
    wanted = x.cpu().numpy()
    for axis, (old, new) in enumerate(dims, batched):
        offset = abs(old - new) // 2
        widths = [(offset, new - old - offset) if dim == axis else (0, 0) for dim in range(x.dim())]
        wanted = (
            np.pad(wanted, widths) if new > old else wanted.take(range(offset, offset + new), axis)
        )
    found = rle.center_crop(x, want)
    assert np.array_equal(found.cpu(), wanted)
    is_view = found is x or found._base is x._base
    assert is_view == all(new <= old for old, new in dims)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_padding_keeps_every_bit(device, dtype):
    x = with_runs((2, 5), dtype, 1)
    wanted = torch.zeros(5, 2, dtype=dtype)
    wanted[1:3] = x[:, 1:3]
    assert_same_bits(rle.center_crop(x.to(device), (5, 2)), wanted)


def test_center_crop_gradients_and_refusals():
    x = torch.rand(3, 4, dtype=torch.float64, requires_grad=True)
    for size in ((2, 2), (6, 1)):
        assert torch.autograd.gradcheck(rle.center_crop, (x, size))
    with pytest.raises(ValueError, match="size must have no more entries"):
        rle.center_crop(x, (1, 1, 1))
    with pytest.raises(ValueError, match=r"size.* -1"):
        rle.center_crop(x, (-1,))
    with pytest.raises(TypeError, match="size must be a sequence"):
        rle.center_crop(x, 2)


@pytest.mark.parametrize(
    ("dtype", "source", "wanted"),
    [
        (torch.float32, [[1, 2], (3, 4)], [[1, 2], [3, 4]]),
        (torch.float64, [0.1], [0.1]),
        (torch.float64, [2**70], [2.0**70]),
        (torch.int64, [2**62 + 1, 1.0], [2**62 + 1, 1]),
        (torch.uint64, [2**64 - 1, 1], [2**64 - 1, 1]),
        (torch.bool, [0, 0.5], [False, True]),
        (torch.complex128, [0.1j, 2**70], [0.1j, 2.0**70]),
        (torch.float8_e5m2, [1.5], [1.5]),
        (torch.int8, 3, 3),
        (torch.bfloat16, np.array([1.5, -2], ">f8")[::-1], [-2, 1.5]),
        (torch.float32, torch.tensor([1, 2], dtype=torch.int32), [1, 2]),
        (torch.int16, torch.tensor([2.9, -2.9]), [2, -2]),
        (torch.int32, b"\1\xff", [1, 255]),
    ],
)
def test_copy_from_converts_by_value(device, dtype, source, wanted):
    dst = torch.empty(np.shape(wanted), dtype=dtype, device=device)
    assert rle.copy_from(dst, source) is dst
    assert dst.tolist() == wanted


def test_copy_from_takes_views_of_one_array():
    x = np.arange(6)
    even = x[::2]
    assert rle.copy_from(even, x[1::2]) is even
    rle.copy_from(x, x)
    rle.copy_from(x, x[::-1])
    assert x.tolist() == [5, 5, 3, 3, 1, 1]
    with pytest.raises(ValueError, match="dst must not overlap source"):
        rle.copy_from(x[1:], x[:-1])
    assert rle.copy_from(torch.empty(2, 0, 3), [[], []]).shape == (2, 0, 3)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ([1, 2, 3, 4], ValueError, r"shape of dst, \(2, 2\), but got \(4,\)"),
        (torch.ones(2), ValueError, "shape of dst"),
        (1, ValueError, "shape of dst"),
        ([[1, 2], [3]], ValueError, "ragged"),
        ([[1, 2], [3, 256]], ValueError, "must fit.*uint8"),
        ([[1, 2], [3, -1]], ValueError, "must fit.*uint8"),
        ([[1, 2], [3, float("nan")]], ValueError, "must fit"),
        ([[1, 2], [3, "4"]], TypeError, "must hold numbers"),
        ([[1, 2], [3, None]], TypeError, "NoneType"),
        ([[1, 2], [3, 4j]], TypeError, "must be real"),
        ("1234", TypeError, "but got str"),
    ],
)
def test_a_refused_copy_writes_nothing(source, error, message):
    dst = torch.full((2, 2), 9, dtype=torch.uint8)
    with pytest.raises(error, match=f"^source .*{message}"):
        rle.copy_from(dst, source)
    assert dst.tolist() == [[9, 9], [9, 9]]


def test_copy_from_guards_its_destination():
    for dst in (torch.zeros(2).expand(2, 2), torch.zeros(3).unfold(0, 2, 1)):
        with pytest.raises(ValueError, match="dst must not have elements that overlap"):
            rle.copy_from(dst, torch.ones(2, 2))
    weight = torch.nn.Parameter(torch.zeros(2))
    with pytest.raises(ValueError, match="dst is a leaf that requires grad"):
        rle.copy_from(weight, [1, 2])
    with torch.no_grad():
        rle.copy_from(weight, [1, 2])
    assert (weight.tolist(), weight._version) == ([1, 2], 1)


@pytest.mark.parametrize(
    "call",
    [
        rle.to_numpy,
        rle.pack_int4,
        rle.unpack_int4,
        lambda x: rle.as_tensor(x, copy=True),
        lambda x: rle.center_crop(x, [6]),
        lambda x: rle.copy_from(x, [1, 2, 3, 4]),
        lambda x: rle.copy_from(torch.empty(4), x),
    ],
)
def test_a_freed_storage_is_refused(call):
    x = torch.zeros(4, dtype=torch.uint8)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="needs 4 bytes of storage"):
        call(x)


@pytest.mark.parametrize("order", ["low", "high"])
@pytest.mark.parametrize("signed", [True, False])
def test_every_byte_packs_and_unpacks(device, order, signed):
    halves = [(byte % 16, byte // 16) for byte in range(256)]
    pairs = [[half - 16 * (signed and half > 7) for half in pair] for pair in halves]
    x = torch.tensor(pairs, dtype=torch.int8 if signed else torch.uint8, device=device)
    x = (x if order == "low" else x.flip(1)).view(4, 128)
    packed = torch.arange(256, device=device).to(torch.uint8).view(4, 64)
    for arrange in (torch.clone, lambda t: t.T.contiguous().T):
        assert_same_bits(rle.pack_int4(arrange(x), order=order), packed)
        assert_same_bits(rle.unpack_int4(arrange(packed), signed=signed, order=order), x)


def test_the_low_order_is_that_of_dlpack():
    packed = rle.pack_int4(np.int8([1, -1, -8, 7]))
    assert packed.tolist() == [0xF1, 0x78]
    assert rle.as_tensor(Capsule(packed.numpy(), (4,), (INT, 4, 1)).capsule).tolist() == [
        1,
        -1,
        -8,
        7,
    ]
    assert rle.unpack_int4(b"\xf1").tolist() == [1, -1]
    for shape in ((0,), (3, 0), (0, 2)):
        assert rle.unpack_int4(rle.pack_int4(torch.empty(shape, dtype=torch.int8))).shape == shape


@pytest.mark.parametrize(
    ("call", "x", "options", "error", "message"),
    [
        (rle.pack_int4, np.int8([0, 8]), {}, ValueError, "from -8 to 7, but holds 8"),
        (rle.pack_int4, np.int8([-9, 0]), {}, ValueError, "but holds -9"),
        (rle.pack_int4, np.uint8([0, 16]), {}, ValueError, "from 0 to 15, but holds 16"),
        (rle.pack_int4, np.int8([1, 2, 3]), {}, ValueError, "even last dim"),
        (rle.pack_int4, np.int8(1), {}, ValueError, "0-dim"),
        (
            rle.pack_int4,
            np.int16([1, 2]),
            {},
            TypeError,
            "int8 or torch.uint8, but got torch.int16",
        ),
        (rle.pack_int4, np.int8([1, 2]), {"order": "big"}, ValueError, "'low' or 'high'"),
        (rle.unpack_int4, np.int8([1]), {}, TypeError, "packed must be torch.uint8"),
    ],
)
def test_int4_refusals(call, x, options, error, message):
    with pytest.raises(error, match=message):
        call(x, **options)
