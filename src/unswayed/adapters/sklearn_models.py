"""scikit-learn's linear models, trees, forests and boosting."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import dummy, ensemble, svm, tree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from unswayed.adapters.nodes import Nodes
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble

_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BOOSTING = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
_HISTOGRAMS = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor


def read_estimator(model: Any, width: int, sign: int) -> TreeEnsemble | ReLUNetwork:
    """Its decision function times `sign`; for trees and forests, its second class's probability."""
    if _is_linear(model):
        weights = model.coef_.toarray() if issparse(model.coef_) else model.coef_
        return ReLUNetwork([(sign * np.reshape(weights, (width, 1)), np.zeros(1))])
    nodes, scales = _ensemble(model)
    scales = np.broadcast_to(scales, len(nodes))
    return TreeEnsemble(
        [n.tree(width, sign * s) for n, s in zip(nodes, scales, strict=True)], width
    )


def _is_linear(model: Any) -> bool:
    if isinstance(model, svm.SVC | svm.NuSVC):
        return bool(model.kernel == "linear")
    return isinstance(model, svm.LinearSVC | LinearDiscriminantAnalysis) or (
        any(kind.__module__.startswith("sklearn.linear_model") for kind in type(model).__mro__)
        and hasattr(model, "coef_")
        and not hasattr(model, "_base_loss")  # these put a link between the sum and the score
    )


def _ensemble(model: Any) -> tuple[list[Nodes], Any]:
    if isinstance(model, tree.BaseDecisionTree):
        return [_nodes(model)], 1
    if isinstance(model, _FORESTS):
        return list(map(_nodes, model.estimators_)), 1 / len(model.estimators_)
    if isinstance(model, _BOOSTING):
        start = model.init_
        is_constant = isinstance(start, dummy.DummyRegressor) or (
            isinstance(start, dummy.DummyClassifier) and start.strategy == "prior"
        )
        if not (is_constant or start == "zero"):
            raise UnsupportedModelError("it starts from another model's scores")
        return list(map(_nodes, model.estimators_[:, 0])), model.learning_rate
    if isinstance(model, ensemble.AdaBoostClassifier):
        # Each tree votes with its weight, for one class and against the other.
        votes = list(map(_votes, model.estimators_))
        return votes, (model.estimator_weights_ / model.estimator_weights_.sum())[: len(votes)]
    if isinstance(model, _HISTOGRAMS):
        if model.is_categorical_ is not None:
            raise UnsupportedModelError("it has categorical features")
        return [_histogram_nodes(predictor.nodes) for [predictor] in model._predictors], 1
    raise UnsupportedModelError("its kind is neither linear nor made of trees")


def _nodes(estimator: Any) -> Nodes:
    if not isinstance(estimator, tree.BaseDecisionTree):
        raise UnsupportedModelError("its members are not trees")
    own = estimator.tree_
    left, limit = own.children_left, own.threshold
    value = own.value[:, 0, -1]
    return Nodes(left == -1, own.feature, left, own.children_right, limit >= 0, limit >= 1, value)


def _votes(estimator: Any) -> Nodes:
    """A tree predicts by argmax, so a tied leaf votes for the first class."""
    nodes = _nodes(estimator)
    return nodes._replace(value=np.where(estimator.tree_.value[:, 0].argmax(axis=1) == 1, 2, -2))


def _histogram_nodes(own: Any) -> Nodes:
    limit, feature = own["num_threshold"], own["feature_idx"]
    is_leaf = own["is_leaf"] > 0
    if own["is_categorical"][~is_leaf].any():
        raise UnsupportedModelError("it has categorical features")
    return Nodes(is_leaf, feature, own["left"], own["right"], limit >= 0, limit >= 1, own["value"])
