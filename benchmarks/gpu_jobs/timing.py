"""Checks and times each way to do a job, as its caller sees it."""

import statistics
import time
import traceback
from functools import partial
from typing import Any, NamedTuple

import torch

from ..gpu import median_ms
from .job import Job, Shape, Way

# Once a way has had this long, three timed calls are enough.
PATIENCE_SECONDS = 0.1


class Result(NamedTuple):
    seconds: dict[str, float]  # These ways were right. "rle" is ours, and the rest are torch's.
    errors: dict[str, str]  # These were not.
    least_bytes: int = 0


def describe(error: BaseException) -> str:
    """Logs the traceback, and returns one line for the table."""
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}".splitlines()[0][:120]


def median_seconds(way: Way, device: str, rounds: int) -> float:
    """Times single calls by the wall clock, each from an idle device until it is idle again."""
    synchronize = torch.get_device_module(device).synchronize

    def timed() -> tuple[float, Any]:
        way.prepare()
        synchronize()
        start = time.perf_counter()
        result = way.call()
        synchronize()
        return time.perf_counter() - start, result

    def check(which: str) -> None:
        if not way.is_right(timed()[1]):
            raise AssertionError(f"the {which} call gives a wrong result")

    check("first")
    timed()  # The check has taken blocks from torch's cache, and this call replaces them.
    times: list[float] = []
    deadline = time.perf_counter() + PATIENCE_SECONDS
    while len(times) < rounds and (len(times) < 3 or time.perf_counter() < deadline):
        times.append(timed()[0])
    check("last")
    return statistics.median(times)


def measure(job: Job, shape: Shape, device: str, rounds: int) -> Result:
    """Raises only if the device is beyond use, which a CUDA error leaves it for good."""
    torch.cuda.empty_cache()  # The last job's blocks have other sizes.
    synchronize = torch.get_device_module(device).synchronize
    try:
        trial = job.make_trial(shape, device)
    except Exception as error:
        synchronize()
        return Result({}, {"setup": describe(error)})
    seconds, errors = {}, {}
    for name, way in {"rle": trial.ours, **trial.peers}.items():
        try:
            seconds[name] = median_seconds(way, device, rounds)
        except Exception as error:
            synchronize()
            errors[name] = describe(error)
    return Result(seconds, errors, trial.least_bytes)


def copy_bandwidth(size: int, device: str) -> float:
    """Returns the bytes that a copy of so many floats reads and writes in a second."""
    x = torch.ones(size, device=device)
    return 2e3 * x.nbytes / median_ms(partial(torch.empty_like(x).copy_, x), x.device, rounds=9)
