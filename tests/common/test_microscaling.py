"""float8_e8m0fnu and float4_e2m1fn_x2, the scales and elements of block-scaled formats."""

import blob_format
import numpy as np
import oracle
import pytest
import samples
import torch
from producers import Capsule, OnlyDLPack

import rle

SCALE, PAIR = torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
both = pytest.mark.parametrize("dtype", [SCALE, PAIR], ids=str)


def every_code(device):
    return torch.arange(256, device=device).byte()


def assert_bytes(found, dtype, wanted):
    assert found.dtype == dtype
    assert found.view(torch.uint8).equal(wanted)


@both
def test_runs_batches_and_destinations(device, dtype):
    codes = samples.with_runs((30, 40), torch.uint8, 5).to(device).t()
    x = codes.view(dtype)
    assert rle.encode(x).lengths.equal(rle.encode(codes).lengths)
    for encoded in (rle.encode(x), rle.encode_sparse(x, exact=True), rle.encode_batch(x)):
        assert_bytes(rle.decode(encoded), dtype, codes)
        assert_bytes(rle.decode(encoded, out=torch.ones_like(codes).view(dtype)), dtype, codes)
    old = codes.roll(1, 0).view(dtype)
    assert_bytes(rle.patch_(old, rle.encode_sparse(x, reference=old)), dtype, codes)


@both
def test_dlpack(device, dtype):
    codes = every_code(device).view(16, 16)[:, 1::2]
    tensor = rle.as_tensor(OnlyDLPack(codes.view(dtype)), copy=False)
    assert tensor.data_ptr() == codes.data_ptr()
    assert_bytes(tensor, dtype, codes)


def test_only_pairs_of_float4_are_taken_from_dlpack():
    codes, float4, padded = np.uint8([1, 2, 3]), 17, 4
    backwards = Capsule(codes, (3,), dtype=(float4, 4, 2), strides=(-1,), byte_offset=2)
    assert rle.as_tensor(backwards.capsule).view(torch.uint8).tolist() == [3, 2, 1]
    for lanes, flags in ((1, 0), (4, 0), (2, padded)):
        export = Capsule(codes, (1,), dtype=(float4, 4, lanes), flags=flags)
        with pytest.raises(TypeError, match="a real float that torch has, but got DLPack"):
            rle.as_tensor(export.capsule)


def test_zeros(kernel_device):
    codes = every_code(kernel_device)
    for dtype, zeros in ((SCALE, {0}), (PAIR, {0x00, 0x08, 0x80, 0x88})):
        kept = [code for code in range(256) if code not in zeros]
        assert rle.encode_sparse(codes.view(dtype)).indices.tolist() == kept
        assert rle.encode_sparse(codes, mask=codes.view(dtype)).indices.tolist() == kept


@both
def test_blobs_and_deltas(device, dtype):
    flagged = (torch.arange(300) % 3 == 0).byte().index_fill(0, torch.tensor([7]), 0x80).to(device)
    for codes in (every_code(device), flagged):
        blob = rle.compress(codes.view(dtype))
        assert f"torch.{blob_format.DTYPE_NAMES[blob_format.parse(blob).dtype]}" == str(dtype)
        assert np.array_equal(blob_format.read(blob), oracle.bits(codes))
        assert_bytes(rle.decompress(blob), dtype, codes)
        assert_bytes(
            rle.decode(rle.decompress(rle.compress(rle.encode(codes.view(dtype))))), dtype, codes
        )
        old = {"w": torch.zeros_like(codes).view(dtype)}
        rle.patch_state_dict_(old, rle.diff_state_dict({"w": codes.view(dtype)}, old))
        assert_bytes(old["w"], dtype, codes)
    assert blob_format.parse(blob).method == blob_format.FLAGGED


@both
def test_saved_tensors(dtype):
    class Keep(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, kept):
            ctx.save_for_backward(kept)
            return x.clone()

    codes = samples.with_density((200, 201), torch.uint8, 0.01)
    with rle.compress_saved_tensors() as stats:
        result = Keep.apply(torch.ones(1, requires_grad=True), codes.clone()[:, 1:].view(dtype))
    assert stats.stored_bytes < stats.original_bytes / 10
    assert_bytes(result.grad_fn.saved_tensors[0], dtype, codes[:, 1:])


def test_scales_compare_by_value(device):
    scales = every_code(device).view(SCALE)
    for threshold in (-1, 0, 2.0**-127, 0.75, 1, 2.0**127, float("inf")):
        masks = rle.coco.Masks.from_dense(scales.view(1, 16, 16), threshold)
        assert masks.to_dense().flatten().equal(scales.float() > threshold)
    x = torch.tensor([2.0**-127, 2.0**-126, 1, 3], device=device)
    for code, kept in ((0, [1, 2, 3]), (127, [3])):
        assert rle.encode_sparse(x, threshold=scales[code]).indices.tolist() == kept


def test_gradients(device):
    lengths = torch.tensor([2, 4], device=device)
    scales = torch.ones(2, device=device).to(SCALE).requires_grad_()
    rle.decode(scales, lengths).backward(torch.full((6,), 0.25, device=device).to(SCALE))
    assert scales.grad.float().tolist() == [0.5, 1]
    pairs = every_code(device)[:2].view(PAIR).requires_grad_()
    with pytest.raises(ValueError, match="an element is two numbers"):
        rle.decode(pairs, lengths).backward(every_code(device)[:6].view(PAIR))


@both
def test_arithmetic_is_refused(dtype):
    x = every_code("cpu").view(dtype)
    sparse = rle.encode_sparse(x)
    with pytest.raises(TypeError, match=f"torch.add takes, but got {dtype}"):
        rle.add_(x, sparse)
    with pytest.raises(ValueError, match=r"torch\.add takes"):
        torch.ops.rle._update(x, *sparse, None, True, True, None)
    with pytest.raises(TypeError, match=f"one sign bit, but got {dtype}"):
        rle.encode_sparse(x, threshold=1)
    with pytest.raises(ValueError, match="one sign bit"):
        torch.ops.rle.encode_sparse(x, threshold=torch.tensor(1.0))


def test_a_pair_is_no_number():
    pairs = every_code("cpu").view(PAIR)
    with pytest.raises(ValueError, match="threshold must be a real number"):
        rle.encode_sparse(torch.ones(2), threshold=pairs[1])
    with pytest.raises(TypeError, match="one number to an element"):
        rle.coco.encode(pairs.view(16, 16))
    with pytest.raises(ValueError, match="one pixel to an element"):
        torch.ops.rle._coco_encode(pairs.view(1, 16, 16), None)
    with pytest.raises(TypeError, match="pass raw=True"):
        rle.to_numpy(pairs)
    assert rle.to_numpy(pairs, raw=True).tolist() == [*range(256)]
