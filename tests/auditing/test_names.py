"""Audits of pipelines that start with a DictVectorizer or a FeatureHasher, against enumeration."""

import json
from itertools import chain, combinations, product
from pathlib import Path

import numpy as np
import pytest
import skops.io
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import unswayed
from unswayed import UnswayedError
from unswayed.util.murmur import bucket_of

NAMES = ["exec", "inject", "socket", "read", "paint", "print"]
N_BUCKETS = 4
LOGISTIC = LogisticRegression(C=10)
TREE = DecisionTreeClassifier(random_state=0)


def name_lists(seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(60) % 2
    rates = np.linspace(0.9, 0.2, len(NAMES))
    present = rng.random((len(labels), len(NAMES))) < np.where(labels[:, None], rates, rates[::-1])
    return [[name for name, has in zip(NAMES, row, strict=True) if has] for row in present], labels


def as_dicts(rows):
    return [dict.fromkeys(row, 1) for row in rows]


def unseen_names(per_slot):
    """Return that many names for each bucket and sign."""
    slots = {}
    for name in map("n{}".format, range(400)):
        slots.setdefault(bucket_of(name, N_BUCKETS), []).append(name)
    return [name for names in slots.values() for name in names[:per_slot]]


def check_additions(report, rows, is_flagged, names, budget):
    for row, result in zip(rows, report.rows, strict=True):
        if result.status == "evaded":
            assert len(result.witness.add) <= budget
            assert not is_flagged([result.witness.applied_to(row)])[0]
        elif result.status == "proved":
            absent = [name for name in names if name not in row]
            subsets = chain.from_iterable(combinations(absent, n) for n in range(budget + 1))
            assert is_flagged([[*row, *added] for added in subsets]).all()


PIPELINES = {
    "dict, linear": (DictVectorizer(), MaxAbsScaler(), LOGISTIC),
    "dict, bernoulli": (DictVectorizer(sparse=False), BernoulliNB()),
    "dict, tree": (DictVectorizer(), TREE),
    "dict, tf-idf": (DictVectorizer(), TfidfTransformer(), LOGISTIC),
    "dict, lightgbm": (
        DictVectorizer(),
        LGBMClassifier(n_estimators=8, min_child_samples=3, verbose=-1),
    ),
    "dict, xgboost": (DictVectorizer(), XGBClassifier(n_estimators=4)),
    "dict, threshold": (DictVectorizer(), FixedThresholdClassifier(LOGISTIC, threshold=0.2)),
    "hash, linear": (FeatureHasher(N_BUCKETS), LOGISTIC),
    "hash, multinomial": (FeatureHasher(N_BUCKETS, alternate_sign=False), MultinomialNB()),
    "hash, bernoulli": (FeatureHasher(N_BUCKETS), BernoulliNB()),
    "hash, tree": (FeatureHasher(N_BUCKETS), TREE),
}


@pytest.mark.parametrize("budget", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PIPELINES)
def test_additions_are_decided_exactly(name, budget):
    rows, labels = name_lists()
    model = make_pipeline(*map(clone, PIPELINES[name])).fit(as_dicts(rows), labels)
    report = unswayed.audit(model, as_dicts(rows), labels, f"add:{budget}")
    names = NAMES + unseen_names(budget)
    check_additions(report, rows, lambda batch: model.predict(as_dicts(batch)) == 1, names, budget)
    assert not report.counts["unknown"], report.notes
    assert "tf-idf" in name or not any("black box" in note for note in report.notes)


@pytest.mark.slow
@pytest.mark.parametrize("input_type", ["string", "pair"])
def test_an_unseen_name_is_invented_for_the_best_bucket(input_type):
    def given(rows):
        return rows if input_type == "string" else [[(name, 1) for name in row] for row in rows]

    rows, labels = name_lists()
    model = make_pipeline(FeatureHasher(input_type=input_type), clone(LOGISTIC))
    model.fit(given(rows), labels)
    listed = unswayed.audit(model, given(rows), labels, {"add": {"features": NAMES, "budget": 3}})
    report = unswayed.audit(model, given(rows), labels, {"add": {"features": ["x:*"], "budget": 9}})
    assert listed.counts["proved"]
    assert not report.counts["proved"] + report.counts["unknown"]
    check_additions(report, rows, lambda batch: model.predict(given(batch)) == 1, [], 9)
    assert all(
        name.startswith("x:") for row in report.rows if row.witness for name in row.witness.add
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("final", "threat", "reason"),
    [
        (TREE, "add:1", "too many ways"),
        (LOGISTIC, "add", "too many ways"),
        (LOGISTIC, {"naming": "windows-api"}, "naming rule"),
        (LOGISTIC, {"change": [{"features": ["p*"], "up": 1}]}, "by name"),
    ],
)
def test_nothing_is_proved_if_no_list_stands_for_the_unseen_names(final, threat, reason):
    rows, labels = name_lists()
    model = make_pipeline(FeatureHasher(2048, input_type="string"), clone(final)).fit(rows, labels)
    report = unswayed.audit(model, rows[:4], labels[:4], threat, row_time_limit=0.2)
    assert reason in report.notes[0]
    assert not report.counts["proved"]


def test_swaps_and_lists_of_strings_work_as_on_tables():
    rows, labels = name_lists()
    X = [{"api": row} for row in rows]
    model = make_pipeline(DictVectorizer(), clone(LOGISTIC)).fit(X, labels)
    report = unswayed.audit(model, X, labels, {"swap": [["api=exec", "api=spawn"]]})
    swapped = model.predict([{"api": [name for name in row if name != "exec"]} for row in rows])
    statuses = {row.status for row in report.rows}
    assert {"evaded", "proved"} <= statuses
    for row, stays_flagged in zip(report.rows, swapped, strict=True):
        if row.status in ("evaded", "proved", "unknown"):
            assert row.status == ("proved" if stays_flagged else "evaded")


def mixed_dicts():
    rows, labels = name_lists()
    rng = np.random.default_rng(1)
    X = as_dicts(rows)
    for row, label in zip(X, labels, strict=True):
        row["size"] = int(rng.integers(2, 6) + 2 * label)
        row["packer"] = str(
            rng.choice(["upx", "none", "mew"], p=[0.6, 0.1, 0.3] if label else None)
        )
    return X, labels


@pytest.mark.parametrize(
    "steps",
    [(DictVectorizer(), LOGISTIC), (DictVectorizer(), TREE), (FeatureHasher(N_BUCKETS), LOGISTIC)],
    ids=str,
)
def test_numbers_and_categories_move_under_change_rules(steps):
    X, labels = mixed_dicts()
    model = make_pipeline(*map(clone, steps)).fit(X, labels)
    rules = [{"features": ["size"], "down": 1, "integer": True}, {"features": ["packer"]}]
    report = unswayed.audit(model, X, labels, {"change": rules})
    packers = ["upx", "none", "mew", *map(str, range(60))]
    for row, result in zip(X, report.rows, strict=True):
        if result.status in ("evaded", "proved", "unknown"):
            moves = product([row["size"], row["size"] - 1], packers)
            is_robust = model.predict([row | {"size": s, "packer": p} for s, p in moves]).all()
            assert result.status == ("proved" if is_robust else "evaded")
            assert is_robust or not model.predict([row | result.witness.set])[0]


def test_a_repeated_name_keeps_its_count():
    rows, labels = name_lists()
    model = make_pipeline(FeatureHasher(64, input_type="string"), clone(LOGISTIC)).fit(rows, labels)
    X = [["paint", "exec"], ["paint", *["exec"] * 9]]
    threat = {"add": {"features": ["print", "read"]}}
    assert unswayed.audit(model, X, [1, 1], threat).rows[1].status == "proved"
    assert unswayed.audit(model, X, [1, 1], threat).rows[0].status != "proved"
    assert model[0].input_type == "string"


def test_zeros_that_xgboost_tells_from_absent_names_allow_no_proof():
    rows, labels = name_lists()
    X = [{name: int(name in row) for name in NAMES} for row in rows]
    model = make_pipeline(DictVectorizer(), XGBClassifier(n_estimators=4)).fit(X, labels)
    assert "without zeros" in unswayed.audit(model, X, labels, "add:1").notes[0]


@pytest.mark.parametrize("X", [["exec", "read"], np.ones((2, 6)), [[("a", 1), ("a", 2)], []]])
def test_samples_without_names_are_refused(X):
    rows, labels = name_lists()
    model = make_pipeline(DictVectorizer(), clone(LOGISTIC)).fit(as_dicts(rows), labels)
    with pytest.raises(UnswayedError, match="a list of names"):
        unswayed.audit(model, X, [1, 0], "add")


@pytest.mark.slow
@pytest.mark.parametrize("first", [DictVectorizer(), FeatureHasher(64)], ids=str)
def test_the_command_agrees_with_python(run, first):
    rows, labels = name_lists()
    model = make_pipeline(clone(first), clone(LOGISTIC)).fit(as_dicts(rows), labels)
    skops.io.dump(model, "m.skops")
    lines = (
        json.dumps({"features": row, "label": int(y)}) for row, y in zip(rows, labels, strict=True)
    )
    Path("rows.jsonl").write_text("\n".join(lines))
    result = run("audit", "m.skops", "rows.jsonl", "--threat", "add:1", "--json", "a.json")
    assert result.status == 0, result
    statuses = [row["status"] for row in json.loads(Path("a.json").read_text())["rows"]]
    assert statuses == [row.status for row in unswayed.audit(model, rows, labels, "add:1").rows]
