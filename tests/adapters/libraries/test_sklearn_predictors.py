"""A converted final estimator gives scikit-learn's own scores, at and next to each boundary."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.special import logit
from sklearn import ensemble, linear_model, naive_bayes, svm, tree
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier
from sklearn.utils import get_tags

from unswayed.adapters.libraries.sklearn.predictors import convert_predictor
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def synthetic(has_gaps=False):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 5, (150, 3)) * [1, 0.1, 1e7 / 3]
    y = (X[:, 0] - 10 * X[:, 1] + X[:, 2] / 1e7 + rng.normal(size=150) > 0.5).astype(int)
    if has_gaps:
        X[(rng.random(150) < 0.3) & (y == 1), 0] = np.nan
        X[rng.random(150) < 0.1, 1] = np.nan
    return X, y


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeClassifier(max_depth=5, random_state=0),
        tree.DecisionTreeRegressor(max_depth=5, random_state=0),
        ensemble.RandomForestClassifier(3, max_depth=4, random_state=0),
        ensemble.ExtraTreesClassifier(3, max_depth=4, random_state=0),
        ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=4, random_state=0),
        ensemble.HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=5),
    ],
    ids=lambda model: type(model).__name__,
)
def test_trees_agree_at_every_boundary(model, sign):
    X, y = synthetic(has_gaps=get_tags(model).input_tags.allow_nan)
    model = clone(model).fit(X, y)
    trees = convert_predictor(model, 3, sign)
    batches = [X]
    for column, boundary in zip(trees.boundary_features, trees.boundaries, strict=True):
        for value in (np.nextafter(boundary, -np.inf), boundary):
            batches.append(np.where(np.arange(3) == column, value, X[:30]))
    Z = np.concatenate(batches)
    if hasattr(model, "predict_proba") and not hasattr(model, "decision_function"):
        expected = model.predict_proba(Z)[:, int(sign > 0)]
    else:
        expected = sign * getattr(model, "decision_function", model.predict)(Z)
    np.testing.assert_allclose(trees.score(Z), expected, atol=1e-12)


def test_infinity_is_not_missing_to_histogram_boosting():
    X, y = synthetic(has_gaps=True)
    model = ensemble.HistGradientBoostingClassifier(max_iter=3).fit(X, np.isnan(X[:, 0]))
    X[:, 0] = np.where(y, np.inf, np.nan)
    np.testing.assert_allclose(convert_predictor(model, 3, 1).score(X), model.decision_function(X))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "model",
    [
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        svm.SVC(kernel="linear"),
        naive_bayes.GaussianNB(),
        naive_bayes.MultinomialNB(),
        naive_bayes.ComplementNB(),
        naive_bayes.BernoulliNB(binarize=1.5),
        naive_bayes.CategoricalNB(),
        MLPClassifier((4, 3), max_iter=10, random_state=0),
        MLPClassifier((4, 3), activation="identity", max_iter=10, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_other_estimators_give_their_log_odds(model, sign):
    X, y = synthetic()
    X = np.column_stack([X[:, 0], X[:, 1] > 0.2, np.zeros(len(X))])
    model = clone(model).fit(X, y)
    predictor = convert_predictor(model, 3, sign)
    Z = X > 1.5 if isinstance(model, naive_bayes.BernoulliNB) else X
    scores = predictor.score(csr_matrix(Z) if isinstance(predictor, ReLUNetwork) else 1.0 * Z)
    if hasattr(model, "decision_function"):
        expected = model.decision_function(X)
    else:
        expected = logit(model.predict_proba(X)[:, 1])
    np.testing.assert_allclose(scores, sign * expected, atol=1e-8)


def test_gaussian_naive_bayes_can_be_drowned_in_a_constant_column():
    X, y = synthetic()
    X[:, 2] = 0
    model = naive_bayes.GaussianNB().fit(X, y)
    flagged = X[model.predict(X) == 1]
    flagged[:, 2] = 1e9
    assert not model.predict(flagged).any()
    assert np.all(convert_predictor(model, 3, 1).score(flagged) < 0)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (MLPClassifier((2,), activation="tanh", max_iter=2), "tanh"),
        (naive_bayes.MultinomialNB(alpha=0), "probability of 0"),
        (ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=1), "link"),
        (svm.SVC(), "SVC is neither"),
    ],
)
def test_what_cannot_be_converted_is_refused(model, reason):
    model.fit([[0, 1], [1, 0]], [0, 1])
    with pytest.raises(UnsupportedModelError, match=reason):
        convert_predictor(model, 2, 1)
