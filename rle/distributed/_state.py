"""The hook and its state.

DDP rejects a hook whose annotations are strings, so this module must not postpone them.
"""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket  # torch.distributed hides it from type checkers.
from torch.amp.grad_scaler import GradScaler
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from .. import _checks
from . import _payload
from ._residuals import Names, Residuals, bucket_size

_STATE_VERSION = 1


class _Exchange(NamedTuple):
    """A bucket whose collective is under way."""

    names: Names
    buffer: Tensor
    residual: Tensor | None  # What the residuals become, unless the step overflows.
    finish: Callable[[], Tensor | None]  # Fills the buffer. May tell whether it is finite.


def _read_model(model: object) -> DistributedDataParallel:
    model = getattr(model, "_orig_mod", model)  # Looks through torch.compile.
    if not isinstance(model, DistributedDataParallel):
        raise TypeError(
            f"ddp_model must be a DistributedDataParallel, but got {type(model).__name__}"
        )
    if model.skip_all_reduce_unused_params:
        raise ValueError(
            "ddp_model must pass every bucket to the hook, but has "
            "skip_all_reduce_unused_params=True"
        )
    return model


def _read_density(density: object) -> float:
    if isinstance(density, bool) or not isinstance(density, (int, float, numbers.Real)):
        raise TypeError(f"density must be a number, but got {type(density).__name__}")
    if not 0 < float(density) <= 1:
        raise ValueError(f"density must be above 0 and at most 1, but got {density}")
    return float(density)


class SparseGradientState:
    """One rank's settings and unsent gradients, for `sparse_gradient_hook`.

    Each step sends the `density` of each parameter's gradient that has the greatest magnitude, and
    carries the rest over. The first `warmup_steps` are dense. So is every step if that costs less
    at this density and world size, unless `dense_fallback` is False. `process_group` defaults to
    the model's. Pass the `grad_scaler` if the loss is scaled.

    `bytes_sent` counts the bytes of gradients that this rank has handed to collectives.
    """

    __module__ = "rle.distributed"

    def __init__(
        self,
        ddp_model: torch.nn.Module,
        density: float = 0.01,
        *,
        warmup_steps: int = 0,
        process_group: dist.ProcessGroup | None = None,
        grad_scaler: GradScaler | None = None,
        dense_fallback: bool = True,
    ) -> None:
        model = _read_model(ddp_model)
        for name, value, kind in (
            ("process_group", process_group, dist.ProcessGroup),
            ("grad_scaler", grad_scaler, GradScaler),
        ):
            if value is not None and not isinstance(value, kind):
                raise TypeError(
                    f"{name} must be a {kind.__name__} or None, but got {type(value).__name__}"
                )
        self.bytes_sent = 0
        self._density = _read_density(density)
        self._warmup_steps = _checks.whole_number(warmup_steps, "warmup_steps")
        self._dense_fallback = bool(dense_fallback)
        self._group = model.process_group if process_group is None else process_group
        self._world_size = dist.get_world_size(self._group)
        self._scaler = grad_scaler
        self._may_have_unused = model.find_unused_parameters or model.static_graph
        parameters: dict[str, Tensor] = {
            name: parameter
            for name, parameter in model.module.named_parameters()
            if parameter.requires_grad and name not in model.parameters_to_ignore
        }
        self._names = {id(parameter): name for name, parameter in parameters.items()}
        self._residuals = Residuals(parameters)
        self._steps = 0
        self._ranks_agree = False
        self._pending: list[tuple[_Exchange, Future[Tensor]]] = []

    def state_dict(self) -> dict[str, Any]:
        """A copy of this rank's progress, without the settings. Each rank has its own."""
        return {
            "version": _STATE_VERSION,
            "steps": self._steps,
            "bytes_sent": self.bytes_sent,
            "residuals": self._residuals.save(),
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Resumes from this rank's `state_dict()`. If it raises, nothing has changed."""
        if not isinstance(saved, Mapping):
            raise TypeError(f"saved must be a mapping, but got {type(saved).__name__}")
        version = saved.get("version")
        if not isinstance(version, int) or version != _STATE_VERSION:
            raise ValueError(
                f"saved must be a SparseGradientState's state_dict of version {_STATE_VERSION}, "
                f"but its version is {version!r}"
            )
        if missing := [key for key in ("steps", "bytes_sent", "residuals") if key not in saved]:
            raise ValueError(f"saved must be a whole state_dict, but lacks {missing}")
        steps = _checks.whole_number(saved["steps"], "steps")
        bytes_sent = _checks.whole_number(saved["bytes_sent"], "bytes_sent")
        self._residuals.load(saved["residuals"])
        self._steps, self.bytes_sent = steps, bytes_sent

    def _reduce(self, bucket: GradBucket) -> Future[Tensor]:
        buffer = bucket.buffer()
        if bucket.index() == 0:
            self._pending.clear()  # A backward pass that raised may have left some.
        names = self._names_in(bucket)
        if not self._ranks_agree:
            self._compare_settings(buffer.device)
        if self._sends_sparse(buffer):
            sizes = [bucket_size(parameter) for parameter in bucket.parameters()]
            exchange = self._start_sparse(names, buffer, sizes)
        else:
            exchange = self._start_dense(names, buffer)
        future: Future[Tensor] = Future(devices=None if buffer.is_cpu else [buffer.device])
        self._pending.append((exchange, future))
        # DDP waits for no bucket before it has handed over the last. Finishing then, and not in
        # callbacks, keeps all work on one thread and stream and all collectives in bucket order.
        if bucket.is_last():
            self._finish_step()
        return future

    def _names_in(self, bucket: GradBucket) -> Names:
        try:
            return tuple(self._names[id(parameter)] for parameter in bucket.parameters())
        except KeyError:
            raise ValueError(
                "the state must be made from the model that the hook is registered on, "
                "but a bucket holds a parameter that it does not know"
            ) from None

    def _compare_settings(self, device: torch.device) -> None:
        """Ranks that differ would start collectives that do not match, and hang or abort."""
        own = [self._density, max(self._warmup_steps - self._steps, 0), self._dense_fallback]
        table = torch.tensor([own] * self._world_size, dtype=torch.float64, device=device)
        dist.all_gather(list(table), table[0].clone(), group=self._group)
        if any(row != own for row in table.tolist()):
            raise ValueError(
                "all ranks must have the same density, warm-up steps left and dense_fallback, "
                f"but by rank they are {table.tolist()}"
            )
        self._ranks_agree = True

    def _sends_sparse(self, buffer: Tensor) -> bool:
        """Depends on nothing that differs between ranks."""
        if buffer.is_sparse or self._steps < self._warmup_steps:
            return False
        cheaper = _payload.is_cheaper(self._density, buffer.dtype, self._world_size)
        return cheaper or not self._dense_fallback

    def _loss_scale(self, residual: Tensor) -> Tensor:
        """As a tensor, since `get_scale` waits for the device. Residuals are kept unscaled."""
        one = residual.new_ones(())
        return one if self._scaler is None else self._scaler.scale(one)

    def _start_sparse(self, names: Names, buffer: Tensor, sizes: list[int]) -> _Exchange:
        carried = self._residuals.joined(names)
        scale = self._loss_scale(carried)
        owed = torch.addcdiv(carried, buffer, scale)
        counts = [min(size, max(1, round(self._density * size))) for size in sizes]
        # Infinities and NaNs rank first, so every rank hears of them.
        positions = torch.ops.rle._largest.default(owed, sizes, counts)
        chosen = owed.index_select(0, positions)
        values = (chosen * scale).to(buffer.dtype)
        if self._may_have_unused:
            # DDP discards the result for a parameter that no rank used, so its residual must wait.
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
        # Only a state that was saved under other settings has residuals here.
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

    def _finish_step(self) -> None:
        pending, self._pending = self._pending, []
        exchanges = [exchange for exchange, _ in pending]
        verdicts = [exchange.finish() for exchange in exchanges]
        if any(exchange.residual is not None for exchange in exchanges):
            self._keep_residuals(exchanges, verdicts)
        self._steps += 1
        for exchange, future in pending:
            future.set_result(exchange.buffer)

    def _keep_residuals(self, exchanges: list[_Exchange], verdicts: list[Tensor | None]) -> None:
        """A step with an infinity or NaN in any bucket is skipped, so it must leave no trace."""
        device = exchanges[0].buffer.device
        finite = torch.ones((), dtype=torch.bool, device=device)
        for (_, buffer, _, _), verdict in zip(exchanges, verdicts, strict=True):
            if verdict is None:
                verdict = (buffer._values() if buffer.is_sparse else buffer).isfinite().all()
            finite &= verdict.to(device)
        for names, _, residual, _ in exchanges:
            if residual is not None:
                self._residuals.replace_if(finite.to(residual.device), names, residual)


def sparse_gradient_hook(state: SparseGradientState, bucket: GradBucket) -> Future[Tensor]:
    """Averages the largest part of each gradient over all ranks, and carries the rest over.

    Register it with `ddp_model.register_comm_hook(state, sparse_gradient_hook)`.
    """
    if not isinstance(state, SparseGradientState):
        raise TypeError(f"state must be a SparseGradientState, but got {type(state).__name__}")
    with torch.no_grad():
        return state._reduce(bucket)
