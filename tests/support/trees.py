"""Random trees over five features."""

from itertools import product

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.tree_ensemble import LEAF, Tree, TreeEnsemble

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
    return TreeEnsemble([random_tree(rng) for _ in range(6)], WIDTH)
