"""Receivers that make their own copy of the weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _bits, _checks
from .._state import _boxes
from ._message import Header
from ._order import missed
from ._receiver import Receiver, _State
from ._records import Record, catalog_of, dtype_name
from ._worker import LayoutWorker, Worker

DTYPES = {dtype_name(dtype): dtype for dtype in _checks.DTYPES}

Copies = dict[str, list[tuple[Tensor, tuple[slice, ...]]]]


class _OwnWorker(LayoutWorker):
    def __init__(self, copies: Copies, records: Sequence[Record]) -> None:
        super().__init__(lambda name, _: copies[name])
        self.copies, self.ties = copies, {record.keys for record in records}


class Copier(Receiver):
    """Allocates a copy of some boxes of each entry, once a keyframe has named the entries."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(lambda *_: None)
        self._device = device

    def _boxes_of(self, records: Sequence[Record]) -> dict[str, Sequence[_boxes.Box]]:
        return {key: [_boxes.whole(record.shape)] for record in records for key in record.keys}

    def _copies(self) -> Copies:
        placement = self._state.placement
        if self.step is None or placement is None:
            raise RuntimeError(
                "the Mirror holds no whole step: give it messages until apply_ or commit returns "
                "True"
            )
        assert isinstance(placement.worker, _OwnWorker)
        return placement.worker.copies

    def _worker_for(self, header: Header, records: Sequence[Record], state: _State) -> Worker:
        if (placement := state.placement) and placement.catalog == catalog_of(records):
            worker = placement.worker
            assert isinstance(worker, _OwnWorker)
            if state.order.follows(header) or worker.ties == {record.keys for record in records}:
                return worker
        if not header.is_keyframe:
            raise missed(header, "the worker has had no keyframe from this Sender")
        for name in {record.dtype for record in records} - DTYPES.keys():
            raise ValueError(f"message is malformed, or this torch lacks its dtype {name!r}")
        boxes, copies = self._boxes_of(records), Copies()
        with torch.inference_mode(False):
            for record in records:
                tensors = {
                    box: _bits.empty(_boxes.sizes(box), DTYPES[record.dtype], self._device)
                    for box in {box for key in record.keys for box in boxes[key]}
                }
                for key in record.keys:
                    copies[key] = [(tensors[box], _boxes.slices(box)) for box in boxes[key]]
        return _OwnWorker(copies, records)


class Mirror(Copier):
    """A `Receiver` that makes its own copy of the whole weights from a keyframe.

    Use it for an engine that repacks or quantizes its weights as it loads them, and so cannot be
    patched in place. It has the methods of a `Receiver`.

    Args:
        device: Where the copy lies.

    Examples:
        >>> trainer, mirror = torch.nn.Linear(8, 2), rle.sync.Mirror()
        >>> [mirror.apply_(message) for message in rle.sync.Sender(trainer).keyframe()]
        [True]
        >>> mirror.state_dict()["bias"].equal(trainer.bias)
        True
    """

    def __init__(self, device: torch.device | str | int = "cpu") -> None:
        if (place := torch.empty(0, device=device).device).type not in ("cpu", "cuda"):
            raise ValueError(f"device must be the CPU or a CUDA device, but got {device!r}")
        super().__init__(place)

    def state_dict(self) -> dict[str, Tensor]:
        """Gives the weights of `step`.

        Returns:
            A tensor for each of the trainer's names. It is no copy, so later steps change it.

        Raises:
            RuntimeError: If the copy is not that of one whole step.
        """
        return {name: tensor.detach() for name, ((tensor, _),) in self._copies().items()}
