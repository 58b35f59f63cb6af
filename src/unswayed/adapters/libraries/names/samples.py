"""Going between a table and the dicts, pairs or lists of names that a vectorizer takes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.adapters.inputs import InputConverter
from unswayed.data.arrays import as_table, check_is_collection_of_samples
from unswayed.data.table import Table
from unswayed.errors import UnswayedError


def read_named_samples(X: Any, vectorizer: Any) -> Table:
    """Convert X to a table. A name that a sample repeats has its count as its value."""
    check_is_collection_of_samples(X)
    if isinstance(X, Table) or hasattr(X, "columns"):
        return as_table(X, None, "the model", keep_values=True)
    if not isinstance(X, Collection) or not len(X) or hasattr(X, "tocsr"):
        raise UnswayedError(
            "The model takes names. Give a dict or a list of names for each sample."
        )
    rows = [_as_dict(row, index) for index, row in enumerate(X)]
    # A DictVectorizer reads {"imports": ["a"]} as {"imports=a": 1}.
    listing = {name for row in rows for name, value in row.items() if _is_list(value)}
    if listing:
        rows = [_spelt_out(row, listing, getattr(vectorizer, "separator", "=")) for row in rows]
    return as_table(rows, None, "the model", keep_values=True)


def _as_dict(row: Any, index: int) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if _is_list(row) and all(isinstance(name, str) for name in row):
        return Counter(map(str, row))
    are_pairs = _is_list(row) and all(_is_list(pair) and len(pair) == 2 for pair in row)
    if are_pairs and len(dict(row)) == len(row):
        return dict(row)
    raise UnswayedError(
        f"Row {index} must be a dict, a list of names, or a list of (name, value) pairs with "
        "distinct names."
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


def _spelt_out(row: Mapping[str, Any], listing: set[str], separator: str) -> dict[str, Any]:
    """Replace each name in `listing` with one name for each of the strings that it lists."""
    spelt = {name: value for name, value in row.items() if name not in listing}
    for name in listing.intersection(row):
        value = row[name]
        if not (_is_list(value) or isinstance(value, str)):
            spelt[name] = value
            continue
        for item in [value] if isinstance(value, str) else value:
            joined = f"{name}{separator}{item}"
            spelt[joined] = spelt.get(joined, 0) + 1
    return spelt


@dataclass(frozen=True, eq=False)
class DictConverter(InputConverter):
    """Turns encoded samples into dicts that leave out every name whose value is 0.

    `container` then gives each dict the form that the vectorizer takes.
    """

    @property
    def passes_names(self) -> bool:
        return True

    def convert(self, X: csr_matrix) -> list[Any]:
        X = csr_matrix(X, copy=True)
        X.eliminate_zeros()
        columns, values = X.indices.tolist(), X.data.tolist()
        for place in np.flatnonzero(np.isin(X.indices, list(self.domains)) & ~np.isnan(X.data)):
            if self.domains[columns[place]].kind == "categorical":
                values[place] = self.domains[columns[place]].value_of(values[place])
        names = [self.names[column] for column in columns]
        return [
            self.container(dict(zip(names[start:end], values[start:end], strict=True)))
            for start, end in pairwise(X.indptr.tolist())
        ]


def as_pairs(row: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    return list(row.items())
