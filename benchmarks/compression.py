"""`compress` and `decompress` beside lz4, zstd level 1, blosc2 and `to_sparse`, on real data.

Every codec starts from a tensor and ends with one, and may use all the threads. Only rle spends
time on a checksum. A weight delta reaches the codecs as the XOR of the old and new bits.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import blosc2
import lz4.block
import torch
import zstandard
from torch import Tensor

import rle

from . import data
from .measure import Report, geometric_mean, parser, race


class Codec(NamedTuple):
    pack: Callable[[Tensor], Any]
    unpack: Callable[[Any], Tensor]
    size: Callable[[Any], int] = len


def bytes_of(x: Tensor) -> memoryview:
    return x.view(torch.uint8).numpy().data.cast("B")


def _sparse_bytes(sparse: Tensor) -> int:
    return sparse.indices().nbytes + sparse.values().nbytes


def codecs_for(like: Tensor, threads: int) -> dict[str, Codec]:
    """A peer that is faster in one form or another is here in each."""

    def as_tensor(buffer: bytes) -> Tensor:
        return torch.frombuffer(buffer, dtype=like.dtype).view(like.shape)

    def zstd(workers: int) -> Codec:
        packer = zstandard.ZstdCompressor(level=1, threads=workers)
        unpacker = zstandard.ZstdDecompressor()
        return Codec(
            lambda x: packer.compress(bytes_of(x)), lambda b: as_tensor(unpacker.decompress(b))
        )

    def blosc(shuffle: blosc2.Filter) -> Codec:
        def pack(x: Tensor) -> Any:
            return blosc2.compress(bytes_of(x), x.itemsize, 1, shuffle, blosc2.Codec.LZ4)

        def unpack(packed: bytes) -> Tensor:
            out = torch.empty_like(like)
            blosc2.decompress(packed, bytes_of(out))
            return out

        return Codec(pack, unpack)

    blosc2.set_nthreads(threads)
    return {
        "rle": Codec(rle.compress, rle.decompress),
        "lz4": Codec(
            lambda x: lz4.block.compress(bytes_of(x)), lambda b: as_tensor(lz4.block.decompress(b))
        ),
        "zstd 1": zstd(0),
        "zstd 1, threads": zstd(threads),
        "blosc2": blosc(blosc2.Filter.SHUFFLE),
        "blosc2, no shuffle": blosc(blosc2.Filter.NOFILTER),
        "to_sparse": Codec(
            lambda x: x.flatten().to_sparse(),
            lambda sparse: sparse.to_dense().view(like.shape),
            _sparse_bytes,
        ),
    }


def real_cells() -> dict[str, Tensor]:
    run = data.training()
    largest = run.gradient.abs() > run.gradient.abs().quantile(0.99)
    return {
        "activations": run.activations,
        "activations, bfloat16": run.activations.bfloat16(),
        "gradient": run.gradient,
        "gradient, top 1%": run.gradient.where(largest, 0),
        "weight delta": run.old_weights.view(torch.int16) ^ run.new_weights.view(torch.int16),
        "label images": data.label_images(),
    }


def _speeds(cell: str, x: Tensor, seconds: dict[str, float]) -> dict[str, Any]:
    fastest_peer = min(time for name, time in seconds.items() if name != "rle")
    speeds = {name: x.nbytes / time / 1e9 for name, time in seconds.items()}
    return {"cell": cell, **speeds, "speed-up": fastest_peer / seconds["rle"]}


def _ratios(cell: str, x: Tensor, sizes: dict[str, int]) -> dict[str, Any]:
    return {
        "cell": cell,
        "MB": x.nbytes / 1e6,
        "nonzero %": 100 * (x != 0).float().mean().item(),
        **{name: x.nbytes / size for name, size in sizes.items()},
        "smallest": min(sizes, key=sizes.__getitem__),
    }


def state_dict_rows(rounds: int) -> list[dict[str, Any]]:
    """Whole deltas, beside the indices and values that a trainer would send with torch alone."""
    run = data.training()
    generator = torch.Generator().manual_seed(0)
    large = torch.randn(4096, 4096, generator=generator).bfloat16()
    nudges = torch.rand(large.shape, generator=generator) < 0.01
    pairs = {
        "one training step": (run.old_weights, run.new_weights),
        "random 1%": (large, (large.view(torch.int16) + nudges).view(torch.bfloat16)),
    }
    return [{"cell": cell, **_delta_row(*pair, rounds)} for cell, pair in pairs.items()]


def _delta_row(old: Tensor, new: Tensor, rounds: int) -> dict[str, float]:
    def with_torch() -> tuple[Tensor, Tensor]:
        indices = (new.view(torch.int16) != old.view(torch.int16)).flatten().nonzero()[:, 0]
        return indices.int(), new.flatten()[indices]

    forward = rle.diff_state_dict({"w": new}, {"w": old})
    back = rle.diff_state_dict({"w": old}, {"w": new})
    state = {"w": old.clone()}
    seconds = race(
        {
            "diff": lambda: rle.diff_state_dict({"w": new}, {"w": old}),
            "torch": with_torch,
            "two patches": lambda: rle.patch_state_dict_(
                rle.patch_state_dict_(state, forward), back
            ),
        },
        rounds,
    )
    indices, values = with_torch()
    return {
        "changed %": 100 * len(indices) / old.numel(),
        "ratio": old.nbytes / len(forward["w"]),
        "torch ratio": old.nbytes / (indices.nbytes + values.nbytes),
        "diff ms": seconds["diff"] * 1e3,
        "torch diff ms": seconds["torch"] * 1e3,
        "checked patch ms": seconds["two patches"] / 2 * 1e3,
    }


def main() -> None:
    options = parser(__doc__).parse_args()
    report = Report("compression", options)
    # The peers' bytes become tensors without a copy, and are only read.
    warnings.filterwarnings("ignore", "The given buffer is not writable")

    ratios, packing, unpacking = [], [], []
    for cell, x in real_cells().items():
        codecs = codecs_for(x, options.threads)
        packed = {name: codec.pack(x) for name, codec in codecs.items()}
        for name, codec in codecs.items():
            assert codec.unpack(packed[name]).equal(x), f"{name} changed {cell}"
        ratios.append(_ratios(cell, x, {name: codecs[name].size(b) for name, b in packed.items()}))
        packs = {name: partial(codec.pack, x) for name, codec in codecs.items()}
        unpacks = {name: partial(codec.unpack, packed[name]) for name, codec in codecs.items()}
        packing.append(_speeds(cell, x, race(packs, options.rounds)))
        unpacking.append(_speeds(cell, x, race(unpacks, options.rounds)))

    report.table("compression ratio", ratios)
    report.table("compress, GB/s of the tensor", packing)
    report.table("decompress, GB/s of the tensor", unpacking)
    report.table("bfloat16 state dict deltas", state_dict_rows(options.rounds))
    summary = []
    for name, rows in (("compress", packing), ("decompress", unpacking)):
        gains = [row["speed-up"] for row in rows]
        summary.append({"operation": name, "speed-up": geometric_mean(gains), "lowest": min(gains)})
    report.table("geometric means over the fastest peer of each cell", summary)


if __name__ == "__main__":
    main()
