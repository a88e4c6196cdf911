"""A file of messages, which simply follow each other."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import torch
from torch import Tensor

from . import _message
from ._message import Header


class MissingFile(FileNotFoundError, ValueError):
    """It is a `ValueError` too, as is every other reason why a worker cannot take a step."""


@contextlib.contextmanager
def blaming_file(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise MissingFile(f"{path} is missing") from None
    except ValueError as error:
        error.args = (f"{path}: {error}",)
        raise


def _extents(file: BinaryIO) -> Iterator[tuple[Header, int, int]]:
    """Yields the header, the offset and the length of each message."""
    offset, size = 0, os.fstat(file.fileno()).st_size
    while offset < size or offset == 0:
        file.seek(offset)
        start = file.read(_message.FIXED_BYTES)
        rest = _message.head_size(start, size - offset) - len(start)
        head = _message.parse_head(start + file.read(rest))
        if (length := head.borders[-1]) > size - offset:
            raise ValueError(f"the file is cut short: it ends within {head.header}")
        yield head.header, offset, length
        offset += length


def headers_in(path: Path) -> list[Header]:
    with blaming_file(path), path.open("rb") as file:
        return [header for header, _, _ in _extents(file)]


def messages_in(path: Path, after: int = -1) -> Iterator[Tensor]:
    """Reads one message at a time, and leaves out those up to step `after`."""
    with blaming_file(path), path.open("rb") as file:
        for header, offset, length in _extents(file):
            if header.step > after:
                message = torch.empty(length, dtype=torch.uint8, device="cpu")
                file.seek(offset)
                file.readinto(message.numpy().data)
                yield message


def check_messages(path: Path, after: int = -1) -> None:
    """Refuses a file in which a message after that step is damaged."""
    for message in messages_in(path, after):
        with blaming_file(path):
            _message.read(message)
