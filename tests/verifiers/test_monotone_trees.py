"""Tests of the monotonicity check of trees, and of explanations, against enumeration."""

import random

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from support.trees import N_FEATURES, SPACE, random_tree, random_trees, score

from unswayed.models.detector_model import Submodel
from unswayed.models.tree_ensemble import LEAF, Tree, TreeEnsemble
from unswayed.perturbations.directions import AllowedDirections
from unswayed.verifiers.explanation import sufficient_features
from unswayed.verifiers.monotone import non_monotone_tree_inputs


@pytest.mark.slow
def test_the_monotonicity_check_of_a_tree_is_exact():
    rng = random.Random(0)
    sound_with_splits = unsound = 0
    for index in range(1500):
        trees = TreeEnsemble([random_tree(rng, stop=0.45)], N_FEATURES)
        can_increase, can_decrease = (
            [rng.random() < probability for _ in range(N_FEATURES)] for probability in (0.5, 0.2)
        )
        x, z = SPACE[:, None], SPACE[None]
        reachable = ((x == z) | np.where(z, can_increase, can_decrease)).all(axis=2)
        scores = score(trees, SPACE)
        can_lower = (reachable & (scores[:, None] > scores)).any()
        assert (
            non_monotone_tree_inputs(trees, AllowedDirections(can_increase, can_decrease))
            is not None
        ) == can_lower, f"tree {index} of seed 0"
        unsound += can_lower
        sound_with_splits += not can_lower and len(trees.values) > 2
    assert min(unsound, sound_with_splits) > 20


def test_a_sound_tree_whose_branches_overlap_is_accepted():
    tree = Tree([0, 1, LEAF, LEAF, 1, LEAF, LEAF], [0, 2, 1, 3])
    assert (
        non_monotone_tree_inputs(
            TreeEnsemble([tree], 2), AllowedDirections([True, True], [False, False])
        )
        is None
    )


@pytest.mark.parametrize("seed", range(20))
def test_an_explanation_is_certified_alone_and_is_minimal(seed):
    trees = random_trees(random.Random(seed))
    core = Submodel(trees, float(np.quantile(score(trees, SPACE), 0.4, method="lower")))
    rows = SPACE[score(trees, SPACE) > core.threshold]
    for row, columns in zip(rows, sufficient_features(core, csr_matrix(rows)), strict=True):
        alone = np.isin(np.arange(N_FEATURES), columns)
        assert row[columns].all()
        assert score(trees, alone[None])[0] > core.threshold
        assert (
            score(trees, alone & ~np.eye(N_FEATURES, dtype=bool)[columns]) <= core.threshold
        ).all()
