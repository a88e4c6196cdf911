"""The emulator must catch each kind of fault, and let the same kernel pass without it."""

import signal

import emulation
import pytest
import torch

import rle

pytestmark = pytest.mark.usefixtures("emulator")

WRONG = "wrong result"
NOT_ALL = "a barrier or warp operation that not all threads reach"


def outcomes(name, seed=1):
    """How the kernel fared with its fault, and then without."""
    ran = emulation.run_program("faulty_kernels", name, seed)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.splitlines()


@pytest.mark.parametrize(
    ("name", "symptom"),
    [
        ("missing_barrier", WRONG),
        ("lanes_in_lockstep", WRONG),
        ("early_overwrite", WRONG),
        ("unwritten_shared", WRONG),
        ("unwritten_scratch", WRONG),
        ("reduction_on_every_thread", WRONG),
        ("scan_not_associative", WRONG),
        ("misaligned_vector", "a misaligned vector access"),
        ("skipped_barrier", NOT_ALL),
        ("skipped_shuffle", NOT_ALL),
        ("no_blocks", "0 blocks, outside the limits"),
        ("too_many_blocks", f"{2**31} blocks, outside the limits"),
        ("too_many_parameters", "4097 bytes of parameters"),
        ("too_much_shared", "49153 bytes of shared memory"),
    ],
)
def test_faults_show_with_every_seed(name, symptom):
    for seed in range(1, 4):
        faulty, sound = outcomes(name, seed)
        assert symptom in faulty
        assert sound == "right result"


def test_faults_name_their_line():
    assert "faulty_kernels.cpp:" in outcomes("skipped_barrier")[0]


def test_the_seed_sets_the_order_of_blocks():
    # One order in six is the natural one, which hides the fault.
    found = [outcomes("blocks_in_order", seed)[0] for seed in range(1, 13)]
    assert found.count(WRONG) > 6
    assert found == [outcomes("blocks_in_order", seed)[0] for seed in range(1, 13)]


@pytest.mark.parametrize(
    "name", ["write_before_scratch", "write_after_scratch", "write_after_shared"]
)
def test_writes_out_of_bounds(name):
    ran = emulation.run_program("faulty_kernels", name, 1)
    if emulation.is_sanitized():
        assert "AddressSanitizer: use-after-poison" in ran.stderr
    else:
        faulty, sound = ran.stdout.splitlines()
        assert "an out-of-bounds write" in faulty
        assert sound == "right result"


def test_the_host_cannot_read_scratch():
    ran = emulation.run_program("faulty_kernels", "read_on_host", 1)
    assert ran.returncode == -signal.SIGSEGV or "AddressSanitizer: SEGV" in ran.stderr


def test_operators_reach_the_emulator(device_work):
    with device_work() as work:
        rle.encode(torch.ones(5))
    assert (work.launches, work.waits, work.uploads) == (2, 1, 0)
    with device_work() as work:
        rle.encode_batch([torch.ones(5), torch.ones(2)])
    assert work.uploads > 0
