"""Many rows as one sparse matrix with named columns."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.provenance import Header, Provenance
from unswayed.data.rows import Row
from unswayed.util.arrays import binary_csr, index_map

UNLABELLED = -1
Rows = tuple[csr_matrix, NDArray[np.int64]]


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """`X` is a CSR matrix of ones, with a row for each of `ids` and a column for each of `names`.

    `y` is 1 for malicious, 0 for benign, and -1 where a row is unlabelled or unreadable.
    """

    X: csr_matrix
    y: NDArray[np.int64]
    names: list[str]
    ids: list[str]
    details: list[Row | None] | None = None
    """For each row with a digest, a time or a fault, the row without its features."""
    provenance: Provenance | None = None
    """What the reader saw and changed. A table that is made by hand has none."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ids), len(self.names)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Any) -> "Table":
        """Some rows, as a table. This is what scikit-learn's splitters ask for."""
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        ids, details = [self.ids[i] for i in chosen], self.details
        details = details and [details[i] for i in chosen]
        return Table(self.X[chosen], self.y[chosen], self.names, ids, details, self.provenance)

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows, {len(self.names):,} features)"

    def features(self, row: int) -> list[str]:
        """The names that one row has."""
        start, end = self.X.indptr[row : row + 2]
        return [self.names[column] for column in self.X.indices[start:end]]


def headers_of(table: Table) -> tuple[Header, ...]:
    """Return the feature columns of each file or DataFrame that the rows came from."""
    return table.provenance.headers if table.provenance else (Header("X", tuple(table.names)),)


def rows_of(table: Table) -> Iterator[Row]:
    for number, (id_, label) in enumerate(zip(table.ids, table.y.tolist(), strict=True)):
        row = (table.details[number] if table.details else None) or Row(id_)
        features = None if row.unreadable else table.features(number)
        yield replace(row, label=None if label == UNLABELLED else label, features=features)


def table_of(rows: Iterable[Row], declared: Iterable[str] = ()) -> Table:
    """Columns are the `declared` names, which may grow while `rows` is read, then others sorted."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    ids, labels, starts, columns = [], [], [0], array("i")
    details: list[Row | None] = []
    for row in rows:
        columns.fromlist(list(map(numbers.__getitem__, row.features or ())))
        starts.append(len(columns))
        ids.append(row.id)
        has_details = row.sha256 or row.unreadable or row.time is not None
        details.append(replace(row, features=None) if has_details else None)
        labels.append(UNLABELLED if row.label is None or row.unreadable else row.label)
    names = list(dict.fromkeys(chain(declared, sorted(numbers))))
    position = index_map(names)
    renumber = np.array([position[name] for name in numbers], np.int32)
    matrix = binary_csr(renumber[columns], starts, len(names))
    kept = details if any(details) else None
    return Table(matrix, np.array(labels, np.int64), names, ids, kept, Provenance())


def table_of_names(rows: Iterable[Iterable[str]]) -> Table:
    """Rows that an attacker made: malicious, and without ids."""
    return table_of(Row("", 1, features=list(names)) for names in rows)


def merge_columns(
    table: Table, group_of: Callable[[str], str], groups: Mapping[str, int], width: int = 0
) -> csr_matrix:
    """A column for each of `groups`, set where a row has any name of it. Other names drop out."""
    target = np.array([groups.get(group_of(name), -1) for name in table.names], np.int32)
    return binary_csr(target[table.X.indices], table.X.indptr, width or len(groups))


def fingerprint(task: bytes, *parts: Rows) -> bytes:
    """Tells stored progress on one task and these rows from any other."""
    digest = hashlib.sha256(task)
    for X, y in parts:
        for values in X.indptr, X.indices, y:
            digest.update(values.astype("<i8").tobytes())
    return digest.digest()
