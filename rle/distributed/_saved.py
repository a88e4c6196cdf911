"""The layout of the hook's `state_dict`.

torch.distributed.checkpoint stores one copy of a key that several ranks have, and gives it to all.
So from version 2 on, all that belongs to a rank lies under a key that no other rank has.
"""

import copy
import re
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import _checks

_VERSION = 2
_RANK_KEY = re.compile(r"rank\d+")


class Place(NamedTuple):
    """Among all processes: ranks in a smaller group would not be unique."""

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
    """Programs written for version 1 look the rank's entries up at the top."""

    def __missing__(self, key: str) -> Any:
        for name, own in self.items():
            if _is_rank_key(name):
                return own[key]
        raise KeyError(key)

    def __reduce__(self) -> Any:
        """A file loads without rle. It names the entries in both places, and holds them once."""
        entries = {**self, **{key: self[key] for key in Progress._fields}}
        return OrderedDict, (), None, None, iter(entries.items())

    def __copy__(self) -> "_StateDict":
        return _StateDict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_StateDict":
        return _StateDict(copy.deepcopy(dict(self), memo))


def _is_rank_key(key: object) -> bool:
    return isinstance(key, str) and _RANK_KEY.fullmatch(key) is not None


def write(progress: Progress, place: Place) -> dict[str, Any]:
    own = progress._asdict()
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
    world_size = _checks.whole_number(saved["world_size"], "world_size")
    if (key, world_size) != (place.key, place.world_size):
        warnings.warn(
            f"{place.key} of {place.world_size} is loading the hook state of {key} of "
            f"{world_size}. Residuals that no rank loads are lost, and those that several load "
            "count several times: let each rank save and load its own state.",
            stacklevel=4,
        )
    # What a program has put at the top holds, as in version 1, unless several ranks share the top.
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
    found = saved if version == 1 else _own_part(saved, place)
    if missing := [key for key in Progress._fields if key not in found]:
        raise ValueError(f"saved must be a whole state_dict, but lacks {missing}")
    steps, bytes_sent = (_checks.whole_number(found[key], key) for key in ("steps", "bytes_sent"))
    return Progress(steps, bytes_sent, found["residuals"])
