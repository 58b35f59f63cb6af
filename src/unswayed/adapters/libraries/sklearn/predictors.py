"""Converting a final estimator, which is one that holds no pipeline and no other kind of model."""

from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import svm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neural_network import MLPClassifier, MLPRegressor

from unswayed.adapters.estimators.components import first_overridden_method
from unswayed.adapters.libraries.sklearn.naive_bayes import NAIVE_BAYES, convert_naive_bayes
from unswayed.adapters.libraries.sklearn.trees import TREE_MODELS, convert_trees
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.model import Predictor


def convert_predictor(estimator: Any, n_features: int, sign: int) -> Predictor:
    """Convert a linear model, naive Bayes, a multi-layer perceptron or a model made of trees.

    The result includes the constant term. For a tree or a forest with classes, it computes the
    probability of the malicious class. Otherwise it computes `sign` times the raw score: the
    decision function, the log-odds of naive Bayes or of a perceptron, or a regressor's prediction.

    Two estimators transform their input first, and the result takes the output of that step:
    BernoulliNB binarizes, and histogram boosting encodes its categorical columns.

    Raises
    ------
    UnsupportedModelError
        For any other estimator.
    """
    if isinstance(estimator, TREE_MODELS):
        # Malformed trees are refused even in a model that is then treated as a black box.
        predictor: Predictor = convert_trees(estimator, n_features, sign)
    elif type(estimator) in NAIVE_BAYES:
        predictor = convert_naive_bayes(estimator, sign)
    elif type(estimator) in (MLPClassifier, MLPRegressor):
        predictor = _perceptron(estimator, sign)
    elif _is_linear(estimator):
        weights = estimator.coef_.toarray() if issparse(estimator.coef_) else estimator.coef_
        bias = float(np.ravel(getattr(estimator, "intercept_", 0))[0])
        predictor = AdditiveModel(np.asarray(weights, np.float64).reshape(n_features), bias)
        predictor = predictor.scaled(sign)
    else:
        name = type(estimator).__name__
        raise UnsupportedModelError(f"{name} is neither linear nor a known kind of tree ensemble")
    if method := first_overridden_method(estimator):
        raise UnsupportedModelError(f"a part of it replaces its library's `{method}`")
    return predictor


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


def _perceptron(model: Any, sign: int) -> AdditiveModel | ReLUNetwork:
    if model.n_outputs_ != 1 or model.out_activation_ not in ("logistic", "identity"):
        raise UnsupportedModelError("its last layer is not a single logit or prediction")
    layers = [
        (weight.astype(np.float64), bias.astype(np.float64))
        for weight, bias in zip(model.coefs_, model.intercepts_, strict=True)
    ]
    layers[-1] = sign * layers[-1][0], sign * layers[-1][1]
    if model.activation == "identity" or len(layers) == 1:
        weight, bias = reduce(lambda a, b: (a[0] @ b[0], a[1] @ b[0] + b[1]), layers)
        return AdditiveModel(weight[:, 0], bias.item())
    if model.activation != "relu":
        raise UnsupportedModelError(f"its activation is {model.activation}, and not ReLU")
    return ReLUNetwork(layers)
