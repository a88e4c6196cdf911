"""Runs the jobs at the sizes that the device has room for."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing

import torch

from ..gpu import LOG2_SIZES, fitting_log2_size
from ..measure import Report
from .job import Job, Shape, shrunk
from .tables import Row, Tables
from .timing import Result, copy_bandwidth, measure
from .worker import Worker, WorkerLost


def cases(jobs: Sequence[Job], limit: int) -> Iterator[tuple[str, Job, Shape]]:
    """The training sizes come first, so that a deadline cuts off the large ones."""
    for job in jobs:
        for shape in dict.fromkeys(shrunk(shape, limit) for shape in job.training):
            yield "training", job, shape
    for job in jobs:
        yield "large", job, shrunk(job.large, limit)


def _survey(device: str) -> tuple[str, int, float]:
    """Returns the device's name, the power of two that fits it, and its bandwidth."""
    if device == "cpu":
        name, log2_size = "a rehearsal with no GPU", LOG2_SIZES[0]
    else:
        name = torch.cuda.get_device_name()
        log2_size = fitting_log2_size(torch.cuda.mem_get_info()[0])
    return name, log2_size, copy_bandwidth(2**log2_size, device)


def run(jobs: Sequence[Job], chosen: argparse.Namespace, device: str) -> list[Row]:
    """Prints and saves the tables, and returns the failures."""
    report = Report("gpu_jobs", chosen)
    with closing(Worker(chosen.threads, chosen.job_seconds)) as worker:
        where, fitting, bandwidth = worker.call(_survey, device)
        tables = Tables(report, where, bandwidth)
        for sizes, job, shape in cases(jobs, 2 ** (chosen.log2_size or fitting)):
            print(job.name, shape, flush=True)
            try:
                result = worker.call(measure, job, shape, device, chosen.rounds)
            except WorkerLost as error:
                result = Result({}, {"process": str(error)})
            tables.add(sizes, job, shape, result)
    tables.print()
    return tables.failures
