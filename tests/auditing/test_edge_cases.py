"""Tests of unusual rewrites, and of the warning about error rates that suggest a wrong call."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support.zoo import X, Y, zoo_model

from unswayed import Detector, UnswayedWarning, audit


def test_a_rewrite_to_an_alias_without_a_column_hides_the_feature():
    names = ["k.dll:OpenA", "k.dll:Send"]
    model = LogisticRegression().fit(X[:, :2], X[:, 0])
    rewrite = {"from": ["k.dll:OpenA"], "to": ["k.dll:OpenW"]}
    threat = {"naming": "windows-api-paper", "rewrite": [rewrite]}
    [row] = audit(model, [{"k.dll:OpenA"}], [1], threat, feature_names=names).rows
    assert (row.witness.remove, row.witness.add) == (["k.dll:OpenA"], ["k.dll:OpenW"])


class ConstantScoreClassifier:
    """A classifier whose scores are constant, so no attack can find the inputs it calls benign."""

    classes_ = np.array([0, 1])

    def predict_proba(self, X):
        return np.tile([0.1, 0.9], (len(X), 1))

    def predict(self, X):
        return X[:, 0].astype(int)


def test_enumeration_tries_the_rewritten_sample_itself():
    model = ConstantScoreClassifier()
    threat = {"rewrite": [{"from": ["a"], "to": ["b"]}]}
    [row] = audit(model, np.array([[1, 0]]), [1], threat, feature_names=["a", "b"]).rows
    assert row.status == "evaded"
    assert (row.witness.remove, row.witness.add) == (["a"], ["b"])


def test_error_rates_that_suggest_swapped_labels_get_a_warning():
    model = zoo_model("logistic").model
    with warnings.catch_warnings(action="error", category=UnswayedWarning):
        audit(model, X, Y, "add")
    with pytest.warns(UnswayedWarning, match=r"misses \d+% .* and flags \d+% .* probably misread"):
        assert "misread" in audit(model, X, 1 - Y, "add").notes[-1]


def test_a_detector_without_any_feature_can_be_audited():
    samples, labels = [{"a"}, {"b"}] * 200, [1, 0] * 200
    detector = Detector({"add": {}, "remove": {}}, fpr=0.1, free_share=0).fit(samples, labels)
    assert audit(detector, samples[:1], [1], threshold=-1).rows[0].status == "proved"


@pytest.mark.slow
def test_a_threshold_that_equals_a_detectors_score_does_not_flag_that_sample():
    detector = Detector("add", fpr=0.3, model="mlp", epochs=3).fit(X, Y)
    for row in np.unique(X, axis=0)[::8, None]:
        [score] = detector.decision_function(row)
        assert audit(detector, row, [1], threshold=score).rows[0].status == "missed"
        just_below = np.nextafter(score, -np.inf)
        assert audit(detector, row, [1], threshold=just_below).rows[0].status != "missed"


def rounds_by_batch(alone, in_a_batch):
    """Return a model under which only the sample {a, b} is at the threshold."""

    def model(rows):
        at_threshold = alone if len(rows) == 1 else in_a_batch
        return np.where(rows.all(axis=1), 2 + at_threshold, 5.0)

    return model


REWRITE = {"add": {}, "rewrite": [{"from": ["a"], "to": ["a", "b"]}]}


@pytest.mark.parametrize("threat", ["add", REWRITE, lambda row: [row | {"a"}, row | {"b"}]])
@pytest.mark.parametrize(("alone", "in_a_batch"), [(0, 1e-9), (1e-9, 0)])
def test_a_verdict_that_depends_on_the_batch_is_not_proved(threat, alone, in_a_batch):
    model = rounds_by_batch(alone, in_a_batch)
    report = audit(model, [set(), {"a"}], [1, 0], threat, feature_names=["a", "b"], threshold=2)
    assert report.rows[0].status in ("evaded", "unknown")


def test_a_module_is_asked_about_a_single_row_in_a_batch_of_one():
    class Module(torch.nn.Module):
        def forward(self, rows):
            return torch.as_tensor(rounds_by_batch(0, 1e-6)(rows.detach().numpy()))

    report = audit(Module(), [set()] * 2, [1, 1], "add", feature_names=["a", "b"], threshold=2)
    assert report.rows[0].status == "evaded"
