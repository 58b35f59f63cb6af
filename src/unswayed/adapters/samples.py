"""Reading the X and y that a user passes with another library's model.

The audit works on a Table. It also records the form of X, so that the model can be given its input
in the same form.
"""

import sys
from collections.abc import Collection, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from unswayed.adapters.classes import class_word
from unswayed.adapters.inputs import InputConverter, is_tensor, tensor_to_array
from unswayed.data.arrays import as_table, check_is_collection_of_samples, has_names, with_labels
from unswayed.data.table import UNLABELLED, Table
from unswayed.errors import UnswayedError
from unswayed.threats import Threat


def read_samples(X: Any, names: Sequence[str] | None, threat: Threat) -> Table:
    """Convert X to a Table. `names` are used if X is a bare matrix."""
    check_is_collection_of_samples(X)
    X = tensor_to_array(X)
    is_bare = not has_names(X)
    if is_bare and not names and threat.needs_names:
        raise UnswayedError(
            "This threat refers to features by name, and X has no names. Give feature_names."
        )
    if is_bare or hasattr(X, "columns"):
        _check_binary(X)
    return as_table(X, names, "the model")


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
        return InputConverter("dense", dtype=X.dtype)
    if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
        return InputConverter("frame", names=list(X.columns), dtype=list(X.dtypes))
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


def _check_binary(X: Any) -> None:
    """Refuse values other than 0 and 1. The audit would treat a count as 1, and the model not."""
    # The detour through COO adds up any entries that are stored twice.
    values = X.tocoo().tocsr().data if issparse(X) else np.asarray(X)
    if not np.all((values == 0) | (values == 1)):
        raise UnswayedError(
            "X must hold only 0 and 1, because a discrete threat sets and clears features. Leave "
            "out any column of labels or ids. If the model was fitted on counts or other numbers, "
            "an audit on X > 0 says nothing about it: fit it on X > 0 too."
        )
