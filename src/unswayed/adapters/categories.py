"""What a booster must be given for 0 and 1 in a column that it was fitted on as categories.

LightGBM and XGBoost replace a pandas category by its code, which is its place in the column's list
of categories. With the list [1, 0], the code of 0 is 1.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from unswayed.adapters.lightgbm_trees import LightGBMDump
from unswayed.data.formats.cells import bit_of
from unswayed.errors import UnswayedError
from unswayed.util.arrays import FloatArray
from unswayed.util.text import format_list

USE_A_FRAME = "Audit it from Python, on a DataFrame with the dtypes that it was fitted on."


def plain_values(width: int) -> FloatArray:
    """Return two lines: what each column holds where it is absent, and where it is present."""
    return np.repeat([[0.0], [1.0]], width, axis=1)


def coded_values(
    width: int, categories: Mapping[int, Sequence[object] | None], used: Collection[int]
) -> FloatArray:
    """Return `plain_values` with codes in the categorical columns that the model uses."""
    values = plain_values(width)
    for column in set(categories).intersection(used):
        if (own := categories[column]) is None:
            raise UnswayedError(
                f"The model's column {column + 1} holds codes of categories that it has not "
                f"recorded, so the codes of 0 and 1 are not known. {USE_A_FRAME}"
            )
        if (codes := _codes(own)) is None:
            raise UnswayedError(
                f"The model's column {column + 1} has the categories {format_list(own)}, which "
                "do not "
                "stand for 0 and 1. Only features that are present or absent can be audited."
            )
        values[:, column] = codes
    return values


def lightgbm_categories(
    booster: Any, dump: LightGBMDump, in_frame: Sequence[int]
) -> tuple[dict[int, Sequence[object]], bool]:
    """Match LightGBM's lists of categories to columns, and say whether the match is a guess.

    LightGBM records only the lists' order. `in_frame` are the categorical columns of the user's
    DataFrame, if there is one. The columns that LightGBM treats as categorical are usually the
    same, but `categorical_feature` can name others.
    """
    lists = booster.pandas_categorical or []
    if not lists or all(_codes(own) == [0, 1] or own == [0] for own in lists):
        return {}, False
    for columns in in_frame, range(booster.num_feature()):
        if len(columns) == len(lists):
            return dict(zip(columns, lists, strict=True)), False
    if len(dump.categorical_columns) == len(lists):
        return dict(zip(sorted(dump.categorical_columns), lists, strict=True)), True
    raise UnswayedError(
        "The model was fitted on pandas categories, and has not recorded which columns had them. "
        + USE_A_FRAME
    )


def _codes(categories: Sequence[object]) -> list[float] | None:
    """Return the codes of 0 and 1. One that was not among the categories is a missing value."""
    bits = [bit_of(str(category).strip()) for category in categories]
    if bits.count(False) > 1 or bits.count(True) > 1 or all(bit is None for bit in bits):
        return None
    return [bits.index(bit) if bit in bits else np.nan for bit in (False, True)]
