"""What the operators behind rle.sync refuse."""

import pytest
import torch

import rle  # noqa: F401

ops = torch.ops.rle


def zeros(size, device="cpu"):
    return torch.zeros(size, dtype=torch.uint8, device=device)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda on: ops._write_keyframe([zeros(8, on)], 4), "lead must be a multiple of 8"),
        (lambda on: ops._write_keyframe([zeros(8, on)], -8), "lead must be a multiple of 8"),
        (lambda on: ops._seal_message(zeros(8, on), zeros(8)), "as long as its fixed fields"),
        (lambda on: ops._seal_message(zeros(128, on), zeros(136)), "fit the message"),
        (lambda on: ops._seal_message(zeros(128, on), zeros(8)), "hold the fixed fields"),
        (lambda on: ops._open_message(zeros(129, on)[1:], 1, 1), "aligned to 8 bytes"),
        (lambda on: ops._open_message(zeros(256, on)[::2], 1, 1), "contiguous"),
        (lambda on: ops._open_message(zeros(128, on), 17, 1), "message's 16 words"),
        (lambda on: ops._open_message(zeros(128, on), 1, -1), "message's 16 words"),
    ],
)
def test_refusals(device, call, message):
    with pytest.raises(ValueError, match=message):
        call(device)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"lead": 3}, "lead must be"),
        ({"table": torch.zeros(2, 2, dtype=torch.int64)}, "table must be"),
        ({"table": torch.zeros(1, 2)}, "table must be"),
    ],
)
def test_a_refused_step_changes_nothing(device, wrong, message):
    old, applied = zeros(100, device), torch.zeros(1, dtype=torch.bool)
    given = {"lead": 8, "joined": zeros(0, device), "table": torch.zeros(1, 2, dtype=torch.int64)}
    with pytest.raises(ValueError, match=message):
        ops._write_step([old + 1], [old], **given | wrong, applied=applied)
    assert not old.any()
    assert not applied


def test_sizes_that_lead_past_the_end_read_nothing_there(device):
    # The emulator and the sanitizers find any read outside the message.
    found = ops._open_message(zeros(256, device) + 255, 32, 32)
    assert found[1:33].tolist() == [-1] * 32
