"""Where a worker holds each entry: in a module, in a mapping, or where a layout says."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor, nn

from .._state._entries import check_keys
from .._state._targets import Target, target_of
from ._records import Catalog
from ._trainer import plain_keys

Layout: TypeAlias = Callable[[str, tuple[int, ...]], Iterable[tuple[Any, Sequence[slice]]] | None]


class Part(NamedTuple):
    """A destination as the worker gives it, before any check."""

    array: Any
    box: Any = None  # None if the array is a whole entry, or a DTensor that knows its shard.


Parts: TypeAlias = dict[str, list[Part]]


class StateWorker:
    """A module or a mapping."""

    def __init__(self, worker: nn.Module | Mapping[str, Any]) -> None:
        self._worker = worker
        self._keys: dict[str, str] = {}

    def target(self) -> Target:
        target = target_of(self._worker)
        for key in target.extra_state_setters:
            raise TypeError(
                f"worker[{key!r}] is extra state, which cannot be written in place: pass a dict "
                "without it, and send it with rle.diff_state_dict"
            )
        return target

    def all_parts(self, catalog: Catalog | None, strict: bool) -> tuple[Parts, list[str]]:
        """The parts of the catalog's names, and the names that only one side has."""
        state = self._worker
        state = state.state_dict(keep_vars=True) if isinstance(state, nn.Module) else state
        self._keys = keys = plain_keys(state, "worker")
        names = keys if catalog is None else catalog
        if strict:
            check_keys(names, "the trainer", keys, "the worker")
        parts = {name: [Part(state[keys[name]])] for name in names if name in keys}
        return parts, sorted(keys.keys() ^ names.keys())

    def some_parts(self, catalog: Catalog, names: Iterable[str]) -> Parts | None:
        """Faster than `all_parts`, but returns None if a name is not where its key says."""
        try:
            if isinstance(worker := self._worker, Mapping):
                return {name: [Part(worker[self._keys[name]])] for name in names}
            child = functools.cache(lambda path: functools.reduce(getattr, path.split("."), worker))
            paths = ((name, *self._keys[name].rpartition(".")) for name in names)
            return {
                name: [Part(getattr(child(path) if path else worker, attribute))]
                for name, path, _, attribute in paths
            }
        except (AttributeError, KeyError):
            return None


class LayoutWorker:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def target(self) -> None:
        return None

    def all_parts(self, catalog: Catalog | None, strict: bool) -> tuple[Parts, list[str]]:
        answers = {name: self._ask(name, shape) for name, (_, shape) in (catalog or {}).items()}
        parts = {name: answer for name, answer in answers.items() if answer is not None}
        if strict:
            check_keys(answers, "the trainer", parts, "the layout")
        return parts, sorted(answers.keys() - parts.keys())

    def some_parts(self, catalog: Catalog, names: Iterable[str]) -> Parts | None:
        return {name: self._ask(name, catalog[name][1]) or [] for name in names}

    def _ask(self, name: str, shape: tuple[int, ...]) -> list[Part] | None:
        """Returns None for a name that the layout does not know."""
        try:
            answer = self._layout(name, shape)
        except KeyError as error:
            if error.args != (name,):
                raise
            return None
        if answer is None:
            return None
        is_list = isinstance(answer, Iterable) and not isinstance(answer, Tensor)
        pairs: list[Any] = list(answer) if is_list else [answer]
        for pair in pairs:
            if not isinstance(pair, (tuple, list)) or len(pair) != 2 or pair[1] is None:
                raise TypeError(
                    f"the layout must return a list of (destination, box) for {name!r}, "
                    f"but gave a {type(pair).__name__} in place of such a pair"
                )
        return [Part(*pair) for pair in pairs]


Worker: TypeAlias = StateWorker | LayoutWorker


def worker_of(worker: object) -> Worker:
    if isinstance(worker, (nn.Module, Mapping)):
        return StateWorker(worker)
    if callable(worker):
        return LayoutWorker(worker)
    raise TypeError(
        f"worker must be a module, a dict of tensors or a layout, but got {type(worker).__name__}"
    )
