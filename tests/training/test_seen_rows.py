"""Tests that empty samples, and samples that the model was trained on, are recognised."""

import numpy as np
import pytest
from support.misreads import FRAME, LABELS, no_warnings

from unswayed import Detector, UnswayedError, UnswayedWarning, audit, load
from unswayed.data.table import table_from_names
from unswayed.training import seen_rows


@pytest.fixture(scope="module")
def model():
    return Detector(fpr=0.1).fit(FRAME, LABELS)


def test_calibrate_refuses_empty_rows(model, detector, table):
    for rows in [set()] * 500, np.zeros((500, 4)):
        with pytest.raises(UnswayedError, match="100% of the rows are empty"):
            model.calibrate(rows, 0.05)
    with pytest.raises(UnswayedError, match="are empty"):
        detector.calibrate([set()] * 500 + [table.features(0)], 0.05)


def random_samples(count, n_features, seed):
    """Draw 0/1 samples. With few features, many of them repeat one another."""
    return (np.random.default_rng(seed).random((count, n_features)) < 0.2).astype(np.float32)


@pytest.mark.parametrize("n_features", [14, 60])
def test_rows_that_the_model_has_seen_are_told_from_fresh_ones(n_features, run):
    X = random_samples(1200, n_features, 0)
    y = (X[:, :4].sum(axis=1) + np.random.default_rng(0).normal(0, 0.5, len(X)) > 1).astype(int)
    Detector(fpr=0.1).fit(X, y).save("m")
    model = load("m")
    fresh = random_samples(1200, n_features, 1)
    fresh = fresh[fresh[:, :4].sum(axis=1) < 2]
    with no_warnings():
        assert not model.calibrate(fresh, 0.1, 0.95).calibration_.on_seen_rows
        assert not audit(model, fresh, np.zeros(len(fresh), int)).notes
    with pytest.warns(UnswayedWarning, match="trained or validated on many of these rows"):
        model.calibrate(np.vstack([X[y == 0], fresh[:300]]), 0.1, 0.95).save("seen")
    text = run("info", "seen").out
    assert ("had seen" in text, "the true FPR is under" in text) == (True, False)
    assert "many of these benign and malicious rows" in audit(model, X, y).notes[0]


def test_a_subset_of_the_fingerprints_is_enough_for_a_large_table(monkeypatch):
    monkeypatch.setattr(seen_rows, "_MAX_FINGERPRINTS", 100)
    trained = table_from_names([str(i), "a"] for i in range(3000))
    fresh = table_from_names([str(i), "a"] for i in range(3000, 6000))
    fingerprints = seen_rows.fingerprints_of(trained)
    _, stored = seen_rows.fingerprints_by_class(fingerprints, trained.y)
    assert len(stored.values) == 100
    assert seen_rows.were_seen(stored, seen_rows.fingerprints_of(trained[:600]))
    assert not seen_rows.were_seen(stored, seen_rows.fingerprints_of(fresh))
    assert seen_rows.fingerprints_of(fresh)[0] == seen_rows.fingerprint_of(["a", "3000", "a"])
