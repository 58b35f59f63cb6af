"""Converting the `X` and `y` that Python callers pass into a `Table`.

`X` may be a table, a DataFrame, a collection of feature names or a dict of values for each sample,
or a bare matrix. A matrix is matched to a model's features by position, and the others by name.
This module imports scikit-learn, which is slow to load, so the file readers do not use it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import islice
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_non_negative, column_or_1d

from unswayed.data.array_values import EncodedCells, encode_dicts, encode_matrix
from unswayed.data.labels import BENIGN_WORDS, MALICIOUS_WORDS, label_word
from unswayed.data.parsing.cells import are_mostly_bits
from unswayed.data.provenance import Header, Provenance
from unswayed.data.rows import Row
from unswayed.data.stray_text import warn_of_stray_text
from unswayed.data.table import UNLABELLED, Table, table_from_rows
from unswayed.errors import UnswayedError, warn
from unswayed.util.text import format_list, quote


def has_names(X: Any) -> bool:
    """Return whether `X` names its features, which a bare matrix does not."""
    return (
        isinstance(X, Table)
        or any(isinstance(column, str) for column in _column_labels(X))
        or _holds_name_lists(X)
        or _holds_dicts(X)
    )


def as_table(X: Any, names: Sequence[str] | None, caller: str, keep_values: bool = False) -> Table:
    """Convert `X` to a table, which is unlabelled unless `X` is a table already.

    `names` are the columns of a bare matrix, which are otherwise called x0, x1 and so on.
    `caller` is the name that messages give to the estimator or model that `X` is meant for.
    With `keep_values`, numbers, categories and missing values are kept. Without it, every number
    above 0 is read as 1, and any other value but 0 is refused.
    """
    if isinstance(X, Table):
        return X
    check_is_collection_of_samples(X)
    if _holds_name_lists(X):
        _refuse_bits_as_text(X)
        return table_from_rows(
            Row(str(index), features=_checked_names(row, index)) for index, row in enumerate(X)
        )
    if keep_values and _holds_dicts(X):
        return _table_from_cells(*encode_dicts(X), has_header=False)
    if isinstance(X, list | tuple) and any(isinstance(row, str | Mapping) for row in X):
        raise UnswayedError('Each row must be a collection of names, as in [{"a", "b"}, {"c"}].')
    names = _frame_names(X, names) or names
    if not keep_values:
        return _table_from_matrix(X, names, caller)
    cells = encode_matrix(X, caller)
    names = _checked_column_names(names, cells.X.shape[1], caller)
    return _table_from_cells(names, cells, has_header=True)


def check_is_collection_of_samples(X: Any) -> None:
    """Refuse a path or a single sample in the place of X, which are common mistakes."""
    if isinstance(X, str | PathLike):
        raise UnswayedError("X must hold the samples. Read a file with `unswayed.read_table`.")
    if isinstance(X, Set) and any(isinstance(name, str) for name in X):
        raise UnswayedError('X must be a list of samples. Write one sample as [{"a", "b"}].')


def with_labels(table: Table, y: Any, classes: NDArray[Any]) -> Table:
    """Return a copy of a table with `y` as its labels, where `classes` is [benign, malicious]."""
    y = column_or_1d(y)
    if len(y) != len(table):
        raise UnswayedError(f"X has {len(table)} rows, but y has {len(y)} labels.")
    labels = np.select([y == classes[0], y == classes[1]], [0, 1], UNLABELLED)
    unknown = {str(value) for value in y[labels == UNLABELLED].tolist() if value != UNLABELLED}
    if unknown:
        raise UnswayedError(
            f"y holds {format_list(unknown)}, but the classes are {format_list(classes)}."
        )
    # Callers often write benign as -1. In a table's own labels, it does mean unlabelled.
    if set(labels.tolist()) == {UNLABELLED, 1} and not np.array_equal(labels, table.y):
        warn(
            f"Rows with the label -1 are unlabelled. If they are benign, give {classes[0]} instead."
        )
    return replace(table, y=labels)


def binary_classes(y: Any, *, skip_unlabelled: bool) -> NDArray[Any]:
    """Return the two classes in `y`, as [benign, malicious].

    As everywhere in scikit-learn, the label that sorts last is the positive one.

    Raises
    ------
    UnswayedError
        If there are not exactly two classes, or if their names contradict that order.
    """
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    classes = np.unique(y[y != UNLABELLED] if skip_unlabelled else y)
    if len(classes) > 2:
        raise UnswayedError(
            f"Only binary classification is supported. y holds {format_list(classes)}."
        )
    if len(classes) < 2:
        found = f"one class only, {format_list(classes)}" if len(classes) else "no class"
        raise UnswayedError(f"Training needs benign and malicious samples, but y holds {found}.")
    first, second = map(label_word, classes)
    if first in MALICIOUS_WORDS - {"1"} or second in BENIGN_WORDS - {"0"}:
        raise UnswayedError(
            f"Of the labels {format_list(classes)} the second would count as malicious, because "
            "scikit-learn takes the label that sorts last as the positive one. Give 1 for "
            f"malicious and 0 for benign, as in y == {quote(classes[0])}."
        )
    if first not in BENIGN_WORDS and second not in MALICIOUS_WORDS:
        warn(
            f"Of the labels {format_list(classes)} the second counts as malicious, and only that "
            "verdict is certified. If that is the wrong one, give 1 for malicious and 0 for benign."
        )
    return classes


def _table_from_matrix(X: Any, names: Sequence[str] | None, caller: str) -> Table:
    """Convert a DataFrame or a matrix to a table, reading every value above 0 as 1."""
    is_pandas_frame = hasattr(X, "set_axis") and hasattr(X, "columns")
    if is_pandas_frame:
        _refuse_text_columns(X)
        X = X.set_axis(range(X.shape[1]), axis=1)  # scikit-learn refuses some column names.
    matrix = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], estimator=caller)
    check_non_negative(matrix, caller)
    n_samples, n_features = matrix.shape
    names = _checked_column_names(names, n_features, caller)
    matrix = csr_matrix(matrix, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    binarized = frozenset(names[column] for column in np.unique(matrix.indices[matrix.data != 1]))
    if binarized:
        warn("X holds values other than 0 and 1. Every value above 0 is read as present.")
    header = Header(source="X", columns=tuple(names))
    return Table(
        X=(matrix > 0).astype(np.float32),
        y=np.full(n_samples, UNLABELLED),
        names=names,
        ids=list(map(str, range(n_samples))),
        provenance=Provenance(headers=(header,), binarized=binarized),
    )


def _table_from_cells(names: list[str], cells: EncodedCells, *, has_header: bool) -> Table:
    n_samples = cells.X.shape[0]
    has_only_bits = not cells.categories and np.all(cells.X.data == 1)
    categories = {names[column]: found for column, found in cells.categories.items()}
    places = {names[column]: f"X, row {row}" for column, row in cells.first_objects.items()}
    warn_of_stray_text(categories, places)
    return Table(
        X=cells.X.astype(np.float32 if has_only_bits else np.float64, copy=False),
        y=np.full(n_samples, UNLABELLED),
        names=names,
        ids=list(map(str, range(n_samples))),
        provenance=Provenance(
            headers=(Header(source="X", columns=tuple(names)),) if has_header else (),
            rounded=frozenset(names[column] for column in cells.rounded),
            coded=frozenset(names[column] for column in cells.coded),
        ),
        categories=categories or None,
    )


def _checked_column_names(names: Sequence[str] | None, n_features: int, caller: str) -> list[str]:
    """Return a distinct name for each column of a matrix, by default x0, x1 and so on."""
    if names is None:
        return [f"x{column}" for column in range(n_features)]
    names = [str(name) for name in names]
    if len(names) != n_features:
        raise UnswayedError(
            f"X has {n_features} features, but {caller} is expecting {len(names)} features as "
            "input. A bare matrix must keep the columns of `fit`; a Table or DataFrame is matched "
            "by name."
        )
    if len(set(names)) != n_features:
        raise UnswayedError("Two columns have the same name. Rename or drop one.")
    return names


def _column_labels(X: Any) -> list[Any]:
    """Return the column labels of a DataFrame or an Arrow table, and nothing for other types."""
    # An Arrow table has its names in `column_names`, and its data in `columns`.
    if hasattr(type(X), "column_names"):
        return list(X.column_names)
    return list(getattr(X, "columns", ()))


def _refuse_text_columns(frame: Any) -> None:
    """Raise an error that names the first column of a DataFrame that does not hold numbers."""
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind != "O":
            continue
        try:
            frame.iloc[:, position].to_numpy().astype(float)
        except (ValueError, TypeError) as error:
            raise UnswayedError(
                f"The column {quote(frame.columns[position])} of X must hold 0 and 1 ({error}). "
                "Convert it, or drop it if it is not a feature."
            ) from error


def _frame_names(X: Any, expected: Sequence[str] | None) -> list[str] | None:
    """Return a DataFrame's column names as text, or None if its columns go by position.

    Labels that are not all strings are still used as names if any of them is in `expected`. In
    `fit`, where nothing is expected, it is enough that one of them is a string.
    """
    labels = _column_labels(X)
    names = list(map(str, labels))
    is_string = [isinstance(label, str) for label in labels]
    if all(is_string):
        return names or None
    has_real_name = any(is_string) if expected is None else not set(expected).isdisjoint(names)
    if has_real_name:
        return names
    are_integers = all(isinstance(label, Integral) for label in labels)
    if not are_integers or labels != sorted(labels):
        warn("Not all of X's column names are strings, so its columns are matched by position.")
    return None


def _refuse_bits_as_text(rows: Collection[Any]) -> None:
    """Refuse rows straight from `csv.reader`, which would have the two features "0" and "1"."""
    if any(isinstance(row, Set) for row in rows) or len(set(map(len, rows))) != 1:
        return
    if any(map(are_mostly_bits, islice(rows, 2))):  # The first row may be a header.
        raise UnswayedError(
            'The rows hold cells such as "0" and "1" as text, which would be read as names. Give '
            "the numbers 0 and 1, without any header, ids or labels. If they really are names, "
            "give each row as a set."
        )


def _holds_name_lists(X: Any) -> bool:
    """Return whether each row of `X` lists feature names, judging by the first that has any."""
    if not isinstance(X, Collection) or getattr(X, "ndim", 1) != 1 or isinstance(X, str | Mapping):
        return False
    for row in X:
        if not isinstance(row, Set | list | tuple | np.ndarray):
            return False
        if len(row):
            return isinstance(next(iter(row)), str)
    return True


def _holds_dicts(X: Any) -> bool:
    """Return whether each row of `X` maps names to values, judging by the first."""
    if not isinstance(X, Collection) or getattr(X, "ndim", 1) != 1:
        return False
    return isinstance(next(iter(X), None), Mapping)


def _checked_names(row: Iterable[object], index: int) -> list[str]:
    """Return a row's feature names, or raise UnswayedError if it holds anything but strings."""
    names = [str(name) for name in row if isinstance(name, str)]
    if isinstance(row, str) or len(names) != len(list(row)):
        raise UnswayedError(f"Row {index} must be a collection of names.")
    return names
