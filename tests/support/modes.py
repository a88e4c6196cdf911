"""Torch's global modes, as context managers."""

import contextlib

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
