import torch

import rle


def test_operators_reach_the_emulator(device_work):
    with device_work() as work:
        rle.encode(torch.ones(5))
    assert (work.launches, work.waits, work.uploads) == (3, 1, 0)
