"""Floors within a budget, and radii, against enumeration."""

import json
import random
import runpy
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from support.oracle import NAMES, ROWS, Oracle, random_mixed_threat, random_rows, random_threat
from support.paths import EXAMPLES
from test_trees import SPACE, WIDTH, random_tree, score

import unswayed
from unswayed import Detector, Threat, UnswayedError, audit
from unswayed.data.rows import Row
from unswayed.data.table import table_of, table_of_names
from unswayed.models import trees as trees_module
from unswayed.models.scorer import Part, Scorer
from unswayed.models.trees import LEAF, Tree, Trees
from unswayed.models.unions import Unions
from unswayed.proofs.monotone import lowering_change, lowering_names
from unswayed.report.machine import json_lines
from unswayed.threats.moves import Freedom
from unswayed.training import boosting
from unswayed.training.cores import Cores
from unswayed.training.linear import fit_linear

FEATURES = list("abcde")
ADDED = (SPACE[None] & ~SPACE[:, None]).sum(axis=2)
REMOVED = ADDED.T


def stump(feature, absent, present):
    return Tree([feature, LEAF, LEAF], [absent, present])


def diffuse_rows(count, seed):
    """Benign rows have more of 60 features, each a weak sign; malicious ones more of 20."""
    chances = np.repeat([[0.5, 0.2], [0.2, 0.4]], [60, 20], axis=1)
    draws = np.random.default_rng(seed).random((count, 80))
    return [
        Row(f"r{i}", i % 2, features=[f"f{f}" for f in np.flatnonzero(draw < chances[i % 2])])
        for i, draw in enumerate(draws)
    ]


@pytest.fixture(scope="module")
def table():
    return table_of(diffuse_rows(1200, seed=1))


@pytest.fixture(scope="module")
def later():
    return table_of(diffuse_rows(600, seed=5))


@pytest.fixture(scope="module")
def leaning(table):
    return Detector({"add": {"budget": 5}}, fpr=0.02, free_share=0).fit(table)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("most_compared", [3, 1024])
def test_no_flip_takes_more_than_its_drop(count, most_compared, monkeypatch):
    monkeypatch.setattr(trees_module, "MOST_LEAVES_COMPARED", most_compared)
    rng = random.Random(0)
    for _ in range(60):
        trees = Trees([random_tree(rng) for _ in range(count)], WIDTH)
        changes = trees.flips(SPACE)[1]
        worst = np.array([np.max(-changes * (is_set == SPACE), axis=0) for is_set in (0, 1)])
        assert (worst <= trees.drops).all()
        assert count > 1 or most_compared == 3 or (worst == trees.drops).all()


@pytest.mark.parametrize("is_linear", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_floors_and_radii_hold_for_any_trees_and_are_exact_for_weights(seed, is_linear):
    rng = random.Random(seed)
    parts = [stump(rng.randrange(WIDTH), rng.gauss(0, 1), rng.randint(-2, 2)) for _ in range(8)]
    trees = Trees(parts if is_linear else [*parts[:2], random_tree(rng), random_tree(rng)], WIDTH)
    scores, X = score(trees, SPACE), csr_matrix(SPACE, dtype=np.float32)
    rules = {
        key: {"features": rng.sample(FEATURES, rng.randint(2, 5)), "budget": rng.randint(0, 3)}
        for key in ("add", "remove")
    }
    core = Part(trees, float(rng.choice(sorted(scores)[:20])))
    scorer = Scorer("certified", Threat.load(rules), FEATURES, FEATURES, core, None)
    floors = scorer.scores_and_floors(X)[1]
    radii = scorer.radii(X, floors)

    rises, falls = (np.isin(FEATURES, rule["features"]) for rule in rules.values())
    ruled = ((SPACE[:, None] == SPACE) | np.where(SPACE, rises, falls)).all(axis=2)
    paid = (rules["add"]["budget"] >= ADDED) & (rules["remove"]["budget"] >= REMOVED)
    least = np.where(ruled & paid, scores - core.cut, np.inf).min(axis=1)
    nearest = np.where(ruled & (scores <= core.cut), ADDED + REMOVED, np.inf).min(axis=1)
    for proved, true in (floors, least), (radii, np.maximum(nearest - 1, 0)):
        assert (proved == true).all() if is_linear else (proved <= true).all()


def budgeted(rng, draw):
    threat = draw(rng)
    for key in threat.keys() & {"add", "remove"}:
        threat[key].pop("budget", None)
    for key in "add", "remove":
        if key in threat and rng.random() < 0.8:
            threat[key]["budget"] = rng.choice([0, 1, 1, 1, 2])
    return threat


def check_against_the_oracle(scorer, threat, rng):
    """Counts the rows at which a claim is at stake."""
    X = scorer.encode(table_of_names(ROWS))
    scores, floors = scorer.scores_and_floors(X)
    radii, margin = scorer.radii(X, floors), dict(zip(ROWS, scores, strict=True))

    def least(row, adds, removals):
        budgets = {"add": adds, "remove": removals}
        rules = {k: threat[k] | {"budget": budgets[k]} for k in budgets if k in threat}
        return min(map(margin.get, Oracle(threat | rules).reachable(row)))

    oracle, seen = Oracle(threat), Counter()
    for i in rng.sample(range(len(ROWS)), 40):
        assert min(map(margin.get, oracle.reachable(ROWS[i]))) >= floors[i]
        seen["leans"] += floors[i] < scores[i]
    for i in [i for i in rng.sample(range(len(ROWS)), 40) if radii[i]][:4]:
        if radii[i] == np.inf:
            assert least(ROWS[i], None, None) > 0
        else:
            steps = int(radii[i])
            assert all(least(ROWS[i], adds, steps - adds) > 0 for adds in range(steps + 1))
        seen["unlimited" if radii[i] == np.inf else "finite"] += 1
    return seen


@pytest.mark.parametrize("draw", [random_threat, random_mixed_threat])
def test_a_fitted_core_that_leans_keeps_its_floors_and_radii(draw, monkeypatch):
    monkeypatch.setattr(boosting, "MOST_TREES", 6)
    seen = Counter()
    for seed in range(40):
        rng = random.Random(seed)
        monkeypatch.setattr(Cores, "_uncertified", lambda s, core, _: core is s.monotone)
        threat, (rows, labels) = budgeted(rng, draw), random_rows(rng)
        detector = Detector(threat, fpr=0.45, free_share=0)
        detector.fit(rows, labels, validation=(rows, labels))
        seen += check_against_the_oracle(detector._model.scorer, threat, rng)
    assert min(seen["leans"], seen["finite"], seen["unlimited"]) >= 3


@pytest.mark.parametrize("draw", [random_threat, random_mixed_threat])
def test_whatever_passes_the_check_at_load_keeps_its_floors_and_radii(draw):
    """Weights of either sign, on features and on unions, are kept as long as the check agrees."""
    seen = Counter()
    for seed in range(60):
        rng = random.Random(seed)
        document = budgeted(rng, draw)
        threat = Threat.load(document)
        forms = sorted(set(map(threat.normal_form, NAMES)))
        members = [rng.sample(range(len(forms)), 2) for _ in range(rng.choice([0, 2]))]
        unions, width = Unions(members, len(forms)) if members else None, len(forms) + len(members)
        kept, core = [], Part(Trees([], width), -1.0, unions)
        for column in range(width):
            tried = [*kept, stump(column, 0, rng.choice([-1, -0.5, 0.5, 2]))]
            part = Part(Trees(tried, width), rng.choice([-1.0, 0.0]), unions)
            if lowering_names(part, forms, threat) is None:
                kept, core = tried, part
        scorer = Scorer("certified", threat, NAMES, forms, core, None)
        seen += check_against_the_oracle(scorer, document, rng)
    assert min(seen["leans"], seen["finite"], seen["unlimited"]) >= 5


def test_a_budget_of_0_gives_a_network_no_radius(table, small_networks):
    for budget, radii in (0, {0}), (1, {0, np.inf}):
        detector = Detector({"add": {"budget": budget}}, model="mlp", epochs=2, free_share=0)
        assert set(detector.fit(table).radius(table)) == radii


def test_drops_too_large_to_add_exactly_are_rounded_up():
    nodes = [0, LEAF, 1, LEAF, 2, LEAF, 3, LEAF, 4, LEAF, LEAF]
    huge = Tree(nodes, [2.0**19 + 2.0**-30] * 5 + [-(2.0**19)])
    core = Part(Trees([huge], WIDTH), 0.0)
    found = core.leaning(FEATURES, Threat.load({"add": {"budget": 1}}))
    assert (found.on_add > core.model.drops[0]).all()


def test_mending_lowers_only_trees_that_break_their_constraints():
    rng, mended = random.Random(0), 0
    for _ in range(200):
        tree = random_tree(rng, stop=0.45)
        rises, falls = (np.array([rng.random() < c for _ in range(WIDTH)]) for c in (0.5, 0.2))
        after = boosting.mended(tree, rises, falls)
        broken, still = (
            lowering_change(Trees([own], WIDTH), Freedom(rises, falls)) for own in (tree, after)
        )
        assert still is None
        assert (after != tree) == bool(broken)
        assert (np.array(after.leaves) <= tree.leaves).all()
        mended += bool(broken)
    assert 20 < mended < 180


def test_weights_lean_less_as_the_budget_grows_and_never_where_barred(table):
    counted = np.array([[True], [False]]).repeat(table.shape[1], axis=1)
    barred = np.zeros_like(counted)
    counted[0, ::2], barred[0, ::2] = False, True
    caps = []
    for budget in 1, 5, 30:
        weights = fit_linear((table.X, table.y), 1, barred, counted, np.array([budget, 0]))
        assert weights[::2].min() >= 0
        caps.append(-weights.min())
    assert caps[0] > caps[1] > 2 * caps[2]


def test_a_budget_certifies_more_and_a_vast_one_no_less(table, later, leaning):
    def certified(detector):
        cut = np.quantile(detector.decision_function(later[later.y == 0]), 0.98)
        return np.mean(detector.floor(later[later.y == 1]) > cut)

    unlimited, vast = (
        Detector({"add": {"budget": budget}}, fpr=0.02, free_share=0).fit(table)
        for budget in (None, 1000)
    )
    assert certified(leaning) > certified(unlimited) + 0.05
    assert (vast.floor(later) == unlimited.floor(later)).all()


def test_a_removal_budget_lets_the_core_use_what_it_would_be_blind_to(table):
    threat = {"add": {}, "remove": {"budget": 1}}
    assert Detector(threat, fpr=0.1, free_share=0).fit(table).validation_.certified_fnr.value < 0.5


def test_certified_is_a_radius_of_the_budget_and_the_audit_bounds_those_rows(leaning, later):
    malware = later[later.y == 1][:80]
    certified, radii = leaning.floor(malware) > 0, leaning.radius(malware)
    assert (certified == (radii >= 5)).all()
    assert 0 < certified.sum() < (radii > 0).sum()
    report = audit(leaning, malware)
    assert report.counts["evaded"]
    assert "flagged without a certificate" in report.notes[-1]
    for row, is_certified, radius in zip(report.rows, certified, radii, strict=True):
        assert not is_certified or row.proof == "bound"
        assert row.status != "evaded" or row.changes > radius


@pytest.mark.parametrize("budget", ["budget = 5", ""])
def test_train_asks_for_calibration_where_the_core_leans(run, budget):
    Path("r.jsonl").write_bytes(json_lines(diffuse_rows(400, seed=1)))
    Path("t.toml").write_text(f"[add]\n{budget}")
    result = run("train", "r.jsonl", "--threat", "t.toml", "-o", "m")
    assert ("unswayed calibrate" in result.err) == bool(budget)


def test_scan_gives_radii_and_explanations_that_hold_alone(run, leaning, table):
    leaning.save("m")
    Path("r.jsonl").write_bytes(json_lines(diffuse_rows(60, seed=1)))
    verdicts = run("scan", "m", "r.jsonl", "--json", "--explain").lines
    assert [v["floor"] for v in verdicts] == leaning.floor(table[:60]).tolist()
    for verdict, radius in zip(verdicts, leaning.radius(table[:60]), strict=True):
        expected = "unlimited" if radius == np.inf else radius
        assert verdict.get("radius") == (expected if verdict["score"] > 0 else None)
    explanations = [set(v["explanation"]) for v in verdicts if v["certified"]]
    assert (leaning.floor(explanations) > 0).all()
    assert (leaning.floor([names - {n} for names in explanations for n in names]) <= 0).all()
    header, _, second, *_ = run("scan", "m", "r.jsonl").out.splitlines()
    assert second.split()[header.split().index("radius")] == str(verdicts[1]["radius"])


def test_a_core_that_leans_is_refused_without_its_budget(leaning, tmp_path):
    leaning.save(tmp_path / "m")
    document = json.loads(zipfile.Path(tmp_path / "m", "model.json").read_text("utf-8"))
    del document["threat"]["add"]["budget"]
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr("model.json", json.dumps(document))
    with pytest.raises(UnswayedError, match="certificate does not hold"):
        unswayed.load(tmp_path / "m")


def test_the_worked_example_gains_from_a_signer(shared, capsys):
    example = runpy.run_path(EXAMPLES / "signer.py")
    example["main"](shared / "tables/drebin215.jsonl.xz")
    lines = capsys.readouterr().out.splitlines()[1:]
    plain, signed, plain_5, signed_5 = (float(line.split()[-1][:-1]) for line in lines)
    assert plain + 10 < signed
    assert plain_5 < signed_5
