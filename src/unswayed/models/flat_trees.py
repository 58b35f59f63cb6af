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
from unswayed.util.binary_rows import concatenated_ranges, row_of_entries

LEAF = -1
"""Marks a leaf in a tree's list of nodes. Any other entry is the feature that a split tests."""

_MAX_FEATURES = 1 << 31
_MAX_PAIRS_PER_BATCH = 1 << 16


class Paths(NamedTuple):
    """The tests on the way to each leaf, from the root down. Leaf i has those from `starts[i]`."""

    starts: IndexArray
    splits: IndexArray
    features: IndexArray
    is_present: NDArray[np.bool_]


class AdjacentLeaves(NamedTuple):
    """Pairs of leaves: adding one feature takes some sample from `before[i]` to `after[i]`."""

    before: IndexArray
    after: IndexArray
    splits: IndexArray
    """For each pair, the first node of its tree that tests that feature."""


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
        nodes = np.array(list(chain.from_iterable(trees)))  # Its dtype holds any integer.
        if not np.all((nodes >= LEAF) & (nodes < n_features)):
            raise UnswayedError("a tree tests a feature that the model lacks")
        self.nodes = nodes.astype(np.intp)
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
        """Yield, in batches, the pairs of leaves whose paths disagree on exactly one feature."""
        first_tests = self._first_tests()
        for n_leaves in set(self.n_leaves[trees].tolist()):
            alike = trees[self.n_leaves[trees] == n_leaves]
            batch_size = max(1, _MAX_PAIRS_PER_BATCH // n_leaves**2)
            for start in range(0, len(alike), batch_size):
                yield self._compare_leaves(alike[start : start + batch_size], first_tests)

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
        tests = np.empty(starts[-1], np.intp)
        is_present = np.empty(starts[-1], bool)
        positions = starts[1:]
        while len(climbers):
            has_parent = depths[climbers] > 0
            children, positions = climbers[has_parent], positions[has_parent] - 1
            climbers = parents[children]
            tests[positions] = climbers
            is_present[positions] = children != climbers + 1
        return Paths(starts=starts, splits=tests, features=self.nodes[tests], is_present=is_present)

    def _first_tests(self) -> IndexArray:
        """Return, for each split, the first node of its tree that tests the same feature."""
        splits = np.flatnonzero(self.nodes != LEAF)
        keys = np.arange(len(self.roots)).repeat(self.n_leaves - 1) * _MAX_FEATURES
        keys += self.nodes[splits]
        _, firsts, positions = np.unique(keys, return_index=True, return_inverse=True)
        first_tests = np.zeros(len(self.nodes), np.intp)
        first_tests[splits] = splits[firsts[positions]]
        return first_tests

    def _compare_leaves(self, trees: IndexArray, first_tests: IndexArray) -> AdjacentLeaves:
        """Find the adjacent leaves in some trees of one size."""
        n_leaves = self.n_leaves[trees[0]]
        leaves = (self.first_leaf[trees, None] + np.arange(n_leaves)).ravel()
        starts = self.paths.starts[leaves]
        lengths = self.paths.starts[leaves + 1] - starts
        tests = concatenated_ranges(starts, lengths)

        # A feature's column is the position in the tree of its first test.
        roots = self.roots[trees].repeat(n_leaves)
        columns = first_tests[self.paths.splits[tests]] - roots.repeat(lengths)
        sides = self.paths.is_present[tests].astype(np.intp)
        needs = np.zeros((2, len(leaves), 2 * n_leaves), np.float32)
        needs[sides, np.arange(len(leaves)).repeat(lengths), columns] = 1
        needs_absent, needs_present = needs.reshape(2, len(trees), n_leaves, -1)

        # The entry (t, i, j) counts the features that must be added to get from leaf i to leaf j.
        additions = needs_absent @ needs_present.mT
        pairs = np.flatnonzero((additions == 1) & (additions == 0).mT)
        # Where only one feature is added, the sum of the added features' columns is its column.
        column_sums = (needs_absent * np.arange(2 * n_leaves, dtype=np.float32)) @ needs_present.mT
        before, after = np.divmod(pairs, n_leaves)
        return AdjacentLeaves(
            before=leaves[before],
            after=self.first_leaf[trees].repeat(n_leaves)[before] + after,
            splits=roots[before] + column_sums.take(pairs).astype(np.intp),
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
