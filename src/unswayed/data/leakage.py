"""Detecting a copy of the label among the features, which would make any model look perfect."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import Table, has_values
from unswayed.errors import warn
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.text import format_list

# With fewer labelled samples, a real feature can equal the label by chance.
_MIN_LABELLED_SAMPLES = 8
# A number or a category has more ways to fit the label by chance than a 0/1 feature.
_MIN_SAMPLES_OF_EACH_CLASS = 10
_MIN_SAMPLES_FOR_EACH_CATEGORY = 5


def warn_of_label_among_features(table: Table) -> None:
    """Warn of each feature that tells the classes apart in every labelled sample."""
    class_sizes = [int(np.sum(table.y == label)) for label in (0, 1)]
    is_value_column = _value_columns(table)
    warn_of_label_copies(table.names, np.where(is_value_column, 0, class_sums(table)), class_sizes)
    if is_value_column.any() and min(class_sizes) >= _MIN_SAMPLES_OF_EACH_CLASS:
        _warn_of_separating_values(table[table.y >= 0], np.flatnonzero(is_value_column))


def class_sums(table: Table) -> FloatArray:
    """Return the sum of each column over the benign samples, and in a second row over malware."""
    return np.array([(table.y == label).astype(np.float32) @ table.X for label in (0, 1)], float)


def warn_of_label_copies(
    names: Sequence[str], sums: FloatArray, class_sizes: Sequence[int]
) -> None:
    """Warn of each 0/1 feature that is the label or its opposite, given the `class_sums`."""
    n_benign, n_malicious = class_sizes
    if not n_benign or not n_malicious or n_benign + n_malicious < _MIN_LABELLED_SAMPLES:
        return
    benign_counts, malicious_counts = sums
    equals_label = (malicious_counts == n_malicious) & (benign_counts == 0)
    equals_opposite = (benign_counts == n_benign) & (malicious_counts == 0)
    if copies := list(compress(names, equals_label | equals_opposite)):
        warn(
            f"The feature {format_list(copies)} equals the label, or its opposite, in every row. "
            "If it is a copy of the label, the error rates are meaningless. In that case, leave "
            "it out with --ignore-column."
        )


def _value_columns(table: Table) -> BoolArray:
    """Mark the columns that hold anything but 0 and 1."""
    is_value_column = np.zeros(len(table.names), bool)
    if has_values(table):
        is_value_column[table.X.indices[table.X.data != 1]] = True
        is_value_column |= [name in (table.categories or {}) for name in table.names]
    return is_value_column


def _warn_of_separating_values(table: Table, columns: NDArray[np.intp]) -> None:
    X = table.X[:, columns].tocsc()
    is_malicious = table.y == 1
    n_in_smaller_class = min(is_malicious.sum(), (~is_malicious).sum())
    names = []
    # A column with fewer stored cells has a 0 in both classes.
    for position in np.flatnonzero(np.diff(X.indptr) >= n_in_smaller_class):
        name = table.names[columns[position]]
        cells = X[:, [position]].toarray().ravel()
        cells[np.isnan(cells)] = -np.inf  # That a value is missing can give the label away too.
        benign, malicious = cells[~is_malicious], cells[is_malicious]
        if name in (table.categories or {}):
            repeats = len(np.unique(cells)) * _MIN_SAMPLES_FOR_EACH_CATEGORY <= len(cells)
            separates = repeats and not np.isin(benign, malicious).any()
        else:
            separates = benign.max() < malicious.min() or malicious.max() < benign.min()
        if separates:
            names.append(name)
    if names:
        warn(
            f"The feature {format_list(names)} alone tells the label of every row. If it is a row "
            "number, a malware family or otherwise derived from the label, the error rates are "
            "meaningless. In that case, leave it out with --ignore-column."
        )
