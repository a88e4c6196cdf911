"""Real processes on loopback. They are slow to start, so each group runs many scenarios."""

import datetime
import importlib
import inspect
import multiprocessing
import multiprocessing.connection
import os
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist

TIMEOUT = datetime.timedelta(minutes=5)

on_two_ranks = pytest.mark.parametrize("group", [2], indirect=True, ids=["2 on gloo"])


class Rank(NamedTuple):
    index: int
    world_size: int
    device: torch.device


def _serve(connection, backend, index, world_size, meeting_file):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    device = torch.device("cpu")
    if backend == "nccl":
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    dist.init_process_group(backend, meeting_file.as_uri(), TIMEOUT, world_size, index)
    while (request := connection.recv()) is not None:
        module, name, arguments = request
        try:
            scenario = getattr(importlib.import_module(module), name).scenario
            with warnings.catch_warnings():
                warnings.filterwarnings("error", module=r"rle\b")
                scenario(Rank(index, world_size, device), **arguments)
            connection.send(None)
        except BaseException:  # pytest.raises fails with one that is no Exception.
            connection.send(f"rank {index}: {traceback.format_exc()}")
    dist.destroy_process_group()


class Group:
    """Starts when first used, and again after a failure, which may leave ranks out of step."""

    def __init__(self, backend, world_size):
        self.backend, self.world_size = backend, world_size
        self._processes, self._connections = [], []

    def _start(self):
        self._folder = tempfile.TemporaryDirectory()
        # Forks share one import of torch, which takes seconds. But CUDA does not survive a fork.
        method = "spawn" if torch.cuda.is_available() else "forkserver"
        context = multiprocessing.get_context(method)
        context.set_forkserver_preload(["pytest", "torch._dynamo"])
        for index in range(self.world_size):
            ours, theirs = context.Pipe()
            arguments = theirs, self.backend, index, self.world_size, Path(self._folder.name, "at")
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._processes.append(process)
            self._connections.append(ours)

    def run(self, scenario, arguments):
        if not self._processes:
            self._start()
        try:
            for connection in self._connections:
                connection.send((scenario.__module__, scenario.__name__, arguments))
            waiting = list(self._connections)
            while waiting:
                ready = multiprocessing.connection.wait(waiting, TIMEOUT.total_seconds())
                assert ready, "the ranks hang"
                failure = ready[0].recv()
                assert failure is None, failure
                waiting.remove(ready[0])
        except BaseException:
            self._end(patience=0)
            raise

    def stop(self):
        for connection in self._connections:
            connection.send(None)
        if self._processes:
            self._end(patience=30)

    def _end(self, patience):
        for process, connection in zip(self._processes, self._connections, strict=True):
            process.join(patience)
            process.kill()
            process.join()
            connection.close()
        self._processes, self._connections = [], []
        self._folder.cleanup()


def on_every_rank(scenario):
    """Turns `scenario(rank, ...)` into a test that runs in each process of the `group` fixture."""

    def test(group, **arguments):
        group.run(scenario, arguments)

    _, *others = inspect.signature(scenario).parameters.values()
    first = inspect.Parameter("group", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    test.__signature__ = inspect.Signature([first, *others])
    test.scenario = scenario
    return test
