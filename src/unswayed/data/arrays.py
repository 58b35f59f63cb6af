"""From what Python callers hold (tables, DataFrames, lists of names, matrices) to a Table."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_non_negative, column_or_1d

from unswayed.data.formats.cells import are_bits
from unswayed.data.labels import BENIGN_WORDS, MALICIOUS_WORDS, label_word
from unswayed.data.provenance import Header, Provenance
from unswayed.data.rows import Row
from unswayed.data.table import UNLABELLED, Table, table_of
from unswayed.errors import UnswayedError, warn
from unswayed.util.text import format_list, quoted


def has_names(X: Any) -> bool:
    return (
        isinstance(X, Table) or any(isinstance(c, str) for c in _columns_of(X)) or _is_name_lists(X)
    )


def as_table(X: Any, names: Sequence[str] | None, owner: str) -> Table:
    """`names` are those of a bare matrix's columns; without them it gets x0, x1 and so on."""
    if isinstance(X, Table):
        return X
    if _is_name_lists(X):
        _refuse_bits_as_text(X)
        return table_of(Row(str(i), features=_checked(row, i)) for i, row in enumerate(X))
    if isinstance(X, list | tuple) and any(isinstance(row, str | Mapping) for row in X):
        raise UnswayedError('Each row must be a collection of names, as in [{"a", "b"}, {"c"}].')

    names = _frame_columns(X, names) or names
    X = _numeric_frame(X) if hasattr(X, "set_axis") and hasattr(X, "columns") else X
    matrix = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], estimator=owner)
    check_non_negative(matrix, owner)
    height, width = matrix.shape
    names = [f"x{j}" for j in range(width)] if names is None else [str(name) for name in names]
    if len(names) != width:
        raise UnswayedError(
            f"X has {width} features, but {owner} is expecting {len(names)} features as input. "
            "A bare matrix must keep the columns of `fit`; a Table or DataFrame is matched by name."
        )
    if len(set(names)) != width:
        raise UnswayedError("Two columns have the same name. Rename or drop one.")
    matrix = csr_matrix(matrix, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    binarized = frozenset(names[j] for j in np.unique(matrix.indices[matrix.data != 1]))
    if binarized:
        warn("X holds values other than 0 and 1. Every value above 0 is read as present.")
    ones, ids = (matrix > 0).astype(np.float32), list(map(str, range(height)))
    provenance = Provenance((Header("X", tuple(names)),), binarized)
    return Table(ones, np.full(height, UNLABELLED), names, ids, provenance=provenance)


def labelled(table: Table, y: Any, classes: NDArray[Any]) -> Table:
    """The table with `y` as its labels, where `classes` is [benign, malicious]."""
    y = column_or_1d(y)
    if len(y) != len(table):
        raise UnswayedError(f"X has {len(table)} rows, but y has {len(y)} labels.")
    labels = np.select([y == classes[0], y == classes[1]], [0, 1], UNLABELLED)
    if strange := {str(v) for v in y[labels == UNLABELLED].tolist() if v != UNLABELLED}:
        raise UnswayedError(
            f"y holds {format_list(strange)}, but the classes are {format_list(classes)}."
        )
    is_tables_own = np.array_equal(labels, table.y)
    if set(labels.tolist()) == {UNLABELLED, 1} and not is_tables_own:
        warn(
            f"Rows with the label -1 are unlabelled. If they are benign, give {classes[0]} instead."
        )
    return replace(table, y=labels)


def classes_of(y: Any, *, skip_unlabelled: bool) -> NDArray[Any]:
    """[benign, malicious]: as everywhere in scikit-learn, the greater label is the positive one."""
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    classes = np.unique(y[y != UNLABELLED] if skip_unlabelled else y)
    if len(classes) > 2:
        raise UnswayedError(
            f"Only binary classification is supported. y holds {format_list(classes)}."
        )
    if len(classes) < 2:
        found = f"one class only, {format_list(classes)}" if len(classes) else "no class"
        raise UnswayedError(f"Training needs benign and malicious rows, but y holds {found}.")
    low, high = map(label_word, classes)
    if low in MALICIOUS_WORDS - {"1"} or high in BENIGN_WORDS - {"0"}:
        raise UnswayedError(
            f"Of the labels {format_list(classes)} the second would count as malicious, as the "
            "greater "
            "label does in scikit-learn. Give 1 for malicious and 0 for benign, as in "
            f"y == {quoted(classes[0])}."
        )
    if low not in BENIGN_WORDS and high not in MALICIOUS_WORDS:
        warn(
            f"Of the labels {format_list(classes)} the second counts as malicious, and only that "
            "verdict is certified. If that is the wrong one, give 1 for malicious and 0 for benign."
        )
    return classes


def _columns_of(X: Any) -> list[Any]:
    """An Arrow table has its names in `column_names`, and its data in `columns`."""
    return list(getattr(X, "column_names" if hasattr(type(X), "column_names") else "columns", ()))


def _numeric_frame(frame: Any) -> Any:
    """Name any column that holds text. Then drop the names, of which scikit-learn refuses some."""
    for place, dtype in enumerate(frame.dtypes):
        try:
            if dtype.kind == "O":
                frame.iloc[:, place].to_numpy().astype(float)
        except (ValueError, TypeError) as error:
            raise UnswayedError(
                f"The column {quoted(frame.columns[place])} of X must hold 0 and 1 ({error}). "
                "Convert it, or drop it if it is no feature."
            ) from error
    return frame.set_axis(range(frame.shape[1]), axis=1)


def _frame_columns(X: Any, expected: Sequence[str] | None) -> list[str] | None:
    """Return a DataFrame's column names as text, or None if its columns go by position.

    Names that are no strings count where they match `expected`, or stand beside strings in `fit`.
    """
    columns = _columns_of(X)
    names, are_strings = list(map(str, columns)), [isinstance(name, str) for name in columns]
    if all(are_strings) or (any(are_strings) if expected is None else set(expected) & set(names)):
        return names or None
    are_numbers = all(isinstance(name, Integral) for name in columns)
    if not are_numbers or columns != sorted(columns):
        warn("Not all of X's column names are strings, so its columns are matched by position.")
    return None


def _refuse_bits_as_text(rows: Collection[Any]) -> None:
    """Rows straight from `csv.reader` would otherwise have the two features "0" and "1"."""
    if any(isinstance(row, Set) for row in rows) or len(set(map(len, rows))) != 1:
        return
    if any(map(are_bits, islice(rows, 2))):  # the first row may be a header
        raise UnswayedError(
            'The rows hold cells such as "0" and "1" as text, which would be read as names. Give '
            "the numbers 0 and 1, without any header, ids or labels. If they really are names, "
            "give each row as a set."
        )


def _is_name_lists(X: Any) -> bool:
    if not isinstance(X, Collection) or getattr(X, "ndim", 1) != 1 or isinstance(X, str | Mapping):
        return False
    for row in X:
        if not isinstance(row, Set | list | tuple | np.ndarray):
            return False
        if len(row):
            return isinstance(next(iter(row)), str)
    return True


def _checked(row: Iterable[object], position: int) -> list[str]:
    names = [str(name) for name in row if isinstance(name, str)]
    if isinstance(row, str) or len(names) != len(list(row)):
        raise UnswayedError(f"Row {position} must be a collection of names.")
    return names
