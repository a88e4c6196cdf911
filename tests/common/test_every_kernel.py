"""Few calls that reach every instance of every kernel, which `--require-kernels` checks.

This is the list that compute-sanitizer runs in `make gpu-check`.
"""

import copy

import oracle
import pytest
import torch
from samples import (
    DTYPES,
    FLOAT8S,
    FLOATS,
    ONE_PER_WIDTH,
    laid_out,
    with_density,
    with_runs,
    with_slice_runs,
)

import rle

SHAPE = (3, 70, 83)  # Several tiles, and a part of one.

each_width = pytest.mark.parametrize("dtype", [torch.bool, *ONE_PER_WIDTH], ids=str)
each_layout = pytest.mark.parametrize("layout", ["contiguous", "crop"])


@each_width
@each_layout
def test_round_trips(device, dtype, layout):
    x = laid_out(with_runs(SHAPE, dtype, 3).to(device), layout)
    for encoded in (rle.encode(x), rle.encode(x, x.numel()), rle.encode_sparse(x, exact=True)):
        oracle.assert_same_bits(rle.decode(encoded, out=laid_out(torch.ones_like(x), layout)), x)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_one_pass(device, dtype):
    x = with_runs((40_000,), dtype, 2).to(device)
    oracle.assert_same_bits(rle.decode(rle.encode(x, len(x))), x)


def test_a_checked_count(device):
    x = with_runs(SHAPE, torch.int32, 3).to(device)
    runs = rle.encode(x, x.numel())
    oracle.assert_same_bits(rle.decode(rle.Runs(*runs, x.shape, runs.count)), x)


@each_width
@each_layout
def test_patches(device, dtype, layout):
    old, new = (laid_out(with_density(SHAPE, dtype, 0.2, s).to(device), layout) for s in (0, 1))
    oracle.assert_same_bits(rle.patch_(old, rle.encode_sparse(new, reference=old)), new)


@pytest.mark.parametrize("dtype", [FLOAT8S[0], FLOAT8S[2], *FLOATS[1:]], ids=str)
@each_layout
def test_thresholds(device, dtype, layout):
    numbers = with_runs(SHAPE, torch.uint8, 2).to(device) % 7
    x = laid_out(numbers.to(dtype), layout)
    sparse = rle.encode_sparse(x, threshold=torch.tensor(4.0, device=device))
    assert torch.equal(rle.decode(sparse).float(), (numbers * (numbers > 4)).float())


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype not in FLOAT8S], ids=str)
def test_adding(device, dtype):
    numbers = torch.arange(1000) % 3
    x = numbers.to(dtype).to(device)
    oracle.assert_same_bits(rle.add_(x.clone(), rle.encode_sparse(x)), (2 * numbers).to(dtype))


@pytest.mark.parametrize("sizes", [(9000, 0, 5), (9000, 0, 5) + (30,) * 40], ids=["few", "many"])
def test_batches(device, sizes):
    xs = [with_runs((size,), torch.int32, 3).to(device) for size in sizes]
    for batch in (rle.encode_batch(xs), rle.encode_sparse_batch(xs)):
        for found, x in zip(rle.decode(batch), xs, strict=True):
            oracle.assert_same_bits(found, x)


def test_long_scans(device):
    """Each item has a tile of its own, and so many are more than a last block would scan."""
    items = 9000
    x = with_runs((items, 3), torch.int32, 2).to(device)
    for batch in (rle.encode_batch(x), rle.encode_sparse_batch(x)):
        assert torch.equal(rle.decode(copy.copy(batch)), x)
    lengths = torch.arange(items, device=device) % 4
    padded = x * (torch.arange(3, device=device) < lengths[:, None])
    assert torch.equal(
        rle.decode(rle.encode_batch(x, lengths=lengths), out=torch.zeros_like(x)), padded
    )
    assert len(torch.ops.rle._largest(x.float().view(-1), [3] * items, [1] * items)) == items
    dense = with_runs((items, 4, 9), torch.bool, 5).to(device)
    assert torch.equal((~rle.coco.Masks.from_dense(dense)).to_dense(), ~dense)
    many = with_runs((70_000, 2), torch.int32, 1).to(device)
    for dim in (None, 0):
        assert torch.equal(rle.decode(rle.encode(many, dim=dim)), many)


@pytest.mark.parametrize("dtype", [*FLOATS[1:], torch.complex128], ids=str)
def test_gradients(device, dtype):
    x = (torch.arange(20_000, device=device) // 128 % 4).to(dtype).requires_grad_()
    (rle.decode(rle.encode(x)) + rle.decode(rle.encode_sparse(x))).sum().real.backward()
    assert torch.equal(x.grad, 1 + (x != 0).to(dtype))


def test_float8_gradients(device):
    x = (torch.arange(1000, device=device) % 2).to(FLOAT8S[0]).requires_grad_()
    rle.decode(rle.encode_sparse(x)).backward(torch.ones_like(x))
    oracle.assert_same_bits(x.grad, x.detach())


@each_width
@each_layout
def test_blobs(device, dtype, layout):
    inputs = [with_runs(SHAPE, dtype, mean_run) for mean_run in (1, 3, 100)]
    inputs += [with_density(SHAPE, dtype, density) for density in (0.01, 0.4)]
    for x in inputs:
        x = laid_out(x.to(device), layout)
        oracle.assert_same_bits(rle.decompress(rle.compress(x)), x)
        for encoded in (rle.encode(x), rle.encode_sparse(x, exact=True)):
            oracle.assert_same_bits(rle.decode(rle.decompress(rle.compress(encoded))), x)


@each_width
@each_layout
def test_deltas(device, dtype, layout):
    for density in (0.01, 0.9):
        old, new = (
            laid_out(with_density(SHAPE, dtype, density, s).to(device), layout) for s in (0, 1)
        )
        rle.patch_state_dict_({"w": old}, rle.diff_state_dict({"w": new}, {"w": old}))
        oracle.assert_same_bits(old, new)


@each_width
def test_level_1(device, dtype):
    runs = with_runs(SHAPE, dtype, 100).to(device)
    two_values = with_runs(SHAPE, torch.bool, 3).to(device, torch.uint8).add(2).to(dtype)
    for x in (runs, two_values):
        oracle.assert_same_bits(rle.decompress(rle.compress(x, level=1)), x)
    rle.patch_state_dict_({"w": runs}, rle.diff_state_dict({"w": two_values}, {"w": runs}, level=1))
    oracle.assert_same_bits(runs, two_values)


@pytest.mark.parametrize("dtype", [torch.uint8, *FLOATS[1:]], ids=str)
@pytest.mark.parametrize("layout", ["crop", "transposed", "every_other"])
@pytest.mark.parametrize("threshold", [None, 2])
def test_foreground(device, dtype, layout, threshold):
    numbers = with_runs((2, 100, 83), torch.uint8, 9).to(device) % 5
    masks = rle.coco.Masks.from_dense(laid_out(numbers.to(dtype), layout), threshold=threshold)
    assert torch.equal(masks.to_dense(), numbers > (threshold or 0))


def test_geometry(device):
    masks = with_runs((20, 70, 45), torch.bool, 9).to(device).repeat(2, 1, 1)
    packed = rle.coco.Masks.from_dense(masks)
    assert torch.equal(packed.to_dense(), masks)
    assert torch.equal(rle.coco.area(packed), masks.sum((1, 2)))
    assert rle.coco.iou(packed, packed).diagonal(20).tolist() == [1] * 20
    assert rle.coco.nms(packed, torch.ones(40, device=device), 0.9).tolist() == list(range(20))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_greatest_magnitudes(device, dtype):
    x = torch.arange(20_000, dtype=dtype, device=device)
    assert torch.ops.rle._largest(x, [19_000, 1000], [2, 1]).tolist() == [18_998, 18_999, 19_999]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8], ids=str)
def test_encoding_the_greatest_magnitudes(device, dtype):
    x = (torch.arange(20_000, device=device) // 200).to(dtype)
    assert rle.encode_sparse(x, topk=2).indices.tolist() == [19_800, 19_801]


@pytest.mark.parametrize("width", [1, 2, 4, 8, 16])
def test_slices(device, width):
    x = with_slice_runs((700, 3 * width), 0, torch.uint8, 3).to(device)
    scattered = x[:32].repeat(1, 4).view(2, 4, 4, 4, 3 * width).permute(0, 3, 2, 1, 4)
    for own in (x, scattered):
        assert torch.equal(rle.decode(rle.encode(own, dim=0)), own)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32], ids=str)
@pytest.mark.parametrize("op", ["sum", "amax"])
@pytest.mark.parametrize("columns", [1, 3, 4, 8])
def test_reductions(device, dtype, op, columns):
    y = torch.ones(2100, columns, dtype=dtype, device=device)
    runs = rle.encode(torch.arange(2100, device=device) // 2048)
    assert rle.reduce(y, runs, op)[:, 0].tolist() == ([2048, 52] if op == "sum" else [1, 1])


def test_computing_on_runs(device):
    x = with_runs((4, 3000), torch.uint8, 3).to(device)
    runs, index = rle.encode(x), torch.arange(0, 12_000, 7, device=device)
    assert torch.equal(rle.decode(rle.apply(torch.add, runs, rle.encode(x // 9))), x + x // 9)
    assert torch.equal(rle.decode(rle.narrow(runs, 1, 2)), x[1:3])
    assert torch.equal(rle.take(runs, index), x.take(index))
    assert torch.equal(runs.boundaries.diff(), runs.lengths)
    batch = rle.encode_batch(x, lengths=[3000, 0, 1, 2000])
    assert batch.select(batch.lengths > 0).shapes == batch.shapes


def test_selecting_slices(device):
    x = torch.eye(5, device=device) * torch.arange(5, device=device)
    for selector in ({"topk": 2}, {"threshold": 2}):
        assert rle.encode_sparse(x, dim=1, **selector).indices.tolist() == [3, 4]


def test_making_masks(device):
    dense = with_runs((3, 40, 50), torch.bool, 9).to(device)
    masks, numbers = rle.coco.Masks.from_dense(dense), dense[:, None].float()
    assert torch.equal(
        (~masks).hflip().crop(1, 2, 30, 30).to_dense(), ~dense.flip(2)[:, 1:31, 2:32]
    )
    assert torch.equal(masks.to_labels() > 0, dense.any(0))
    assert torch.equal(masks[[0, 1, 2] * 11].to_labels() > 0, dense.any(0))
    for size, mode in (
        ((50, 60), "nearest"),
        ((50, 60), "nearest-exact"),
        ((80, 100), "nearest-exact"),
    ):
        wanted = torch.nn.functional.interpolate(numbers.cpu(), size, mode=mode)[:, 0] > 0
        assert torch.equal(masks.resize(size, mode).to_dense().cpu(), wanted)
    assert rle.coco.Masks.from_dense(numbers, 0.5, size=(40, 50)).equal(masks)
    whole = [[0, 0, 50, 40]] * 3
    assert rle.coco.Masks.from_rois(numbers, whole, (40, 50)).equal(masks)
    assert masks.affine([[0, 1, 0], [1, 0, 0]], (50, 40)).equal(masks.transpose())
    assert torch.equal(masks.roi_align(whole, (40, 50)), numbers[:, 0])
    assert torch.equal(masks.sample([[[0.01, 0.0125]]]).round(), numbers[:, 0, 0, :1])


@pytest.mark.parametrize("size", [60, 2**14], ids=["bitmask", "codes"])
def test_messages(device, size):
    noise = torch.randint(2**31, (size,), generator=torch.Generator().manual_seed(0)).to(device)
    trainer, worker = {"w": noise.int()}, noise[1:].int()
    sender = rle.sync.Sender(trainer)
    receiver = rle.sync.Receiver(lambda *_: [(worker, (slice(1, None),))])
    for make in sender.keyframe, sender.step:
        trainer["w"][::2] += noise[::2]
        for message in make():
            receiver.apply_(message)
        assert torch.equal(worker, trainer["w"][1:])


def test_samples_of_saved_tensors(device):
    for dtype in torch.uint8, torch.int16, torch.int32, torch.int64, torch.complex128:
        zeros = torch.zeros(2**14, dtype=dtype, device=device)
        assert torch.ops.rle._may_shrink([zeros], 0.5).tolist() == [True]
