"""The hook's payloads and residuals, which need no process group."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rle.distributed import _payload, _residuals


@given(st.lists(st.sampled_from([0, 1, 32_768, 65_535, 65_536, 131_071, 131_072]), min_size=2))
def test_payloads_hold_any_gaps(device, gaps):
    *positions, size = ((torch.tensor(gaps[:6]) + 1).cumsum(0) - 1).tolist()
    positions = torch.tensor(positions, device=device)
    values = torch.arange(1.0, len(positions) + 1, device=device)
    scale = torch.ones((), device=device)
    entries = _payload.capacity(len(positions), size)
    payload = _payload.pack(values, positions, scale, entries)
    bucket = torch.ones(size, device=device)
    assert _payload.average_into(bucket, torch.stack([payload, payload]), scale, entries)
    assert torch.equal(bucket, torch.zeros_like(bucket).index_copy(0, positions, values))


@pytest.mark.parametrize("keep_old", [False, True])
@pytest.mark.parametrize("finite", [False, True])
def test_residuals_are_kept_or_dropped_without_reading_the_verdict(finite, keep_old):
    class OnDevice(torch.Tensor):
        is_cpu = False
        __bool__ = None

    residuals = _residuals.Residuals({"a": torch.zeros(2), "b": torch.zeros(1)})
    residuals.load({"a": torch.tensor([5.0, 6]), "b": torch.tensor([7.0])})
    verdict = torch.tensor(finite).as_subclass(OnDevice)
    residuals.replace_if(verdict, ("b", "a"), torch.arange(3.0), keep_old)
    found = {name: residual.tolist() for name, residual in residuals.save().items()}
    old = {"a": [5, 6], "b": [7]} if keep_old else {"a": [0, 0], "b": [0]}
    assert found == ({"a": [1, 2], "b": [0]} if finite else old)
