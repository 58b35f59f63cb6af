"""Audits of ONNX graphs on numbers and categories agree with enumeration through ONNX Runtime."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from support import value_grid
from support.onnx_graphs import (
    FRAME,
    NAMES,
    PIPELINES,
    convert,
    first_output,
    logistic,
    pipeline_graph,
)
from support.value_oracle import check_report

from unswayed import audit
from unswayed.data.arrays import as_table
from unswayed.modelfile.onnx_export import to_onnx

STEPS = np.arange(-1.5, 6, 0.5).tolist()
THREATS = {
    "bounded": {
        "change": [
            {"features": ["a"], "down": 1},
            {"features": ["b"], "up": 1, "down": 1, "integer": True},
        ]
    },
    "third column": {"change": [{"features": ["c"], "down": 1.5}, {"features": ["d"], "up": 1}]},
    "one removal": {"remove": {"features": ["c", "d"], "budget": 1}, "add": {"features": ["c"]}},
}


def samples_of(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def audit_and_check(graph, frame, threat, grids, is_malicious=None):
    def by_runtime(samples):
        return first_output(graph)(pd.DataFrame(samples).fillna(np.nan)) == 1

    report = audit(graph, frame, np.ones(len(frame), int), threat)
    check_report(report, is_malicious or by_runtime, samples_of(frame), threat, grids)
    return report


def grids_of(kind):
    samples, _ = PIPELINES[kind]
    if samples is FRAME:
        unseen = kind != "strict one-hot"
        words, codes = sorted(set(FRAME["c"])), sorted(set(FRAME["d"]))
        return {
            "a": STEPS,
            "b": range(-1, 6),
            "c": words + ["?"] * unseen,
            "d": codes + [5] * unseen,
        }
    return dict.fromkeys(NAMES, range(5) if kind == "categorical" else STEPS)


@pytest.mark.slow
@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize("kind", PIPELINES)
def test_a_pipeline_is_decided_as_enumeration_decides_it(kind, threat):
    graph, frame = pipeline_graph(kind)
    report = audit_and_check(graph, frame[:30], THREATS[threat], grids_of(kind))
    assert not report.counts["unknown"]
    assert "black box" not in report.notes[0]


@pytest.mark.parametrize("kind", ["one-hot and trees", "one-hot and logistic"])
def test_a_witness_gives_whole_numbers_to_an_input_of_integers(kind):
    """`first_output` refuses a fraction, so a witness that rests on rounding fails the check."""
    graph, frame = pipeline_graph(kind)
    for reach, can_evade in (0.9, False), (2.5, True):
        threat = {"change": [{"features": ["b"], "up": reach, "down": reach}]}
        report = audit_and_check(graph, frame[:30], threat, grids_of(kind))
        assert bool(report.counts["evaded"]) == can_evade
        assert {row.proof for row in report.rows} == {None, "bound"}
        assert not report.counts["unknown"]


def test_the_command_matches_named_inputs_to_the_columns_of_a_file(run):
    graph, frame = pipeline_graph("one-hot and logistic")
    onnx.save(graph, "m.onnx")
    frame[:30].iloc[:, ::-1].assign(label=1).to_csv("rows.csv", index=False)
    Path("t.toml").write_text('[[change]]\nfeatures = ["c"]')
    result = run("audit", "m.onnx", "rows.csv", "--threat", "t.toml", "--json", "-")
    rows = json.loads(result.out)["rows"]
    threat = {"change": [{"features": ["c"]}]}
    expected = audit_and_check(graph, frame[:30], threat, grids_of("one-hot and logistic"))
    assert [row["status"] for row in rows] == [row.status for row in expected.rows]
    assert {row["status"] for row in rows} == {"proved", "evaded", "missed"}


def test_a_column_of_text_that_does_not_move_stops_no_proof():
    frame = FRAME.assign(a=FRAME["a"].fillna(0), c=FRAME["c"] + " packed")
    words = CountVectorizer(lowercase=False)
    graph = convert(
        [make_column_transformer((words, "c"), ("passthrough", ["a"])), logistic()], frame
    )
    threat = {"change": [{"features": ["a"], "down": 1}]}
    report = audit_and_check(graph, frame[:30], threat, {"a": STEPS})
    assert {row.proof for row in report.rows} == {None, "bound"}
    assert not report.counts["unknown"]


@pytest.mark.parametrize("seed", range(5))
def test_an_export_on_values_is_decided_as_enumeration_decides_it(seed):
    rng = random.Random(seed)
    threat = value_grid.random_rules(rng)
    threat["change"].append({"features": ["kind"]})
    model = value_grid.random_detector(rng, threat)
    samples = [row | {"kind": row["kind"] or "new"} for row in rng.sample(value_grid.ROWS, 20)]

    def is_malicious(samples):
        return model.score(as_table(pd.DataFrame(samples), None, "", keep_values=True)) > 0

    grids = {"kind": ["x", "y", "other"], "m": value_grid.NUMBERS, "n": value_grid.NUMBERS}
    graph = to_onnx(model, "")
    report = audit_and_check(graph, pd.DataFrame(samples), threat, grids, is_malicious)
    assert not report.counts["unknown"]
    assert "black box" not in report.notes[0]
    has_floor = "floor" in [output.name for output in graph.graph.output]
    assert any("`floor` was not recomputed" in note for note in report.notes) == has_floor
