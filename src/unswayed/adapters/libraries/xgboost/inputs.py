"""The input of an XGBoost booster: which form to give it, and what its trees then see.

XGBoost takes the cells of an array as they are, and a zero that a sparse matrix omits as missing.
It replaces a pandas category by the code that it has recorded for it, or else by the DataFrame's.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse

from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.estimators.categories import with_codes
from unswayed.adapters.inputs import InputConverter, category_columns
from unswayed.adapters.libraries.xgboost.dump import XGBoostDump
from unswayed.adapters.libraries.xgboost.evidence import columns_with_numbers
from unswayed.errors import UnswayedError
from unswayed.util.arrays import FloatArray

SMALLEST_NUMBER = float(np.finfo(np.float64).smallest_subnormal)
Encodings = dict[int, list[int] | list[bytes]]


def has_pandas_categories(dump: XGBoostDump) -> bool:
    """Return whether the booster was fitted on pandas categories, and not on their codes."""
    return bool(dump.encodings or (dump.split_codes and dump.was_fitted_on_frame))


def column_kinds(dump: XGBoostDump, missing: float, form: InputConverter | None) -> ColumnKinds:
    """Return what the booster shows about its columns, for samples in the given form."""
    in_frame = form.categorical_columns if form else []
    if dump.encodings and (form is None or form.kind == "frame"):
        categories = {j: known or () for j, known in _recorded_categories(dump).items()}
    else:
        # The number that stands for a missing value is treated unlike any other code.
        marker = [] if np.isnan(missing) else [missing]
        categories = {
            column: [*codes, *marker]
            for column, codes in dump.split_codes.items()
            if column not in in_frame
        }
    return ColumnKinds(
        numeric=columns_with_numbers(dump).difference(in_frame),
        categories=categories,
        refuses_unseen=set(dump.encodings).intersection(in_frame),
    )


def choose_converter(booster: Any, dump: XGBoostDump, context: AdapterContext) -> InputConverter:
    """Return the fastest input that the booster scores as it would score the context's form."""
    form = context.input_form
    if form is None:  # `forms.possible_forms` sets it for every model that holds a Booster
        raise UnswayedError("The model holds no XGBoost Booster. Fit it first.")
    if form.categorical_columns:
        return replace(form, names=booster.feature_names or form.names)
    if form.kind == "sparse":
        return context.converter("sparse")
    if dump.is_linear and booster.feature_names:  # its estimator insists on the names
        return context.converter("frame", booster.feature_names)
    is_given_codes = context.is_users_form and not (form.kind == "frame" and dump.encodings)
    if is_given_codes or not has_pandas_categories(dump):
        return context.converter("dense")
    categories = dict.fromkeys(dump.split_codes) | _recorded_categories(dump)
    return with_codes(context.converter("dense"), categories, dump.split_columns())


def as_trees_see_it(encodings: Encodings, missing: float, batch: Any) -> Any:
    """Convert a batch to a matrix of numbers, in which a sparse matrix's 0 is always omitted."""
    if issparse(batch):
        # A stored zero is not missing. It becomes a number that float32 rounds to 0.
        batch = csr_matrix(batch, dtype=np.float64, copy=True)
        is_zero = batch.data == 0
        batch.data[is_zero] = np.copysign(SMALLEST_NUMBER, batch.data[is_zero])
        return batch
    if not hasattr(batch, "columns"):
        return batch
    if columns := category_columns(batch.dtypes):
        batch = batch.copy()
    for column in columns:
        categorical = batch.iloc[:, column].cat
        codes = _codes(categorical.categories.tolist(), encodings.get(column))
        # XGBoost compares the DataFrame's own codes with `missing`, and pandas has -1 for NaN.
        codes = np.append(np.where(np.arange(len(codes)) == missing, np.nan, codes), np.nan)
        batch.isetitem(column, codes[categorical.codes])
    return batch.to_numpy(dtype=np.float64, na_value=np.nan)


def lookup_columns(dump: XGBoostDump, sample: Any) -> list[int]:
    """Return the categorical columns in which every code that the trees name has a known value."""
    in_frame = category_columns(sample.dtypes) if hasattr(sample, "columns") else []
    lookups = [column for column in dump.split_codes if column not in in_frame]
    recorded = _recorded_categories(dump)
    for column in in_frame:
        categories = sample.dtypes.iloc[column].categories.tolist()
        if column in dump.encodings:
            is_known = bool(recorded[column]) or _as_stored(categories) == dump.encodings[column]
        else:
            is_known = max(dump.split_codes.get(column, [np.inf])) < len(categories)
        if is_known:
            lookups.append(column)
    return lookups


def _recorded_categories(dump: XGBoostDump) -> dict[int, Sequence[object] | None]:
    """Return each column's categories, or None if they have letters that XGBoost has garbled."""
    categories: dict[int, Sequence[object] | None] = {}
    for column, stored in dump.encodings.items():
        texts = [category for category in stored if isinstance(category, bytes)]
        is_intact = all(text.isascii() for text in texts)
        categories[column] = ([text.decode() for text in texts] or stored) if is_intact else None
    return categories


def _as_stored(categories: list[Any]) -> list[Any]:
    """Return categories as XGBoost stores them. It cuts UTF-8 text at offsets in characters."""
    if not all(isinstance(category, str) for category in categories):
        return categories
    text = "".join(categories).encode()
    return [text[start:end] for start, end in pairwise(accumulate(map(len, categories), initial=0))]


def _codes(categories: list[Any], stored: list[int] | list[bytes] | None) -> FloatArray:
    """Return the code that the trees see for each of a DataFrame's categories."""
    if stored is None:
        return np.arange(len(categories), dtype=np.float64)
    # Garbled categories may be equal, and then the first counts.
    code_of = {category: code for code, category in reversed(list(enumerate(stored)))}
    return np.array([code_of.get(key, np.nan) for key in _as_stored(categories)], np.float64)
