"""Tests on ten features that every status agrees with enumeration, and every witness is minimal."""

from collections import Counter

import pytest
from sklearn.neighbors import KNeighborsClassifier
from support.methods import without_attacks, without_solver
from support.seeds import slow_after
from support.zoo import (
    KINDS,
    VARIANTS,
    ZooModel,
    fitted,
    trained,
    zoo_model,
)
from support.zoo_audits import ROWS, THREATS, outcomes
from torch import nn

SWAP_THREATS = THREATS[5:]
COMBINED_THREAT = THREATS[6]


@pytest.mark.parametrize("kind", slow_after(10, KINDS))
def test_every_status_equals_enumeration(kind):
    pairs = Counter((result.status, truth) for result, truth in outcomes(zoo_model(kind)))
    assert set(pairs) == {("evaded", "evaded"), ("proved", "proved")}


@pytest.mark.parametrize("kind", slow_after(6, KINDS))
def test_bounds_and_the_solver_are_exact_without_attacks_or_enumeration(
    kind, without_enumeration, monkeypatch
):
    without_attacks(monkeypatch)
    threats = (
        SWAP_THREATS
        if "normalized" in kind
        else [*THREATS[KINDS.index(kind) % 3 :: 3], COMBINED_THREAT]
    )
    results = outcomes(zoo_model(kind), threats, ROWS[1::2])
    pairs = Counter((result.status, truth) for result, truth in results)
    if kind in ("forest, malware first", "tuned threshold"):
        del pairs["unknown", "proved"]  # These flag a tie, which is too close to prove.
    assert set(pairs) == {("evaded", "evaded"), ("proved", "proved")}


@pytest.mark.parametrize("kind", VARIANTS)
def test_every_conversion_of_a_model_is_exact(kind, without_enumeration):
    results = outcomes(zoo_model(kind), [THREATS[0], THREATS[4], COMBINED_THREAT])
    pairs = {(result.status, truth) for result, truth in results}
    assert pairs == {("evaded", "evaded"), ("proved", "proved")}


@pytest.mark.parametrize("kind", ["logistic", "linear module", "normalized logistic", "tree"])
def test_a_linear_model_or_one_tree_needs_no_solver(kind, without_enumeration, monkeypatch):
    without_solver(monkeypatch)
    threats = {"tree": THREATS[:5], "normalized logistic": SWAP_THREATS}.get(kind, THREATS)
    for result, truth in outcomes(zoo_model(kind), threats):
        assert (result.proof == "bound") == (truth == "proved")
        assert kind == "tree" or result.status == truth


def black_boxes():
    forest = zoo_model("forest")
    yield ZooModel(lambda rows: forest.model.predict_proba(rows)[:, 1], forest.flags)
    linear = zoo_model("ridge")
    yield ZooModel(linear.model.decision_function, linear.flags)
    yield fitted(KNeighborsClassifier(1))
    yield trained(nn.Linear(10, 8), nn.Tanh(), nn.Linear(8, 1))


@pytest.mark.slow
def test_a_black_box_is_proved_by_enumeration_alone():
    for case in black_boxes():
        for result, truth in outcomes(case):
            assert result.status == truth
            assert result.proof in (None, "enumeration")


@pytest.mark.slow
def test_without_enumeration_a_black_box_is_attacked_and_never_proved(without_enumeration):
    for case in black_boxes():
        pairs = Counter((result.status, truth) for result, truth in outcomes(case))
        assert {status for status, _ in pairs} == {"evaded", "unknown"}
        assert pairs["evaded", "evaded"] > 9 * pairs["unknown", "evaded"]
