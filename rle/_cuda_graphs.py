"""Tells `torch.compile` which calls it may capture in a CUDA graph.

Inductor goes by the operator's `cudagraph_unsafe` tag, but for some operators the answer depends on
the arguments. Those are tagged too, and have an untagged copy, or twin, in the `rle_capturable`
namespace. A call whose arguments are safe to capture is redirected to the twin. That happens only
while Inductor traces for CUDA graphs, so no saved program names a twin.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

_Arguments = Mapping[str, Any]

_ALWAYS = (
    *("zero_copy_split", "_coco_decode", "_coco_measure", "_coco_iou", "_coco_suppress"),
    *("_coco_area", "_coco_compare", "_coco_suppress_groups", "_coco_paint"),
    *("encode_topk", "_spread", "_spread_into", "_gather", "_reduce"),
)


def _unchecked(given: _Arguments) -> bool:
    """Whether the call neither synchronizes, as a check does, nor reads a scalar on the host.

    A graph would freeze such a scalar at the value that it had during the capture.
    """
    numbers = (given.get(name) for name in ("threshold", "alpha"))
    return not given["check"] and all(number is None or number.is_cuda for number in numbers)


def _no_list(given: _Arguments) -> bool:
    """Whether the batch is one tensor. A list needs a host-to-device copy of its item table."""
    return bool(given["stacked"])


def _no_table(given: _Arguments) -> bool:
    """Whether the call is unchecked and its items have one size, so that it copies no table."""
    return _unchecked(given) and len(given["sizes"]) <= 1


def _has_capacity(given: _Arguments) -> bool:
    return given["capacity"] is not None


_SOMETIMES: dict[str, Callable[[_Arguments], bool]] = {
    "_encode_fixed": _unchecked,
    "_decode": _unchecked,
    "_decode_into": _unchecked,
    "_patch": _unchecked,
    "_add": _unchecked,
    "_collect": _no_list,
    "_encode_slices_fixed": _unchecked,
    "_encode_batch_fixed": lambda given: _unchecked(given) and _no_list(given),
    "_encode_ragged": lambda given: _unchecked(given) and _has_capacity(given),
    "_select": lambda given: _no_table(given) and _has_capacity(given),
    "_bounds": _no_table,
    "_label": _no_table,
    "_find": _unchecked,
}

_twins = torch.library.Library("rle_capturable", "DEF")


def _inductor_captures() -> bool:
    from torch._inductor import config  # Slow to import, unless something is being compiled.

    return bool(config.triton.cudagraphs) and not torch.compiler.is_exporting()


def _add_twin(op: Any, is_capturable: Callable[[_Arguments], bool]) -> None:
    name = _twins.define(str(op._schema).removeprefix("rle::"))
    _twins.impl(name, op, "CompositeExplicitAutograd")
    twin = getattr(torch.ops.rle_capturable, name).default
    torch.library.register_fake(twin, op, lib=_twins)
    names = [argument.name for argument in op._schema.arguments]

    # Functionalization comes after autograd, so it sees the calls that gradients make too.
    def trace(mode: Any, _: Any, types: Any, args: Any, kwargs: Any) -> Any:
        swap = _inductor_captures() and is_capturable(dict(zip(names, args, strict=False)))
        return mode.__torch_dispatch__(twin if swap else op, types, args, kwargs)

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, trace)


def _register() -> None:
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace != "rle" or name in _ALWAYS:
            continue
        name, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.rle, name), overload or "default")
        # The stable ABI of torch 2.10 cannot define tags. Inductor reads this list.
        op.tags.append(torch.Tag.cudagraph_unsafe)
        if name in _SOMETIMES:
            _add_twin(op, _SOMETIMES[name])


_register()
