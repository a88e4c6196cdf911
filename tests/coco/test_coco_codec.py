"""Between dense masks and COCO's strings."""

import contextlib
import json
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from coco_oracle import assorted, dense_of, dicts_of, noise, rings, string_of
from hypothesis import given
from hypothesis import strategies as st
from samples import COMPLEX, FLOAT8S, FLOATS, INTEGERS, LAYOUTS, laid_out

from rle import coco

# Words, vectors and patches of both back ends end at 16, 32, 64 and 256.
SIZES = [(0, 0), (0, 5), (5, 0), (1, 1), (1, 130), (130, 1), (2, 3), (31, 16), (32, 63), (33, 64)]
SIZES += [(63, 65), (64, 128), (65, 129), (7, 200), (256, 256), (257, 271), (40, 513), (530, 33)]


def assert_round_trip(dense, foreground, **options):
    rles = coco.encode(dense, **options)
    assert rles == dicts_of(foreground)
    decoded = coco.decode(rles, device=dense.device)
    assert (decoded.dtype, decoded.device) == (torch.bool, dense.device)
    assert decoded.is_contiguous()
    assert torch.equal(decoded.view(torch.uint8).cpu(), foreground.to(torch.uint8))


@pytest.mark.parametrize(
    ("size", "counts", "text"),
    [
        ((2, 3), [6], "6"),
        ((2, 3), [0, 6], "06"),
        ((2, 3), [0, 1, 5], "015"),
        ((0, 0), [0], "0"),
        ((5, 5), [5, 5, 5, 5, 5], "55500"),
        ((4, 8), [32], "P1"),
        ((5, 5), [1, 20, 1, 3], "1d01_O"),
    ],
)
def test_known_strings(device, size, counts, text):
    mask = dense_of(counts, *size).to(device)
    assert string_of(counts) == text
    assert coco.encode(mask) == {"size": list(size), "counts": text}
    for form in (text, text.encode(), counts):
        assert torch.equal(coco.decode({"size": size, "counts": form}, device=device), mask)


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_sizes(kernel_device, size, layout):
    masks = assorted(*size)
    assert_round_trip(laid_out(masks.to(kernel_device), layout), masks)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_layouts(kernel_device, layout, dtype):
    masks = assorted(35, 80)
    dense = laid_out(masks.to(kernel_device, dtype), layout)
    assert_round_trip(dense, masks)
    assert coco.encode(dense, threshold=0.5) == dicts_of(masks)
    assert torch.equal(dense.cpu(), masks.to(dtype))


@pytest.mark.parametrize("shape", [(1, 40, 70), (3, 1, 70), (3, 40, 1), (1, 1, 1)], ids=str)
def test_expanded_masks(device, shape):
    masks = noise(shape, 0.7).to(device).expand(3, 40, 70)
    assert_round_trip(masks, masks.cpu())


@pytest.mark.parametrize("shape", [(1, 300, 900), (3, 200, 700), (1, 3, 40000), (2, 70000, 2)])
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "every_other"])
def test_masks_cut_among_threads(device, threads, shape, layout):
    # Foreground that runs from the bottom of a column into the next crosses every cut.
    masks = ~rings(shape) ^ noise(shape, 0.01)
    assert_round_trip(laid_out(masks.to(device), layout), masks)


@pytest.mark.parametrize("shape", [(150, 50, 100), (70, 2, 5000), (3, 200, 700)], ids=str)
@pytest.mark.parametrize("dtype", [torch.bool, torch.float64], ids=str)
def test_masks_that_share_cache_lines(device, threads, shape, dtype):
    masks = rings(shape)
    assert coco.encode(laid_out(masks.to(device, dtype), "channels_last")) == dicts_of(masks)


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 140)),
    st.sampled_from([0.002, 0.1, 0.5, 0.998]),
    st.sampled_from(sorted(LAYOUTS)),
)
def test_strings_are_those_of_pycocotools(device, shape, density, layout):
    peer = pytest.importorskip("pycocotools.mask")
    masks = noise(shape, density) ^ rings(shape)
    theirs = peer.encode(np.asfortranarray(masks.permute(1, 2, 0).numpy(), np.uint8))
    ours = coco.encode(laid_out(masks.to(device), layout))
    assert [{**one, "counts": one["counts"].encode()} for one in ours] == theirs
    assert torch.equal(coco.decode(theirs, device=device).cpu(), masks)


def test_numpy_arrays():
    masks = assorted(20, 30)
    array = np.asfortranarray(masks.permute(1, 2, 0).numpy(), np.uint8)
    array.flags.writeable = False
    assert coco.encode(array.transpose(2, 0, 1)) == dicts_of(masks)
    assert coco.encode(array[::-1, :, 9]) == dicts_of(masks.flip(1))[9]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_masks_with_a_channel_dim(device, count):
    masks = assorted(9, 7)[3 : 3 + count]
    assert coco.encode(masks.to(device)[:, None] * 0.9, threshold=0.5) == dicts_of(masks)


def test_results_go_through_json(device):
    rles = coco.encode(assorted(40, 50).to(device))
    assert any("\\" in one["counts"] for one in rles)
    assert json.loads(json.dumps(rles)) == rles
    assert rles[0]["size"] is not rles[1]["size"]


def test_no_masks(device):
    none = torch.zeros(0, 4, 5, device=device)
    assert coco.encode(none) == []
    assert coco.decode([], device=device).shape == (0, 0, 0)
    assert coco.Masks.from_dense(none).to_dense().shape == (0, 4, 5)


def test_grey_values_are_foreground(kernel_device):
    grey = torch.tensor([[0], [1], [2], [0]], dtype=torch.uint8, device=kernel_device)
    assert coco.decode(coco.encode(grey)).flatten().tolist() == [False, True, True, False]


def telling_values(dtype):
    """Every pattern of a byte in each byte of an element, alone and under a set top byte."""
    rows = np.zeros((2, dtype.itemsize, 256, dtype.itemsize), np.uint8)
    rows[1] = 0xFF
    for byte in range(dtype.itemsize):
        rows[:, byte, :, byte] = np.arange(256)
    values = torch.from_numpy(rows.reshape(-1)).view(dtype)
    if dtype in FLOATS:
        near = [0.1, 0.1001, -0.1, -0.1001, 0.5, -2.5, 100, math.inf, -math.inf, math.nan]
        values = torch.cat((values, torch.tensor(near * 128, dtype=dtype)))
    return values.view(1, -1, 128)


def is_whole(values):
    return values.double().trunc().abs() == values.double()


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOAT8S, *FLOATS], ids=str)
def test_foreground_is_nonzero(kernel_device, dtype):
    values = telling_values(dtype)
    if dtype.is_floating_point:
        values = torch.where(is_whole(values), values.double(), 0).to(dtype)
    assert coco.encode(values.to(kernel_device)) == dicts_of(values.double() != 0)


@pytest.mark.parametrize("dtype", [*FLOAT8S, *FLOATS, torch.float8_e8m0fnu], ids=str)
def test_other_floats_need_a_threshold(device, dtype):
    values = telling_values(dtype).flatten()[1:]  # e8m0 has no zero, and its 0 bits stand for one.
    if dtype in FLOATS:  # The last bit of the fraction, where it passes the point.
        ends = torch.tensor([0.25, 0.5, 1], dtype=dtype) / torch.finfo(dtype).eps
        values = torch.cat([values[-10:], ends, ends.nextafter(ends * 2), values[::13]])
    for value, whole in zip(values[:255].to(device), is_whole(values[:255]), strict=True):
        with contextlib.nullcontext() if whole else pytest.raises(ValueError, match="threshold"):
            coco.encode(value.view(1, 1))


@pytest.mark.parametrize("layout", ["crop", "transposed", "every_other", "channels_last"])
@pytest.mark.parametrize("dtype", [torch.float8_e5m2, *FLOATS], ids=str)
def test_one_fraction_is_found_anywhere(kernel_device, layout, dtype):
    masks = rings((2, 37, 150))
    for place in ((0, 0, 0), (1, 36, 149), (1, 33, 64), (0, 17, 130)):
        dense = masks * 192.0
        dense[place] = 1.5
        with pytest.raises(ValueError, match=r"negative, fractional or NaN.*threshold=0\.5"):
            coco.encode(laid_out(dense.to(kernel_device, dtype), layout))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_fractions_beside_a_view_do_not_count(kernel_device, dtype):
    dense = torch.full((2, 50, 60), 0.5, dtype=dtype, device=kernel_device)
    masks = noise((2, 37, 41))
    dense[:, 3:40, 5:46] = masks * 255
    assert coco.encode(dense[:, 3:40, 5:46]) == dicts_of(masks)
    assert coco.encode(dense[:, 3:40, 5:46].mT) == dicts_of(masks.mT)


@pytest.mark.parametrize("dtype", [*FLOAT8S, *FLOATS], ids=str)
def test_threshold_on_floats_is_torchs_comparison(kernel_device, dtype):
    values = telling_values(dtype)
    compared = values.float() if dtype in FLOAT8S else values
    for threshold in (0, -0.0, 0.1, -0.1, 0.5, -2.5, 100, 1e-60, -1e-60, math.inf, -math.inf):
        found = coco.encode(values.to(kernel_device), threshold=threshold)
        assert found == dicts_of(compared > threshold), threshold


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=str)
def test_threshold_on_integers_is_exact(kernel_device, dtype):
    values = noise((1, 3, 70)) if dtype == torch.bool else telling_values(dtype)
    exact = np.array(values.tolist(), object)
    for threshold in (0, 1, -1, 0.5, -0.5, 127, 255, 2**62 - 1, -(2**63), 2**64 - 2, -(10**400)):
        found = coco.encode(values.to(kernel_device), threshold=threshold)
        assert found == dicts_of(torch.from_numpy(exact > threshold)), threshold


def test_forms_of_threshold(device):
    logits = torch.tensor([[0.25, 0.5, 0.75]], device=device, requires_grad=True)
    for threshold in (np.float32(0.5), Fraction(1, 2), logits[0, 1], torch.tensor(0.5).half()):
        assert coco.encode(logits, threshold=threshold)["counts"] == "21"


def test_lazy_negation_is_read_by_value(device):
    negated = torch.tensor([[1j, -1j, -1j]], device=device).conj().imag
    assert negated.is_neg()
    assert coco.encode(negated, threshold=0)["counts"] == "12"


@pytest.mark.parametrize(
    ("masks", "threshold", "error", "message"),
    [
        (torch.zeros(4), None, ValueError, r"\(N, H, W\) or \(H, W\), but got \(4,\)"),
        (torch.zeros(1, 2, 3, 3), None, ValueError, r"but got \(1, 2, 3, 3\)"),
        (torch.zeros(1).expand(2**16, 2**16), None, ValueError, r"fewer than 2\^32 pixels"),
        *((torch.zeros(2, 2, dtype=dtype), None, TypeError, "real dtype") for dtype in COMPLEX),
        (None, None, TypeError, "masks must be"),
        (torch.zeros(2, 2), math.nan, ValueError, "threshold must be a number, but got NaN"),
        (torch.zeros(2, 2), "0.5", TypeError, "threshold must be a real number, but got str"),
        (torch.zeros(2, 2), torch.zeros(2), ValueError, "threshold must be a number or 0-dim"),
    ],
)
def test_encode_refuses(masks, threshold, error, message):
    with pytest.raises(error, match=message):
        coco.encode(masks, threshold=threshold)


def test_max_bytes(device):
    rles = [{"size": [2, 3], "counts": "6"}] * 4
    assert coco.decode(rles, device=device, max_bytes=24).shape == (4, 2, 3)
    with pytest.raises(ValueError, match=r"mask 3 of rles .* max_bytes=23: .* needs 24 bytes"):
        coco.decode(rles, device=device, max_bytes=23)
    # Four terabytes: an attempt to allocate would fail in another way.
    huge = [{"size": [65535, 65535], "counts": [65535**2]}] * 1000
    with pytest.raises(ValueError, match=f"mask 4 of rles does not fit max_bytes={2**34}"):
        coco.decode(huge, device=device)
    with pytest.raises(ValueError, match="max_bytes"):
        coco.Masks.from_dicts(huge, device).to_dense()


def test_the_device_is_waited_for_once_however_many_masks(device_work):
    launches = set()
    for count in (1, 40):
        with device_work() as work:
            packed = coco.Masks.from_dense(rings((count, 40, 48)))
        assert (work.waits, work.uploads) == (1, 0)
        with device_work() as rest:
            packed.to_dense(), coco.area(packed), coco.bbox(packed), coco.iou(packed[:2], packed)
        assert (rest.waits, rest.uploads) == (0, 0)
        launches.add((work.launches, rest.launches))
    assert len(launches) == 1


@pytest.mark.large
@pytest.mark.parametrize("shape", [(2100, 1024, 1000), (1, 46400, 46400)], ids=str)
def test_more_than_two_billion_pixels(device, shape):
    count, height, width = shape
    assert math.prod(shape) > 2**31
    last = {"size": [height, width], "counts": string_of([height * (width - 1) - 2, 5, height - 3])}
    rles = [{"size": [height, width], "counts": string_of([height * width])}] * (count - 1) + [last]
    dense = coco.decode(rles, device=device)
    assert dense.view(-1).view(torch.int64).count_nonzero() == 5
    assert dense[-1, -2:, -2].all()
    assert dense[-1, :3, -1].all()
    assert coco.encode(dense) == rles
