"""Tests of detectors that are trained under a threat with rewrites, and of their model files."""

import json
import zipfile

import pytest

import unswayed
from unswayed import Detector, Threat, UnswayedError, audit

COPY = {"rewrite": [{"from": ["CopyFile"], "to": ["ReadFile", "WriteFile"]}]}


def copy_file_samples():
    """Return samples that are malicious exactly if they have CopyFile, and their labels."""
    rows = [{"CopyFile", "Sleep"}, {"CopyFile"}, {"Sleep"}, {"Beep"}] * 30
    return rows, [1, 1, 0, 0] * 30


def fit(rows, labels, threat, **options):
    detector = Detector(threat, **{"free_share": 0} | options)
    return detector.fit(rows, labels, validation=(rows, labels))


@pytest.mark.parametrize("options", [{}, {"model": "mlp", "epochs": 40}], ids=["trees", "mlp"])
def test_certified_proves_samples_that_a_detector_without_the_feature_cannot(
    options, small_networks
):
    rows, labels = copy_file_samples()
    threat = COPY | {"add": {}}
    with_feature = fit(rows, labels, threat, **options)
    without_feature = fit([row - {"CopyFile"} for row in rows], labels, threat, **options)
    assert audit(without_feature, rows, labels).robust_fnr.lower == 1
    report = audit(with_feature, rows, labels)
    assert (report.robust_fnr.upper, report.fpr) == (0, 0)
    assert (with_feature.floor([{"CopyFile"}, {"ReadFile", "WriteFile"}]) > 0).all()


def test_a_model_fitted_without_the_rewrite_is_evaded_by_it():
    rows, labels = copy_file_samples()
    [row] = audit(fit(rows, labels, "add"), rows[:1], [1], COPY | {"add": {}}).rows
    assert [(s.move, s.rewrite) for s in row.witness.steps] == [("rewrite", 1)]
    assert (row.witness.add, row.witness.remove) == (["ReadFile", "WriteFile"], ["CopyFile"])


def test_the_commands_keep_or_features_and_witness_steps(run, tmp_path):
    rows = [
        {"label": y, "features": sorted(row)} for row, y in zip(*copy_file_samples(), strict=True)
    ]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rule = '[add]\n[[rewrite]]\nfrom = ["CopyFile"]\nto = ["ReadFile", "WriteFile"]'
    (tmp_path / "t.toml").write_text(rule)
    for method in "certified", "natural":
        train = "train", "r.jsonl", "--validation", "r.jsonl", "--threat", "t.toml"
        assert run(*train, "--method", method, "-o", method).status == 0
    assert run("scan", "certified", "r.jsonl", "--json").lines[0]["certified"]
    assert "CopyFile" in run("scan", "certified", "r.jsonl", "--explain").out
    shown = run("audit", "natural", "r.jsonl", "--json", "a.json", "--html", "a.html")
    assert "rewrite" in shown.out
    witness = json.loads((tmp_path / "a.json").read_text())["rows"][1]["witness"]
    after = Threat.load("t.toml").replay(["CopyFile"], witness["steps"])
    assert after == ["ReadFile", "WriteFile"]


@pytest.mark.parametrize(
    ("members", "cause"), [([0], "can lower the score of the certified"), ([99], "lacks")]
)
def test_a_file_whose_or_features_were_changed_is_refused(members, cause, tmp_path):
    fit(*copy_file_samples(), COPY | {"add": {}}).save(tmp_path / "m")
    assert unswayed.load(tmp_path / "m").floor([{"CopyFile"}])[0] > 0
    document = json.loads(zipfile.Path(tmp_path / "m", "model.json").read_text("utf-8"))
    document["unions"] = [members] * len(document["unions"])
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr("model.json", json.dumps(document))
    with pytest.raises(UnswayedError, match=cause):
        unswayed.load(tmp_path / "m")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["adversarial", "unified", "trades"])
def test_adversarial_training_learns_where_a_rewrite_leads(method, small_networks):
    """Benign samples write files, so a model trained without the rewrite finds that benign."""
    rows = [{"CopyFile"}, {"ReadFile", "Beep"}, {"WriteFile", "Beep"}, {"WriteFile"}] * 4
    labels = [1, 0, 0, 0] * 4
    options = {"method": method, "epochs": 20}
    reports = [audit(fit(rows, labels, t, **options), rows, labels, COPY) for t in ({}, COPY)]
    assert [(r.fnr, r.robust_fnr.upper) for r in reports] == [(0, 1), (0, 0)]
