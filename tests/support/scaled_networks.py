"""Random ReLU networks whose units differ in scale by many orders of magnitude."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.perturbations.discrete import DiscreteSet, FeatureGroups
from unswayed.verifiers.milp import solve

N_FEATURES = 8
ALL_ROWS = np.arange(1 << N_FEATURES)[:, None] >> np.arange(N_FEATURES) & 1 == 1


@dataclass
class Problem:
    """A network, the samples that an attacker can reach, and the true score of each of them."""

    layers: list
    reachable: DiscreteSet
    reachable_scores: np.ndarray

    def is_proved(self, fraction):
        """Say whether the MILP verifier proves that every reachable score exceeds a threshold.

        The threshold lies `fraction` of the scores' range above their minimum. With a fraction of
        0 or more the claim is false, and so must not be proved.
        """
        scores = self.reachable_scores
        threshold = scores.min() + fraction * (np.ptp(scores) or 1)
        submodel = Submodel(ReLUNetwork(self.layers), threshold)
        return solve([submodel], self.reachable, margin=0.0, seconds=10).lower_bound > 0


def random_problem(seed):
    """Draw a network, a sample and a threat, and score every reachable sample by enumeration."""
    rng = np.random.default_rng(seed)
    sizes = [N_FEATURES, *rng.integers(3, 8, rng.integers(1, 4)), 1]
    decades = rng.choice([1, 2, 3, 4, 6])
    input_scale = np.ones(N_FEATURES)
    layers = []
    for n_inputs, n_outputs in pairwise(sizes):
        scale = 10 ** rng.uniform(-decades, decades, n_outputs)
        weight = rng.normal(0, 1, (n_inputs, n_outputs)) * scale / input_scale[:, None]
        # Sometimes scale single weights too, which no rescaling of whole units can undo.
        if rng.random() < 0.25:
            weight *= 10 ** rng.uniform(-decades, 1, weight.shape)
        layers.append((weight, rng.normal(0, 1, n_outputs) * scale))
        input_scale = scale

    row = rng.random(N_FEATURES) < 0.4
    addable, removable = (
        rng.random(N_FEATURES) < 0.9,
        rng.random(N_FEATURES) < rng.choice([0, 0.5, 1]),
    )
    budgets = rng.choice([1, 2, 3, np.inf], 2)
    added, removed = ALL_ROWS & ~row, ~ALL_ROWS & row
    is_reachable = ~(added & ~addable | removed & ~removable).any(axis=1)
    is_reachable &= (added.sum(axis=1) <= budgets[0]) & (removed.sum(axis=1) <= budgets[1])
    activations = ALL_ROWS[is_reachable].astype(float)
    for weight, bias in layers[:-1]:
        activations = np.maximum(activations @ weight + bias, 0)
    scores = (activations @ layers[-1][0] + layers[-1][1])[:, 0]
    groups = FeatureGroups(np.arange(N_FEATURES), addable, removable, *budgets)
    return Problem(layers, DiscreteSet(groups, row[None], row[None], row[None]), scores)
