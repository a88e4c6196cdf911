"""Small models from Hugging Face, each with batches of data that a package ships."""

from collections.abc import Callable
from pydoc_data import topics

import torch
import transformers
from torch import Tensor, nn

SMOL_LM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "distilbert/distilgpt2"
RESNET = "microsoft/resnet-18"

# Gives the keyword arguments of a forward pass that computes a loss.
Batches = Callable[[], dict[str, Tensor]]


def language_model(name: str, batch: int, length: int) -> tuple[nn.Module, Batches]:
    """In float32, with windows of Python's language reference."""
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.config.use_cache = False
    text = "\n".join(topics.topics.values())
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(text).input_ids)
    windows = tokens.unfold(0, length, 1)

    def batches() -> dict[str, Tensor]:
        chosen = windows[torch.randint(len(windows), (batch,))]
        return {"input_ids": chosen, "labels": chosen}

    return model.train(), batches


def image_model(name: str, batch: int) -> tuple[nn.Module, Batches]:
    """In float32, with crops of scikit-image's astronaut and any labels."""
    from skimage import data

    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    picture = torch.from_numpy(data.astronaut()).permute(2, 0, 1) / 64 - 2

    def batches() -> dict[str, Tensor]:
        corners = torch.randint(picture.shape[1] - 224, (batch, 2))
        crops = torch.stack([picture[:, y : y + 224, x : x + 224] for y, x in corners])
        return {"pixel_values": crops, "labels": torch.randint(1000, (batch,))}

    return model.train(), batches
