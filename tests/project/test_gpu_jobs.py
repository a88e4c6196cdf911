"""The jobs of `make gpu-check` must work before a GPU runs them, and report what goes wrong."""

import argparse
import importlib
import json
import os
import sys
from pathlib import Path

import pytest
import torch


@pytest.fixture
def jobs(monkeypatch):
    # The root comes last, so that a new process still finds the rle that is under test.
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path(__file__).parents[2])])
    importlib.import_module("benchmarks.gpu_jobs.run")
    return sys.modules["benchmarks.gpu_jobs"]


def test_every_way_of_every_job_is_right(jobs):
    for job in jobs.JOBS:
        result = jobs.timing.measure(job, jobs.job.shrunk(job.training[-1], 2**14), "cpu", rounds=1)
        assert result.errors == {}, job.name
        assert "rle" in result.seconds
        assert len(result.seconds) > 1


def test_sync_takes_the_same_step_each_time(jobs):
    link, sizes = jobs.sync.Link((4, 32, 256), "cpu"), set()
    for _ in range(3):
        sizes.add(sum(map(len, link.before_apply())))
        assert link.worker.equal(link.old)
        assert not link.has_arrived()
        assert link.apply()
        assert link.has_arrived()
    assert len(sizes) == 1


def crash(shape, device):
    os._exit(1)


def with_a_wrong_peer(shape, device):
    from benchmarks.gpu_jobs.job import Trial, Way

    calls = iter(range(100))
    right, wrong_later = Way(lambda: True, bool), Way(lambda: next(calls) == 0, bool)
    return Trial(right, {"right": right, "wrong": wrong_later}, 1)


def test_a_failure_costs_no_other_figure(jobs, tmp_path):
    # The crash comes between the two sizes of the other job.
    failing = [jobs.job.Job("crash", crash, training=()), jobs.job.Job("peer", with_a_wrong_peer)]
    chosen = argparse.Namespace(
        out=tmp_path, threads=torch.get_num_threads(), rounds=1, log2_size=15, job_seconds=None
    )
    failures = jobs.run.run(failing, chosen, "cpu")
    assert [(row["job"], row["in"]) for row in failures] == [
        ("peer", "wrong"),
        ("crash", "process"),
        ("peer", "wrong"),
    ]
    tables = json.loads((tmp_path / "gpu_jobs.json").read_text())["tables"]
    assert tables["failures"] == failures
    for sizes in ("training sizes", "large sizes"):
        (row,) = tables[sizes]
        assert (row["job"], row["shape"], row["torch's fastest"]) == ("peer", "2^15", "right")
