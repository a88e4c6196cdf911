"""What a rank keeps of its unsent gradient when `carry_over` is None.

The residual fades, since Adam and momentum do badly on stale gradients. Fading alone would take
many steps to forget a spike, so a residual that is out of proportion is dropped. The rules compare
norms within one step, so they hold at any loss scale, need no more state, and read nothing back.
"""

import torch
from torch import Tensor

_KEPT = 0.8
# Both limits lie above what a constant gradient gives: its residual grows 1.8 times in a step at
# most, and to 4 times the gradient's norm.
_MOST_GROWTH = 3
_MOST_GRADIENTS = 6


def add_residual(carried: Tensor, gradient: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The unscaled gradient plus the residual, and the norm of the residual that was added.

    A residual that dwarfs the gradient is left out. It comes from a spike that met an empty
    residual, which `fade_` cannot tell from an ordinary gradient.
    """
    owed = gradient.to(carried.dtype, copy=True).div_(scale)
    norm = torch.linalg.vector_norm(carried)
    fits = norm <= _MOST_GRADIENTS * torch.linalg.vector_norm(owed)
    return owed.addcmul_(carried, fits.to(owed.dtype)), norm.where(fits, 0)


def fade_(left: Tensor, norm_before: Tensor) -> None:
    """Fades what a step did not send, or drops all of it if the step was a spike."""
    left.mul_(_KEPT)
    # A norm that overflows makes this ratio infinite or NaN, and either counts as a spike.
    growth = torch.linalg.vector_norm(left) / norm_before
    left.mul_((growth <= _MOST_GROWTH) | (norm_before == 0))
