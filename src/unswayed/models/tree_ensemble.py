"""Ensembles of decision trees over features that are either present or absent.

Every tree model, whether Unswayed trained it or converted it from another library, takes this
form. The same object is verified, saved and used for prediction, so a proof about it is a proof
about the verdicts.

Leaf values are rounded to multiples of 2^-30 and their total is limited, which makes every sum of
them exact in float64. A score therefore does not depend on the order of its terms, and no rounding
error can take it below a certified lower bound.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.errors import UnswayedError
from unswayed.models.bitset_traversal import LEAF, BitsetTraversal
from unswayed.util.arrays import BoolArray, FloatArray, to_sparse

MAX_LEAVES_COMPARED = 1024
"""Comparing a tree's leaves in pairs takes quadratic memory, so larger trees get a looser bound."""

LEAF_GRID = 2.0**-30
"""Every leaf is rounded to a multiple of this."""

MAX_ABSOLUTE_SCORE = 2.0**20
"""No sum of one leaf from each tree is this large."""

_MAX_BATCH_CELLS = 1 << 22


class Tree(Struct, frozen=True, forbid_unknown_fields=True):
    """One decision tree, as a model file stores it.

    Parameters
    ----------
    nodes : list of int
        The nodes in preorder, with the "feature absent" branch first. Each is the number of the
        feature that it tests, or `LEAF`.
    leaves : list of float
        The value of each leaf, in the same order.

    Examples
    --------
    This tree gives -1 to a sample that lacks feature 3, and 2 to a sample that has it.

    >>> from unswayed.adapters import LEAF, Tree
    >>> tree = Tree(nodes=[3, LEAF, LEAF], leaves=[-1.0, 2.0])
    >>> tree.leaves
    [-1.0, 2.0]
    """

    nodes: list[int]
    leaves: list[float]

    def paths(self) -> Iterator[dict[int, bool]]:
        """Yield, for each leaf, the value that each feature on the way to it must have.

        Raises UnswayedError if the nodes do not form one whole tree, or if a path tests the same
        feature twice.
        """
        pending: list[dict[int, bool]] = [{}]
        for feature in self.nodes:
            if not pending or feature in pending[-1]:
                raise UnswayedError("a tree is malformed")
            path = pending.pop()
            if feature == LEAF:
                yield path
            else:
                pending += [path | {feature: True}, path | {feature: False}]
        if pending:
            raise UnswayedError("a tree is malformed")

    def adjacent_leaves(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """Find the pairs of leaves whose paths disagree on exactly one feature.

        Returns three arrays, `before`, `after` and `features`: adding `features[i]` takes some
        sample from the leaf `before[i]` to the leaf `after[i]`.
        """
        tested = sorted(set(self.nodes) - {LEAF})
        column_of = {feature: column for column, feature in enumerate(tested)}
        needs_absent = np.zeros((len(self.leaves), len(tested)))
        needs_present = np.zeros_like(needs_absent)
        for leaf, path in enumerate(self.paths()):
            for feature, is_present in path.items():
                requirements = needs_present if is_present else needs_absent
                requirements[leaf, column_of[feature]] = 1
        # The entry (i, j) counts the features that must be added to get from leaf i to leaf j.
        additions = needs_absent @ needs_present.T
        before, after = np.nonzero((additions == 1) & (additions.T == 0))
        # Where only one feature is added, the sum of the added features' numbers is that feature.
        features = ((needs_absent * tested) @ needs_present.T)[before, after]
        return before, after, features.astype(np.intp)


class TreeEnsemble:
    """A sum of decision trees: a sample's score is the total of the leaves that it reaches.

    Parameters
    ----------
    trees : sequence of Tree
    n_features : int
        The number of the model's columns.

    Raises
    ------
    UnswayedError
        If a tree is malformed, tests a feature beyond `n_features`, or has leaves that are too
        large to be added exactly.

    Attributes
    ----------
    trees : list of Tree
        The trees as they were given, with unrounded leaves.
    values : ndarray of shape (n_leaves,)
        The rounded value of every leaf. Leaves are numbered through all the trees in order.
    first_leaf : ndarray of shape (n_trees,)
        The number of each tree's first leaf.
    tree_of_leaf : ndarray of shape (n_leaves,)
        The tree that each leaf belongs to.
    conditions : csr_matrix of shape (n_leaves, n_features)
        +1 where the path to a leaf needs a feature to be present, and -1 where absent.

    Examples
    --------
    This ensemble counts how many of two features a sample has.

    >>> from unswayed.adapters import LEAF, Tree, TreeEnsemble
    >>> stumps = [Tree([feature, LEAF, LEAF], [0.0, 1.0]) for feature in (0, 1)]
    >>> TreeEnsemble(stumps, n_features=2).score(csr_matrix([[1, 0], [1, 1]])).tolist()
    [1.0, 2.0]
    """

    def __init__(self, trees: Sequence[Tree], n_features: int) -> None:
        self.trees = list(trees) or [Tree(nodes=[LEAF], leaves=[0.0])]
        self.n_features = n_features
        _check_trees(self.trees, n_features)
        leaf_counts = [len(tree.leaves) for tree in self.trees]
        self.first_leaf = np.cumsum([0, *leaf_counts[:-1]])
        self.tree_of_leaf = np.repeat(np.arange(len(self.trees)), leaf_counts)
        leaves = np.concatenate([tree.leaves for tree in self.trees])
        self.values: FloatArray = np.round(leaves / LEAF_GRID) * LEAF_GRID
        self.conditions = _condition_matrix(self.trees, n_features)

    def score(self, X: csr_matrix) -> FloatArray:
        """Return the exact score of each row of X."""
        weights, offset = self._stumps_as_linear_model
        scores: FloatArray = X @ weights + offset
        first_leaf = self.first_leaf[~self._is_stump, None]
        if len(first_leaf):
            for batch, leaf_numbers in self._traversal.leaves(X):
                scores[batch] += self.values.take(leaf_numbers + first_leaf).sum(axis=0)
        return scores

    def estimate(self, rows: BoolArray) -> FloatArray:
        """Return the scores of dense rows. Unlike a network's estimates, they are exact."""
        return self.score(to_sparse(rows))

    def flip_effects(self, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return each sample's score, and exactly how flipping each single feature changes it."""
        scores = np.empty(len(rows))
        changes = np.empty(rows.shape)
        for batch in self.batches(len(rows)):
            scores[batch], changes[batch] = self._flip_effects_of_batch(rows[batch])
        return scores, changes

    def batches(self, n_samples: int) -> Iterator[slice]:
        """Split samples into batches small enough to hold a number for each leaf or feature."""
        batch_size = max(1, _MAX_BATCH_CELLS // max(len(self.values), self.n_features))
        return (slice(start, start + batch_size) for start in range(0, n_samples, batch_size))

    @cached_property
    def max_decrease(self) -> tuple[FloatArray, FloatArray]:
        """The most that adding each feature, and that removing it, can lower any sample's score.

        The bound is exact for a single tree of up to `MAX_LEAVES_COMPARED` leaves, and the bounds
        of the trees are added up. We compare only the leaves that one flip can connect. Comparing
        whole subtrees would report decreases in trees that are in fact monotone.
        """
        weights, _ = self._stumps_as_linear_model
        on_add = np.maximum(-weights, 0)
        on_remove = np.maximum(weights, 0)
        for index in np.flatnonzero(~self._is_stump):
            tree = self.trees[index]
            start = self.first_leaf[index]
            values = self.values[start : start + len(tree.leaves)]
            if len(values) > MAX_LEAVES_COMPARED:
                tested = np.array(list(set(tree.nodes) - {LEAF}))
                tree_on_add = tree_on_remove = np.full(len(tested), np.ptp(values))
            else:
                before, after, features = tree.adjacent_leaves()
                tested, positions = np.unique(features, return_inverse=True)
                tree_on_add = np.zeros(len(tested))
                tree_on_remove = np.zeros(len(tested))
                np.maximum.at(tree_on_add, positions, values[before] - values[after])
                np.maximum.at(tree_on_remove, positions, values[after] - values[before])
            on_add[tested] += tree_on_add
            on_remove[tested] += tree_on_remove
        return on_add, on_remove

    @cached_property
    def leaf_requirements(self) -> tuple[csr_matrix, csr_matrix]:
        """The features that each leaf needs present, and those it needs absent, as 0/1 matrices."""
        return (self.conditions > 0).astype(np.float32), (self.conditions < 0).astype(np.float32)

    def _flip_effects_of_batch(self, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Compute the scores and the effects of single flips for one batch.

        A sample reaches the leaves whose conditions it all meets. Flipping a feature takes it to
        the leaves for which the condition on that feature is the only one that it violates.
        """
        weights, offsets = self._violation_code_model
        all_codes = weights @ np.ascontiguousarray(rows.T, np.int64) + offsets
        max_code_of_one_violation = 2 * self.n_features
        leaves, samples = np.nonzero(all_codes <= max_code_of_one_violation)
        codes = all_codes[leaves, samples]
        trees = self.tree_of_leaf[leaves]
        values = self.values[leaves]

        is_reached = codes == 0
        tree_scores = np.empty((len(self.trees), len(rows)))
        tree_scores[trees[is_reached], samples[is_reached]] = values[is_reached]

        is_one_flip_away = ~is_reached
        flipped_features = codes[is_one_flip_away] - (self.n_features + 1)
        changes = np.bincount(
            samples[is_one_flip_away] * self.n_features + flipped_features,
            weights=(values - tree_scores[trees, samples])[is_one_flip_away],
            minlength=rows.size,
        )
        return tree_scores.sum(axis=0), changes.reshape(rows.shape).astype(np.float64, copy=False)

    @cached_property
    def _violation_code_model(self) -> tuple[csr_matrix, NDArray[np.int64]]:
        """The weights and offsets of a linear map from a sample to a code for each leaf.

        Violating the leaf's condition on feature f adds `n_features + 1 + f` to the code. So the
        code is 0 without violations, identifies the feature if there is one violation, and is
        above `2 * n_features` if there are more. The offsets are the codes of the empty sample.
        """
        weights = self.conditions.copy()
        weights.data *= -(self.n_features + 1 + weights.indices.astype(np.int64))
        return weights, np.asarray(-weights.minimum(0).sum(axis=1))

    @cached_property
    def _is_stump(self) -> BoolArray:
        """Marks the trees that have a single split."""
        return np.array([len(tree.leaves) == 2 for tree in self.trees])

    @cached_property
    def _stumps_as_linear_model(self) -> tuple[FloatArray, float]:
        """The weights and offset of the linear model that equals the sum of the stumps.

        A linear model is stored as one stump for each feature, and traversing thousands of stumps
        would be much slower than one matrix product.
        """
        features = np.array([tree.nodes[0] for tree in self.trees])[self._is_stump]
        first_leaf = self.first_leaf[self._is_stump]
        if_absent = self.values[first_leaf]
        if_present = self.values[first_leaf + 1]
        weights = np.bincount(features, weights=if_present - if_absent, minlength=self.n_features)
        return weights.astype(np.float64, copy=False), float(if_absent.sum())

    @cached_property
    def _traversal(self) -> BitsetTraversal:
        """The traversal of all the trees that are not stumps."""
        return BitsetTraversal([tree.nodes for tree in compress(self.trees, ~self._is_stump)])


def _check_trees(trees: Sequence[Tree], n_features: int) -> None:
    """Refuse wrong numbers of leaves, unknown features, and leaves that are too large or NaN."""
    for tree in trees:
        if len(tree.leaves) == 0 or tree.nodes.count(LEAF) != len(tree.leaves):
            raise UnswayedError("a tree is malformed")
        if not all(LEAF <= feature < n_features for feature in tree.nodes):
            raise UnswayedError("a tree tests a feature that the model lacks")
    max_absolute_score = sum(np.abs(tree.leaves).max() for tree in trees)
    if not max_absolute_score < MAX_ABSOLUTE_SCORE:
        raise UnswayedError("the leaves are too large to add up exactly")


def _condition_matrix(trees: Sequence[Tree], n_features: int) -> csr_matrix:
    """Build `TreeEnsemble.conditions`, which also checks the structure of every tree."""
    paths = [path for tree in trees for path in tree.paths()]
    signs = [1 if is_present else -1 for path in paths for is_present in path.values()]
    features = [feature for path in paths for feature in path]
    row_starts = np.cumsum([0, *map(len, paths)])
    return csr_matrix(
        (np.array(signs, np.int64), np.array(features, np.int32), row_starts),
        shape=(len(paths), n_features),
    )
