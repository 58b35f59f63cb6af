"""Tests of every proof and witness against enumeration, on small random threats and models."""

import random
from collections import Counter
from fnmatch import fnmatchcase

import pytest
from support.oracle import NAMES, ROWS, Oracle, random_mixed_threat, random_rows, random_threat
from support.random_detectors import every_kind_of_threat, fit
from support.seeds import noting_seed, slow_after

from unswayed import Detector, Threat, audit

pytestmark = pytest.mark.usefixtures("few_trees")


def checked_outcomes(seed, method, is_other_threat, draw=random_threat, **options):
    """Audit a random detector, check each result, and yield (status, whether it can be evaded)."""
    with noting_seed(seed):
        rng = random.Random(seed)
        training_threat = draw(rng)
        known = rng.sample(NAMES, rng.choice([6, 8]))
        detector = fit(rng, training_threat, method, known, **options)
        threat = draw(rng) if is_other_threat else training_threat
        oracle = Oracle(threat, frozenset(known))
        score = dict(zip(ROWS, detector.decision_function(ROWS), strict=True))
        rows = rng.sample(ROWS, 80)
        labels = [int(rng.random() < 0.8) for _ in rows]
        for row, result in zip(rows, audit(detector, rows, labels, threat).rows, strict=True):
            flagged = score[row] > 0
            if result.label == 0:
                assert result.status == ("false_alarm" if flagged else "passed")
                continue
            assert (result.status == "missed") == (not flagged)
            assert (result.witness is not None) == (result.status == "evaded")
            evadable = min(score[z] for z in oracle.reachable(row)) <= 0
            if result.status == "proved":
                assert not evadable
                assert (
                    threat.get("naming") != "windows-api"
                    or min(scores_with_unseen_aliases(detector, row)) > 0
                )
            if result.witness:
                assert set(result.witness.remove) <= row
                assert not set(result.witness.add) & row
                after = result.witness.applied_to(row)
                assert detector.decision_function([after])[0] <= 0
                if "rewrite" in threat:
                    assert Threat.load(threat).replay(row, result.witness.steps) == after
                    assert result.changes == len(result.witness.steps)
                in_oracle_names = frozenset(oracle_alias(name, threat) for name in after)
                assert in_oracle_names.intersection(NAMES) in oracle.reachable(row)
                for new_name in in_oracle_names.difference(NAMES):
                    assert any(fnmatchcase(new_name, entry) for entry in threat["add"]["features"])
            yield result.status, evadable


def scores_with_unseen_aliases(detector, row):
    """Score the sample, and each variant that has one import swapped for an unseen alias."""
    imports = [name for name in row if not name.startswith("@")]
    variants = [row - {n} | {"x.dll:_o_" + n.partition(":")[2]} for n in imports]
    return detector.decision_function([row, *variants])


def oracle_alias(name, threat):
    """Return the alias of `name` that is in NAMES, since the oracle knows no others."""
    if name in NAMES or "naming" not in threat:
        return name
    stem = Threat.load(threat["naming"]).normal_form
    return next(known for known in NAMES if stem(known) == stem(name))


@pytest.mark.parametrize("is_other_threat", [False, True], ids=["own threat", "another threat"])
@pytest.mark.parametrize("method", slow_after(1, ["certified", "natural", "normalized"]))
def test_every_proof_holds_and_every_witness_is_reachable_and_evades(method, is_other_threat):
    outcomes = Counter(
        outcome for seed in range(40) for outcome in checked_outcomes(seed, method, is_other_threat)
    )
    assert outcomes["proved", False] > 50
    assert outcomes["evaded", True] > 50
    assert outcomes["unknown", True] == 0
    # Under another threat, the unlimited aliases of a naming rule can make a proof impossible.
    assert outcomes["unknown", False] <= 20 * is_other_threat


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"model": "mlp", "epochs": 5}], ids=["trees", "mlp"])
@pytest.mark.parametrize("method", ["certified", "natural", "normalized"])
def test_the_solver_is_sound_under_any_threat(method, options, small_networks, monkeypatch):
    monkeypatch.setattr("unswayed.verifiers.enumeration.reachable_rows", lambda *_: None)
    seeds = range(100, 110)
    outcomes = Counter(
        o for seed in seeds for o in checked_outcomes(seed, method, seed % 2, **options)
    )
    assert outcomes["proved", False] > 50
    assert outcomes["unknown", True] == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_other_threat", [False, True], ids=["own threat", "another threat"])
@pytest.mark.parametrize("method", ["certified", "natural", "normalized"])
def test_under_rewrites_every_proof_holds_and_every_witness_replays(method, is_other_threat):
    outcomes = Counter(
        o
        for seed in range(15)
        for o in checked_outcomes(seed, method, is_other_threat, random_mixed_threat)
    )
    assert outcomes["proved", False] > 50
    assert outcomes["evaded", True] > 50
    assert outcomes["unknown", True] == 0
    assert outcomes["unknown", False] <= 20


def test_audit_proves_whatever_scan_certifies(detector, table):
    statuses = [row.status for row in audit(detector, table).rows]
    certified = (detector.floor(table) > 0) & (table.y == 1)
    assert certified.any()
    assert all(
        status == "proved"
        for status, is_certified in zip(statuses, certified, strict=True)
        if is_certified
    )


def test_a_floor_proves_nothing_once_its_features_can_be_removed(detector, table):
    report = audit(detector, table, threat={"add": {}, "remove": {}})
    assert report.robust_fnr.lower == report.robust_fnr.upper == 1


def test_only_the_wider_preset_swaps_to_a_name_that_the_model_has_not_seen():
    rows = [{"k.dll:WinExec"}, set()] * 20
    labels = [1, 0] * 20
    detector = Detector(method="natural").fit(rows, labels, validation=(rows, labels))
    paper, wider = (
        audit(detector, rows[:1], [1], {"naming": naming}).rows[0]
        for naming in ("windows-api-paper", "windows-api")
    )
    assert paper.status == "proved"
    assert (wider.witness.add, wider.witness.remove) == (["other.dll:WinExec"], ["k.dll:WinExec"])


def test_a_protected_feature_counts_and_cannot_be_forged():
    threat = {"naming": "windows-api", "add": {"features": ["*"], "except": ["@signer=*"]}}
    rows = [{"k.dll:WinExec"}, {"k.dll:WinExec", "@signer=Contoso"}, {"k.dll:Sleep"}] * 20
    labels = [1, 0, 0] * 20
    detector = Detector(threat, free_share=0).fit(rows, labels, validation=(rows, labels))
    assert list(detector.floor(rows[:2]) > 0) == [True, False]
    forgeries = ["e.dll:@signer=Contoso", ":@signer=ContosoW", "e.dll:_o_@signer=Contoso"]
    assert detector.predict([{"k.dll:WinExec", name} for name in forgeries]).all()


@every_kind_of_threat
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_floors_and_proofs_cover_the_names_that_a_minimum_count_leaves_out(seed, draw):
    rng = random.Random(seed)
    threat, rare = draw(rng), rng.sample(NAMES, 4)
    rows, labels = random_rows(rng)
    rows = [row if index < 20 else row.difference(rare) for index, row in enumerate(rows)]
    method = "natural" if seed % 4 == 3 else "certified"
    detector = Detector(threat, method=method, fpr=0.3, min_count=25)
    detector.fit(rows, labels, validation=(rows, labels))
    known, form = set(detector.feature_names_in_), detector.threat_.normal_form
    common = {form(name) for name in NAMES if name not in rare}
    assert {name for name in NAMES if form(name) in common} <= known

    oracle = Oracle(threat, frozenset(known))
    score = dict(zip(ROWS, detector.decision_function(ROWS), strict=True))
    rows = rng.sample(ROWS, 40)
    results = audit(detector, rows, [1] * len(rows)).rows
    for row, floor, result in zip(rows, detector.floor(rows), results, strict=True):
        min_score = min(score[z] for z in oracle.reachable(row))
        assert min_score >= floor
        assert result.status != "proved" or min_score > 0
