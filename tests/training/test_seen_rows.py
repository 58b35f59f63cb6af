"""Empty rows, and rows that the model has seen, are told from fresh ones."""

import numpy as np
import pytest
from support.misreads import FRAME, LABELS, no_warnings

from unswayed import Detector, UnswayedError, UnswayedWarning, audit, load
from unswayed.data.table import table_of_names
from unswayed.training import seen


@pytest.fixture(scope="module")
def model():
    return Detector(fpr=0.1).fit(FRAME, LABELS)


def test_calibrate_refuses_empty_rows(model, detector, table):
    for rows in [set()] * 500, np.zeros((500, 4)):
        with pytest.raises(UnswayedError, match="100% of the rows are empty"):
            model.calibrate(rows, 0.05)
    with pytest.raises(UnswayedError, match="are empty"):
        detector.calibrate([set()] * 500 + [table.features(0)], 0.05)


def draws(count, width, seed):
    """With a small width, many rows repeat one another."""
    return (np.random.default_rng(seed).random((count, width)) < 0.2).astype(np.float32)


@pytest.mark.parametrize("width", [14, 60])
def test_rows_that_the_model_has_seen_are_told_from_fresh_ones(width, run):
    X = draws(1200, width, 0)
    y = (X[:, :4].sum(axis=1) + np.random.default_rng(0).normal(0, 0.5, len(X)) > 1).astype(int)
    Detector(fpr=0.1).fit(X, y).save("m")
    model, fresh = load("m"), draws(1200, width, 1)
    fresh = fresh[fresh[:, :4].sum(axis=1) < 2]
    with no_warnings():
        assert not model.calibrate(fresh, 0.1, 0.95).calibration_.on_seen_rows
        assert not audit(model, fresh, np.zeros(len(fresh), int)).notes
    with pytest.warns(UnswayedWarning, match="trained or validated on many of these rows"):
        model.calibrate(np.vstack([X[y == 0], fresh[:300]]), 0.1, 0.95).save("seen")
    text = run("info", "seen").out
    assert ("had seen" in text, "the true FPR is under" in text) == (True, False)
    assert "many of these benign and malicious rows" in audit(model, X, y).notes[0]


def test_a_sample_of_fingerprints_serves_for_many_rows(monkeypatch):
    monkeypatch.setattr(seen, "_MOST_KEPT", 100)
    trained, fresh = (table_of_names([str(i), "a"] for i in range(s, s + 3000)) for s in (0, 3000))
    _, kept = seen.remember([trained])
    assert len(kept.values) == 100
    assert seen.were_seen(kept, seen.fingerprints_of(trained[:600]))
    assert not seen.were_seen(kept, seen.fingerprints_of(fresh))
    assert seen.fingerprints_of(fresh)[0] == seen.fingerprint_of(["a", "3000", "a"])
