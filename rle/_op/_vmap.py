"""Gives operators their batching rules for `torch.vmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _bits, _torch

_library = torch.library.Library("rle", "IMPL")
_BATCHED = torch.DispatchKeySet(torch.DispatchKey.FuncTorchBatched)


class Samples:
    """An argument that is mapped over, with its samples along dim 0."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @functools.cached_property
    def rows(self) -> Tensor | Sequence[Tensor]:
        """Autograd adds up the gradients of indexed rows, which it cannot in a rare dtype."""
        return self.tensor.unbind() if _bits.is_rare(self.tensor.dtype) else self.tensor


class VmapCall(NamedTuple):
    op: Any
    arguments: dict[str, Any]
    samples: int

    def sample(self, index: int) -> Any:
        """The operator's result for one sample."""
        return self.op(**_torch.tree_map_only(Samples, lambda x: x.rows[index], self.arguments))

    def all_of(self, argument: Tensor | Samples) -> Tensor:
        if isinstance(argument, Samples):
            return argument.tensor
        return argument.expand(self.samples, *argument.shape)


def one_by_one(call: VmapCall) -> Any:
    def stack(*parts: Tensor) -> Tensor:
        for index, part in enumerate(parts):
            if part.shape != parts[0].shape:
                raise ValueError(
                    f"vmap needs results of one size, but samples 0 and {index} give "
                    f"{tuple(parts[0].shape)} and {tuple(part.shape)}. "
                    "Encode with a capacity, or use encode_batch or encode_sparse_batch"
                )
        return _bits.moved_plainly(lambda *moved: torch.stack(moved), *parts)

    if call.samples == 0:
        raise ValueError(f"vmap of {call.op.name()} needs a sample or more, but got none")
    return _torch.tree_map(stack, *map(call.sample, range(call.samples)))


def _write_one_by_one(call: VmapCall) -> None:
    """For an operator that writes to its first argument."""
    name, dst = next(iter(call.arguments.items()))
    if not isinstance(dst, Samples):
        raise ValueError(f"under vmap, {name} must be mapped over if what is written to it is")
    # On a copy, so that a sample that is refused leaves the others untouched too.
    copy = _bits.moved_plainly(torch.clone, dst.tensor)
    redirected = call._replace(arguments={**call.arguments, name: Samples(copy)})
    for index in range(call.samples):
        redirected.sample(index)
    _bits.copy_(dst.tensor, copy)


def register(op: Any, special_rule: Callable[[VmapCall], Any] | None) -> None:
    """`torch.library.register_vmap` refuses keyword-only tensors, which `encode_sparse` has."""
    schema = _torch.schema_of(op)
    names = [argument.name for argument in schema.arguments]
    rule = special_rule or (_write_one_by_one if schema.is_mutable else one_by_one)

    @_torch.uncompiled
    def kernel(*args: Any, **kwargs: Any) -> Any:
        level = _torch.vmap_level()
        sizes = []

        def unwrap(tensor: Tensor) -> Any:
            inner, dim = _torch.unwrap_batched(tensor, level)
            if dim is None:
                return inner
            sizes.append(inner.shape[dim])
            return Samples(inner.movedim(dim, 0))

        with _torch.exclude_dispatch_keys(_BATCHED):
            batched = dict(zip(names, args, strict=False), **kwargs)
            arguments = _torch.tree_map_only(Tensor, unwrap, batched)
            if not sizes:
                return op(*args, **kwargs)
            result = rule(VmapCall(op, arguments, sizes[0]))
        return _torch.tree_map_only(Tensor, lambda x: _torch.add_batch_dim(x, 0, level), result)

    _library.impl(op, kernel, "FuncTorchBatched")
