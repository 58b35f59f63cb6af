"""On ten features, every status equals enumeration's and no witness has a change to spare."""

from collections import Counter

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from support.zoo import (
    KINDS,
    NAMES,
    SPACE,
    SWAPS,
    VARIANTS,
    Specimen,
    fitted,
    reachable,
    specimen,
    trained,
)
from torch import nn

from unswayed import audit
from unswayed.auditing import portfolio

THREATS = [
    {"add": {"budget": 1}},
    {"add": {"budget": 2}},
    {"add": {}},
    {"remove": {"budget": 2}},
    {"add": {"features": list("afgh")}, "remove": {"features": list("bfj")}},
    {"swap": SWAPS},
    {"swap": SWAPS, "add": {"budget": 1}, "remove": {"budget": 1, "features": list("ajh")}},
    {"swap": SWAPS, "add": {"features": list("cgi")}},
]
SWAPPING, BUSIEST = THREATS[5:], THREATS[6]
ROWS = np.random.default_rng(0).choice(len(SPACE), 40, replace=False)


def number(names):
    return sum(1 << NAMES.index(name) for name in names)


def outcomes(case, threats=THREATS, starts=ROWS):
    """Each flagged row's result beside the truth. Witnesses and proofs are checked on the way."""
    for threat in threats:
        rows, labels = case.form(SPACE[starts]), np.ones(len(starts), int)
        report = audit(case.model, rows, labels, threat, feature_names=NAMES, **case.options)
        for row, result in zip(starts, report.rows, strict=True):
            assert (result.status == "missed") == (not case.flags[row])
            passes = reachable(row, threat) & ~case.flags
            if witness := result.witness:
                assert number(witness.add) & row == number(witness.remove) & ~row == 0
                after = row ^ number(witness.add + witness.remove)
                assert passes[after]
                assert not any(passes[after ^ number(n)] for n in witness.add + witness.remove)
            if result.status == "proved":
                assert not passes.any()
            if case.flags[row]:
                yield result, "evaded" if passes.any() else "proved"


@pytest.fixture
def without_enumeration(monkeypatch):
    monkeypatch.setattr(portfolio, "reachable_rows", lambda *_: None)


@pytest.mark.parametrize("kind", KINDS)
def test_every_status_equals_enumeration(kind):
    pairs = Counter((result.status, truth) for result, truth in outcomes(specimen(kind)))
    assert set(pairs) == {("evaded", "evaded"), ("proved", "proved")}


@pytest.mark.parametrize("kind", KINDS)
def test_bounds_and_the_solver_are_exact_without_help(kind, without_enumeration, monkeypatch):
    monkeypatch.setattr(portfolio.Portfolio, "_search", lambda *_, **__: None)
    threats = SWAPPING if "normalized" in kind else [*THREATS[KINDS.index(kind) % 3 :: 3], BUSIEST]
    results = outcomes(specimen(kind), threats, ROWS[1::2])
    pairs = Counter((result.status, truth) for result, truth in results)
    if kind in ("forest, malware first", "tuned threshold"):
        del pairs["unknown", "proved"]  # these flag a tie, which lies within any margin
    assert set(pairs) == {("evaded", "evaded"), ("proved", "proved")}


@pytest.mark.parametrize("kind", VARIANTS)
def test_every_way_to_read_a_model_is_exact(kind, without_enumeration):
    results = outcomes(specimen(kind), [THREATS[0], THREATS[4], BUSIEST])
    pairs = {(result.status, truth) for result, truth in results}
    assert pairs == {("evaded", "evaded"), ("proved", "proved")}


@pytest.mark.parametrize("kind", ["logistic", "linear module", "normalized logistic", "tree"])
def test_a_linear_model_or_one_tree_needs_no_solver(kind, without_enumeration, monkeypatch):
    monkeypatch.setattr(portfolio.Portfolio, "_solve", lambda *_: None)
    threats = {"tree": THREATS[:5], "normalized logistic": SWAPPING}.get(kind, THREATS)
    for result, truth in outcomes(specimen(kind), threats):
        assert (result.proof == "bound") == (truth == "proved")
        assert kind == "tree" or result.status == truth


def black_boxes():
    forest = specimen("forest")
    yield Specimen(lambda rows: forest.model.predict_proba(rows)[:, 1], forest.flags)
    linear = specimen("ridge")
    yield Specimen(linear.model.decision_function, linear.flags)
    yield fitted(KNeighborsClassifier(1))
    yield trained(nn.Linear(10, 8), nn.Tanh(), nn.Linear(8, 1))


def test_a_black_box_is_proved_by_enumeration_alone():
    for case in black_boxes():
        for result, truth in outcomes(case):
            assert result.status == truth
            assert result.proof in (None, "enumeration")


def test_without_enumeration_a_black_box_is_searched_and_never_proved(without_enumeration):
    for case in black_boxes():
        pairs = Counter((result.status, truth) for result, truth in outcomes(case))
        assert {status for status, _ in pairs} == {"evaded", "unknown"}
        assert pairs["evaded", "evaded"] > 9 * pairs["unknown", "evaded"]
