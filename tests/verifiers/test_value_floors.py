"""Floors, radii and explanations of detectors on values, against exhaustive enumeration."""

import random
from math import inf

import numpy as np
import pytest
from support.value_grid import (
    GRID,
    ROWS,
    labelled_rows,
    random_detector,
    random_rules,
    reachable,
)

from unswayed import Detector, Threat
from unswayed.data.arrays import as_table
from unswayed.data.table import table_rows
from unswayed.extractors.kinds import ModelKinds
from unswayed.models.conditions import ValueInputs
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.flat_trees import LEAF
from unswayed.models.or_features import OrFeatures
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.scoring import Scorer
from unswayed.threats.domains import NUMERIC

TABLE = as_table(ROWS, None, "the test", keep_values=True)
pytestmark = pytest.mark.filterwarnings("ignore::unswayed.UnswayedWarning")


def check_against_enumeration(model, rules, rng, n_rows):
    """Check floors and radii of random rows. Return the floors, and the true lowest core scores."""
    raw_scores = model.submodel_scores(model.encode(TABLE))["core"] - model.core.threshold
    score_of = dict(zip((tuple(row.values()) for row in ROWS), raw_scores, strict=True))
    chosen = rng.sample(range(len(ROWS)), n_rows)
    floors = model.table_floors(TABLE[chosen])
    radii = model.radii(model.encode(TABLE[chosen]), floors)
    max_additions, max_removals = (rules.get(k, {}).get("budget", inf) for k in ("add", "remove"))
    lowest = []
    for index, floor, radius in zip(chosen, floors, radii, strict=True):
        found = [(score_of[values], a, r) for values, a, r in reachable(rules, ROWS[index])]
        lowest.append(min(s for s, a, r in found if a <= max_additions and r <= max_removals))
        assert floor <= lowest[-1], (rules, ROWS[index])
        assert not radius or all(s > 0 for s, a, r in found if a + r <= radius)
    return floors, np.array(lowest)


@pytest.mark.parametrize("seed", range(40))
def test_no_reachable_row_scores_under_the_floor_of_arbitrary_trees(seed):
    rng = random.Random(seed)
    rules = random_rules(rng)
    check_against_enumeration(random_detector(rng, rules), rules, rng, 20)


def change(name, **keys):
    return {"features": [name], "up": 0, "down": 0, "range": [-inf, inf], "integer": False} | keys


TRAINED = {
    "growth": {"add": {"features": list(GRID)}},
    "removal": {"remove": {"features": ["b", "m", "gap"]}},
    "bounded": {"change": [change("m", up=0.5, down=0.5), change("n", up=inf, down=0.5)]},
    "budget": {"add": {"features": list(GRID), "budget": 1}, "change": [change("kind")]},
}


@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_detector_has_true_and_useful_floors(name):
    rules = TRAINED[name]
    detector = Detector(rules, fpr=0.1, free_share=0).fit(*labelled_rows(1000, seed=0))
    floors, lowest = check_against_enumeration(detector._model.model, rules, random.Random(0), 60)
    assert (floors > 0).sum() >= max(8, 0.7 * (lowest > 0).sum())


def test_floors_equal_scores_where_every_feature_is_fixed_or_moves_one_way():
    rules = {"add": {"features": ["a", "n", "gap"]}, "remove": {"features": ["b", "m"]}}
    detector = Detector(rules, fpr=0.1, free_share=0).fit(*labelled_rows(1000, seed=0))
    assert np.array_equal(detector.floor(TABLE), detector.decision_function(TABLE))
    # Both signs of `m` are evidence of malware, which a removal can erase.
    assert "kind" in detector._model.model.values.read_features


def test_a_score_may_rise_and_fall_in_a_feature_that_moves_little():
    rng = np.random.default_rng(0)
    X = rng.uniform(-4, 4, (1500, 1))
    rules = {"change": [{"up": 0.1, "down": 0.1}]}
    detector = Detector(rules, fpr=0.1, free_share=0).fit(X, np.abs(X[:, 0]) > 2)
    assert (detector.floor([[-3], [0], [3]]) > 0).tolist() == [True, False, True]


def described(name, value):
    return f"{name} is missing" if value is None else f"{name} = {value!r}"


def explanations(model, table):
    scorer = Scorer(model, ModelKinds(None, [], []), model.expected_columns)
    [verdicts] = scorer.scan_rows(table_rows(table), explain=True)
    return [verdict.explanation for verdict in verdicts]


@pytest.mark.parametrize("seed", range(20))
def test_every_row_that_shares_an_explanation_stays_flagged_under_attack(seed):
    rng = random.Random(seed)
    rules = random_rules(rng)
    model = random_detector(rng, rules, max_trees=3)
    scores = model.submodel_scores(model.encode(TABLE))["core"] - model.core.threshold
    score_of = dict(zip((tuple(row.values()) for row in ROWS), scores, strict=True))
    max_additions, max_removals = (rules.get(k, {}).get("budget", inf) for k in ("add", "remove"))
    entries = [{described(*item) for item in row.items()} for row in ROWS]
    chosen = rng.sample(range(len(ROWS)), 8)
    floors = model.table_floors(TABLE[chosen])
    for index, floor, found in zip(chosen, floors, explanations(model, TABLE[chosen]), strict=True):
        assert (found is not None) == (floor > 0)
        if found is None:
            continue
        assert set(found) <= entries[index]
        alike = [row for row, own in zip(ROWS, entries, strict=True) if own.issuperset(found)]
        assert all(score_of[tuple(row.values())] > 0 for row in alike)
        for row in rng.sample(alike, min(len(alike), 4)):
            for values, added, removed in reachable(rules, row):
                assert score_of[values] > 0 or added > max_additions or removed > max_removals


def test_an_explanation_names_the_deciding_values_though_the_row_of_zeros_is_certified():
    rows = random.Random(0).choices(ROWS, k=600)
    labels = [row["a"] == 0 and not row["m"] for row in rows]
    model = Detector({"add": {"features": ["n"]}}, free_share=0).fit(rows, labels)._model.model
    samples = [{"m": 0}, {"b": 1, "kind": "x", "m": None, "n": 3}, {"a": 1, "m": 2}]
    assert explanations(model, as_table(samples, None, "the test", keep_values=True)) == [
        ["a = 0", "m = 0"],
        ["a = 0", "m is missing"],
        None,
    ]


@pytest.mark.parametrize(
    ("leaves", "row", "expected"),
    [([-1, 1], {"a": 1, "b": 0}, ["a = 1"]), ([1, -1], {"a": 0, "b": 0}, ["a = 0", "b = 0"])],
)
def test_an_explanation_names_the_members_that_decide_an_or_feature(leaves, row, expected):
    trees = TreeEnsemble([Tree([2, LEAF, LEAF], leaves)], 3)
    core = Submodel(trees, 0.0, OrFeatures([[0, 1]], 2))
    names = ["a", "b", "m"]
    values = ValueInputs({"m": NUMERIC})
    model = DetectorModel("certified", Threat(), names, names, core, None, values)
    assert explanations(model, as_table([row], None, "the test", keep_values=True)) == [expected]


@pytest.mark.parametrize("seed", range(10))
def test_an_explanation_suffices_under_a_rewrite(seed):
    rng = random.Random(seed)
    rows = rng.choices(ROWS, k=600)
    labels = [3 * (row["a"] or row["b"]) + (row["n"] or 0) > 3 + seed % 2 for row in rows]
    rules = {"rewrite": [{"from": ["a"], "to": ["b"]}]}
    model = Detector(rules, free_share=0).fit(rows, labels)._model.model
    assert model.core.or_features
    scores = model.submodel_scores(model.encode(TABLE))["core"] - model.core.threshold
    score_of = dict(zip((tuple(row.values()) for row in ROWS), scores, strict=True))
    found = list(filter(None, explanations(model, TABLE[rng.sample(range(len(ROWS)), 20)])))
    assert found
    for row in ROWS:
        entries = {described(*item) for item in row.items()}
        if any(map(entries.issuperset, found)):
            rewritten = row | {"a": 0, "b": 1} if row["a"] else row
            assert min(score_of[tuple(each.values())] for each in (row, rewritten)) > 0


def test_small_trees_that_are_called_monotone_are_never_lowered():
    n_monotone = 0
    for seed in range(150):
        rng = random.Random(seed)
        rules = random_rules(rng)
        model = random_detector(rng, rules, max_trees=1, depth=2)
        if model.is_monotone:
            n_monotone += 1
            X = model.encode(TABLE)
            assert (model.value_floor.lowest_scores(X) == model.submodel_scores(X)["core"]).all()
    assert 15 < n_monotone < 135


@pytest.mark.parametrize("rules", ["add:1", {"change": [{"up": inf, "down": 0.1}]}])
def test_huge_constant_and_empty_columns_can_be_trained_on(rules, few_trees):
    X = np.random.default_rng(0).normal(size=(300, 4))
    y = X[:, 0] + X[:, 1] > 0
    X *= [1, 1e307, np.nan, 0]
    detector = Detector(rules, fpr=0.2, free_share=0.5).fit(X, y)
    assert (detector.floor(X) <= detector.decision_function(X)).all()
    assert (detector.predict(X) == y).mean() > 0.7


@pytest.mark.parametrize("seed", range(10))
def test_floors_cover_a_rewrite_between_budgeted_changes(seed):
    rng = random.Random(seed)
    rules = {"add": {"features": ["a", "n"], "budget": 1}}
    model = random_detector(rng, rules | {"rewrite": [{"from": ["a"], "to": ["b"]}]})
    scores = model.submodel_scores(model.encode(TABLE))["core"] - model.core.threshold
    score_of = dict(zip((tuple(row.values()) for row in ROWS), scores, strict=True))
    chosen = rng.sample(range(len(ROWS)), 20)
    for index, floor in zip(chosen, model.table_floors(TABLE[chosen]), strict=True):
        row = ROWS[index]
        rewritten = row | {"a": 0, "b": 1}
        # A row without `a` must spend its one addition on it before the rewrite applies.
        for start, budget in (row, 1), (rewritten, row["a"]):
            found = (values for values, added, _ in reachable(rules, start) if added <= budget)
            assert floor <= min(map(score_of.get, found))
