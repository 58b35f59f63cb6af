"""Linear bounds on a ReLU network around one row, carried back to the input as in CROWN.

The last step is exact over the reachable rows, so the bounds feel budgets and groups.
"""

from collections.abc import Iterator

import numpy as np

from unswayed.models.relu_network import ReLUNetwork
from unswayed.perturbations.discrete import Origin, Space
from unswayed.util.arrays import FloatArray
from unswayed.verifiers.bounds import ROUNDING

Range = tuple[FloatArray, FloatArray]


def least_relaxed_score(network: ReLUNetwork, space: Space, origin: Origin) -> float:
    *_, ([low], [high]) = unit_ranges(network, space, origin)
    return float(low - ROUNDING * (1 + abs(low) + abs(high)))


def unit_ranges(network: ReLUNetwork, space: Space, origin: Origin) -> Iterator[Range]:
    """For each layer, bounds on its units before their ReLU. The last are those of the score."""
    ranges: list[Range] = []
    for depth, (weight, bias) in enumerate(network.layers):
        # An upper bound is a lower bound on the negative.
        slopes, offsets = np.vstack([weight.T, -weight.T]), np.concatenate([bias, -bias])
        for below, (low, high) in zip(network.layers[:depth][::-1], ranges[::-1], strict=True):
            floor, roof, lift = _lines(low, high)
            offsets = offsets + np.minimum(slopes, 0) @ lift
            slopes = slopes * np.where(slopes > 0, floor, roof)
            slopes, offsets = slopes @ below.weight.T, offsets + slopes @ below.bias
        least = space.least(origin, slopes) + offsets
        ranges.append((least[: len(bias)], -least[len(bias) :]))
        yield ranges[-1]


def _lines(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """floor * u <= relu(u) <= roof * u + lift, for u from low to high."""
    unstable = (low < 0) & (high > 0)
    roof = np.divide(high, high - low, out=(low >= 0).astype(float), where=unstable)
    return (roof >= 0.5).astype(float), roof, -roof * low * unstable
