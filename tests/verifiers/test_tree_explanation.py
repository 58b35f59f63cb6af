"""Tests that the compiled search finds exactly the explanations that the general one finds."""

import random

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from support.trees import N_FEATURES, SPACE, random_tree

from unswayed import Threat
from unswayed.models.detector_model import Submodel
from unswayed.models.tree_ensemble import LEAF, Tree, TreeEnsemble
from unswayed.verifiers import explanation


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"add": {"budget": 1}},
        {"remove": {"budget": 1}},
        {"add": {"budget": 2}, "remove": {"budget": 2}},
    ],
)
def test_the_compiled_search_gives_the_same_explanations(rules, monkeypatch):
    rng = random.Random(0)
    names = [str(feature) for feature in range(N_FEATURES)]
    sizes = []
    for draw in range(60):
        stumps = [Tree([f, LEAF, LEAF], [0, rng.randint(-1, 6) / 2]) for f in range(N_FEATURES)]
        trees = [*stumps[: draw % 7], *(random_tree(rng) for _ in range(draw % 5))]
        ensemble = TreeEnsemble(trees, N_FEATURES)
        sensitivity = Submodel(ensemble, 0).sensitivity(names, Threat.load(rules))
        floors = Submodel(ensemble, 0).floor(csr_matrix(SPACE), sensitivity)
        core = Submodel(ensemble, float(np.quantile(floors, rng.random(), method="lower")))
        certified = csr_matrix(SPACE[floors > core.threshold])
        found = []
        for min_cells in np.inf, 0:
            monkeypatch.setattr(explanation, "_MIN_CELLS_TO_COMPILE", min_cells)
            found.append(explanation.sufficient_features(core, certified, sensitivity))
        assert found[0] == found[1], f"draw {draw} of seed 0"
        sizes += map(len, found[0])
    assert max(sizes) >= 3
