"""`python -m rle`: what is installed, and what a file holds."""

import argparse
import importlib.metadata
import platform
from pathlib import Path

import torch

from . import _inspect, _library, _native
from ._version import __version__

_CLASHING_DISTRIBUTIONS = ("python-rle", "pylibjpeg-rle")

_DESCRIPTION = """\
Reports how rle, the run-length coding library for PyTorch, is installed: its
version and folder, the CPU instruction set in use, and whether CUDA is usable.
If CUDA is not usable, the report says why. Include it in a bug report."""

_EPILOG = """\
rle is used from Python:

  import torch, rle
  x = torch.tensor([7, 7, 7, 0, 0, 5])
  runs = rle.encode(x)    # values [7, 0, 5], lengths [3, 2, 1]
  blob = rle.compress(x)  # bytes to store or send
  assert rle.decode(runs).equal(x) and rle.decompress(blob).equal(x)

help(rle.encode) describes a call. The manual is in the source tree, and
starts at docs/quickstart.md."""


def _cuda_state() -> str:
    if _library.CUDA_OBSTACLE:
        return f"no: {_library.CUDA_OBSTACLE}"
    try:
        torch.cuda.init()  # Unlike is_available(), this tells why not, such as an old driver.
    except RuntimeError as error:
        return f"no: torch finds no GPU: {error}"
    try:
        # Filled on the CPU, so that the first kernel to run is rle's.
        torch.ops.rle.encode(torch.zeros(1).cuda())
    except RuntimeError as error:
        return f"no: {error}"
    return f"yes, on {torch.cuda.get_device_name()}"


def _report() -> None:
    print(f"rle              {__version__} ({_library.FOLDER})")
    print(f"torch            {torch.__version__}")
    print(f"Python           {platform.python_version()} on {platform.machine()}")
    print(f"instruction set  {_native.instruction_set()}")
    print(f"threads          {torch.get_num_threads()}")
    print(f"CUDA built       {'yes' if _library.cuda_built() else 'no'}")
    print(f"CUDA usable      {_cuda_state()}")
    for name in _CLASHING_DISTRIBUTIONS:
        if any(importlib.metadata.distributions(name=name)):
            print(
                f"warning: {name} also installs a package named rle, and the two overwrite each "
                "other. Uninstall both, then install one of them per environment."
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m rle",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    about = "describe a blob, a saved delta, a sync message or a folder of messages"
    inspect = parser.add_subparsers(dest="command").add_parser(
        "inspect", help=about, description=f"{about.capitalize()}."
    )
    inspect.add_argument("path", type=Path, metavar="PATH")
    arguments = parser.parse_args()
    if arguments.command is None:
        return _report()
    try:
        for line in _inspect.lines(arguments.path):
            print(line)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    except Exception as error:  # torch.load and safetensors have errors of their own.
        parser.exit(1, f"{arguments.path} cannot be read: {error}\n")


if __name__ == "__main__":
    main()
