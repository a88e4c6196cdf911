"""Carries messages over a process group."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._typing import ArrayLike
from ._message import as_bytes

# These stand in the place of a message's length.
_END, _FAILED = -1, -2


def _sent(
    messages: Iterable[ArrayLike], src: int, group: Any, device: torch.device
) -> Iterator[Tensor]:
    def announce(size: int) -> None:
        dist.broadcast(torch.tensor([size], device=device), src, group)

    on_device = (as_bytes(message).to(device) for message in messages)
    while True:
        try:
            message = next(on_device, None)
        except BaseException:
            announce(_FAILED)
            raise
        announce(_END if message is None else len(message))
        if message is None:
            return
        dist.broadcast(message, src, group)
        yield message


def _received(src: int, group: Any, device: torch.device) -> Iterator[Tensor]:
    while True:
        dist.broadcast(announced := torch.zeros(1, dtype=torch.int64, device=device), src, group)
        if (size := int(announced)) == _END:
            return
        if size == _FAILED:
            raise RuntimeError(f"rank {src} failed while it made its messages")
        dist.broadcast(message := torch.empty(size, dtype=torch.uint8, device=device), src, group)
        yield message


def _to_the_end(messages: Iterator[Tensor]) -> Iterator[Tensor]:
    """A rank that leaves its loop early still takes part, or the others would hang."""
    try:
        for message in messages:  # noqa: UP028, as `yield from` would close `messages` too.
            yield message
    except GeneratorExit:
        with contextlib.suppress(Exception):  # It was announced, and has no one to go to here.
            for _ in messages:
                pass
        raise


def broadcast(
    messages: Iterable[ArrayLike] | None, src: int, group: "dist.ProcessGroup | None" = None
) -> Iterator[Tensor]:
    """Yields the messages of one rank on every rank of a `torch.distributed` group.

    Every rank must loop over the result, the source too. A rank may leave its loop early without
    holding up the others.

    Args:
        messages: Those of the source. The other ranks pass None.
        src: The source's global rank, as in `torch.distributed.broadcast`.
        group: The process group, by default that of all ranks.

    Returns:
        The messages, on the CPU if the group has a backend for that, else on the current GPU.

    Raises:
        ValueError: If the source passes None, another rank passes messages, or the group lacks
            either rank.
        RuntimeError: From the result on the other ranks, if making a message failed on the source.
    """
    if dist.get_rank(group) < 0 or src not in dist.get_process_group_ranks(
        group or dist.group.WORLD
    ):
        raise ValueError(f"group must include this rank and src, {src}")
    if (messages is None) == (dist.get_rank() == src):
        raise ValueError(f"messages must be given on rank {src}, and be None on the others")
    has_cpu = "cpu:" in dist.get_backend_config(group)
    device = torch.device("cpu" if has_cpu else "cuda")
    if messages is None:
        return _to_the_end(_received(src, group, device))
    return _to_the_end(_sent(messages, src, group, device))
