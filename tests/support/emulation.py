"""The Python side of tests/native/emulator, which runs the CUDA kernels on CPU tensors."""

import contextlib
import ctypes
import dataclasses
import functools
import subprocess

from rle import _library

BUILT = _library.FOLDER.parent / "tests/native/built"


@functools.cache
def library():
    """From the first call on, CPU tensors go to the emulated kernels."""
    loaded = ctypes.CDLL(str(BUILT / "librle_emulated.so"))
    loaded.rle_emulator_seed.argtypes = [ctypes.c_uint32]
    loaded.rle_emulator_work.restype = ctypes.c_int64
    loaded.rle_emulator_take_fault.restype = ctypes.c_char_p
    loaded.rle_emulator_unlaunched_kernels.restype = ctypes.c_char_p
    return loaded


def run_program(name, *arguments):
    command = [BUILT / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def take_fault():
    return library().rle_emulator_take_fault().decode()


def unlaunched_kernels():
    return library().rle_emulator_unlaunched_kernels().decode().splitlines()


@dataclasses.dataclass
class Work:
    """What rle's own kernels asked of the device. Torch's operators are not counted."""

    launches: int  # A fill counts as one, and so does CUB's encoder.
    waits: int
    uploads: int


@contextlib.contextmanager
def count_work():
    """Gives a Work, whose counts are None until the block ends."""
    kinds = dict(enumerate(field.name for field in dataclasses.fields(Work)))
    before = [library().rle_emulator_work(kind) for kind in kinds]
    work = Work(None, None, None)
    try:
        yield work
    finally:
        for kind, name in kinds.items():
            setattr(work, name, library().rle_emulator_work(kind) - before[kind])


def is_sanitized():
    return hasattr(ctypes.CDLL(None), "__asan_init")
