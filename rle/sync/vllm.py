"""A weight-transfer engine for vLLM, which is registered under the name "rle".

vLLM lets an engine write to its weights during an update, but never read them. So each worker
keeps a host copy of the boxes that vLLM's load plan gives it, patches that, and loads all of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed.weight_transfer import base
from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.reload.direct import mark_loaded

from .._state._boxes import Box
from ._folder import Folder
from ._mirror import DTYPES, Copier
from ._records import Catalog, Record, catalog_of

__all__: list[str] = []


@dataclass
class _InitInfo(base.WeightTransferInitInfo):
    folder: str


@dataclass
class _UpdateInfo(base.WeightTransferUpdateInfo):
    step: int  # It has no default, or the workers could each take another as the newest.


class _Shard(Copier):
    """One worker's part of the weights, on the host."""

    def __init__(self, model: Any) -> None:
        super().__init__(torch.device("cpu"))
        self._model = model
        self._plans: dict[object, Any] = {}

    def _plan_for(self, catalog: Catalog) -> Any:
        """vLLM's load plan, or None if the model has to load whole tensors."""
        if (key := frozenset(catalog.items())) not in self._plans:
            try:
                reload.check_plannable(self._model)
            except RuntimeError:
                return None
            entries = (
                base.ParamMeta(name, DTYPES[x], shape) for name, (x, shape) in catalog.items()
            )
            self._plans = {key: reload.plan_loads(self._model, entries)}
        return self._plans[key]

    def _boxes_of(self, records: Sequence[Record]) -> dict[str, Sequence[Box]]:
        if (plan := self._plan_for(catalog := catalog_of(records))) is None:
            return super()._boxes_of(records)
        return {name: plan.get_boxes(name) or () for name in catalog}

    def load(self) -> None:
        copies, placement = self._copies(), self._state.placement
        assert placement is not None
        plan, unplanned = self._plan_for(placement.catalog), []
        for name, parts in copies.items():
            if plan is None or (destinations := plan.get_dest(name)) is None:
                unplanned.append(name)
                continue
            by_box = {tuple((x.start, x.stop) for x in box): tensor for tensor, box in parts}
            for box, destination in destinations:
                destination.copy_(by_box[box].view(destination.shape))
            for write in plan.entries[name].writes:
                mark_loaded(self._model, ".".join(filter(None, (write.module, write.tensor))))
        if unplanned:  # A loader may change or keep the tensor that it is given.
            self._model.load_weights((name, copies[name][0][0].clone()) for name in unplanned)


class _Engine(base.WeightTransferEngine[_InitInfo, _UpdateInfo]):
    init_info_cls = _InitInfo
    update_info_cls = _UpdateInfo
    supports_draft_weight_update = False

    _source: tuple[Folder, _Shard] | None = None

    def init_transfer_engine(self, init_info: _InitInfo) -> None:
        self._source = Folder(init_info.folder), _Shard(self.model)

    def start_weight_update(self) -> None:
        reload.start_reload(self.model)

    def receive_weights(self, update_info: _UpdateInfo) -> None:
        if self._source is None:
            raise RuntimeError('call init_weight_transfer_engine with {"folder": path} first')
        folder, shard = self._source
        folder.update_(shard, update_info.step)
        with torch.no_grad():
            shard.load()

    def finish_weight_update(self) -> None:
        reload.finish_reload(self.model, self.model_config, self.device)

    def shutdown(self) -> None:
        self._source = None


WeightTransferEngineFactory.register_engine("rle", _Engine)


def _plugin() -> None:
    """vLLM calls this entry point in each of its processes. Importing it registers the engine."""
