"""Ensembles of decision trees over features that are either present or absent.

Every tree model, whether Unswayed trained it or converted it from another library, takes this
form. The same object is verified, saved and used for prediction, so a proof about it is a proof
about the verdicts.

Leaf values are rounded to multiples of 2^-30 and their total is limited, which makes every sum of
them exact in float64. A score therefore does not depend on the order of its terms, and no rounding
error can take it below a certified lower bound.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.models.bitset_traversal import BitsetTraversal
from unswayed.models.flat_trees import LEAF, FlatTrees
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray, to_sparse
from unswayed.util.binary_rows import BinaryMatrix

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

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
        flat = FlatTrees([self.nodes])
        before, after, splits = next(flat.adjacent_leaves(np.array([0])))
        return before, after, flat.nodes[splits]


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

    >>> from scipy.sparse import csr_matrix
    >>> from unswayed.adapters import LEAF, Tree, TreeEnsemble
    >>> stumps = [Tree([feature, LEAF, LEAF], [0.0, 1.0]) for feature in (0, 1)]
    >>> TreeEnsemble(stumps, n_features=2).score(csr_matrix([[1, 0], [1, 1]])).tolist()
    [1.0, 2.0]
    """

    def __init__(self, trees: Sequence[Tree], n_features: int) -> None:
        self.trees = list(trees) or [Tree(nodes=[LEAF], leaves=[0.0])]
        self.n_features = n_features
        self.first_leaf = self.flat.first_leaf
        self.tree_of_leaf = self.flat.tree_of_leaf
        leaves_by_tree = [tree.leaves for tree in self.trees]
        if list(map(len, leaves_by_tree)) != self.flat.n_leaves.tolist():
            raise UnswayedError("a tree is malformed")
        leaves = np.fromiter(chain.from_iterable(leaves_by_tree), np.float64)
        if not np.maximum.reduceat(np.abs(leaves), self.first_leaf).sum() < MAX_ABSOLUTE_SCORE:
            raise UnswayedError("the leaves are too large to add up exactly")
        self.values: FloatArray = np.round(leaves / LEAF_GRID) * LEAF_GRID

    @cached_property
    def flat(self) -> FlatTrees:
        """The structure of the trees as arrays. Building it checks that structure."""
        return FlatTrees([tree.nodes for tree in self.trees], self.n_features)

    @cached_property
    def conditions(self) -> csr_matrix:
        """For each leaf, +1 where its path needs a feature to be present, and -1 where absent."""
        from scipy.sparse import csr_matrix

        paths = self.flat.paths
        signs = np.where(paths.is_present, 1, -1)
        return csr_matrix(
            (signs, paths.features.astype(np.int32), paths.starts.copy()),
            shape=(len(self.values), self.n_features),
        )

    def score(self, X: BinaryMatrix) -> FloatArray:
        """Return the exact score of each row of X."""
        weights, offset = self.stumps_as_linear_model
        scores: FloatArray = X @ weights + offset
        first_leaf = self.first_leaf[self.deep_trees, None]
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
        weights, _ = self.stumps_as_linear_model
        on_add = np.maximum(-weights, 0)
        on_remove = np.maximum(weights, 0)
        deep = self.deep_trees
        is_compared = self.flat.n_leaves[deep] <= MAX_LEAVES_COMPARED
        # The first test of a feature in a tree collects the worst that the feature does there.
        worst_on_add, worst_on_remove = np.zeros((2, len(self.flat.nodes)))
        for before, after, splits in self.flat.adjacent_leaves(deep[is_compared]):
            change = self.values[after] - self.values[before]
            np.maximum.at(worst_on_add, splits, -change)
            np.maximum.at(worst_on_remove, splits, change)
        for total, worst in (on_add, worst_on_add), (on_remove, worst_on_remove):
            np.add.at(total, self.flat.nodes[worst > 0], worst[worst > 0])
        for index in deep[~is_compared]:
            tree, start = self.trees[index], self.first_leaf[index]
            tested = list(set(tree.nodes) - {LEAF})
            spread = np.ptp(self.values[start : start + len(tree.leaves)])
            on_add[tested] += spread
            on_remove[tested] += spread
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
    def deep_trees(self) -> IndexArray:
        """The numbers of the trees that have more than one split."""
        return np.flatnonzero(self.flat.n_leaves > 2)

    @cached_property
    def stumps_as_linear_model(self) -> tuple[FloatArray, float]:
        """The weights and offset of the linear model that equals the sum of all the other trees.

        A linear model is stored as one stump for each feature, and traversing thousands of stumps
        would be much slower than one matrix product.
        """
        is_stump = self.flat.n_leaves == 2
        features = self.flat.nodes[self.flat.roots[is_stump]]
        first_leaf = self.first_leaf[is_stump]
        effects = self.values[first_leaf + 1] - self.values[first_leaf]
        weights = np.bincount(features, weights=effects, minlength=self.n_features)
        offset = self.values[self.first_leaf[self.flat.n_leaves <= 2]].sum()
        return weights.astype(np.float64, copy=False), float(offset)

    @cached_property
    def _traversal(self) -> BitsetTraversal:
        return BitsetTraversal(self.flat, self.deep_trees, self.n_features)
