"""Training a core that leans on features within a budget, and using the result."""

import json
import random
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.budgets import diffuse_rows
from support.paths import EXAMPLES
from support.trees import WIDTH, random_tree

import unswayed
from unswayed import Detector, UnswayedError, audit
from unswayed.data.table import table_of
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.perturbations.directions import AllowedDirections
from unswayed.report.json_output import json_lines
from unswayed.training import boosting
from unswayed.training.linear import fit_linear
from unswayed.verifiers.monotone import non_monotone_tree_inputs


@pytest.fixture(scope="module")
def table():
    return table_of(diffuse_rows(1200, seed=1))


@pytest.fixture(scope="module")
def later():
    return table_of(diffuse_rows(600, seed=5))


@pytest.fixture(scope="module")
def leaning(table):
    return Detector({"add": {"budget": 5}}, fpr=0.02, free_share=0).fit(table)


def test_mending_lowers_only_trees_that_break_their_constraints():
    rng, mended = random.Random(0), 0
    for _ in range(200):
        tree = random_tree(rng, stop=0.45)
        rises, falls = (np.array([rng.random() < c for _ in range(WIDTH)]) for c in (0.5, 0.2))
        after = boosting.enforce_monotonicity(tree, rises, falls)
        broken, still = (
            non_monotone_tree_inputs(TreeEnsemble([own], WIDTH), AllowedDirections(rises, falls))
            for own in (tree, after)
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


@pytest.mark.slow
def test_the_worked_example_gains_from_a_signer(shared, capsys):
    example = runpy.run_path(EXAMPLES / "signer.py")
    example["main"](shared / "tables/drebin215.jsonl.xz")
    lines = capsys.readouterr().out.splitlines()[1:]
    plain, signed, plain_5, signed_5 = (float(line.split()[-1][:-1]) for line in lines)
    assert plain + 10 < signed
    assert plain_5 < signed_5
