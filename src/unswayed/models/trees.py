"""Tree ensembles over features that are present or absent.

What is checked, saved and scored is this one form, so a proof about it is a proof about the
verdicts. Leaves lie on a grid on which every sum is exact: a score does not depend on the order
of its terms, and no rounding can take it under a floor.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.errors import UnswayedError
from unswayed.models.routing import LEAF, Router
from unswayed.models.rows import Bits, Floats, sparse

_GRID = 2.0**-30
_LARGEST_SUM = 2.0**20
_CELLS_AT_ONCE = 1 << 22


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


class Trees:
    """The score of a row is the sum of the leaves that it reaches, one a tree."""

    def __init__(self, trees: Sequence[Tree], width: int) -> None:
        self.trees = list(trees) or [Tree([LEAF], [0.0])]
        self.width = width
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
        self.values: Floats = np.round(leaves / _GRID) * _GRID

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
        step = max(1, _CELLS_AT_ONCE // max(len(self.values), self.width))
        return (slice(start, start + step) for start in range(0, height, step))

    def score(self, X: csr_matrix) -> Floats:
        scores: Floats = np.empty(X.shape[0])
        for rows, leaves in self._router.leaves(X):
            scores[rows] = self.values.take(leaves + self.first_leaf[:, None]).sum(axis=0)
        return scores

    def estimate(self, rows: Bits) -> Floats:
        return self.score(sparse(rows))

    def flips(self, rows: Bits) -> tuple[Floats, Floats]:
        """Each row's score, and the exact change in it if any one feature were flipped."""
        scores, changes = np.empty(len(rows)), np.empty(rows.shape)
        for some in self.chunks(len(rows)):
            scores[some], changes[some] = self._flips(rows[some])
        return scores, changes

    @cached_property
    def needs(self) -> tuple[csr_matrix, csr_matrix]:
        """For each leaf, the features that it needs set, and those that it needs clear."""
        return (self.conditions > 0).astype(np.float32), (self.conditions < 0).astype(np.float32)

    def _flips(self, rows: Bits) -> tuple[Floats, Floats]:
        """A flip moves a row to the leaves that it misses by that one condition alone."""
        tally, missed_when_empty = self._tally
        missed = tally @ np.ascontiguousarray(rows.T, np.int64) + missed_when_empty
        leaf, row = np.nonzero(missed < 2 * self.width + 1)
        code = missed[leaf, row]
        reached, tree, value = code == 0, self.tree_of_leaf[leaf], self.values[leaf]
        current = np.empty((len(self.trees), len(rows)))
        current[tree[reached], row[reached]] = value[reached]
        near = ~reached
        changes = np.bincount(
            row[near] * self.width + code[near] - self.width - 1,
            (value - current[tree, row])[near],
            minlength=rows.size,
        )
        return current.sum(axis=0), changes.reshape(rows.shape).astype(np.float64, copy=False)

    @cached_property
    def _tally(self) -> tuple[csr_matrix, NDArray[np.int64]]:
        """Missing the condition on feature f counts width + 1 + f, so a lone miss names itself."""
        tally = self.conditions.copy()
        tally.data *= -(self.width + 1 + tally.indices.astype(np.int64))
        return tally, np.asarray(-tally.minimum(0).sum(axis=1))

    @cached_property
    def _router(self) -> Router:
        return Router([tree.nodes for tree in self.trees])
