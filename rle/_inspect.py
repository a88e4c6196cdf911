"""`python -m rle inspect`: what a file or a folder of rle's holds."""

import struct
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from . import _native
from ._deltas import _bundle
from ._state._entries import blaming
from ._state._heads import with_heads
from .sync import _files, _message, describe
from .sync._history import History

_SLICES = struct.Struct("<4s4xI4xQ")  # The magic, the dim, and the length of the first blob.


def _blob(data: Tensor) -> str:
    raw = data.numpy().tobytes()
    if raw.startswith(_message.MAGIC):
        return next(_sync_message(data))
    if raw.startswith(b"\x89RLS") and len(raw) >= _SLICES.size:
        _, dim, size = _SLICES.unpack_from(raw)
        steps, values = data[_SLICES.size :].tensor_split([min(size, len(raw))])
        return f"slices along dim {dim}; steps: {_blob(steps)}; values: {_blob(values)}"
    if _bundle.is_bundle(blob := with_heads([data])[0]):
        parts = [_blob(part) for part in _bundle.unpack(blob).parts]
        return "; ".join([f"bundle of {len(parts)} arrays, {len(raw):,} bytes", *parts])
    text = "{kind} of {dtype} {shape}, {values:,} values stored as {method}, version {version}"
    return f"{text.format_map(_native.describe_blob(raw))}, {len(raw):,} bytes"


def _sync_message(data: Tensor) -> Iterator[str]:
    keys = describe(data)["keys"]
    yield f"{_message.read(data).head.header}, {len(keys)} keys, {len(data):,} bytes"
    for key, sent in keys.items():
        yield f"  {key!r}: {sent['changed']:,} changed, {sent['bytes']:,} bytes"


def _saved(saved: object) -> Iterator[str]:
    """Describes a blob that was saved as a tensor, or a dict or list of those."""
    if isinstance(saved, Tensor) and saved.dtype == torch.uint8 and saved.dim() == 1:
        yield _blob(saved)
    elif isinstance(saved, (Mapping, list, tuple)):
        yield f"{len(saved)} entries"
        for key, entry in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            with blaming(str(key)):
                yield from (f"  {key!r}: {line}" for line in _saved(entry))
    else:
        raise ValueError(f"a blob is a 1-D uint8 tensor, but this {type(saved).__name__} is not")


def _folder(path: Path) -> Iterator[str]:
    history = History(path, {})
    restorable = history.restorable()
    yield f"folder of {len(history.files)} files, which restores {len(restorable)} steps"
    for (run, step, is_keyframe), group in groupby(sorted(history.files), lambda file: file[:3]):
        files = list(group)
        size, note = sum(history.path(file).stat().st_size for file in files), ""
        try:
            for file in files:
                _files.check_messages(history.path(file))
            if step in history.runs and history.runs[step] > run:
                note = "; replaced by a later run"
            elif step not in restorable or len(files) < run.ranks:
                history.extend({}, run, step, None)
        except ValueError as error:
            note = f"; {error}"
        yield (
            f"  run {run.id.hex()}, {'keyframe' if is_keyframe else 'step'} {step}: "
            f"{len(files)} of {run.ranks} ranks, {size:,} bytes{note}"
        )


def lines(path: Path) -> Iterator[str]:
    if path.is_dir():
        yield from _folder(path)
        return
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(_message.MAGIC):
        for message in _files.messages_in(path):
            with _files.blaming_file(path):
                yield from _sync_message(message)
        return
    with _files.blaming_file(path):
        if start.startswith(b"\x89RL"):
            yield _blob(torch.from_numpy(np.fromfile(path, np.uint8)))
        elif start.startswith(b"PK"):
            yield from _saved(torch.load(path, map_location="cpu", weights_only=True))
        elif start[8:] == b"{":
            from safetensors.torch import load_file

            yield from _saved(load_file(path))
        else:
            raise ValueError("it is no blob, saved delta or message")
