"""One step's collectives: what each bucket sends, and what becomes of the residuals."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from . import _payload
from ._residuals import Names, Residuals
from ._settings import Settings


class _Exchange(NamedTuple):
    """Gradients whose collective is under way."""

    names: Names
    buffer: Tensor
    residual: Tensor | None  # What the residuals become, unless the step overflows.
    finish: Callable[[], Tensor | None]  # Fills the buffer. If sparse, says whether it is finite.


class Step:
    """Takes the buckets of one backward pass, and averages them all when it is finished."""

    def __init__(
        self,
        settings: Settings,
        group: dist.ProcessGroup | None,
        residuals: Residuals,
        *,
        warming_up: bool,
        may_have_unused: bool,
    ) -> None:
        self.bytes_sent = 0
        self._settings = settings
        self._group = group
        self._world_size = dist.get_world_size(group)
        self._residuals = residuals
        self._warming_up = warming_up
        self._may_have_unused = may_have_unused
        self._exchanges: list[_Exchange] = []
        self._results: list[tuple[Future[Tensor], Tensor]] = []

    def add(self, names: Names, buffer: Tensor) -> Future[Tensor]:
        if not self._sends_sparse(buffer):
            self._exchanges.append(self._start_dense(names, buffer))
        else:
            self._exchanges.append(self._start_sparse(names, buffer))
        future: Future[Tensor] = Future(devices=None if buffer.is_cpu else [buffer.device])
        self._results.append((future, buffer))
        return future

    def finish(self) -> None:
        finite_flags = [exchange.finish() for exchange in self._exchanges]
        if any(exchange.residual is not None for exchange in self._exchanges):
            self._keep_residuals(finite_flags)

    def deliver(self) -> None:
        for future, buffer in self._results:
            future.set_result(buffer)

    def _sends_sparse(self, buffer: Tensor) -> bool:
        """Whether to all-gather the top-k, and not all-reduce. Every rank gives the same answer."""
        if buffer.is_sparse or self._warming_up:
            return False
        cheaper = _payload.is_cheaper(self._settings.density, buffer.dtype, self._world_size)
        return cheaper or not self._settings.dense_fallback

    def _loss_scale(self, residual: Tensor) -> Tensor:
        """The loss scale as a tensor, since `get_scale` synchronizes. Residuals are unscaled."""
        one = residual.new_ones(())
        scaler = self._settings.grad_scaler
        return one if scaler is None else scaler.scale(one)

    def _count(self, size: int) -> int:
        return min(size, max(1, round(self._settings.density * size)))

    def _start_sparse(self, names: Names, buffer: Tensor) -> _Exchange:
        carried = self._residuals.joined(names)
        scale = self._loss_scale(carried)
        owed = torch.addcdiv(carried, buffer, scale)
        sizes = self._residuals.sizes(names)
        counts = [self._count(size) for size in sizes]
        # Top-k picks infinities and NaNs first, so an overflow reaches every rank.
        positions = torch.ops.rle._largest.default(owed, sizes, counts)
        chosen = owed.index_select(0, positions)
        values = (chosen * scale).to(buffer.dtype)
        if self._may_have_unused:
            # DDP discards the result for a parameter that no rank used, so its residual stays here.
            pieces = zip(torch.split(buffer, sizes), counts, strict=True)
            values = values.where(torch.cat([piece.any().expand(n) for piece, n in pieces]), 0)
        owed.index_copy_(0, positions, chosen - values.to(owed.dtype) / scale)

        entries = _payload.capacity(len(positions), len(buffer))
        payload = _payload.pack(values, positions, scale, entries)
        payloads = payload.new_empty(self._world_size, len(payload))
        work = dist.all_gather(list(payloads), payload, group=self._group, async_op=True)
        self.bytes_sent += payload.nbytes

        def finish() -> Tensor:
            work.wait()
            return _payload.average_into(buffer, payloads, scale, entries)

        return _Exchange(names, buffer, owed, finish)

    def _start_dense(self, names: Names, buffer: Tensor) -> _Exchange:
        left = None
        # Only earlier steps under other settings leave residuals here.
        if not buffer.is_sparse and self._residuals.any_in(names):
            carried = self._residuals.joined(names)
            buffer.addcmul_(carried, self._loss_scale(carried))
            left = torch.zeros_like(carried)
        work = dist.all_reduce(buffer.div_(self._world_size), group=self._group, async_op=True)
        parts = (buffer._indices(), buffer._values()) if buffer.is_sparse else (buffer,)
        self.bytes_sent += sum(part.nbytes for part in parts)

        def finish() -> None:
            work.wait()

        return _Exchange(names, buffer, left, finish)

    def _keep_residuals(self, finite_flags: list[Tensor | None]) -> None:
        """Commits the new residuals, unless a bucket overflowed: the scaler then skips the step."""
        device = self._exchanges[0].buffer.device
        finite = torch.ones((), dtype=torch.bool, device=device)
        for (_, buffer, _, _), is_finite in zip(self._exchanges, finite_flags, strict=True):
            if is_finite is None:
                is_finite = (buffer._values() if buffer.is_sparse else buffer).isfinite().all()
            finite &= is_finite.to(device)
        for names, _, residual, _ in self._exchanges:
            if residual is not None:
                self._residuals.replace_if(finite.to(residual.device), names, residual)
