"""Few calls that reach every kernel: the list that compute-sanitizer runs in `make gpu-check`."""

import oracle
import pytest
import torch
from samples import ONE_PER_WIDTH, laid_out, with_density, with_runs

import rle

SHAPE = (3, 70, 83)  # Two full tiles and a part of one.

each_width = pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)


@each_width
@pytest.mark.parametrize("layout", ["contiguous", "crop"])
def test_round_trips(device, dtype, layout):
    x = laid_out(with_runs(SHAPE, dtype, 3).to(device), layout)
    for encoded in (rle.encode(x), rle.encode(x, x.numel()), rle.encode_sparse(x, exact=True)):
        oracle.assert_same_bits(rle.decode(encoded, out=laid_out(torch.ones_like(x), layout)), x)


@each_width
def test_patches(device, dtype):
    old, new = (with_density(SHAPE, dtype, 0.2, seed).to(device) for seed in (0, 1))
    oracle.assert_same_bits(rle.patch_(old, rle.encode_sparse(new, reference=old)), new)


@pytest.mark.parametrize("layout", ["contiguous", "crop"])
def test_bools(device, layout):
    old, new = (laid_out(with_runs(SHAPE, torch.bool, run).to(device), layout) for run in (3, 5))
    assert torch.equal(rle.decode(rle.encode(new)), new)
    assert torch.equal(rle.patch_(old, rle.encode_sparse(new, reference=old)), new)


def test_thresholds_and_adding(device):
    x = (torch.arange(20_000.0, device=device) % 7).half()
    sparse = rle.encode_sparse(x, threshold=torch.tensor(4.0, device=device))
    assert torch.equal(rle.add_(x.clone(), sparse, alpha=-1), x * (x <= 4))


def test_batches(device):
    xs = [with_runs((size,), torch.int32, 3).to(device) for size in (9000, 0, 5)]
    for batch in (rle.encode_batch(xs), rle.encode_sparse_batch(xs)):
        for found, x in zip(rle.decode(batch), xs, strict=True):
            oracle.assert_same_bits(found, x)


def test_gradients(device):
    x = (torch.arange(20_000.0, device=device) // 5000).requires_grad_()
    (rle.decode(rle.encode(x)) + rle.decode(rle.encode_sparse(x))).sum().backward()
    assert torch.equal(x.grad, 1.0 + (x != 0))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_blobs(device, dtype):
    inputs = [with_runs(SHAPE, dtype, mean_run) for mean_run in (1, 3, 100)]
    inputs += [with_density(SHAPE, dtype, density) for density in (0.01, 0.4)]
    for x in inputs:
        x = laid_out(x.to(device), "crop")
        oracle.assert_same_bits(rle.decompress(rle.compress(x)), x)
        oracle.assert_same_bits(rle.decode(rle.decompress(rle.compress(rle.encode(x)))), x)


@pytest.mark.parametrize("width", [48, 45])  # Rows of whole vectors, and of single pixels.
def test_masks(device, width):
    masks = with_runs((20, 70, width), torch.bool, 9).to(device).repeat(2, 1, 1)
    packed = rle.coco.Masks.from_dense(masks)
    assert torch.equal(packed.to_dense(), masks)
    assert torch.equal(rle.coco.area(packed), masks.sum((1, 2)))
    assert rle.coco.iou(packed, packed).diagonal(20).tolist() == [1] * 20
    assert rle.coco.nms(packed, torch.ones(40, device=device), 0.9).tolist() == list(range(20))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_greatest_magnitudes(device, dtype):
    x = torch.arange(20_000, dtype=dtype, device=device)
    assert torch.ops.rle._largest(x, [19_000, 1000], [2, 1]).tolist() == [18_998, 18_999, 19_999]
