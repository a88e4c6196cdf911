"""Uses each part of an installed rle once. Run by install_check.sh and wheel.sh."""

import numpy as np
import torch

import rle

x = torch.arange(100_000).div(70, rounding_mode="floor").remainder(3).float().view(100, 1000)
assert torch.equal(rle.decode(rle.encode(x)), x)
assert torch.equal(rle.decode(rle.encode_sparse_batch(x)), x)
assert torch.equal(rle.decompress(rle.compress(x)), x)
assert torch.equal(rle.coco.decode(rle.coco.encode(x)), x != 0)
assert rle.encode(np.array([7, 7, 5])).lengths.tolist() == [2, 1]


def round_trip(x: torch.Tensor) -> torch.Tensor:
    values, lengths = torch.ops.rle.encode(x)
    return torch.ops.rle.decode(values, lengths, x.shape)


assert torch.equal(torch.jit.script(round_trip)(x), x)
assert torch.equal(torch.compile(round_trip, fullgraph=True, backend="aot_eager")(x), x)
print("The main job ran.")
