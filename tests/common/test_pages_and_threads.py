"""Outputs in fresh and in dirty memory, and which calls use threads. See Note [Fresh pages]."""

import pytest
from samples import run_python

ROUND_TRIPS = """
import ctypes, torch, rle

def dirty_heap():
    # Garbage in free memory, with every other 2 MiB of it given back to the system.
    junk = torch.full((24 << 20,), 0xAB, dtype=torch.uint8)
    for at in range(-junk.data_ptr() % 4096, len(junk) - (2 << 20), 4 << 20):
        ctypes.CDLL(None).madvise(ctypes.c_void_p(junk.data_ptr() + at), 2 << 20, 4)

def check(call, *wanted):
    dirty_heap()
    found = call()
    assert all(map(torch.equal, found if isinstance(found, list) else [found], wanted))

torch.manual_seed(0)
for threads in (1, 3):
    torch.set_num_threads(threads)
    for size in (32_769, 1_300_021):
        for density in (0, 1e-5, 0.3):
            x = torch.rand(size) * (torch.rand(size) < density)
            runs, sparse, blob = rle.encode(x), rle.encode_sparse(x), rle.compress(x)
            items = x.split([5, size - 12, 7])
            batch = rle.encode_sparse_batch(items)
            check(lambda: rle.decode(runs), x)
            check(lambda: rle.decode(sparse), x)
            check(lambda: rle.decompress(blob), x)
            check(lambda: rle.decode(batch), *items)
            check(lambda: rle.encode_sparse(x).values, x[x != 0])
        short = rle.Runs(torch.tensor([7.0]), torch.tensor([3]), (size,))
        check(lambda: rle.decode(short, check=False), (torch.arange(size) < 3) * 7.0)
    for count in (1, 5):
        masks = torch.rand(count, 1001, 1103) < 0.001
        encoded = rle.coco.encode(masks)
        check(lambda: rle.coco.decode(encoded), masks)
"""

HEAPS = {
    "fresh": "glibc.malloc.mmap_threshold=65536",
    "reused": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**40}",
}


@pytest.mark.parametrize("heap", HEAPS)
def test_outputs_hold_nothing_of_what_was_there(heap):
    result = run_python("-c", ROUND_TRIPS, GLIBC_TUNABLES=HEAPS[heap], OMP_WAIT_POLICY="passive")
    assert result.returncode == 0, result.stderr


def test_zeros_take_no_memory_until_they_are_touched():
    program = """
import resource, torch, rle
sparse = rle.SparseRuns(torch.tensor([5], dtype=torch.uint8), torch.tensor([7]), (2**30,))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
x = rle.decode(sparse)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**16, x[:9].tolist(), x[-1])
"""
    result = run_python("-c", program)
    assert result.stdout.startswith("True [0, 0, 0, 0, 0, 0, 0, 5, 0] tensor(0"), result.stderr


def test_small_work_stays_on_the_calling_thread():
    """Torch starts its threads at their first use."""
    program = """
import os, numpy as np, torch, rle
torch.set_num_threads(2)
def started_by(size):
    x = torch.from_numpy(np.arange(size, dtype=np.int32) // 64)
    before = len(os.listdir("/proc/self/task"))
    rle.decode(rle.encode(x)), rle.decompress(rle.compress(x))
    return len(os.listdir("/proc/self/task")) - before
print(started_by(2**17), started_by(2**20))
"""
    result = run_python("-c", program)
    assert result.stdout.split() == ["0", "1"], result.stderr
