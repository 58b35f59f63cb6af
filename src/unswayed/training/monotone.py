"""Keeping a network monotone while it trains.

Half of each hidden layer's units rise with every allowed move, and half fall. A weight between
like units is never negative, and one between unlike units is never positive. With rising units
alone, the score could only be convex, and could not say "any of these".
"""

import torch
from torch import Tensor

from unswayed.models.mlp import MLP, SparseRows
from unswayed.perturbations.directions import AllowedDirections


class SignConstraints:
    def __init__(self, module: MLP, freedom: AllowedDirections) -> None:
        self._module, device = module, module.biases[0].device
        rises, falls = (
            torch.tensor(flags, dtype=torch.bool, device=device)[:, None]
            for flags in (freedom.can_increase, freedom.can_decrease)
        )
        self._bounds = []
        for bias in module.biases:
            rising = torch.arange(len(bias), device=device) % 2 == 0
            not_negative = rises & rising | falls & ~rising
            not_positive = rises & ~rising | falls & rising
            self._bounds.append(
                (torch.where(not_negative, 0, -torch.inf), torch.where(not_positive, 0, torch.inf))
            )
            rises, falls = rising[:, None], ~rising[:, None]

    @torch.no_grad()
    def enforce(self) -> None:
        for weight, bounds in zip(self._module.weights, self._bounds, strict=True):
            weight.clamp_(*bounds)

    @torch.no_grad()
    def start(self, sample: SparseRows) -> None:
        """Weights of one sign leave a unit always on or always off, so centre each on real rows."""
        self.enforce()
        units: Tensor | SparseRows = sample
        for layer in zip(self._module.weights, self._module.biases, strict=True):
            sums = MLP([layer])(units)
            centre = sums.mean(dim=0)
            layer[1].sub_(centre)
            units = (sums - centre).relu()
