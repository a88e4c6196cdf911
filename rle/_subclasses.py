"""Wrapper subclasses: tensors that hold other tensors, as DTensor and quantized weights do.

A subclass without a `__torch_dispatch__` has memory of its own, and is a tensor like any other.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from . import _torch
from ._memory import raise_if_out_of_memory

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_NO_DISPATCH = Tensor.__torch_dispatch__
_NAMED = ", a tensor subclass "  # In the message of every refusal.

# A wrapper may forward an unknown operator to an inner tensor, to a temporary, or raise. To find
# out which, it is passed to this probe operator, which records the plain tensors that it receives.
_probe = threading.local()
_library = torch.library.Library("rle_probe", "FRAGMENT")
_library.define("note(Tensor x) -> ()")
_library.impl("note", lambda x: _probe.reached.append(x), "CompositeExplicitAutograd")


def is_wrapper(obj: object) -> bool:
    """Whether it has its own `__torch_dispatch__`. Fake and functional tensors do not count."""
    return (
        type(obj) is not Tensor
        and isinstance(obj, Tensor)
        and type(obj).__torch_dispatch__ is not _NO_DISPATCH
        and not isinstance(obj, (_torch.FakeTensor, _torch.FunctionalTensor))
    )


def is_dtensor(obj: object) -> bool:
    return _torch.is_instance(obj, "torch.distributed.tensor", "DTensor")


def awaited(obj: Any) -> Any:
    """The result of a functional collective as a tensor, and anything else as it is."""
    return obj.wait() if _torch.is_pending_collective(obj) else obj


def has_parts(obj: object) -> bool:
    """Whether it is a wrapper that lists its inner tensors."""
    protocol = "__tensor_flatten__", "__tensor_unflatten__"
    return is_wrapper(obj) and all(hasattr(obj, method) for method in protocol)


def parts(wrapper: Any) -> tuple[dict[str, Tensor], object]:
    """The inner tensors by name, and the context (metadata) from `__tensor_flatten__`."""
    if is_dtensor(wrapper):
        return {"_local_tensor": awaited(_torch.local_tensor(wrapper))}, _shard_of(wrapper)
    names, context = wrapper.__tensor_flatten__()
    attributes = {name: awaited(getattr(wrapper, name)) for name in sorted(names)}
    return {name: part for name, part in attributes.items() if isinstance(part, Tensor)}, context


def _shard_of(tensor: Any) -> list[tuple[object, ...]]:
    """Identifies a DTensor's local shard. It is equal on ranks that hold the same elements."""
    mesh = tensor.device_mesh
    coordinates = mesh.get_coordinate() or [None] * mesh.ndim
    return [
        (*(getattr(placement, name, None) for name in ("dim", "split_factor", "reduce_op")), *place)
        for placement, *place in zip(tensor.placements, mesh.shape, coordinates, strict=True)
        if not placement.is_replicate()
    ]


def refusal(wrapper: Tensor, name: str, why: str) -> TypeError:
    if is_dtensor(wrapper):
        remedy = "its .to_local() for this rank's shard, or its .full_tensor()"
    elif has_parts(wrapper):
        inner = ", ".join(f".{part}" for part in parts(wrapper)[0])
        remedy = f"a plain tensor: its values, or an inner tensor ({inner})"
    else:
        remedy = "a plain tensor of its values"
    return TypeError(f"{name} is a {type(wrapper).__name__}{_NAMED}{why}: pass {remedy}")


def _reached(wrapper: Tensor) -> list[Tensor]:
    """The plain tensors that the wrapper forwards to an operator.

    The list is empty if the wrapper raises, or forwards tensors of another dtype or shape.
    """
    if is_dtensor(wrapper):
        return []
    reached: list[Tensor] = []
    _probe.reached = reached
    try:
        torch.ops.rle_probe.note.default(wrapper)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception:  # Subclasses refuse with errors of every type.
        return []
    finally:
        del _probe.reached
    alike = all((x.dtype, x.shape) == (wrapper.dtype, wrapper.shape) for x in reached)
    return reached if alike else []


def storage_of(tensor: Tensor) -> torch.UntypedStorage:
    """The same object for tensors that view one storage.

    `StorageWeakRef` has a finalizer in Python, which would swallow a Ctrl-C that lands in it.
    """
    return tensor.untyped_storage()


def _is_lasting(wrapper: Tensor, reached: list[Tensor]) -> bool:
    """Whether it forwards the same storage each time, and not a temporary as dequantizing does."""
    again = _reached(wrapper)
    return [*map(storage_of, again)] == [*map(storage_of, reached)]


def check_operand(tensor: Tensor, name: str, *, written: bool = False) -> None:
    """Refuses a wrapper on which rle's operators would fail, or have no effect."""
    if type(tensor) is Tensor or torch.compiler.is_compiling() or not is_wrapper(tensor):
        return
    if not (reached := _reached(tensor)):
        raise refusal(tensor, name, "that does not run rle's operators")
    if written and not _is_lasting(tensor, reached):
        raise refusal(tensor, name, "that would lose what is written to it")


def values(wrapper: Tensor) -> Tensor | None:
    """The one tensor that it forwards to operators, if there is one. It may be a temporary."""
    reached = _reached(wrapper)
    return reached[0] if len(reached) == 1 else None


def content(wrapper: Tensor) -> Tensor | None:
    """The inner tensor of a wrapper that holds only one, and forwards reads and writes to it."""
    if has_parts(wrapper):
        kinds = [(part.dtype, part.shape) for part in parts(wrapper)[0].values()]
        if kinds != [(wrapper.dtype, wrapper.shape)]:
            return None
    inner = values(wrapper)
    return inner if inner is not None and _is_lasting(wrapper, [inner]) else None


def naming_wrappers(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorates a function built from torch's operators, which a wrapper may not support.

    If it fails and an argument is a wrapper, the error becomes a TypeError that names the argument.
    """
    names = function.__code__.co_varnames

    @functools.wraps(function)
    def named(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except ValueError:
            raise
        except Exception as error:
            raise_if_out_of_memory(error)
            arguments: list[tuple[str, Any]] = [*zip(names, args, strict=False), *kwargs.items()]
            for name, obj in arguments:
                if is_wrapper(obj) and not obj.is_nested and _NAMED not in str(error):
                    why = f"on which {function.__name__} failed ({str(error).strip()})"
                    raise refusal(obj, name, why) from error
            raise

    return named
