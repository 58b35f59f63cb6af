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

from unswayed.adapters.components import components, is_from
from unswayed.adapters.lightgbm_trees import LightGBMDump
from unswayed.adapters.nodes import fit_binary_data
from unswayed.adapters.xgboost_trees import XGBoostDump

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.KBinsDiscretizer,
    preprocessing.QuantileTransformer,
)
# Fitted attributes that lie from 0 to 1 on 0/1 data, and those that hold its very values.
_AVERAGES = {"mean_", "means_", "theta_", "center_", "quantiles_", "centroids_", "cluster_centers_"}
_VALUES = {"data_min_", "data_max_", "max_abs_", "support_vectors_", "_fit_X"}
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
    if isinstance(model, _SCALERS):
        return list(_evidence(model))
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
        for marks in _recorded_values_are_numeric(model):
            yield from np.flatnonzero(marks).tolist()


def _tree_evidence(model: Any) -> Iterator[int]:
    own, thresholds = model.tree_, model.tree_.threshold
    # A row goes left if it is at most the threshold, so a threshold of 1 lies beyond 0/1 data.
    is_odd = (thresholds < 0) | (thresholds >= 1)
    if model.splitter == "random":
        yield from _columns_split_twice(own)
    else:
        sizes = own.n_node_samples[own.children_left], own.n_node_samples[own.children_right]
        is_odd |= ~fit_binary_data(thresholds)
        is_odd |= _has_met_missing_values(own.missing_go_to_left, *sizes)
    yield from own.feature[is_odd & (own.children_left != -1)].tolist()


def _has_met_missing_values(missing_goes_left: Any, left_size: Any, right_size: Any) -> Any:
    """A split that met no missing value sends them to its larger side. Zeros go left."""
    return (missing_goes_left == 0) & (left_size > right_size)


def _columns_split_twice(own: Any) -> Iterator[int]:
    """Yield the columns that a tree splits twice on one path, which takes three values."""
    pending: list[tuple[int, frozenset[int]]] = [(0, frozenset())]
    columns, left, right = (
        a.tolist() for a in (own.feature, own.children_left, own.children_right)
    )
    while pending:
        node, above = pending.pop()
        if left[node] != -1:
            if columns[node] in above:
                yield columns[node]
            pending += [(child[node], above | {columns[node]}) for child in (left, right)]


def _recorded_values_are_numeric(model: Any) -> Iterator[Any]:
    """From the statistics and rows that a fitted object keeps, yield marks for its columns."""
    state = {k: v for k, v in getattr(model, "__dict__", {}).items() if v is not None}
    if isinstance(model, impute.SimpleImputer) and "statistics_" in state:
        yield model.statistics_ != 0  # a missing value does not become 0
    if isinstance(model, impute.MissingIndicator) and "features_" in state:
        yield np.isin(np.arange(model.n_features_in_), model.features_)
    if isinstance(model, preprocessing.Binarizer) and model.threshold != 0:
        yield np.ones(state.get("n_features_in_", 1), bool)
    if isinstance(model, preprocessing.RobustScaler) and "scale_" in state:
        yield ~np.isin(model.scale_, (0.25, 0.5, 0.75, 1))  # its quartiles lie this far apart
    if "mean_" in state and "var_" in state:
        yield ~np.isclose(model.var_, model.mean_ * (1 - model.mean_), atol=1e-6)
    if "feature_count_" in state:  # naive Bayes: a column's sum in each class
        yield (model.feature_count_ > model.class_count_[:, None]).any(axis=0)
    for key in state.keys() & _AVERAGES:
        values = np.atleast_2d(state[key])
        yield ((values < -1e-6) | (values > 1 + 1e-6)).any(axis=0)
    if "bin_edges_" in state:  # a constant column has infinite edges
        yield [
            np.any(np.isfinite(edges) & (np.abs(edges - 0.5) > 0.5)) for edges in model.bin_edges_
        ]
    if "categories_" in state:
        yield [not set(categories) <= {0, 1} for categories in model.categories_]
    for rows in (csr_matrix(state[key]) for key in state.keys() & _VALUES):
        yield np.bincount(rows.indices, ~np.isin(rows.data, (0, 1)), rows.shape[1])
