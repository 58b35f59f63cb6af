"""The audit finds a model's columns, classes and threshold, and knows when not to trust it."""

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_matrix
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import DecisionTreeClassifier
from support.zoo import (
    KINDS,
    NAMES,
    SPACE,
    VARIANTS,
    X,
    Y,
    lightgbm_classifier,
    xgboost_classifier,
    zoo_model,
)
from torch import nn

from unswayed import Normalizer, Table, Threat, UnswayedError, UnswayedWarning, audit
from unswayed.adapters.dispatch import ModelOptions, adapt
from unswayed.adapters.estimators import describe
from unswayed.adapters.libraries.sklearn import convert

ONE_ADDITION = {"add": {"budget": 1, "features": list("bcdeij")}}
ROWS, LABELS = X[:80], Y[:80]
FRAME = pd.DataFrame(ROWS, columns=NAMES)
TABLE = Table(csr_matrix(ROWS), LABELS, NAMES, list(map(str, range(80))))
LISTS = [TABLE.features(i) for i in range(80)]


def statuses(model, rows=ROWS, labels=LABELS, threat=ONE_ADDITION, **options):
    return [row.status for row in audit(model, rows, labels, threat, **options).rows]


@pytest.mark.parametrize(
    "make", [LogisticRegression, DecisionTreeClassifier, lightgbm_classifier, xgboost_classifier]
)
def test_columns_go_by_name_and_without_names_by_position(make):
    nameless = make().set_params(random_state=0).fit(X, Y)
    named = make().set_params(random_state=0).fit(pd.DataFrame(X, columns=NAMES), Y)
    expected = statuses(nameless, feature_names=NAMES)
    assert {"proved", "evaded"} <= set(expected)
    shuffled = FRAME[NAMES[::-1]].assign(extra=1)
    for rows in ROWS, shuffled, TABLE, LISTS:
        assert statuses(named, rows) == expected
    assert statuses(named, ROWS[:, ::-1], feature_names=NAMES[::-1]) == expected
    for rows in shuffled, TABLE, LISTS:
        assert statuses(nameless, rows, feature_names=NAMES) == expected


def test_real_names_that_look_generated_still_go_by_name():
    names, threat = [f"f{i}" for i in range(10)], {"add": {"budget": 1}}
    frame = pd.DataFrame(X, columns=names)
    expected = statuses(zoo_model("logistic").model, threat=threat)
    for model in LogisticRegression(), make_pipeline(Normalizer("add"), LogisticRegression()):
        model.fit(frame, Y)
        assert statuses(model, threat=threat) == expected
        assert statuses(model, ROWS[:, ::-1], threat=threat, feature_names=names[::-1]) == expected


def test_names_that_lightgbm_rewrote_or_refused_are_matched():
    expected = statuses(lightgbm_classifier().fit(X, Y), threat={"add": {"budget": 1}})
    spaced = [f"api {name}" for name in NAMES]
    model = lightgbm_classifier().fit(X, Y, feature_name=spaced)
    assert (
        statuses(model, FRAME.set_axis(spaced, axis=1), threat={"add": {"budget": 1}}) == expected
    )
    real = [f"k.dll:{name}" for name in NAMES]
    assert statuses(model, threat={"add": {"budget": 1}}, feature_names=real) == expected


def test_a_name_without_a_column_can_still_be_swapped_for_one_with():
    model = LogisticRegression().fit([[0, 1], [1, 1], [0, 0], [1, 0]] * 9, [1, 0, 0, 0] * 9)
    threat = {"swap": [["calm", "alias"]]}
    rows = audit(
        model, [["bad", "alias"], ["bad"]], [1, 1], threat, feature_names=["calm", "bad"]
    ).rows
    assert [rows[0].witness.add, rows[0].witness.remove, rows[1].status] == [["calm"], [], "proved"]


@pytest.mark.parametrize(
    ("benign", "malicious", "options"),
    [("safe", "malware", {}), ("good", "evil", {}), (-1, 1, {}), ("Z", "S", {"positive": "S"})],
)
def test_the_malicious_class_is_found_in_any_order(benign, malicious, options):
    expected = statuses(zoo_model("logistic").model, feature_names=NAMES)
    labels = np.where(Y, malicious, benign)
    model = LogisticRegression().fit(X, labels)
    assert statuses(model, labels=labels[:80], feature_names=NAMES, **options) == expected
    assert statuses(model, TABLE, None, **options) == expected


def test_classes_that_do_not_explain_themselves_get_a_warning():
    with pytest.warns(UnswayedWarning, match="the second counts as malicious"):
        audit(LogisticRegression().fit(X, np.where(Y, "S", "B")), TABLE, threat="add")


def test_xgboost_is_audited_on_the_form_of_the_rows():
    model = zoo_model("xgboost, sparse").model
    assert (model.predict(ROWS) != model.predict(TABLE.X)).any()
    with pytest.warns(UnswayedWarning, match="fitted on sparse rows"):
        report = audit(model, ROWS, LABELS, "add")
    assert report.fnr == np.mean(model.predict(ROWS[LABELS == 1]) == 0)
    assert statuses(model, TABLE) == statuses(model, TABLE.X, feature_names=NAMES)
    assert "sparse" in audit(model, TABLE, threat="add").notes[0]


def test_a_function_gets_rows_in_the_form_of_x():
    weights, seen = np.linspace(-1, 2, 10), []

    def score(rows):
        seen.append(type(rows))
        if torch.is_tensor(rows):
            rows = rows.numpy()
        return np.asarray(rows @ weights) - 2

    expected = statuses(score, feature_names=NAMES)
    for rows in TABLE.X, FRAME, torch.tensor(ROWS):
        seen.clear()
        assert statuses(score, rows, feature_names=NAMES) == expected
        assert set(seen) == {type(rows)}
    assert statuses(lambda rows: score(rows) + 5, threshold=5, feature_names=NAMES) == expected


class Backdoored(LogisticRegression):
    """A model that scores like its parent on all samples but one."""

    def decision_function(self, X):
        scores = super().decision_function(X)
        return np.where((csr_matrix(X).toarray() == SPACE[1021]).all(axis=1), -1, scores)


def assert_nothing_proved(model, reason):
    with pytest.warns(UnswayedWarning, match=reason):
        report = audit(model, ROWS, LABELS, ONE_ADDITION, feature_names=NAMES)
    assert reason in report.notes[0]
    assert (report.counts["proved"], report.robust_fnr.upper) == (0, 1)
    assert report.counts["evaded"]


def test_a_model_that_overrides_its_scoring_proves_nothing():
    assert_nothing_proved(Backdoored().fit(X, Y), "replaces its library's `decision_function`")


def test_a_wrong_conversion_proves_nothing(monkeypatch):
    other = LogisticRegression(C=0.9).fit(X, Y)
    original = convert.convert_estimator
    monkeypatch.setattr(convert, "convert_estimator", lambda _, *rest: original(other, *rest))
    assert_nothing_proved(zoo_model("logistic").model, "away from its own scores")


def test_a_wrong_threshold_proves_nothing(monkeypatch):
    wrong = describe._Threshold(-1.0, is_probability=False)
    monkeypatch.setattr(describe, "_default_threshold", lambda *_: wrong)
    assert_nothing_proved(zoo_model("logistic").model, "verdicts do not follow")


def test_a_model_with_noisy_scores_proves_nothing():
    score, noise = zoo_model("logistic").model.decision_function, np.random.default_rng(0).normal
    assert_nothing_proved(lambda rows: score(rows) + noise(0, 0.01, len(rows)), "asked again")


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = zoo_model("linear module").model

    def forward(self, rows):
        # Control flow that depends on the input cannot be traced.
        return self.linear(rows) - 9 if rows.sum() < 0 else self.linear(rows).squeeze()


def hooked():
    module = nn.Sequential(nn.Identity(), zoo_model("linear module").model)
    module[0].register_forward_hook(lambda _, __, rows: rows * rows)
    return module


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_pipeline(PolynomialFeatures(), LogisticRegression()).fit(X, Y),
        lambda: StackingClassifier([("a", LogisticRegression())], cv=2).fit(X, Y),
        lambda: lightgbm_classifier(linear_tree=True).fit(X, Y),
        lambda: lightgbm_classifier(objective="regression").fit(X, Y),
        lambda: xgboost_classifier(objective="binary:logitraw").fit(X, Y),
        lambda: FixedThresholdClassifier(SGDClassifier("modified_huber", random_state=0)).fit(X, Y),
        Branching,
        hooked,
    ],
)
@pytest.mark.slow
def test_what_cannot_be_converted_is_attacked_and_left_unknown(make, without_enumeration):
    report = audit(make(), ROWS, LABELS, ONE_ADDITION, feature_names=NAMES)
    assert "black box" in report.notes[0]
    assert report.counts["proved"] == 0 < min(report.counts["unknown"], report.counts["evaded"])


def test_a_module_is_left_as_it_was():
    module = zoo_model("two logits").model
    module[1].eval()
    module.zero_grad()
    state, modes = str(module.state_dict()), [part.training for part in module.modules()]
    audit(module, ROWS, LABELS, "add")
    assert (state, modes) == (str(module.state_dict()), [p.training for p in module.modules()])
    assert all(weights.grad is None for weights in module.parameters())


def test_no_swap_evades_a_normalizer(table):
    model = make_pipeline(Normalizer("windows-api"), LogisticRegression()).fit(table, table.y)
    plain = LogisticRegression().fit(table.X, table.y)
    normalized, unnormalized = (
        audit(m, table, threat={"naming": "windows-api"}) for m in (model, plain)
    )
    assert normalized.robust_fnr.upper == normalized.fnr < 0.5 < unnormalized.robust_fnr.lower


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: audit(m, ROWS, LABELS), "does not record a threat"),
        (lambda m: audit(m, ROWS, "add"), "third argument is the labels"),
        (lambda m: audit(m, "rows.csv", threat="add"), "read_table"),
        (lambda m: audit(m, {"a", "b"}, [1], "add"), "a list of samples"),
        (lambda _: audit("m.unswayed", ROWS, LABELS), "not a path"),
        (lambda m: audit(m, ROWS, LABELS, ONE_ADDITION), "Give feature_names"),
        (lambda m: audit(m, LISTS, LABELS, "add"), "no feature names of its own"),
        (lambda m: audit(m, ROWS[:, :9], LABELS, "add"), "10 columns without names"),
        (lambda m: audit(m, ROWS, LABELS + 1, "add"), "y holds '2'"),
        (lambda m: audit(m, ROWS, None, "add"), "No row has a label"),
        (lambda m: audit(m, TABLE, threat="add", feature_names=list("klmnopqrst")), "share no"),
        (lambda m: audit(m, TABLE, threat="add", feature_names=["a"] * 10), "are named 'a'"),
        (lambda m: audit(m, TABLE, threat="add", threshold=2), "between 0 and 1"),
        (lambda m: audit(m, TABLE, threat="add", threshold=np.nan), "finite"),
        (lambda m: audit(m, TABLE, threat="add", time_limit=-1), "seconds, 0 or more"),
        (lambda _: audit(7.5, TABLE, threat="add"), "A float cannot be audited"),
        (lambda _: audit(LinearRegression().fit(X, Y), TABLE, threat="add"), "Give a threshold"),
        (
            lambda _: audit(lightgbm_classifier().fit(X, X[:, :2].sum(1)), TABLE, threat="add"),
            "two classes",
        ),
        (lambda _: audit(lambda rows: rows, TABLE, threat="add"), "one score or two"),
        (lambda _: audit(lambda rows: rows[:, 0] * np.nan, TABLE, threat="add"), "not a number"),
        (lambda _: audit(nn.Linear(4, 1), TABLE, threat="add"), "rows of 10 features"),
    ],
)
def test_a_bad_call_says_why(call, message):
    with pytest.raises(UnswayedError, match=message):
        call(zoo_model("logistic").model)


@pytest.mark.parametrize("make", [lightgbm_classifier, xgboost_classifier])
def test_a_booster_of_three_classes_is_refused(make):
    model = make().fit(X, X[:, :2].sum(1))
    with pytest.raises(UnswayedError, match="two classes"):
        audit(
            model.booster_ if make is lightgbm_classifier else model.get_booster(),
            TABLE,
            threat="add",
        )


def test_a_threshold_around_a_model_that_was_fitted_before_is_honoured():
    model = zoo_model("logistic").model
    expected = statuses(model, TABLE, threshold=0.8)
    assert statuses(FixedThresholdClassifier(model, threshold=0.8), TABLE) == expected


@pytest.mark.parametrize("kind", [*KINDS, *VARIANTS])
def test_a_target_can_be_sent_to_a_worker(kind):
    case = zoo_model(kind)
    options = ModelOptions(names=NAMES, threshold=case.options.get("threshold"))
    target, table = adapt(case.model, case.form(X), Y, Threat.load("add"), options)
    copy = cloudpickle.loads(cloudpickle.dumps(target))
    encoded = target.encoder.encode(table)
    assert np.array_equal(copy.predict(encoded), target.predict(encoded))
