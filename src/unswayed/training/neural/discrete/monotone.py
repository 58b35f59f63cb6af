"""Keep a network monotone during training, by constraining the signs of its weights.

In each hidden layer, the even units can only rise under an allowed change, and the odd units can
only fall. The output is a rising unit. A weight between two units of the same kind is never
negative, and a weight between units of different kinds is never positive.

With rising units alone the score would be convex, and so could not express "any of these features".
"""

import torch
from torch import Tensor

from unswayed.models.mlp import MLP, SparseRows
from unswayed.perturbations.directions import AllowedDirections


class SignConstraints:
    """The bounds on a network's weights under which no allowed change can lower its score."""

    def __init__(self, module: MLP, directions: AllowedDirections) -> None:
        self._module = module
        self._bounds = []
        device = module.biases[0].device
        # A weight matrix has a row for each input and a column for each unit.
        input_rises = torch.tensor(directions.can_increase, dtype=torch.bool, device=device)[
            :, None
        ]
        input_falls = torch.tensor(directions.can_decrease, dtype=torch.bool, device=device)[
            :, None
        ]
        for bias in module.biases:
            unit_rises = torch.arange(len(bias), device=device) % 2 == 0
            unit_falls = ~unit_rises
            is_non_negative = (input_rises & unit_rises) | (input_falls & unit_falls)
            is_non_positive = (input_rises & unit_falls) | (input_falls & unit_rises)
            lower = torch.where(is_non_negative, 0, -torch.inf)
            upper = torch.where(is_non_positive, 0, torch.inf)
            self._bounds.append((lower, upper))
            input_rises = unit_rises[:, None]
            input_falls = unit_falls[:, None]

    @torch.no_grad()
    def enforce(self) -> None:
        """Set every weight with a forbidden sign to 0. Call this after each optimiser step."""
        for weight, (lower, upper) in zip(self._module.weights, self._bounds, strict=True):
            weight.clamp_(lower, upper)

    @torch.no_grad()
    def initialize(self, samples: SparseRows) -> None:
        """Enforce the signs, and shift each bias so that its unit is centred on these samples.

        Otherwise a unit whose weights all have one sign would be always on or always off.
        """
        self.enforce()
        inputs: Tensor | SparseRows = samples
        for weight, bias in zip(self._module.weights, self._module.biases, strict=True):
            pre_activations = MLP([(weight, bias)])(inputs)
            mean = pre_activations.mean(dim=0)
            bias.sub_(mean)
            inputs = (pre_activations - mean).relu()
