"""Choosing the form of input for a LightGBM booster, which matters if it has pandas categories.

LightGBM takes the cells of an array as they are, but looks the cells of a DataFrame up in the lists
of categories that it stored. It does not store which columns those lists belong to.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unswayed.adapters.estimators.categories import (
    USE_A_DATAFRAME,
    binary_codes,
    coded_cell_values,
    plain_cell_values,
)
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.lightgbm.dump import LightGBMDump
from unswayed.errors import UnswayedError
from unswayed.util.arrays import FloatArray


class LightGBMInput(NamedTuple):
    """How a booster is given its input."""

    converter: InputConverter
    cell_values: FloatArray
    """What the trees then see in each column for absent (row 0) and present (row 1)."""
    is_guess: bool
    """Whether the categories were matched to columns by a guess, on which no proof may rest."""


def choose_input(booster: Any, dump: LightGBMDump, form: InputConverter | None) -> LightGBMInput:
    """Return the fastest input that the booster scores as it would score the user's `form`."""
    n_features = booster.num_feature()
    plain_values = plain_cell_values(n_features)
    if form is not None and form.kind != "frame":
        return LightGBMInput(InputConverter("sparse"), plain_values, is_guess=False)
    frame_columns = form.categorical_columns if form else []
    categories, is_guess = _match_categories(booster, dump, frame_columns)
    cell_values = coded_cell_values(n_features, categories, dump.split_columns())
    if form and frame_columns and booster.pandas_categorical is not None:
        converter = form
    elif np.array_equal(cell_values, plain_values):
        converter = InputConverter("sparse")
    else:
        converter = InputConverter("dense", cell_values=cell_values)
    return LightGBMInput(converter, cell_values, is_guess)


def _match_categories(
    booster: Any, dump: LightGBMDump, frame_columns: Sequence[int]
) -> tuple[dict[int, Sequence[object]], bool]:
    """Match the booster's lists of categories to columns, and say whether the match is a guess.

    `frame_columns` are the categorical columns of the user's DataFrame, if there is one. The
    columns that LightGBM treats as categorical are usually the same, but `categorical_feature` can
    name others, so going by those is a guess.
    """
    category_lists = booster.pandas_categorical or []
    if all(map(_codes_equal_values, category_lists)):
        return {}, False
    for columns in frame_columns, range(booster.num_feature()):
        if len(columns) == len(category_lists):
            return dict(zip(columns, category_lists, strict=True)), False
    if len(dump.categorical_columns) == len(category_lists):
        return dict(zip(sorted(dump.categorical_columns), category_lists, strict=True)), True
    raise UnswayedError(
        "The model was fitted on pandas categories, and has not recorded which columns had them. "
        + USE_A_DATAFRAME
    )


def _codes_equal_values(categories: Sequence[object]) -> bool:
    return binary_codes(categories) == [0, 1] or categories == [0]
