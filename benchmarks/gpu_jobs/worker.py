"""A process that runs the jobs, so that a crash, a hang or a CUDA error costs only one of them."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import torch

from .timing import describe

_Result = TypeVar("_Result")


class WorkerLost(Exception):
    """The call raised, crashed or took too long. The next call gets a new process."""


def _serve(connection: Connection, threads: int) -> None:
    torch.set_num_threads(threads)
    connection.send("ready")
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((function(*arguments), None))
        except Exception as error:
            connection.send((None, describe(error)))


class Worker:
    def __init__(self, threads: int, seconds: float | None) -> None:
        """Each call may take `seconds`, not counting the start of a process."""
        self._threads, self._seconds = threads, seconds
        self._process: BaseProcess | None = None

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        try:
            if self._process is None:
                self._start()
            self._connection.send((function, arguments))
            if self._connection.poll(self._seconds):
                result, failure = self._connection.recv()
            else:
                failure = f"no result within {self._seconds:g} s"
        except (EOFError, ConnectionError):
            failure = "the process crashed"
        if failure is not None:
            self.close()
            raise WorkerLost(failure)
        return result

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._threads), daemon=True)
        self._process.start()
        theirs.close()  # Otherwise a crash would not end the pipe.
        self._connection.recv()
