"""Random ReLU networks whose units differ in scale by many orders of magnitude."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.perturbations.discrete import DiscreteSet, FeatureGroups
from unswayed.verifiers.milp import solve

WIDTH = 8
ALL_ROWS = np.arange(1 << WIDTH)[:, None] >> np.arange(WIDTH) & 1 == 1


@dataclass
class Problem:
    layers: list
    reachable: DiscreteSet
    reachable_scores: np.ndarray

    def is_proved(self, share):
        """Ask for a proof with the threshold this share of the scores' range above their minimum.

        With a share of 0 or more, some reachable row is not above the threshold.
        """
        scores = self.reachable_scores
        threshold = scores.min() + share * (np.ptp(scores) or 1)
        submodel = Submodel(ReLUNetwork(self.layers), threshold)
        return solve([submodel], self.reachable, margin=0.0, seconds=10).lower_bound > 0


def random_problem(seed):
    rng = np.random.default_rng(seed)
    sizes = [WIDTH, *rng.integers(3, 8, rng.integers(1, 4)), 1]
    decades, below, layers = rng.choice([1, 2, 3, 4, 6]), np.ones(WIDTH), []
    for inputs, outputs in pairwise(sizes):
        scale = 10 ** rng.uniform(-decades, decades, outputs)
        weight = rng.normal(0, 1, (inputs, outputs)) * scale / below[:, None]
        if rng.random() < 0.25:  # single weights out of scale, which no rescaling of units undoes
            weight *= 10 ** rng.uniform(-decades, 1, weight.shape)
        layers.append((weight, rng.normal(0, 1, outputs) * scale))
        below = scale

    row = rng.random(WIDTH) < 0.4
    addable, removable = rng.random(WIDTH) < 0.9, rng.random(WIDTH) < rng.choice([0, 0.5, 1])
    budgets = rng.choice([1, 2, 3, np.inf], 2)
    added, removed = ALL_ROWS & ~row, ~ALL_ROWS & row
    is_reachable = ~(added & ~addable | removed & ~removable).any(axis=1)
    is_reachable &= (added.sum(axis=1) <= budgets[0]) & (removed.sum(axis=1) <= budgets[1])
    units = ALL_ROWS[is_reachable].astype(float)
    for weight, bias in layers[:-1]:
        units = np.maximum(units @ weight + bias, 0)
    scores = (units @ layers[-1][0] + layers[-1][1])[:, 0]
    groups = FeatureGroups(np.arange(WIDTH), addable, removable, *budgets)
    return Problem(layers, DiscreteSet(groups, row[None], row[None], row[None]), scores)
