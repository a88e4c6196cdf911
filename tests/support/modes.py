"""Torch's global modes."""

import contextlib
import warnings

import torch


@contextlib.contextmanager
def deterministic():
    # Unlike use_deterministic_algorithms, this does not import Inductor, which takes seconds.
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def torch_waits(call):
    """How often torch itself waits for a GPU in the call."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)
