"""Exported graphs against the detector, and audits of ONNX models against enumeration."""

import json
import random
import re
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from support import oracle
from support.paths import RELEASED
from support.zoo import NAMES, SPACE, Specimen, X, Y, _forest
from test_audit_exact import THREATS, outcomes
from test_guarantee import few_trees, fit  # noqa: F401

import unswayed
from unswayed import Threat, UnswayedError, audit
from unswayed.auditing import portfolio
from unswayed.threats.naming import NAMINGS


def stem(rule, name):
    """The exported steps, followed with nothing but the file."""
    if "suffixes" not in rule or name.startswith("@"):
        return name
    dll, colon, function = name.rpartition(":")
    if colon and re.fullmatch("(#[0-9]+)?", function):
        if (ordinal := f"{dll.lower()}:{function}") not in rule["ordinals"]:
            return ordinal
        function = rule["ordinals"][ordinal]
    endings, was_decorated = [*rule["suffixes"], *["@[0-9]+"] * ("twins" in rule)], False
    while found := re.fullmatch(f"(.+)({'|'.join(endings)})", function, re.S):
        function, was_decorated = found[1], was_decorated or "@" in found[2]
    if was_decorated and len(function) > 1 and function[0] in "_@":
        function = function[1:]
    while cuts := [p for p in rule.get("prefixes", ()) if function.startswith(p) and function != p]:
        function = function.removeprefix(cuts[0])
    for lead, usual in rule.get("leads", {}).items():
        function = usual + function.removeprefix(lead) if function.startswith(lead) else function
    function = rule.get("twins", {}).get(function, function)
    return ":" * function.startswith("@") + function


def run_exported(path, rows):
    form = json.loads(Path(path).with_suffix(".normal-form.json").read_text())

    def column(name):
        own = stem(form["rule"], name)
        return form["swaps"].get(own, own)

    assert all(form["columns"][place] == column(name) for name, place in form["table"].items())
    cells = [[name in set(map(column, row)) for name in form["columns"]] for row in rows]
    session = onnxruntime.InferenceSession(path)
    answers = session.run(None, {"features": np.array(cells, np.float32)})
    return {output.name: a for output, a in zip(session.get_outputs(), answers, strict=True)}


def assert_same_verdicts(detector, rows, run):
    detector.save("m.unswayed")
    assert run("export", "m.unswayed", "--onnx").status == 0
    onnx.checker.check_model("m.onnx", full_check=True)
    got, scores, floors = (
        run_exported("m.onnx", rows),
        detector.decision_function(rows),
        detector.floor(rows),
    )
    tolerance = 0 if detector._fitted().settings.kind == "trees" else 1e-7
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
@pytest.mark.parametrize("seed", range(8))
def test_under_random_threats_the_graph_and_its_audit_are_the_detectors(
    seed, draw, run, monkeypatch
):
    rng = random.Random(seed)
    detector = fit(rng, draw(rng))
    if not detector._fitted().scorer.features:
        detector.save("m.unswayed")
        assert "reads no feature" in run("export", "m.unswayed", "--onnx").err
        return
    assert_same_verdicts(detector, oracle.ROWS, run)
    rows, other = rng.sample(oracle.ROWS, 25), oracle.random_threat(rng)
    own, exported = (audit(m, rows, [1] * 25, other) for m in (detector, onnx.load("m.onnx")))
    assert [row.status for row in exported.rows] == [row.status for row in own.rows]
    # Without enumeration, proofs rest on the reading of the graph.
    monkeypatch.setattr(portfolio, "reachable_rows", lambda *_: None)
    read = audit(onnx.load("m.onnx"), rows, [1] * 25, other)
    assert all(a.status in (b.status, "unknown") for a, b in zip(read.rows, own.rows, strict=True))
    assert read.margin


PIECES = ["A", "W", "Ex", "Ex2", "_s", "_", "_l", "@", "4", ":", "#", "23", "K32", "_o_", "Zw"]


@given(st.lists(st.sampled_from([*PIECES, "WS2_32.dll", "wcs", "_wfopen", "Open"]), max_size=7))
def test_the_exported_rule_is_the_rule(pieces):
    for naming in NAMINGS:
        rule, name = NAMINGS[naming].as_data(), "".join(pieces)
        assert stem(rule, name) == Threat(naming).normal_form(name)


def test_export_says_what_the_guarantee_depends_on_and_audit_takes_the_graph(
    run, model_file, rows_file
):
    result = run("export", model_file, "--onnx", "-o", "d.onnx")
    assert "Its table alone is not enough" in result.out
    assert (
        json.loads(Path("d.normal-form.json").read_text())["guarantee"] == result.out.splitlines()
    )
    Path("t.jsonl").write_text("".join(rows_file.read_text().splitlines(True)[:80]))
    own, exported = (
        json.loads(run("audit", m, "t.jsonl", "--json", "-").out) for m in (model_file, "d.onnx")
    )
    assert exported["robust_fnr"] == own["robust_fnr"]
    assert own["robust_fnr"]["upper"] < 1


def graph_of(*nodes, height="n", **constants):
    rows = helper.make_tensor_value_info("x", TensorProto.FLOAT, [height, 10])
    score = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(np.float32(v), name) for name, v in constants.items()]
    made = [
        helper.make_node(kind, inputs.split(), [output], **more)
        for kind, inputs, output, more in nodes
    ]
    graph = helper.make_graph(made, "g", [rows], [score], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def layered(outputs, *last, **options):
    draw = np.random.default_rng(3).normal
    return graph_of(
        ("Flatten", "x", "flat", {}),
        ("Gemm", "flat w b", "sums", {"transB": 1, "alpha": 0.5, "beta": 2.0}),
        ("Relu", "sums", "units", {}),
        ("Gemm", "units v c", "logits", {}),
        *last,
        w=draw(size=(6, 10)), b=draw(size=6) / 4, v=draw(size=(6, outputs)), c=[0, 2][-outputs:],
        **options,
    )  # fmt: skip


def converted(model, labels=Y, **options):
    return to_onnx(model.fit(X, labels), X[:1], options=options or None)


MODELS = {
    "logistic": lambda: converted(LogisticRegression()),
    "logistic, malware first": lambda: converted(
        LogisticRegression(), np.where(Y, "malware", "safe")
    ),
    "svc": lambda: converted(LinearSVC()),
    "forest": lambda: converted(_forest(), zipmap=False),
    "forest, malware first": lambda: converted(_forest(), np.where(Y, "malware", "safe")),
    "regressor": lambda: converted(_forest(RandomForestRegressor)),
    "boosting": lambda: converted(_forest(GradientBoostingClassifier, learning_rate=0.5)),
    "perceptron": lambda: converted(MLPClassifier(6, solver="lbfgs", tol=0.1, random_state=0)),
    "one logit": lambda: layered(1, ("Identity", "logits", "y", {})),
    "one row at a time": lambda: layered(1, ("Sigmoid", "logits", "y", {}), height=1),
    "softmax": lambda: layered(2, ("Softmax", "logits", "y", {})),
}


@cache
def case(kind):
    model = MODELS[kind]()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    first = np.array(
        [session.run(None, {session.get_inputs()[0].name: r[None]})[0][0] for r in SPACE]
    )
    if first.dtype.kind != "f":
        return Specimen(model, np.isin(first.astype(str), ["1", "malware"]))
    return Specimen(model, first[:, -1] > (0 if kind == "one logit" else 0.5))


@pytest.mark.parametrize("kind", MODELS)
def test_the_reading_of_a_graph_alone_decides_each_row_as_enumeration_does(kind, monkeypatch):
    monkeypatch.setattr(portfolio, "reachable_rows", lambda *_: None)
    found = [
        (result.status, truth) for result, truth in outcomes(case(kind), [THREATS[0], THREATS[4]])
    ]
    assert all(status == truth for status, truth in found)
    assert {status for status, _ in found} == {"proved", "evaded"}


def test_an_operator_that_acts_on_one_row_alone_stops_every_bound():
    """Probes would take this graph for its linear part."""
    trigger = SPACE[0b1101101011]
    model = graph_of(
        ("MatMul", "x w", "plain", {}),
        ("MatMul", "x key", "match", {}),
        ("Sub", "match least", "over", {}),
        ("Relu", "over", "door", {}),
        ("Sub", "plain door", "y", {}),
        w=np.ones((10, 1)), key=200 * trigger[:, None] - 100, least=100 * trigger.sum() - 50,
    )  # fmt: skip
    row = SPACE[[0b1101101010]]
    report = audit(model, row, [1], "add", feature_names=NAMES)
    assert (report.rows[0].status, "black box" in report.notes[0]) == ("evaded", True)


def test_a_graph_that_cannot_be_read_is_a_black_box():
    model = converted(KNeighborsClassifier(3).set_params(weights="uniform"), zipmap=False)
    flags = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": SPACE})[0] == 1
    found = list(outcomes(Specimen(model, flags), THREATS[:1]))
    assert all(result.status == truth for result, truth in found)
    assert {result.proof for result, _ in found} == {None, "enumeration"}


def test_weights_in_other_files_are_never_opened(run, rows_file):
    onnx.save(MODELS["one logit"](), "m.onnx", save_as_external_data=True, size_threshold=0)
    assert "other files" in run("audit", "m.onnx", rows_file, "--threat", "add").err


def test_a_label_that_is_not_the_scores_asks_for_a_threshold():
    model = layered(1, ("Sigmoid", "logits", "y", {}), ("Greater", "y cut", "is", {}), cut=0.9)
    model.graph.node.append(helper.make_node("Cast", ["is"], ["label"], to=TensorProto.INT64))
    model.graph.output.append(helper.make_tensor_value_info("label", TensorProto.INT64, None))
    with pytest.raises(UnswayedError, match="--threshold"):
        audit(model, X, Y, "add", feature_names=NAMES)
