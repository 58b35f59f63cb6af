"""Recognising a model that takes raw text, and reading the texts that the user gives it."""

from collections.abc import Collection, Mapping
from typing import Any

from sklearn.compose import ColumnTransformer

from unswayed.adapters.estimators.components import find_components
from unswayed.adapters.libraries.text.vectorizers import VECTORIZERS
from unswayed.data.arrays import check_is_collection_of_samples
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.util.text import format_list, quote


def find_vectorizers(model: Any) -> list[Any]:
    """Return the text vectorizers in a model, with those that have a vocabulary first."""
    found = [part for part in find_components(model) if isinstance(part, VECTORIZERS)]
    return sorted(found, key=lambda vectorizer: not hasattr(vectorizer, "vocabulary_"))


def has_column_transformer(model: Any) -> bool:
    """Return whether a model takes a row of columns, and not just one text, for each sample."""
    return any(isinstance(part, ColumnTransformer) for part in find_components(model))


def read_texts(X: Any, text_column: str | None) -> list[str]:
    """Return the text of each sample in a sequence of strings, a Table or a DataFrame.

    `text_column` may be None if a Table was read with one, or if only one column holds strings.
    """
    check_is_collection_of_samples(X)
    if isinstance(X, Table):
        declared = X.provenance.text_column if X.provenance else None
        names = [declared] if declared else list(X.categories or ())
        texts = _texts_of_table(X, _choose_column(names, text_column))
    elif hasattr(X, "columns"):
        names = [name for name in X.columns if any(isinstance(cell, str) for cell in X[name])]
        texts = _checked_texts(X[_choose_column(names, text_column)])
    else:
        texts = _checked_texts(X)
    if not texts:
        raise UnswayedError("There are no rows to audit.")
    return texts


def _texts_of_table(table: Table, name: str) -> list[str]:
    texts = []
    for row, row_id in enumerate(table.ids):
        # An empty cell is an empty text.
        text = table.values(row).get(name, 1 if name in table.features(row) else None)
        if not isinstance(text, str | None):
            raise UnswayedError(f"In {quote(row_id)}, {quote(name)} is a number, and not a text.")
        texts.append(text or "")
    return texts


def _choose_column(text_columns: list[Any], wanted: str | None) -> Any:
    if wanted is not None and wanted not in text_columns:
        raise UnswayedError(
            f"The model reads text from {quote(wanted)}, which is not a text column of the "
            "table. Check the column's name, and give it as --text-column."
        )
    if wanted is not None or len(text_columns) == 1:
        return wanted or text_columns[0]
    found = f"several ({format_list(text_columns)})" if text_columns else "none"
    raise UnswayedError(
        f"The model takes one column of raw text, and the table has {found}. Name it with "
        "--text-column. In Python, give the texts as a list, or `text_column` to `read_table`."
    )


def _checked_texts(X: Any) -> list[str]:
    if not isinstance(X, Collection) or isinstance(X, Mapping) or getattr(X, "ndim", 1) != 1:
        raise UnswayedError("The model takes raw text, so X must be a list of strings.")
    for row, text in enumerate(X):
        if not isinstance(text, str):
            raise UnswayedError(
                f"The model takes raw text, but row {row} of X is a {type(text).__name__}. Give a "
                "string for each sample: decode bytes, and drop or fill missing values."
            )
    return list(map(str, X))
