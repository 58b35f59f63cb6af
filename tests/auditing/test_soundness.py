"""Every proof and witness against enumeration, on random small threats and models."""

import random
from collections import Counter
from fnmatch import fnmatchcase

import pytest
from support.oracle import NAMES, ROWS, Oracle, random_mixed_threat, random_rows, random_threat
from support.random_detectors import every_kind_of_threat, fit
from support.seeds import noting_seed, slow_after

from unswayed import Detector, Threat, audit

pytestmark = pytest.mark.usefixtures("few_trees")


def audited(seed, method, foreign, draw=random_threat, **options):
    """Each status, checked against enumeration, beside whether the row can be evaded."""
    with noting_seed(seed):
        rng = random.Random(seed)
        own = draw(rng)
        known = rng.sample(NAMES, rng.choice([6, 8]))
        detector = fit(rng, own, method, known, **options)
        threat = draw(rng) if foreign else own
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
                    threat.get("naming") != "windows-api" or min(unseen_scores(detector, row)) > 0
                )
            if result.witness:
                assert set(result.witness.remove) <= row
                assert not set(result.witness.add) & row
                after = result.witness.applied_to(row)
                assert detector.decision_function([after])[0] <= 0
                if "rewrite" in threat:
                    assert Threat.load(threat).replay(row, result.witness.steps) == after
                    assert result.changes == len(result.witness.steps)
                spelt = frozenset(respelt(name, threat) for name in after)
                assert spelt.intersection(NAMES) in oracle.reachable(row)
                for stranger in spelt.difference(NAMES):
                    assert any(fnmatchcase(stranger, entry) for entry in threat["add"]["features"])
            yield result.status, evadable


def unseen_scores(detector, row):
    """Scores with any one import respelt in a way that no model has seen."""
    imports = [name for name in row if not name.startswith("@")]
    respellings = [row - {n} | {"x.dll:_o_" + n.partition(":")[2]} for n in imports]
    return detector.decision_function([row, *respellings])


def respelt(name, threat):
    """A witness may use any spelling of a group; the oracle knows only those in NAMES."""
    if name in NAMES or "naming" not in threat:
        return name
    stem = Threat.load(threat["naming"]).normal_form
    return next(known for known in NAMES if stem(known) == stem(name))


@pytest.mark.parametrize("foreign", [False, True], ids=["own threat", "another threat"])
@pytest.mark.parametrize("method", slow_after(1, ["certified", "natural", "normalized"]))
def test_every_proof_holds_and_every_witness_is_reachable_and_passes(method, foreign):
    outcomes = Counter(outcome for seed in range(40) for outcome in audited(seed, method, foreign))
    assert outcomes["proved", False] > 50
    assert outcomes["evaded", True] > 50
    assert outcomes["unknown", True] == 0
    # Under another threat, a naming rule's endless spellings can leave a proof out of reach.
    assert outcomes["unknown", False] <= 20 * foreign


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"model": "mlp", "epochs": 5}], ids=["trees", "mlp"])
@pytest.mark.parametrize("method", ["certified", "natural", "normalized"])
def test_the_solver_holds_under_any_threat(method, options, small_networks, monkeypatch):
    monkeypatch.setattr("unswayed.verifiers.enumeration.reachable_rows", lambda *_: None)
    seeds = range(100, 110)
    outcomes = Counter(o for seed in seeds for o in audited(seed, method, seed % 2, **options))
    assert outcomes["proved", False] > 50
    assert outcomes["unknown", True] == 0


@pytest.mark.slow
@pytest.mark.parametrize("foreign", [False, True], ids=["own threat", "another threat"])
@pytest.mark.parametrize("method", ["certified", "natural", "normalized"])
def test_under_rewrites_every_proof_holds_and_every_witness_replays(method, foreign):
    outcomes = Counter(
        o for seed in range(15) for o in audited(seed, method, foreign, random_mixed_threat)
    )
    assert outcomes["proved", False] > 50
    assert outcomes["evaded", True] > 50
    assert outcomes["unknown", True] == 0
    assert outcomes["unknown", False] <= 20


def test_audit_proves_whatever_scan_certifies(detector, table):
    statuses = [row.status for row in audit(detector, table).rows]
    certified = (detector.floor(table) > 0) & (table.y == 1)
    assert certified.any()
    assert all(status == "proved" for status, c in zip(statuses, certified, strict=True) if c)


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


def test_protected_evidence_counts_and_cannot_be_forged():
    threat = {"naming": "windows-api", "add": {"features": ["*"], "except": ["@signer=*"]}}
    rows = [{"k.dll:WinExec"}, {"k.dll:WinExec", "@signer=Contoso"}, {"k.dll:Sleep"}] * 20
    labels = [1, 0, 0] * 20
    detector = Detector(threat, free_share=0).fit(rows, labels, validation=(rows, labels))
    assert list(detector.floor(rows[:2]) > 0) == [True, False]
    forgeries = ["e.dll:@signer=Contoso", ":@signer=ContosoW", "e.dll:_o_@signer=Contoso"]
    assert detector.predict([{"k.dll:WinExec", name} for name in forgeries]).all()


@every_kind_of_threat
@pytest.mark.parametrize("seed", range(12))
def test_floors_and_proofs_cover_the_names_that_a_minimum_count_leaves_out(seed, draw):
    rng = random.Random(seed)
    threat, rare = draw(rng), rng.sample(NAMES, 4)
    rows, labels = random_rows(rng)
    rows = [row if place < 20 else row.difference(rare) for place, row in enumerate(rows)]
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
        least = min(score[z] for z in oracle.reachable(row))
        assert least >= floor
        assert result.status != "proved" or least > 0
