"""How often blobs and deltas wait for the device. docs/formats.md gives these counts."""

import blob_format
import pytest
import torch
from blob_format import FLAGGED, RAW, RUNS, SPARSE
from test_blobs import PATTERNS

import rle

SIZES = (3000, 20_000)  # One tile, and several.


def waits_of(device_work, call, *arguments, **options):
    with device_work() as work:
        call(*arguments, **options)
    return work.waits


@pytest.mark.parametrize(
    ("pattern", "reading"),
    [((RAW, 0), 3), ((RUNS, 1), 4), ((SPARSE, 1), 4), ((SPARSE, 0), 5), ((FLAGGED, 0), 5)],
    ids=str,
)
def test_tensors(device_work, pattern, reading):
    for size in SIZES:
        x = PATTERNS[pattern]((size,), torch.float32)
        blob, unchecked = rle.compress(x), rle.compress(x, checksum=False)
        parts = blob_format.parse(blob)
        assert (parts.method, parts.code_width) == pattern
        assert waits_of(device_work, rle.compress, x) == 1
        assert waits_of(device_work, rle.decompress, blob) == reading
        assert waits_of(device_work, rle.decompress, unchecked) == reading - 1


@pytest.mark.parametrize(
    ("encode", "pattern", "reading"),
    [
        (rle.encode, (RUNS, 1), 4),
        (rle.encode_sparse, (SPARSE, 1), 4),
        (rle.encode_sparse, (SPARSE, 0), 5),
    ],
)
def test_encodings(device_work, encode, pattern, reading):
    for size in SIZES:
        encoded = encode(PATTERNS[pattern]((size,), torch.float32))
        assert waits_of(device_work, rle.compress, encoded) == 2
        assert waits_of(device_work, rle.decompress, rle.compress(encoded)) == reading


@pytest.mark.parametrize(
    ("pattern", "patching"), [((RAW, 0), 5), ((SPARSE, 1), 8), ((SPARSE, 0), 11)], ids=str
)
def test_deltas_wait_as_often_for_each_key(device_work, pattern, patching):
    new = {str(size): PATTERNS[pattern]((size,), torch.float32) for size in SIZES}
    old = {key: torch.zeros_like(x) for key, x in new.items()}
    assert waits_of(device_work, rle.diff_state_dict, new, old) == len(new)
    delta = rle.diff_state_dict(new, old)
    assert waits_of(device_work, rle.patch_state_dict_, old, delta) == patching * len(new)
