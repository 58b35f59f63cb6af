"""Which leaf each row reaches. Rows go down all trees as bit sets, a whole level at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

LEAF = -1
_ROWS_AT_ONCE = 256


class BitsetTraversal:
    """Each node has a slot for the set of rows that reach it: the roots, then level by level.

    Within a level the absent branches come first, so that both halves are written in one piece.
    """

    def __init__(self, trees: Sequence[Sequence[int]]) -> None:
        """Each tree is its nodes in preorder, the absent branch first: a feature, or LEAF."""
        features = np.concatenate(trees)
        sizes = list(map(len, trees))
        level = roots = np.cumsum([0, *sizes[:-1]])
        present, waiting = np.zeros(len(features), np.intp), []
        for node, feature in enumerate(features.tolist()):
            if feature != LEAF:
                waiting.append(node)
            elif waiting:
                present[waiting.pop()] = node + 1

        slot = np.empty(len(features), np.intp)
        self._levels = []
        self._roots, self._slots = len(trees), 0
        while len(level):
            slot[level] = self._slots + np.arange(len(level))
            self._slots += len(level)
            splits = level[features[level] != LEAF]
            self._levels.append((slot[splits], features[splits], self._slots))
            level = np.concatenate([splits + 1, present[splits]])

        # For each binary digit of a leaf's number, the leaves that have it, tree by tree.
        # An empty slot heads each tree's run, so that no run is missing.
        leaves = np.flatnonzero(features == LEAF)
        tree = np.searchsorted(roots, leaves, "right") - 1
        number = np.arange(len(leaves)) - np.searchsorted(leaves, roots)[tree]
        self._digits, self._dtype = [], np.min_scalar_type(number.max())
        for digit in range(int(number.max()).bit_length()):
            having = (number == 0) | (number >> digit & 1 == 1)
            slots = np.where(number == 0, self._slots, slot[leaves])[having]
            self._digits.append((slots, np.flatnonzero(number[having] == 0)))

    def leaves(self, X: csr_matrix) -> Iterator[tuple[slice, NDArray[np.integer]]]:
        """For slices of the rows, their leaf's number in each tree, a tree a line."""
        reach = np.zeros((self._slots + 1, _ROWS_AT_ONCE // 64), np.uint64)
        reach[: self._roots] = ~np.uint64(0)
        for start in range(0, X.shape[0], _ROWS_AT_ONCE):
            ends = X.indptr[start : start + _ROWS_AT_ONCE + 1]
            height = len(ends) - 1
            bits = np.zeros((X.shape[1], _ROWS_AT_ONCE), bool)
            cells = X.indices[ends[0] : ends[-1]].astype(np.intp) * _ROWS_AT_ONCE
            bits.ravel()[cells + np.repeat(np.arange(height), np.diff(ends))] = True
            self._descend(reach, np.packbits(bits, axis=1).view(np.uint64))

            leaf = np.zeros((self._roots, height), self._dtype)
            for slots, runs in reversed(self._digits):
                digit = np.bitwise_or.reduceat(reach.take(slots, axis=0), runs)
                leaf += leaf
                leaf += np.unpackbits(digit.view(np.uint8), axis=1, count=height)
            yield slice(start, start + height), leaf

    def _descend(self, reach: NDArray[np.uint64], columns: NDArray[np.uint64]) -> None:
        for splits, features, first in self._levels:
            middle, arriving = first + len(splits), reach.take(splits, axis=0)
            present = reach[middle : middle + len(splits)]
            np.bitwise_and(arriving, columns.take(features, axis=0), out=present)
            np.bitwise_xor(arriving, present, out=reach[first:middle])
