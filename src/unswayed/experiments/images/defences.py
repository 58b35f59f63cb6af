"""Two published defences that only mask their gradients. Do not use them to protect a model.

They make gradient attacks fail although adversarial examples still exist. The experiment in
`masking` uses them to show how an adaptive attack breaks such defences.
"""

import torch
from torch import Tensor, nn

LEVELS = 16
"""The number of channels that `Thermometer` makes from each channel of its input."""

# The least value that pruning divides by, which avoids a division by zero.
_MIN_DIVISOR = 1e-12


class Thermometer(nn.Module):
    """Thermometer encoding (Buckman et al., 2018), whose gradient is zero everywhere.

    Each value from 0 to 1 becomes `LEVELS` bits, which tell whether it is above each of that many
    evenly spaced levels. The shape (n, channels, height, width) becomes
    (n, channels * LEVELS, height, width).
    """

    def forward(self, x: Tensor) -> Tensor:
        return (self._distances_above_levels(x) > 0).to(x.dtype)

    def smooth(self, x: Tensor) -> Tensor:
        """Return a differentiable approximation of the encoding, for BPDA's backward pass."""
        return torch.sigmoid(LEVELS * self._distances_above_levels(x))

    def _distances_above_levels(self, x: Tensor) -> Tensor:
        levels = (torch.arange(LEVELS, device=x.device) + 0.5) / LEVELS
        return (x[:, :, None] - levels[:, None, None]).flatten(1, 2)


class StochasticPruning(nn.Module):
    """Stochastic activation pruning (Dhillon et al., 2018), whose gradient is random.

    The defence draws activations with replacement, in proportion to their magnitude, and sets those
    that were never drawn to zero. It scales up the others so that the expected output is unchanged.
    Here each activation is kept independently, with the probability that such draws would give it.

    Parameters
    ----------
    draws_per_activation : float
        The number of draws, divided by the number of activations.
    """

    def __init__(self, draws_per_activation: float = 1.0) -> None:
        super().__init__()
        self.draws_per_activation = draws_per_activation

    def forward(self, x: Tensor) -> Tensor:
        magnitudes = x.detach().abs()
        mean = magnitudes.mean(dim=tuple(range(1, x.ndim)), keepdim=True).clamp(min=_MIN_DIVISOR)
        keep_probability = -torch.expm1(-self.draws_per_activation * magnitudes / mean)
        is_kept = torch.rand_like(keep_probability) < keep_probability
        return x * (is_kept / keep_probability.clamp(min=_MIN_DIVISOR))
