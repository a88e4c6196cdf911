import math
import os
import subprocess
import sys

import blob_format
import numpy as np
import oracle
import pytest
import samples
import torch
from blob_format import FLAGGED, RAW, RUNS, SPARSE

import rle

SIZE = 40_001  # A few tiles of each back end, and a ragged end.


def pruned(shape, dtype, density, seed=0):
    """Half of the empty slots hold the flag bit: -0.0 in floats, and 1 in the rest."""
    rows = oracle.bits(samples.with_density(shape, dtype, density, seed))
    flagged = ~rows.any(axis=1) & (np.random.default_rng(seed + 1).random(len(rows)) < 0.5)
    rows[flagged, -1 if dtype.is_floating_point else 0] = 128 if dtype.is_floating_point else 1
    return samples.from_bits(rows, dtype, shape)


def noise(shape, dtype):
    count = math.prod(shape) * dtype.itemsize
    return samples.from_bits(np.random.default_rng(0).integers(0, 256, count), dtype, shape)


def bright_runs(shape, dtype, mean_run):
    return samples.from_bits(
        oracle.bits(samples.with_runs(shape, dtype, mean_run)) | 2, dtype, shape
    )


# Each gives a tensor that takes this method, with codes of this width or a bitmask.
PATTERNS = {
    (RAW, 0): noise,
    (RUNS, 0): lambda shape, dtype: bright_runs(shape, dtype, 3),
    (RUNS, 1): lambda shape, dtype: bright_runs(shape, dtype, 90),
    (RUNS, 2): lambda shape, dtype: bright_runs(shape, dtype, 900),
    (SPARSE, 0): lambda shape, dtype: samples.with_density(shape, dtype, 0.4),
    (SPARSE, 1): lambda shape, dtype: samples.with_density(shape, dtype, 0.01),
    (SPARSE, 2): lambda shape, dtype: samples.with_density(shape, dtype, 0.001),
    (FLAGGED, 0): lambda shape, dtype: pruned(shape, dtype, 0.3),
    (FLAGGED, 1): lambda shape, dtype: pruned(shape, dtype, 0.01),
}


def smallest_body(x):
    """The bytes between header and checksum of the best choice, found by trying them all."""
    rows = oracle.bits(x)
    beyond = rows.copy()
    beyond[:, -1 if x.is_floating_point() else 0] &= 127 if x.is_floating_point() else 254

    def padded(size):
        return -(-size // 8) * 8

    mask = padded(-(-len(rows) // 8))
    sizes = [padded(rows.size)]
    for (values, steps), flags in (
        (oracle.runs(x), 0),
        (oracle.sparse_runs(x, rows.any(axis=1)), 0),
        (oracle.sparse_runs(x, beyond.any(axis=1)), mask),
    ):
        long_width = 2 if steps.max(initial=0) < 65535 else 4
        codes = [
            padded(len(steps) * width) + padded((steps >= 256**width - 1).sum() * long_width)
            for width in (1, 2, 4)
        ]
        sizes.append(padded(values.size) + min(mask, *codes) + flags)
    return min(sizes)


def round_trip(x, **options):
    blob = rle.compress(x, **options)
    assert (blob.dtype, blob.dim(), blob.device) == (torch.uint8, 1, x.device)
    assert blob.untyped_storage().nbytes() == len(blob)
    assert np.array_equal(blob_format.read(blob), oracle.bits(x))
    restored = rle.decompress(blob)
    assert restored.device == x.device
    oracle.assert_same_bits(restored, x)
    return blob


@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("pattern", PATTERNS, ids=str)
def test_each_method(kernel_device, dtype, pattern):
    x = PATTERNS[pattern]((SIZE,), dtype)
    blob = round_trip(x.to(kernel_device))
    parts = blob_format.parse(blob)
    assert (parts.method, parts.code_width) == pattern
    assert len(blob) == 64 + smallest_body(x) + 8


@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH[::2], ids=str)
@pytest.mark.parametrize("winner", [(RUNS, 1), (SPARSE, 1), (FLAGGED, 1), (FLAGGED, 0)], ids=str)
def test_tiles_that_would_choose_another_method(kernel_device, dtype, winner):
    stretches = {
        (RUNS, 1): bright_runs((17_000,), dtype, 300),
        (SPARSE, 1): samples.with_density((17_000,), dtype, 0.004),
        (FLAGGED, 1): pruned((17_000,), dtype, 0.01),
        (FLAGGED, 0): pruned((17_000,), dtype, 0.3),
    }
    rivals = {
        (RUNS, 1): [stretches[SPARSE, 1]],
        (SPARSE, 1): [stretches[RUNS, 1][:40], torch.zeros(33_000, dtype=dtype)],
        (FLAGGED, 1): [
            stretches[SPARSE, 1],
            stretches[RUNS, 1][:40],
            torch.zeros(33_000, dtype=dtype),
            pruned((17_000,), dtype, 0),
        ],
        (FLAGGED, 0): [
            stretches[SPARSE, 1],
            stretches[RUNS, 1][:900],
            torch.zeros(17_000, dtype=dtype),
        ],
    }
    x = torch.cat(
        [stretches[winner], *rivals[winner][::-1], *rivals[winner], *[stretches[winner]] * 3]
    )
    blob = round_trip(x.to(kernel_device))
    assert blob_format.parse(blob).method == winner[0]
    assert len(blob) == 64 + smallest_body(x) + 8


@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
def test_each_dtype(device, dtype):
    parts = blob_format.parse(round_trip(pruned((9, 50), dtype, 0.1).to(device)))
    assert f"torch.{blob_format.DTYPE_NAMES[parts.dtype]}" == str(dtype)
    assert (parts.shape, parts.method) == ([9, 50], FLAGGED)


@pytest.mark.parametrize("size", [1, 2, 63, 64, 65, 128, 8191, 8192, 8193, 16384, 16385])
def test_sizes_at_borders(kernel_device, size):
    for dtype, make in zip(samples.ONE_PER_WIDTH * 2, PATTERNS.values(), strict=False):
        round_trip(make((size,), dtype).to(kernel_device))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2**40), (1,) * 60, (2, *(1,) * 300, 130)])
def test_shapes(device, shape):
    blob = rle.compress(torch.full(shape, 5.0, device=device))
    assert tuple(blob_format.parse(blob).shape) == shape
    restored = rle.decompress(blob)
    assert restored.shape == shape
    assert restored.flatten().tolist() == [5.0] * math.prod(shape)


@pytest.mark.parametrize("layout", samples.LAYOUTS)
def test_strides_change_no_byte(device, layout):
    for pattern in ((RAW, 0), (RUNS, 1), (FLAGGED, 0)):
        x = PATTERNS[pattern]((3, 50, 130), torch.float32)
        assert rle.compress(samples.laid_out(x.to(device), layout)).cpu().equal(rle.compress(x))


def test_lazy_views_and_parameters(device):
    z = torch.tensor([1 + 2j, 0, 3 - 1j], device=device)
    for x in (z.conj(), z.conj().imag, z[:1].expand(40, 3), torch.nn.Parameter(z.real.clone())):
        assert not round_trip(x).requires_grad


@pytest.mark.parametrize("pattern", PATTERNS, ids=str)
def test_threads(threads, pattern):
    round_trip(PATTERNS[pattern]((700_001,), torch.float32))


@pytest.mark.parametrize("step", [254, 255, 256, 65534, 65535, 65536])
@pytest.mark.parametrize("start", [0, 8100, 16300])
def test_steps_around_the_escapes(device, step, start):
    gaps = torch.tensor([start, *[20] * 300, step, *[20] * 300, step])
    places = (gaps + 1).cumsum(0) - 1
    sparse = torch.zeros(int(places[-1]) + 2, dtype=torch.uint8).index_fill(0, places, 7)
    runs = (torch.arange(len(gaps)) % 2 + 2).byte().repeat_interleave(gaps)
    for x in (sparse, runs):
        assert len(round_trip(x.to(device))) == 64 + smallest_body(x) + 8


def test_a_long_gap_does_not_widen_the_rest():
    x = torch.zeros(5_000_000)
    x[:200_000:20] = torch.arange(1.0, 10_001)
    x[-1] = 1
    assert len(round_trip(x)) < 5 * 10_000 + 128


@pytest.mark.parametrize(("density", "ratio"), [(0.001, 600), (0.5, 1.85)])
def test_float32_shrinks(density, ratio):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2**20, generator=generator)
    x[torch.randperm(len(x), generator=generator)[int(density * len(x)) :]] = 0
    assert x.nbytes / len(round_trip(x)) >= ratio


def test_a_pruned_layer_keeps_its_signs_and_shrinks():
    weight = torch.randn(1024, 1024, generator=torch.Generator().manual_seed(0))
    layer = weight * (weight.abs() > weight.abs().quantile(0.999))
    assert layer.signbit().float().mean() > 0.49
    assert layer.nbytes / len(round_trip(layer)) >= 25
    assert layer.nbytes / len(rle.compress(rle.encode_sparse(layer))) >= 600


def test_plain_tensors_cost_next_to_nothing():
    assert len(round_trip(torch.zeros(2**22))) == 72
    assert len(round_trip(torch.full((2**22,), 0.5))) == 88


def test_a_bool_takes_a_bit():
    mask = torch.rand(80_000, generator=torch.Generator().manual_seed(0)) < 0.5
    assert len(round_trip(mask)) == 10_000 + 72


@pytest.mark.parametrize("shape", [(), (1,), (1001,), (2,) * 12, (3,) * 8, (*(1,) * 14, 1001)])
def test_no_blob_is_over_79_bytes_larger_than_raw(shape):
    x = noise(shape, torch.uint8)
    assert len(round_trip(x)) <= x.nbytes + 79


def test_a_long_shape_costs_16_bytes_at_a_time():
    x = noise((*(1,) * 15, 1001), torch.uint8)
    assert len(round_trip(x)) == x.nbytes + 79 + 16


def test_the_checksum_is_the_last_word(device):
    x = PATTERNS[SPARSE, 1]((3000,), torch.float32).to(device)
    assert round_trip(x, checksum=False)[48:].equal(round_trip(x)[48:-8])


def test_blobs_at_any_address(device):
    x = PATTERNS[FLAGGED, 0]((999,), torch.float64)
    blob = rle.compress(x.to(device))
    for offset in (1, 4, 8):
        oracle.assert_same_bits(rle.decompress(torch.cat((blob[:offset], blob))[offset:]), x)
    oracle.assert_same_bits(rle.decompress(blob.repeat_interleave(2)[::2]), x)


@pytest.mark.parametrize("convert", [bytes, bytearray, memoryview, np.array])
def test_blobs_as_bytes(convert):
    x = PATTERNS[RUNS, 1]((999,), torch.int16)
    oracle.assert_same_bits(rle.decompress(convert(rle.compress(x).numpy())), x)


def assert_stored(encoded, values, steps):
    blob = rle.compress(encoded)
    parts = blob_format.parse(blob)
    restored = rle.decompress(blob, max_bytes=2**63 - 1)
    assert (type(restored), restored.shape) == (type(encoded), encoded.shape)
    assert restored.device == encoded.device
    found_values, found_steps = restored
    oracle.assert_same_bits(found_values, values)
    assert found_steps.dtype == (torch.int64 if math.prod(encoded.shape) >= 2**31 else torch.int32)
    assert found_steps.tolist() == parts.steps.tolist() == steps.tolist()
    assert np.array_equal(parts.values, oracle.bits(values))
    return parts


@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize(("density", "code_width"), [(0, 1), (0.001, 2), (0.02, 1), (0.5, 0)])
def test_stored_encodings(kernel_device, dtype, density, code_width):
    x = samples.with_runs((3, SIZE // 3), dtype, 1 / max(density, 1e-9)).to(kernel_device)
    runs = rle.encode(x)
    assert_stored(runs, *runs)
    mask = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) < density
    sparse = rle.encode_sparse(x, mask.to(kernel_device))
    assert assert_stored(sparse, *sparse).code_width == code_width


@pytest.mark.parametrize("step_dtype", samples.INTEGERS, ids=str)
def test_stored_runs_keep_empty_and_repeated_runs(device, step_dtype):
    values = torch.tensor([5, 0, 5, 0, 6, 0, 5, 0], device=device)[::2]
    lengths = torch.tensor([2, 1, 0, 0], device=device).to(step_dtype)
    assert_stored(rle.Runs(values, lengths, (3,)), values, lengths)


@pytest.mark.parametrize("step_dtype", samples.INTEGERS, ids=str)
def test_stored_steps_of_any_dtype_and_stride(device, step_dtype):
    rng = np.random.default_rng(0)
    for most, code_width in ((4, 0), (min(torch.iinfo(step_dtype).max, 260), 1)):
        gaps = torch.tensor(rng.integers(0, most + 1, 2 * 17_000), device=device).to(step_dtype)
        for steps in (gaps[::2], gaps[:999]):
            values = torch.arange(len(steps), device=device).short()
            sparse = rle.SparseRuns(values, steps, (steps.long().sum() + len(steps) + 3,))
            assert assert_stored(sparse, values, steps).code_width == code_width


def test_a_stored_bitmask_with_empty_tiles(kernel_device, threads):
    gaps = torch.zeros(70_000, dtype=torch.int32, device=kernel_device)
    gaps[[0, 16_384, 16_385, 50_000]] = torch.tensor([17_000, 63, 1, 50_000]).to(gaps)
    values = torch.arange(len(gaps), device=kernel_device).byte()
    assert assert_stored(rle.SparseRuns(values, gaps, (160_000,)), values, gaps).code_width == 0


def test_stored_encodings_drop_their_padding(device):
    x = torch.tensor([0, 4, 0, 0, 9, 0], device=device)
    for encode in (rle.encode, rle.encode_sparse):
        assert_stored(encode(x, capacity=9), *encode(x))
        with pytest.raises(ValueError, match="cut off"):
            rle.compress(encode(x, capacity=1, check=False))


@pytest.mark.parametrize(("usual", "code_width"), [(9, 1), (999, 2), (99_999, 4)])
def test_steps_past_32_bits(device, usual, code_width):
    steps = torch.tensor([usual] * 2500 + [2**32 - 2, 2**32 - 1, 2**45, usual], device=device)
    values = torch.arange(len(steps), device=device).short()
    for encoded in (
        rle.SparseRuns(values, steps, (2**46,)),
        rle.Runs(values, steps, (steps.sum(),)),
    ):
        parts = assert_stored(encoded, values, steps)
        assert (parts.code_width, parts.long_width) == (code_width, 8)


@pytest.mark.large
def test_more_than_2_to_the_31_elements(device):
    x = torch.zeros(2**31 + 5, dtype=torch.uint8, device=device)
    x[[3, 2**31 + 3]] = 9
    blob = rle.compress(x)
    del x
    assert blob_format.parse(blob).steps.tolist() == [3, 2**31 - 1]
    restored = rle.decompress(blob)
    assert restored[-3:].tolist() == [0, 9, 0]
    assert rle.encode_sparse(restored).indices.tolist() == [3, 2**31 + 3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rle.compress("x"), TypeError, "x must be"),
        (lambda: rle.compress(torch.eye(2).to_sparse()), TypeError, "dense"),
        (lambda: rle.compress(torch.ones(1), checksum="no"), TypeError, "checksum must be a bool"),
        (
            lambda: rle.compress(rle.Runs(torch.ones(1), torch.tensor([2]), (3,))),
            ValueError,
            "lengths must sum",
        ),
        (
            lambda: rle.compress(rle.SparseRuns(torch.ones(1), torch.tensor([-2]), (3,))),
            ValueError,
            "gaps must not be below -1",
        ),
        (lambda: rle.decompress(None), TypeError, "blob must be"),
        (lambda: rle.decompress(torch.zeros(64)), TypeError, "uint8"),
        (lambda: rle.decompress(torch.zeros(8, 8).byte()), ValueError, "1-D"),
        (lambda: rle.decompress(torch.zeros(8).byte(), max_bytes=-1), ValueError, "max_bytes"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_codes_of_dtypes_are_the_formats():
    for code, name in enumerate(blob_format.DTYPE_NAMES):
        assert rle.compress(torch.empty(0, dtype=getattr(torch, name)))[17] == code


@pytest.mark.parametrize("dtype", [torch.uint8, torch.half, torch.float32], ids=str)
def test_tiles_that_would_choose_otherwise(kernel_device, dtype):
    # Each tile keeps only the marks that suit it, so those of the tensor's choice are found again.
    patterns = [*PATTERNS.values(), lambda shape, dtype: torch.zeros(shape, dtype=dtype)]
    others = torch.cat([pattern((17_000,), dtype) for pattern in patterns])
    methods = set()
    for pattern in patterns[1:]:
        x = torch.cat((pattern((1 << 17,), dtype), others, pattern((1 << 18,), dtype)))
        blob = round_trip(x.to(kernel_device))
        assert len(blob) == 64 + smallest_body(x) + 8
        methods.add(blob_format.parse(blob).method)
    assert methods >= {RUNS, SPARSE, FLAGGED}


def test_blobs_with_codes_rely_on_no_fresh_memory():
    program = """
import torch, rle
x = torch.zeros(70_000)
x[::301] = 1
print(all(rle.decompress(rle.compress(x, level=level)).equal(x) for level in (0, 1)))
"""
    # With these, glibc fills every allocation with nonzero bytes.
    dirty = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0", "MALLOC_PERTURB_": "165"}
    found = subprocess.check_output([sys.executable, "-c", program], env=os.environ | dirty)
    assert found.split() == [b"True"]
