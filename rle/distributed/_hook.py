"""The hook and its state.

DDP rejects a hook whose annotations are strings, so this module must not postpone them.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.distributed import GradBucket  # type: ignore[attr-defined]
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from .. import _torch
from .._bits import without_autocast
from . import _saved
from ._residuals import Names, Residuals
from ._settings import Setting, Settings
from ._step import Step

# The attributes of a state, apart from any that a program or a subclass adds.
_OWN = frozenset(
    (
        *("bytes_sent", "_steps", "_residuals", "_pending", "_place"),
        *("_parameters", "_names", "_may_have_unused", "_settings", "_next_settings"),
        *("_model_group", "_lost_group"),
    )
)


def _read_model(model: object) -> DistributedDataParallel:
    model = getattr(model, _torch.COMPILED_CHILD, model)  # Looks through torch.compile.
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


class SparseGradientState:
    """One rank's settings and unsent gradients, for `sparse_gradient_hook`.

    Each setting is also an attribute, and a new value applies from the next step. Set it on every
    rank before the same step.

    Args:
        ddp_model: The `DistributedDataParallel` that the hook is registered on. It may be compiled.
        density: Above 0 and at most 1. Each step sends this share of the gradient: the greatest
            magnitudes, and of equal ones the first in memory.
        warmup_steps: This many steps at the start are dense. A step is a backward pass outside
            `no_sync()`.
        process_group: The ranks to average over. The default is the model's.
        grad_scaler: The `GradScaler`, if the loss is scaled. Residuals are then kept unscaled, so
            they outlast an overflow. Without it, an overflow drops them.
        dense_fallback: Uses a dense all-reduce if that moves fewer bytes at this density and world
            size.
        per_parameter: If True, each parameter sends `density` of its own gradient, and at least
            one element. If False, the greatest magnitudes are sent wherever they lie, and a
            parameter may get none. If None, half of the places are given out in each way.
            Parameters of different dtypes or devices do not compete.
        carry_over: From 0 to 1. Each sparse step keeps this share of what it did not send, and
            drops the rest, so that stale gradients fade. If None, it keeps 0.8, and nothing of a
            gradient spike.

    Raises:
        ValueError: If a setting is out of range, or the model has `skip_all_reduce_unused_params`.
    """

    __module__ = "rle.distributed"

    density: Setting[float] = Setting()
    """The share of the gradient to send."""
    warmup_steps: Setting[int] = Setting()
    """How many steps at the start are dense."""
    dense_fallback: Setting[bool] = Setting()
    """Whether a step is dense where that moves fewer bytes."""
    process_group: Setting[dist.ProcessGroup | None] = Setting()
    """The ranks to average over, or None for the model's."""
    grad_scaler: Setting[GradScaler | None] = Setting()
    """The scaler of the loss, if there is one."""
    per_parameter: Setting[bool | None] = Setting()
    """Whether `density` holds for each parameter or for the whole model. None is half of each."""
    carry_over: Setting[float | None] = Setting()
    """The share of the unsent gradient that is kept. None is 0.8, and nothing of a spike."""
    bytes_sent: int
    """The bytes of gradients that this rank has handed to collectives, dense steps included."""

    def __init__(
        self,
        ddp_model: torch.nn.Module,
        density: float = 0.01,
        *,
        warmup_steps: int = 0,
        process_group: dist.ProcessGroup | None = None,
        grad_scaler: GradScaler | None = None,
        dense_fallback: bool = True,
        per_parameter: bool | None = None,
        carry_over: float | None = None,
    ) -> None:
        model = _read_model(ddp_model)
        parameters: dict[str, Tensor] = {
            name: parameter
            for name, parameter in model.module.named_parameters()
            if parameter.requires_grad and name not in model.parameters_to_ignore
        }
        self._begin(parameters, model.find_unused_parameters or model.static_graph)
        self._model_group: dist.ProcessGroup | None = model.process_group
        self._place = _saved.Place.here()
        self.density = density
        self.warmup_steps = warmup_steps
        self.dense_fallback = dense_fallback
        self.process_group = process_group
        self.grad_scaler = grad_scaler
        self.per_parameter = per_parameter
        self.carry_over = carry_over

    def _begin(self, parameters: dict[str, Tensor], may_have_unused: bool) -> None:
        self.bytes_sent = 0
        self._parameters = parameters
        self._may_have_unused = may_have_unused
        self._names = {id(parameter): name for name, parameter in parameters.items()}
        self._residuals = Residuals(parameters)
        self._steps = 0
        # The settings of the current step, and of the next, which the attributes get and set.
        self._settings, self._next_settings = Settings(), Settings()
        self._lost_group = False
        self._pending: Step | None = None

    def state_dict(self) -> dict[str, Any]:
        """Saves this rank's progress. Each rank has its own.

        Returns:
            A copy of the residuals, the number of steps and `bytes_sent`. The settings are left
            out.
        """
        progress = _saved.Progress(self._steps, self.bytes_sent, self._residuals.save())
        has_first_defaults = bool(self._next_settings.inherited)
        return _saved.write(progress, self._place, has_first_defaults=has_first_defaults)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Resumes from saved progress. If it raises, nothing has changed.

        A run keeps the defaults that it was started with. If `saved` has version 1 or 2, a
        `per_parameter` of None becomes True, and a `carry_over` of None becomes 1.

        Args:
            saved: This rank's `state_dict()`, from any release.

        Raises:
            ValueError: If `saved` is incomplete or of an unknown version, or its residuals are not
                finite or do not fit the model's parameters.

        Warns:
            UserWarning: If it records another rank or world size, since residuals are then lost or
                counted twice.
        """
        steps, bytes_sent, residuals = _saved.read(saved, self._place)
        self._residuals.load(residuals)
        self._steps, self.bytes_sent = steps, bytes_sent
        self._next_settings = self._next_settings.resumed(
            with_first_defaults=_saved.has_first_defaults(saved)
        )

    def __getstate__(self) -> dict[str, Any]:
        """The keys never change, so that old pickles load. A process group cannot be pickled."""
        group = self.process_group or self._model_group
        is_default = not self._lost_group if group is None else group is dist.group.WORLD
        return {
            "parameters": self._parameters,
            "may_have_unused": self._may_have_unused,
            "settings": self._next_settings.for_pickle(),
            "has_default_group": is_default,
            "place": tuple(self._place),
            "progress": SparseGradientState.state_dict(self),
            "attributes": {name: value for name, value in vars(self).items() if name not in _OWN},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._begin(state["parameters"], state["may_have_unused"])
        self._model_group = None  # The default one, as for the copy of the model.
        self._lost_group = not state["has_default_group"]
        self._place = (
            _saved.Place.here() if dist.is_initialized() else _saved.Place(*state["place"])
        )
        SparseGradientState.load_state_dict(self, state["progress"])
        self._next_settings = Settings.from_pickle(state["settings"])
        vars(self).update(state["attributes"])

    def __copy__(self) -> "SparseGradientState":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "SparseGradientState":
        twin = memo[id(self)] = object.__new__(type(self))
        state = self.__getstate__()
        progress = state.pop("progress")  # A copy already.
        twin.__setstate__({**copy.deepcopy(state, memo), "progress": progress})
        twin._model_group, twin._lost_group = self._model_group, self._lost_group
        twin.process_group = self.process_group
        return twin

    def _reduce(self, bucket: GradBucket) -> Future[Tensor]:
        names, buffer = self._names_in(bucket), bucket.buffer()
        # A backward pass that raised may have left its step unfinished.
        if self._pending is None or bucket.index() == 0:
            self._pending = None
            self._take_settings(buffer.device)
            self._pending = Step(
                self._settings,
                self._settings.process_group or self._model_group,
                self._residuals,
                self._count_bytes,
                warming_up=self._steps < self._settings.warmup_steps,
                may_have_unused=self._may_have_unused,
            )
        step = self._pending
        future = step.add(names, buffer)
        # DDP waits for no bucket before it has handed over the last. Finishing then, and not in
        # callbacks, keeps all work on one thread and stream and all collectives in bucket order.
        if bucket.is_last():
            self._pending = None
            step.finish()
            self._steps += 1
            step.deliver()
        return future

    def _count_bytes(self, count: int) -> None:
        self.bytes_sent += count

    def _names_in(self, bucket: GradBucket) -> Names:
        try:
            return tuple(self._names[id(parameter)] for parameter in bucket.parameters())
        except KeyError:
            raise ValueError(
                "the state must be made from the model that the hook is registered on, "
                "but a bucket holds a parameter that it does not know"
            ) from None

    def _take_settings(self, device: torch.device) -> None:
        """Checks that all ranks agree on the settings. Mismatched collectives hang or abort."""
        settings = self._next_settings
        # The comparison synchronizes, so on a GPU it runs only after a setting was assigned.
        if settings is self._settings and device.type != "cpu":
            return
        if settings.process_group is None and self._lost_group:
            raise ValueError(
                "the state was pickled with a process group other than the default, which a "
                "pickle cannot hold: set its process_group"
            )
        group = settings.process_group or self._model_group
        warmup_left = max(settings.warmup_steps - self._steps, 0)
        local = [settings.density, warmup_left, settings.dense_fallback]
        local += [-1 if x is None else x for x in (settings.per_parameter, settings.carry_over)]
        table = torch.tensor(
            [local] * dist.get_world_size(group), dtype=torch.float64, device=device
        )
        dist.all_gather(list(table), table[0].clone(), group=group)
        if any(row != table[0].tolist() for row in table.tolist()):
            raise ValueError(
                "all ranks must have the same density, warm-up steps left and dense_fallback, "
                f"and the same per_parameter and carry_over, but by rank they are {table.tolist()}"
                ", where -1 is None"
            )
        self._settings = settings


def sparse_gradient_hook(state: SparseGradientState, bucket: GradBucket) -> Future[Tensor]:
    """Averages the largest part of each gradient over all ranks, and carries the rest over.

    Register it with `ddp_model.register_comm_hook(state, sparse_gradient_hook)`. DDP then calls it,
    and its errors come out of the backward pass.

    Args:
        state: This rank's state, made from that model.
        bucket: The gradients that DDP hands over.

    Returns:
        A future of the averaged bucket, which completes when the last bucket has been handed over.

    Raises:
        ValueError: If the state was made from another model, or the ranks differ in their settings.
    """
    if not isinstance(state, SparseGradientState):
        raise TypeError(f"state must be a SparseGradientState, but got {type(state).__name__}")
    with torch.no_grad(), without_autocast(bucket.buffer()):
        return state._reduce(bucket)
