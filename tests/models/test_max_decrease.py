"""Tests of the bound on how far flipping one feature can lower the score of a tree ensemble."""

import random

import numpy as np
import pytest
from support.trees import N_FEATURES, SPACE, random_tree

from unswayed.models.tree_ensemble import TreeEnsemble


@pytest.mark.parametrize("n_trees", [1, 4])
@pytest.mark.parametrize("max_compared", [3, 1024])
def test_no_flip_lowers_the_score_by_more_than_max_decrease(n_trees, max_compared, monkeypatch):
    monkeypatch.setattr("unswayed.models.tree_ensemble.MAX_LEAVES_COMPARED", max_compared)
    rng = random.Random(0)
    is_exact = n_trees == 1 and max_compared == 1024
    for draw in range(60):
        trees = TreeEnsemble([random_tree(rng) for _ in range(n_trees)], N_FEATURES)
        _, changes = trees.flip_effects(SPACE)
        worst = np.array([np.max(-changes * (is_set == SPACE), axis=0) for is_set in (0, 1)])
        assert (worst <= trees.max_decrease).all(), f"draw {draw} of seed 0"
        if is_exact:
            assert (worst == trees.max_decrease).all(), f"draw {draw} of seed 0"
