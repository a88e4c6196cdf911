"""Calls whose inputs another thread is writing."""

import contextlib
import itertools
import threading

import torch


@contextlib.contextmanager
def rewriting(target, *states):
    """Copies each of `states` into `target` in turn, until the block ends."""
    stop, started = threading.Event(), threading.Event()
    stream = torch.cuda.Stream(target.device) if target.is_cuda else None
    if stream is not None:
        torch.cuda.synchronize(target.device)

    def write():
        # Through .data, as a collective does, so that no version counter tells of it.
        for state in itertools.cycle(states):
            with contextlib.nullcontext() if stream is None else torch.cuda.stream(stream):
                target.data.copy_(state)
            if stream is not None:
                stream.synchronize()
            started.set()
            if stop.is_set():
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert started.wait(60)
        yield
    finally:
        stop.set()
        writer.join()


def results_of(call, tries, refused=()):
    """What each try returns, unless it says that its input changed, or raises one of `refused`."""
    results = []
    for _ in range(tries):
        try:
            results.append(call())
        except refused:
            pass
        except RuntimeError as error:
            if "the input changed" not in str(error):
                raise
    return results
