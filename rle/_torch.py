"""Every private name of torch that rle uses, since a later torch may rename any of them.

A missing name is replaced by its fallback, which is at most slower. Without a fallback, the feature
that uses the name raises, and all others work. Every operator needs `below_autograd`,
`in_torch_func` and `schema_of`.
"""

import contextlib
import operator
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Missing:
    """Stands in for a missing function, and raises when it is called."""

    def __init__(self, path: str) -> None:
        self._name = path.replace(":", ".")

    def __bool__(self) -> bool:
        return False

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            f"this call needs {self._name}, which torch {torch.__version__} does not have: "
            "upgrade rle, or use an earlier torch"
        )


def _find(path: str, fallback: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError):
        return _Missing(path) if fallback is None else fallback


def _using(path: str, function: _Function) -> _Function:
    """The function, if the attribute that it reads is still there."""
    name = _find(path)
    return cast(_Function, name) if isinstance(name, _Missing) else function


class _NoInstances:
    """Stands in for a missing class."""


# The dispatcher.

below_autograd = _find("torch:_C._AutoDispatchBelowAutograd")
any_requires_grad = _find(
    "torch:_C._any_requires_grad", lambda xs: any(x.requires_grad for x in xs)
)
count_dispatch_modes = _find("torch:_C._len_torch_dispatch_stack", lambda: 1)
exclude_dispatch_keys = _find("torch:_C._ExcludeDispatchKeyGuard")
tracing_state = _find("torch:_C._get_tracing_state")
# An operator's C++ callable, which spares small calls a Python frame.
bare_op: Callable[[Any], Any] = (
    operator.attrgetter("_op") if _find("torch:ops.aten.add.Tensor._op") else lambda op: op
)


def schema_of(op: Any) -> Any:
    return op._schema


def direct_call_hooks() -> dict[str, Any] | None:
    """The private arguments of `allow_direct_calls`, or None if one is missing."""
    hooks = {
        # Sparse, meta and torch.func's wrappers, and any tensor under a dispatch mode.
        "is_special": _find("torch:_C._dispatch_isTensorSubclassLike"),
        "to_handle": _find("torch:_C._aoti.unsafe_alloc_void_ptr_from_tensor"),
        "from_handles": _find("torch:_C._aoti.alloc_tensors_by_stealing_from_void_ptrs"),
    }
    observers = (
        _find("torch:_C._is_torch_function_mode_enabled"),
        _find("torch:_C._autograd._profiler_enabled"),
        _find("torch:_C._is_tracing"),
        in_torch_func,
    )
    # The native module reads `forward_ad._current_level` itself.
    if not (all(hooks.values()) and all(observers) and _has_forward_level):
        return None
    return {**hooks, "observers": observers, "forward_ad": forward_ad}


# Autograd.

_single_level = _find("torch:autograd.function._SingleLevelFunction")
# The public class serves for everything but torch.func.
SingleLevelFunction: Any = _single_level or torch.autograd.Function
compiled_autograd_key = _find("torch:autograd.Function._compiled_autograd_key")
set_forward_grad_enabled = _find("torch:autograd.forward_ad._set_fwd_grad_enabled")
unpack_dual = _find("torch:_unpack_dual", lambda x, level: forward_ad.unpack_dual(x, level=level))
operation_number = _find("torch:_C._autograd._get_sequence_nr")
backward_pass_number = _find("torch:_C._current_graph_task_id")
_has_forward_level = isinstance(_find("torch:autograd.forward_ad._current_level"), int)


def may_be_in_forward_mode() -> bool:
    return not _has_forward_level or forward_ad._current_level >= 0


# torch.func.

in_torch_func = _find("torch:_C._are_functorch_transforms_active")
outside_torch_func = _find("torch:_C._DisableFuncTorch", contextlib.nullcontext)
allow_single_level = _single_level and _find(
    "torch._functorch.utils:enable_single_level_autograd_function"
)
vmap_level = _find("torch:_C._functorch.current_level")
unwrap_batched = _find("torch:_C._functorch._unwrap_batched")
add_batch_dim = _find("torch:_C._functorch._add_batch_dim")
func_unwrapped = _find(
    "torch:_C._functorch.get_unwrapped", lambda x: torch.func.debug_unwrap(x, recurse=False)
)
is_func_wrapper = _find(
    "torch:_C._functorch.is_functorch_wrapped_tensor",
    lambda x: torch.func.debug_unwrap(x, recurse=False) is not x,
)
is_batched = _find("torch:_C._functorch.is_batchedtensor", is_func_wrapper)
_has_kernel = _find("torch:_C._dispatch_has_kernel_for_dispatch_key", lambda *_: True)
# Torch 2.10 has no batching rule for a view as another dtype.
vmap_views_dtypes: bool = _has_kernel("aten::view.dtype", "FuncTorchBatched")

# The compiler.

COMPILED_CHILD = "_orig_mod"  # The attribute under which a compiled module holds the original.
assume = _find("torch:_check")
assert_async = _find("torch:_assert_async")
FakeTensor = _find("torch._subclasses.fake_tensor:FakeTensor", _NoInstances)
FunctionalTensor = _find("torch._subclasses.functional_tensor:FunctionalTensor", _NoInstances)
FunctionalTensorMode = _find("torch._subclasses.functional_tensor:FunctionalTensorMode")
_skip = _find("torch:_C._dynamo.eval_frame._FrameAction.SKIP")
_strategy = _find("torch:_C._dynamo.eval_frame._FrameExecStrategy")
_set_strategy = _find("torch:_C._dynamo.eval_frame.set_code_exec_strategy")


def uncompiled(function: _Function) -> _Function:
    """Makes Dynamo skip a Python kernel, which it would try to compile after a graph break.

    Unlike `torch.compiler.disable`, this does not import Dynamo and costs nothing per call.
    """
    if any(isinstance(name, _Missing) for name in (_skip, _strategy, _set_strategy)):
        disabled: _Function = torch.compiler.disable(function)
        return disabled
    _set_strategy(function.__code__, _strategy(_skip, _skip))
    return function


def never_inlined(function: _Function, reason: str) -> _Function:
    """As `uncompiled`, and also makes Dynamo break its graph at a call of the function."""
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=reason)
    return uncompiled(function)


def run_while_tracing(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without importing Dynamo."""
    vars(function).update(_dynamo_marked_constant=True)
    return function


def traced_stack() -> Any:
    """The frames that Dynamo is tracing, as a `traceback.StackSummary`."""
    return _find("torch._guards:TracingContext.extract_stack")()


def inductor_uses_cuda_graphs() -> bool:
    """Only for use while compiling, as Inductor is slow to import."""
    return bool(_find("torch._inductor:config.triton.cudagraphs"))


def current_graph_node(device_index: int) -> Any:
    """The CUDA graph of `mode="reduce-overhead"` that ran last on this thread, or None."""
    trees = sys.modules.get("torch._inductor.cudagraph_trees")  # Importing it takes seconds.
    if trees is None:
        return None
    try:
        manager = trees.get_manager(device_index, create_if_none_exists=False)
    except AssertionError:  # Torch 2.10 says so in a thread that has no graph trees.
        return None
    return None if manager is None else manager.current_node


# Containers.

tree_leaves = _find("torch.utils._pytree:tree_leaves")
tree_map = _find("torch.utils._pytree:tree_map")
tree_map_only = _find("torch.utils._pytree:tree_map_only")
SequenceKey = _find("torch.utils._pytree:SequenceKey")
register_pytree_node = _find("torch.utils._pytree:register_pytree_node", lambda *_, **__: None)
collate_functions = _find("torch.utils.data._utils.collate:default_collate_fn_map", {})


# Tensors and their memory.


def _copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


copy_each_ = _find("torch:_foreach_copy_", _copy_each)
has_storage = _find("torch:_C._has_storage")
neg_view = _find("torch:_neg_view")
unchecked_coo_tensor = _find("torch:ops.aten._sparse_coo_tensor_unsafe")
_is_functional = _find("torch:_is_functional_tensor")
_use_count = _find("torch:_C._storage_Use_Count")
version_of: Callable[[Tensor], int] = _using("torch:Tensor._version", lambda x: x._version)
# The tensor that this is a view of, or itself.
base_of: Callable[[Tensor], Tensor] = _using(
    "torch:Tensor._base", lambda x: x if x._base is None else x._base
)
# These two take a sparse tensor that need not be coalesced.
coo_indices = _find("torch:Tensor._indices", lambda x: x.coalesce().indices())
coo_values = _find("torch:Tensor._values", lambda x: x.coalesce().values())
_is_zeros = _find("torch:Tensor._is_zerotensor")
_storage_handle = _using("torch:UntypedStorage._cdata", lambda storage: storage._cdata)


def count_owners(storage: torch.UntypedStorage) -> int:
    """The number of tensors on the storage. Torch counts its Python object too."""
    return int(_use_count(_storage_handle(storage))) - 1


def is_virtual(tensor: Tensor) -> bool:
    """Whether it has the plain type, but its values are not in its storage."""
    return bool(_is_zeros(tensor) or _is_functional(tensor))


def ragged_dim(nested: Any) -> Any:
    return nested._ragged_idx


# torch.distributed, which is slow to import.


def is_instance(obj: object, module: str, name: str) -> bool:
    """`isinstance` without an import. If the module is not loaded, it has no instances."""
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def is_pending_collective(obj: object) -> bool:
    return is_instance(obj, "torch.distributed._functional_collectives", "AsyncCollectiveTensor")


def is_strided_shard(placement: object) -> bool:
    return is_instance(placement, "torch.distributed.tensor.placement_types", "_StridedShard")


def local_tensor(dtensor: Any) -> Any:
    return dtensor._local_tensor
