"""Reads a trainer's entries one at a time, and checks that they stay what they were."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn

from .. import _checks
from .._state._entries import check_keys
from .._state._local import Entry, entry_of
from ._records import plain_key

Weights: TypeAlias = nn.Module | Mapping[str, Any] | Callable[[], Iterable[tuple[str, Any]]]
Dtypes: TypeAlias = (
    torch.dtype | Mapping[str, torch.dtype | None] | Callable[[str, Any], torch.dtype | None] | None
)


def plain_keys(keys: Iterable[object], name: str) -> dict[str, str]:
    """Maps the name under which each entry travels to its key."""
    names: dict[str, str] = {}
    for key in keys:
        add_key(names, key, name)
    return names


def add_key(names: dict[str, str], key: object, name: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"the keys of {name} must be strings, but one is {key!r}")
    if (plain := plain_key(key)) in names:
        raise ValueError(f"{name} has two entries named {plain!r}")
    names[plain] = key
    return plain


class Source(NamedTuple):
    """One tensor of the trainer, and how it is sent."""

    keys: tuple[str, ...]  # Several if they are tied.
    entry: Entry
    dtype: torch.dtype

    def outline(self) -> Hashable:
        return self.dtype, self.entry.shape, self.entry.shard, self.entry.dtensor is None


def _identity(source: Source) -> Hashable:
    # An empty shard has no address, but must be tied as the shards of the other ranks are.
    entry = source.entry
    return entry.identity() if entry.tensor.numel() else id(entry.original), source.dtype


class Trainer:
    def __init__(self, weights: Weights, dtypes: Dtypes) -> None:
        if not (isinstance(weights, Mapping) or callable(weights)):
            raise TypeError(
                "trainer must be a module, a dict of tensors or a function, "
                f"but got {type(weights).__name__}"
            )
        if isinstance(dtypes, Mapping):
            dtypes = {name: dtypes[key] for name, key in plain_keys(dtypes, "dtype").items()}
        elif not (dtypes is None or callable(dtypes) or dtypes in _checks.REAL_FLOATING_DTYPES):
            raise TypeError(
                "dtype must be a real floating dtype, a mapping, a function or None, "
                f"but got {dtypes!r}"
            )
        self._weights, self._dtypes = weights, dtypes
        # What a lazy trainer makes may be freed or overwritten once the next entry is asked for.
        # Its addresses then say nothing about ties, so each of its entries travels by itself.
        is_dict = getattr(type(weights), "__getitem__", None) is dict.__getitem__
        self.is_lazy = not (isinstance(weights, nn.Module) or is_dict)
        self._outlines: dict[tuple[str, ...], Hashable] = {}

    def first_read(self) -> Iterator[Source]:
        sources = self._sources()
        if not self.is_lazy:
            tied: dict[Hashable, list[Source]] = {}
            for source in sources:
                tied.setdefault(_identity(source), []).append(source)
            sources = (
                each[0]._replace(keys=tuple(x.keys[0] for x in each)) for each in tied.values()
            )
        for source in sources:
            self._outlines[source.keys] = source.outline()
            yield source

    def read(self) -> Iterator[Source]:
        """Yields the entries in the order of `first_read`."""
        keys = dict.fromkeys(key for keys in self._outlines for key in keys)
        sources = self._sources(keys)
        for tied, outline in self._outlines.items():
            first, *others = (self._next(sources, key) for key in tied)
            name = first.entry.name
            if first.outline() != outline:
                raise ValueError(
                    f"{name} has changed its shape, dtype or sharding: make a new Sender, and "
                    "under FSDP2 make it after fully_shard"
                )
            for other in others:
                if _identity(other) != _identity(first):
                    raise ValueError(
                        f"{other.entry.name} is no longer tied to {name}: make a new Sender"
                    )
            yield first._replace(keys=tied)
        self._next(sources, None)

    @staticmethod
    def _next(sources: Iterator[Source], key: str | None) -> Any:
        source = next(sources, None)
        if (found := source and source.keys[0]) != key:
            raise ValueError(
                "trainer must give the same names in the same order at each step, "
                f"but gave {found!r} in place of {key!r}"
            )
        return source

    def _pairs(self, order: Mapping[str, None] | None) -> Iterable[Any]:
        weights = self._weights
        if isinstance(weights, nn.Module):
            weights = weights.state_dict(keep_vars=True)
        if not isinstance(weights, Mapping):
            pairs = weights()
            return pairs.items() if isinstance(pairs, Mapping) else pairs
        keys = plain_keys(weights, "trainer")
        if order is not None:
            check_keys(keys, "trainer", order, "the Sender")
        return ((name, weights[keys[name]]) for name in order or keys)

    def _sources(self, order: Mapping[str, None] | None = None) -> Iterator[Source]:
        names: dict[str, str] = {}
        for pair in self._pairs(order):
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise TypeError(
                    f"trainer must give pairs (name, tensor), but gave a {type(pair).__name__}"
                )
            name = add_key(names, pair[0], "trainer")
            entry = entry_of(pair[1], f"trainer[{name!r}]", written=False)
            yield Source((name,), entry, self._dtype_of(name, entry))

    def _dtype_of(self, name: str, entry: Entry) -> torch.dtype:
        dtype, own = self._dtypes, entry.tensor.dtype
        if isinstance(dtype, Mapping):
            dtype = dtype.get(name)
        elif callable(dtype):
            dtype = dtype(name, entry.original)
        if dtype is None or dtype == own:
            return own
        if dtype not in _checks.REAL_FLOATING_DTYPES:
            raise TypeError(
                f"dtype must be a real floating dtype or None for {entry.name}, but got {dtype!r}"
            )
        return dtype if own in _checks.REAL_FLOATING_DTYPES else own
