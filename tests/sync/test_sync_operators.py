"""What the operators behind rle.sync sum and refuse."""

from random import Random

import pytest
import torch
from syncing import box_sum

import rle  # noqa: F401

ops = torch.ops.rle


def zeros(size, device="cpu"):
    return torch.zeros(size, dtype=torch.uint8, device=device)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda on: ops._write_message([zeros(8, on)], [], 4), "lead must be a multiple of 8"),
        (lambda on: ops._write_message([zeros(8, on)], [], -8), "lead must be a multiple of 8"),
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


def numbers(*values):
    return torch.tensor(values, dtype=torch.int64)


@pytest.mark.parametrize(
    ("row", "geometry", "message"),
    [
        ({0: 1}, {}, "has no tensor"),
        ({4: 1}, {}, "has no arena"),
        ({5: 64}, {}, "must lie in their arena"),
        ({6: 8}, {}, "aligned to 16 bytes"),
        ({7: 101}, {}, "cannot have 101 changes"),
        ({5: -1}, {}, "cannot have 1 changes"),
        ({2: 1, 3: 5}, {}, "does not have the expected sum"),
        *(({}, wrong, "does not fit the shape") for wrong in ({0: 2}, {1: -1}, {1: 1}, {3: 99})),
    ],
)
def test_a_refused_update_changes_nothing(device, row, geometry, message):
    tensor, arena, applied = zeros(100, device), zeros(64, device), torch.tensor(False)
    arena[16] = 7
    good = [0, 0, 0, 0, 0, 0, 16, 1, 0], [1, 0, 100, 100, 0, 100]
    sums = torch.zeros(3, dtype=torch.int64)
    tables = (
        numbers(*(dict(enumerate(each)) | edit).values())
        for each, edit in zip(good, (row, geometry), strict=True)
    )
    with pytest.raises(ValueError, match=message):
        ops._update_cells([tensor], [arena], *tables, sums, applied)
    assert not tensor.any()
    assert not applied
    ops._update_cells([tensor], [arena], *(numbers(*each) for each in good), sums, applied)
    assert (tensor.nonzero().tolist(), tensor[0], applied) == ([[0]], 7, True)


def test_sizes_that_lead_past_the_end_read_nothing_there(device):
    # The emulator and the sanitizers find any read outside the message.
    found = ops._open_message(zeros(256, device) + 255, 32, 32)
    assert found[1:33].tolist() == [-1] * 32


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
@pytest.mark.parametrize("columns", [136, 600, 1031])
def test_boxes_of_any_width_and_alignment_have_their_sums(device, dtype, columns):
    random = Random(columns)
    noise = torch.randint(256, (70, columns * dtype.itemsize), dtype=torch.uint8)
    whole = noise.to(device).view(dtype)
    widths = [x for x in (1, 2, 7, 8, 24, 71, 135, 256, 257, 599, columns) if x <= columns]
    boxes, geometry = [], []
    for width in 2 * widths:
        top, left = random.randint(0, 5), random.randint(0, columns - width)
        boxes.append([(top, 70), (left, left + width)])
        geometry += 2, top, 70 - top, 70, top, 70, left, width, columns, left, columns
    table = numbers(*[[0, 0, 1, 0, 0, 0, 0, 0, 0]] * len(boxes))
    sums = torch.zeros(len(boxes), 3, dtype=torch.int64)
    ops._update_cells([whole], [], table, numbers(*geometry), sums, None)
    assert sums.view(torch.uint32)[:, :2].tolist() == [box_sum(whole, box) for box in boxes]
