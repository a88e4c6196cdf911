"""Ctrl-C at chosen moments, without signals or clocks."""

import gc
import inspect
import sys

import pytest
import torch


class _Interrupter:
    """Raises on entering a Python function that it has not yet raised in."""

    def __init__(self):
        self.seen = set()
        self.latest = None

    def trace(self, frame, event, _):
        # Closing a generator shows as a call too, but Python checks for no signal there.
        if frame.f_code not in self.seen and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            self.seen.add(frame.f_code)
            self.latest = frame.f_code
            raise KeyboardInterrupt  # This also ends the tracing.

    def is_interrupted(self, call):
        self.latest, before, collects = None, sys.gettrace(), gc.isenabled()
        gc.disable()  # The finalizers of other tests' garbage must not run in the call.
        sys.settrace(self.trace)
        try:
            call()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(before)
            if collects:
                gc.enable()
        if self.latest is not None:
            pytest.fail(f"an interrupt was swallowed in {self.latest}")
        return False


def interrupt_every_function(prepare):
    """Interrupts a new call from `prepare` in each function that it runs, finalizers included.

    It yields each call once that has raised, and ends with one that runs through.
    """
    interrupter = _Interrupter()
    while interrupter.is_interrupted(call := prepare()):
        assert torch.is_grad_enabled()
        yield call
