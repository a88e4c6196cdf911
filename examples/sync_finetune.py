"""Fine-tunes a language model, keeps a second process in step, and prints what each step costs.

pip install transformers zstandard
python examples/sync_finetune.py
"""

import argparse
import hashlib
import multiprocessing
from collections.abc import Iterable
from multiprocessing.connection import Connection
from pydoc_data.topics import topics

import torch
import zstandard
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import rle


def bits(model: nn.Module) -> Tensor:
    """Of all parameters in bfloat16, tied ones once. Only the comparisons need this."""
    return torch.cat([x.detach().bfloat16().flatten() for x in model.parameters()]).view(
        torch.int16
    )


def digest(weights: Tensor) -> bytes:
    return hashlib.sha256(weights.numpy()).digest()


def work(name: str, connection: Connection) -> None:
    """Begins with random weights, and reports those that it holds after each step."""
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name), dtype=torch.bfloat16)
    receiver = rle.sync.Receiver(model)
    while message := connection.recv_bytes():
        if receiver.apply_(message):
            connection.send_bytes(digest(bits(model)))


def send(messages: Iterable[Tensor], connection: Connection) -> int:
    """Returns the bytes sent."""
    total = 0
    for message in messages:
        connection.send_bytes(message.cpu().numpy())
        total += len(message)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-6)
    parser.add_argument("--tokens", type=int, default=128, help="in each step")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.lr)
    # Python's own manual.
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    text = tokenizer("\n".join(topics.values()), return_tensors="pt", verbose=False).input_ids
    batches = text.split(options.tokens, dim=1)

    context = multiprocessing.get_context("spawn")
    connection, theirs = context.Pipe()
    worker = context.Process(target=work, args=(options.model, theirs), daemon=True)
    worker.start()
    theirs.close()

    sender = rle.sync.Sender(model, dtype=torch.bfloat16)
    print(f"{'step':>8} {'changed':>8} {'dense':>12} {'XOR + zstd':>12} {'rle.sync':>12} of zstd")
    old = torch.zeros_like(bits(model))
    for step in range(options.steps + 1):
        if step:
            batch = batches[step % len(batches)]
            model(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        sent = send(sender.step() if step else sender.keyframe(), connection)

        new = bits(model)
        if connection.recv_bytes() != digest(new):
            raise SystemExit("the worker's weights differ from the trainer's")
        changed = (new != old).count_nonzero() / len(new)
        zstd = len(zstandard.compress((new ^ old).numpy(), 3))
        sizes = f"{new.nbytes:12,} {zstd:12,} {sent:12,} {sent / zstd:7.2f}"
        print(f"{step or 'keyframe':>8} {changed:8.2%} {sizes}")
        old = new
    connection.send_bytes(b"")
    worker.join()
    print("After each step, the worker held the trainer's weights bit for bit.")


if __name__ == "__main__":
    main()
