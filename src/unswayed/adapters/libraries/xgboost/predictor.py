"""Calling and converting an XGBoost model, which is a Booster or an estimator that holds one."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from unswayed.adapters.inputs import category_columns
from unswayed.adapters.libraries.xgboost.dump import read_booster
from unswayed.adapters.libraries.xgboost.inputs import (
    SMALLEST_NUMBER,
    as_trees_see_it,
    lookup_columns,
)
from unswayed.errors import UnswayedError
from unswayed.models.values.model import Member
from unswayed.models.values.preprocessor import Preprocessor
from unswayed.models.values.trees import first_above, first_not_below
from unswayed.util.arrays import FloatArray


class XGBoostPredictor:
    """An XGBoost Booster or estimator.

    Attributes
    ----------
    booster : xgboost.Booster
        The model itself, or the Booster that it holds.
    dump : XGBoostDump
        The content of the booster.
    missing : float
        The number that the model reads as a missing value, besides NaN.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._is_bare = isinstance(model, sys.modules["xgboost"].Booster)
        self.booster = model if self._is_bare else model.get_booster()
        self.dump = read_booster(self.booster)
        missing = getattr(model, "missing", None)
        self.missing = np.nan if missing is None else missing

    def predict(self, rows: Any, **options: Any) -> Any:
        """Call the model's `predict`, for which a bare Booster needs a DMatrix."""
        if self._is_bare:
            matrix = sys.modules["xgboost"].DMatrix(rows, enable_categorical=True)
            return self._model.predict(matrix, validate_features=False, **options)
        return self._model.predict(rows, **options)

    def predict_margin(self, rows: Any) -> Any:
        """Return the raw scores, before the objective's link function."""
        return self.predict(rows, output_margin=True)

    def convert(self, sample: Any, sign: int) -> Member:
        """Return `sign` times the raw score, up to a constant, for batches like `sample`."""
        n_features = self.dump.n_features
        if sample.shape[1] != n_features:
            raise UnswayedError(
                f"XGBoost was fitted on {n_features:,} columns, and is given {sample.shape[1]:,}."
            )
        if self.dump.is_linear:
            preprocessor = Preprocessor.columnwise(
                partial(_zero_if_missing, self.missing), n_features
            )
            if not (np.isnan(self.missing) or self.missing == 0):
                preprocessor = replace(preprocessor, is_monotone=np.zeros(n_features, bool))
            return Member(preprocessor, self.dump.to_linear(sign))

        # Only the scikit-learn estimator stops at the best iteration.
        best_iteration = None if self._is_bare else self.booster.attr("best_iteration")
        trees = self.dump.to_trees(
            sign, None if best_iteration is None else int(best_iteration) + 1
        )
        in_frame = category_columns(sample.dtypes) if hasattr(sample, "columns") else []
        is_number = ~np.isin(np.arange(n_features), in_frame)
        on_numbers = trees.splits[is_number[trees.feature[trees.splits]]]
        if not np.isnan(self.missing):
            marker = np.array([self.missing], np.float32)
            [low], [high] = first_not_below(marker, np.float32), first_above(marker, np.float32)
            trees = trees.with_missing_interval(low, high, on_numbers)
        if issparse(sample):
            zero_goes_left = trees.goes_left(on_numbers, np.zeros(len(on_numbers)))
            differing = on_numbers[zero_goes_left != trees.missing_goes_left[on_numbers]]
            trees = trees.with_missing_interval(0, SMALLEST_NUMBER, differing)
        function = partial(as_trees_see_it, self.dump.encodings, self.missing)
        preprocessor = Preprocessor.columnwise(
            function, n_features, lookup_columns(self.dump, sample)
        )
        return Member(replace(preprocessor, is_monotone=is_number), trees)


def _zero_if_missing(missing: float, batch: Any) -> FloatArray:
    """Return the numbers that a linear booster multiplies by its weights."""
    cells = as_trees_see_it({}, missing, batch)
    numbers = np.asarray(cells.toarray() if issparse(cells) else cells, np.float64)
    is_missing = np.isnan(numbers) | (numbers.astype(np.float32) == np.float32(missing))
    return np.where(is_missing, 0, numbers)
