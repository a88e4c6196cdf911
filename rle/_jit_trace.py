"""Under `torch.jit.trace`, every call is right on new inputs or raises.

The tracer follows sizes as 0-dim tensors. But it freezes those that it hands to a custom operator,
and fails an assertion on a list of them. So a call goes through a TorchScript function of one line,
which takes those tensors and makes integers of them. An operator that is not declared with
`jit_trace` raises, as does any step in Python that reads a tensor's values.
"""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import _torch

# The operators around which Python freezes nothing.
_recordable: set[Any] = set()

in_jit_trace = torch.jit.is_tracing  # type: ignore[attr-defined]

_library = torch.library.Library("rle", "IMPL")
_functions: Any = torch.jit.CompilationUnit()


def _refuse(what: str, *_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(
        f"torch.jit.trace cannot record {what}, so its program could be wrong on new inputs: "
        "make the call outside the trace, or use torch.compile"
    )


def refuse_trace(what: str) -> None:
    if in_jit_trace():
        _refuse(what)


def _name_of(operator: str) -> str:
    if operator.startswith("_coco"):
        return "the calls of rle.coco"
    return f"this call of rle (the operator {operator})"


def stacked(sizes: Sequence[Any]) -> Tensor:
    """Sizes as an int64 tensor on the CPU. `torch.tensor` would freeze those that are traced."""
    if not in_jit_trace():
        return torch.tensor(sizes, device="cpu")
    return torch.stack([torch.full((), size, dtype=torch.int64, device="cpu") for size in sizes])


def _expression(value: Any, kind: str, tensors: list[Tensor]) -> str:
    """An argument of a schema's type in TorchScript. Its tensors are added to the parameters."""
    if value is None:
        return "None"
    outer, _, inner = kind.removesuffix("]").partition("[")
    if outer == "Optional":
        return _expression(value, inner, tensors)
    if outer == "List":
        items = ", ".join([_expression(item, inner, tensors) for item in value])
        return f"torch.jit.annotate({kind}, [{items}])"
    if not isinstance(value, Tensor):
        return repr({"int": int, "bool": bool, "float": float}[kind](value))
    tensors.append(value)
    name = f"x{len(tensors) - 1}"
    return name if kind == "Tensor" else f"{kind}({name})"


@functools.cache
def _scripted(call: str, tensors: int) -> Any:
    parameters = ", ".join(f"x{index}" for index in range(tensors))
    graph = torch.jit.CompilationUnit(f"def call({parameters}):\n  return {call}\n").call.graph
    # A saved trace holds the functions that it calls only if their names are in `__torch__`.
    name = f"__torch__.rle.call_{hashlib.sha256(call.encode()).hexdigest()[:16]}"
    return _functions.create_function(name, graph, False)


def recorded(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls `op` so that the tracer follows its sizes too."""
    name = op.name().removeprefix("rle::")
    if op not in _recordable:
        _refuse(_name_of(name))
    kinds = {argument.name: str(argument.type) for argument in _torch.schema_of(op).arguments}
    tensors: list[Tensor] = []
    arguments = [
        f"{key}={_expression(value, kinds[key], tensors)}"
        for key, value in (*zip(kinds, args, strict=False), *kwargs.items())
    ]
    return _scripted(f"torch.ops.rle.{name}({', '.join(arguments)})", len(tensors))(*tensors)


def _with_constant_shape(op: Any, *args: Any, **kwargs: Any) -> Any:
    """A public operator gets its shape as integers, even if the caller passed traced sizes.

    Those then stand unused in the graph, which is the only sign of them.
    """
    name = op.name().removeprefix("rle::")
    graph = _torch.tracing_state().graph()
    if any(not node.output().uses() for node in graph.findAllNodes("prim::NumToTensor")):
        raise RuntimeError(
            f"torch.jit.trace cannot record a traced size in the shape of torch.ops.rle.{name}: "
            "call rle.decode, which follows the sizes of new inputs"
        )
    return recorded(op, *args, **kwargs)


def register(op: Any, *, may_record: bool) -> None:
    """Also guards the operator against a tracer that meets it without `recorded`."""
    name = op.name().removeprefix("rle::")
    if may_record:
        _recordable.add(op)
    if name.startswith("_"):
        _library.impl(op, functools.partial(_refuse, _name_of(name)), "Tracer")
    elif any(argument.name == "shape" for argument in _torch.schema_of(op).arguments):
        _library.impl(op, functools.partial(_with_constant_shape, op), "Tracer")
