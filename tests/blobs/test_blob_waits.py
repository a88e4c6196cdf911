"""How often blobs and deltas wait for the device, and how many kernels they launch."""

import blob_format
import oracle
import pytest
import torch
from blob_format import FLAGGED, RAW, RUNS, SPARSE
from test_blobs import PATTERNS
from wrappers import quantized

import rle

SIZES = (3000, 20_000)  # One tile, and several.
DELTA_PATTERNS = [(RAW, 0), (SPARSE, 1), (SPARSE, 0)]


def work_of(device_work, call, *arguments, **options):
    with device_work() as work:
        call(*arguments, **options)
    return work


@pytest.mark.parametrize("pattern", [*DELTA_PATTERNS, (RUNS, 1), (FLAGGED, 0)], ids=str)
def test_tensors(device_work, pattern):
    for size in SIZES:
        x = PATTERNS[pattern]((size,), torch.float32)
        blob = rle.compress(x)
        parts = blob_format.parse(blob)
        assert (parts.method, parts.code_width) == pattern
        assert work_of(device_work, rle.compress, x).waits == 1
        assert work_of(device_work, rle.decompress, blob).waits == 2


@pytest.mark.parametrize(
    ("encode", "pattern"),
    [(rle.encode, (RUNS, 1)), (rle.encode_sparse, (SPARSE, 1)), (rle.encode_sparse, (SPARSE, 0))],
)
def test_encodings(device_work, encode, pattern):
    for size in SIZES:
        encoded = encode(PATTERNS[pattern]((size,), torch.float32))
        assert work_of(device_work, rle.compress, encoded).waits == 2
        assert work_of(device_work, rle.decompress, rle.compress(encoded)).waits == 2


@pytest.mark.parametrize("pattern", [(SPARSE, 1), (RUNS, 0), (FLAGGED, 0)], ids=str)
def test_level_1_adds_one_wait_to_writing(device_work, pattern):
    x = PATTERNS[pattern]((200, 100), torch.uint8).int()
    blob = rle.compress(x, level=1)
    assert blob_format.parse(blob).version == 2
    assert work_of(device_work, rle.compress, x, level=1).waits == 2
    assert work_of(device_work, rle.compress, rle.encode(x), level=1).waits == 3
    assert work_of(device_work, rle.decompress, blob).waits == 2


def diff_and_patch(device_work, new, old, level=0):
    diffing = work_of(device_work, rle.diff_state_dict, new, old, level=level)
    delta = rle.diff_state_dict(new, old, level=level)
    patching = work_of(device_work, rle.patch_state_dict_, old, delta)
    for key in new:
        oracle.assert_same_bits(old[key], new[key])
    return diffing, patching


@pytest.mark.parametrize("layers", [2, 30])
@pytest.mark.parametrize(("level", "launches"), [(0, (6, 18)), (1, (10, 23))])
def test_a_state_dict_costs_a_fixed_number_of_launches(device_work, layers, level, launches):
    new = {
        f"{layer} {pattern}": PATTERNS[pattern]((3000 + 500 * layer,), torch.float32)
        for layer in range(layers)
        for pattern in DELTA_PATTERNS
    }
    diffing, patching = diff_and_patch(
        device_work, new, {key: torch.zeros_like(x) for key, x in new.items()}, level
    )
    assert (diffing.launches, patching.launches) == launches
    assert (diffing.waits, patching.waits) == (1 + level, 2)


def test_dtypes_and_tied_weights_add_no_waits(device_work):
    def state(value):
        tied = torch.full((9000,), value, dtype=torch.bfloat16)
        return {
            "a": tied,
            "b": tied.detach(),
            "steps": torch.tensor(value),
            "empty": torch.zeros(0),
        }

    diffing, patching = diff_and_patch(device_work, state(2), state(1))
    assert (diffing.waits, patching.waits) == (1, 2)


def test_the_parts_of_bundles_add_one_wait_to_a_patch(device_work):
    new, old = ({str(key): quantized([key, value], 1.0) for key in range(9)} for value in (2, 1))
    assert work_of(device_work, rle.diff_state_dict, new, old).waits == 1
    assert (
        work_of(device_work, rle.patch_state_dict_, old, rle.diff_state_dict(new, old)).waits == 3
    )
