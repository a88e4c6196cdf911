"""Whatever bytes a blob of version 2 holds, it decodes as specified or raises ValueError."""

import blob_format
import numpy as np
import oracle
import pytest
import torch
from blob_format import DELTA, FLAGGED, RAW, RUNS, SPARSE, STORED_RUNS, forge_chunks
from blob_streams import ALTERNATE, BASE, BLOCK, ROWS, write_chunk
from test_blobs import PATTERNS, noise
from test_damaged_blobs import as_blob, flipped
from test_level1 import discs, from_palette, nudged, skewed

import rle

SAMPLES = {
    "raw": lambda: skewed(1100, torch.uint8),
    "rows": lambda: discs(90, 70, torch.int16),
    "two values": lambda: from_palette(np.random.default_rng(0).binomial(1, 0.1, 3000), torch.half),
    "flagged": lambda: PATTERNS[FLAGGED, 0]((700,), torch.int32) & 0x303,
    "all lanes": lambda: skewed(BLOCK, torch.uint8) // 32 + 2,
}


def sample(name, device="cpu", **options):
    blob = rle.compress(SAMPLES[name]().to(device), level=1, **options)
    assert blob[4] == 2
    return blob


@pytest.mark.parametrize("name", ["raw", "rows", "two values", "flagged"])
def test_every_flipped_bit_is_caught(name):
    blob = sample(name)
    for bit in range(8 * len(blob)):
        with pytest.raises(ValueError, match="blob"):
            rle.decompress(flipped(blob, bit))


def test_a_damaged_delta_writes_nothing(device):
    old = noise((3000,), torch.int16).to(device)
    before = old.clone()
    blob = rle.diff_state_dict({"w": nudged(old, 0.05)}, {"w": old}, level=1)["w"]
    assert blob_format.parse(blob).predictor == BASE
    for bit in range(0, 8 * len(blob), 23):
        with pytest.raises(ValueError, match="at key 'w': blob"):
            rle.patch_state_dict_({"w": old}, {"w": flipped(blob, bit)})
    assert old.equal(before)


def test_the_header_is_checked_without_the_checksum():
    blob = sample("rows", checksum=False)
    for bit in range(8 * 64):
        with pytest.raises(ValueError, match="blob"):
            rle.decompress(flipped(blob, bit))
    blob[4] = 1
    with pytest.raises(ValueError, match="header's checksum"):
        rle.decompress(blob)


def test_every_other_length_is_refused():
    blob = sample("rows")
    for size in range(len(blob)):
        with pytest.raises(ValueError, match="cut short"):
            rle.decompress(blob[:size])
    with pytest.raises(ValueError, match="too long"):
        rle.decompress(torch.cat((blob, blob[:8])))


@pytest.mark.parametrize("name", SAMPLES)
def test_both_readers_agree_on_damage_without_the_checksum(kernel_device, name):
    rng = np.random.default_rng(0)
    blob = sample(name, kernel_device, checksum=False)
    for _ in range(30):
        damaged = flipped(blob, int(rng.integers(8 * 64, 8 * len(blob))))
        try:
            restored = rle.decompress(damaged)
        except ValueError:
            continue
        assert np.array_equal(oracle.bits(restored), blob_format.read(damaged, strict=False))


def test_huge_sizes_are_refused_from_the_header(device):
    # No machine could allocate these, so a later check would end in "out of memory".
    for fields in (
        {"count": 2**58},
        {"count": 2**58, "method": RUNS, "predictor": ALTERNATE},
        {"count": 1, "method": FLAGGED, "code_width": 1},
    ):
        with pytest.raises(ValueError, match="size of the chunks"):
            rle.decompress(as_blob(forge_chunks([2**58], [7], **fields), device), max_bytes=2**62)
    with pytest.raises(ValueError, match="cut short"):
        rle.decompress(as_blob(forge_chunks([2**58], count=2**58, long_count=2**50), device))
    with pytest.raises(ValueError, match="max_bytes, 1099"):
        rle.decompress(sample("raw", device), max_bytes=1099)


PLANE = [1, 2, 2, 2] * 100
CHUNK = write_chunk(PLANE, {1: 10, 2: 30})


def one_chunk(chunk, **options):
    return forge_chunks([len(PLANE)], chunk, method=RAW, count=len(PLANE), **options)


def with_moves(lengths, moves, shape=(3, 4)):
    fields = {"method": RUNS, "count": len(moves), "code_width": 1, "predictor": ROWS}
    return forge_chunks(shape, range(5, 5 + len(moves)), lengths, moves, sizes=[], **fields)


MALFORMED = {
    "invalid predictor": [
        forge_chunks([0], predictor=4),
        forge_chunks([1], [7], count=1, predictor=BASE),
        forge_chunks([9], kind=DELTA, method=SPARSE, predictor=BASE),
        *(
            forge_chunks([9], kind=DELTA, dtype=dtype, method=SPARSE, code_width=1, predictor=BASE)
            for dtype in (0, 14)
        ),
        *(with_moves([4], [0], shape) for shape in ([], [4], [1, 4, 1])),
        forge_chunks([2, 2], method=SPARSE, code_width=1, predictor=ROWS),
        forge_chunks([2, 2], method=RUNS, predictor=ROWS),
        forge_chunks([9], method=RUNS, count=1, predictor=ALTERNATE),
        forge_chunks([9], count=9, predictor=ALTERNATE),
        forge_chunks([9], kind=DELTA, method=SPARSE, count=2, predictor=ALTERNATE),
    ],
    "invalid count": [forge_chunks([1], kind=STORED_RUNS, method=RUNS, code_width=1, count=2)],
    "size of the chunks": [
        one_chunk(b""),
        one_chunk(bytes(401)),
        one_chunk(b"1", long_count=2**63),
    ],
    "chunks do not decode": [
        one_chunk(CHUNK, sizes=[len(CHUNK) + 2]),
        one_chunk(CHUNK, sizes=[1]),
        one_chunk(CHUNK, sizes=[65535]),
        one_chunk(CHUNK[:2]),
        one_chunk(CHUNK[:37]),  # Within the state.
        one_chunk(CHUNK[:38]),
        one_chunk(CHUNK[:-2]),
        one_chunk(CHUNK + b"\0"),
        one_chunk(CHUNK + b"\0\0"),
        one_chunk(bytes(32) + CHUNK[34:]),  # No symbol.
        one_chunk(b"\xff" * 32 + CHUNK[32:]),
        one_chunk(CHUNK[:32] + bytes([0, 0]) + CHUNK[34:]),
        one_chunk(CHUNK[:32] + bytes([176, 1]) + CHUNK[34:]),  # A weight of 16,385.
        one_chunk(CHUNK[:34] + bytes(4) + CHUNK[38:]),
        forge_chunks([50], b"", bytes(10), dtype=2, count=50),
        forge_chunks([50], bytes(60), b"7", dtype=2, count=50),
        with_moves([0, 4, 4], [96, 0, 0]),  # It names itself.
        with_moves([4, 0, 4], [0, 32, 0]),  # A run before the first.
        with_moves([4, 0, 4], [0, 64, 0]),
        with_moves([4, 0, 4], [0, 96 - 5, 0]),  # A length of -1.
        with_moves([254, 0, 1], [0, 97, 0], (2, 254)),  # The escape.
    ],
    "lengths do not fit": [with_moves([4, 0, 4], [0, 97, 0]), with_moves([255], [0], (5, 51))],
}


@pytest.mark.parametrize("message", MALFORMED)
def test_malformed_blobs_with_sound_checksums(kernel_device, message):
    for data in MALFORMED[message]:
        with pytest.raises(ValueError, match=message):
            rle.decompress(as_blob(data, kernel_device))


def test_choices_that_rle_does_not_make_still_decode(kernel_device):
    for data, wanted in (
        (one_chunk(CHUNK), PLANE),
        (one_chunk(write_chunk(PLANE, {1: 160, 2: 160, 7: 0})), PLANE),
        (one_chunk(write_chunk([9] * 400, {9: 1})), [9] * 400),
        (one_chunk(PLANE, sizes=[]), PLANE),
        (forge_chunks([0], sizes=[]), []),
        (with_moves([4, 9, 9], [0, 96 - 4, 96 + 4]), [[5] * 4] * 3),  # With an empty run.
    ):
        blob = as_blob(data, kernel_device)
        assert rle.decompress(blob).tolist() == wanted
        assert blob_format.read(blob).ravel().tolist() == np.ravel(wanted).tolist()
