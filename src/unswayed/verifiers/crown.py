"""CROWN (Zhang et al. 2018) for a fully connected ReLU network under a discrete threat.

Each ReLU is bounded by two lines, and those are substituted backwards until the score is bounded by
a linear function of the input. That function is then minimised exactly over the perturbation set,
so the bound takes budgets and swap groups into account.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.perturbations.discrete import DiscreteSet
from unswayed.problems.base import Deadline
from unswayed.problems.discrete import DiscreteProblem
from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.bounds import RELATIVE_ROUNDING_ERROR, with_or_features


class LayerBounds(NamedTuple):
    """Bounds on the pre-activations of one layer, with an entry for each unit."""

    low: FloatArray
    high: FloatArray


class Crown(Verifier[DiscreteProblem]):
    """Runs CROWN on each submodel that is a network with hidden layers, one sample at a time."""

    name = "CROWN"
    problem_type = DiscreteProblem
    priority = 10

    def applies(self, problem: DiscreteProblem) -> bool:
        return any(map(_has_hidden_layers, problem.model.submodels))

    def batch_size(self, problem: DiscreteProblem) -> int:
        return 1

    def bound(self, problem: DiscreteProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        reachable = problem.over_approximation(rows)
        best = -np.inf
        for submodel in filter(_has_hidden_layers, problem.model.submodels):
            assert isinstance(submodel.model, ReLUNetwork)
            if best <= problem.margin:  # A bound that is high enough is not worth improving.
                bound = crown_lower_bound(submodel.model, with_or_features(submodel, reachable))
                best = max(best, bound - submodel.threshold)
        return LowerBounds(np.array([best]))


def crown_lower_bound(network: ReLUNetwork, reachable: DiscreteSet) -> float:
    """Return a lower bound on the network's output over the set of one sample."""
    *_, output = layer_bounds(network, reachable)
    [low], [high] = output
    return float(low - RELATIVE_ROUNDING_ERROR * (1 + abs(low) + abs(high)))


def layer_bounds(network: ReLUNetwork, reachable: DiscreteSet) -> Iterator[LayerBounds]:
    """Yield bounds on each layer in turn, over the set of one sample. The last is the output."""
    earlier: list[LayerBounds] = []
    for depth, (weight, bias) in enumerate(network.layers):
        # An upper bound on a unit is a lower bound on its negative, so both are found in one pass.
        slopes = np.vstack([weight.T, -weight.T])
        offsets = np.concatenate([bias, -bias])
        for layer, bounds in zip(network.layers[:depth][::-1], earlier[::-1], strict=True):
            lower_slope, upper_slope, upper_intercept = _relu_relaxation(bounds)
            offsets = offsets + np.minimum(slopes, 0) @ upper_intercept
            slopes = slopes * np.where(slopes > 0, lower_slope, upper_slope)
            offsets = offsets + slopes @ layer.bias
            slopes = slopes @ layer.weight.T
        minimum = reachable.min_linear(slopes) + offsets
        earlier.append(LayerBounds(low=minimum[: len(bias)], high=-minimum[len(bias) :]))
        yield earlier[-1]


def _relu_relaxation(bounds: LayerBounds) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return two lines that enclose each ReLU between its bounds.

    For every u from `low` to `high`: lower_slope * u <= relu(u) <= upper_slope * u +
    upper_intercept. The lower slope is 0 or 1, whichever leaves the smaller area.
    """
    low, high = bounds
    is_unstable = (low < 0) & (high > 0)
    upper_slope = np.divide(high, high - low, out=(low >= 0).astype(float), where=is_unstable)
    upper_intercept = np.where(is_unstable, -upper_slope * low, 0.0)
    lower_slope = (upper_slope >= 0.5).astype(float)
    return lower_slope, upper_slope, upper_intercept


def _has_hidden_layers(submodel: Submodel) -> bool:
    return isinstance(submodel.model, ReLUNetwork) and len(submodel.model.layers) > 1


VERIFIERS.register(Crown())
