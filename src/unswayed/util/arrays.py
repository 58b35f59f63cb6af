"""Rows of 0 and 1: sparse for storing and scoring, dense for a search."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.float64]


def to_dense(X: csr_matrix) -> BoolArray:
    rows: BoolArray = X.astype(bool).toarray()
    return rows


def flip_signs(rows: BoolArray) -> NDArray[np.int8]:
    """What a flip adds to each cell: 1 where it is clear, and -1 where it is set."""
    signs: NDArray[np.int8] = 1 - 2 * rows.view(np.int8)
    return signs


def to_sparse(rows: BoolArray) -> csr_matrix:
    row, column = np.divmod(np.flatnonzero(rows), max(rows.shape[1], 1))
    starts = np.searchsorted(row, np.arange(len(rows) + 1))
    return csr_matrix((np.ones(len(row), np.float32), column, starts), shape=rows.shape)


IndexArray = NDArray[np.intp]


def top_k_mask(wanted: BoolArray, worth: FloatArray, count: float | IndexArray) -> BoolArray:
    """In each line, the `count` worthiest cells of those wanted."""
    over = np.flatnonzero(wanted.sum(axis=1) > count)
    if not len(over):
        return wanted
    counts = np.broadcast_to(count, len(wanted))[over].astype(np.intp)
    rank = np.where(wanted[over], -worth[over], np.inf)
    best = rank.argpartition(counts.max(), axis=1)[:, : counts.max()]
    best = np.take_along_axis(best, np.take_along_axis(rank, best, 1).argsort(axis=1), 1)
    line, place = np.nonzero(np.arange(counts.max()) < counts[:, None])
    kept = wanted.copy()
    kept[over] = False
    kept[over[line], best[line, place]] = True
    return kept


def index_map(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def binary_csr(columns: NDArray[np.int32], starts: Sequence[int], width: int) -> csr_matrix:
    """Negative columns drop out, and a repeated one counts once."""
    # Cells are bytes until the end: a corpus has a hundred million of them.
    matrix = csr_matrix(
        (columns >= 0, np.maximum(columns, 0), np.array(starts)), shape=(len(starts) - 1, width)
    )
    matrix.eliminate_zeros()
    matrix.sum_duplicates()
    matrix.data = np.ones(matrix.nnz, np.float32)
    return matrix
