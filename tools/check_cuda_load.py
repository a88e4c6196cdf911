"""Checks that the CUDA library loads beside a CUDA build of torch. It needs no GPU."""

import os
import subprocess
import sys

import torch

import rle
from rle import _library

# A composite kernel only calls other operators, so it serves every device.
_KEYS_THAT_SERVE_CUDA = ("CUDA", "CompositeImplicitAutograd", "CompositeExplicitAutograd")


def _runtime_symbols(path: str) -> list[str]:
    """What the library shares with the process of a CUDA runtime that should be its own."""
    listing = subprocess.check_output(["nm", "--dynamic", "--format=posix", path], text=True)
    return [line for line in listing.splitlines() if line.lstrip("_").startswith("cuda")]


def _serves_cuda(operator: str) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return any(has_kernel(operator, key) for key in _KEYS_THAT_SERVE_CUDA)


def main() -> None:
    # This also tells whether the stream getter was found in libtorch_cuda.so.
    if _library.CUDA_OBSTACLE:
        sys.exit(_library.CUDA_OBSTACLE)
    # Loading again would not bind what the first load left for later.
    if not os.environ.get("LD_BIND_NOW"):
        sys.exit("set LD_BIND_NOW=1, so that loading resolves every symbol")
    for path in rle.library_paths():
        if shared := _runtime_symbols(path):
            sys.exit(f"{path} could meet torch's CUDA runtime through {shared}")

    operators = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("rle::")]
    if "rle::encode" not in operators:
        sys.exit(f"rle::encode is not among the registered operators, {operators}")
    if missing := [name for name in operators if not _serves_cuda(name)]:
        sys.exit(f"these operators have no CUDA kernel: {missing}")
    print(
        f"Beside torch {torch.__version__}, the CUDA library loads with every symbol resolved, "
        f"and all {len(operators)} operators have a CUDA kernel."
    )


if __name__ == "__main__":
    main()
