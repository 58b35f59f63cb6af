"""Tree ensembles over features that are present or absent.

What is checked, saved and scored is this one form, so a proof about it is a proof about the
verdicts. Leaves lie on a grid on which every sum is exact: a score does not depend on the order
of its terms, and no rounding can take it under a floor.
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

_GRID = 2.0**-30
_LARGEST_SUM = 2.0**20
_CELLS_AT_ONCE = 1 << 22
MAX_LEAVES_COMPARED = 1024


class Tree(Struct, frozen=True, forbid_unknown_fields=True):
    """`nodes` in preorder, the absent branch first: the feature asked about, or LEAF."""

    nodes: list[int]
    leaves: list[float]

    def paths(self) -> Iterator[dict[int, bool]]:
        """For each leaf, what it asks of each feature on the way."""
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

    def neighbours(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """Each pair of leaves whose paths disagree on one feature alone, and that feature.

        Setting it leads from the first leaf to the second.
        """
        asked = sorted(set(self.nodes) - {LEAF})
        column = {feature: place for place, feature in enumerate(asked)}
        absent, present = sides = np.zeros((2, len(self.leaves), len(asked)))
        for leaf, path in enumerate(self.paths()):
            for feature, is_set in path.items():
                sides[int(is_set), leaf, column[feature]] = 1
        rises = absent @ present.T
        before, after = np.nonzero((rises == 1) & (rises.T == 0))
        return before, after, ((absent * asked) @ present.T)[before, after].astype(np.intp)


class TreeEnsemble:
    """The score of a row is the sum of the leaves that it reaches, one a tree."""

    def __init__(self, trees: Sequence[Tree], width: int) -> None:
        self.trees = list(trees) or [Tree([LEAF], [0.0])]
        self.n_features = width
        for tree in self.trees:
            if not tree.nodes.count(LEAF) == len(tree.leaves) > 0:
                raise UnswayedError("a tree is malformed")
            if not all(LEAF <= feature < width for feature in tree.nodes):
                raise UnswayedError("a tree asks about a feature that the model lacks")
        if not sum(np.abs(tree.leaves).max() for tree in self.trees) < _LARGEST_SUM:
            raise UnswayedError("the leaves are too large to add up exactly")

        sizes = [len(tree.leaves) for tree in self.trees]
        self.first_leaf = np.cumsum([0, *sizes[:-1]])
        self.tree_of_leaf = np.repeat(np.arange(len(sizes)), sizes)
        leaves = np.concatenate([tree.leaves for tree in self.trees])
        self.values: FloatArray = np.round(leaves / _GRID) * _GRID

        # A row for each leaf: +1 where it needs a feature present, -1 where absent.
        paths = [path for tree in self.trees for path in tree.paths()]
        self.conditions = csr_matrix(
            (
                np.array([1 if on else -1 for path in paths for on in path.values()], np.int64),
                np.array([feature for path in paths for feature in path], np.int32),
                np.cumsum([0, *map(len, paths)]),
            ),
            shape=(len(paths), width),
        )

    def chunks(self, height: int) -> Iterator[slice]:
        """Slices of rows small enough to hold a number for each leaf or feature."""
        step = max(1, _CELLS_AT_ONCE // max(len(self.values), self.n_features))
        return (slice(start, start + step) for start in range(0, height, step))

    def score(self, X: csr_matrix) -> FloatArray:
        weights, offset = self._stumps_as_weights
        scores: FloatArray = X @ weights + offset
        if len(first_leaf := self.first_leaf[~self._is_stump, None]):
            for rows, leaves in self._router.leaves(X):
                scores[rows] += self.values.take(leaves + first_leaf).sum(axis=0)
        return scores

    def estimate(self, rows: BoolArray) -> FloatArray:
        return self.score(to_sparse(rows))

    def flips(self, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Each row's score, and the exact change in it if any one feature were flipped."""
        scores, changes = np.empty(len(rows)), np.empty(rows.shape)
        for some in self.chunks(len(rows)):
            scores[some], changes[some] = self._flips(rows[some])
        return scores, changes

    @cached_property
    def max_decrease(self) -> tuple[FloatArray, FloatArray]:
        """For each feature, the most that setting it, and that clearing it, can lower the score.

        Exact for one tree. Comparing whole subtrees would find drops in trees that have none.
        """
        weights, _ = self._stumps_as_weights
        on_rise, on_fall = np.maximum(-weights, 0), np.maximum(weights, 0)
        for number in np.flatnonzero(~self._is_stump):
            tree, start = self.trees[number], self.first_leaf[number]
            values = self.values[start : start + len(tree.leaves)]
            if len(values) > MAX_LEAVES_COMPARED:
                asked = np.array(list(set(tree.nodes) - {LEAF}))
                rise = fall = np.full(len(asked), np.ptp(values))
            else:
                before, after, features = tree.neighbours()
                asked, flipped = np.unique(features, return_inverse=True)
                rise, fall = np.zeros((2, len(asked)))
                np.maximum.at(rise, flipped, values[before] - values[after])
                np.maximum.at(fall, flipped, values[after] - values[before])
            on_rise[asked] += rise
            on_fall[asked] += fall
        return on_rise, on_fall

    @cached_property
    def needs(self) -> tuple[csr_matrix, csr_matrix]:
        """For each leaf, the features that it needs set, and those that it needs clear."""
        return (self.conditions > 0).astype(np.float32), (self.conditions < 0).astype(np.float32)

    def _flips(self, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """A flip moves a row to the leaves that it misses by that one condition alone."""
        tally, missed_when_empty = self._tally
        missed = tally @ np.ascontiguousarray(rows.T, np.int64) + missed_when_empty
        leaf, row = np.nonzero(missed < 2 * self.n_features + 1)
        code = missed[leaf, row]
        reached, tree, value = code == 0, self.tree_of_leaf[leaf], self.values[leaf]
        current = np.empty((len(self.trees), len(rows)))
        current[tree[reached], row[reached]] = value[reached]
        near = ~reached
        changes = np.bincount(
            row[near] * self.n_features + code[near] - self.n_features - 1,
            (value - current[tree, row])[near],
            minlength=rows.size,
        )
        return current.sum(axis=0), changes.reshape(rows.shape).astype(np.float64, copy=False)

    @cached_property
    def _tally(self) -> tuple[csr_matrix, NDArray[np.int64]]:
        """Missing the condition on feature f counts width + 1 + f, so a lone miss names itself."""
        tally = self.conditions.copy()
        tally.data *= -(self.n_features + 1 + tally.indices.astype(np.int64))
        return tally, np.asarray(-tally.minimum(0).sum(axis=1))

    @cached_property
    def _router(self) -> BitsetTraversal:
        return BitsetTraversal([tree.nodes for tree in compress(self.trees, ~self._is_stump)])

    @cached_property
    def _is_stump(self) -> BoolArray:
        return np.array([len(tree.leaves) == 2 for tree in self.trees])

    @cached_property
    def _stumps_as_weights(self) -> tuple[FloatArray, float]:
        """A linear model is a stump for each feature, and thousands are too many to route."""
        features = np.array([tree.nodes[0] for tree in self.trees])[self._is_stump]
        absent, present = (self.values[self.first_leaf[self._is_stump] + side] for side in (0, 1))
        weights = np.bincount(features, present - absent, self.n_features)
        return weights.astype(np.float64, copy=False), float(absent.sum())
