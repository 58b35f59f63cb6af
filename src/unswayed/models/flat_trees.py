"""The structure of many decision trees, as flat arrays.

A linear model is stored as one stump for each feature, so a model can have tens of thousands of
trees. Everything here therefore works on all the trees at once, and never loops over them.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.util.arrays import IndexArray
from unswayed.util.binary_rows import row_of_entries

LEAF = -1
"""Marks a leaf in a tree's list of nodes. Any other entry is the feature that a split tests."""

_MAX_FEATURES = 1 << 31
_MAX_PAIRS_PER_BATCH = 1 << 16


class Paths(NamedTuple):
    """The tests on the way to each leaf, from the root down. Leaf i has those from `starts[i]`."""

    starts: IndexArray
    features: IndexArray
    is_present: NDArray[np.bool_]


class AdjacentLeaves(NamedTuple):
    """Pairs of leaves: adding `features[i]` takes some sample from `before[i]` to `after[i]`."""

    before: IndexArray
    after: IndexArray
    features: IndexArray


class FlatTrees:
    """Trees whose nodes, and whose leaves, are numbered through all the trees in order.

    Each tree is given as its nodes in preorder, with the "feature absent" branch first.

    Raises
    ------
    UnswayedError
        If a list of nodes is not one whole tree, if a path tests the same feature twice, or if a
        tree tests a feature beyond `n_features`.

    Attributes
    ----------
    nodes : ndarray of shape (n_nodes,)
        The feature that each node tests, or `LEAF`.
    present_child : ndarray of shape (n_nodes,)
        The "present" child of each split. Its "absent" child directly follows it.
    roots, first_leaf, n_leaves : ndarray of shape (n_trees,)
        Each tree's first node, its first leaf, and the number of its leaves.
    tree_of_leaf : ndarray of shape (n_leaves,)
    paths : Paths
    """

    def __init__(self, trees: Sequence[Sequence[int]], n_features: int = _MAX_FEATURES) -> None:
        sizes = np.fromiter(map(len, trees), np.intp, len(trees))
        nodes = list(chain.from_iterable(trees))
        if nodes and not LEAF <= min(nodes) <= max(nodes) < n_features:
            raise UnswayedError("a tree tests a feature that the model lacks")
        self.nodes = np.array(nodes, np.intp)
        self.roots = sizes.cumsum() - sizes
        self.n_leaves = (sizes + 1) // 2
        self.first_leaf = self.n_leaves.cumsum() - self.n_leaves
        self.tree_of_leaf = np.arange(len(trees)).repeat(self.n_leaves)
        # A tree ends at the first node at which it has had more leaves than splits.
        n_ended = np.maximum.accumulate(_leaf_surplus(self.nodes))
        if not np.array_equal(n_ended.searchsorted(np.arange(len(trees)) + 1), sizes.cumsum()):
            raise UnswayedError("a tree is malformed")
        self.present_child = present_children(self.nodes)
        self.paths = self._find_paths()
        tests = np.sort(row_of_entries(self.paths.starts) * n_features + self.paths.features)
        if (tests[1:] == tests[:-1]).any():
            raise UnswayedError("a tree is malformed")

    def levels(self, trees: IndexArray) -> Iterator[IndexArray]:
        """Yield the nodes of some trees at each depth, with all the "absent" children first."""
        level = self.roots[trees]
        while len(level):
            yield level
            splits = level[self.nodes[level] != LEAF]
            level = np.concatenate([splits + 1, self.present_child[splits]])

    def adjacent_leaves(self, trees: IndexArray) -> Iterator[AdjacentLeaves]:
        """Yield the pairs of leaves of some trees whose paths disagree on exactly one feature.

        They come in batches, each of which has all the pairs of its trees.
        """
        for n_leaves in set(self.n_leaves[trees].tolist()) - {1}:
            first_leaves = self.first_leaf[trees[self.n_leaves[trees] == n_leaves]]
            batch_size = max(1, _MAX_PAIRS_PER_BATCH // n_leaves**2)
            for start in range(0, len(first_leaves), batch_size):
                batch = first_leaves[start : start + batch_size]
                yield self._compare_leaves(batch[:, None] + np.arange(n_leaves))

    def _find_paths(self) -> Paths:
        splits = np.flatnonzero(self.nodes != LEAF)
        parents = np.empty(len(self.nodes), np.intp)
        parents[splits + 1] = parents[self.present_child[splits]] = splits
        depths = np.empty(len(self.nodes), np.intp)
        for depth, level in enumerate(self.levels(np.arange(len(self.roots)))):
            depths[level] = depth

        # All the leaves climb towards their roots together, and fill in their paths from the end.
        climbers = np.flatnonzero(self.nodes == LEAF)
        starts = np.concatenate([[0], depths[climbers].cumsum()])
        features = np.empty(starts[-1], np.intp)
        is_present = np.empty(starts[-1], bool)
        positions = starts[1:]
        while len(climbers):
            has_parent = depths[climbers] > 0
            children, positions = climbers[has_parent], positions[has_parent] - 1
            climbers = parents[children]
            features[positions] = self.nodes[climbers]
            is_present[positions] = children != climbers + 1
        return Paths(starts=starts, features=features, is_present=is_present)

    def _compare_leaves(self, leaves: IndexArray) -> AdjacentLeaves:
        """Find the adjacent leaves in trees of one size. `leaves` has a row for each tree."""
        n_trees, n_leaves = leaves.shape
        starts = self.paths.starts[leaves.ravel()]
        lengths = self.paths.starts[leaves.ravel() + 1] - starts
        tests = np.arange(lengths.sum()) + (starts - (lengths.cumsum() - lengths)).repeat(lengths)
        tree, leaf = np.divmod(np.arange(leaves.size).repeat(lengths), n_leaves)

        # Each tree numbers its own features from 0, so that its matrices stay small.
        keys, positions = np.unique(
            tree * _MAX_FEATURES + self.paths.features[tests], return_inverse=True
        )
        first_key = keys.searchsorted(np.arange(n_trees) * _MAX_FEATURES)
        needs = np.zeros((2, n_trees, n_leaves, n_leaves - 1), np.float32)
        side = self.paths.is_present[tests].astype(np.intp)
        needs[side, tree, leaf, positions - first_key[tree]] = 1
        needs_absent, needs_present = needs[0], needs[1].mT

        # The entry (t, i, j) counts the features that must be added to get from leaf i to leaf j.
        additions = needs_absent @ needs_present
        pairs = tree, before, after = np.nonzero((additions == 1) & (additions.mT == 0))
        # Where only one feature is added, the sum of the added features' numbers is that feature.
        added = ((needs_absent * np.arange(n_leaves - 1, dtype=np.float32)) @ needs_present)[pairs]
        return AdjacentLeaves(
            before=leaves[tree, before],
            after=leaves[tree, after],
            features=keys[first_key[tree] + added.astype(np.intp)] % _MAX_FEATURES,
        )


def present_children(nodes: IndexArray) -> IndexArray:
    """Return the position of each split's "present" child. Its "absent" child directly follows it.

    A subtree has one more leaf than splits. So a split's "present" child is the next node that is
    preceded by the same surplus of leaves as the split itself. A leaf gets 0.
    """
    by_surplus = np.argsort(_leaf_surplus(nodes)[:-1], kind="stable")
    children = np.zeros(len(nodes), np.intp)
    children[by_surplus[:-1]] = by_surplus[1:]
    children[nodes == LEAF] = 0
    return children


def _leaf_surplus(nodes: IndexArray) -> IndexArray:
    """Count the leaves minus the splits before each node, and after the last."""
    return np.concatenate([[0], np.where(nodes == LEAF, 1, -1).cumsum()])
