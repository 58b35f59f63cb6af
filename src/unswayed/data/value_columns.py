"""Moving the numbers and categories of a table into the columns and the codes of one model."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.threats.domains import NUMERIC, Domain, Domains
from unswayed.util.arrays import FloatArray
from unswayed.util.text import quote

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


def value_columns(table: Table, domains: Domains, columns: Mapping[str, int]) -> csr_matrix:
    """Return a matrix with the given `columns`, which holds only the features in `domains`.

    A category that its domain does not list gets the code after the last one.

    Raises
    ------
    UnswayedError
        If a feature holds text where its domain has only numbers.
    """
    from scipy.sparse import csr_matrix

    names = [name for name in table.names if name in domains]
    selected = table.X[:, [name in domains for name in table.names]].astype(np.float64).tocsc()
    own_categories = table.categories or {}
    for position, name in enumerate(names):
        if domains[name].kind == "categorical" or name in own_categories:
            cells = selected.data[selected.indptr[position] : selected.indptr[position + 1]]
            own = NUMERIC
            if name in own_categories:
                own = Domain("categorical", tuple(own_categories[name]))
            cells[:] = _recode(name, cells, own, domains[name])
    cells = selected.tocoo()
    new_columns = np.array([columns[name] for name in names], np.intp)[cells.col]
    return csr_matrix((cells.data, (cells.row, new_columns)), shape=(len(table), len(columns)))


def _recode(name: str, cells: FloatArray, old: Domain, new: Domain) -> FloatArray:
    """Convert the cells of one column from one domain's coding to another's."""
    if new.categories[: len(old.categories)] == old.categories != ():
        return cells
    codes: dict[Any, float] = {0: 0.0, None: np.nan}
    for code, category in enumerate(new.categories, 1):
        with suppress(TypeError):  # A DataFrame may hold lists, which have no hash.
            codes.setdefault(category, code)
    distinct, positions = np.unique(cells, return_inverse=True)
    values = [old.value_of(cell) for cell in distinct.tolist()]
    if new.kind == "categorical":
        return np.array([codes.get(value, len(new.categories) + 1) for value in values])[positions]
    for value in values:
        if not isinstance(value, int | float | None):
            raise UnswayedError(
                f"The model reads {quote(name)} as a number, but it holds {quote(value)}. Correct "
                "that cell, or leave it empty if the value is missing."
            )
    return np.array(values, np.float64)[positions]
