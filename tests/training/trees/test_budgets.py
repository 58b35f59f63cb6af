"""Tests of training a non-monotone, budget-bounded core, and of using such a detector."""

import json
import random
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.budgets import diffuse_rows
from support.paths import EXAMPLES
from support.trees import N_FEATURES, random_tree

import unswayed
from unswayed import Detector, UnswayedError, audit
from unswayed.data.table import table_from_rows
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.perturbations.directions import AllowedDirections
from unswayed.training.trees import boosting
from unswayed.training.trees.counts import FeatureCounts
from unswayed.training.trees.linear import Regularization, WeightLimits, fit_linear
from unswayed.util.json_encoding import json_lines
from unswayed.util.shards import Shards
from unswayed.verifiers.monotone import non_monotone_tree_inputs


@pytest.fixture(scope="module")
def table():
    return table_from_rows(diffuse_rows(1200, seed=1))


@pytest.fixture(scope="module")
def fresh():
    return table_from_rows(diffuse_rows(600, seed=5))


@pytest.fixture(scope="module")
def budgeted(table):
    """A detector whose core is not monotone, and is certified against five additions."""
    return Detector({"add": {"budget": 5}}, fpr=0.02, free_share=0).fit(table)


def test_enforcing_monotonicity_lowers_only_trees_that_break_their_constraints():
    rng = random.Random(0)
    n_repaired = 0
    for index in range(200):
        tree = random_tree(rng, stop=0.45)
        can_increase = np.array([rng.random() < 0.5 for _ in range(N_FEATURES)])
        can_decrease = np.array([rng.random() < 0.2 for _ in range(N_FEATURES)])
        directions = AllowedDirections(can_increase, can_decrease)
        repaired = boosting.enforce_monotonicity(tree, can_increase, can_decrease)
        was_broken = bool(non_monotone_tree_inputs(TreeEnsemble([tree], N_FEATURES), directions))
        case = f"tree {index} of seed 0"
        assert non_monotone_tree_inputs(TreeEnsemble([repaired], N_FEATURES), directions) is None, (
            case
        )
        assert (repaired != tree) == was_broken, case
        assert (np.array(repaired.leaves) <= tree.leaves).all(), case
        n_repaired += was_broken
    assert 20 < n_repaired < 180


def test_negative_weights_shrink_as_the_budget_grows_and_monotone_features_have_none(table):
    is_budgeted = np.array([[True], [False]]).repeat(table.shape[1], axis=1)
    is_monotone = np.zeros_like(is_budgeted)
    is_budgeted[0, ::2] = False
    is_monotone[0, ::2] = True
    samples = Shards.place([(table.X, table.y)])
    counts = FeatureCounts.from_shards(samples)
    caps = []
    for budget in 1, 5, 30:
        limits = WeightLimits(is_monotone, is_budgeted, np.array([budget, 0]))
        [weights] = fit_linear(samples, counts, limits, [Regularization.uniform(counts, 0.15, 1)])
        assert weights[::2].min() >= 0
        caps.append(-weights.min())
    assert caps[0] > caps[1] > 2 * caps[2]


def test_a_budget_certifies_more_and_a_vast_one_no_less(table, fresh, budgeted):
    def certified_share(detector):
        threshold = np.quantile(detector.decision_function(fresh[fresh.y == 0]), 0.98)
        return np.mean(detector.floor(fresh[fresh.y == 1]) > threshold)

    unlimited, vast = (
        Detector({"add": {"budget": budget}}, fpr=0.02, free_share=0).fit(table)
        for budget in (None, 1000)
    )
    assert certified_share(budgeted) > certified_share(unlimited) + 0.05
    assert (vast.floor(fresh) == unlimited.floor(fresh)).all()


def test_a_removal_budget_lets_the_core_use_features_that_can_be_added_and_removed(table):
    threat = {"add": {}, "remove": {"budget": 1}}
    assert Detector(threat, fpr=0.1, free_share=0).fit(table).validation_.certified_fnr.value < 0.5


def test_certified_samples_have_a_radius_of_the_budget_and_the_audit_proves_them(budgeted, fresh):
    malware = fresh[fresh.y == 1][:80]
    certified = budgeted.floor(malware) > 0
    radii = budgeted.radius(malware)
    assert (certified == (radii >= 5)).all()
    assert 0 < certified.sum() < (radii > 0).sum()
    report = audit(budgeted, malware)
    assert report.counts["evaded"]
    assert "flagged without a certificate" in report.notes[-1]
    for row, is_certified, radius in zip(report.rows, certified, radii, strict=True):
        assert not is_certified or row.proof == "bound"
        assert row.status != "evaded" or row.changes > radius


@pytest.mark.parametrize("budget", ["budget = 5", ""])
def test_train_asks_for_calibration_if_the_core_is_not_monotone(run, budget):
    Path("r.jsonl").write_bytes(json_lines(diffuse_rows(400, seed=1)))
    Path("t.toml").write_text(f"[add]\n{budget}")
    result = run("train", "r.jsonl", "--threat", "t.toml", "-o", "m")
    assert ("unswayed calibrate" in result.err) == bool(budget)


def test_scan_gives_radii_and_minimal_explanations(run, budgeted, table):
    budgeted.save("m")
    Path("r.jsonl").write_bytes(json_lines(diffuse_rows(60, seed=1)))
    verdicts = run("scan", "m", "r.jsonl", "--json", "--explain").lines
    assert [v["floor"] for v in verdicts] == budgeted.floor(table[:60]).tolist()
    for verdict, radius in zip(verdicts, budgeted.radius(table[:60]), strict=True):
        expected = "unlimited" if radius == np.inf else radius
        assert verdict.get("radius") == (expected if verdict["score"] > 0 else None)
    explanations = [set(v["explanation"]) for v in verdicts if v["certified"]]
    assert (budgeted.floor(explanations) > 0).all()
    assert (budgeted.floor([names - {n} for names in explanations for n in names]) <= 0).all()
    header, _, second, *_ = run("scan", "m", "r.jsonl").out.splitlines()
    assert second.split()[header.split().index("radius")] == str(verdicts[1]["radius"])


def test_a_non_monotone_core_is_refused_without_its_budget(budgeted, tmp_path):
    budgeted.save(tmp_path / "m")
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


def test_train_asks_for_calibration_also_if_the_table_has_a_number(run):
    rows = list(diffuse_rows(400, seed=1))
    for index, row in enumerate(rows):
        row.values = {"size": index % 7 + 2}
    Path("r.jsonl").write_bytes(json_lines(rows))
    assert "unswayed calibrate" in run("train", "r.jsonl", "--threat", "add:2", "-o", "m").err
    assert "unswayed calibrate" not in run("train", "r.jsonl", "--threat", "add", "-o", "m").err
