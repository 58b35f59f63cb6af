"""Finding evidence that a scikit-learn model uses values other than 0 and 1 in a column.

The evidence is whatever the model keeps of its training data, such as thresholds and means. Many
models, linear ones among them, keep none.

Clear evidence makes a column numeric in an audit. A mere hint, such as having seen missing values,
is enough to withhold proofs if the column was binarised on the way in, since they might be about
other samples than the user's.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn import ensemble, impute, preprocessing
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree

from unswayed.adapters.estimators.base import booster_adapters, is_from_package
from unswayed.adapters.estimators.components import find_components
from unswayed.adapters.libraries.sklearn.trees import (
    FORESTS,
    GRADIENT_BOOSTING,
    HISTOGRAM_BOOSTING,
    NO_CHILD,
)
from unswayed.adapters.tree_nodes import is_binary_threshold

_TOLERANCE = 1e-6
# Clear evidence must also exceed what long sums in float32 may lose.
_WIDE_TOLERANCE = 1e-3
_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.KBinsDiscretizer,
    preprocessing.QuantileTransformer,
)
# The trees in these take the same columns as the ensemble does.
_TREE_ENSEMBLES = *FORESTS, *GRADIENT_BOOSTING, ensemble.AdaBoostClassifier
# Fitted attributes that lie from 0 to 1 if the data does.
_AVERAGES = {"mean_", "means_", "theta_", "center_", "quantiles_", "centroids_", "cluster_centers_"}
# Fitted attributes that hold values from the data itself.
_DATA_VALUES = {"data_min_", "data_max_", "max_abs_", "support_vectors_", "_fit_X"}
# The interquartile ranges that RobustScaler can store for a column of 0 and 1.
_BINARY_QUARTILE_RANGES = 0.25, 0.5, 0.75, 1


def clearly_numeric_columns(estimator: Any, n_columns: int) -> set[int]:
    """Return the columns in which a transformer or final estimator saw numbers other than 0 and 1.

    For histogram boosting, the columns are those that its trees read.
    """
    if isinstance(estimator, _TREE_ENSEMBLES):
        members = estimator.estimators_
        members = members.flat if isinstance(members, np.ndarray) else members
        return set().union(*(clearly_numeric_columns(member, n_columns) for member in members))
    if isinstance(estimator, BaseDecisionTree):
        arrays = estimator.tree_
        if estimator.splitter == "random":
            is_binary = (arrays.threshold >= 0) & (arrays.threshold <= 1)
        else:
            is_binary = arrays.threshold == 0.5
        # A split at infinity parts the missing values from the rest.
        is_clear = ~is_binary & np.isfinite(arrays.threshold) & (arrays.children_left != NO_CHILD)
        columns = arrays.feature[is_clear]
    elif isinstance(estimator, HISTOGRAM_BOOSTING):
        nodes = np.concatenate([tree.nodes for trees in estimator._predictors for tree in trees])
        is_clear = ~np.isin(nodes["num_threshold"], (0, 0.5, 1, np.inf))
        columns = nodes["feature_idx"][
            is_clear & ((nodes["is_leaf"] | nodes["is_categorical"]) == 0)
        ]
    else:
        masks = _masks_from_statistics(estimator, _WIDE_TOLERANCE)
        columns = np.nonzero([mask for mask in masks if len(mask) == n_columns])[-1]
    return {column for column in np.unique(columns).tolist() if 0 <= column < n_columns}


def numeric_columns(model: Any, n_features: int) -> Iterable[int]:
    """Return the input columns in which the model seems to use values other than 0 and 1.

    If the evidence lies in a component whose columns need not be the input's, all columns count.
    """
    if isinstance(model, Pipeline):
        return _pipeline_columns(model, n_features)
    if isinstance(model, _SCALERS):
        return list(_evidence(model))
    _, *inner = find_components(model)
    if any(is_from_package(model, adapter.package) for adapter in booster_adapters()):
        # A boosting library's estimator passes its columns straight on to its booster.
        return [column for component in (model, *inner) for column in _evidence(component)]
    inner_columns = [column for component in inner for column in _evidence(component)]
    if inner_columns and not isinstance(model, _TREE_ENSEMBLES):
        return range(n_features)
    return [*_evidence(model), *inner_columns]


def _pipeline_columns(pipeline: Any, n_features: int) -> Iterable[int]:
    first, *rest = (step for _, step in pipeline.steps if step not in (None, "passthrough"))
    first_columns = list(numeric_columns(first, n_features))
    # After a scaler, even a 0/1 column holds other values, so later steps prove nothing.
    if isinstance(first, _SCALERS) or not rest:
        return first_columns
    later_steps = Pipeline([(str(index), step) for index, step in enumerate(rest)])
    return range(n_features) if list(numeric_columns(later_steps, n_features)) else first_columns


def _evidence(component: Any) -> Iterator[int]:
    """Yield those of a component's own columns that are evidently numeric, if it is fitted."""
    for adapter in booster_adapters():
        yield from adapter.numeric_columns(component)
    if hasattr(component, "tree_"):
        yield from _tree_evidence(component)
    elif hasattr(component, "_predictors"):
        yield from _histogram_evidence(component)
    else:
        statistics = _masks_from_statistics(component, _TOLERANCE)
        for is_numeric in (*statistics, *_masks_from_hints(component)):
            yield from np.flatnonzero(is_numeric).tolist()


def _tree_evidence(estimator: Any) -> Iterator[int]:
    """Yield the columns of the splits that a decision tree would not make on 0/1 data."""
    arrays = estimator.tree_
    # A sample goes left if it is at most the threshold, so a threshold of 1 lies beyond 0/1 data.
    is_unusual = (arrays.threshold < 0) | (arrays.threshold >= 1)
    if estimator.splitter == "random":  # any threshold between 0 and 1 is usual
        yield from _columns_split_twice(arrays)
    else:
        is_unusual |= ~is_binary_threshold(arrays.threshold)
        is_unusual |= _has_seen_missing_values(
            arrays.missing_go_to_left,
            left_size=arrays.n_node_samples[arrays.children_left],
            right_size=arrays.n_node_samples[arrays.children_right],
        )
    yield from arrays.feature[is_unusual & (arrays.children_left != NO_CHILD)].tolist()


def _histogram_evidence(estimator: Any) -> Iterator[int]:
    """Yield the columns of the splits that histogram boosting would not make on 0/1 data."""
    for [predictor] in estimator._predictors:
        nodes = predictor.nodes
        is_unusual = _has_seen_missing_values(
            nodes["missing_go_to_left"],
            left_size=nodes["count"][nodes["left"]],
            right_size=nodes["count"][nodes["right"]],
        )
        is_unusual |= ~np.isin(nodes["num_threshold"], (0, 0.5))
        yield from nodes["feature_idx"][is_unusual & (nodes["is_leaf"] == 0)].tolist()


def _has_seen_missing_values(missing_goes_left: Any, left_size: Any, right_size: Any) -> Any:
    """Mark the splits that have learnt to treat a missing value differently from a 0.

    A split that saw no missing value sends them to its larger side, and zeros go left.
    """
    return (missing_goes_left == 0) & (left_size > right_size)


def _columns_split_twice(arrays: Any) -> Iterator[int]:
    """Yield the columns that a tree splits twice on one path, which takes three values."""
    columns = arrays.feature.tolist()
    left = arrays.children_left.tolist()
    right = arrays.children_right.tolist()
    pending: list[tuple[int, frozenset[int]]] = [(0, frozenset())]
    while pending:
        node, columns_above = pending.pop()
        if left[node] == NO_CHILD:
            continue
        if columns[node] in columns_above:
            yield columns[node]
        columns_above |= {columns[node]}
        pending += [(left[node], columns_above), (right[node], columns_above)]


def _fitted_attributes(model: Any) -> dict[str, Any]:
    attributes = getattr(model, "__dict__", {})
    return {name: value for name, value in attributes.items() if value is not None}


def _masks_from_hints(model: Any) -> Iterator[Any]:
    """Yield masks of the columns in which a fitted object may treat other values unlike 0 and 1."""
    fitted = _fitted_attributes(model)
    if isinstance(model, impute.SimpleImputer) and "statistics_" in fitted:
        yield model.statistics_ != 0  # a missing value does not become 0
    if isinstance(model, impute.MissingIndicator) and "features_" in fitted:
        yield np.isin(np.arange(model.n_features_in_), model.features_)
    if isinstance(model, preprocessing.Binarizer) and model.threshold != 0:
        yield np.ones(fitted.get("n_features_in_", 1), bool)
    if isinstance(model, preprocessing.RobustScaler) and "scale_" in fitted:
        yield ~np.isin(model.scale_, _BINARY_QUARTILE_RANGES)
    if "categories_" in fitted:
        yield [not set(categories) <= {0, 1} for categories in model.categories_]
    for name in fitted.keys() & _DATA_VALUES:
        yield _columns_holding(fitted[name], np.isnan)


def _masks_from_statistics(model: Any, tolerance: float) -> Iterator[Any]:
    """Yield a mask of numeric columns for each statistic or sample that a fitted object keeps."""
    fitted = _fitted_attributes(model)
    if "mean_" in fitted and "var_" in fitted:  # the mean of a 0/1 column fixes its variance
        yield np.abs(model.var_ - model.mean_ * (1 - model.mean_)) > tolerance
    if "feature_count_" in fitted:  # naive Bayes keeps each column's sum in each class
        yield (model.feature_count_ > (1 + tolerance) * model.class_count_[:, None]).any(axis=0)
    averages = [fitted[name] for name in fitted.keys() & _AVERAGES]
    if "statistics_" in fitted and fitted.get("strategy") in ("mean", "median"):
        averages.append(model.statistics_)
    for values in averages:
        yield (np.abs(np.atleast_2d(values) - 0.5) > 0.5 + tolerance).any(axis=0)
    if "bin_edges_" in fitted:  # a constant column has infinite edges
        yield [
            np.any(np.isfinite(edges) & (np.abs(edges - 0.5) > 0.5)) for edges in model.bin_edges_
        ]
    for name in fitted.keys() & _DATA_VALUES:
        yield _columns_holding(fitted[name], lambda cells: ~np.isnan(cells) & (cells != 1))


def _columns_holding(samples: Any, is_wanted: Callable[[Any], Any]) -> Any:
    """Mark the columns in which some samples have a wanted value other than 0."""
    values = csr_matrix(samples)
    is_found = is_wanted(values.data) & (values.data != 0)
    return np.bincount(values.indices, is_found, values.shape[1]) > 0
