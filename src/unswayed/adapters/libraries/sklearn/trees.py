"""Converting scikit-learn's trees, forests and boosting to `NumericTrees`.

A number goes left if it is at most the threshold. Histogram boosting compares float64 numbers, and
all the others round their input to float32 first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import dummy, ensemble, tree
from sklearn.base import is_classifier

from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.values.trees import (
    MALFORMED_TREE,
    NumericTrees,
    first_above,
    interval_boundaries,
)
from unswayed.util.arrays import BoolArray, FloatArray

# scikit-learn's mark for a node without children.
NO_CHILD = -1
FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
GRADIENT_BOOSTING = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
HISTOGRAM_BOOSTING = (
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)
TREE_MODELS = (
    tree.BaseDecisionTree,
    *FORESTS,
    *GRADIENT_BOOSTING,
    *HISTOGRAM_BOOSTING,
    ensemble.AdaBoostClassifier,
)


class _Nodes(NamedTuple):
    """One tree, as arrays with an entry for each node. Node 0 is the root."""

    is_leaf: BoolArray
    feature: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    threshold: FloatArray
    missing_goes_left: NDArray[Any]
    value: FloatArray
    set_splits: dict[int, list[float]]
    """The boundaries of the splits on categories."""


def convert_trees(model: Any, n_features: int, sign: int) -> NumericTrees:
    """Convert one of `TREE_MODELS`. See `convert_predictor` for the score."""
    if isinstance(model, HISTOGRAM_BOOSTING):
        if model.loss in ("poisson", "gamma"):
            raise UnsupportedModelError("its loss puts a link between the trees and the score")
        return _histogram_boosting(model, n_features).scaled(sign)
    if isinstance(model, GRADIENT_BOOSTING):
        return _gradient_boosting(model, n_features).scaled(sign)
    if isinstance(model, ensemble.AdaBoostClassifier):
        # A vote for one class is also a vote against the other, so it moves their difference by 2.
        weights = 2 * sign * model.estimator_weights_ / model.estimator_weights_.sum()
        voters = [
            _tree_nodes(member, np.where(_votes_for_second_class(member), weight, -weight))
            for member, weight in zip(model.estimators_, weights, strict=False)
        ]
        return _joined(voters, n_features, np.float32)
    members = model.estimators_ if isinstance(model, FORESTS) else [model]
    trees = [_tree_nodes(member, _outputs(member, sign) / len(members)) for member in members]
    return _joined(trees, n_features, np.float32)


def convert_tree_vote(estimator: Any, n_features: int, sign: int) -> NumericTrees:
    """Return a tree that gives 1 where a decision tree predicts the malicious class, and else 0."""
    votes = _votes_for_second_class(estimator) == (sign > 0)
    return _joined([_tree_nodes(estimator, votes.astype(np.float64))], n_features, np.float32)


def check_trees(model: Any, n_features: int) -> None:
    """Raise UnswayedError if a decision tree or boosting has a loop or an index out of range."""
    if isinstance(model, HISTOGRAM_BOOSTING):
        _histogram_boosting(model, n_features)
    elif isinstance(model, GRADIENT_BOOSTING):
        _gradient_boosting(model, n_features)
    else:
        convert_trees(model, min(n_features, _arrays(model).n_features), sign=1)


def _arrays(estimator: Any) -> Any:
    """Return the object that holds a decision tree's nodes."""
    if not isinstance(estimator, tree.BaseDecisionTree):
        raise UnsupportedModelError("its members are not trees")
    if not 0 < estimator.tree_.node_count <= estimator.tree_.capacity:
        raise UnswayedError(MALFORMED_TREE)
    return estimator.tree_


def _outputs(estimator: Any, sign: int) -> FloatArray:
    """Return each node's probability of the malicious class, or `sign` times its prediction."""
    values: FloatArray = _arrays(estimator).value[:, 0]
    if is_classifier(estimator):
        return values[:, -1 if sign > 0 else 0]
    return sign * values[:, 0]


def _votes_for_second_class(estimator: Any) -> BoolArray:
    """Mark the nodes that predict the second class. A tie goes to the first, as under argmax."""
    votes: BoolArray = _arrays(estimator).value[:, 0].argmax(axis=1) == 1
    return votes


def _tree_nodes(estimator: Any, value: FloatArray) -> _Nodes:
    arrays = _arrays(estimator)
    return _Nodes(
        is_leaf=arrays.children_left == NO_CHILD,
        feature=arrays.feature,
        left=arrays.children_left,
        right=arrays.children_right,
        threshold=arrays.threshold,
        missing_goes_left=arrays.missing_go_to_left,
        value=value,
        set_splits={},
    )


def _gradient_boosting(model: Any, n_features: int) -> NumericTrees:
    if not _is_constant(model.init_):
        raise UnsupportedModelError("it starts from another model's scores")
    if model.estimators_.shape[1] != 1:
        raise UnsupportedModelError("it has more than two classes")
    trees = [
        _tree_nodes(member, model.learning_rate * _outputs(member, sign=1))
        for [member] in model.estimators_
    ]
    checked = _joined(trees, n_features, np.float32)
    return checked.plus(model._raw_predict_init(np.zeros((1, n_features), np.float32)).item())


def _is_constant(initial_model: Any) -> bool:
    """Return whether gradient boosting starts from the same score for every sample."""
    if isinstance(initial_model, dummy.DummyClassifier):
        return bool(initial_model.strategy == "prior")
    return isinstance(initial_model, dummy.DummyRegressor) or bool(initial_model == "zero")


def _histogram_boosting(model: Any, n_features: int) -> NumericTrees:
    if any(len(predictors) != 1 for predictors in model._predictors):
        raise UnsupportedModelError("it has more than two classes")
    if len(model._bin_mapper.is_categorical_) != n_features:
        raise UnswayedError(MALFORMED_TREE)
    trees = [_histogram_nodes(predictor, model._bin_mapper) for [predictor] in model._predictors]
    return _joined(trees, n_features, np.float64).plus(model._baseline_prediction.item())


def _histogram_nodes(predictor: Any, bin_mapper: Any) -> _Nodes:
    """Return the nodes of one tree of histogram boosting, which keeps them in a record array."""
    records = predictor.nodes
    is_leaf = records["is_leaf"] > 0
    categorical = np.flatnonzero((records["is_categorical"] > 0) & ~is_leaf).tolist()
    return _Nodes(
        is_leaf=is_leaf,
        feature=records["feature_idx"],
        left=records["left"].astype(np.intp),
        right=records["right"].astype(np.intp),
        threshold=records["num_threshold"],
        missing_goes_left=records["missing_go_to_left"],
        value=records["value"],
        set_splits={
            node: _category_boundaries(records[node], predictor.raw_left_cat_bitsets, bin_mapper)
            for node in categorical
        },
    )


def _category_boundaries(record: Any, bitsets: NDArray[np.uint32], bin_mapper: Any) -> list[float]:
    """Return the boundaries of a split on codes. An unknown code goes where a missing one does."""
    feature = record["feature_idx"]
    is_categorical = feature in np.flatnonzero(bin_mapper.is_categorical_)
    if not is_categorical or record["bitset_idx"] >= len(bitsets) or bitsets.shape[1:] != (8,):
        raise UnswayedError(MALFORMED_TREE)
    bits = bitsets[record["bitset_idx"]].astype("<u4").view(np.uint8)
    codes = np.flatnonzero(np.unpackbits(bits, bitorder="little"))
    missing_goes_left = bool(record["missing_go_to_left"])
    if missing_goes_left:
        codes = np.setdiff1d(bin_mapper.bin_thresholds_[feature], codes)
    intervals = [(code, code + 1) for code in codes.tolist()]
    return interval_boundaries(intervals, go_left=not missing_goes_left)


def _joined(trees: Sequence[_Nodes], n_features: int, dtype: type[np.floating]) -> NumericTrees:
    """Return the sum of some trees that round their input to `dtype`."""
    sizes = np.array([len(nodes.is_leaf) for nodes in trees], np.intp)
    if not (len(sizes) and sizes.all()):
        raise UnswayedError(MALFORMED_TREE)
    roots = np.cumsum(sizes) - sizes

    def joined(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(nodes, field) for nodes in trees])

    is_leaf, feature, threshold, value = map(joined, ("is_leaf", "feature", "threshold", "value"))
    children = np.array([joined("left"), joined("right")])
    # Unreachable nodes are checked too, since scikit-learn reads them for feature importances.
    is_in_range = np.all((children > 0) & (children < np.repeat(sizes, sizes)), axis=0)
    if not np.all(is_leaf | (is_in_range & (feature >= 0) & (feature < n_features))):
        raise UnswayedError(MALFORMED_TREE)
    left, right = children + np.repeat(roots, sizes)
    # An infinite threshold parts the missing values from all numbers, infinity among them.
    set_splits: dict[int, list[float]] = {
        node: [] for node in np.flatnonzero(threshold == np.inf).tolist()
    }
    for root, nodes in zip(roots.tolist(), trees, strict=True):
        set_splits |= {root + node: boundaries for node, boundaries in nodes.set_splits.items()}
    return NumericTrees.from_nodes(
        n_features=n_features,
        roots=roots,
        is_leaf=is_leaf,
        feature=feature,
        left=left,
        right=right,
        boundary=first_above(threshold, dtype),
        missing_goes_left=joined("missing_goes_left"),
        value=value,
        set_splits=set_splits,
    )
