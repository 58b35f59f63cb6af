"""Converting a CatBoost model to trees and the preprocessor that computes what they read."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse

from unswayed.adapters.libraries.catboost.dump import CatBoostDump
from unswayed.models.values.model import Member
from unswayed.models.values.preprocessor import Preprocessor
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray


def to_member(dump: CatBoostDump, sample: Any, sign: int, is_listed: bool) -> Member:
    """Return `sign` times the raw score, for batches like `sample`.

    `is_listed` says that the audit tries each category in `sample`. Only then can a one-hot split
    be followed as its column moves.
    """
    stumps = dump.stumps() if dump.opaque_sources else None
    sources = [*([column] for column in dump.number_columns.tolist()), *dump.opaque_sources]
    columns = np.fromiter(chain.from_iterable(sources), np.intp)
    starts = np.cumsum([0, *map(len, sources)])
    is_number = np.arange(len(sources)) < len(dump.number_columns)
    is_lookup = np.zeros(len(sources), bool)
    if is_listed and dump.is_one_hot.any():
        is_lookup[~is_number] = _lookups(dump, _outcomes(stumps, sample))
    preprocessor = Preprocessor(
        function=partial(_as_trees_see_it, dump.number_columns, stumps),
        sources=csr_matrix(
            (np.ones(len(columns), bool), columns, starts), (len(sources), sample.shape[1])
        ),
        is_monotone=is_number,
        is_lookup=is_lookup,
    )
    return Member(preprocessor, dump.to_trees(sign))


def _as_trees_see_it(columns: IndexArray, stumps: Any, batch: Any) -> FloatArray:
    """Return the numbers in some columns of a batch, and then the outcomes of the opaque splits."""
    if hasattr(batch, "columns"):
        numbers = batch.iloc[:, columns].to_numpy(dtype=np.float64, na_value=np.nan)
    elif issparse(batch):
        numbers = batch.tocsr()[:, columns].toarray()
    else:
        numbers = batch[:, columns]
    numbers = np.asarray(numbers, np.float64)
    return numbers if stumps is None else np.hstack([numbers, _outcomes(stumps, batch)])


def _outcomes(stumps: Any, batch: Any) -> BoolArray:
    return np.asarray(stumps.calc_leaf_indexes(batch), bool)


def _lookups(dump: CatBoostDump, outcomes: BoolArray) -> BoolArray:
    """Mark the one-hot splits whose category is in the sample that gave these outcomes.

    CatBoost keeps only the hash of a category. The sample must also have a category that passes no
    split on the column, since that one stands for all those that the model has not seen.
    """
    is_lookup: BoolArray = dump.is_one_hot & outcomes.any(axis=0)
    first_sources = np.array([columns[0] for columns in dump.opaque_sources])
    for column in np.unique(first_sources[is_lookup]):
        is_on_column = dump.is_one_hot & (first_sources == column)
        if outcomes[:, is_on_column].any(axis=1).all():
            is_lookup[is_on_column] = False
    return is_lookup
