"""A small GPT, and the text of Python's own help topics for it to learn by the character."""

import functools
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTEXT = 64
WIDTH = 128
HEADS = 4
LAYERS = 2


@functools.cache
def load_text() -> tuple[Tensor, Tensor, int]:
    """Characters to train on, characters to validate on, and how many kinds there are."""
    # Topics quote each other, and a repeated paragraph could land on both sides.
    paragraphs = dict.fromkeys(
        " ".join(part.split()) for name in sorted(topics) for part in topics[name].split("\n\n")
    )
    codes = {char: code for code, char in enumerate(sorted({"\n", *"".join(paragraphs)}))}
    sides: tuple[list[str], list[str]] = [], []
    for index, paragraph in enumerate(paragraphs):
        sides[index % 10 == 0].append(paragraph)
    train, held_out = (torch.tensor([codes[char] for char in "\n".join(side)]) for side in sides)
    return train, held_out, len(codes)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix_in = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix_out = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.mix_in(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix_out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class GPT(nn.Module):
    """Takes windows of `CONTEXT + 1` characters, and returns the loss of guessing each next one."""

    def __init__(self, kinds: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(kinds, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, kinds))
        for module in self.modules():
            if isinstance(module, (nn.Embedding, nn.Linear)):
                nn.init.normal_(module.weight, std=0.02)

    def forward(self, windows: Tensor) -> Tensor:
        x = self.characters(windows[:, :-1]) + self.positions.weight
        logits = self.head(self.blocks(x))
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
