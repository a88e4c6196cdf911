"""Runs programs with little memory to spare."""

from samples import run_python

# Each program runs in a Python of its own, in which `within(bytes)` limits the address space.
PRELUDE = """
import contextlib, resource, torch, rle

@contextlib.contextmanager
def within(room):
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)

torch.manual_seed(0)
torch.set_num_threads(2)
torch.ones(2**20).sum()  # Starts the threads.
"""


def run_limited(program):
    # The heap must hand back what is freed, or that would be room on top of the limit.
    heap = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1"}
    result = run_python("-c", PRELUDE + program, **heap)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()
