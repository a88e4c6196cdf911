"""Tells `torch.compile` which calls it may capture in a CUDA graph.

Inductor goes by the operator's `cudagraph_unsafe` tag, but for some operators the answer depends on
the arguments. Those are tagged too, and have an untagged copy, or twin, in the `rle_capturable`
namespace. A call whose arguments are safe to capture is redirected to the twin. That happens only
while Inductor traces for CUDA graphs, so no saved program names a twin.
"""

from collections.abc import Callable
from typing import Any

import torch

from .. import _torch
from ._autograd import Arguments

# Always, never, or by the arguments of a call.
CaptureRule = bool | Callable[[Arguments], bool]

_twins = torch.library.Library("rle_capturable", "DEF")


def _add_twin(op: Any, is_capturable: Callable[[Arguments], bool]) -> None:
    schema = _torch.schema_of(op)
    name = _twins.define(str(schema).removeprefix("rle::"))
    _twins.impl(name, op, "CompositeExplicitAutograd")
    twin = getattr(torch.ops.rle_capturable, name).default
    torch.library.register_fake(twin, op, lib=_twins)
    names = [argument.name for argument in schema.arguments]

    # Functionalization comes after autograd, so it sees the calls that gradients make too.
    def trace(mode: Any, _: Any, types: Any, args: Any, kwargs: Any) -> Any:
        uses_graphs = _torch.inductor_uses_cuda_graphs() and not torch.compiler.is_exporting()
        swap = uses_graphs and is_capturable(dict(zip(names, args, strict=False)))
        return mode.__torch_dispatch__(twin if swap else op, types, args, kwargs)

    torch.library.register_torch_dispatch(op, _torch.FunctionalTensorMode, trace)


def register(op: Any, rule: CaptureRule) -> None:
    if rule is not True:
        # The stable ABI of torch 2.10 cannot define tags. Inductor reads this list.
        op.tags.append(torch.Tag.cudagraph_unsafe)
    if callable(rule) and _torch.FunctionalTensorMode:
        _add_twin(op, rule)
