"""The `Table`, which holds many samples as one sparse matrix with named columns.

Training and audits work on tables. The functions here convert between a table and `Row` objects,
and derive the matrices that models are given.
"""

from __future__ import annotations

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from math import isnan
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from unswayed.data.provenance import Header, Provenance
from unswayed.data.row_batch import RowBatch, row_batches
from unswayed.data.rows import Row
from unswayed.data.value_cells import ValueCells
from unswayed.threats.domains import plain_number
from unswayed.util.arrays import binary_csr, index_map
from unswayed.util.binary_rows import BinaryRows

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_RENUMBERED_AT_ONCE = 1 << 16

UNLABELLED = -1
"""The label of a sample that is not known to be benign or malicious."""

LabelledMatrix = tuple["csr_matrix", NDArray[np.int64]]
"""A 0/1 matrix of shape (n_samples, n_features), and a label for each of its rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Samples as a sparse matrix, with their labels, their ids and the features' names.

    `read_table` returns one. Give the table itself, not its `X`, to a `Detector`, a `Normalizer`
    or `audit`, so that features are matched by name. Indexing a table selects samples.

    Parameters
    ----------
    X : scipy.sparse.csr_matrix of shape (n_samples, n_features)
        Each sample's values: 1 for a feature that is present, any other number as it is, NaN for
        a missing value, and for a category its code. Zeros are not stored.
    y : ndarray of shape (n_samples,)
        1 for malicious, 0 for benign, and -1 for a sample that is unlabelled or unreadable.
    names : list of str
        The name of each column.
    ids : list of str
        The id of each sample.
    details : list, optional
        For each sample that has a digest, a time or an extractor, or that is unreadable, its row
        without the features. The other samples have None.
    provenance : Provenance, optional
        The headers that the reader saw, and the values that it converted. A table that is made
        by hand has none.
    categories : dict, optional
        The categories of each column that has any, by its name. The code of a category is its
        position in that sequence, counted from 1.

    Attributes
    ----------
    shape : tuple of int
        The number of samples and the number of features.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.sparse import csr_matrix
    >>> table = Table(
    ...     X=csr_matrix([[1, 1], [0, 1], [0, 0]]),
    ...     y=np.array([1, 0, 0]),
    ...     names=["SEND_SMS", "INTERNET"],
    ...     ids=["a.apk", "b.apk", "c.apk"],
    ... )
    >>> table.features(0)
    ['SEND_SMS', 'INTERNET']
    >>> table[table.y == 0]
    Table(2 rows, 2 features)
    """

    X: csr_matrix
    y: NDArray[np.int64]
    names: list[str]
    ids: list[str]
    details: list[Row | None] | None = None
    provenance: Provenance | None = None
    categories: Mapping[str, Sequence[Any]] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The number of samples and the number of features."""
        return len(self.ids), len(self.names)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Any) -> Table:
        """Select samples. This is what lets scikit-learn's splitters divide a table.

        Parameters
        ----------
        rows : int, slice, array of int or array of bool
            The samples to select, as they would index a NumPy array.

        Returns
        -------
        Table
            Those samples, with all columns.
        """
        indices = np.atleast_1d(np.arange(len(self))[rows])
        return Table(
            X=self.X[indices],
            y=self.y[indices],
            names=self.names,
            ids=[self.ids[i] for i in indices],
            details=self.details and [self.details[i] for i in indices],
            provenance=self.provenance,
            categories=self.categories,
        )

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows, {len(self.names):,} features)"

    def features(self, row: int) -> list[str]:
        """Return the names of the features that are present in one sample.

        Parameters
        ----------
        row : int
            The sample's position in the table, from 0.

        Returns
        -------
        list of str
            The names of the columns in which that row has a 1.
        """
        start, end = self.X.indptr[row : row + 2]
        columns = self.X.indices[start:end][self.X.data[start:end] == 1]
        names = [self.names[column] for column in columns]
        return [name for name in names if name not in self.categories] if self.categories else names

    def values(self, row: int) -> dict[str, Any]:
        """Return the features of one sample whose value is neither 0 nor 1.

        Parameters
        ----------
        row : int
            The sample's position in the table, from 0.

        Returns
        -------
        dict
            For each such name, a number, a category, or None if the value is missing.
        """
        start, end = self.X.indptr[row : row + 2]
        categories = self.categories or {}
        values: dict[str, Any] = {}
        for column, cell in zip(self.X.indices[start:end], self.X.data[start:end], strict=True):
            name = self.names[column]
            if isnan(cell):
                values[name] = None
            elif name in categories:
                values[name] = categories[name][int(cell) - 1]
            elif cell != 1:
                values[name] = plain_number(cell)
        return values


def has_values(table: Table) -> bool:
    """Return whether a table holds anything but 0 and 1."""
    return bool(table.categories) or bool(np.any(table.X.data != 1))


def binary_part(table: Table, left_out: Container[str] = ()) -> Table:
    """Return the table with nothing but its ones, and none in categories or `left_out` columns."""
    if not (left_out or has_values(table)):
        return table
    is_kept = [
        name not in left_out and name not in (table.categories or ()) for name in table.names
    ]
    is_one = np.array(is_kept, bool)[table.X.indices] & (table.X.data == 1)
    X = binary_csr(np.where(is_one, table.X.indices, -1), table.X.indptr, len(table.names))
    return Table(X, table.y, table.names, table.ids, table.details, table.provenance)


def table_headers(table: Table) -> tuple[Header, ...]:
    """Return the feature columns of each file or DataFrame that the samples came from."""
    if table.provenance:
        return table.provenance.headers
    return (Header(source="X", columns=tuple(table.names)),)


def table_rows(table: Table) -> Iterator[Row]:
    """Yield a `Row` for each sample of a table. This undoes `table_from_rows`."""
    with_values = has_values(table)
    for index, (sample_id, label) in enumerate(zip(table.ids, table.y.tolist(), strict=True)):
        details = table.details[index] if table.details else None
        row = details or Row(sample_id)
        yield replace(
            row,
            label=None if label == UNLABELLED else label,
            features=None if row.unreadable else table.features(index),
            values=(table.values(index) or None) if with_values else None,
        )


def table_from_rows(rows: Iterable[Row], declared: Iterable[str] = ()) -> Table:
    """Collect rows into a table, as `table_from_batches` does."""
    return table_from_batches(row_batches(rows), declared)


def table_from_batches(batches: Iterable[RowBatch], declared: Iterable[str] = ()) -> Table:
    """Collect batches of rows into a table, in little more memory than the table takes.

    The first columns are the `declared` names, and all other names follow in sorted order.
    `declared` is not iterated until `batches` is exhausted, so a reader can add to it as it goes.
    """
    # Each name gets a provisional number when it is first seen, so that one pass is enough.
    provisional: dict[str, int] = defaultdict(count().__next__)
    all_columns = array("i")
    row_starts = [np.zeros(1, np.intp)]
    ids: list[str] = []
    labels = []
    details: list[Row | None] = []
    cells = ValueCells()
    for batch in batches:
        numbers = np.fromiter(map(provisional.__getitem__, batch.names), np.int32)
        row_starts.append(len(all_columns) + batch.starts[1:])
        all_columns.frombytes(numbers.take(batch.codes).tobytes())
        for row in batch.rows:
            if values := row.values:
                cells.add_row(len(ids), map(provisional.__getitem__, values), values.values())
            ids.append(row.id)
            details.append(replace(row, features=None, values=None) if _has_details(row) else None)
            labels.append(UNLABELLED if row.label is None or row.unreadable else row.label)

    names = list(dict.fromkeys(chain(declared, sorted(provisional))))
    final_columns = np.fromiter(map(index_map(names).__getitem__, provisional), np.int32)
    columns = np.asarray(all_columns)
    for start in range(0, len(columns), _RENUMBERED_AT_ONCE):
        part = columns[start : start + _RENUMBERED_AT_ONCE]
        part[:] = final_columns.take(part)
    bits = BinaryRows.from_columns(columns, np.concatenate(row_starts), len(names))
    X, categories = cells.merge_into(bits.tocsr(), final_columns)
    return Table(
        X=X,
        y=np.array(labels, np.int64),
        names=names,
        ids=ids,
        details=details if any(details) else None,
        provenance=Provenance(),
        categories={names[column]: found for column, found in categories.items()} or None,
    )


def _has_details(row: Row) -> bool:
    has_caveat = row.unreadable or row.unreadable_unless_flagged
    return bool(row.sha256 or row.extractor or has_caveat or row.time is not None)


def table_from_names(samples: Iterable[Iterable[str]]) -> Table:
    """Create a table of perturbed samples from their feature names. All are labelled malicious."""
    return table_from_rows(Row(id="", label=1, features=list(names)) for names in samples)


def merge_columns(
    table: Table,
    group_of: Callable[[str], str],
    groups: Mapping[str, int],
    n_columns: int | None = None,
) -> csr_matrix:
    """Return a 0/1 matrix with a column for each group of feature names.

    `group_of` gives a name's group, and `groups` gives a group's column. A sample has a 1 there if
    any name of the group has a value above 0. Names whose group is not in `groups` are dropped.
    `n_columns` is the number of groups by default.
    """
    new_columns = np.array([groups.get(group_of(name), -1) for name in table.names], np.int32)
    width = len(groups) if n_columns is None else n_columns
    columns = new_columns[table.X.indices]
    columns[~(table.X.data > 0)] = -1
    return BinaryRows.from_columns(columns, table.X.indptr, width).tocsr()


def fingerprint(task: bytes, *datasets: LabelledMatrix) -> bytes:
    """Return a digest of a task and its data, so that a checkpoint is resumed only for the same."""
    digest = hashlib.sha256(task)
    for X, y in datasets:
        for values in X.indptr, X.indices, y:
            digest.update(values.astype("<i8").tobytes())
    return digest.digest()
