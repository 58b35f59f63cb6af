"""Calling and converting an XGBoost model, for one form of input.

The form decides what the trees see. An absent feature is 0 in a dense matrix and missing in a
sparse one, and a pandas category is replaced by its code. The conversion must assume the same.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from unswayed.adapters.context import AdapterContext
from unswayed.adapters.estimators.categories import coded_cell_values, plain_cell_values
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.xgboost.dump import XGBoostDump
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble


class XGBoostPredictor:
    """An XGBoost Booster or estimator that is given its input in the context's form.

    Attributes
    ----------
    dump : XGBoostDump
        The content of the booster.
    converter : InputConverter
        Produces the input for `predict` and `predict_margin`.
    """

    def __init__(self, model: Any, context: AdapterContext) -> None:
        self._model = model
        self._is_bare = isinstance(model, sys.modules["xgboost"].Booster)
        self._booster = model if self._is_bare else model.get_booster()
        self.dump = XGBoostDump(self._booster)
        form = context.input_form
        if form is None:  # `forms.possible_forms` sets it for every model that holds a Booster
            raise UnswayedError("The model holds no XGBoost Booster. Fit it first.")

        n_features = self._booster.num_features()
        self.converter = InputConverter("sparse" if form.kind == "sparse" else "dense")
        cell_values = plain_cell_values(n_features)
        if form.categorical_columns:
            self.converter = replace(form, names=self._booster.feature_names or form.names)
        elif form.kind == "frame" or not context.is_users_form:
            # The user has not supplied codes, so the model's record of its categories decides them.
            categories = self.dump.categories()
            if categories:
                cell_values = coded_cell_values(n_features, categories, self.dump.split_columns())
                self.converter = InputConverter("dense", cell_values=cell_values)

        # What the trees see in each column for absent (row 0) and present (row 1).
        missing = getattr(model, "missing", np.nan)
        self._cell_values = np.where(cell_values == missing, np.nan, cell_values)
        if self.converter.kind == "sparse":
            self._cell_values[0] = np.nan

    def predict(self, rows: Any, **options: Any) -> Any:
        """Call the model's `predict`, for which a bare Booster needs a DMatrix."""
        if self._is_bare:
            matrix = sys.modules["xgboost"].DMatrix(rows, enable_categorical=True)
            return self._model.predict(matrix, validate_features=False, **options)
        return self._model.predict(rows, **options)

    def predict_margin(self, rows: Any) -> Any:
        """Return the raw scores, before the objective's link function."""
        return self.predict(rows, output_margin=True)

    def to_ir(self, sign: int) -> TreeEnsemble | ReLUNetwork:
        """Return `sign` times the raw score, up to a constant."""
        categorical = self.converter.categorical_columns
        if categorical and self.dump.split_columns().intersection(categorical):
            raise UnsupportedModelError("it has categorical splits")
        # Only the scikit-learn estimator stops at the best iteration.
        best_iteration = None if self._is_bare else self._booster.attr("best_iteration")
        n_rounds = None if best_iteration is None else int(best_iteration) + 1
        return self.dump.to_ir(sign, self._cell_values, n_rounds)

    def numeric_columns(self) -> Iterator[int]:
        """Yield the columns in which the model tells apart values other than 0 and 1."""
        absent_is_missing = bool(np.isnan(self._cell_values[0]).all())
        return self.dump.numeric_columns(absent_is_missing)
