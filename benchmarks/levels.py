"""Level 1 beside level 0 and zstd: its size against zstd 3, and its speed against zstd 1."""

import json
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch
import zstandard
from torch import Tensor

import rle

from .compression import Codec, bytes_of, codecs_for, real_cells
from .measure import Report, geometric_mean, parser, race

FRAMES = 60


def label_video(path: Path) -> Tensor:
    """The first frames of an SA-V annotation, each as a uint8 map of its masks."""
    frames = json.loads(path.read_text())["masklet"][:FRAMES]
    return torch.stack([rle.coco.Masks.from_dicts(masks).to_labels().byte() for masks in frames])


def cells(video: Path | None) -> dict[str, Tensor]:
    found = real_cells()
    if video is not None:
        found["label video"] = label_video(video)
    torch.manual_seed(0)
    for share in (0.1, 0.5):
        found[f"dropout mask, {share:.0%}"] = torch.dropout(torch.ones(2048, 1024), share, True)
    found["normal, bfloat16"] = torch.randn(2048, 2048).bfloat16()
    return found


def _size(cell: str, x: Tensor, packed: dict[str, Any]) -> dict[str, Any]:
    size = len(packed["level 1"])
    return {
        "cell": cell,
        "ratio": x.nbytes / size,
        "bits an element": 8 * size / x.numel(),
        "of level 0": size / len(packed["level 0"]),
        "of zstd 3": size / len(zstandard.ZstdCompressor(level=3).compress(bytes_of(x))),
    }


def _speed(cell: str, x: Tensor, seconds: dict[str, float]) -> dict[str, Any]:
    speeds = {name: x.nbytes / time / 1e9 for name, time in seconds.items()}
    peer = max(speeds["zstd 1"], speeds["zstd 1, threads"])
    return {"cell": cell, **speeds, "speed-up": speeds["level 1"] / peer}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("video", nargs="?", type=Path, help="an SA-V annotation, as JSON")
    options = arguments.parse_args()
    report = Report("levels", options)
    warnings.filterwarnings("ignore", "The given buffer is not writable")

    sizes, packing, unpacking = [], [], []
    for cell, x in cells(options.video).items():
        peers = codecs_for(x, options.threads)
        codecs = {
            f"level {n}": Codec(partial(rle.compress, level=n), rle.decompress) for n in (1, 0)
        }
        codecs |= {name: peers[name] for name in ("zstd 1", "zstd 1, threads")}
        packed = {name: codec.pack(x) for name, codec in codecs.items()}
        for name, codec in codecs.items():
            assert codec.unpack(packed[name]).equal(x), f"{name} changed {cell}"
        sizes.append(_size(cell, x, packed))
        packs = {name: partial(codec.pack, x) for name, codec in codecs.items()}
        unpacks = {name: partial(codec.unpack, packed[name]) for name, codec in codecs.items()}
        packing.append(_speed(cell, x, race(packs, options.rounds)))
        unpacking.append(_speed(cell, x, race(unpacks, options.rounds)))

    report.table("size at level 1", sizes)
    report.table("compress, GB/s of the tensor", packing)
    report.table("decompress, GB/s of the tensor", unpacking)
    summary = []
    for name, rows in (("compress", packing), ("decompress", unpacking)):
        gains = [row["speed-up"] for row in rows]
        summary.append({"operation": name, "speed-up": geometric_mean(gains), "lowest": min(gains)})
    report.table("geometric means over the faster zstd 1", summary)


if __name__ == "__main__":
    main()
