"""Small models of every kind that the audit takes, fitted on ten features, with their verdicts."""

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
from torch import nn

from unswayed import Detector, Normalizer

NAMES = list("abcdefghij")
SWAPS = [["a", "b"], ["c", "d", "e"]]
SPACE = (np.arange(1024)[:, None] >> np.arange(10) & 1).astype(np.float32)


def _training_rows():
    rng = np.random.default_rng(5)
    X = (rng.random((500, 10)) < 0.4).astype(np.float32)
    scores = X @ rng.normal(0.3, 1, 10) + ((X @ rng.normal(0, 0.5, (10, 10))) * X).sum(axis=1)
    return X, (scores + rng.normal(0, 0.7, 500) > np.quantile(scores, 0.35)).astype(int)


X, Y = _training_rows()


def reachable(row, threat):
    """Over SPACE, written out without the package."""
    swaps = threat.get("swap", [])
    groups = [*swaps, *([n] for n in NAMES if not any(n in group for group in swaps))]
    has = np.array([SPACE[:, [NAMES.index(n) for n in g]].any(axis=1) for g in groups]).T
    allowed = np.ones(len(SPACE), bool)
    for key, moved in ("add", has & ~has[row]), ("remove", has[row] & ~has):
        rule = threat.get(key, {"features": []})
        movable = np.array([bool(set(g) & set(rule.get("features", NAMES))) for g in groups])
        allowed &= ~(moved & ~movable).any(axis=1) & (moved.sum(axis=1) <= rule.get("budget", 10))
    return allowed


@dataclass
class Specimen:
    model: Any
    flags: np.ndarray
    """Its own verdicts on SPACE."""
    form: Any = np.asarray
    options: dict = field(default_factory=dict)


def fitted(model, form=np.asarray):
    model.fit(form(X), Y)
    return Specimen(model, model.predict(form(SPACE)) == 1, form)


def cut_at(model, threshold, form=np.asarray):
    model.fit(form(X), Y)
    rows = form(SPACE)
    scores = model.predict_proba(rows)[:, 1] if hasattr(model, "classes_") else model.predict(rows)
    return Specimen(model, scores > threshold, form, {"threshold": threshold})


def trained(*layers, cut=0.0):
    """The layers are drawn again, so that their weights do not depend on the order of the tests."""
    module, rows, labels = nn.Sequential(*layers), torch.tensor(X), torch.tensor(Y)
    torch.manual_seed(0)
    module.apply(lambda part: getattr(part, "reset_parameters", bool)())

    def score(rows):
        outputs = module(rows).reshape(len(rows), -1)
        return outputs[:, -1] - (outputs[:, 0] if outputs.shape[1] == 2 else cut)

    optimizer = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(score(rows), labels.float()).backward()
        optimizer.step()
    module.eval()
    flags = (score(torch.tensor(SPACE)) > 0).numpy()
    return Specimen(module.train(), flags)


def light(**options):
    return lightgbm.LGBMClassifier(n_estimators=8, num_leaves=8, verbose=-1, n_jobs=1, **options)


def extreme(**options):
    return xgboost.XGBClassifier(**{"n_estimators": 8, "max_depth": 3, "n_jobs": 1} | options)


def _light_booster():
    booster = light().fit(X, Y).booster_
    return Specimen(booster, booster.predict(SPACE) > 0.5)


def _extreme_booster():
    booster = extreme().fit(csr_matrix(X), Y).get_booster()
    return Specimen(booster, booster.predict(xgboost.DMatrix(csr_matrix(SPACE))) > 0.5, csr_matrix)


def _stopped_early():
    model = extreme(n_estimators=40, early_stopping_rounds=6, learning_rate=1)
    model.fit(X[:150], Y[:150], eval_set=[(X[150:], Y[150:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return Specimen(model, model.predict(SPACE) == 1)


def _two_output_booster(library):
    if library is lightgbm:
        options = {"objective": "multiclass", "num_class": 2, "num_leaves": 8, "verbose": -1}
        booster, rows = lightgbm.train(options, lightgbm.Dataset(X, Y), 4), SPACE
    else:
        options = {"objective": "multi:softprob", "num_class": 2, "max_depth": 3, "nthread": 1}
        booster, rows = xgboost.train(options, xgboost.DMatrix(X, Y), 4), xgboost.DMatrix(SPACE)
    return Specimen(booster, booster.predict(rows)[:, 1] > 0.5)


def _categorical():
    model = light().fit(X, Y, categorical_feature=list(range(0, 10, 2)))
    assert "==" in str(model.booster_.dump_model())
    return Specimen(model, model.predict(SPACE) == 1)


def _on_counts(model):
    """Such trees also split above 1, and ask about one feature twice on a path."""
    model.fit(X * np.random.default_rng(0).integers(1, 4, X.shape), Y)
    return Specimen(model, model.predict(SPACE) == 1)


class _Written(nn.Module):
    """A `forward` that is written out in functions, around two layers' weights."""

    def __init__(self, function):
        super().__init__()
        self.first, self.last, self.function = nn.Linear(10, 8), nn.Linear(8, 1), function

    def forward(self, rows):
        return self.function(rows, self.first, self.last)


def _products(rows, first, last):
    units = torch.addmm(first.bias, rows.view(rows.size(0), -1), first.weight.T).relu()
    return (last.bias + units @ last.weight.T)[:, 0]


def _two_outputs(last):
    return trained(nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 2), last)


def _searched_detector():
    detector = Detector("add", fpr=0.3, feature_names=NAMES)
    return fitted(model_selection.GridSearchCV(detector, {"method": ["natural"]}, cv=2))


def _malicious_first(model):
    model.fit(X, np.where(Y, "malware", "ordinary"))
    return Specimen(model, model.predict(SPACE) == "malware")


def _normalized(model):
    return fitted(make_pipeline(Normalizer({"swap": SWAPS}, feature_names=NAMES), model))


def _forest(kind=ensemble.RandomForestClassifier, **options):
    return kind(**{"n_estimators": 5, "max_depth": 4, "random_state": 0} | options)


_logistic = linear_model.LogisticRegression
_BUILDERS = {
    "logistic": lambda: fitted(_logistic(), csr_matrix),
    "logistic at 0.8": lambda: cut_at(_logistic(), 0.8),
    "logistic, malware first": lambda: _malicious_first(_logistic()),
    "ridge": lambda: fitted(linear_model.RidgeClassifier()),
    "sgd": lambda: fitted(linear_model.SGDClassifier(alpha=0.01, random_state=0)),
    "svc": lambda: fitted(svm.SVC(kernel="linear")),
    "discriminant": lambda: fitted(LinearDiscriminantAnalysis()),
    "regression": lambda: cut_at(linear_model.LinearRegression(), 0.6),
    "tree": lambda: fitted(tree.DecisionTreeClassifier(random_state=0)),
    "forest": lambda: fitted(_forest()),
    "forest with ties": lambda: fitted(_forest(n_estimators=2, max_depth=None)),
    "forest at 0.7": lambda: cut_at(_forest(), 0.7),
    "forest, malware first": lambda: _malicious_first(_forest()),
    "extra trees": lambda: fitted(_forest(ensemble.ExtraTreesClassifier)),
    "boosting": lambda: fitted(_forest(ensemble.GradientBoostingClassifier, learning_rate=0.5)),
    "exponential at 0.7": lambda: cut_at(
        _forest(ensemble.GradientBoostingClassifier, loss="exponential", learning_rate=0.5), 0.7
    ),
    "adaboost": lambda: fitted(ensemble.AdaBoostClassifier(n_estimators=12, random_state=0)),
    "histograms": lambda: fitted(ensemble.HistGradientBoostingClassifier(max_iter=8, max_depth=4)),
    "fixed threshold": lambda: fitted(
        model_selection.FixedThresholdClassifier(_logistic(), threshold=0.7)
    ),
    "tuned threshold": lambda: fitted(model_selection.TunedThresholdClassifierCV(_forest(), cv=2)),
    "grid search": lambda: fitted(model_selection.GridSearchCV(_logistic(), {"C": [1, 9]}, cv=2)),
    "lightgbm": lambda: fitted(light()),
    "lightgbm at 0.7": lambda: cut_at(light(sigmoid=2.0), 0.7),
    "lightgbm, zero missing": lambda: fitted(light(zero_as_missing=True), csr_matrix),
    "lightgbm forest": lambda: cut_at(light(boosting_type="rf", colsample_bytree=0.6), 0.6),
    "lightgbm booster": _light_booster,
    "xgboost": lambda: fitted(extreme()),
    "xgboost, sparse": lambda: fitted(extreme(), csr_matrix),
    "xgboost, zero missing": lambda: fitted(extreme(missing=0)),
    "xgboost at 0.7": lambda: cut_at(extreme(), 0.7),
    "xgboost dart": lambda: fitted(extreme(booster="dart", rate_drop=0.3)),
    "xgboost, stopped early": _stopped_early,
    "xgboost booster": _extreme_booster,
    "normalized logistic": lambda: _normalized(_logistic()),
    "normalized xgboost": lambda: _normalized(extreme()),
    "normalized detector": lambda: _normalized(Detector("add", method="natural", fpr=0.3)),
    "linear module": lambda: trained(nn.Linear(10, 1)),
    "one logit": lambda: trained(
        nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 1)
    ),
    "two logits": lambda: trained(
        nn.Linear(10, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 2)
    ),
    "sigmoid": lambda: trained(nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid(), cut=0.5),
}
# These differ from a kind above only in how they are read.
_VARIANT_BUILDERS = {
    "linear svc": lambda: fitted(svm.LinearSVC()),
    "nu svc, sparse": lambda: fitted(svm.NuSVC(kernel="linear"), csr_matrix),
    "forest regressor": lambda: cut_at(_forest(ensemble.RandomForestRegressor), 0.6),
    "boosting regressor": lambda: cut_at(_forest(ensemble.GradientBoostingRegressor), 0.6),
    "histogram regressor": lambda: cut_at(ensemble.HistGradientBoostingRegressor(max_iter=8), 0.6),
    "tree on counts": lambda: _on_counts(tree.DecisionTreeClassifier(random_state=0)),
    "lightgbm, categorical": _categorical,
    "lightgbm, two outputs": lambda: _two_output_booster(lightgbm),
    "xgboost, two outputs": lambda: _two_output_booster(xgboost),
    "xgboost, linear": lambda: fitted(extreme(booster="gblinear", max_depth=None)),
    "xgboost forest": lambda: fitted(xgboost.XGBRFClassifier(n_estimators=4, max_depth=3)),
    "softmax": lambda: _two_outputs(nn.Softmax(1)),
    "log softmax": lambda: _two_outputs(nn.LogSoftmax(1)),
    "written out": lambda: trained(_Written(_products)),
    "searched detector": _searched_detector,
}
KINDS, VARIANTS = list(_BUILDERS), list(_VARIANT_BUILDERS)


@cache
def specimen(kind):
    return (_BUILDERS | _VARIANT_BUILDERS)[kind]()
