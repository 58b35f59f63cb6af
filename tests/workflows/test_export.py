"""Tests that an exported ONNX graph gives the same results as the detector that it came from."""

import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import oracle
from support.paths import RELEASED
from support.random_detectors import fit
from support.seeds import slow_after

import unswayed
from unswayed import Threat, audit
from unswayed.threats.naming import naming_rule

pytestmark = pytest.mark.usefixtures("few_trees")


def stem(rule, name):
    """Reduce a name to its stem using only the exported rule, as a user's own code would."""
    if "suffixes" not in rule or name.startswith("@"):
        return name
    dll, colon, function = name.rpartition(":")
    if colon and re.fullmatch("(#[0-9]+)?", function):
        if (ordinal := f"{dll.lower()}:{function}") not in rule["ordinals"]:
            return ordinal
        function = rule["ordinals"][ordinal]
    endings = list(rule["suffixes"])
    if "twins" in rule:
        endings.append("@[0-9]+")
    was_decorated = False
    while found := re.fullmatch(f"(.+)({'|'.join(endings)})", function, re.S):
        function = found[1]
        was_decorated |= "@" in found[2]
    if was_decorated and len(function) > 1 and function[0] in "_@":
        function = function[1:]
    prefixes = rule.get("prefixes", ())
    while matching := [p for p in prefixes if function.startswith(p) and function != p]:
        function = function.removeprefix(matching[0])
    for lead, usual in rule.get("leads", {}).items():
        function = usual + function.removeprefix(lead) if function.startswith(lead) else function
    function = rule.get("twins", {}).get(function, function)
    return f":{function}" if function.startswith("@") else function


def run_exported(path, rows):
    """Encode samples as the normal-form file says, and return the graph's outputs by name."""
    form = json.loads(Path(path).with_suffix(".normal-form.json").read_text())

    def column(name):
        name_stem = stem(form["rule"], name)
        return form["swaps"].get(name_stem, name_stem)

    assert all(form["columns"][index] == column(name) for name, index in form["table"].items())
    cells = [[name in set(map(column, row)) for name in form["columns"]] for row in rows]
    session = onnxruntime.InferenceSession(path)
    answers = session.run(None, {"features": np.array(cells, np.float32)})
    return {output.name: a for output, a in zip(session.get_outputs(), answers, strict=True)}


def assert_same_verdicts(detector, rows, run):
    detector.save("m.unswayed")
    assert run("export", "m.unswayed", "--onnx").status == 0
    onnx.checker.check_model("m.onnx", full_check=True)
    got = run_exported("m.onnx", rows)
    scores = detector.decision_function(rows)
    floors = detector.floor(rows)
    tolerance = 0 if detector._fitted().config.kind == "trees" else 1e-7
    assert got["malicious"].tolist() == (scores > 0).tolist()
    assert got.get("certified", np.zeros(len(rows), bool)).tolist() == (floors > 0).tolist()
    assert got["score"] == pytest.approx(scores, abs=tolerance, rel=0)
    assert got.get("floor", floors) == pytest.approx(floors, abs=tolerance, rel=0)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("models/6-[!i]*")), ids=lambda p: p.stem)
def test_each_kind_of_detector_gives_the_same_verdicts_on_every_row(path, run):
    detector = unswayed.load(path)
    names = [*detector.feature_names_in_[1:], "new.dll:OpenExW"]
    rows = [[n for i, n in enumerate(names) if bits >> i & 1] for bits in range(1 << len(names))]
    assert_same_verdicts(detector, rows, run)


@pytest.mark.parametrize("draw", [oracle.random_threat, oracle.random_mixed_threat])
@pytest.mark.parametrize("seed", slow_after(2, range(8)))
def test_under_random_threats_the_graph_has_the_verdicts_and_audit_of_the_detector(
    seed, draw, run, monkeypatch
):
    rng = random.Random(seed)
    detector = fit(rng, draw(rng))
    if not detector._fitted().model.features:
        detector.save("m.unswayed")
        assert "reads no feature" in run("export", "m.unswayed", "--onnx").err
        return
    assert_same_verdicts(detector, oracle.ROWS, run)
    rows = rng.sample(oracle.ROWS, 25)
    threat = oracle.random_threat(rng)
    original, exported = (audit(m, rows, [1] * 25, threat) for m in (detector, onnx.load("m.onnx")))
    assert [row.status for row in exported.rows] == [row.status for row in original.rows]
    # Without enumeration, the proofs must come from the model that is converted from the graph.
    monkeypatch.setattr("unswayed.verifiers.enumeration.reachable_rows", lambda *_: None)
    converted = audit(onnx.load("m.onnx"), rows, [1] * 25, threat)
    for row, expected in zip(converted.rows, original.rows, strict=True):
        assert row.status in (expected.status, "unknown")
    assert converted.margin


AFFIXES = ["A", "W", "Ex", "Ex2", "_s", "_", "_l", "@", "4", ":", "#", "23", "K32", "_o_", "Zw"]


@given(st.lists(st.sampled_from([*AFFIXES, "WS2_32.dll", "wcs", "_wfopen", "Open"]), max_size=7))
def test_the_exported_rule_gives_the_same_normal_forms(fragments):
    for naming in None, "windows-api-paper", "windows-api":
        name = "".join(fragments)
        assert stem(naming_rule(naming).as_data(), name) == Threat(naming).normal_form(name)


def test_export_says_what_the_guarantee_depends_on_and_audit_takes_the_graph(
    run, model_file, rows_file
):
    result = run("export", model_file, "--onnx", "-o", "d.onnx")
    assert "Its table alone is not enough" in result.out
    assert (
        json.loads(Path("d.normal-form.json").read_text())["guarantee"] == result.out.splitlines()
    )
    Path("t.jsonl").write_text("".join(rows_file.read_text().splitlines(True)[:80]))
    original, exported = (
        json.loads(run("audit", m, "t.jsonl", "--json", "-").out) for m in (model_file, "d.onnx")
    )
    assert exported["robust_fnr"] == original["robust_fnr"]
    assert original["robust_fnr"]["upper"] < 1
