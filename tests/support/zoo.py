"""A small fitted model of every kind that the audit supports, each with its own verdicts.

All take ten features, so `SPACE` can list every possible sample. Row i of it holds the bits of i.
Tests get the true result of an audit by enumeration over that matrix.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import lightgbm
import numpy as np
import torch
import xgboost
from scipy.sparse import csr_matrix
from sklearn import ensemble, linear_model, model_selection, svm, tree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

from unswayed import Detector, Normalizer

NAMES = list("abcdefghij")
SWAPS = [["a", "b"], ["c", "d", "e"]]
SPACE = (np.arange(1024)[:, None] >> np.arange(10) & 1).astype(np.float32)


def _training_data():
    """Return samples whose labels follow a noisy rule with pairwise interactions."""
    rng = np.random.default_rng(5)
    X = (rng.random((500, 10)) < 0.4).astype(np.float32)
    scores = X @ rng.normal(0.3, 1, 10) + ((X @ rng.normal(0, 0.5, (10, 10))) * X).sum(axis=1)
    return X, (scores + rng.normal(0, 0.7, 500) > np.quantile(scores, 0.35)).astype(int)


X, Y = _training_data()


def reachable(row, threat):
    """Mark the rows of SPACE that the threat can turn this row into, without using the package."""
    swaps = threat.get("swap", [])
    groups = [*swaps, *([n] for n in NAMES if not any(n in group for group in swaps))]
    has_group = np.array([SPACE[:, [NAMES.index(n) for n in g]].any(axis=1) for g in groups]).T
    allowed = np.ones(len(SPACE), bool)
    for key, is_changed in (
        ("add", has_group & ~has_group[row]),
        ("remove", has_group[row] & ~has_group),
    ):
        rule = threat.get(key, {"features": []})
        may_change = np.array([bool(set(g) & set(rule.get("features", NAMES))) for g in groups])
        allowed &= ~(is_changed & ~may_change).any(axis=1) & (
            is_changed.sum(axis=1) <= rule.get("budget", 10)
        )
    return allowed


@dataclass
class ZooModel:
    """A fitted model, and how to audit it."""

    model: Any
    flags: np.ndarray
    """The model's own verdicts on SPACE."""
    form: Any = np.asarray
    """Converts an array to the form of input that the model is used with."""
    options: dict = field(default_factory=dict)
    """Keyword arguments for `audit`."""


def fitted(model, form=np.asarray):
    """Fit a classifier, whose verdicts come from its `predict`."""
    model.fit(form(X), Y)
    return ZooModel(model, model.predict(form(SPACE)) == 1, form)


def _at_threshold(model, threshold, form=np.asarray):
    """Fit an estimator, whose verdicts come from a threshold on its probability or prediction."""
    model.fit(form(X), Y)
    rows = form(SPACE)
    scores = model.predict_proba(rows)[:, 1] if hasattr(model, "classes_") else model.predict(rows)
    return ZooModel(model, scores > threshold, form, {"threshold": threshold})


def trained(*layers, threshold=0.0):
    """Train a torch module, and return it in training mode."""
    module = nn.Sequential(*layers)
    rows = torch.tensor(X)
    labels = torch.tensor(Y)
    # Initialise the layers again, so that their weights do not depend on the order of the tests.
    torch.manual_seed(0)
    for layer in module.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()

    def score(rows):
        outputs = module(rows).reshape(len(rows), -1)
        return outputs[:, -1] - (outputs[:, 0] if outputs.shape[1] == 2 else threshold)

    optimizer = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(score(rows), labels.float()).backward()
        optimizer.step()
    module.eval()
    flags = (score(torch.tensor(SPACE)) > 0).numpy()
    return ZooModel(module.train(), flags)


def lightgbm_classifier(**options):
    return lightgbm.LGBMClassifier(n_estimators=8, num_leaves=8, verbose=-1, n_jobs=1, **options)


def xgboost_classifier(**options):
    return xgboost.XGBClassifier(**{"n_estimators": 8, "max_depth": 3, "n_jobs": 1} | options)


def _lightgbm_booster():
    booster = lightgbm_classifier().fit(X, Y).booster_
    return ZooModel(booster, booster.predict(SPACE) > 0.5)


def _xgboost_booster():
    booster = xgboost_classifier().fit(csr_matrix(X), Y).get_booster()
    return ZooModel(booster, booster.predict(xgboost.DMatrix(csr_matrix(SPACE))) > 0.5, csr_matrix)


def _stopped_early():
    model = xgboost_classifier(n_estimators=40, early_stopping_rounds=6, learning_rate=1)
    model.fit(X[:150], Y[:150], eval_set=[(X[150:], Y[150:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return ZooModel(model, model.predict(SPACE) == 1)


def _two_output_booster(library):
    if library is lightgbm:
        options = {"objective": "multiclass", "num_class": 2, "num_leaves": 8, "verbose": -1}
        booster = lightgbm.train(options, lightgbm.Dataset(X, Y), 4)
        rows = SPACE
    else:
        options = {"objective": "multi:softprob", "num_class": 2, "max_depth": 3, "nthread": 1}
        booster = xgboost.train(options, xgboost.DMatrix(X, Y), 4)
        rows = xgboost.DMatrix(SPACE)
    return ZooModel(booster, booster.predict(rows)[:, 1] > 0.5)


def _categorical():
    model = lightgbm_classifier().fit(X, Y, categorical_feature=list(range(0, 10, 2)))
    assert "==" in str(model.booster_.dump_model())
    return ZooModel(model, model.predict(SPACE) == 1)


def _on_numbers(model):
    """Fit on other numbers, so that trees split below 0 and use a feature twice on one path.

    The cube root hides those numbers from the audit, to which the features stay 0 or 1.
    """
    model = make_pipeline(FunctionTransformer(np.cbrt), model)
    model.fit(X * np.random.default_rng(0).choice([-1, 0.2, 1, 1], X.shape), Y)
    return ZooModel(model, model.predict(SPACE) == 1)


class _Functional(nn.Module):
    """A module whose `forward` is a function of two layers, and uses their weights directly."""

    def __init__(self, function):
        super().__init__()
        self.first = nn.Linear(10, 8)
        self.last = nn.Linear(8, 1)
        self.function = function

    def forward(self, rows):
        return self.function(rows, self.first, self.last)


def _matrix_products(rows, first, last):
    units = torch.addmm(first.bias, rows.view(rows.size(0), -1), first.weight.T).relu()
    return (last.bias + units @ last.weight.T)[:, 0]


def _two_outputs(last):
    return trained(nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 2), last)


def _searched_detector():
    detector = Detector("add", fpr=0.3, feature_names=NAMES)
    return fitted(model_selection.GridSearchCV(detector, {"method": ["natural"]}, cv=2))


def _malicious_first(model):
    model.fit(X, np.where(Y, "malware", "ordinary"))
    return ZooModel(model, model.predict(SPACE) == "malware")


def _normalized(model):
    return fitted(make_pipeline(Normalizer({"swap": SWAPS}, feature_names=NAMES), model))


def small_ensemble(kind=ensemble.RandomForestClassifier, **options):
    return kind(**{"n_estimators": 5, "max_depth": 4, "random_state": 0} | options)


_logistic = linear_model.LogisticRegression
_BUILDERS = {
    "logistic": lambda: fitted(_logistic(), csr_matrix),
    "logistic at 0.8": lambda: _at_threshold(_logistic(), 0.8),
    "logistic, malware first": lambda: _malicious_first(_logistic()),
    "ridge": lambda: fitted(linear_model.RidgeClassifier()),
    "sgd": lambda: fitted(linear_model.SGDClassifier(alpha=0.01, random_state=0)),
    "svc": lambda: fitted(svm.SVC(kernel="linear")),
    "discriminant": lambda: fitted(LinearDiscriminantAnalysis()),
    "regression": lambda: _at_threshold(linear_model.LinearRegression(), 0.6),
    "tree": lambda: fitted(tree.DecisionTreeClassifier(random_state=0)),
    "forest": lambda: fitted(small_ensemble()),
    "forest with ties": lambda: fitted(small_ensemble(n_estimators=2, max_depth=None)),
    "forest at 0.7": lambda: _at_threshold(small_ensemble(), 0.7),
    "forest, malware first": lambda: _malicious_first(small_ensemble()),
    "extra trees": lambda: fitted(small_ensemble(ensemble.ExtraTreesClassifier)),
    "boosting": lambda: fitted(
        small_ensemble(ensemble.GradientBoostingClassifier, learning_rate=0.5)
    ),
    "exponential at 0.7": lambda: _at_threshold(
        small_ensemble(ensemble.GradientBoostingClassifier, loss="exponential", learning_rate=0.5),
        0.7,
    ),
    "adaboost": lambda: fitted(ensemble.AdaBoostClassifier(n_estimators=12, random_state=0)),
    "histograms": lambda: fitted(ensemble.HistGradientBoostingClassifier(max_iter=8, max_depth=4)),
    "fixed threshold": lambda: fitted(
        model_selection.FixedThresholdClassifier(_logistic(), threshold=0.7)
    ),
    "tuned threshold": lambda: fitted(
        model_selection.TunedThresholdClassifierCV(small_ensemble(), cv=2)
    ),
    "grid search": lambda: fitted(model_selection.GridSearchCV(_logistic(), {"C": [1, 9]}, cv=2)),
    "lightgbm": lambda: fitted(lightgbm_classifier()),
    "lightgbm at 0.7": lambda: _at_threshold(lightgbm_classifier(sigmoid=2.0), 0.7),
    "lightgbm, zero missing": lambda: fitted(lightgbm_classifier(zero_as_missing=True), csr_matrix),
    "lightgbm forest": lambda: _at_threshold(
        lightgbm_classifier(boosting_type="rf", colsample_bytree=0.6), 0.6
    ),
    "lightgbm booster": _lightgbm_booster,
    "xgboost": lambda: fitted(xgboost_classifier()),
    "xgboost, sparse": lambda: fitted(xgboost_classifier(), csr_matrix),
    "xgboost, zero missing": lambda: fitted(xgboost_classifier(missing=0)),
    "xgboost at 0.7": lambda: _at_threshold(xgboost_classifier(), 0.7),
    "xgboost dart": lambda: fitted(xgboost_classifier(booster="dart", rate_drop=0.3)),
    "xgboost, stopped early": _stopped_early,
    "xgboost booster": _xgboost_booster,
    "normalized logistic": lambda: _normalized(_logistic()),
    "normalized xgboost": lambda: _normalized(xgboost_classifier()),
    "normalized detector": lambda: _normalized(Detector("add", method="natural", fpr=0.3)),
    "linear module": lambda: trained(nn.Linear(10, 1)),
    "one logit": lambda: trained(
        nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 1)
    ),
    "two logits": lambda: trained(
        nn.Linear(10, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 2)
    ),
    "sigmoid": lambda: trained(
        nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid(), threshold=0.5
    ),
}
# These differ from a kind above only in how they are converted.
_VARIANT_BUILDERS = {
    "linear svc": lambda: fitted(svm.LinearSVC()),
    "nu svc, sparse": lambda: fitted(svm.NuSVC(kernel="linear"), csr_matrix),
    "forest regressor": lambda: _at_threshold(small_ensemble(ensemble.RandomForestRegressor), 0.6),
    "boosting regressor": lambda: _at_threshold(
        small_ensemble(ensemble.GradientBoostingRegressor), 0.6
    ),
    "histogram regressor": lambda: _at_threshold(
        ensemble.HistGradientBoostingRegressor(max_iter=8), 0.6
    ),
    "tree on numbers": lambda: _on_numbers(tree.DecisionTreeClassifier(random_state=0)),
    "lightgbm, categorical": _categorical,
    "lightgbm, two outputs": lambda: _two_output_booster(lightgbm),
    "xgboost, two outputs": lambda: _two_output_booster(xgboost),
    "xgboost, linear": lambda: fitted(xgboost_classifier(booster="gblinear", max_depth=None)),
    "xgboost forest": lambda: fitted(xgboost.XGBRFClassifier(n_estimators=4, max_depth=3)),
    "softmax": lambda: _two_outputs(nn.Softmax(1)),
    "log softmax": lambda: _two_outputs(nn.LogSoftmax(1)),
    "written out": lambda: trained(_Functional(_matrix_products)),
    "searched detector": _searched_detector,
}
KINDS = list(_BUILDERS)
VARIANTS = list(_VARIANT_BUILDERS)


@cache
def zoo_model(kind):
    """Return the model of a kind in KINDS or VARIANTS. It is shared, so do not change it."""
    return (_BUILDERS | _VARIANT_BUILDERS)[kind]()
