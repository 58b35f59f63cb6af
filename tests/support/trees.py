"""Random decision trees over so few features that a test can try every input."""

from itertools import product

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.tree_ensemble import LEAF, Tree, TreeEnsemble

N_FEATURES = 5
"""The number of features."""
SPACE = np.array(list(product([False, True], repeat=N_FEATURES)))
"""Every possible input, one to a row."""


def score(trees, rows):
    """Score dense rows."""
    return trees.score(csr_matrix(rows))


def random_tree(rng, stop=0.3):
    """Draw a tree in which each node is a leaf with the probability `stop`."""

    def grow(features):
        if not features or rng.random() < stop:
            return [LEAF]
        feature = rng.choice(sorted(features))
        return [feature, *grow(features - {feature}), *grow(features - {feature})]

    nodes = grow(set(range(N_FEATURES)))
    return Tree(nodes, [rng.randint(-2, 2) / 4 for _ in range(nodes.count(LEAF))])


def random_trees(rng):
    """Draw an ensemble of six trees."""
    return TreeEnsemble([random_tree(rng) for _ in range(6)], N_FEATURES)
