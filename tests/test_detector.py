"""`Detector` as a scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from unswayed import Detector, Normalizer, UnswayedError, UnswayedWarning, audit


@parametrize_with_checks([Detector(), Normalizer()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_every_kind_of_input_gives_the_same_detector(table, detector):
    frame = pd.DataFrame(table.X.toarray(), columns=table.names)
    sets = [set(table.features(i)) for i in range(len(table))]
    expected = detector.decision_function(table)
    for X in frame.iloc[:, ::-1], frame.astype(bool), sets, pd.Series(sets), table.X, frame.values:
        other = Detector(**detector.get_params() | {"feature_names": table.names}).fit(X, table.y)
        assert (other.decision_function(X) == expected).all()
        assert (detector.decision_function(X) == expected).all()


def test_grid_search_over_a_table_and_a_pipeline(table):
    search = GridSearchCV(Detector("windows-api"), {"fpr": [0.001, 0.1]}, cv=2, error_score="raise")
    assert search.fit(table, table.y).best_params_ == {"fpr": 0.1}
    pipeline = make_pipeline(Normalizer(), Detector())
    search = GridSearchCV(pipeline, {"detector__fpr": [0.1]}, cv=2, error_score="raise")
    assert search.fit(table, table.y).best_score_ > 0.75


def test_labels_may_be_words(table, detector):
    words = np.array(["benign", "malware"])
    other = Detector(**detector.get_params()).fit(table, words[table.y])
    assert (other.predict(table) == words[detector.predict(table)]).all()
    assert audit(other, table[:99], words[table.y[:99]]) == audit(detector, table[:99])


def test_labels_that_would_sort_the_wrong_way_are_refused(table):
    with pytest.raises(UnswayedError, match="would count as malicious"):
        Detector().fit(table, np.array(["good", "bad"])[table.y])


def test_a_threat_that_goes_by_names_needs_them(table):
    with pytest.raises(UnswayedError, match="feature_names"):
        Detector("windows-api").fit(table.X, table.y)


def test_counts_are_read_as_presence_with_a_warning(table, detector):
    with pytest.warns(UnswayedWarning, match="other than 0 and 1"):
        assert (detector.floor(table.X * 3) == detector.floor(table)).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"fpr": 5},
        {"fpr": 0},
        {"fpr": np.nan},
        {"free_share": 1},
        {"method": "x"},
        {"random_state": 0.5},
    ],
)
def test_bad_settings_are_refused(table, settings):
    with pytest.raises(UnswayedError):
        Detector(**settings).fit(table)


@pytest.mark.parametrize("X", [["a", "b"], [["a"], "b"], [["a"], [1]], [{"a": 1}, {"b": 0}]])
def test_rows_that_are_no_collections_of_names_are_refused(detector, X):
    with pytest.raises(UnswayedError, match="collection of names"):
        detector.predict(X)
