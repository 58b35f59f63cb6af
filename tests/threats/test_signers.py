"""Tests, by enumeration, that no certificate or proof rests on a verified signer."""

import random
from functools import cache
from itertools import combinations

import numpy as np
import pytest
import torch
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from unswayed import Detector, Threat, UnswayedError, audit
from unswayed.attacks import GreedyByGrad
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.tree_ensemble import LEAF, Tree, TreeEnsemble
from unswayed.verifiers.monotone import check_certificate

BAD, GOOD = ("@signer=key-sha256:" + digit * 64 for digit in "ab")
NAMES = ["a", "b", "c", "d", BAD, GOOD]
ROWS = [frozenset(row) for size in range(7) for row in combinations(NAMES, size)]
NOT_SIGNERS = {"except": ["@signer=*"]}
THREATS = {
    "add": {"add": {}},
    "add:1": {"add": {"budget": 1}},
    "windows-api": {"add": {}, "naming": "windows-api"},
    "unforgeable": {"add": NOT_SIGNERS},
    "unforgeable:1": {"add": {**NOT_SIGNERS, "budget": 1}},
    "budgets": {"add": {**NOT_SIGNERS, "budget": 1}, "remove": {"budget": 1}},
    "no removals": {"add": {"features": ["d"]}, "remove": {"budget": 0}},
    "protected": {"remove": {**NOT_SIGNERS, "budget": 1}},
    "swapped": {"swap": [["a", BAD]], "remove": {"budget": 1}},
    "rewritten": {"rewrite": [{"from": ["a"], "to": [BAD]}], "remove": {"budget": 1}},
}


@cache
def reachable(threat_name, start):
    """Apply single changes until nothing is new. Dropping a signer is always possible, and free."""
    threat = THREATS[threat_name]

    def movable(verb):
        rule = threat.get(verb, {"features": []})
        return set(rule.get("features", NAMES)) - ({BAD, GOOD} if "except" in rule else set())

    def steps(row, adds, removes):
        yield from ((row - {signer}, adds, removes) for signer in (BAD, GOOD))
        if adds != 0:
            yield from ((row | {name}, adds and adds - 1, removes) for name in movable("add"))
        if removes != 0:
            yield from ((row - {name}, adds, removes and removes - 1) for name in movable("remove"))
        if "swap" in threat and row & {"a", BAD}:
            yield from ((row - {"a", BAD} | s, adds, removes) for s in ({"a"}, {BAD}, {"a", BAD}))
        if "rewrite" in threat and "a" in row:
            yield row - {"a"} | {BAD}, adds, removes

    budgets = [threat.get(verb, {}).get("budget") for verb in ("add", "remove")]
    seen, newest = set(), {(start, *budgets)}
    while newest:
        seen |= newest
        newest = {after for state in newest for after in steps(*state)} - seen
    return {row for row, _, _ in seen}


@cache
def training_data():
    """Return rows in which all malware shares one signer, and half of the rest another."""
    rng = random.Random(0)
    labels = [index % 2 for index in range(400)]
    rows = [
        {name for name in "abcd" if rng.random() < (0.7 if label else 0.2)}
        | ({BAD} if label else {GOOD} if rng.random() < 0.5 else set())
        | {f"noise{rng.randrange(40)}"}
        for label in labels
    ]
    return rows, labels


def as_matrix(rows):
    return np.array([[name in row for name in NAMES] for row in rows], np.float32)


def assert_audit_is_exact(report, threat_name, flagged):
    for row, outcome in zip(ROWS, report.rows, strict=True):
        if row in flagged:
            is_robust = reachable(threat_name, row) <= flagged
            assert outcome.status == ("proved" if is_robust else "evaded"), row
            if not is_robust:
                evading = frozenset(outcome.witness.applied_to(row))
                assert evading in reachable(threat_name, row) - flagged


@pytest.mark.parametrize("name", THREATS)
def test_the_threat_allows_exactly_the_enumerated_changes(name):
    threat = Threat.load(THREATS[name])
    for row in ROWS[::3]:
        assert {after for after in ROWS if threat.allows(row, after)} == reachable(name, row)


@pytest.mark.usefixtures("few_trees", "small_networks")
@pytest.mark.parametrize("kind", ["trees", "values", pytest.param("mlp", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", THREATS)
def test_floors_hold_although_all_malware_shares_a_signer(name, kind):
    rows, labels = training_data()
    options = {"model": "mlp", "epochs": 3} if kind == "mlp" else {}
    if kind == "values":
        options["numeric"] = ["@signer=*"] if name not in ("swapped", "rewritten") else ["d"]
    detector = Detector(THREATS[name], fpr=0.2, free_share=0, **options).fit(rows, labels)
    scores = dict(zip(ROWS, detector.decision_function(ROWS), strict=True))
    for row, floor in zip(ROWS, detector.floor(ROWS), strict=True):
        assert floor <= min(scores[after] for after in reachable(name, row)), row
    if kind == "trees" and name in ("add", "unforgeable"):
        assert (detector.floor(ROWS) > 0).any()
        uses_absence = any(scores[row | {GOOD}] < scores[row] for row in ROWS)
        assert uses_absence == (name == "unforgeable")


# The models read raw names, which `windows-api` could respell beyond those that are enumerated.
@pytest.mark.parametrize("name", [name for name in THREATS if name != "windows-api"])
@pytest.mark.parametrize("enumerates", [True, False])
@pytest.mark.parametrize("is_linear", [True, False])
def test_audits_are_exact(request, name, enumerates, is_linear):
    if not enumerates:
        request.getfixturevalue("without_enumeration")
    labels = as_matrix(ROWS) @ [1, 2, 2, -1, 3, -2] > 1.5
    model = LogisticRegression(C=100) if is_linear else DecisionTreeClassifier(random_state=0)
    model.fit(as_matrix(ROWS), labels)
    flagged = {row for row, flag in zip(ROWS, model.predict(as_matrix(ROWS)), strict=True) if flag}
    report = audit(model, as_matrix(ROWS), [1] * 64, threat=THREATS[name], feature_names=NAMES)
    assert_audit_is_exact(report, name, flagged)


@pytest.mark.parametrize("name", ["add", "budgets", "protected"])
@pytest.mark.parametrize("numeric", [[], pytest.param(["@signer=*"], marks=pytest.mark.slow)])
def test_audits_of_a_pipeline_on_names_prove_nothing_false(name, numeric):
    records = [dict.fromkeys(row, 1) for row in ROWS]
    labels = as_matrix(ROWS) @ [1, 2, 2, -1, 3, 0] > 1.5
    tree = DecisionTreeClassifier(random_state=0)
    model = make_pipeline(DictVectorizer(), tree).fit(records, labels)
    flagged = {row for row, flag in zip(ROWS, model.predict(records), strict=True) if flag}
    report = audit(model, records, [1] * 64, threat=THREATS[name], numeric=numeric)
    statuses = {row: outcome.status for row, outcome in zip(ROWS, report.rows, strict=True)}
    for row in flagged:
        assert statuses[row] == ("proved" if reachable(name, row) <= flagged else "evaded"), row


def test_a_detector_that_merges_a_signer_with_another_name_is_audited_soundly():
    rows, labels = training_data()
    swaps = {"swap": [["unseen", BAD]]}
    detector = Detector(swaps, method="normalized", fpr=0.2).fit(rows, labels)
    flagged = {row for row, flag in zip(ROWS, detector.predict(ROWS), strict=True) if flag}
    assert {BAD} in flagged
    report = audit(detector, ROWS, [1] * 64, threat=THREATS["no removals"])
    assert_audit_is_exact(report, "no removals", flagged)


def test_a_gradient_attack_drops_a_signer_without_using_its_budget():
    module = torch.nn.Linear(6, 1)
    module.load_state_dict(
        {"weight": torch.tensor([[3.0, 0, 0, 0, 2, 0]]), "bias": torch.tensor([-1.0])}
    )
    x, y = torch.tensor(as_matrix([{"a", BAD}])), torch.tensor([1])
    result = GreedyByGrad()(module, x, y, {"remove": {"budget": 1}}, feature_names=NAMES)
    assert not result.inputs.any()


@pytest.mark.parametrize(("name", "is_refused"), [(BAD, True), ("@signer=Contoso", False)])
def test_a_core_that_rests_on_a_verified_signer_is_refused_but_other_names_are_as_before(
    name, is_refused
):
    core = Submodel(TreeEnsemble([Tree([0, LEAF, LEAF], [0, 1])], 1), 0.5)
    model = DetectorModel("certified", Threat.load("add"), [name], [name], core, None)
    assert Threat.load("add").allows([name], []) == is_refused
    if is_refused:
        with pytest.raises(UnswayedError, match="does not hold"):
            check_certificate(model)
    else:
        check_certificate(model)
