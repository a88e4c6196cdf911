"""The layout of the hook's `state_dict`.

torch.distributed.checkpoint stores one copy of a key that several ranks have, and gives it to all.
So in version 2, all that belongs to a rank lies under a key that no other rank has. A lone process
keeps to version 1, since a distributed checkpoint loads only into the keys that it was saved with.

For the same reason version 3 adds no key, and has either layout. Its number alone says that a
setting left at None meant what it means today. In versions 1 and 2 it meant the first defaults.
"""

import copy
import re
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import _checks

_VERSION = 3
_RANK_KEY = re.compile(r"rank\d+")


class Place(NamedTuple):
    """The global rank and world size. A rank within a subgroup would not be a unique key."""

    rank: int
    world_size: int

    @classmethod
    def here(cls) -> "Place":
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def key(self) -> str:
        return f"rank{self.rank}"


class Progress(NamedTuple):
    steps: int
    bytes_sent: int
    residuals: object


class _Aliases(dict[str, Any]):
    """Entries that a pickle holds and a copy leaves out."""

    def __reduce__(self) -> Any:
        return OrderedDict, (), None, None, iter(self.items())

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return {}


class _StateDict(dict[str, Any]):
    """A dict by rank that also shows the rank's entries at the top level, as in version 1."""

    def _own(self) -> dict[str, Any]:
        """The rank's entries, and under "owner" its key."""
        return next(({**part, "owner": key} for key, part in self.items() if _is_rank_key(key)), {})

    def __missing__(self, key: str) -> Any:
        return self._own()[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._own()

    def get(self, key: str, default: Any = None) -> Any:
        return {**self._own(), **self}.get(key, default)

    def __reduce__(self) -> Any:
        """Pickles as an OrderedDict, which loads without rle. Both levels share the tensors.

        `dcp.async_save` stages its copy through this too, and must not save the top level.
        """
        return OrderedDict, (_Aliases(self._own()),), None, None, iter(self.items())

    def copy(self) -> "_StateDict":
        return _StateDict(self)

    __copy__ = copy


def _deep_copy(saved: _StateDict, memo: dict[int, Any]) -> _StateDict:
    return _StateDict(copy.deepcopy(dict(saved), memo))


# As a `__deepcopy__` method, `dcp.async_save` would call this too, and offload no tensor inside.
copy._deepcopy_dispatch[_StateDict] = _deep_copy  # type: ignore[attr-defined]


def _is_rank_key(key: object) -> bool:
    return isinstance(key, str) and _RANK_KEY.fullmatch(key) is not None


def write(progress: Progress, place: Place, *, has_first_defaults: bool) -> dict[str, Any]:
    fields = progress._asdict()
    if place.world_size == 1:
        return {"version": 1 if has_first_defaults else _VERSION, **fields}
    version = 2 if has_first_defaults else _VERSION
    return _StateDict({"version": version, "world_size": place.world_size, place.key: fields})


def has_first_defaults(saved: Mapping[str, Any]) -> bool:
    """True if a state that `read` has accepted was trained with the earlier defaults."""
    return saved["version"] in (1, 2)


def _own_part(saved: Mapping[str, Any], place: Place) -> Mapping[str, Any]:
    keys = [key for key in saved if _is_rank_key(key)]
    if "world_size" not in saved or (place.key not in keys and len(keys) != 1):
        raise ValueError(
            f"saved must be a whole state_dict, but lacks 'world_size' or {place.key!r}"
        )
    key = place.key if place.key in keys else keys[0]
    if not isinstance(part := saved[key], Mapping):
        raise TypeError(f"saved[{key!r}] must be a mapping, but got {type(part).__name__}")
    if len(keys) == 1 and saved.get("owner", key) != key:
        raise ValueError(
            f"saved must hold the residuals of {key}, but a distributed checkpoint has mixed in "
            "those of others: give dcp.load the state or its state_dict(), not an unpickled one"
        )
    world_size = _checks.whole_number(saved["world_size"], "world_size")
    if (key, world_size) != (place.key, place.world_size):
        warnings.warn(
            f"{place.key} of {place.world_size} is loading the hook state of {key} of "
            f"{world_size}. Residuals that no rank loads are lost, and those that several load "
            "count several times: let each rank save and load its own state.",
            stacklevel=4,
        )
    # Top-level entries override the rank's, as in version 1, unless the dict has several ranks.
    return {**part, **saved} if len(keys) == 1 else part


def read(saved: object, place: Place) -> Progress:
    """Checks all but the residuals."""
    if not isinstance(saved, Mapping):
        raise TypeError(f"saved must be a mapping, but got {type(saved).__name__}")
    version = saved.get("version")
    if not isinstance(version, int) or not 1 <= version <= _VERSION:
        raise ValueError(
            f"saved must be a SparseGradientState's state_dict of version 1 to {_VERSION}, "
            f"but its version is {version!r}"
        )
    by_rank = version == 2 or (version == 3 and any(map(_is_rank_key, saved)))
    # dict() drops a _StateDict's top-level aliases, which loading a checkpoint does not fill.
    rank_state = _own_part(saved, place) if by_rank else dict(saved)
    if missing := [key for key in Progress._fields if key not in rank_state]:
        raise ValueError(f"saved must be a whole state_dict, but lacks {missing}")
    steps, bytes_sent = (
        _checks.whole_number(rank_state[key], key) for key in ("steps", "bytes_sent")
    )
    return Progress(steps, bytes_sent, rank_state["residuals"])
