"""What level 1 writes, read back by rle and by the NumPy reader."""

import blob_format
import blob_streams
import numpy as np
import oracle
import pytest
import samples
import torch
from blob_format import FLAGGED, RAW, RUNS, SPARSE
from blob_streams import ALTERNATE, BASE, BLOCK, NO_PREDICTOR, ROWS
from test_blobs import PATTERNS, noise

import rle

WIDTHS = [torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.complex128]
each_width = pytest.mark.parametrize("dtype", WIDTHS, ids=str)


def from_palette(indices, dtype, seed=0):
    """Each index stands for an element of random bits, none of which is zero or a flag."""
    indices = np.asarray(indices)
    palette = np.random.default_rng(seed).integers(0, 256, (indices.max() + 1, dtype.itemsize))
    palette[:, 0] = 2 + np.arange(len(palette)) % 254
    return samples.from_bits(palette[indices.ravel()], dtype, indices.shape)


def skewed(size, dtype, seed=0):
    """Without zeros or runs to speak of, and with some bytes much more common than others."""
    rows = np.random.default_rng(seed).geometric(0.04, (size, dtype.itemsize)) % 254 + 2
    return samples.from_bits(rows, dtype, (size,))


def discs(height, width, dtype, count=12, seed=0):
    rng = np.random.default_rng(seed)
    rows, columns = np.ogrid[:height, :width]
    labels = np.zeros((height, width), int)
    for label in range(1, count + 1):
        y, x, radius = rng.integers(height), rng.integers(width), rng.integers(5, 60)
        labels[(rows - y) ** 2 + (columns - x) ** 2 < radius**2] = label
    return from_palette(labels, dtype)


def nudged(old, share, seed=0):
    """Some elements move by one in their lowest byte, which may wrap."""
    rows = oracle.bits(old).copy()
    rng = np.random.default_rng(seed)
    rows[:, 0] += rng.choice(np.uint8([0, 1, 255]), len(rows), p=[1 - share, share / 2, share / 2])
    return samples.from_bits(rows, old.dtype, old.shape).to(old.device)


def round_trip(x, **options):
    """Returns the blob and its parts."""
    blob = rle.compress(x, level=1, **options)
    oracle.assert_same_bits(rle.decompress(blob), x)
    assert np.array_equal(blob_format.read(blob), oracle.bits(x))
    plain = rle.compress(x, **options)
    parts = blob_format.parse(blob)
    assert len(blob) < len(plain) if parts.version == 2 else blob.equal(plain)
    return blob, parts


def patch_round_trip(new, old):
    blob = rle.diff_state_dict({"w": new}, {"w": old}, level=1)["w"]
    assert np.array_equal(blob_format.read(blob, oracle.bits(old)), oracle.bits(new))
    assert len(blob) <= len(rle.diff_state_dict({"w": new}, {"w": old})["w"])
    oracle.assert_same_bits(rle.patch_state_dict_({"w": old}, {"w": blob})["w"], new)
    return blob, blob_format.parse(blob)


@each_width
@pytest.mark.parametrize("pattern", PATTERNS, ids=str)
def test_every_form_of_level_0(kernel_device, dtype, pattern):
    round_trip(PATTERNS[pattern]((3, 7001), dtype).to(kernel_device))


# A size on each side of every change in the number of lanes or blocks.
@pytest.mark.parametrize("size", [500, 1023, 1024, 2049, 4095, 4100, 8199, BLOCK - 1, BLOCK + 1])
def test_chunks_of_every_number_of_lanes(kernel_device, size):
    _, parts = round_trip(skewed(size, torch.int16).to(kernel_device))
    assert (parts.version, parts.method) == (2, RAW)
    assert 1 < parts.sizes[0] < parts.lengths[0]


def test_each_plane_takes_its_own_codec(kernel_device):
    rows = oracle.bits(noise((2 * BLOCK,), torch.int32)).copy()
    rows[:, 1], rows[:, 3] = 7, oracle.bits(skewed(len(rows), torch.uint8))[:, 0]
    rows[BLOCK:, 2] = 9
    rows[BLOCK + 5, 2] = 200  # One symbol then has all slots but one.
    x = samples.from_bits(rows, torch.int32, (len(rows),))
    sizes = round_trip(x.to(kernel_device))[1].sizes
    assert sizes[:3] + sizes[4:6] == [BLOCK, 1, BLOCK, BLOCK, 1]
    assert sizes[6] < 200
    counts = np.unique(rows[:BLOCK, 3], return_counts=True)[1]
    entropy = -(counts * np.log2(counts / BLOCK)).sum() / 8
    assert entropy < sizes[3] < 1.01 * entropy + 32 + len(counts) + 128


@each_width
def test_rows_are_predicted(kernel_device, dtype):
    x = discs(700, 130, dtype, count=40).to(kernel_device)
    blob, parts = round_trip(x)
    assert (parts.predictor, parts.count > 2 * 1024) == (ROWS, True)
    assert len(blob) < 0.6 * len(rle.compress(x.flatten(), level=1))
    assert len(round_trip(x[..., None])[0]) == len(blob)


@pytest.mark.parametrize(("width", "code_width"), [(60, 1), (900, 2), (70_000, 4)])
def test_rows_with_codes_of_each_width(device, width, code_width):
    rows, columns = np.ogrid[: 400 if width < 999 else 12, :width]
    stripes = np.minimum((columns + rows % 3) // 11, 4 if width < 999 else 40)
    _, parts = round_trip(from_palette(stripes, torch.uint8).to(device))
    assert (parts.predictor, parts.code_width) == (ROWS, code_width)


PAIRS = [(0, 2.5), (2.5, 0), (3, -7), (1, 7), (-0.0, 5), (0, -0.0), (0, 1)]


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("share", [0.001, 0.1, 0.5, "nearly alternating"])
def test_two_values_take_a_bit_an_element(device, dtype, share):
    size = 64 * 301
    chance = torch.rand(size, generator=torch.Generator().manual_seed(0))
    picks = (
        (torch.arange(size) % 2 == 0) ^ (chance < 0.01) if type(share) is str else chance < share
    )
    for pair in PAIRS:
        x = torch.tensor(pair).to(dtype)[picks.long()].view(301, 64).to(device)
        blob, _ = round_trip(x, checksum=False)
        assert len(blob) <= 64 + 16 + size // 8  # The header, the two values, and the bits.


@each_width
def test_a_third_value_is_found_anywhere(kernel_device, dtype):
    picks = np.random.default_rng(0).integers(0, 2, 70_001)
    assert round_trip(from_palette(picks, dtype).to(kernel_device))[1].predictor == ALTERNATE
    for place in (2, 40_000, 70_000):
        x = from_palette(np.where(np.arange(len(picks)) == place, 2, picks), dtype)
        assert round_trip(x.to(kernel_device))[1].predictor == NO_PREDICTOR


def test_bools_of_any_byte(device):
    truths = discs(300, 200, torch.uint8, count=5) > 2
    for x in (truths, samples.with_density((20_000,), torch.bool, 0.2)):
        odd = (x * torch.randint(1, 256, x.shape).byte()).view(torch.bool)
        blob, parts = round_trip(x.to(device))
        assert parts.version == 2
        assert rle.compress(odd.to(device), level=1).equal(blob)


def test_strides_change_no_byte(device):
    for x in (discs(150, 140, torch.int16), skewed(21_000, torch.int16).view(150, 140)):
        blob, _ = round_trip(x.to(device))
        for view in (x.T.contiguous().to(device).T, x.repeat_interleave(2, 1).to(device)[:, ::2]):
            assert rle.compress(view, level=1).equal(blob)


def test_small_and_random_tensors(device):
    """Many of these lose their trial of version 2, and are packed a second time."""
    rng = np.random.default_rng(0)
    seen = set()
    for shape in [(), (0,), (2, 0), (1,), *(tuple(rng.integers(1, 60, 2)) for _ in range(60))]:
        pattern = [*PATTERNS.values()][rng.integers(len(PATTERNS))]
        _, parts = round_trip(pattern(shape, WIDTHS[rng.integers(len(WIDTHS))]).to(device))
        seen.add((parts.version, parts.method))
    assert seen >= {(1, RAW), (1, RUNS), (1, SPARSE), (1, FLAGGED), (2, FLAGGED)}


def test_a_second_pack_finds_the_flags(device):
    """The mask step keeps this tile's marks as sparse, and the losing trial replaces them."""
    x = torch.zeros(128, dtype=torch.float16)
    x[3::32] = torch.tensor([0.1, 2.7, 31.3, 499.0])
    x[11::25] = -0.0
    _, parts = round_trip(x.to(device))
    assert (parts.version, parts.method) == (1, FLAGGED)


def test_encodings(device):
    x = discs(300, 200, torch.int32).to(device)
    sparse = [samples.with_density((90_000,), torch.int16, share) for share in (0.01, 0.3)]
    steps = torch.tensor([3, 0, 7] * 400, dtype=torch.int32, device=device)
    for encoded in (
        rle.encode(x),
        rle.Runs(torch.ones(1200, device=device), steps, (400, 10)),
        *(rle.encode_sparse(each.to(device)) for each in sparse),
        rle.encode(x, dim=0),
    ):
        blob = rle.compress(encoded, level=1)
        assert len(blob) < len(rle.compress(encoded))
        for found, wanted in zip(rle.decompress(blob), encoded, strict=True):
            oracle.assert_same_bits(found, wanted)


def test_what_version_2_cannot_hold_stays_in_version_1(device):
    values = torch.ones(999, device=device)
    empty_runs = rle.Runs(values, torch.arange(999, device=device).eq(0).int(), (1,))
    far_apart = rle.SparseRuns(values, torch.full((999,), 2**32, device=device), (2**42,))
    for encoded in (empty_runs, far_apart):
        assert rle.compress(encoded, level=1).equal(rle.compress(encoded))


@each_width
@pytest.mark.parametrize("share", [0, 0.02, 0.4, 1])
def test_deltas(kernel_device, dtype, share):
    old = noise((3, 7001), dtype).to(kernel_device)
    _, parts = patch_round_trip(nudged(old, share), old)
    assert parts.predictor == (BASE if share > 0 and dtype.itemsize <= 8 else NO_PREDICTOR)


def test_distances_wrap(device):
    edges = torch.tensor([0, 1, -1, 2**63 - 1, -(2**63)])
    for dtype in (torch.int8, torch.int16, torch.int32, torch.int64):
        own = edges.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)
        new, old = torch.cartesian_prod(own, own).repeat(200, 1).to(device).unbind(1)
        assert patch_round_trip(new, old)[1].predictor == BASE


def test_a_training_step_comes_near_its_entropy(device):
    old = noise((400_000,), torch.bfloat16).to(device)
    new = old.view(torch.int16) + (nudged(old, 0.02).view(torch.int16) > old.view(torch.int16))
    share = new.ne(old.view(torch.int16)).float().mean().item()
    entropy = -len(old) * (share * np.log2(share) + (1 - share) * np.log2(1 - share)) / 8
    assert len(patch_round_trip(new.view(torch.bfloat16), old)[0]) < 1.15 * entropy


def test_a_state_dict_of_both_versions_and_other_entries(device):
    def state():
        made = {str(dtype): noise((90, 70), dtype).to(device).T for dtype in WIDTHS}
        made |= {
            "few": noise((500,), torch.float32).to(device),
            "same": made["torch.uint8"].clone(),
        }
        return made | {"flags": made["same"] > 99, "empty": torch.ones(0, device=device)}

    old = state() | {"other": {"step": 1}}
    new = {key: nudged(x, 0.004 if key == "few" else 0.1) for key, x in state().items()}
    new |= {"same": old["same"], "flags": old["same"] > 140}
    ramp = torch.arange(5000, device=device)
    delta = rle.diff_state_dict(new | {"other": {"step": ramp}}, old, level=1)
    assert {blob_format.parse(delta[key]).version for key in new} == {1, 2}
    assert len(delta["other"]) < ramp.nbytes / 4
    rle.patch_state_dict_(old, delta)
    assert old["other"]["step"].cpu().equal(ramp.cpu())
    for key in new:
        oracle.assert_same_bits(old[key], new[key])
    with pytest.raises(ValueError, match="applied twice"):
        rle.patch_state_dict_(old, delta)


def test_overlapping_entries_move_once(device):
    old = noise((9000,), torch.int16).to(device)
    new = nudged(old, 0.3)

    def views(x):
        return {"a": x[:6000], "b": x[3000:], "tied": x[3000:], "bytes": x.view(torch.uint8)}

    delta = rle.diff_state_dict(views(new), views(old), level=1)
    assert {blob_format.parse(blob).predictor for blob in delta.values()} == {BASE}
    rle.patch_state_dict_(views(old), delta)
    assert old.equal(new)


def test_tied_entries_may_differ_in_level(device):
    old = noise((9000,), torch.int16).to(device)
    new, other = nudged(old, 0.3), nudged(old, 0.3, seed=1)
    plain, coded, wrong = (
        rle.diff_state_dict({"w": x}, {"w": old}, level=level)["w"]
        for x, level in ((new, 0), (new, 1), (other, 1))
    )
    state = dict.fromkeys("ab", old.clone())
    with pytest.raises(ValueError, match="are tied, but their deltas differ"):
        rle.patch_state_dict_(state, {"a": plain, "b": wrong})
    assert state["a"].equal(old)
    rle.patch_state_dict_(state, {"a": plain, "b": coded})
    assert state["a"].equal(new)


def test_every_back_end_writes_the_specified_bytes(kernel_device):
    # From flat to steep, so that some chunks lie on each side of the test for noise.
    slopes = np.geomspace(0.002, 0.05, 16)
    rows = np.random.default_rng(0).geometric(slopes, (5000, 16)) % 256
    old = noise((40_000,), torch.bfloat16).to(kernel_device)
    tensors = [
        samples.from_bits(rows, torch.complex128, (5000,)),
        skewed(BLOCK + 9000, torch.float16),
        PATTERNS[FLAGGED, 0]((40_000,), torch.float16),
        discs(500, 130, torch.int32, count=30),
    ]
    blobs = [rle.diff_state_dict({"w": nudged(old, 0.1)}, {"w": old}, level=1)["w"]]
    blobs += [rle.compress(x.to(kernel_device), level=1) for x in tensors]
    for parts in map(blob_format.parse, blobs):
        for chunk, length in zip(parts.chunks, parts.lengths, strict=True):
            assert chunk == blob_streams.chosen_chunk(blob_streams.read_chunk(chunk, length))
    for group in (slice(first, first + 1024) for first in range(0, parts.count, 1024)):
        wanted = blob_streams.chosen_moves(parts.values[group], parts.steps[group], 130)
        assert parts.moves[group].tolist() == wanted


@pytest.mark.parametrize(
    ("level", "error"), [(2, ValueError), (-1, ValueError), ("1", TypeError), (1.0, TypeError)]
)
def test_wrong_levels(level, error):
    with pytest.raises(error, match="level must be"):
        rle.compress(torch.ones(3), level=level)
    with pytest.raises(error, match="level must be"):
        rle.diff_state_dict({}, {}, level=level)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("kept", [0.5, 1])
def test_checksums_that_are_taken_while_a_large_blob_is_written(device, level, kept):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1_900_001, generator=generator).bfloat16()
    x[torch.rand(len(x), generator=generator) >= kept] = 0
    blob = rle.compress(x.to(device), level=level)
    assert len(blob) > 2**20
    assert np.array_equal(blob_format.read(blob), oracle.bits(x))
