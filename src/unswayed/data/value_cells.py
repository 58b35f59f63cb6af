"""Collecting the numbers, categories and missing values of rows into the cells of a matrix."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from math import isnan, nan
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from unswayed.threats.domains import Value, plain_number

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class ValueCells:
    """The `values` of the rows that were added so far, in arrays that take little memory."""

    def __init__(self) -> None:
        self._rows = array("i")
        self._columns = array("i")
        self._numbers = array("d")
        self._categories: dict[int, str] = {}
        """The category of each cell that holds one, by the cell's position in the arrays."""

    def add_row(self, row: int, columns: Iterable[int], values: Iterable[Value]) -> None:
        """Record the values of one row."""
        for column, value in zip(columns, values, strict=True):
            if isinstance(value, str):
                self._categories[len(self._numbers)] = value
            self._rows.append(row)
            self._columns.append(column)
            self._numbers.append(nan if value is None or isinstance(value, str) else value)

    def merge_into(
        self, bits: csr_matrix, final_columns: NDArray[np.int32]
    ) -> tuple[csr_matrix, dict[int, list[Value]]]:
        """Return the matrix `bits` with the values in it, and the categories of each column.

        `final_columns` renumbers the recorded columns. In a column that holds a category, every
        number but 0 becomes a category too.
        """
        from scipy.sparse import csr_matrix

        if not self._numbers:
            return bits, {}
        ones = bits.tocoo()
        rows = np.concatenate([self._rows, ones.row])
        columns = np.concatenate([final_columns[self._columns], ones.col])
        numbers = np.concatenate([self._numbers, ones.data])
        codes: dict[int, dict[Value, int]] = {int(columns[cell]): {} for cell in self._categories}
        for cell in np.flatnonzero(np.isin(columns, list(codes))).tolist():
            number = numbers[cell]
            if cell in self._categories or (number and not isnan(number)):
                value = self._categories[cell] if cell in self._categories else plain_number(number)
                known = codes[columns[cell]]
                numbers[cell] = known.setdefault(value, len(known) + 1)
        # If a row has a name in both places, its value comes first and is the one that is kept.
        _, first = np.unique(rows.astype(np.int64) * bits.shape[1] + columns, return_index=True)
        X = csr_matrix((numbers[first], (rows[first], columns[first])), shape=bits.shape)
        X.eliminate_zeros()
        return X, {column: list(known) for column, known in codes.items()}
