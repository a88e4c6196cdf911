"""Two small language models, and Python's own help topics for them to learn by the character."""

import functools
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTEXT = 64
WIDTH = 128
HEADS = 4
LAYERS = 2
LLAMA_WIDTH = 64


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


def initialize(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, (nn.Embedding, nn.Linear)):
            nn.init.normal_(module.weight, std=0.02)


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
        initialize(self)

    def forward(self, windows: Tensor) -> Tensor:
        x = self.characters(windows[:, :-1]) + self.positions.weight
        logits = self.head(self.blocks(x))
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


class LlamaBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix_norm, self.feed_norm = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.mix_in = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(3))
        self.mix_out = nn.Linear(width, width, bias=False)
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)
        pairs = width // HEADS // 2
        angles = torch.arange(CONTEXT)[:, None] * 10_000 ** (-torch.arange(pairs) / pairs)
        self.turns = torch.polar(torch.ones_like(angles), angles)

    def rotate(self, x: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.turns).flatten(-2)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.mix_norm(x)
        query, key, value = (
            layer(normed).unflatten(2, (HEADS, -1)).transpose(1, 2) for layer in self.mix_in
        )
        mixed = functional.scaled_dot_product_attention(
            self.rotate(query), self.rotate(key), value, is_causal=True
        )
        x = x + self.mix_out(mixed.transpose(1, 2).flatten(2))
        normed = self.feed_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    """As `GPT`, with rotary positions, RMS norms, gated layers and no biases."""

    def __init__(self, kinds: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Embedding(kinds, LLAMA_WIDTH),
            *(LlamaBlock(LLAMA_WIDTH) for _ in range(LAYERS)),
            nn.RMSNorm(LLAMA_WIDTH, 1e-6),
            nn.Linear(LLAMA_WIDTH, kinds, bias=False),
        )
        initialize(self)

    def forward(self, windows: Tensor) -> Tensor:
        logits = self.layers(windows[:, :-1])
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
