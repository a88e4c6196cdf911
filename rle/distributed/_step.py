"""One step's collectives: what each bucket sends, and what becomes of the residuals."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .._torch import coo_indices, coo_values
from . import _fading, _payload
from ._residuals import Names, Residuals
from ._settings import Settings

_RESERVED = 0.5  # The share of its places that each parameter keeps if `per_parameter` is None.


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
        count_bytes: Callable[[int], None],
        *,
        warming_up: bool,
        may_have_unused: bool,
    ) -> None:
        self._settings = settings
        self._group = group
        self._world_size = dist.get_world_size(group)
        self._residuals = residuals
        self._count_bytes = count_bytes
        self._warming_up = warming_up
        self._may_have_unused = may_have_unused
        self._exchanges: list[_Exchange] = []
        # Views of the buckets, by parameter, that wait to be selected from or measured together.
        self._pools: dict[tuple[torch.dtype, torch.device], dict[str, Tensor]] = {}
        self._results: list[tuple[Future[Tensor], Tensor]] = []

    def add(self, names: Names, buffer: Tensor) -> Future[Tensor]:
        if not self._sends_sparse(buffer):
            self._exchanges.append(self._start_dense(names, buffer))
        elif self._settings.per_parameter and self._settings.carry_over is not None:
            self._exchanges.append(self._start_sparse(names, buffer))
        else:
            pool = self._pools.setdefault((buffer.dtype, buffer.device), {})
            pool.update(zip(names, torch.split(buffer, self._residuals.sizes(names)), strict=True))
        future: Future[Tensor] = Future(devices=None if buffer.is_cpu else [buffer.device])
        self._results.append((future, buffer))
        return future

    def finish(self) -> None:
        self._exchanges += [self._start_pool(pool) for pool in self._pools.values()]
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

    def _count(self, size: int, share: float = 1) -> int:
        return min(size, max(1, round(self._settings.density * share * size)))

    def _largest_with_reserve(self, owed: Tensor, sizes: list[int]) -> Tensor:
        """Gives each parameter a share of its places, and the rest to the largest anywhere."""
        counts = [self._count(size, _RESERVED) for size in sizes]
        reserved = torch.ops.rle._largest.default(owed, sizes, counts)
        values = owed.index_select(0, reserved)
        # Infinities win the second round too, which spares merging two lists of positions.
        # An overflow must not tie with them. Its parameter shows it in a reserved place.
        owed.nan_to_num_(0, 0, 0).index_fill_(0, reserved, math.inf)
        count = max(self._count(len(owed)), sum(counts))
        positions: Tensor = torch.ops.rle._largest.default(owed, [len(owed)], [count])
        owed.index_copy_(0, reserved, values)
        return positions

    def _select(self, owed: Tensor, buffer: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
        """The positions to send, and the unscaled values to send for them.

        Top-k picks infinities and NaNs first, so an overflow reaches every rank. DDP discards the
        result for a parameter that no rank used, so one that may be unused sends only zeros.
        """
        segments = sizes if self._settings.per_parameter else [len(owed)]
        counts = [self._count(size) for size in segments]

        def used(lengths: list[int]) -> Tensor:
            pieces = zip(torch.split(buffer, sizes), lengths, strict=True)
            return torch.cat([piece.any().expand(length) for piece, length in pieces])

        if self._may_have_unused and not self._settings.per_parameter:
            owed = owed.where(used(sizes), 0)  # Or its residual would take the places of others.
        if self._settings.per_parameter is None:
            positions = self._largest_with_reserve(owed, sizes)
        else:
            positions = torch.ops.rle._largest.default(owed, segments, counts)
        values = owed.index_select(0, positions)
        if self._may_have_unused and self._settings.per_parameter:
            values = values.where(used(counts), 0)
        return positions, values

    def _start_pool(self, pool: dict[str, Tensor]) -> _Exchange:
        """Sends them as one bucket in the model's order, so that DDP's grouping breaks no tie."""
        names = self._residuals.in_model_order(pool)
        pieces = [pool[name] for name in names]
        exchange = self._start_sparse(names, torch.cat(pieces))

        def finish() -> Tensor | None:
            is_finite = exchange.finish()
            means = torch.split(exchange.buffer, self._residuals.sizes(names))
            for piece, mean in zip(pieces, means, strict=True):
                piece.copy_(mean)
            return is_finite

        return exchange._replace(finish=finish)

    def _start_sparse(self, names: Names, buffer: Tensor) -> _Exchange:
        carried = self._residuals.joined(names)
        scale = self._loss_scale(carried)
        carry_over = self._settings.carry_over
        if carry_over is None:
            owed, carried_norm = _fading.add_residual(carried, buffer, scale)
        else:
            owed = torch.addcdiv(carried, buffer, scale)
        positions, chosen = self._select(owed, buffer, self._residuals.sizes(names))
        values = (chosen * scale).to(buffer.dtype)
        left = owed.index_select(0, positions) - values.to(owed.dtype) / scale
        owed.index_copy_(0, positions, left)
        if carry_over is None:
            _fading.fade_(owed, carried_norm)
        elif carry_over != 1:
            owed.mul_(carry_over)

        entries = _payload.capacity(len(positions), len(buffer))
        payload = _payload.pack(values, positions, scale, entries)
        payloads = payload.new_empty(self._world_size, len(payload))
        work = dist.all_gather(list(payloads), payload, group=self._group, async_op=True)
        self._count_bytes(payload.nbytes)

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
        parts = (coo_indices(buffer), coo_values(buffer)) if buffer.is_sparse else (buffer,)
        self._count_bytes(sum(part.nbytes for part in parts))

        def finish() -> None:
            work.wait()

        return _Exchange(names, buffer, left, finish)

    def _keep_residuals(self, finite_flags: list[Tensor | None]) -> None:
        """Commits the new residuals, unless a bucket overflowed: the scaler then skips the step.

        A scaler that the state was not given also lowers its scale then, so the old residuals,
        which have the old scale, are dropped.
        """
        keep_old = self._settings.grad_scaler is not None
        device = self._exchanges[0].buffer.device
        finite = torch.ones((), dtype=torch.bool, device=device)
        for (_, buffer, _, _), is_finite in zip(self._exchanges, finite_flags, strict=True):
            if is_finite is None:
                is_finite = (coo_values(buffer) if buffer.is_sparse else buffer).isfinite().all()
            finite &= is_finite.to(device)
        for names, _, residual, _ in self._exchanges:
            if residual is not None:
                self._residuals.replace_if(finite.to(residual.device), names, residual, keep_old)
