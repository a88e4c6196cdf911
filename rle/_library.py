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

# The module links against the operators, and is found through the path that was just extended.
from . import _native  # noqa: E402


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
    if not _native.cuda_backend_ready():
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


_native.instruction_set()  # Refuses a wrong RLE_INSTRUCTION_SET now, and not in the first call.
CUDA_OBSTACLE = _load_cuda()
