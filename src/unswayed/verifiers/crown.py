"""CROWN (Zhang et al. 2018) for a fully connected ReLU network under a discrete threat.

Each ReLU is bounded by two lines, and those are substituted backwards until the score is bounded by
a linear function of the input. That function is then minimised exactly over the perturbation set,
so the bound takes budgets and swap groups into account.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.perturbations.discrete import DiscreteSet
from unswayed.problems.base import Deadline
from unswayed.problems.discrete import DiscreteProblem
from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.bounds import RELATIVE_ROUNDING_ERROR, with_or_features

# A bound beyond this counts as infinite, so that no difference of two bounds overflows.
_UNBOUNDED = 1e150


class LayerBounds(NamedTuple):
    """Bounds on the pre-activations of one layer, with an entry for each unit."""

    low: FloatArray
    high: FloatArray


class InputSet(Protocol):
    """All that CROWN needs to know about the inputs that one sample can reach."""

    def min_linear(self, weights: FloatArray) -> FloatArray:
        """Return a lower bound on the product of each row of weights with any of the inputs."""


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


def layer_bounds(network: ReLUNetwork, reachable: InputSet) -> Iterator[LayerBounds]:
    """Yield bounds on each layer in turn, over the set of one sample. The last is the output."""
    earlier: list[LayerBounds] = []
    for _, bias in network.layers:
        slopes, offsets = linear_bounds(network, earlier)
        minimum = reachable.min_linear(slopes) + offsets
        earlier.append(LayerBounds(low=minimum[: len(bias)], high=-minimum[len(bias) :]))
        yield earlier[-1]


def linear_bounds(
    network: ReLUNetwork, earlier: list[LayerBounds]
) -> tuple[FloatArray, FloatArray]:
    """Return linear functions of the input that lie below the layer after the `earlier` ones.

    There is one for each unit, and then one for each unit's negative, which gives an upper bound.
    """
    weight, bias = network.layers[len(earlier)]
    slopes = np.vstack([weight.T, -weight.T])
    offsets = np.concatenate([bias, -bias])
    for layer, bounds in zip(network.layers[: len(earlier)][::-1], earlier[::-1], strict=True):
        lower_slope, upper_slope, upper_intercept = _relu_relaxation(bounds)
        is_finite = np.isfinite(upper_intercept)
        offsets = offsets + np.minimum(slopes, 0) @ np.where(is_finite, upper_intercept, 0)
        offsets[(slopes[:, ~is_finite] < 0).any(axis=1)] = -np.inf
        slopes = slopes * np.where(slopes > 0, lower_slope, upper_slope)
        offsets = offsets + slopes @ layer.bias
        slopes = slopes @ layer.weight.T
    return slopes, offsets


def _relu_relaxation(bounds: LayerBounds) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return two lines that enclose each ReLU between its bounds.

    For every u from `low` to `high`: lower_slope * u <= relu(u) <= upper_slope * u +
    upper_intercept. The lower slope is 0 or 1, whichever leaves the smaller area.
    """
    low, high = bounds
    is_unstable = ~(low >= 0) & ~(high <= 0)
    has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
    has_chord = is_unstable & has_low & has_high
    # Without one of the ends, the chord becomes a parallel to the ReLU on that side.
    upper_slope = ((low >= 0) | (is_unstable & has_low)).astype(float)
    upper_slope[has_chord] = high[has_chord] / (high[has_chord] - low[has_chord])
    upper_intercept = np.where(is_unstable, np.where(has_high, high, np.inf), 0.0)
    upper_intercept[is_unstable & has_low] = -(upper_slope * np.where(has_low, low, 0))[
        is_unstable & has_low
    ]
    lower_slope = (upper_slope >= 0.5).astype(float)
    return lower_slope, upper_slope, upper_intercept


def _has_hidden_layers(submodel: Submodel) -> bool:
    return isinstance(submodel.model, ReLUNetwork) and len(submodel.model.layers) > 1


VERIFIERS.register(Crown())
