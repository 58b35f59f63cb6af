"""Tests of fitting a detector: the validation split, the thresholds and the certified submodel."""

import numpy as np
import pytest
from scipy.stats import binomtest

from unswayed import Detector, Threat, UnswayedError, UnswayedWarning
from unswayed.data.rows import Row
from unswayed.data.table import table_from_rows
from unswayed.models.tree_ensemble import LEAF, Tree
from unswayed.results.detection import Rate
from unswayed.training.splits import split_for_validation
from unswayed.training.thresholds import choose_threshold, false_positives_allowed
from unswayed.training.trees import boosting, model_selection
from unswayed.workflows.synthetic import synthetic_rows


@pytest.fixture(scope="module")
def validation():
    return table_from_rows(synthetic_rows(2000, seed=2))


def test_equal_normal_forms_stay_on_one_side():
    rows = [
        Row(str(i), i % 2 if i < 190 else copy, features=[f"{copy}.dll:F{i}x{'AW'[copy]}"])
        for i in range(200)
        for copy in range(2)
    ]
    train, held_out, _ = split_for_validation(
        table_from_rows(rows), Threat.load("windows-api"), seed=0
    )
    assert not set(train.ids) & set(held_out.ids)
    assert len(held_out) == 100


@pytest.mark.parametrize("method", ["certified", "natural", "normalized"])
@pytest.mark.parametrize("fpr", [0.03, 0.1])
def test_the_threshold_uses_the_allowed_fpr_and_the_reported_rates_match_predict(
    table, validation, method, fpr
):
    detector = Detector("windows-api", method=method, fpr=fpr).fit(table, validation=validation)
    flagged = detector.predict(validation) == 1
    malicious = validation.y == 1
    rates = detector.validation_
    assert rates.fpr == Rate(flagged[~malicious].sum(), 1000)
    assert 0.8 * fpr <= rates.fpr.value <= fpr
    assert rates.fnr == Rate((~flagged[malicious]).sum(), 1000)
    uncertified = Rate((detector.floor(validation)[malicious] <= 0).sum(), 1000)
    assert rates.certified_fnr == (uncertified if method == "certified" else None)


def test_the_free_part_flags_malware_that_the_core_misses(table, validation):
    rates = Detector("windows-api", fpr=0.1).fit(table, validation=validation).validation_
    assert rates.fnr.count < rates.certified_fnr.count


def test_too_few_benign_samples_leave_the_free_part_out_and_say_so(table):
    with pytest.warns(UnswayedWarning) as caught:
        detector = Detector(fpr=0.01).fit(table)
    assert "that takes 300" in str(caught[0].message)
    assert "(the free part) is left out" in str(caught[1].message)
    without = Detector(fpr=0.01, free_share=0).fit(table)
    assert (detector.decision_function(table) == without.floor(table)).all()


def test_ties_at_the_threshold_stay_within_the_rate():
    assert choose_threshold(np.array([1.0, 2, 2, 2, 3]), false_positives=2) == 2
    assert false_positives_allowed(0.29, 100) == 29


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 50), (7, 7)])
def test_intervals_are_the_exact_binomial_ones(count, total):
    assert Rate(count, total).interval == pytest.approx(binomtest(count, total).proportion_ci())


def test_the_seed_decides_the_model_and_the_order_of_rows_does_not(table):
    first, again, other = (
        Detector(random_state=seed).fit(rows).decision_function(table)
        for seed, rows in [(0, table), (0, table[::-1]), (1, table)]
    )
    np.testing.assert_allclose(first, again, atol=1e-6)
    assert not np.allclose(first, other)


def test_a_core_ignores_features_that_can_be_both_added_and_removed(table):
    with pytest.warns(UnswayedWarning, match="found no feature"):
        detector = Detector({"add": {}, "remove": {}}, fpr=0.1, free_share=0).fit(table)
    assert not detector.predict(table).any()


def test_trees_that_break_their_constraints_never_become_a_detector(table, monkeypatch):
    read_trees = boosting.read_trees
    falling_tree = Tree([0, LEAF, LEAF], [100.0, 0.0])
    monkeypatch.setattr(model_selection, "select_shares", lambda each, _: (np.ones(len(each)), 0))
    monkeypatch.setattr(boosting, "read_trees", lambda *args: [*read_trees(*args), falling_tree])
    assert (Detector(free_share=0).fit(table).floor(table) > 0).any()
    monkeypatch.setattr(boosting, "enforce_monotonicity", lambda tree, *_: tree)
    with pytest.raises(UnswayedError, match="certificate does not hold"):
        Detector(free_share=0).fit(table)


def test_a_minimum_count_applies_to_swap_groups_and_keeps_the_columns_of_a_plain_matrix():
    rows = [[f"{i}.dll:Send", f"Rare{i}", "Bad"] if i % 2 else [f"{i}.dll:Send"] for i in range(40)]
    labels = [i % 2 for i in range(40)]
    options = {"threat": "windows-api", "min_count": 5, "fpr": 0.3}
    detector = Detector(**options).fit(rows, labels, validation=(rows, labels))
    assert set(detector.feature_names_in_) == {"Bad", *(f"{i}.dll:Send" for i in range(40))}
    X = np.column_stack([labels, np.eye(40)])
    assert Detector(min_count=5, fpr=0.3).fit(X, labels).predict(X).tolist() == labels
    with pytest.raises(UnswayedError, match="Lower --min-count"):
        Detector(min_count=50).fit(X, labels)
