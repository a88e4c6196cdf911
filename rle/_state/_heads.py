"""The first and last bytes of blobs, fetched together so that a state dict costs one wait."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# A head is a blob's first _START_BYTES bytes, and then its last eight.
_START_BYTES = 256
_HAS_CHECKSUM_AT = 21


class Blob(NamedTuple):
    tensor: Tensor
    head: bytes

    def start(self, size: int) -> bytes:
        """Returns the first bytes. It waits for the device if the head has too few."""
        return (
            self.head[:size]
            if size <= _START_BYTES
            else self.tensor[:size].numpy(force=True).tobytes()
        )

    def is_like(self, other: "Blob") -> bool:
        """Whether both are the same delta. It goes by their checksums, so it may miss damage."""
        if self.head[_HAS_CHECKSUM_AT]:
            return self.head == other.head
        return self.tensor.equal(other.tensor.to(self.tensor.device))


def with_heads(tensors: Sequence[Tensor]) -> list[Blob]:
    rows = {}
    for device in {tensor.device for tensor in tensors}:
        on_device = [tensor for tensor in tensors if tensor.device == device]
        rows[device] = iter(torch.ops.rle._blob_heads.default(on_device).numpy())
    return [Blob(tensor, next(rows[tensor.device]).tobytes()) for tensor in tensors]


def table_of(blobs: Sequence[Blob]) -> Tensor:
    """Stacks the heads of blobs into the table that `_patch` takes."""
    heads = np.frombuffer(bytearray().join(blob.head for blob in blobs), np.uint8)
    return torch.from_numpy(heads.reshape(-1, _START_BYTES + 8))


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU need not wait, since all that reads it is on the same stream."""
    return tensor.to(device, non_blocking=device.type != "cpu")
