"""The columns in which a scikit-learn model shows that it reads other values than 0 and 1.

If such a column was converted on the way in, the audit would prove something about other rows than
the user's. Many models, linear ones among them, show nothing of their training values.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn import ensemble, impute, preprocessing
from sklearn.pipeline import Pipeline

from unswayed.auditing.components import components, is_from
from unswayed.models.foreign.lightgbm_trees import LightGBMDump
from unswayed.models.foreign.nodes import fit_binary_data
from unswayed.models.foreign.xgboost_trees import XGBoostDump

_SCALERS = preprocessing.StandardScaler, preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler
# Their trees take the same columns as they do.
_ENSEMBLES_OF_TREES = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.GradientBoostingClassifier,
    ensemble.GradientBoostingRegressor,
    ensemble.AdaBoostClassifier,
)


def numeric_columns(model: Any, width: int) -> Iterable[int]:
    """Where the evidence lies in a part whose columns are not the input's, all columns count."""
    if isinstance(model, Pipeline):
        first, *rest = (step for _, step in model.steps if step not in (None, "passthrough"))
        own = list(numeric_columns(first, width))
        # After a scaler, even a 0/1 column holds other values, so later steps tell nothing.
        if isinstance(first, _SCALERS) or not rest:
            return own
        later = numeric_columns(Pipeline([(str(i), step) for i, step in enumerate(rest)]), width)
        return range(width) if list(later) else own
    _, *parts = components(model)
    if is_from(model, "lightgbm") or is_from(model, "xgboost"):
        return [column for part in parts or [model] for column in _evidence(part)]
    inner = [column for part in parts for column in _evidence(part)]
    if inner and not isinstance(model, _ENSEMBLES_OF_TREES):
        return range(width)
    return [*_evidence(model), *inner]


def _evidence(model: Any) -> Iterator[int]:
    """Yield the model's own columns that it shows to be numeric. An unfitted one shows none."""
    if hasattr(model, "model_to_string"):
        yield from LightGBMDump(model).numeric_columns()
    elif hasattr(model, "save_raw"):
        dump = XGBoostDump(model)
        yield from dump.numeric_columns(dump.seems_fitted_on_sparse_rows)
    elif hasattr(model, "tree_"):
        yield from _tree_evidence(model)
    elif hasattr(model, "_predictors"):
        for nodes in (predictor.nodes for [predictor] in model._predictors):
            sizes = nodes["count"][nodes["left"]], nodes["count"][nodes["right"]]
            is_odd = _has_met_missing_values(nodes["missing_go_to_left"], *sizes)
            is_odd |= ~np.isin(nodes["num_threshold"], (0, 0.5))
            yield from nodes["feature_idx"][is_odd & (nodes["is_leaf"] == 0)].tolist()
    else:
        yield from np.flatnonzero(_recorded_values_are_numeric(model)).tolist()


def _tree_evidence(model: Any) -> Iterator[int]:
    own, thresholds = model.tree_, model.tree_.threshold
    # A row goes left if it is at most the threshold, so a threshold of 1 lies beyond 0/1 data.
    is_odd = (thresholds < 0) | (thresholds >= 1)
    if model.splitter != "random":
        sizes = own.n_node_samples[own.children_left], own.n_node_samples[own.children_right]
        is_odd |= ~fit_binary_data(thresholds)
        is_odd |= _has_met_missing_values(own.missing_go_to_left, *sizes)
    yield from own.feature[is_odd & (own.children_left != -1)].tolist()


def _has_met_missing_values(missing_goes_left: Any, left_size: Any, right_size: Any) -> Any:
    """A split that met no missing value sends them to its larger side. Zeros go left."""
    return (missing_goes_left == 0) & (left_size > right_size)


def _recorded_values_are_numeric(model: Any) -> Any:
    """Look at the statistics and the training rows that a fitted object keeps, column by column."""
    state = getattr(model, "__dict__", {})
    if isinstance(model, impute.SimpleImputer):
        return state.get("statistics_", 0) != 0  # a missing value does not become 0
    if state.get("mean_") is not None and state.get("var_") is not None:
        return ~np.isclose(model.var_, model.mean_ * (1 - model.mean_), atol=1e-6)
    if "theta_" in state:
        return ((model.theta_ < 0) | (model.theta_ > 1)).any(axis=0)
    keys = "data_min_", "data_max_", "max_abs_", "support_vectors_", "_fit_X"
    kept = [csr_matrix(state[key]) for key in keys if key in state]
    found = [np.bincount(rows.indices, ~np.isin(rows.data, (0, 1)), rows.shape[1]) for rows in kept]
    return np.any(found, axis=0)
