"""The numbers that a booster must be given for 0 and 1 in a column of pandas categories.

LightGBM and XGBoost replace a category by its code, which is its index in the column's list of
categories. With the list [1, 0], the code of 0 is 1.

The functions here return "cell values": an array of shape (2, n_features). Its first row says what
each column holds where the feature is absent, and its second row where it is present.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from unswayed.adapters.inputs import InputConverter
from unswayed.data.parsing.cells import parse_bit
from unswayed.errors import UnswayedError
from unswayed.util.arrays import FloatArray
from unswayed.util.text import format_list

USE_A_DATAFRAME = "Audit it from Python, on a DataFrame with the dtypes that it was fitted on."
CODES_NOTE = "In categorical columns, each value was given the code that the model has for it."


def with_codes(
    converter: InputConverter,
    categories: Mapping[int, Sequence[object] | None],
    used_columns: Collection[int],
) -> InputConverter:
    """Return a dense converter that gives each category the code that the model has for it.

    `categories` maps a column to the model's categories, or to None if it has not recorded them. An
    unseen category becomes NaN, as it does in the libraries.

    Raises
    ------
    UnswayedError
        If the codes of a column that the model uses cannot be determined.
    """
    codes: dict[int, Sequence[float]] = {}
    for column, known in categories.items():
        domain = converter.domains.get(column)
        if domain and domain.kind == "categorical":
            table: Sequence[float] | None = _codes_of((0, *domain.categories), known or ())
        else:
            table = None if domain and domain.kind == "numeric" else binary_codes(known or ())
        if column in used_columns and (known is None or table is None):
            raise UnswayedError(
                f"The model's column {column + 1} holds codes of categories, and the codes of the "
                f"samples' values there are not known. {USE_A_DATAFRAME}"
            )
        if table is not None:
            codes[column] = table
    return replace(converter, codes=codes)


def _codes_of(values: Sequence[object], categories: Sequence[object]) -> list[float]:
    code_of = {category: float(code) for code, category in enumerate(categories)}
    return [code_of.get(value, np.nan) for value in values]


def plain_cell_values(n_features: int) -> FloatArray:
    """Return the cell values of a model without categories: 0 and 1 in every column."""
    return np.repeat([[0.0], [1.0]], n_features, axis=1)


def coded_cell_values(
    n_features: int,
    categories: Mapping[int, Sequence[object] | None],
    used_columns: Collection[int],
) -> FloatArray:
    """Return cell values with codes in the categorical columns that the model uses.

    `categories` maps a column to its categories, or to None if the model has not recorded them.
    Raises UnswayedError if the codes of a used column cannot be determined.
    """
    cell_values = plain_cell_values(n_features)
    for column in set(categories).intersection(used_columns):
        column_categories = categories[column]
        if column_categories is None:
            raise UnswayedError(
                f"The model's column {column + 1} holds codes of categories that it has not "
                f"recorded, so the codes of 0 and 1 are not known. {USE_A_DATAFRAME}"
            )
        codes = binary_codes(column_categories)
        if codes is None:
            raise UnswayedError(
                f"The model's column {column + 1} has the categories "
                f"{format_list(column_categories)}, which do not stand for 0 and 1. Only features "
                "that are present or absent can be audited."
            )
        cell_values[:, column] = codes
    return cell_values


def binary_codes(categories: Sequence[object]) -> list[float] | None:
    """Return the codes of 0 and of 1, or None if the categories do not stand for those.

    A value that is not among the categories gets NaN, as it does in the libraries.
    """
    bits = [parse_bit(str(category).strip()) for category in categories]
    if bits.count(False) > 1 or bits.count(True) > 1 or all(bit is None for bit in bits):
        return None
    return [bits.index(bit) if bit in bits else np.nan for bit in (False, True)]
