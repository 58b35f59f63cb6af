"""OR-features: derived columns that are set if a sample has any of several features.

A rewrite can remove a feature, so a certified model cannot treat that feature as a sign of malware.
It can still rely on "this feature, or one that it is rewritten to", which no rewrite clears.
`threats/or_features.py` chooses such sets of features, and this module computes their columns.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_matrix, hstack

from unswayed.errors import UnswayedError
from unswayed.util.arrays import BoolArray, FloatArray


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
        all_columns = [column for columns in self.members for column in columns]
        row_starts = np.cumsum([0, *map(len, self.members)])
        self.matrix = csr_matrix(
            (np.ones(len(all_columns), np.float32), all_columns, row_starts),
            shape=(len(members), n_features),
        )

    def append_columns(self, X: csr_matrix) -> csr_matrix:
        """Return a sparse matrix with the OR-features' columns appended."""
        return hstack([X, (X @ self.matrix.T > 0).astype(np.float32)], format="csr")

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
