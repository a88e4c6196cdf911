"""Splitting beside torch.unbind, and encoding crops and padded batches beside contiguous data."""

import functools
import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import rle

from . import data
from .measure import Report, parser, peak_extra_bytes, race

ITEMS = 256
ITEM_SHAPES = ((8, 8, 3), (512, 512, 3))
ROW_BYTES = (1024, 1500, 16384)
ROWS_PER_ITEM = 64
MIB = 2**20


def _split_row(item_shape: tuple[int, ...], rounds: int) -> dict[str, Any]:
    batch = torch.empty(ITEMS, *item_shape, dtype=torch.uint8)
    array = batch.numpy()
    forms = {
        "tensor": batch,
        "NumPy": array,
        "DLPack": SimpleNamespace(
            __dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__
        ),
        "interface": SimpleNamespace(__array_interface__=array.__array_interface__),
        "buffer": memoryview(array),
    }
    calls = {name: functools.partial(rle.zero_copy_split, form) for name, form in forms.items()}
    operator = functools.partial(torch.ops.rle.zero_copy_split, batch)
    times = race({"unbind": lambda: torch.unbind(batch), **calls, "operator": operator}, rounds)
    unbind = times.pop("unbind")
    ratios = {name: seconds / unbind for name, seconds in times.items()}
    return {"batch MiB": batch.nbytes / MIB, "unbind µs": unbind * 1e6, **ratios}


def _cropped(x: Tensor) -> Tensor:
    return rle.center_crop(rle.center_crop(x, (x.shape[1] + 8, x.shape[2] + 38)), x.shape[1:])


def _padded(x: Tensor) -> Tensor:
    """Each row starts at a multiple of 512 bytes, as in a pitched allocation."""
    pitch = (x.shape[2] * x.itemsize // 512 + 1) * 512 // x.itemsize
    return x.new_zeros(*x.shape[:2], pitch)[..., : x.shape[2]].copy_(x)


def _cells(total_bytes: int) -> Iterator[tuple[str, Tensor]]:
    for dtype in (torch.uint8, torch.int32):
        for row in ROW_BYTES:
            items = max(total_bytes // row // ROWS_PER_ITEM, 1)
            shape = (items, ROWS_PER_ITEM, row // dtype.itemsize)
            for run in (4, 64, 4096):
                x = data.with_runs(math.prod(shape), dtype, run).view(shape)
                yield f"{dtype.itemsize} B, rows of {row} B, run {run}", x


def _encode_row(
    encode: Callable[[Tensor], Any], x: Tensor, view: Tensor, rounds: int
) -> dict[str, Any]:
    calls = {"contiguous": lambda: encode(x), "view": lambda: encode(view)}
    times = race(calls, rounds)
    extra = peak_extra_bytes(calls["view"]) - peak_extra_bytes(calls["contiguous"])
    return {
        "contiguous ms": times["contiguous"] * 1e3,
        "over contiguous": times["view"] / times["contiguous"],
        "input MiB": x.nbytes / MIB,
        "extra MiB": extra / MIB,  # A copy would add the input's size.
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--log2-bytes", type=int, default=24)
    chosen = options.parse_args()
    report = Report("views", chosen)

    # These calls are short, so they can afford more rounds.
    splits = [_split_row(shape, 10 * chosen.rounds) for shape in ITEM_SHAPES]
    report.table(f"splitting {ITEMS} items, over the time of torch.unbind", splits)

    contests = {
        "encode of a crop": (rle.encode, _cropped),
        "encode_batch of padded rows": (rle.encode_batch, _padded),
    }
    tables: dict[str, list[dict[str, Any]]] = {title: [] for title in contests}
    for cell, x in _cells(2**chosen.log2_bytes):
        for title, (encode, lay_out) in contests.items():
            tables[title].append(
                {"cell": cell, **_encode_row(encode, x, lay_out(x), chosen.rounds)}
            )
    for title, rows in tables.items():
        report.table(title, rows)


if __name__ == "__main__":
    main()
