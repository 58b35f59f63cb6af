import random
from itertools import product

import lightgbm
import numpy as np
import pytest
from scipy.sparse import csr_matrix

from unswayed import UnswayedError
from unswayed.models.scorer import Part
from unswayed.models.trees import LEAF, Tree, Trees
from unswayed.proofs.explanation import carrying_features
from unswayed.proofs.monotone import lowering_change
from unswayed.threats.moves import Freedom
from unswayed.training import boosting

WIDTH = 5
SPACE = np.array(list(product([False, True], repeat=WIDTH)))


def score(trees, rows):
    return trees.score(csr_matrix(rows))


def random_tree(rng, stop=0.3):
    def grow(features):
        if not features or rng.random() < stop:
            return [LEAF]
        feature = rng.choice(sorted(features))
        return [feature, *grow(features - {feature}), *grow(features - {feature})]

    nodes = grow(set(range(WIDTH)))
    return Tree(nodes, [rng.randint(-2, 2) / 4 for _ in range(nodes.count(LEAF))])


def random_trees(rng):
    return Trees([random_tree(rng) for _ in range(6)], WIDTH)


@pytest.mark.parametrize("leaves", [31, 300])
def test_scores_are_lightgbms(leaves):
    rng = np.random.default_rng(0)
    X = rng.random((3001, 40)) < 0.3
    y = X @ rng.normal(size=40) + rng.normal(size=len(X)) > 0
    matrix = csr_matrix(X, dtype=np.float32)
    settings = boosting.SETTINGS | {"num_leaves": leaves, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(matrix, y), 20)
    trees = Trees(boosting.read_booster(booster, np.arange(40)), 40)
    np.testing.assert_allclose(score(trees, X), booster.predict(matrix, raw_score=True), atol=1e-7)
    assert [score(trees, X[i : i + 1])[0] for i in range(50)] == list(score(trees, X)[:50])


@pytest.mark.parametrize("seed", range(20))
def test_flips_equal_scoring_each_flipped_row(seed):
    trees = random_trees(random.Random(seed))
    scores, changes = trees.flips(SPACE)
    assert (scores == score(trees, SPACE)).all()
    for feature, flip in enumerate(np.eye(WIDTH, dtype=bool)):
        assert (scores + changes[:, feature] == score(trees, SPACE ^ flip)).all()


def test_the_check_of_a_tree_is_exact():
    rng = random.Random(0)
    sound_with_splits = unsound = 0
    for _ in range(1500):
        trees = Trees([random_tree(rng, stop=0.45)], WIDTH)
        rises, falls = ([rng.random() < chance for _ in range(WIDTH)] for chance in (0.5, 0.2))
        x, z = SPACE[:, None], SPACE[None]
        reachable = ((x == z) | np.where(z, rises, falls)).all(axis=2)
        scores = score(trees, SPACE)
        lowers = (reachable & (scores[:, None] > scores)).any()
        assert (lowering_change(trees, Freedom(rises, falls)) is not None) == lowers
        unsound += lowers
        sound_with_splits += not lowers and len(trees.values) > 2
    assert min(unsound, sound_with_splits) > 20


def test_a_sound_tree_whose_branches_overlap_is_accepted():
    tree = Tree([0, 1, LEAF, LEAF, 1, LEAF, LEAF], [0, 2, 1, 3])
    assert lowering_change(Trees([tree], 2), Freedom([True, True], [False, False])) is None


@pytest.mark.parametrize("seed", range(20))
def test_an_explanation_is_certified_alone_and_has_nothing_to_spare(seed):
    trees = random_trees(random.Random(seed))
    core = Part(trees, float(np.quantile(score(trees, SPACE), 0.4, method="lower")))
    rows = SPACE[score(trees, SPACE) > core.cut]
    for row, columns in zip(rows, carrying_features(core, csr_matrix(rows)), strict=True):
        alone = np.isin(np.arange(WIDTH), columns)
        assert row[columns].all()
        assert score(trees, alone[None])[0] > core.cut
        assert (score(trees, alone & ~np.eye(WIDTH, dtype=bool)[columns]) <= core.cut).all()


@pytest.mark.parametrize(
    "tree",
    [
        Tree([], []),
        Tree([0, LEAF], [1]),
        Tree([LEAF, LEAF], [1, 2]),
        Tree([0, LEAF, LEAF], [1]),
        Tree([0, 0, LEAF, LEAF, LEAF], [1, 2, 3]),
        Tree([WIDTH, LEAF, LEAF], [1, 2]),
        Tree([-2, LEAF, LEAF], [1, 2]),
        Tree([LEAF], [float("nan")]),
        Tree([LEAF], [1e300]),
    ],
)
def test_malformed_trees_are_refused(tree):
    with pytest.raises(UnswayedError):
        Trees([tree], WIDTH)
