"""Finding the samples that lie outside the domains of a detector's fit.

What a threat allows depends on each feature's domain, so a certificate holds only within them. Such
a sample is still scored: a 0/1 feature is present if its value is text or above 0, and text in a
numeric feature counts as missing.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from unswayed.data.table import Table, has_values
from unswayed.errors import UnswayedError
from unswayed.models.encoder import FeatureEncoder
from unswayed.threats import Threat
from unswayed.threats.domains import NUMERIC, Domain, Domains
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.text import quote

_PLAIN, _BINARY, _NUMERIC, _ANY = range(4)
_KINDS = {"binary": _BINARY, "numeric": _NUMERIC, "categorical": _ANY}


class _CategoryTypeError(UnswayedError, TypeError):
    """scikit-learn expects a TypeError, with certain words, for a cell that holds an object."""


def check_categories(table: Table, domains: Domains) -> None:
    """Refuse categories that no model file can hold, such as dates, in these features."""
    for name, categories in (table.categories or {}).items():
        for category in categories if name in domains else ():
            if not isinstance(category, str | int | float) or category in (np.inf, -np.inf):
                raise _CategoryTypeError(
                    f"The column {quote(name)} holds {quote(category)}, but each value in a "
                    "detector's argument must be a string or a finite number. Convert that column, "
                    "or drop it if it is not a feature."
                )


def notes_on_rows_outside(table: Table, encoder: FeatureEncoder, threat: Threat) -> dict[int, str]:
    """Return, for each row that lies outside a detector's domains, a sentence that says why."""
    notes: dict[int, str] = {}
    for cells, reason in _cells_outside(table, encoder, threat):
        rows = np.searchsorted(table.X.indptr, np.flatnonzero(cells), "right") - 1
        rows, firsts = np.unique(rows, return_index=True)
        for row, cell in zip(rows.tolist(), np.flatnonzero(cells)[firsts].tolist(), strict=True):
            name = table.names[table.X.indices[cell]]
            value = _table_domain(table, name).value_of(table.X.data[cell])
            shown = (
                "missing" if value is None else quote(value) if isinstance(value, str) else value
            )
            notes.setdefault(row, f"No certificate: {quote(name)} is {shown}, but {reason}.")
    return notes


def with_text_as_missing(table: Table, domains: Domains) -> Table:
    """Return the table with a missing value wherever it has text and the domain has numbers."""
    names = [name for name in table.categories or () if name in domains]
    is_text = _text_cells(table, [name for name in names if domains[name].kind != "categorical"])
    if not is_text.any():
        return table
    X = table.X.copy()
    X.data[is_text] = np.nan
    return replace(table, X=X)


def _cells_outside(
    table: Table, encoder: FeatureEncoder, threat: Threat
) -> Iterator[tuple[BoolArray, str]]:
    """Yield masks of the stored cells of `table.X`, each with the reason why they are outside."""
    X = table.X
    if threat.change:
        # Only an alias of a 0/1 feature can be such a name: any other has a domain, or is ignored.
        is_changed_alias = [
            name not in encoder.domains
            and encoder.column_of(name) is not None
            and bool(threat.changes_of(name))
            for name in table.names
        ]
        yield (
            np.array(is_changed_alias, bool)[X.indices],
            "a [[change]] rule makes that name numeric, and the detector reads it as 0 or 1",
        )
    if not has_values(table):
        return
    categorical = list(table.categories or ())
    is_coded = np.isin(X.indices, _columns(table, categorical))
    is_not_one = (X.data != 1) | is_coded
    kinds = np.full(len(table.names), _ANY)
    for column in np.unique(X.indices[is_not_one]).tolist():
        name = table.names[column]
        if name in encoder.domains:
            kinds[column] = _KINDS[encoder.domains[name].kind]
        elif encoder.knows_any([name]) or encoder.column_of(name) is not None:
            kinds[column] = _PLAIN
    kind = kinds[X.indices]
    numbers = _decoded_numbers(table, categorical)
    is_bit = (numbers == 0) | (numbers == 1)
    is_missing = np.isnan(X.data)
    yield (
        ~is_bit & ((kind == _PLAIN) | ((kind == _BINARY) & ~is_missing)),
        "it was 0 or 1 in training",
    )
    yield (kind == _NUMERIC) & ~np.isfinite(numbers) & ~is_missing, "it was a number in training"


def _text_cells(table: Table, names: list[str]) -> BoolArray:
    """Mark the stored cells of these categorical columns whose category is not a number."""
    is_text: BoolArray = np.isnan(_decoded_numbers(table, names)) & ~np.isnan(table.X.data)
    return is_text


def _decoded_numbers(table: Table, names: list[str]) -> FloatArray:
    """Return the stored cells, with each code of these columns replaced by its number, or NaN."""
    X = table.X
    numbers: FloatArray = X.data.astype(np.float64)
    for column in _columns(table, names):
        categories = _table_domain(table, table.names[column]).categories
        by_code = [0, *(each if isinstance(each, int | float) else np.nan for each in categories)]
        is_code = (X.indices == column) & ~np.isnan(X.data)
        numbers[is_code] = np.array(by_code, np.float64)[X.data[is_code].astype(np.intp)]
    return numbers


def _columns(table: Table, names: list[str]) -> list[int]:
    wanted = set(names)
    return [column for column, name in enumerate(table.names) if name in wanted] if names else []


def _table_domain(table: Table, name: str) -> Domain:
    if table.categories and name in table.categories:
        return Domain("categorical", tuple(table.categories[name]))
    return NUMERIC
