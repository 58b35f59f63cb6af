"""Converting scikit-learn's linear models, trees, forests and boosting to the IR."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import dummy, ensemble, svm, tree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from unswayed.adapters.tree_nodes import NodeArrays
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble

# scikit-learn's mark for a node without children.
NO_CHILD = -1
FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
GRADIENT_BOOSTING = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
_HISTOGRAM_BOOSTING = (
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)


def convert_estimator(model: Any, n_features: int, sign: int) -> TreeEnsemble | ReLUNetwork:
    """Return an IR of `sign` times the estimator's score, up to a constant.

    The score is the decision function. For a tree or a forest, which has none, it is the
    probability of the second class. Raises UnsupportedModelError for any other kind of estimator.
    """
    if _is_linear(model):
        weights = model.coef_.toarray() if issparse(model.coef_) else model.coef_
        return ReLUNetwork([(sign * np.reshape(weights, (n_features, 1)), np.zeros(1))])
    members, weights = _weighted_trees(model)
    weights = np.broadcast_to(weights, len(members))
    trees = [
        nodes.to_tree(n_features, sign * weight)
        for nodes, weight in zip(members, weights, strict=True)
    ]
    return TreeEnsemble(trees, n_features)


def _is_linear(model: Any) -> bool:
    if isinstance(model, svm.SVC | svm.NuSVC):
        return bool(model.kernel == "linear")
    if isinstance(model, svm.LinearSVC | LinearDiscriminantAnalysis):
        return True
    return (
        any(cls.__module__.startswith("sklearn.linear_model") for cls in type(model).__mro__)
        and hasattr(model, "coef_")
        and not hasattr(model, "_base_loss")  # a GLM puts a link between the sum and the score
    )


def _weighted_trees(model: Any) -> tuple[list[NodeArrays], Any]:
    """Return the model's trees, and either one weight for all of them or a weight for each."""
    if isinstance(model, tree.BaseDecisionTree):
        return [_tree_nodes(model)], 1
    if isinstance(model, FORESTS):
        return list(map(_tree_nodes, model.estimators_)), 1 / len(model.estimators_)
    if isinstance(model, GRADIENT_BOOSTING):
        if not _is_constant(model.init_):
            raise UnsupportedModelError("it starts from another model's scores")
        return list(map(_tree_nodes, model.estimators_[:, 0])), model.learning_rate
    if isinstance(model, ensemble.AdaBoostClassifier):
        voters = list(map(_voting_nodes, model.estimators_))
        weights = model.estimator_weights_ / model.estimator_weights_.sum()
        return voters, weights[: len(voters)]
    if isinstance(model, _HISTOGRAM_BOOSTING):
        if model.is_categorical_ is not None:
            raise UnsupportedModelError("it has categorical features")
        return [_histogram_nodes(predictor.nodes) for [predictor] in model._predictors], 1
    raise UnsupportedModelError("it is neither a linear model nor a known kind of tree ensemble")


def _is_constant(initial_model: Any) -> bool:
    """Return whether gradient boosting starts from the same score for every sample."""
    if isinstance(initial_model, dummy.DummyClassifier):
        return bool(initial_model.strategy == "prior")
    return isinstance(initial_model, dummy.DummyRegressor) or bool(initial_model == "zero")


def _tree_nodes(estimator: Any) -> NodeArrays:
    """Return a decision tree's nodes. A sample goes left if its value is at most the threshold."""
    if not isinstance(estimator, tree.BaseDecisionTree):
        raise UnsupportedModelError("its members are not trees")
    arrays = estimator.tree_
    return NodeArrays(
        is_leaf=arrays.children_left == NO_CHILD,
        feature=arrays.feature,
        left=arrays.children_left,
        right=arrays.children_right,
        absent_goes_left=arrays.threshold >= 0,
        present_goes_left=arrays.threshold >= 1,
        value=arrays.value[:, 0, -1],
    )


def _voting_nodes(estimator: Any) -> NodeArrays:
    """Return an AdaBoost member, whose leaves each vote for one class and against the other.

    That moves the difference of the two classes by 2. A tree predicts by argmax, so a tied leaf
    votes for the first class.
    """
    nodes = _tree_nodes(estimator)
    votes_for_second = estimator.tree_.value[:, 0].argmax(axis=1) == 1
    return nodes._replace(value=np.where(votes_for_second, 2, -2))


def _histogram_nodes(records: Any) -> NodeArrays:
    """Return the nodes of one tree of histogram boosting, which keeps them in a record array."""
    is_leaf = records["is_leaf"] > 0
    if records["is_categorical"][~is_leaf].any():
        raise UnsupportedModelError("it has categorical features")
    return NodeArrays(
        is_leaf=is_leaf,
        feature=records["feature_idx"],
        left=records["left"],
        right=records["right"],
        absent_goes_left=records["num_threshold"] >= 0,
        present_goes_left=records["num_threshold"] >= 1,
        value=records["value"],
    )
