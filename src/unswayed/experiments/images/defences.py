"""Two published defences that mask their gradients. They are here to be broken, not to be used."""

import torch
from torch import Tensor, nn

LEVELS = 16


class Thermometer(nn.Module):
    """Buckman et al. 2018: a channel for each level, which is 1 where the value is above it."""

    def forward(self, x: Tensor) -> Tensor:
        return (self._excess(x) > 0).to(x.dtype)

    def smooth(self, x: Tensor) -> Tensor:
        return torch.sigmoid(LEVELS * self._excess(x))

    def _excess(self, x: Tensor) -> Tensor:
        levels = (torch.arange(LEVELS, device=x.device) + 0.5) / LEVELS
        return (x[:, :, None] - levels[:, None, None]).flatten(1, 2)


class StochasticPruning(nn.Module):
    """Dhillon et al. 2018: keeps the activations that draws by size would hit, and rescales them.

    There are `share` draws for each activation. Here each one's fate is drawn on its own.
    """

    def __init__(self, share: float = 1.0) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        sizes = x.detach().abs()
        mean = sizes.mean(dim=tuple(range(1, x.ndim)), keepdim=True).clamp(min=1e-12)
        chance = -torch.expm1(-self.share * sizes / mean)
        return x * ((torch.rand_like(chance) < chance) / chance.clamp(min=1e-12))
