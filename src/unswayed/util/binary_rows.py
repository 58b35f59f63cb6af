"""A sparse 0/1 matrix that needs only NumPy.

Importing SciPy takes longer than opening a model and scoring a program, so `scan` encodes its
samples as `BinaryRows`. That class has the few members of a CSR matrix that trees are scored with,
and so the same code scores both kinds of matrix.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

BinaryMatrix: TypeAlias = "BinaryRows | csr_matrix"
"""Either kind of sparse 0/1 matrix. It stores no zeros, and no entry twice."""

# Rows are sorted in blocks of about this many entries, which fit in the CPU's cache.
_BLOCK_ENTRIES = 1 << 16


@dataclass(frozen=True, eq=False)
class BinaryRows:
    """Rows of 0/1 features. Row i has a 1 in the columns `indices[indptr[i]:indptr[i + 1]]`."""

    indices: NDArray[np.int32]
    indptr: NDArray[np.intp]
    n_columns: int

    @classmethod
    def from_columns(
        cls, columns: NDArray[np.int32], starts: NDArray[np.integer], n_columns: int
    ) -> BinaryRows:
        """Sort each row's columns, and drop those that are negative or repeated.

        Row i has `columns[starts[i]:starts[i + 1]]`. The result overwrites `columns` and is a view
        of it, because a corpus has a hundred million entries.
        """
        n_rows = len(starts) - 1
        indptr = np.zeros(n_rows + 1, np.intp)
        # An entry is sorted as one 32-bit key, with its row in the block above its column.
        column_bits = n_columns.bit_length()
        max_block_rows = max(1, (1 << (31 - column_bits)) - 1)
        first = 0
        while first < n_rows:
            end = int(starts.searchsorted(int(starts[first]) + _BLOCK_ENTRIES))
            end = min(end, first + max_block_rows, n_rows)
            row_keys = np.arange(end - first, dtype=np.int32) << column_bits
            keys = row_keys.repeat(np.diff(starts[first : end + 1]))
            keys |= columns[starts[first] : starts[end]]  # A negative column gives a negative key.
            keys.sort()
            keys = keys[keys.searchsorted(np.int32(0)) :]
            is_first = np.ones(len(keys), bool)
            np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
            keys = keys[is_first]
            indptr[first:end] = indptr[first] + keys.searchsorted(row_keys)
            indptr[end] = indptr[first] + len(keys)
            columns[indptr[first] : indptr[end]] = keys & ((1 << column_bits) - 1)
            first = end
        return cls(indices=columns[: indptr[-1]], indptr=indptr, n_columns=n_columns)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of columns."""
        return len(self.indptr) - 1, self.n_columns

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> BinaryRows:
        """Select rows by a mask or by their positions."""
        starts, sizes = self.indptr[:-1][rows], np.diff(self.indptr)[rows]
        indptr = np.concatenate([[0], sizes.cumsum()])
        return BinaryRows(self.indices[concatenated_ranges(starts, sizes)], indptr, self.n_columns)

    def __matmul__(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the sum of each row's weights, given one weight for each column."""
        sums = np.zeros(self.shape[0])
        has_entries = self.indptr[:-1] < self.indptr[1:]
        starts = self.indptr[:-1][has_entries]
        sums[has_entries] = np.add.reduceat(weights.take(self.indices), starts)
        return sums

    def tocsr(self) -> csr_matrix:
        """Convert the rows to a CSR matrix of float32 ones. This imports SciPy."""
        from scipy.sparse import csr_matrix

        ones = np.ones(len(self.indices), np.float32)
        return csr_matrix((ones, self.indices, self.indptr), shape=self.shape)


def renumber_columns(X: BinaryMatrix, new_columns: NDArray[np.int32], n_columns: int) -> BinaryRows:
    """Move each column j to `new_columns[j]`, or drop it if that is negative or absent."""
    columns = np.append(new_columns, np.int32(-1)).take(X.indices, mode="clip")
    kept = np.flatnonzero(columns >= 0)
    return BinaryRows.from_columns(columns[kept], kept.searchsorted(X.indptr), n_columns)


def concatenated_ranges(starts: NDArray[np.intp], sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the numbers of several ranges, one range after another."""
    shifts: NDArray[np.intp] = (starts - (sizes.cumsum() - sizes)).repeat(sizes)
    return np.arange(len(shifts)) + shifts


def row_of_entries(indptr: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the row of each stored entry, given where each row starts and the last one ends."""
    return np.arange(len(indptr) - 1).repeat(np.diff(indptr))
