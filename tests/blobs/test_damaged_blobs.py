"""Whatever bytes a blob holds, it decodes as specified or raises ValueError."""

import struct

import blob_format
import numpy as np
import oracle
import pytest
import samples
import torch
from blob_format import FLAGGED, RAW, RUNS, SPARSE, STORED_RUNS, STORED_SPARSE_RUNS, forge
from test_blobs import PATTERNS

import rle


def as_blob(data, device="cpu"):
    return torch.tensor(list(data), dtype=torch.uint8, device=device)


def flipped(blob, bit):
    damaged = blob.clone()
    damaged[bit // 8] ^= 1 << bit % 8
    return damaged


@pytest.mark.parametrize("pattern", [(RAW, 0), (RUNS, 1), (FLAGGED, 0)], ids=str)
def test_every_flipped_bit_is_caught(pattern):
    blob = rle.compress(PATTERNS[pattern]((3, 67), torch.uint8))
    for bit in range(8 * len(blob)):
        with pytest.raises(ValueError, match="blob"):
            rle.decompress(flipped(blob, bit))


def test_flips_in_every_page_are_caught(kernel_device):
    blob = rle.compress(PATTERNS[RAW, 0]((17_001,), torch.float32).to(kernel_device))
    for bit in [*range(8 * 64, 8 * len(blob), 8 * 4096 - 37), 8 * len(blob) - 65]:
        with pytest.raises(ValueError, match="do not match its checksum"):
            rle.decompress(flipped(blob, bit))


def test_the_header_is_checked_without_the_checksum():
    blob = rle.compress(samples.with_runs((3, 200), torch.int16, 9), checksum=False)
    for bit in range(8 * 64):
        with pytest.raises(ValueError, match="blob"):
            rle.decompress(flipped(blob, bit))


@pytest.mark.parametrize("checksum", [False, True])
def test_every_other_length_is_refused(device, checksum):
    blob = rle.compress(torch.eye(9, device=device), checksum=checksum)
    for size in range(len(blob)):
        with pytest.raises(ValueError, match="cut short"):
            rle.decompress(blob[:size])
    with pytest.raises(ValueError, match="too long"):
        rle.decompress(torch.cat((blob, blob[:1])))


def test_other_versions_and_formats(device):
    blob = rle.compress(torch.ones(3, device=device))
    blob[4] = 3
    with pytest.raises(ValueError, match=r"version 3, but .* reads 1 to 2: upgrade"):
        rle.decompress(blob)
    with pytest.raises(ValueError, match="must start with"):
        rle.decompress(as_blob(b"PK\x03\x04" * 20, device))


def test_max_bytes(device):
    x = torch.zeros(10, 10, device=device)
    for given in (x, rle.encode(x), rle.encode_sparse(x)):
        assert rle.decompress(rle.compress(given), max_bytes=400).shape == (10, 10)
        with pytest.raises(ValueError, match=r"float32 of shape \(10, 10\).* max_bytes, 399"):
            rle.decompress(rle.compress(given), max_bytes=399)
    with pytest.raises(ValueError, match="max_bytes, 17179869184"):
        rle.decompress(as_blob(forge([2**34 + 1], method=SPARSE, code_width=1), device))


def test_the_output_is_allocated_last(device):
    # No machine could allocate these, so any other order would end in "out of memory".
    sound = forge([2**60], method=SPARSE, code_width=1, has_checksum=1)
    short_run = forge([2**60], [7], [1], method=RUNS, count=1, code_width=1)
    for blob in (flipped(as_blob(sound, device), 8 * len(sound) - 1), as_blob(short_run, device)):
        with pytest.raises(ValueError, match=r"damaged|malformed"):
            rle.decompress(blob, max_bytes=2**62)


def coded(method, size, codes, longs=(), **fields):
    fields |= {"count": len(codes), "long_count": len(longs), "long_width": 8 * bool(longs)}
    longs = struct.pack(f"<{len(longs)}Q", *longs)
    return forge([size], [7] * len(codes), codes, longs, method=method, code_width=1, **fields)


MALFORMED = {
    "kind or method": [
        forge([0], kind=4),
        forge([0], method=4),
        forge([0], kind=STORED_RUNS, method=RUNS),
        forge([0], kind=STORED_SPARSE_RUNS, method=FLAGGED),
        forge([0], kind=blob_format.DELTA, method=RUNS),
    ],
    "dtype code 21": [forge([0], dtype=21)],
    "checksum type": [forge([0], has_checksum=2)],
    "base checksum": [forge([0], base=1)],
    "invalid count": [
        forge([9], [1], count=1),
        forge([1], method=SPARSE, count=2),
        forge([1], kind=STORED_RUNS, method=RUNS, code_width=1, count=2**63),
    ],
    "code width": [
        forge([0], code_width=1),
        *(forge([0], method=RUNS, code_width=w) for w in (3, 8)),
    ],
    "number of long": [forge([9], method=RUNS, code_width=1, count=1, long_count=2, long_width=2)],
    "width of long": [
        forge([9], method=RUNS, code_width=2, count=1, long_count=1, long_width=width)
        for width in (0, 2, 6, 16)
    ],
    "cut short": [forge([1], kind=STORED_RUNS, method=RUNS, dtype=14, code_width=4, count=2**62)],
    "size in its shape": [forge([2**63])],
    "fewer than 2\\^63": [forge([2**32, 2**32]), forge([0, 2**62, 2])],
    "lengths do not fit": [
        coded(RUNS, 5, [2, 2]),
        coded(RUNS, 5, [3, 3]),
        coded(RUNS, 5, []),
        coded(RUNS, 255, [255]),
        coded(RUNS, 5, [5], [5]),
        coded(RUNS, 5, [255], [2**32 + 5]),
        forge([5], [7, 7], struct.pack("<2i", -2, 7), method=RUNS, count=2, code_width=4),
        coded(RUNS, 5, [255, 6], [2**64 - 1], kind=STORED_RUNS),
    ],
    "gaps do not fit": [
        coded(SPARSE, 5, [5]),
        coded(SPARSE, 5, [2, 2], kind=STORED_SPARSE_RUNS),
        coded(SPARSE, 999, [255, 255], [300]),
    ],
    "bitmask marks 3": [forge([8], [7, 7], [0b111], method=SPARSE, count=2)],
    "bitmask does not fit": [
        forge([4], [7], [0b10000], method=SPARSE, count=1),
        forge([4], [7], [0, 0, 0, 0, 0, 0, 0, 128], method=SPARSE, count=1),
        forge([4], [7], [0b0100], method=RUNS, count=1),
    ],
}


@pytest.mark.parametrize("message", MALFORMED)
def test_malformed_blobs_with_sound_checksums(device, message):
    for data in MALFORMED[message]:
        with pytest.raises(ValueError, match=message):
            rle.decompress(as_blob(data, device))


def test_choices_that_rle_does_not_make_still_decode(device):
    flags_under_values = forge([4], [7], [0b0010], [0b1011], method=FLAGGED, count=1)
    for data, wanted in (
        (coded(RUNS, 3, [255, 0, 1], [2]), [7, 7, 7]),
        (flags_under_values, [1, 7, 0, 1]),
        (forge([0], method=RUNS), []),
    ):
        assert rle.decompress(as_blob(data, device)).tolist() == wanted


@pytest.mark.parametrize("pattern", PATTERNS, ids=str)
def test_damage_without_the_checksum_is_safe(kernel_device, pattern):
    rng = np.random.default_rng(0)
    blob = rle.compress(PATTERNS[pattern]((2048,), torch.int16).to(kernel_device), checksum=False)
    for _ in range(25):
        damaged = flipped(blob, int(rng.integers(8 * 64, 8 * len(blob))))
        try:
            restored = rle.decompress(damaged)
        except ValueError:
            continue
        assert np.array_equal(oracle.bits(restored), blob_format.read(damaged, strict=False))
