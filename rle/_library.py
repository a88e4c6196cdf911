"""Finds and loads the compiled libraries."""

import ctypes
import sys
from pathlib import Path

import torch

_OPERATORS = "librle_ops.so"
_CUDA = "librle_cuda.so"


def _find_folder() -> Path:
    here = Path(__file__).resolve().parent
    # Run from an unbuilt checkout, Python imports that and not the installed package. The libraries
    # are then taken from the installed one.
    for folder in (here, *(Path(entry) / "rle" for entry in sys.path)):
        if (folder / _OPERATORS).is_file():
            if folder != here:
                sys.modules["rle"].__path__.append(str(folder))
            return folder
    raise ImportError(
        f"rle was imported from {here}, which is not built, and no installed copy was found. "
        f"In {here.parent}, run `pip install .` or `make build`."
    )


FOLDER = _find_folder()
torch.ops.load_library(str(FOLDER / _OPERATORS))

_controls = ctypes.CDLL(str(FOLDER / _OPERATORS))
_controls.rle_use_instruction_set.argtypes = [ctypes.c_char_p]
_controls.rle_use_instruction_set.restype = ctypes.c_char_p
_controls.rle_instruction_set.restype = ctypes.c_char_p
_controls.rle_cuda_ready.restype = ctypes.c_bool


def use_instruction_set(name: str | None) -> None:
    """Forces the CPU kernels to `name`. None only checks what the environment asked for."""
    refusal = _controls.rle_use_instruction_set(None if name is None else name.encode())
    if refusal is not None:
        raise ValueError(refusal.decode())


def use_threads_eagerly(eager: bool) -> None:
    """For tests: small inputs then use threads too, even on a busy machine."""
    _controls.rle_use_threads_eagerly(eager)


def instruction_set() -> str:
    return str(_controls.rle_instruction_set().decode())


def cuda_built() -> bool:
    return (FOLDER / _CUDA).is_file()


def _load_cuda() -> str | None:
    """Returns why the CUDA kernels are not loaded, or None if they are."""
    if not cuda_built():
        return "rle was built without nvcc; put it on PATH and reinstall with RLE_CUDA=ON"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not a CUDA build"
    try:
        ctypes.CDLL(str(FOLDER / _CUDA))
    except OSError as error:
        return f"the CUDA library did not load: {error}"
    if not _controls.rle_cuda_ready():
        return "libtorch_cuda.so does not tell its current stream"
    return None


def library_paths() -> list[str]:
    """Lists the shared libraries that a C++ program loads to get the `rle::` operators.

    Returns:
        Their paths, in the order to load them. The CUDA library is among them if it was built, and
        loads beside this build of torch.
    """
    names = [_OPERATORS] if CUDA_OBSTACLE else [_OPERATORS, _CUDA]
    return [str(FOLDER / name) for name in names]


use_instruction_set(None)
CUDA_OBSTACLE = _load_cuda()
