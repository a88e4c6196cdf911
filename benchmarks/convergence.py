"""The loss that small language models reach with the DDP hook and with PowerSGD, at equal bytes.

Two ranks train on gloo over loopback. Each method gets the learning rate that does best on a seed
of its own, and is then reported on three others.
"""

import argparse
import contextlib
import functools
import math
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import rle
from benchmarks import gpt, measure

RANKS = 2
BATCH = 8  # On each rank.
TUNING_SEED = 100
SEEDS = (0, 1, 2)
MODELS = {"GPT": gpt.GPT, "Llama": gpt.Llama}
OPTIMIZERS: dict[str, Callable[[float], Any]] = {
    "AdamW": lambda momentum: functools.partial(torch.optim.AdamW, betas=(momentum, 0.999)),
    "SGD": lambda momentum: functools.partial(torch.optim.SGD, momentum=momentum),
}
FIRST_RATES = {"AdamW": 0.002, "SGD": 0.1}
RATE_FACTOR = 2

# Makes a hook's state for a model. The hook also gets the bytes that a step may send.
MakeState = Callable[[DistributedDataParallel, float], Any]


class Method(NamedTuple):
    make_state: MakeState
    hook: Callable[..., Any]
    momentum: float = 0.9  # The optimizer's, which is Adam's first beta.


class Result(NamedTuple):
    loss: float
    bytes_sent: int


def power_sgd(rank: int, half: bool) -> Method:
    def make_state(model: DistributedDataParallel, _: float) -> Any:
        # It allows no fewer dense steps, and each costs as much as dozens of others.
        return powerSGD_hook.PowerSGDState(None, rank, start_powerSGD_iter=2)

    hook = powerSGD_hook.powerSGD_hook
    return Method(make_state, default_hooks.fp16_compress_wrapper(hook) if half else hook)


def sparse(half: bool, **settings: Any) -> Method:
    def make_state(model: DistributedDataParallel, step_bytes: float) -> Any:
        # The spare entries pay for headers, fillers and rounding.
        entries = step_bytes / (4 if half else 6) - 20
        density = entries / sum(parameter.numel() for parameter in model.parameters())
        return rle.distributed.SparseGradientState(model, density, **settings)

    hook = rle.distributed.sparse_gradient_hook
    return Method(make_state, default_hooks.fp16_compress_wrapper(hook) if half else hook)


DENSE = Method(lambda *_: None, default_hooks.allreduce_hook)


def whole_model(half: bool, carry_over: float, momentum: float) -> Method:
    return sparse(half, per_parameter=False, carry_over=carry_over)._replace(momentum=momentum)


FLOAT32 = [
    ("PowerSGD, rank 1", power_sgd(1, half=False)),
    ("hook, defaults", sparse(half=False)),
    ("hook, lossless", sparse(half=False, per_parameter=True, carry_over=1.0)),
]
PLAIN = [(name, method._replace(momentum=0.0)) for name, method in FLOAT32]

# In each group PowerSGD comes first, and the others may send as many bytes as it did.
GPT_GROUPS = [
    [("dense", DENSE)],
    [
        *FLOAT32,
        ("hook, carry 0.5", whole_model(half=False, carry_over=0.5, momentum=0.9)),
        ("hook, carry 0.95", whole_model(half=False, carry_over=0.95, momentum=0.0)),
    ],
    [
        ("PowerSGD, rank 3, float16", power_sgd(3, half=True)),
        ("PowerSGD, rank 3, float16", power_sgd(3, half=True)._replace(momentum=0.0)),
        ("hook, carry 0.5, float16", whole_model(half=True, carry_over=0.5, momentum=0.9)),
        ("hook, carry 0.95, float16", whole_model(half=True, carry_over=0.95, momentum=0.0)),
    ],
]
TABLES = {
    ("GPT", "AdamW"): GPT_GROUPS,
    ("GPT", "SGD"): [*GPT_GROUPS, PLAIN],
    ("Llama", "AdamW"): [[("dense", DENSE)], FLOAT32],
    ("Llama", "SGD"): [FLOAT32[:2]],
}


@contextlib.contextmanager
def counting_bytes() -> Iterator[list[int]]:
    """Lists the size of each tensor that any hook hands to a collective."""
    sizes: list[int] = []

    def counted(name: str, place: int) -> Any:
        collective = getattr(dist, name)

        def call(*arguments: Any, **options: Any) -> Any:
            sizes.append(arguments[place].nbytes)
            return collective(*arguments, **options)

        return mock.patch.object(dist, name, call)

    with counted("all_reduce", 0), counted("all_gather", 1):
        yield sizes


def train(
    method: Method,
    model_name: str,
    optimizer_name: str,
    steps: int,
    budget: int,
    rate: float,
    seed: int,
) -> Result:
    text, held_out, kinds = gpt.load_text()
    windows = text.unfold(0, gpt.CONTEXT + 1, 1)
    torch.manual_seed(seed)
    # With one bucket, since PowerSGD's callbacks would start those of several in any order.
    model = DistributedDataParallel(MODELS[model_name](kinds), bucket_cap_mb=25)
    model.register_comm_hook(method.make_state(model, budget / steps), method.hook)
    optimizer = OPTIMIZERS[optimizer_name](method.momentum)(model.parameters(), lr=rate, fused=True)
    rising = steps // 10
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / rising, (steps - step) / (steps - rising))
    )
    with counting_bytes() as sizes:
        for batches in torch.randint(len(windows), (steps, RANKS, BATCH)):
            optimizer.zero_grad()
            model(windows[batches[dist.get_rank()]]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        own = held_out.unfold(0, gpt.CONTEXT + 1, gpt.CONTEXT).tensor_split(RANKS)[dist.get_rank()]
        total = torch.stack([model.module(own) * len(own), torch.tensor(float(len(own)))])
    dist.all_reduce(total)
    loss = (total[0] / total[1]).nan_to_num(math.inf, math.inf).item()
    if dist.get_rank() == 0:
        print(f"  seed {seed}, rate {rate:g}: {loss:.3f}", flush=True)
    return Result(loss, sum(sizes))


def best_rate(run: Callable[[float, int], Result], rate: float) -> float:
    """Walks along a grid until both neighbours of a rate do no better."""
    loss = functools.cache(lambda rate: run(rate, TUNING_SEED).loss)
    for factor in RATE_FACTOR, 1 / RATE_FACTOR:
        while loss(rate * factor) < loss(rate):
            rate *= factor
    return rate


def compare(model_name: str, optimizer_name: str, steps: int) -> Iterator[dict[str, Any]]:
    for group in TABLES[model_name, optimizer_name]:
        budget = 0
        for name, method in group:
            if dist.get_rank() == 0:
                print(
                    f"{model_name}, {optimizer_name}, momentum {method.momentum}: {name}",
                    flush=True,
                )
            run = functools.partial(train, method, model_name, optimizer_name, steps, budget)
            rate = best_rate(run, FIRST_RATES[optimizer_name])
            results = [run(rate, seed) for seed in SEEDS]
            sent = max(result.bytes_sent for result in results)
            budget = budget or sent
            if sent > budget:
                raise AssertionError(f"{name} sent {sent} bytes, where PowerSGD sent {budget}")
            yield {
                "method": name,
                "momentum": method.momentum,
                "MB sent": f"{sent / 1e6:.2f}",
                "learning rate": rate,
                **{f"seed {s}": f"{r.loss:.3f}" for s, r in zip(SEEDS, results, strict=True)},
                "mean loss": f"{statistics.fmean(result.loss for result in results):.3f}",
            }


def run_rank(rank: int, meeting_file: Path, options: argparse.Namespace) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", meeting_file.as_uri(), world_size=RANKS, rank=rank)
    torch.set_num_threads(options.threads)
    report = measure.Report("convergence", options) if rank == 0 else None
    for names in TABLES:
        rows = list(compare(*names, options.steps))
        if report is not None:
            report.table(f"{', '.join(names)}: validation loss after {options.steps} steps", rows)
    dist.destroy_process_group()


def main() -> None:
    parser = measure.parser(__doc__)
    parser.set_defaults(threads=1)  # For each rank.
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    if options.steps < 10:
        parser.error("--steps must be at least 10")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (Path(folder, "at"), options), RANKS)


if __name__ == "__main__":
    main()
