"""Columns that are set where any of some features is. They follow the features' own columns."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_matrix, hstack

from unswayed.errors import UnswayedError
from unswayed.util.arrays import BoolArray, FloatArray


class OrFeatures:
    def __init__(self, members: Sequence[Sequence[int]], width: int) -> None:
        self.members = [sorted(set(union)) for union in members]
        if not all(union and union[0] >= 0 and union[-1] < width for union in self.members):
            raise UnswayedError("a union asks about a feature that the model lacks")
        features = [feature for union in self.members for feature in union]
        starts = np.cumsum([0, *map(len, self.members)])
        self.matrix = csr_matrix(
            (np.ones(len(features), np.float32), features, starts), (len(members), width)
        )
        """A row for each union."""

    def widen(self, X: csr_matrix) -> csr_matrix:
        return hstack([X, (X @ self.matrix.T > 0).astype(np.float32)], format="csr")

    def counts(self, rows: BoolArray | FloatArray) -> FloatArray:
        counts: FloatArray = (self.matrix @ rows.T).T
        return counts

    def widen_dense(self, rows: BoolArray) -> BoolArray:
        return np.hstack([rows, self.counts(rows) > 0])

    def narrow(self, rows: BoolArray, changes: FloatArray) -> FloatArray:
        """From the effect of flipping each wide column, an estimate of that of each feature."""
        own, shared = np.hsplit(changes, [rows.shape[1]])
        counts = self.counts(rows)
        rising, falling = ((shared * (counts == count)) @ self.matrix for count in (0, 1))
        total: FloatArray = own + np.where(rows, falling, rising)
        return total
