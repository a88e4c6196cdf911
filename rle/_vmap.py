"""The operators' batching rules for `torch.vmap`.

Decoding and its transpose treat the samples as the items of one batch, and so take one call, which
keeps Jacobians fast. That needs an encoding without a count or offsets. The rest is a loop.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch
from torch.utils import _pytree as pytree

from . import _bits
from ._dispatch import uncompiled

_ops = torch.ops.rle
_library = torch.library.Library("rle", "IMPL")
_BATCHED = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)


class _Samples:
    """An argument that is mapped over, with its samples along dim 0."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @functools.cached_property
    def rows(self) -> Tensor | Sequence[Tensor]:
        """Autograd adds up the gradients of indexed rows, which it cannot in a rare dtype."""
        return self.tensor.unbind() if _bits.is_rare(self.tensor.dtype) else self.tensor


class _Call(NamedTuple):
    op: Any
    arguments: dict[str, Any]
    samples: int

    def sample(self, index: int) -> Any:
        given = pytree.tree_map_only(_Samples, lambda held: held.rows[index], self.arguments)
        return self.op(**given)

    def all_of(self, argument: Tensor | _Samples) -> Tensor:
        if isinstance(argument, _Samples):
            return argument.tensor
        return argument.expand(self.samples, *argument.shape)

    def as_batch(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Steps with a row for each sample, as the steps and offsets of a batch."""
        return steps.flatten(), torch.arange(self.samples + 1, device=steps.device) * steps.shape[1]

    def is_plain(self) -> bool:
        return self.arguments.get("count") is None and self.arguments.get("offsets") is None


def _one_by_one(call: _Call) -> Any:
    def stack(*parts: Tensor) -> Tensor:
        for index, part in enumerate(parts):
            if part.shape != parts[0].shape:
                raise ValueError(
                    f"vmap needs results of one size, but samples 0 and {index} give "
                    f"{tuple(parts[0].shape)} and {tuple(part.shape)}. "
                    "Encode with a capacity, or use encode_batch or encode_sparse_batch"
                )
        return _bits.moved_plainly(lambda *own: torch.stack(own), *parts)

    if call.samples == 0:
        raise ValueError(f"vmap of {call.op.name()} needs a sample or more, but got none")
    return pytree.tree_map(stack, *map(call.sample, range(call.samples)))


def _decode(call: _Call) -> Any:
    given = call.arguments
    values, steps = map(call.all_of, list(given.values())[:2])
    if not call.is_plain() or values.dim() != 2 or values.shape != steps.shape:
        return _one_by_one(call)
    shape = given.get("shape")
    if shape is None:
        if call.samples == 0 or isinstance(given["lengths"], _Samples):
            return _one_by_one(call)
        shape = call.sample(0).shape
    steps, offsets = call.as_batch(steps)
    sparse, check = given.get("sparse", "gaps" in given), given.get("check", True)
    whole = (call.samples, *shape)
    values = _bits.moved_plainly(torch.flatten, values)
    return _ops._decode.default(values, steps, whole, None, offsets, sparse, check)


def _collect(call: _Call) -> Any:
    xs, steps = call.arguments["xs"], call.all_of(call.arguments["steps"])
    if not call.is_plain() or len(xs) != 1 or steps.dim() != 2:
        return _one_by_one(call)
    flat, offsets = call.as_batch(steps)
    sparse = call.arguments["sparse"]
    sums = _ops._collect.default([call.all_of(xs[0])], flat, None, offsets, sparse, True)
    return sums.view(steps.shape)


def _write(call: _Call) -> None:
    name, dst = next(iter(call.arguments.items()))
    if not isinstance(dst, _Samples):
        raise ValueError(f"under vmap, {name} must be mapped over if what is written to it is")
    # On a copy, so that a sample that is refused leaves the others untouched too.
    draft = _bits.moved_plainly(torch.clone, dst.tensor)
    redirected = call._replace(arguments={**call.arguments, name: _Samples(draft)})
    for index in range(call.samples):
        redirected.sample(index)
    _bits.copy_(dst.tensor, draft)


def _register(name: str, rule: Callable[[_Call], Any]) -> None:
    """`torch.library.register_vmap` refuses keyword-only tensors, which `encode_sparse` has."""
    op = getattr(_ops, name).default
    names = [argument.name for argument in op._schema.arguments]

    @uncompiled
    def kernel(*args: Any, **kwargs: Any) -> Any:
        level = _functorch.current_level()
        sizes = []

        def unwrap(tensor: Tensor) -> Tensor | _Samples:
            inner, dim = _functorch._unwrap_batched(tensor, level)
            if dim is None:
                return inner
            sizes.append(inner.shape[dim])
            return _Samples(inner.movedim(dim, 0))

        with torch._C._ExcludeDispatchKeyGuard(_BATCHED):
            given = dict(zip(names, args, strict=False), **kwargs)
            arguments = pytree.tree_map_only(Tensor, unwrap, given)
            if not sizes:
                return op(*args, **kwargs)
            result = rule(_Call(op, arguments, sizes[0]))
        return pytree.tree_map_only(
            Tensor, lambda t: _functorch._add_batch_dim(t, 0, level), result
        )

    _library.impl(name, kernel, "FuncTorchBatched")


for _rule, _names in (
    (_decode, "decode decode_sparse _decode _decode_flat"),
    (_collect, "_collect"),
    (_write, "_decode_into _spread_into _patch _add"),
    (_one_by_one, "encode encode_sparse _encode_fixed _encode_batch _decode_list _live_steps"),
    (_one_by_one, "encode_topk _encode_batch_fixed _encode_ragged _encode_slices_fixed"),
    (_one_by_one, "encode_slices encode_sparse_slices decode_slices decode_sparse_slices"),
    (_one_by_one, "_bounds _borders _boundaries _label _find _spread _gather _reduce"),
    (_one_by_one, "_coco_compare _coco_upsample _coco_combine _coco_merge _coco_crop _coco_flip"),
    (_one_by_one, "_coco_resize _coco_paint _coco_transpose _coco_grow _coco_clean _coco_split"),
    (_one_by_one, "_coco_area _coco_group _coco_tidy _window _cut _merge _select"),
    (_one_by_one, "_coco_encode _coco_decode _coco_measure _coco_iou _compress _compress_entries"),
    (_one_by_one, "_compress_level1 _compress_entries_level1"),
):
    for _name in _names.split():
        _register(_name, _rule)
