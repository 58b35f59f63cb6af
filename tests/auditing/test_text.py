"""Audits of models on raw text, against enumeration through each pipeline's own `predict`."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, Normalizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support.texts import (
    WORDS,
    audit_and_check,
    check_against_enumeration,
    corpus,
    fitted,
    with_words,
)

import unswayed
from unswayed import UnswayedError
from unswayed.errors import UnswayedWarning
from unswayed.models.text.ngrams import NgramCounter
from unswayed.util.murmur import bucket_of

N_BUCKETS = 4
ANY_WORD = [*WORDS, "unseen"]
# One word for each bucket and sign.
ANY_HASHED_WORD = list({bucket_of(f"w{i}", N_BUCKETS): f"w{i}" for i in range(200)}.values())
LOGISTIC = LogisticRegression(C=10)


def hashing(**options):
    return HashingVectorizer(n_features=N_BUCKETS, **options)


EXACT = {
    "counts": (CountVectorizer(), LOGISTIC),
    "binary": (CountVectorizer(binary=True, stop_words="english"), RidgeClassifier()),
    "multinomial": (CountVectorizer(), MultinomialNB()),
    "complement": (TfidfVectorizer(), ComplementNB()),
    "bernoulli": (TfidfVectorizer(), BernoulliNB()),
    "tf-idf": (TfidfVectorizer(), LOGISTIC),
    "sublinear": (TfidfVectorizer(sublinear_tf=True, norm="l1"), LOGISTIC),
    "no norm": (TfidfVectorizer(sublinear_tf=True, norm=None), LOGISTIC),
    "selected after": (CountVectorizer(), TfidfTransformer(), SelectKBest(chi2, k=3), LOGISTIC),
    "selected before": (CountVectorizer(), SelectKBest(chi2, k=4), TfidfTransformer(), LOGISTIC),
    "scaled": (CountVectorizer(), MaxAbsScaler(), Normalizer(), LOGISTIC),
    "hashing": (hashing(), LOGISTIC),
    "binary hashing": (hashing(binary=True), LOGISTIC),
    "plain hashing": (hashing(norm=None), StandardScaler(with_mean=False), LOGISTIC),
    "hashing, bernoulli": (hashing(), BernoulliNB()),
    "hashing, tf-idf": (hashing(), TfidfTransformer(), LOGISTIC),
    "unsigned hashing": (hashing(alternate_sign=False, norm="l1"), MultinomialNB()),
    "bigrams": (CountVectorizer(ngram_range=(1, 2), stop_words=["the"]), LOGISTIC),
    "only bigrams": (CountVectorizer(ngram_range=(2, 2), binary=True), MultinomialNB()),
    "bigram tf-idf": (TfidfVectorizer(ngram_range=(1, 2)), LOGISTIC),
    "trigram tf-idf": (TfidfVectorizer(ngram_range=(1, 3), sublinear_tf=True), LOGISTIC),
    "trigrams, l1": (TfidfVectorizer(ngram_range=(2, 3), norm="l1", min_df=2), LOGISTIC),
}


def check_exact(name, seed, budget):
    """Check one pipeline under a benign and under a malicious bias, and count the statuses."""
    model, texts, labels = fitted(*map(clone, EXACT[name]), seed=seed)
    words = ANY_HASHED_WORD if "hashing" in name else ANY_WORD
    counts = Counter()
    for shift in (-0.5, 2.5) if hasattr(model[-1], "intercept_") else (0,):
        if shift:
            model[-1].intercept_ += shift
        report = audit_and_check(model, texts[:16], labels[:16], words, budget)
        assert not any(row.proof == "enumeration" for row in report.rows)
        counts += report.counts
    return counts


@pytest.mark.parametrize("name", EXACT)
def test_linear_pipelines_are_decided_exactly(name):
    counts = check_exact(name, seed=0, budget=2)
    assert counts["proved"] + counts["evaded"]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
def test_linear_pipelines_are_decided_exactly_under_a_larger_budget(name):
    counts = check_exact(name, seed=2, budget=3)
    assert counts["proved"] + counts["evaded"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tf-idf", "hashing", "bigram tf-idf", "trigrams, l1"])
def test_a_threshold_just_beside_the_true_minimum_is_decided(name):

    model, texts, _ = fitted(*map(clone, EXACT[name]))
    words = ANY_HASHED_WORD if "hashing" in name else ANY_WORD
    for text in texts[1:6:2]:
        reachable = [with_words(text, s) for n in range(4) for s in product(words, repeat=n)]
        lowest = model.predict_proba(reachable)[:, 1].min()
        statuses = [
            unswayed.audit(model, [text], [1], "add:3", threshold=threshold).rows[0].status
            for threshold in (lowest * 0.999, lowest, lowest * 1.001)
        ]
        assert statuses[0] == "proved"
        assert statuses[1] != "proved"
        assert statuses[2] in ("evaded", "missed")


def with_weights(vectorizer, weights, bias):
    """Return a pipeline whose vocabulary and weights are given."""
    vectorizer.set_params(vocabulary=list(weights))
    model, *_ = fitted(vectorizer, LogisticRegression())
    model[-1].coef_[:] = list(weights.values())
    model[-1].intercept_[:] = bias
    return model


def outcome(model, text, threat, **options):
    [row] = unswayed.audit(model, [text], [1], threat, **options).rows
    return row.witness.add if row.witness else row.status


def test_a_tie_is_benign_and_the_budget_counts_repeats():
    model = with_weights(CountVectorizer(), {"win": 3, "ok": -1}, bias=0)
    assert outcome(model, "win", "add:2") == "proved"
    assert outcome(model, "win", "add:3") == ["ok"] * 3
    assert outcome(model, "win " * 500, "add") == ["ok"] * 1500
    assert outcome(model, "win " * 500, "add:1499") == "proved"


def test_the_ngram_at_the_join_counts_even_across_a_stop_word():
    vectorizer = CountVectorizer(ngram_range=(1, 2), stop_words=["the"])
    model = with_weights(vectorizer, {"win": 1, "win ok": -2, "ok": 0.5}, bias=0)
    assert outcome(model, "Win the...", "add:1") == ["ok"]
    assert outcome(model, "Win a prize", "add:1") == "proved"


def test_an_unknown_word_keeps_two_words_apart():
    weights = {"win": 1, "ok": -1, "win ok": 5}
    model = with_weights(CountVectorizer(ngram_range=(1, 2)), weights, bias=0)
    assert outcome(model, "win", "add:1") == "proved"
    separator, last = outcome(model, "win", "add:2")
    assert (separator not in weights, last) == (True, "ok")
    assert outcome(model, "win", {"add": {"features": ["win", "ok"], "budget": 2}}) == "proved"


def test_patterns_and_exceptions_restrict_the_words():
    vectorizer = CountVectorizer(strip_accents="unicode")
    model = with_weights(vectorizer, {"win": 1, "cafe": -2, "ok": -2}, bias=0)
    assert outcome(model, "win", {"add": {"features": ["Café"]}}) == ["Café"]
    assert outcome(model, "win", {"add": {"features": ["O*"]}}) == ["ok"]
    assert outcome(model, "win", {"add": {"features": ["w*", "other"]}}) == "proved"
    assert outcome(model, "win", {"add": {"except": ["ok", "c*"]}}) == "proved"
    with pytest.warns(UnswayedWarning, match="does not stop 'OK'"):
        assert outcome(model, "win", {"add": {"except": ["OK", "c*"]}}) == ["ok"]
    with pytest.raises(UnswayedError, match="is 2 words"):
        outcome(model, "win", {"add": {"features": ["ok ok"]}})


def test_a_word_is_invented_for_a_bucket_that_no_text_reaches():
    model, *_ = fitted(HashingVectorizer(), LogisticRegression())
    bucket, sign = bucket_of("win", 2**20)
    model[-1].coef_[:] = 0
    model[-1].coef_[0, [bucket, 12345]] = sign, 5
    model[-1].intercept_[:] = 0
    [word] = outcome(model, "win win", {"add": {"features": ["re*ing"], "budget": 1}})
    assert (word[:2], word[-3:], bucket_of(word, 2**20)) == ("re", "ing", (12345, -1))
    assert outcome(model, "win win", {"add": {"features": WORDS, "budget": 9}}) == "proved"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["binary", "tf-idf", "sublinear", "hashing", "bigram tf-idf"])
def test_proofs_without_a_budget_hold_for_long_sequences(name):
    model, texts, labels = fitted(*map(clone, EXACT[name]))
    rng = np.random.default_rng(0)
    counts = Counter()
    for words in WORDS[:1], WORDS[:2], WORDS[1:4], WORDS:
        report = unswayed.audit(model, texts[:10], labels[:10], {"add": {"features": words}})
        counts += report.counts
        for text, row in zip(texts, report.rows, strict=False):
            if row.status == "proved":
                added = [
                    rng.choice(words, 2**n, p=rng.dirichlet([0.5] * len(words))) for n in range(9)
                ]
                assert model.predict([with_words(text, s) for s in added]).all()
    assert counts["evaded"]
    assert counts["proved"] or "hashing" in name or "bigram" in name


def test_hashed_bigrams_get_a_sound_bound():
    model, texts, labels = fitted(
        HashingVectorizer(n_features=8, ngram_range=(1, 2)), clone(LOGISTIC)
    )
    model[-1].intercept_ += 2
    words = [f"w{i}" for i in range(200)]
    counts = audit_and_check(model, texts, labels, words, 1, may_be_unknown=True).counts
    assert counts["proved"]
    assert counts["evaded"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        (CountVectorizer(), SelectKBest(chi2, k=5), DecisionTreeClassifier(random_state=0)),
        (
            CountVectorizer(binary=True, ngram_range=(1, 2)),
            RandomForestClassifier(4, random_state=0),
        ),
        (hashing(norm=None), GradientBoostingClassifier(n_estimators=8, random_state=0)),
    ],
    ids=["tree", "forest", "boosting"],
)
def test_trees_on_counts_get_a_sound_bound(steps):
    model, texts, labels = fitted(*map(clone, steps))
    words = [*ANY_WORD, *ANY_HASHED_WORD]
    reports = [
        audit_and_check(model, texts, labels, words, 1, may_be_unknown=True),
        audit_and_check(model, texts[:12], labels[:12], words, 2, may_be_unknown=True),
        audit_and_check(model, texts, labels, WORDS[:2], 2, {"features": WORDS[:2]}),
    ]
    assert any(row.proof == "bound" for report in reports for row in report.rows)
    assert reports[0].counts["evaded"]


CALIBRATED = {
    "one member": (TfidfVectorizer(), CalibratedClassifierCV(LOGISTIC, cv=2, ensemble=False)),
    "folds": (TfidfVectorizer(), CalibratedClassifierCV(RidgeClassifier(), cv=3)),
    "isotonic": (
        CountVectorizer(),
        CalibratedClassifierCV(MultinomialNB(), method="isotonic", cv=2),
    ),
    "outside": (
        CalibratedClassifierCV(make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LOGISTIC), cv=2),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALIBRATED)
@pytest.mark.parametrize("threshold", [0.2, 0.5])
def test_calibrated_linear_models_get_a_sound_bound(name, threshold):
    texts, labels = corpus(0)
    model = make_pipeline(*map(clone, CALIBRATED[name])).fit(texts, 1 - labels)
    report = unswayed.audit(
        model, texts[:16], 1 - labels[:16], "add:2", threshold=threshold, positive=0
    )
    check_against_enumeration(
        report,
        texts[:16],
        lambda batch: model.predict_proba(batch)[:, 0] > threshold,
        ANY_WORD,
        2,
        may_be_unknown=name != "one member",
    )
    assert report.counts["proved"] or threshold == 0.5


BLACK_BOXES = {
    "counts characters": (CountVectorizer(analyzer="char_wb", ngram_range=(2, 3)), LOGISTIC),
    "own function as `tokenizer`": (
        CountVectorizer(tokenizer=str.split, token_pattern=None),
        LOGISTIC,
    ),
    "may look across a space": (CountVectorizer(token_pattern=r"\w+(?: now)?"), LOGISTIC),
    "may overflow": (CountVectorizer(dtype=np.int8), LOGISTIC),
    "not plain counts": (TfidfVectorizer(), DecisionTreeClassifier(random_state=0)),
    "first step": (make_union(CountVectorizer(), hashing()), LOGISTIC),
    "`binarize`": (TfidfVectorizer(), BernoulliNB(binarize=0.4)),
    "max norm": (CountVectorizer(), Normalizer("max"), LOGISTIC),
    "inside another": (
        VotingClassifier([("a", make_pipeline(CountVectorizer(), LOGISTIC))], voting="soft"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("reason", BLACK_BOXES)
def test_black_boxes_are_attacked_and_proved_only_by_enumeration(reason):
    model, texts, labels = fitted(*map(clone, BLACK_BOXES[reason]))
    report = audit_and_check(model, texts[:12], labels[:12], [], 3, may_be_unknown=True)
    exhaustive = audit_and_check(model, texts[:12], labels[:12], WORDS, 3, {"features": WORDS})
    assert reason in report.notes[0]
    assert report.counts["evaded"] >= exhaustive.counts["evaded"]
    assert not report.counts["proved"]
    assert {row.proof for row in exhaustive.rows} <= {None, "enumeration"}


def test_nothing_is_proved_if_the_conversion_is_wrong(monkeypatch):
    model, texts, labels = fitted(CountVectorizer(), LogisticRegression())
    monkeypatch.setattr(NgramCounter, "tokens", lambda self, text: text.split())
    report = unswayed.audit(model, texts, labels, "add:1")
    assert "away from its own scores" in report.notes[0]
    assert not report.counts["proved"]


@pytest.mark.parametrize("positive", ["a", "b"])
@pytest.mark.parametrize("final", [LOGISTIC, MultinomialNB(), RidgeClassifier()], ids=str)
def test_the_threshold_and_the_malicious_class_are_honoured(final, positive):
    texts, labels = corpus(0)
    y = np.where(labels, positive, "ab".replace(positive, ""))
    model = make_pipeline(CountVectorizer(), clone(final)).fit(texts, y)
    report = unswayed.audit(model, texts, y, "add:1", threshold=0.3, positive=positive)

    def is_flagged(batch):
        if hasattr(model, "predict_proba"):
            return model.predict_proba(batch)[:, "ab".index(positive)] > 0.3
        return model.decision_function(batch) * (1 if positive == "b" else -1) > 0.3

    check_against_enumeration(report, texts, is_flagged, ANY_WORD, 1)
    assert report.counts["proved"]


def test_a_probability_that_is_no_sigmoid_is_not_converted():
    final = SGDClassifier("modified_huber", alpha=1, random_state=0)
    model, texts, labels = fitted(CountVectorizer(), final)
    report = unswayed.audit(model, texts, labels, "add:1", threshold=0.7)
    assert "not a sigmoid" in report.notes[0]


def test_searches_and_threshold_wrappers_are_seen_through():
    texts, labels = corpus(0)
    inner = make_pipeline(TfidfVectorizer(), FixedThresholdClassifier(LOGISTIC, threshold=0.8))
    search = GridSearchCV(inner, {"tfidfvectorizer__binary": [False, True]}, cv=2)
    outer = FixedThresholdClassifier(make_pipeline(TfidfVectorizer(), LOGISTIC), threshold=0.2)
    for model in search, outer:
        assert audit_and_check(model.fit(texts, labels), texts, labels, ANY_WORD, 1).counts[
            "proved"
        ]


def test_every_form_of_x_gives_the_same_report():
    model, texts, labels = fitted(CountVectorizer(), LogisticRegression())
    expected = unswayed.audit(model, texts, labels, "add:2")
    series = pd.Series(texts, index=range(len(texts), 0, -1))
    for X in tuple(texts), np.array(texts), series, pd.DataFrame({"n": 1, "body": series}):
        assert unswayed.audit(model, X, labels, "add:2") == expected
    assert expected.threat == "An attacker may append any words (at most 2)."
    assert any("Only appending" in note for note in expected.notes)


def test_a_column_transformer_keeps_the_other_columns_fixed():
    texts, labels = corpus(0)
    links = np.random.default_rng(0).poisson(1 + 2 * labels)
    frame = pd.DataFrame({"links": links, "body": texts}, index=range(len(texts), 0, -1))
    branches = [("links", StandardScaler(), ["links"]), ("words", TfidfVectorizer(), "body")]
    columns = ColumnTransformer(branches, transformer_weights={"words": 2})
    model = make_pipeline(columns, clone(LOGISTIC)).fit(frame, labels)
    report = unswayed.audit(model, frame, labels, {"add": {"except": ["links"], "budget": 2}})
    assert report.counts["proved"]
    for row in range(1, 20, 2):
        check_against_enumeration(
            type("Report", (), {"rows": [report.rows[row]]}),
            [texts[row]],
            lambda batch, row=row: (
                model.predict(pd.DataFrame({"links": links[row], "body": batch})) == 1
            ),
            ANY_WORD,
            2,
        )
    open_threat = unswayed.audit(model, frame, labels, "add:2")
    assert "also covers 'links'" in open_threat.notes[0]
    assert (open_threat.counts["proved"], open_threat.counts["evaded"]) == (
        0,
        report.counts["evaded"],
    )


@pytest.mark.parametrize(
    "threat",
    [
        None,
        "windows-api",
        "linf:0.1",
        {"remove": {}},
        {"add": {}, "swap": [["win", "ok"]]},
        {"rewrite": [{"from": ["win"], "to": []}]},
        {"change": [{"features": ["win"], "up": 1}]},
        [({"win"}, {"ok"})],
    ],
    ids=str,
)
def test_other_rules_are_refused(threat):
    model, texts, labels = fitted(CountVectorizer(), MultinomialNB())
    with pytest.raises(UnswayedError, match="such as add:5"):
        unswayed.audit(model, texts, labels, threat)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (["win", None], {}, "row 1 of X is a NoneType"),
        (np.ones((2, 6)), {}, "list of strings"),
        (pd.DataFrame({"a": ["x", "y"], "b": ["x", "y"]}), {}, "several"),
        (["win", "ok"], {"feature_names": ["win"]}, "no use for feature names"),
        (["win", "ok"], {"threshold": 0}, "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(X, options, message):
    model, *_ = fitted(CountVectorizer(), MultinomialNB())
    with pytest.raises(UnswayedError, match=message):
        unswayed.audit(model, X, [1, 0], "add", **options)


def test_a_vectorizer_that_opens_files_is_refused():
    model, texts, labels = fitted(CountVectorizer(), MultinomialNB())
    model[0].input = "filename"
    with pytest.raises(UnswayedError, match="opens files"):
        unswayed.audit(model, texts, labels, "add")


def test_without_time_every_flagged_row_is_unknown():
    model, texts, labels = fitted(CountVectorizer(), MultinomialNB())
    report = unswayed.audit(model, texts, labels, "add:2", time_limit=0)
    assert report.stopped == "time_limit"
    assert report.counts["proved"] == report.counts["evaded"] == 0
