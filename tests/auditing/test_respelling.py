"""Audits of models that do not normalise, under the threat `text`, against enumeration."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from support.mail import labelled_texts

from unswayed import Threat, audit

COLUMNS = ["free", "FREE", "win", "lunch", "@trusted"]
GROUPS = [[0, 1], [2], [3]]


def reachable(row, budget, highest):
    """List the rows that respelling and adding lead to, with no count above `highest`."""
    found = []
    for other in product(range(highest + 1), repeat=len(COLUMNS)):
        if highest == 1:  # A word that is present may occur any number of times.
            gains = [any(other[c] for c in group) and not row[group].any() for group in GROUPS]
        else:
            gains = [sum(other[c] for c in group) > row[group].sum() for group in GROUPS]
        if other[-1] == row[-1] and sum(gains) <= budget:
            found.append(other)
    return pd.DataFrame(found, columns=COLUMNS)


@pytest.mark.parametrize("highest", [1, 2])
@pytest.mark.parametrize("budget", [0, 1])
def test_statuses_on_a_table_agree_with_enumeration(highest, budget):
    threat = {"naming": "text", "add": {"budget": budget, "except": ["@*"]}}
    seen = set()
    for seed in range(8):
        random = np.random.default_rng(seed)
        X = pd.DataFrame(random.integers(0, highest + 1, (60, 5)), columns=COLUMNS)
        X["@trusted"] = X["@trusted"].clip(upper=1)
        if seed % 4 == 3:
            X["FREE"] %= 2
        scores = X @ random.normal(size=5) - (2 + seed) * X["@trusted"]
        y = (scores > scores.median()).astype(int)
        model = DecisionTreeClassifier(max_depth=3) if seed % 2 else LogisticRegression()
        model.fit(X, y)
        report = audit(model, X[:16], y[:16], threat, row_time_limit=0.2)
        for row, result in zip(X[:16].to_numpy(), report.rows, strict=True):
            seen.add(result.status)
            if result.status == "proved":
                assert model.predict(reachable(row, budget, highest + (highest > 1))).all()
            elif result.status == "evaded" and highest == 1:
                assert not model.predict(reachable(row, budget, highest)).all()
            elif result.status == "evaded":
                changed = dict(zip(COLUMNS, row, strict=True)) | result.witness.set
                assert not model.predict(pd.DataFrame([changed]))[0]
                assert np.sum(list(changed.values()) > row) <= budget
    assert {"proved", "evaded"} <= seen


def test_respelling_a_counted_word_removes_it():
    X = pd.DataFrame({"free": [3, 0] * 5, "lunch": [0, 2] * 5})
    y = [1, 0] * 5
    model = DecisionTreeClassifier().fit(X[["free"]], y)
    assert audit(model, X[["free"]], y, "add").rows[0].status == "proved"
    assert audit(model, X[["free"]], y, "text").rows[0].witness.set["free"] < 2


def test_a_count_that_moves_to_a_harmless_spelling_is_not_proved():
    X = pd.DataFrame({"lunch": [0, 0, 3] * 4, "LUNCH": [3, 0, 0] * 4})
    y = [1, 1, 0] * 4
    model = DecisionTreeClassifier().fit(X, y)
    assert audit(model, X, y, {"naming": "text"}).rows[0].status != "proved"


@pytest.mark.parametrize("vectorizer", [CountVectorizer(), TfidfVectorizer(ngram_range=(1, 2))])
def test_raw_text_is_evaded_by_checked_respellings_and_never_proved(vectorizer):
    texts, y = zip(*labelled_texts(40), strict=True)
    model = make_pipeline(vectorizer, LogisticRegression()).fit(texts, y)
    assert audit(model, texts, y, "add:1").counts["proved"] > 10
    report = audit(model, texts, y, "text:1")
    assert (report.counts["evaded"], report.counts["proved"]) == (20, 0)
    normal_form = Threat.load("text").normal_form
    for text, row in zip(texts[1::2], report.rows[1::2], strict=True):
        swaps = {s.remove[0]: s.add[0] for s in row.witness.steps if s.move == "swap"}
        assert sorted(swaps) == row.witness.remove
        assert all(normal_form(old) == normal_form(new) for old, new in swaps.items())
        respelt = re.sub(r"\S+", lambda word, swaps=swaps: swaps.get(word[0], word[0]), text)
        assert len(row.witness.add) <= 1
        assert not model.predict([" ".join([respelt, *row.witness.add])])[0]


@pytest.mark.parametrize("threat", [{"naming": "text"}, "text:1"])
def test_a_text_among_other_columns_is_not_taken_to_be_fixed(threat):
    texts, y = zip(*labelled_texts(40), strict=True)
    X = pd.DataFrame({"body": texts, "@signed": 0})
    columns = make_column_transformer((CountVectorizer(), "body"), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(X, y)
    assert not audit(model, X, y, threat).counts["proved"]
