"""The layout of the hook's `state_dict`.

torch.distributed.checkpoint stores one copy of a key that several ranks have, and gives it to all.
So in version 2, all that belongs to a rank lies under a key that no other rank has. A lone process
keeps to version 1, since a distributed checkpoint loads only into the keys that it was saved with.
"""

import re
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import _checks

_VERSION = 2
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


class _StateDict(dict[str, Any]):
    """A version 2 dict that also shows the rank's entries at the top level, as in version 1."""

    def _own(self) -> dict[str, Any]:
        """The rank's entries, and under "owner" its key."""
        return next(({**own, "owner": key} for key, own in self.items() if _is_rank_key(key)), {})

    def __missing__(self, key: str) -> Any:
        return self._own()[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._own()

    def get(self, key: str, default: Any = None) -> Any:
        return {**self._own(), **self}.get(key, default)

    def __reduce__(self) -> Any:
        """Pickles as an OrderedDict, which loads without rle. Both levels share the tensors."""
        return OrderedDict, (), None, None, iter({**self._own(), **self}.items())

    def copy(self) -> "_StateDict":
        return _StateDict(self)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "_StateDict":
        return _StateDict(deepcopy(dict(self), memo))


def _is_rank_key(key: object) -> bool:
    return isinstance(key, str) and _RANK_KEY.fullmatch(key) is not None


def write(progress: Progress, place: Place) -> dict[str, Any]:
    own = progress._asdict()
    if place.world_size == 1:
        return {"version": 1, **own}
    return _StateDict({"version": _VERSION, "world_size": place.world_size, place.key: own})


def _own_part(saved: Mapping[str, Any], place: Place) -> Mapping[str, Any]:
    keys = [key for key in saved if _is_rank_key(key)]
    if "world_size" not in saved or (place.key not in keys and len(keys) != 1):
        raise ValueError(
            f"saved must be a whole state_dict, but lacks 'world_size' or {place.key!r}"
        )
    key = place.key if place.key in keys else keys[0]
    if not isinstance(own := saved[key], Mapping):
        raise TypeError(f"saved[{key!r}] must be a mapping, but got {type(own).__name__}")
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
    return {**own, **saved} if len(keys) == 1 else own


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
    # dict() drops a _StateDict's top-level aliases, which loading a checkpoint does not fill.
    found = dict(saved) if version == 1 else _own_part(saved, place)
    if missing := [key for key in Progress._fields if key not in found]:
        raise ValueError(f"saved must be a whole state_dict, but lacks {missing}")
    steps, bytes_sent = (_checks.whole_number(found[key], key) for key in ("steps", "bytes_sent"))
    return Progress(steps, bytes_sent, found["residuals"])
