"""Rows of 0 and 1: sparse for storing and scoring, dense for a search."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

Bits = NDArray[np.bool_]
Floats = NDArray[np.float64]


def dense(X: csr_matrix) -> Bits:
    rows: Bits = X.astype(bool).toarray()
    return rows


def flip_signs(rows: Bits) -> NDArray[np.int8]:
    """What a flip adds to each cell: 1 where it is clear, and -1 where it is set."""
    signs: NDArray[np.int8] = 1 - 2 * rows.view(np.int8)
    return signs


def sparse(rows: Bits) -> csr_matrix:
    row, column = np.divmod(np.flatnonzero(rows), max(rows.shape[1], 1))
    starts = np.searchsorted(row, np.arange(len(rows) + 1))
    return csr_matrix((np.ones(len(row), np.float32), column, starts), shape=rows.shape)
