"""Reading the X and y that a user passes with another library's model.

The audit works on a Table. It also records the form of X, so that the model can be given its input
in the same form.
"""

import sys
import warnings
from collections.abc import Callable, Collection, Sequence, Set
from math import isnan
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from unswayed.adapters.cells import ObjectStyle
from unswayed.adapters.classes import class_word
from unswayed.adapters.inputs import InputConverter, is_tensor, tensor_to_array
from unswayed.data.arrays import as_table, check_is_collection_of_samples, has_names, with_labels
from unswayed.data.table import UNLABELLED, Table
from unswayed.errors import UnswayedError
from unswayed.threats import Threat
from unswayed.util.text import format_list


def read_samples(X: Any, names: Sequence[str] | None, threat: Threat) -> Table:
    """Convert X to a Table. `names` are used if X is a bare matrix."""
    check_is_collection_of_samples(X)
    X = tensor_to_array(X)
    is_bare = not has_names(X)
    if is_bare and not names and threat.needs_names:
        raise UnswayedError(
            "This threat refers to features by name, and X has no names. Give feature_names."
        )
    return as_table(X, names, "the model", keep_values=True)


def with_user_labels(
    table: Table, y: Any, classes: NDArray[Any], positive: Collection[object]
) -> Table:
    """Return the table with the labels y. `classes` holds the benign class, then the malicious.

    y may hold the model's classes, or a label from `positive` and one other, or 0 and 1.
    """
    labels = set(np.ravel(y).tolist())
    model_labels = set(classes.tolist())
    positive_words = set(map(class_word, positive))
    positives = {label for label in labels if class_word(label) in positive_words}
    if labels <= model_labels:
        return with_labels(table, y, classes)
    if len(positives) == 1 and len(labels) <= 2 and not positives <= model_labels:
        return with_labels(table, np.isin(np.ravel(y), list(positives)), np.array([False, True]))
    labels.discard(UNLABELLED)
    if labels <= {0, 1} and not labels <= model_labels:
        return with_labels(table, y, np.array([0, 1]))
    return with_labels(table, y, classes)


def matrix_form_of(X: Any) -> InputConverter | None:
    """Return the form of X, or None for a Table or lists of names, which other libraries refuse."""
    if issparse(X):
        return InputConverter("sparse", dtype=X.dtype, container=type(X))
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return InputConverter("dense", dtype=X.dtype, styles=_object_styles(X))
    if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
        return InputConverter(
            "frame",
            names=list(X.columns),
            dtype=list(X.dtypes),
            styles=_object_styles(X),
        )
    if is_tensor(X):
        return InputConverter("tensor", dtype=X.dtype)
    if has_names(X) and not hasattr(X, "columns"):
        return None
    return InputConverter("dense", dtype=np.float64)


def named_form_of(X: Any, features: Sequence[str]) -> InputConverter:
    """Return the form of a Table or of lists of names, for a model that takes X as it is."""
    if isinstance(X, Table):
        return InputConverter("table", names=features)
    container = set if isinstance(next(iter(X)), Set) else list
    return InputConverter("names", names=features, container=container)


def check_scored_alike(model: Any, X: Any, rebuild: Callable[[], Any]) -> None:
    """Refuse an X that the model scores differently from the audit's copy, made by `rebuild`."""
    names = "predict_proba", "decision_function", "predict"
    method = next((getattr(model, name) for name in names if hasattr(model, name)), model)
    try:
        with warnings.catch_warnings(action="ignore"):
            own, copied = np.asarray(method(X)), np.asarray(method(rebuild()))
    except Exception:  # The model may take X only once the audit has selected its columns.
        return
    is_alike = (
        np.allclose(own, copied, 1e-4, 1e-6) if own.dtype.kind == "f" else (own == copied).all()
    )
    if is_alike:
        return
    with warnings.catch_warnings(action="ignore"):
        is_repeatable = np.array_equal(own, method(X))
    if is_repeatable:
        raise UnswayedError(
            "The model scores X differently once the audit has read it and built it again, so "
            "something in X does not survive that. Give each column one plain type, such as float "
            "or str, and do not repeat a name within a list."
        )


def _object_styles(X: Any) -> dict[int, ObjectStyle]:
    """Return the style of each column of objects.

    Encoders and imputers tell None from NaN, so a column that mixes them is refused.
    """
    if isinstance(X, np.ndarray):
        columns = dict(enumerate(X.T)) if X.dtype == object else {}
    else:
        columns = {j: X.iloc[:, j] for j, dtype in enumerate(X.dtypes) if dtype == np.dtype(object)}
    styles = {}
    for column, cells in columns.items():
        markers = {type(cell).__name__: cell for cell in cells if _is_missing(cell)}
        if len(markers) > 1:
            raise UnswayedError(
                f"Column {column + 1} of X has several kinds of missing value "
                f"({format_list(list(map(repr, markers.values())))}). Use one of them throughout."
            )
        types = {type(c) for c in cells if isinstance(c, Real | np.bool_) and not _is_missing(c)}
        styles[column] = ObjectStyle(
            missing=next(iter(markers.values()), np.nan),
            number_type=float if len(types) > 1 else next(iter(types), int),
        )
    return styles


def _is_missing(cell: object) -> bool:
    is_pandas_marker = type(cell).__name__ in ("NAType", "NaTType")
    return cell is None or is_pandas_marker or (isinstance(cell, float) and isnan(cell))
