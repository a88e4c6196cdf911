"""The deltas of real AdamW steps in bfloat16, beside zstd on the XOR of the old and new bits."""

from typing import Any

import torch
import zstandard
from torch import Tensor

import rle

from . import pretrained
from .measure import Report, parser, race

WARM_UP_STEPS = 8
RATES = (1.5e-6, 5e-6, 1.5e-5, 4e-5)

Weights = dict[str, Tensor]


def _row(new: Weights, old: Weights, options: Any) -> dict[str, Any]:
    bits = [
        (new[key].view(torch.int16).flatten(), old[key].view(torch.int16).flatten()) for key in new
    ]
    flips = torch.cat([after ^ before for after, before in bits])
    places = flips.split([len(after) for after, _ in bits])
    packer = zstandard.ZstdCompressor(level=3, threads=options.threads)

    def with_zstd() -> bytes:
        for (after, before), place in zip(bits, places, strict=True):
            torch.bitwise_xor(after, before, out=place)
        return packer.compress(flips.numpy().data)

    forward, back = (rle.diff_state_dict(*pair, level=1) for pair in ((new, old), (old, new)))
    state = rle.patch_state_dict_({key: x.clone() for key, x in old.items()}, forward)
    assert all(state[key].equal(new[key]) for key in new)
    seconds = race(
        {
            "diff": lambda: rle.diff_state_dict(new, old, level=1),
            "zstd": with_zstd,
            "patches": lambda: rle.patch_state_dict_(rle.patch_state_dict_(state, back), forward),
        },
        options.rounds,
    )
    size, peer = sum(map(len, forward.values())), len(with_zstd())
    return {
        "changed %": 100 * int(flips.count_nonzero()) / len(flips),
        "level 0 MB": sum(map(len, rle.diff_state_dict(new, old).values())) / 1e6,
        "level 1 MB": size / 1e6,
        "zstd 3 MB": peer / 1e6,
        "of zstd 3": size / peer,
        "diff ms": seconds["diff"] * 1e3,
        "XOR and zstd ms": seconds["zstd"] * 1e3,
        "checked patch ms": seconds["patches"] / 2 * 1e3,
    }


def main() -> None:
    options = parser(__doc__).parse_args()
    report = Report("training_steps", options)
    torch.manual_seed(0)
    model, batches = pretrained.language_model(pretrained.SMOL_LM, 2, 128)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(rate: float) -> Weights:
        optimizer.param_groups[0]["lr"] = rate
        model(**batches()).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return {name: x.detach().bfloat16() for name, x in model.named_parameters()}

    for _ in range(WARM_UP_STEPS):
        old = step(3e-5)
    rows = []
    for rate in RATES:
        new = step(rate)
        rows.append({"learning rate": rate, **_row(new, old, options)})
        old = new
    report.table(pretrained.SMOL_LM, rows)


if __name__ == "__main__":
    main()
