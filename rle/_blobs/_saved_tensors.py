"""Compression of the tensors that autograd saves for the backward pass.

Note [Sites]
On the CPU, a sample tells cheaply whether to try a tensor. On a GPU, reading the sample is a wait.
So the process remembers which sites have paid, where a site is, say, the third float32 result of a
ReLU in a block. A tensor from a site that has not paid is put off to the end of the block, where
all such tensors are sampled with one wait. The history thus decides when a tensor is compressed,
and not whether.
"""

import collections
import contextlib
import dataclasses
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _checks, _torch
from .._dispatch import call_detached
from ._compress import checked_level
from ._graph_pools import GraphPools
from ._heap import HeapTrimmer
from ._saved_memory import LARGEST_SHARE, Memory, Saved

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Within `torch.func.jvp`, even a view of a plain tensor would be a wrapper without a storage.
_outside_torch_func = _torch.outside_torch_func

# Each operation looks at no more than this many storages that turn out to be held elsewhere. Those
# take turns, so that many weights and caches do not make a step quadratic.
_LOOKS_IN_VAIN = 32

# Each operation drives this code out of the cache, so looks are cheaper in batches. They pause for
# one operation in every _PATIENCE that have passed since the last gain, up to a limit.
_PATIENCE = 4
_LONGEST_PAUSE = 16

# A site that has paid is tried at once until it has failed so many times in a row. Two models that
# take turns may share a site, and the one that gains from it must not be put off.
_TRIES = 4

_MOST_SITES = 2**16
_FEWEST_TO_SWEEP = 1024

# The tries that each site has left. See Note [Sites].
_tries_left: dict[Hashable, int] = {}


@dataclasses.dataclass
class SavedTensorStats:
    """What `compress_saved_tensors` gained. The counts are final once its block has ended.

    Both count each tensor once, whether or not it was compressed. They leave out parameters, views
    of memory that lives on anyway, and tensors that a blob cannot hold.
    """

    original_bytes: int = 0
    """The bytes that autograd saved."""
    stored_bytes: int = 0
    """The bytes that were kept for them."""


def _never_traced(function: _Function) -> _Function:
    reason = "rle.compress_saved_tensors cannot be part of a graph: put it around the compiled call"
    return _torch.never_inlined(function, reason)


def _is_parameter(tensor: Tensor) -> bool:
    """Whether it is a parameter, a leaf that requires grad, or a view of one. These stay alive."""
    base = _torch.base_of(tensor)
    return base.is_leaf if base.requires_grad else isinstance(base, torch.nn.Parameter)


def _is_plain(tensor: Tensor) -> bool:
    """Whether its bytes, dtype and strides describe it fully, so that a blob can restore it."""
    return (
        type(tensor) is Tensor
        and (tensor.is_cpu or tensor.is_cuda)
        and tensor.layout == torch.strided
        and tensor.dtype in _checks.DTYPES
        and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and not _torch.is_virtual(tensor)
    )


def _must_wait_for(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _is_capturing(memory: Memory) -> bool:
    """A blob's size depends on the data, which a CUDA graph cannot wait for."""
    return memory.stream is not None and torch.cuda.is_current_stream_capturing()


def _remember(site: Hashable, paid: bool) -> None:
    if site is None:
        return
    if len(_tries_left) >= _MOST_SITES:
        _tries_left.clear()
    _tries_left[site] = _TRIES if paid else max(_tries_left.get(site, 0) - 1, 0)


def _alive(refs: Iterable["weakref.ref[Memory]"]) -> list[Memory]:
    return [memory for ref in refs if (memory := ref()) is not None]


class _Packer:
    """Decides what to compress, and when. See Note [Sole owner] in _saved_memory.py."""

    @_never_traced
    def __init__(self, min_bytes: int, level: int) -> None:
        self.stats = SavedTensorStats()
        self._min_bytes = _checks.whole_number(min_bytes, "min_bytes")
        self._level = checked_level(level)
        self._heap = HeapTrimmer()
        self._pools = GraphPools()
        self._lock = threading.RLock()  # A backward pass has a thread for each device.
        # No weak reference here has a callback, which would swallow a Ctrl-C.
        self._by_storage: dict[int, weakref.ref[Memory]] = {}
        self._sweep_at = _FEWEST_TO_SWEEP
        self._waiting: collections.deque[weakref.ref[Memory]] = collections.deque()
        self._put_off: list[weakref.ref[Memory]] = []
        self._kinds: collections.Counter[Hashable] = collections.Counter()
        self._operation = self._backward_pass = -1
        self._since_gain = self._since_look = 0  # In operations.
        self._of_operation: list[weakref.ref[Memory]] = []
        self._operation_is_pinned = self._is_finished = False

    @_never_traced
    def pack(self, tensor: Tensor) -> Saved:
        with self._lock:
            operation = _torch.operation_number()
            if operation != self._operation:
                self._operation = operation
                self._begin_operation()
            if _is_parameter(tensor) or not _is_plain(tensor) or tensor.numel() == 0:
                return Saved(tensor)
            storage = tensor.untyped_storage()
            memory = self._memory_of(tensor, storage)
            before = memory.nbytes
            saved = memory.add(tensor)
            self._count(memory.nbytes - before)
            if tensor.is_cuda:
                self._pin_if_graphed(memory, self._pools.hold(storage, tensor.get_device()))
            return saved

    @_never_traced
    def unpack(self, saved: Saved) -> Tensor:
        backward_pass = -1 if self._is_finished else _torch.backward_pass_number()
        if backward_pass not in (-1, self._backward_pass):
            # A pass within the block ends a step, as the end of the block does.
            with self._lock, _outside_torch_func():
                self._backward_pass = backward_pass
                self._end_step()
        return saved.restore()

    @_never_traced
    def finish(self) -> None:
        with self._lock, _outside_torch_func():
            self._take_released(len(self._waiting), is_last_chance=True)
            for memory in _alive(self._waiting):
                if memory.is_borrowed():
                    self._count(-memory.nbytes)
                else:
                    self._decide(memory, is_last_chance=True)
            self._waiting.clear()
            self._end_step()
            self._by_storage.clear()
            self._is_finished = True

    def _begin_operation(self) -> None:
        self._of_operation, self._operation_is_pinned = [], False
        self._since_gain += 1
        self._since_look += 1
        if self._since_look >= min(self._since_gain // _PATIENCE, _LONGEST_PAUSE):
            with _outside_torch_func():
                self._take_released(_LOOKS_IN_VAIN * self._since_look)
            self._since_look = 0

    def _end_step(self) -> None:
        self._take_released(len(self._waiting), is_last_chance=True)
        put_off, self._put_off = _alive(self._put_off), []
        self._sample_together([memory for memory in put_off if not _is_capturing(memory)])
        self._kinds.clear()

    def _count(self, nbytes: int) -> None:
        self.stats.original_bytes += nbytes
        self.stats.stored_bytes += nbytes

    def _memory_of(self, tensor: Tensor, storage: torch.UntypedStorage) -> Memory:
        ref = self._by_storage.get(id(storage))
        memory = None if ref is None else ref()
        if memory is not None and memory.storage() is storage:
            return memory
        if len(self._by_storage) >= self._sweep_at:  # One block may hold a whole training run.
            self._by_storage = {key: ref for key, ref in self._by_storage.items() if ref()}
            self._put_off = [ref for ref in self._put_off if ref()]
            self._sweep_at = 2 * len(self._by_storage) + _FEWEST_TO_SWEEP
        memory = Memory(storage, self._heap)
        ref = self._by_storage[id(storage)] = weakref.ref(memory)
        self._waiting.appendleft(ref)
        base = _torch.base_of(tensor)
        memory.is_activation = base.requires_grad
        if self._level == 0 and _must_wait_for(tensor):
            kind = type(base.grad_fn).__name__, tensor.dtype, tensor.device
            self._kinds[kind] += 1
            memory.site = kind, self._kinds[kind]
        return memory

    def _pin_if_graphed(self, memory: Memory, in_pool: bool) -> None:
        """A CUDA graph needs all that its operation saves to stay in place, buffers included."""
        self._of_operation.append(weakref.ref(memory))
        if in_pool or self._operation_is_pinned or _is_capturing(memory):
            for each in _alive(self._of_operation):
                each.is_pinned = True
            self._of_operation, self._operation_is_pinned = [], True

    def _take_released(self, looks_in_vain: int, is_last_chance: bool = False) -> None:
        """Decides on the storages that only saved tensors hold. The newest are looked at first."""
        still_held: list[weakref.ref[Memory]] = []
        while self._waiting and len(still_held) < looks_in_vain:
            ref = self._waiting.popleft()
            memory = ref()
            if memory is None:
                continue
            if memory.is_held_elsewhere() or (_is_capturing(memory) and not memory.is_pinned):
                still_held.append(ref)
            else:
                self._decide(memory, is_last_chance)
        self._waiting.extend(still_held)

    def _decide(self, memory: Memory, is_last_chance: bool) -> None:
        if memory.is_pinned or memory.largest_part < self._min_bytes or _is_capturing(memory):
            return
        tries = _tries_left.get(memory.site)
        if self._level > 0 or tries:  # At level 1, nearly all floats shrink.
            self._shrink(memory)
        elif memory.site is not None and (tries == 0 or is_last_chance):
            self._put_off.append(weakref.ref(memory))
        else:
            self._sample_together([memory])

    def _sample_together(self, memories: list[Memory]) -> None:
        by_stream = collections.defaultdict(list)
        for memory in memories:
            by_stream[memory.stream].append(memory)
        for group in by_stream.values():
            promising = _promising(group)
            for memory in group:
                if memory in promising:
                    self._shrink(memory)
                else:
                    _remember(memory.site, paid=False)

    def _shrink(self, memory: Memory) -> None:
        storage = id(memory.storage())
        gain = memory.shrink(self._level)
        _remember(memory.site, paid=gain > 0)
        if gain > 0:
            self.stats.stored_bytes -= gain
            self._since_gain = 0
            self._by_storage.pop(storage, None)


def _may_shrink(tensors: list[Tensor]) -> list[bool]:
    verdicts: Tensor = call_detached(torch.ops.rle._may_shrink.default, tensors, LARGEST_SHARE)
    return verdicts.tolist()


def _promising(memories: list[Memory]) -> set[Memory]:
    """Samples memories that were saved on one stream, and returns those that may shrink."""
    parts = [(memory, part) for memory in memories for part in memory.elements()]
    if not parts:
        return set()
    with memories[0].on_its_stream():
        verdicts = _may_shrink([part for _, part in parts])
    return {memory for (memory, _), verdict in zip(parts, verdicts, strict=True) if verdict}


@contextlib.contextmanager
@_never_traced
def compress_saved_tensors(*, min_bytes: int = 16384, level: int = 0) -> Iterator[SavedTensorStats]:
    """A context manager in which the tensors that autograd saves are stored as blobs.

    The backward pass decodes each when it needs it, and gradients stay the same to the bit.
    A tensor is compressed once nothing else holds it, or at the end of the block. Parameters, and
    tensors that shrink by less than an eighth, are left as they are. At level 0 a sample finds
    those, so they cost little.

    Args:
        min_bytes: Smaller tensors are left as they are too.
        level: As in `compress`. At 1, floats without zeros shrink too, and a step takes longer.

    Yields:
        The bytes before and after compression.

    Examples:
        >>> x = torch.linspace(-3, 1, 100_000, requires_grad=True)
        >>> with rle.compress_saved_tensors() as stats:
        ...     loss = x.relu().sum()
        >>> loss.backward()
        >>> stats.original_bytes, stats.stored_bytes < 120_000
        (400000, True)
    """
    packer = _Packer(min_bytes, level)
    with torch.autograd.graph.saved_tensors_hooks(packer.pack, packer.unpack):
        yield packer.stats
    packer.finish()
