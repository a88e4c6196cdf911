"""Calls the CUB and Thrust pipelines of gpu_peers.cu on tensors."""

import ctypes
import functools
from typing import ClassVar

import torch
from torch import Tensor

from rle import _library


class _Job(ctypes.Structure):
    _fields_: ClassVar = [
        *((name, ctypes.c_void_p) for name in ("dense", "values", "steps", "count", "scratch")),
        ("stream", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_int64),
        *((name, ctypes.c_int32) for name in ("size", "entries", "width", "on_host")),
    ]


@functools.cache
def _peers() -> ctypes.CDLL:
    path = _library.FOLDER.parent / "lib/librle_gpu_peers.so"
    if not path.is_file():
        raise SystemExit(f"{path} is not built. `make gpu-benchmark` builds it and runs this.")
    library = ctypes.CDLL(str(path))
    library.run_peer.argtypes = [ctypes.c_char_p, ctypes.POINTER(_Job)]
    library.run_peer.restype = ctypes.c_char_p
    return library


class NativePeer:
    """One pipeline with its memory. `steps` are int32 lengths, or indices in place of gaps."""

    def __init__(self, name: str, dense: Tensor, values: Tensor, steps: Tensor) -> None:
        # CUB runs only on a GPU, so a rehearsal puts Thrust in its place.
        self._name = name if dense.is_cuda else name.replace("cub", "thrust")
        self._dense, self._values, self._steps = dense, values, steps
        self._count = dense.new_zeros(1, dtype=torch.int32)
        # Thrust decodes with two int32 arrays, beside what its scan needs.
        self._scratch = dense.new_empty(9 * len(dense) + 2**20, dtype=torch.uint8)
        self._job = _Job(
            *(part.data_ptr() for part in (dense, values, steps, self._count, self._scratch)),
            stream=torch.cuda.current_stream().cuda_stream if dense.is_cuda else None,
            scratch_bytes=len(self._scratch),
            size=len(dense),
            entries=len(values),
            width=dense.element_size(),
            on_host=not dense.is_cuda,
        )

    def __call__(self) -> None:
        error = _peers().run_peer(self._name.encode(), self._job)
        if error is not None:
            raise RuntimeError(f"{self._name} failed: {error.decode()}")

    def encoded(self) -> tuple[Tensor, Tensor]:
        self()
        count = int(self._count) if self._name.startswith("cub") else self._job.entries
        return self._values[:count], self._steps[:count]

    def decoded(self) -> Tensor:
        self()
        return self._dense


def encoder(name: str, x: Tensor) -> NativePeer:
    return NativePeer(name, x, torch.empty_like(x), torch.empty_like(x, dtype=torch.int32))


def decoder(name: str, x: Tensor, values: Tensor, steps: Tensor) -> NativePeer:
    # Filled with what is wrong everywhere, so that a missed element shows.
    return NativePeer(name, ~x, values, steps)
