"""What the thresholds of a booster show about the data that it was fitted on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unswayed.adapters.context import XGBoostInput
from unswayed.adapters.libraries.xgboost.dump import XGBoostDump
from unswayed.adapters.tree_nodes import is_binary_threshold
from unswayed.util.arrays import BoolArray, FloatArray

# To split all numbers from missing values, XGBoost goes this far at most beyond 0, or beyond twice
# the largest number.
_PADDING = 1e-4
# With this many splits, one default direction for all of them is no coincidence.
_MIN_SPLITS = 20


class FormGuess(NamedTuple):
    """A guess at the form of the training data. No proof may rest on it."""

    kind: XGBoostInput
    is_clear: bool
    """Whether the evidence is strong enough to warn a user whose samples have the other form."""


def guess_training_form(dump: XGBoostDump) -> FormGuess:
    """Guess whether the booster was fitted on dense or on sparse rows.

    A sparse matrix stores no zeros, so its 0/1 columns are split between present and missing,
    whereas a dense one's are split between 0 and 1. Columns of other numbers show less: only
    whether the booster has learnt where to send missing values.
    """
    columns, thresholds, missing_goes_left = dump.numeric_splits
    if dump.was_fitted_on_frame or not len(columns):
        return FormGuess("dense", is_clear=dump.tells_zero_from_missing())
    all_columns = set(columns)
    is_usual = is_binary_threshold(thresholds)
    is_fraction = (thresholds > 0) & (thresholds < 1) & ~is_usual
    with_zeros = set(columns[is_usual]) - set(columns[is_fraction])
    only_ones = all_columns - set(columns[~_splits_ones_from_missing(thresholds)])
    if len(only_ones) > len(with_zeros):
        return FormGuess("sparse", is_clear=len(only_ones) > len(all_columns) / 2)
    if with_zeros:
        return FormGuess("dense", is_clear=len(with_zeros) > len(all_columns) / 2)
    # Without missing values, the default direction is the same in every split.
    left, right = set(columns[missing_goes_left]), set(columns[~missing_goes_left])
    if not (left and right):
        return FormGuess("dense", is_clear=len(columns) >= _MIN_SPLITS)
    has_many_gaps = min(len(left), len(right)) > len(all_columns) / 2
    return FormGuess("sparse" if has_many_gaps else "dense", is_clear=False)


def columns_with_numbers(dump: XGBoostDump) -> set[int]:
    """Return the columns with a threshold that no mix of 0, 1 and missing values can produce."""
    columns, thresholds, _ = dump.numeric_splits
    is_usual = is_binary_threshold(thresholds) | _splits_ones_from_missing(thresholds)
    is_usual |= np.abs(thresholds) < _PADDING
    return set(columns[~is_usual].tolist())


def non_binary_columns(dump: XGBoostDump, absent_is_missing: bool) -> Iterator[int]:
    """Yield the columns in which the model tells 0 and 1 from other or missing values."""
    columns, thresholds, missing_goes_left = dump.numeric_splits
    is_usual = is_binary_threshold(thresholds)
    if absent_is_missing:
        is_usual |= _splits_ones_from_missing(thresholds)
    else:  # the `exact` method sends missing values right only if it has seen some
        is_usual &= (thresholds != 0.5) | missing_goes_left
    yield from columns[~is_usual].tolist()
    if not is_usual.all():
        # The model was trained on data that was not binarised, so it may get counts in any
        # column. A sparse 0/1 column is split just above 2, which tells a 3 from a 1.
        yield from columns[thresholds > 2].tolist()
    for column in dump.split_codes:
        if column not in dump.encodings or len(dump.encodings[column]) > 2:
            yield column


def _splits_ones_from_missing(thresholds: FloatArray) -> BoolArray:
    """Mark the thresholds that XGBoost uses on a column of ones: just above 2, or just below 0."""
    is_above = (thresholds > 2) & (thresholds < 2 + _PADDING)
    is_below = (thresholds < 0) & (thresholds > -_PADDING)
    is_outside: BoolArray = is_above | is_below
    return is_outside
