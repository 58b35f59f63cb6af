"""Audits of scikit-learn's pipelines and ensembles agree with enumeration through `predict`."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn import model_selection, naive_bayes, preprocessing
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from support import zoo, zoo_audits
from support.pipelines import GRID, PIPELINES, bagging, fitted_pipeline, logistic, synthetic_table
from support.seeds import slow_after
from support.value_oracle import check_report

from unswayed import audit

# Every row is labelled malicious, so that all that the model flags are audited.
pytestmark = pytest.mark.filterwarnings("ignore:Before any attack")

GRIDS = {
    "count": np.arange(0, 9.5, 0.5).tolist(),
    "size": [0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5],
    "packer": [*GRID["packer"], "never seen"],
}
COUNT_RULE = {"features": ["count"], "up": 1.5, "range": [0, 9]}
SIZE_RULE = {"features": ["size"], "down": 0.1, "range": [0, 0.5]}
BOUNDED = {"change": [COUNT_RULE, SIZE_RULE, {"features": ["packer"]}]}
BUDGETED = {"add": {"features": ["flag", "size"], "budget": 1}}
REMOVAL = {"remove": {"features": ["flag", "size"], "budget": 1}}
FOLLOWED = [kind for kind in PIPELINES if kind != "unknown branch"]
N_ROWS = 24


def checked_counts(model, X, threat, grids=GRIDS, malicious=1, **options):
    """Audit the first rows, check the report against enumeration, and count the statuses."""

    def is_malicious(samples):
        rows = pd.DataFrame(samples)
        rows = rows.astype({name: float for name in GRID if name in rows and name != "packer"})
        with warnings.catch_warnings(action="ignore"):
            if "threshold" in options:
                return model.predict_proba(rows)[:, malicious] > options["threshold"]
            return model.predict(rows) == malicious

    rows = X[:N_ROWS]
    if "packer" not in X and "change" in threat:
        threat = {"change": [rule for rule in threat["change"] if rule["features"] != ["packer"]]}
    labels = np.full(N_ROWS, malicious)
    report = audit(model, rows, labels, threat, positive=malicious, **options)
    samples = rows.astype(object).where(rows.notna(), None).to_dict("records")
    return check_report(report, is_malicious, samples, threat, grids)


def assert_decided(counts):
    assert counts["unknown"] == 0 < min(counts["proved"], counts["evaded"])


@pytest.mark.parametrize("kind", slow_after(6, FOLLOWED))
def test_every_status_on_a_mixed_table_equals_enumeration(kind):
    model, X, _ = fitted_pipeline(kind)
    grids = GRIDS | {"packer": GRID["packer"]} if kind == "strict one-hot" else GRIDS
    assert_decided(checked_counts(model, X, BOUNDED, grids))


@pytest.mark.parametrize("kind", slow_after(0, FOLLOWED[::5]))
def test_budgets_and_a_first_class_that_is_malicious(kind):
    model, X, _ = fitted_pipeline(kind)
    for counts in (
        checked_counts(model, X, BUDGETED),
        checked_counts(model, X, REMOVAL, malicious=0),
    ):
        assert counts["unknown"] == 0 < counts["proved"] + counts["evaded"]


@pytest.mark.parametrize(
    "kind", slow_after(2, ["gaussian", "perceptron", "soft voting", "bagged xgboost"])
)
def test_a_threshold_applies_to_the_probability(kind):
    model, X, _ = fitted_pipeline(kind)
    assert_decided(checked_counts(model, X, BOUNDED, threshold=0.3))


def test_a_threshold_on_hard_voting_applies_to_its_label():
    model, X, y = fitted_pipeline("hard voting")
    with_threshold, plain = (audit(model, X, y, BUDGETED, threshold=t) for t in (0.5, None))
    assert with_threshold.rows == plain.rows


def test_a_wrapper_may_put_its_threshold_on_baggings_decision_function():
    X, y = synthetic_table(has_packer=False, has_gaps=False)
    model = model_selection.FixedThresholdClassifier(
        bagging(logistic()), threshold=-1, response_method="decision_function"
    )
    assert_decided(checked_counts(model.fit(X, y), X, BOUNDED))


def test_an_unknown_transformer_stops_proofs_only_if_its_columns_move():
    model, X, _ = fitted_pipeline("unknown branch")
    assert_decided(checked_counts(model, X, {"change": [COUNT_RULE]}))
    counts = checked_counts(model, X, BOUNDED)
    assert counts["proved"] == 0 < counts["evaded"]


def test_a_column_of_text_that_does_not_move_stops_nothing():
    X, y = synthetic_table(has_packer=False, has_gaps=False)
    X["subject"] = np.where(y == X["flag"], "free prize", "see you")
    columns = make_column_transformer((TfidfVectorizer(), "subject"), remainder="passthrough")
    assert_decided(checked_counts(make_pipeline(columns, logistic()).fit(X, y), X, BOUNDED))


def test_a_logarithm_is_not_followed_below_its_domain():
    model, X, _ = fitted_pipeline("logarithm")
    threat = {"change": [{"features": ["size"], "down": 5}]}
    counts = checked_counts(model, X, threat, {"size": [-0.99, -0.5, 0]})
    assert counts["proved"] == 0 < counts["evaded"]


ON_BITS = [
    "scaled boosting", "multinomial", "soft voting", "selected", "gaussian", "perceptron", "pca",
    "bagged logistic", "voting forests", "hard voting", "isotonic forest", "scaled lightgbm",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    slow_after(
        2,
        [
            make_pipeline(preprocessing.OneHotEncoder(), logistic()),
            naive_bayes.CategoricalNB(),
            naive_bayes.BernoulliNB(),
            *ON_BITS,
        ],
    ),
)
def test_every_status_on_a_binary_table_equals_enumeration(model, without_enumeration):
    model = fitted_pipeline(model)[0] if isinstance(model, str) else model
    threats = [zoo_audits.THREATS[index] for index in (0, 4, 6)]
    outcomes = zoo_audits.outcomes(zoo.fitted(clone(model)), threats, zoo_audits.ROWS[:20])
    pairs = {(result.status, truth) for result, truth in outcomes}
    assert pairs == {("evaded", "evaded"), ("proved", "proved")}


@pytest.mark.parametrize(
    "kind", slow_after(1, ["one-hot", "categorical histograms", "calibrated pipeline"])
)
def test_the_command_audits_a_skops_file_on_a_mixed_table(run, kind):
    model, X, _ = fitted_pipeline(kind)
    skops.io.dump(model, "m.skops")
    X[:N_ROWS].assign(label=1).to_csv("rows.csv", index=False)
    Path("t.toml").write_text('[[change]]\nfeatures = ["packer"]')
    result = run("audit", "m.skops", "rows.csv", "--threat", "t.toml", "--json", "-")
    assert result.status == 0, result.err
    expected = audit(model, X[:N_ROWS], np.ones(N_ROWS, int), "t.toml")
    assert_decided(expected.counts)
    statuses = [row["status"] for row in json.loads(result.out)["rows"]]
    assert statuses == [row.status for row in expected.rows]
