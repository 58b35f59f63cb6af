"""Many rows as one sparse matrix with named columns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.rows import Row, batches

UNLABELLED = -1


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """`X` is a CSR matrix of ones, with a row for each of `ids` and a column for each of `names`.

    `y` is 1 for malicious, 0 for benign, and -1 where a row is unlabelled or unreadable.
    """

    X: csr_matrix
    y: NDArray[np.int64]
    names: list[str]
    ids: list[str]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ids), len(self.names)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Any) -> "Table":
        """Some rows, as a table. This is what scikit-learn's splitters ask for."""
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        return Table(self.X[chosen], self.y[chosen], self.names, [self.ids[i] for i in chosen])

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows, {len(self.names):,} features)"

    def features(self, row: int) -> list[str]:
        """The names that one row has."""
        start, end = self.X.indptr[row : row + 2]
        return [self.names[column] for column in self.X.indices[start:end]]


def table_of(rows: Iterable[Row], declared: Sequence[str] = ()) -> Table:
    """Columns are the `declared` names, which may grow while `rows` is read, then others sorted."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    ids, labels, lengths, columns = [], [], [0], [np.empty(0, np.int32)]
    for batch in batches(rows):
        lists = [row.features or () for row in batch]
        columns.append(np.fromiter(map(numbers.__getitem__, chain(*lists)), np.int32))
        lengths += map(len, lists)
        ids += [row.id for row in batch]
        labels += [UNLABELLED if r.label is None or r.unreadable else r.label for r in batch]
    names = list(dict.fromkeys(chain(declared, sorted(numbers))))
    position = positions(names)
    renumber = np.array([position[name] for name in numbers], np.int32)
    matrix = _ones(renumber[np.concatenate(columns)], np.cumsum(lengths), len(names))
    return Table(matrix, np.array(labels, np.int64), names, ids)


def positions(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def regroup(table: Table, group_of: Callable[[str], str], groups: Mapping[str, int]) -> csr_matrix:
    """A column for each of `groups`, set where a row has any name of it. Other names drop out."""
    target = np.array([groups.get(group_of(name), -1) for name in table.names], np.int32)
    columns = target[table.X.indices]
    kept = np.flatnonzero(columns >= 0)
    return _ones(columns[kept], np.searchsorted(kept, table.X.indptr), len(groups))


def _ones(columns: NDArray[np.int32], starts: NDArray[np.intp], width: int) -> csr_matrix:
    matrix = csr_matrix(
        (np.ones(len(columns), np.float32), columns, starts), shape=(len(starts) - 1, width)
    )
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix
