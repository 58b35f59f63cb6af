"""A floor for any trees under any threat: each tree at the lowest leaf that the row might reach.

Budgets are ignored, and trees are taken one by one; both only make the bound lower. For a core
under its own threat the lowest such leaf is the row's own, and the bound is the floor itself.
"""

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.network import Network
from unswayed.models.scorer import Scorer
from unswayed.models.trees import Floats, Trees
from unswayed.proofs.monotone import lowering_features
from unswayed.threats.moves import Freedom


def least_score(scorer: Scorer, X: csr_matrix, freedom: Freedom) -> Floats:
    bounds: Floats = np.max([_least(p.model, X, freedom) - p.cut for p in scorer.parts], axis=0)
    return bounds


def _least(model: Trees | Network, X: csr_matrix, freedom: Freedom) -> Floats:
    if isinstance(model, Trees):
        return _least_leaves(model, X, freedom)
    return np.full(X.shape[0], -np.inf) if lowering_features(model, freedom) else model.score(X)


def _least_leaves(trees: Trees, X: csr_matrix, freedom: Freedom) -> Floats:
    # Keep the conditions that an attacker cannot bring about: the row must meet them as it is.
    fixed = trees.conditions.astype(np.float32)
    rises, falls = np.array(freedom.rises, bool), np.array(freedom.falls, bool)
    fixed.data *= ~np.where(fixed.data > 0, rises[fixed.indices], falls[fixed.indices])
    fixed.eliminate_zeros()
    needed = np.asarray(fixed.maximum(0).sum(axis=1))
    least = np.empty(X.shape[0])
    for rows in trees.chunks(X.shape[0]):
        reachable = fixed @ X[rows].T.toarray(order="C") == needed
        values = np.where(reachable, trees.values[:, None], np.inf)
        least[rows] = np.minimum.reduceat(values, trees.first_leaf).sum(axis=0)
    return least
