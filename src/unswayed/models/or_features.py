"""OR-features: derived columns that are set if a sample has any of several features.

A rewrite can remove a feature, so a certified model cannot treat that feature as a sign of malware.
It can still rely on "this feature, or one that it is rewritten to", which no rewrite clears.
`threats/or_features.py` chooses such sets of features, and this module computes their columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.binary_rows import BinaryMatrix, BinaryRows, row_of_entries

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class OrFeatures:
    """A list of OR-features, whose columns follow the `n_features` ordinary ones.

    Attributes
    ----------
    members : list of lists of int
        For each OR-feature, the sorted columns of the features that set it.
    matrix : csr_matrix of shape (n_or_features, n_features)
        The same as a 0/1 matrix.
    """

    def __init__(self, members: Sequence[Sequence[int]], n_features: int) -> None:
        self.members = [sorted(set(columns)) for columns in members]
        for columns in self.members:
            if not columns or columns[0] < 0 or columns[-1] >= n_features:
                raise UnswayedError("an OR-feature refers to a feature that the model lacks")
        self._n_features = n_features

    @cached_property
    def matrix(self) -> csr_matrix:
        """The members as a 0/1 matrix of shape (n_or_features, n_features)."""
        return self._member_rows(self._n_features).tocsr()

    def append_columns(self, X: BinaryMatrix) -> BinaryRows:
        """Return sparse rows with the OR-features' columns appended."""
        n_features = X.shape[1]
        members = self._member_rows(n_features)
        by_member = members.indices.argsort()
        # Row f of `sets` has the columns that feature f sets: its own, and its OR-features'.
        features = np.arange(n_features + 1)
        starts = members.indices[by_member].searchsorted(features)
        or_columns = n_features + row_of_entries(members.indptr)[by_member]
        columns = np.insert(or_columns, starts[:-1], features[:-1]).astype(np.int32)
        sets = BinaryRows(columns, starts + features, n_features + len(self.members))
        entries = sets[X.indices]
        return BinaryRows.from_columns(entries.indices, entries.indptr[X.indptr], sets.n_columns)

    def append_dense_columns(self, rows: BoolArray) -> BoolArray:
        """Return dense rows with the OR-features' columns appended."""
        return np.hstack([rows, self.counts(rows) > 0])

    def counts(self, rows: BoolArray | FloatArray) -> FloatArray:
        """Return how many members of each OR-feature each sample has."""
        counts: FloatArray = (self.matrix @ rows.T).T
        return counts

    def attribute_to_members(self, rows: BoolArray, changes: FloatArray) -> FloatArray:
        """Estimate the effect of flipping each feature, including the OR-features that it flips.

        `changes` holds the effect on the score of flipping each column alone, in the shape
        (n_samples, n_features + n_or_features). The result has the shape of `rows`. It is only an
        estimate, because the effects of several columns need not add up.
        """
        feature_changes, or_changes = np.hsplit(changes, [rows.shape[1]])
        counts = self.counts(rows)
        # Adding a member sets an OR-feature that has none, and removing the only member clears it.
        on_add = (or_changes * (counts == 0)) @ self.matrix
        on_remove = (or_changes * (counts == 1)) @ self.matrix
        total: FloatArray = feature_changes + np.where(rows, on_remove, on_add)
        return total

    def _member_rows(self, n_features: int) -> BinaryRows:
        columns = [column for columns in self.members for column in columns]
        row_starts = np.cumsum([0, *map(len, self.members)])
        return BinaryRows(np.array(columns, np.int32), row_starts, n_features)
