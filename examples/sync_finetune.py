"""An FSDP2 fine-tune on two ranks keeps two tensor-parallel workers in step through a folder.

The trainer is killed, and resumes from its checkpoint without a keyframe.

pip install transformers accelerate
python examples/sync_finetune.py
"""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, init_device_mesh
from transformers.distributed import DistributedConfig

import rle

RANKS = 2


def join(rank: int, meeting: Path) -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_RANK=str(rank))
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    dist.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=RANKS)


def train(rank: int, path: Path, options: argparse.Namespace, first: int) -> None:
    join(rank, path / f"trainers-{first}")
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    mesh = init_device_mesh("cpu", (RANKS,))
    for module in *model.base_model.layers, model:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.lr)
    if first > 0:
        weights, moments = get_state_dict(model, optimizer)
        dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=path / f"at-{first}")
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)

    sender = rle.sync.Sender(model, torch.bfloat16, step=first)
    folder = rle.sync.Folder(path / "steps")
    if first == 0:
        folder.write(sender.keyframe())

    # Python's own manual, as bytes.
    text = torch.tensor(list("\n".join(topics.values()).encode("ascii", "ignore")))
    for step in range(first + 1, options.steps + 1):
        batch = text.split(options.tokens)[RANKS * step + rank][None]
        model.train()(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        folder.write(sender.step())
        if step == options.steps // 2 or step == options.steps:
            weights, moments = get_state_dict(model, optimizer)
            dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=path / f"at-{step}")
        if step == options.steps // 2:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


def serve(rank: int, path: Path, options: argparse.Namespace) -> None:
    join(rank, path / "workers")
    plan = DistributedConfig(tp_plan="auto", tp_size=RANKS)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.bfloat16, distributed_config=plan
    )
    receiver, folder = rle.sync.Receiver(model), rle.sync.Folder(path / "steps")
    for step in range(options.steps + 1):
        while step not in folder.steps():
            time.sleep(0.1)
        folder.update_(receiver, step)
        if rank == 0:
            size = sum(file.stat().st_size for file in path.glob(f"steps/*-{step:08}.*.rle"))
            print(f"The workers hold step {receiver.step}, which took {size:,} bytes.", flush=True)

    while not (path / "done").exists():
        time.sleep(0.1)
    held = {
        k: x.full_tensor() if isinstance(x, DTensor) else x for k, x in model.state_dict().items()
    }
    trained = {key: torch.empty(x.shape) for key, x in held.items()}
    dcp.load({"model": trained}, checkpoint_id=path / f"at-{options.steps}")
    for key, x in trained.items():
        if not held[key].view(torch.int16).equal(x.bfloat16().view(torch.int16)):
            raise SystemExit(f"{key} differs from the trainer's")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="a Llama whose heads split in two; by default a tiny one")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-6)
    parser.add_argument("--tokens", type=int, default=64, help="for each rank and step")
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be 2 or more")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "transformers.models.llama.modeling_llama"])

    def start(role, *arguments):
        ranks = [
            context.Process(target=role, args=(x, *arguments), daemon=True) for x in range(RANKS)
        ]
        for process in ranks:
            process.start()
        return ranks

    def finish(ranks, code):
        for process in ranks:
            process.join()
            if process.exitcode != code:
                raise SystemExit(f"a rank ended with code {process.exitcode}")

    with tempfile.TemporaryDirectory() as name:
        path = Path(name)
        if options.model is None:
            sizes = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4}
            config = transformers.LlamaConfig(**sizes, vocab_size=128, num_attention_heads=4)
            transformers.logging.disable_progress_bar()
            transformers.LlamaForCausalLM(config).save_pretrained(path / "model")
            options.model = path / "model"
        workers = start(serve, path, options)
        finish(start(train, path, options, 0), -signal.SIGKILL)
        print(f"The trainer was killed after step {options.steps // 2}, and resumes.", flush=True)
        finish(start(train, path, options, options.steps // 2), 0)
        (path / "done").touch()
        finish(workers, 0)
    print("The workers hold the trainer's last weights, bit for bit.")


if __name__ == "__main__":
    main()
