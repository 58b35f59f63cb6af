"""The input of a CatBoost model: the kinds of its columns, and the form in which to give it.

CatBoost reads a category as text, an integer as its digits, and refuses a float. It keeps only the
hashes of the categories, so they cannot be listed.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.adapters.cells import ObjectStyle, holds_objects
from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.catboost.dump import CatBoostDump

# The borders of a column that holds 0, 1 and missing values.
_BINARY_BORDERS = 0.5, float(np.finfo(np.float32).min), float(np.finfo(np.float32).max)


def column_kinds(model: Any, form: InputConverter | None) -> ColumnKinds:
    """Return what the model shows about its columns, for samples in the given form."""
    dump = CatBoostDump(model)
    return ColumnKinds(
        numeric=set(dump.split_columns[~np.isin(dump.borders, _BINARY_BORDERS)].tolist()),
        categories={j: _stand_in_categories(form, j) for j in model.get_cat_feature_indices()},
        text=set(model.get_text_feature_indices()),
    )


def non_binary_columns(model: Any) -> list[int]:
    """Return the columns in which the model may tell 0 and 1 from other or missing values."""
    dump = CatBoostDump(model)
    opaque = {column for columns in dump.opaque_sources for column in columns}
    return [*dump.split_columns[dump.borders != 0.5].tolist(), *opaque - {*dump.number_columns}]


def choose_converter(model: Any, context: AdapterContext) -> InputConverter:
    """Return the user's form of input, or for a Table one that CatBoost accepts."""
    if context.input_form is not None:
        return _with_integer_categories(context.input_form, model.get_cat_feature_indices())
    not_numbers = {*model.get_cat_feature_indices(), *model.get_text_feature_indices()}
    if not not_numbers:
        return context.converter("dense")
    dtypes = [np.dtype(int if j in not_numbers else float) for j in range(context.n_features)]
    return replace(context.converter("frame", model.feature_names_), dtype=dtypes)


def _with_integer_categories(form: InputConverter, columns: list[int]) -> InputConverter:
    """Return a form in which categories that the user gave as integers never turn into floats.

    They would if a value did not fit their type, as a fraction in another column of an array does.
    """
    if form.kind not in ("dense", "frame"):
        return form
    dtypes = form.dtype if form.kind == "frame" else dict.fromkeys(columns, np.dtype(form.dtype))
    integers = [column for column in columns if dtypes[column].kind in "iu"]
    if not (integers and form.domains):
        return form
    styles = {**form.styles, **dict.fromkeys(integers, ObjectStyle(number_type=int))}
    if form.kind == "dense":
        return replace(form, dtype=np.dtype(object), styles=styles)
    return replace(form, styles=styles)


def every_category(model: Any, context: AdapterContext) -> csr_matrix:
    """Return encoded samples among which each categorical column takes all its listed values."""
    codes = {}
    for column in model.get_cat_feature_indices():
        domain = context.domains.get(column)
        if domain and domain.kind == "categorical":
            # The code 0 stands for the number 0, which is no category of a column of text.
            codes[column] = np.arange(holds_objects(domain), len(domain.categories) + 1)
    n_samples = max(map(len, codes.values()), default=1)
    cells = np.repeat(context.probes[:1].toarray().astype(np.float64), n_samples, axis=0)
    for column, listed in codes.items():
        cells[:, column] = np.resize(listed, n_samples)
    return csr_matrix(cells)


def misspelt_columns(model: Any, converter: InputConverter, context: AdapterContext) -> list[int]:
    """Return the columns of a Table in which the model takes every number for an unseen category.

    A table reads "True", "01" and "1.0" as the number 1, which CatBoost would tell from them.
    """
    dump = CatBoostDump(model)
    used = {column for columns in dump.opaque_sources for column in columns}
    suspects = [
        column
        for column in sorted(used.intersection(model.get_cat_feature_indices()))
        if not _holds_text(context, column)
    ]
    if context.input_form is not None or not suspects:
        return []
    stumps = dump.stumps()
    frame = converter.convert(context.probes)
    outcomes = stumps.calc_leaf_indexes(frame)
    misspelt = []
    for column in suspects:
        changed = frame.copy()
        changed.isetitem(column, "a category that the model has not seen")
        if np.array_equal(stumps.calc_leaf_indexes(changed), outcomes):
            misspelt.append(column)
    return misspelt


def _holds_text(context: AdapterContext, column: int) -> bool:
    """Return whether the samples have text in the column, apart from the stand-in categories."""
    domain = context.domains.get(column)
    codes = np.unique(context.X[:, column].data)
    return domain is not None and any(isinstance(domain.value_of(code), str) for code in codes)


def _stand_in_categories(form: InputConverter | None, column: int) -> list[Any]:
    """Return categories that mark a column as categorical, even if the samples have numbers there.

    They stand for 0 and 1, so that a column with no other values remains a 0/1 feature.
    """
    if form is not None:
        dtype = form.dtype[column] if isinstance(form.dtype, list) else np.dtype(form.dtype)
        if dtype.kind in "biu":
            return [0, 1]
        if dtype.name != "object":
            return []
    return ["0", 1]  # The column may hold numbers or text, and CatBoost reads 1 and "1" alike.
