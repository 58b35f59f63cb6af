"""Tests of `TreeEnsemble`: its scores, the effects of single flips, and the trees it refuses."""

import random

import lightgbm
import numpy as np
import pytest
from scipy.sparse import csr_matrix
from support.trees import N_FEATURES, SPACE, random_trees, score

from unswayed import UnswayedError
from unswayed.models.tree_ensemble import LEAF, Tree, TreeEnsemble
from unswayed.training.trees import boosting


@pytest.mark.parametrize("leaves", [31, 300])
def test_scores_equal_lightgbms_and_do_not_depend_on_the_batch(leaves):
    rng = np.random.default_rng(0)
    X = rng.random((3001, 40)) < 0.3
    y = X @ rng.normal(size=40) + rng.normal(size=len(X)) > 0
    matrix = csr_matrix(X, dtype=np.float32)
    settings = boosting.SETTINGS | {"num_leaves": leaves, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(matrix, y), 20)
    roots = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    trees = TreeEnsemble(boosting.read_trees(roots, np.arange(40)), 40)
    np.testing.assert_allclose(score(trees, X), booster.predict(matrix, raw_score=True), atol=1e-7)
    assert [score(trees, X[i : i + 1])[0] for i in range(50)] == list(score(trees, X)[:50])


@pytest.mark.parametrize("seed", range(20))
def test_the_effect_of_a_flip_equals_that_of_scoring_the_flipped_row(seed):
    trees = random_trees(random.Random(seed))
    scores, changes = trees.flip_effects(SPACE)
    assert (scores == score(trees, SPACE)).all()
    for feature, flip in enumerate(np.eye(N_FEATURES, dtype=bool)):
        assert (scores + changes[:, feature] == score(trees, SPACE ^ flip)).all()


@pytest.mark.parametrize(
    "tree",
    [
        Tree([], []),
        Tree([0, LEAF], [1]),
        Tree([LEAF, LEAF], [1, 2]),
        Tree([0, LEAF, LEAF], [1]),
        Tree([0, 0, LEAF, LEAF, LEAF], [1, 2, 3]),
        Tree([N_FEATURES, LEAF, LEAF], [1, 2]),
        Tree([-2, LEAF, LEAF], [1, 2]),
        Tree([2**70, LEAF, LEAF], [1, 2]),
        Tree([LEAF], [float("nan")]),
        Tree([LEAF], [1e300]),
    ],
)
def test_malformed_trees_are_refused(tree):
    with pytest.raises(UnswayedError):
        TreeEnsemble([tree], N_FEATURES)
