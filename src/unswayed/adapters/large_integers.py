"""Keeping categories exact that are integers too large for float64, such as 64-bit hashes.

A table holds numbers as float64, which would turn such a category into its neighbour. So its column
is encoded again, with a code for each integer, from the user's own X or from a file's text.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from unswayed.adapters.cells import has_large_integers
from unswayed.data.array_values import encode_as_categories
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.threats.domains import Domain
from unswayed.util.text import quote


def with_exact_integers(table: Table, X: Any, known: Mapping[str, Sequence[Any]]) -> Table:
    """Return the table that was read from X, with the exact integers in its categorical columns.

    `known` holds the model's categories of each feature that it treats as categorical.

    Raises
    ------
    UnswayedError
        If the model has such categories, and the samples' integers have already been rounded.
    """
    rounded = table.provenance.rounded if table.provenance else frozenset()
    for name, categories in known.items():
        if name in rounded and (hasattr(X, "iloc") or isinstance(X, np.ndarray)):
            cells = getattr(X, "iloc", X)[:, table.names.index(name)]
            table = _with_categories(table, name, cells.tolist())
        elif name in rounded and has_large_integers(categories):
            raise UnswayedError(
                f"The model's categories of {quote(name)} are integers that are too large for "
                "float64, and the samples lost their last digits when they were read. Give the "
                "command a CSV or Parquet file, or audit a pandas DataFrame from Python."
            )
        elif name in rounded and any(isinstance(category, str) for category in categories):
            raise UnswayedError(
                f"{quote(name)} holds integers that are too large for float64, and the model may "
                "read their digits as text. Give the command a CSV or Parquet file, and name the "
                "column with --categorical, or audit a pandas DataFrame from Python."
            )
        elif name in (table.categories or ()) and has_large_integers(categories):
            table = _with_categories(table, name, _integers_from_text(table, name, categories))
    return table


def _integers_from_text(table: Table, name: str, known: Sequence[Any]) -> list[Any]:
    """Return a categorical column's values, with each text that spells an integer converted."""
    assert table.categories is not None
    listed = set(known)
    categories = [
        _parse_integer(name, each) if isinstance(each, str) and each not in listed else each
        for each in table.categories[name]
    ]
    cells = table.X[:, table.names.index(name)].toarray().ravel()
    return list(map(Domain("categorical", tuple(categories)).value_of, cells))


def _parse_integer(name: str, text: str) -> int | str:
    """Return the integer that a text spells, or the text if it is no number at all."""
    with suppress(ValueError):
        return int(text)
    try:
        float(text)
    except ValueError:
        return text
    raise UnswayedError(
        f"The model's categories of {quote(name)} are integers that are too large for float64, but "
        f"the data holds {quote(text)} there, so the column may have been rounded. Write it as "
        "integers, for example with pandas' type Int64."
    )


def _with_categories(table: Table, name: str, values: Sequence[Any]) -> Table:
    """Return the table with a column's values, one for each row, encoded as categories."""
    codes, categories = encode_as_categories(values)
    X = table.X.astype(np.float64)
    stored = np.flatnonzero(X.indices == table.names.index(name))
    X.data[stored] = codes[np.searchsorted(X.indptr, stored, "right") - 1]
    X.eliminate_zeros()
    provenance = table.provenance
    if provenance:
        provenance = replace(provenance, rounded=provenance.rounded - {name})
    all_categories = {**(table.categories or {}), name: categories}
    return replace(table, X=X, categories=all_categories, provenance=provenance)
