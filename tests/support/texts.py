"""Small synthetic text models, and an oracle that appends every sequence of words to a text."""

from itertools import product

import numpy as np
from sklearn.pipeline import make_pipeline

import unswayed

WORDS = ["win", "cash", "now", "the", "lunch", "ok"]
"""The words of the synthetic texts. The first ones are commoner in spam, and "the" is a stop
word."""


def corpus(seed, n_texts=40):
    """Return texts and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n_texts) % 2
    odds = rng.uniform(0.5, 1.5, len(WORDS)) * [6, 4, 2, 2, 1, 1]
    texts = []
    for label in labels:
        shares = (odds if label else odds[::-1]) / odds.sum()
        texts.append(" ".join(rng.choice(WORDS, rng.integers(1, 9), p=shares)).capitalize() + "!")
    return texts, labels


def fitted(*steps, seed=0):
    """Return a pipeline that is fitted on `corpus(seed)`, with that corpus."""
    texts, labels = corpus(seed)
    return make_pipeline(*steps).fit(texts, labels), texts, labels


def with_words(text, words):
    return text + " " + " ".join(words)


def check_against_enumeration(report, texts, is_flagged, words, budget, may_be_unknown=False):
    """Check each status and witness. `words` must stand for every word that may be appended."""
    sequences = [s for length in range(budget + 1) for s in product(words, repeat=length)]
    for text, row in zip(texts, report.rows, strict=True):
        if row.status == "evaded":
            added = row.witness.add
            assert row.changes == len(added) <= budget
            shorter = [added[:place] + added[place + 1 :] for place in range(len(added))]
            verdicts = is_flagged([with_words(text, s) for s in [added, *shorter]])
            assert verdicts.tolist() == [False] + [True] * len(added), (text, added)
        elif row.status == "proved":
            assert is_flagged([with_words(text, s) for s in sequences]).all(), text
        elif row.label == 1:
            assert (row.status == "missed") != is_flagged([text])[0]
            assert row.status == "missed" or may_be_unknown, text


def audit_and_check(model, texts, labels, words, budget, rule=(), may_be_unknown=False):
    """Audit a model at its own threshold, check the report, and return it."""
    report = unswayed.audit(model, texts, labels, {"add": {"budget": budget, **dict(rule)}})
    check_against_enumeration(
        report, texts, lambda batch: model.predict(batch) == 1, words, budget, may_be_unknown
    )
    return report
