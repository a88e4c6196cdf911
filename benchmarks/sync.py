"""Weight sync on SmolLM2-135M-Instruct: the pause, the bytes and a worker's memory.

In each step, 1% of the bfloat16 weights move to a neighbouring value.
"""

import statistics
import time
from collections.abc import Callable

import torch
import transformers
import zstandard
from torch import Tensor

import rle

from . import measure, pretrained

CHANGED = 0.01
ALL = slice(None)


def _bits(x: Tensor) -> Tensor:
    return x.detach().view(torch.int16).view(-1)


def _model() -> torch.nn.Module:
    return transformers.AutoModelForCausalLM.from_pretrained(
        pretrained.SMOL_LM, dtype=torch.bfloat16
    )


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Half:
    """The first rank of a tensor-parallel worker of two."""

    def __init__(self) -> None:
        self.parts: dict[str, list[tuple[Tensor, tuple[slice, ...]]]] = {}

    def __call__(self, name: str, shape: tuple[int, ...]) -> list[tuple[Tensor, tuple[slice, ...]]]:
        if name not in self.parts:
            box = [ALL] * len(shape)
            if len(shape) == 2:
                dim = int(name.endswith(("o_proj.weight", "down_proj.weight")))
                box[dim] = slice(shape[dim] // 2)
            sizes = torch.empty(shape, device="meta")[tuple(box)].shape
            is_tied = name == "lm_head.weight"
            self.parts[name] = (
                [] if is_tied else [(torch.zeros(sizes, dtype=torch.bfloat16), tuple(box))]
            )
        return self.parts[name]


class Link:
    """A worker with its receiver, and a twin of it that torch updates."""

    def __init__(
        self, worker: torch.nn.Module | Half, keyframe: list[Tensor], names: list[str]
    ) -> None:
        self.receiver = rle.sync.Receiver(worker)
        for message in keyframe:
            self.receiver.apply_(message)
        if isinstance(worker, Half):
            self.parts = {name: worker.parts[name][0] for name in names}
        else:
            self.parts = {name: (x.detach(), (ALL,)) for name, x in worker.named_parameters()}
        self.twin = [_bits(x).clone() for x, _ in self.parts.values()]

    def time(
        self, messages: list[Tensor], trainer: dict[str, Tensor], stages: bool
    ) -> dict[str, float]:
        new = [_bits(trainer[name][box].contiguous()) for name, (_, box) in self.parts.items()]
        places = [(x != old).nonzero()[:, 0] for x, old in zip(new, self.twin, strict=True)]
        changes = [(x, at, y[at]) for x, at, y in zip(self.twin, places, new, strict=True)]
        times = {}
        if stages:
            times["stage"] = _seconds(lambda: [*map(self.receiver.stage, messages)])
            times["index_copy_"] = _seconds(
                lambda: [x.index_copy_(0, at, y) for x, at, y in changes]
            )
            times["commit"] = _seconds(self.receiver.commit)
        else:
            pairs = list(zip(self.twin, new, strict=True))
            times["dense copy"] = _seconds(lambda: [x.copy_(y) for x, y in pairs])
            times["apply_"] = _seconds(lambda: [*map(self.receiver.apply_, messages)])
        assert all(_bits(x).equal(y) for (x, _), y in zip(self.parts.values(), new, strict=True))
        return times

    def staged_bytes(self, steps: list[list[Tensor]]) -> int:
        def take() -> None:
            for message in steps.pop(0):
                self.receiver.stage(message)
            self.receiver.commit()

        return measure.peak_extra_bytes(take)


def main() -> None:
    options = measure.parser(__doc__).parse_args()
    report = measure.Report("sync", options)
    torch.manual_seed(0)
    model = _model()
    trainer = {name: x.detach() for name, x in model.named_parameters()}
    sender = rle.sync.Sender(model)
    keyframe = list(sender.keyframe())
    links = {
        "whole": Link(_model(), keyframe, [*trainer]),
        "half": Link(Half(), keyframe, [*trainer]),
    }
    sending = []

    def step() -> list[Tensor]:
        for x in map(_bits, trainer.values()):
            places = torch.randint(len(x), (round(CHANGED * len(x)),))
            x[places] += torch.randint(2, places.shape, dtype=torch.int16) * 2 - 1
        messages: list[Tensor] = []
        sending.append(_seconds(lambda: messages.extend(sender.step())))
        return messages

    times: dict[str, dict[str, list[float]]] = {name: {} for name in links}
    for turn in range(2 * options.rounds):
        messages = step()
        for name, link in links.items():
            for call, seconds in link.time(messages, trainer, stages=turn % 2 == 0).items():
                times[name].setdefault(call, []).append(seconds)
    old = {name: x.clone() for name, x in trainer.items()}
    steps = [step()]
    xor = torch.cat([_bits(x) ^ _bits(old[name]) for name, x in trainer.items()])
    sizes = {
        "dense": xor.nbytes,
        "keyframe": sum(map(len, keyframe)),
        "int32 indices and values": 6 * int(xor.count_nonzero()),
        "XOR and zstd 3": len(zstandard.compress(xor.numpy(), 3)),
        "diff_state_dict, level 1": sum(
            map(len, rle.diff_state_dict(trainer, old, level=1).values())
        ),
        "Sender.step": sum(map(len, steps[0])),
    }
    steps.append(step())
    rows = []
    for name, link in links.items():
        ms = {call: 1e3 * statistics.median(each) for call, each in times[name].items()}
        weights = sum(x.nbytes for x in link.twin)
        rows.append(
            {"worker": name}
            | {f"{call}, ms": each for call, each in ms.items()}
            | {
                "commit / index_copy_": ms["commit"] / ms["index_copy_"],
                "apply_ / dense copy": ms["apply_"] / ms["dense copy"],
                "extra memory / weights": link.staged_bytes(list(steps)) / weights,
            }
        )
    report.table("A worker's time and memory", rows)
    report.table("Bytes of a step", [{"way": way, "bytes": size} for way, size in sizes.items()])
    report.table("The trainer", [{"Sender.step, ms": 1e3 * statistics.median(sending)}])


if __name__ == "__main__":
    main()
