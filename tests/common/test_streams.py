"""What only a real GPU can get wrong. Where a test takes a device, the CPU rehearses it."""

from concurrent.futures import ThreadPoolExecutor

import oracle
import pytest
import torch
from samples import with_runs

import rle

SIZE = 100_000


def delay(device):
    """Keeps the current stream busy for a good part of a second."""
    if device.type == "cuda":
        torch.cuda._sleep(10**9)


def test_kernels_queue_behind_pending_work_on_a_side_stream(device):
    module = torch.get_device_module(device)
    wanted = with_runs((SIZE,), torch.int32, 5).to(device)
    x, out = torch.zeros_like(wanted), torch.zeros_like(wanted)
    side = module.Stream()
    module.synchronize()
    with module.stream(side):
        # The first round loads kernels and allocates, and both may wait for the whole device.
        for _ in range(2):
            x.zero_()
            out.zero_()
            delay(device)
            x.copy_(wanted)
            rle.decode(rle.encode(x, SIZE, check=False), out=out, check=False)
            never_waited = device.type == "cpu" or not side.query()
            runs = rle.encode(out)
    module.synchronize()
    assert never_waited
    oracle.assert_same_bits(out, wanted)
    oracle.assert_entries(runs, oracle.runs(wanted))


def test_calls_from_fresh_threads(device):
    xs = [with_runs((SIZE,), torch.int16, 3, seed).to(device) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(xs, pool.map(lambda x: rle.decode(rle.encode(x)), xs), strict=True):
            oracle.assert_same_bits(found, x)


@pytest.mark.gpu_only
def test_every_gpu_while_the_first_is_current():
    x = with_runs((SIZE,), torch.int32, 5)
    for index in range(torch.cuda.device_count()):
        found = rle.decode(rle.encode(x.cuda(index)))
        assert (found.device.index, torch.cuda.current_device()) == (index, 0)
        oracle.assert_same_bits(found, x)


@pytest.mark.gpu_only
def test_a_capture_survives_the_calls_that_it_cannot_hold():
    x = torch.ones(SIZE, device="cuda")
    batch = rle.encode_batch([x, x[:7]])
    rle.encode(x, 4, check=False)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="CUDA graph: it waits"):
            rle.encode(x)
        with pytest.raises(RuntimeError, match="CUDA graph: it copies"):
            rle.decode(batch, check=False)
        runs = rle.encode(x, 4, check=False)
    x[10:] = 2
    graph.replay()
    assert runs.lengths.tolist() == [10, SIZE - 10, 0, 0]
