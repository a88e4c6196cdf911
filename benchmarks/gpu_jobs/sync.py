"""One step of weight sync, in which 1% of the bfloat16 weights move to a neighbouring value.

Indices and values stand in for torch's messages. They have no checksums, and torch may treat all
the weights as one flat tensor.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import rle

from .. import data, gpu_torch
from .blobs import weights
from .job import Job, Shape, Trial, Way, equal_to, total_bytes

CHANGED = 0.01


def _bits(x: Tensor) -> Tensor:
    return x.view(torch.int16).view(-1)


class Link:
    """A trainer and a worker that take the same step again and again, from `old` to `new`."""

    def __init__(self, shape: Shape, device: str) -> None:
        self.old = weights(shape, device)
        self.indices = data.chances(self.old.numel(), CHANGED, device).nonzero()[:, 0]
        self.new = self.old.clone()
        _bits(self.new)[self.indices] ^= 1
        self.values = _bits(self.new)[self.indices]
        self.trainer, self.worker = self.old.clone(), self.old.clone()
        self._sender = rle.sync.Sender(self._state(self.trainer))
        self._receiver = rle.sync.Receiver(self._state(self.worker))
        self._unapplied: list[Tensor] = []

    @staticmethod
    def _state(layers: Tensor) -> dict[str, Tensor]:
        return {f"layers.{index}.weight": layer for index, layer in enumerate(layers)}

    def send(self) -> list[Tensor]:
        messages = list(self._sender.step())
        self._unapplied += messages
        return messages

    def apply(self) -> bool:
        messages, self._unapplied = self._unapplied, []
        return [self._receiver.apply_(message) for message in messages][-1]

    def before_send(self) -> None:
        """Takes a step back to the old weights, since the messages must form one chain."""
        self.trainer.copy_(self.old)
        self.send()
        self.apply()
        self.trainer.copy_(self.new)

    def before_apply(self) -> list[Tensor]:
        self.before_send()
        return self.send()

    def has_arrived(self) -> bool:
        return _bits(self.worker).equal(_bits(self.new))


def step(shape: Shape, device: str) -> Trial:
    link = Link(shape, device)
    new, sent = _bits(link.new), _bits(link.old).clone()

    def with_torch(keep: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        indices = (new != sent).nonzero()[:, 0]
        values = new.gather(0, indices)
        return indices, values, keep(indices, values)

    is_right = equal_to(link.indices, link.values, new)
    # Like a Sender, torch must bring its copy of the sent weights up to date.
    keepers = {"scatter_": partial(sent.scatter_, 0), "copy_": lambda *_: sent.copy_(new)}
    rewind = partial(sent.copy_, _bits(link.old))
    return Trial(
        Way(link.send, lambda _: link.apply() and link.has_arrived(), link.before_send),
        {
            f"compare, nonzero, {name}": Way(partial(with_torch, keep), is_right, rewind)
            for name, keep in keepers.items()
        },
        total_bytes(link.new, link.old, link.values, *link.before_apply()),
    )


def apply(shape: Shape, device: str) -> Trial:
    link = Link(shape, device)
    worker = _bits(link.old).clone()
    is_right, rewind = equal_to(_bits(link.new)), partial(worker.copy_, _bits(link.old))
    forms = gpu_torch.writers(lambda: worker, link.values, link.indices)
    return Trial(
        Way(link.apply, lambda completes: completes and link.has_arrived(), link.before_apply),
        {name: Way(call, is_right, rewind) for name, call in forms},
        total_bytes(*link.before_apply()) + 2 * link.values.nbytes,
    )


# The first side counts the tensors. The large shape fills one message.
_sync = partial(Job, training=((16, 1024, 256),), large=(16, 2**15, 256), has_stand_in=True)

JOBS = (_sync("Sender.step", step), _sync("Receiver.apply_", apply))
