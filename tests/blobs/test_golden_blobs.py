"""The files in golden/ are blobs of each version. They must decode for good: never write them anew.

Only reading is promised. What the writer chooses is free to improve, and test_blobs.py checks it.
"""

from pathlib import Path

import blob_format
import numpy as np
import oracle
import pytest
import torch

import rle

FOLDER = Path(__file__).parents[1] / "golden"


def _at(size, places, values, dtype):
    x = torch.zeros(size, dtype=dtype)
    x[places] = torch.as_tensor(values).to(dtype)
    return x


def _pruned(size, every):
    index = torch.arange(size)
    return ((index % 7 - 3.5) * (index % every == 0)).half()


_RAMP = torch.arange(200)
TENSORS = {
    "scalar": torch.tensor(1.5, dtype=torch.float64),
    "empty": torch.empty(2, 0, 300, dtype=torch.int8),
    "raw_two_pages": torch.arange(1, 1101, dtype=torch.int32),
    "runs_codes": torch.arange(1, 21).short().repeat_interleave(torch.tensor([30] * 19 + [300])),
    "runs_bitmask": (_RAMP // 2 + 2).view(10, 20),
    "sparse_codes_16": _at(99_999, [*range(0, 9000, 300), 99_998], range(1, 32), torch.float32),
    "sparse_bitmask": (_RAMP * (_RAMP % 2) * 1j).to(torch.complex64),
    "flagged_codes": _pruned(1000, 100),
    "flagged_bitmask": _pruned(1000, 3),
    "bool": _RAMP % 3 == 0,
    "float8_e8m0fnu": (_RAMP // 50 * 60).byte().view(torch.float8_e8m0fnu),
    "float4_e2m1fn_x2": _at(200, [*range(0, 200, 3)], [1] * 66 + [0x88], torch.uint8).view(
        torch.float4_e2m1fn_x2
    ),
}
ENCODINGS = {
    "stored_runs": rle.Runs(torch.tensor([5, 5, 6]).byte(), torch.tensor([2, 0, 1]).int(), (3,)),
    "stored_sparse_bitmask": rle.encode_sparse((_RAMP % 2).float().to(torch.float8_e5m2)),
    "stored_sparse_codes_32": rle.SparseRuns(
        torch.ones(9, dtype=torch.bfloat16), torch.tensor([10**6] * 8 + [2**40]), (2**41,)
    ),
}
BASE = torch.arange(3000).short().view(torch.bfloat16)
DELTAS = {
    "delta_unchanged": BASE,
    "delta_codes": BASE.index_fill(0, torch.tensor([5, 6, 2999]), float("-inf")),
    "delta_bitmask": BASE.index_fill(0, torch.arange(0, 3000, 5), 1),
}


# Version 2.
_LONG = torch.arange(17_500)
_HASHED = _LONG * _LONG * 2654435761 >> 9
_DISTANCE = (_RAMP[:, None] - 90) ** 2 + (_RAMP[:150] - 60) ** 2
CODED_TENSORS = {
    "two_blocks": (_LONG % 2 + (_HASHED % 23 == 0) * 4 + 0x4102).short(),
    "raw_planes": (_HASHED[:300] % 256 + 0x70300).int(),
    "flagged_chunks": _pruned(3000, 3),
    "rows": (_DISTANCE // 1500).int(),
    "two_values": torch.where(_HASHED[:999] % 2 == 0, 1.25, -3.0),
}
CODED_ENCODINGS = {"stored_chunks": rle.encode_sparse((_HASHED % 97 == 0) * 3.0)}
CODED_DELTAS = {
    "delta_distances": (BASE.view(torch.int16) + (_HASHED[:3000] % 9 - 4).div(4).short()).view(
        torch.bfloat16
    )
}
TENSORS |= CODED_TENSORS
ENCODINGS |= CODED_ENCODINGS
DELTAS |= CODED_DELTAS


def golden(name):
    version = 2 if name in CODED_TENSORS | CODED_ENCODINGS | CODED_DELTAS else 1
    blob = torch.from_numpy(np.fromfile(FOLDER / f"{name}.v{version}.rle", np.uint8))
    assert blob[4] == version
    return blob


@pytest.mark.parametrize("name", TENSORS)
def test_tensors(kernel_device, name):
    x, blob = TENSORS[name], golden(name)
    assert np.array_equal(blob_format.read(blob), oracle.bits(x))
    oracle.assert_same_bits(rle.decompress(blob.to(kernel_device)), x)


@pytest.mark.parametrize("name", ENCODINGS)
def test_encodings(kernel_device, name):
    encoded, blob = ENCODINGS[name], golden(name)
    restored = rle.decompress(blob.to(kernel_device), max_bytes=2**42)
    assert (type(restored), restored.shape) == (type(encoded), encoded.shape)
    for found, wanted in zip(restored, encoded, strict=True):
        oracle.assert_same_bits(found, wanted)


# Bools that store True in other bytes than 1, written by a release that kept those bytes.
ODD_BOOLS = [
    (_RAMP * step % 3 * 127 + (_RAMP % 9 == 0)).byte().view(torch.bool) for step in (1, 2, 3)
]


def test_bools_of_any_byte(kernel_device):
    first, *later = ODD_BOOLS
    state = {"w": rle.decompress(golden("odd_bools").to(kernel_device))}
    assert state["w"].view(torch.uint8).cpu().equal(first.view(torch.uint8))
    for step, new in enumerate(later, 1):
        rle.patch_state_dict_(state, {"w": golden(f"odd_bools_delta_{step}")})
        assert state["w"].view(torch.uint8).cpu().equal(new.view(torch.uint8))


@pytest.mark.parametrize("name", DELTAS)
def test_deltas(kernel_device, name):
    new, blob = DELTAS[name].to(kernel_device), golden(name)
    state = {"w": BASE.to(kernel_device, copy=True)}
    assert np.array_equal(blob_format.read(blob, oracle.bits(BASE)), oracle.bits(new))
    oracle.assert_same_bits(rle.patch_state_dict_(state, {"w": blob})["w"], new)
