"""Audits of CatBoost's own ONNX export agree with enumeration through ONNX Runtime."""

import catboost
import numpy as np
import onnx
import pandas as pd
import pytest
from support.onnx_graphs import first_output
from support.value_oracle import check_report

from unswayed import audit

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.integers(0, 6, (200, 3)).astype(float), columns=["a", "b", "c"])
Y = (FRAME["a"] + FRAME["b"] - FRAME["c"] + RNG.normal(size=200) > 3).to_numpy(int)
FRAME.loc[::7, "c"] = np.nan
ROWS = FRAME[:40]
THREAT = {"change": [{"features": ["a"], "down": 1.5}, {"features": ["b", "c"], "up": 1}]}
# The borders lie halfway between whole numbers, so the grid hits each of them.
GRIDS = dict.fromkeys(FRAME, np.arange(-2, 7, 0.25).tolist())


@pytest.fixture
def export(tmp_path):
    def export(labels=(0, 1), **options):
        model = catboost.CatBoostClassifier(
            iterations=12, depth=3, verbose=0, thread_count=1, allow_writing_files=False, **options
        )
        model.fit(FRAME, np.array(labels)[Y]).save_model(str(tmp_path / "m.onnx"), format="onnx")
        return model, onnx.load(tmp_path / "m.onnx")

    return export


def checked(graph, malicious=1, runtime_label=None, **options):
    run = first_output(graph)

    def is_malicious(samples):
        return run(pd.DataFrame(samples).astype(float)) == (runtime_label or malicious)

    samples = ROWS.astype(object).where(ROWS.notna(), None).to_dict("records")
    report = audit(graph, ROWS, [malicious] * len(ROWS), THREAT, positive=malicious, **options)
    check_report(report, is_malicious, samples, THREAT, GRIDS)
    return report


def assert_is_exact(report):
    assert {row.status for row in report.rows} == {"proved", "evaded", "missed"}
    assert not any("black box" in note for note in report.notes)


@pytest.mark.parametrize(
    ("options", "malicious"),
    [
        ({}, 1),
        ({}, 0),
        ({"nan_mode": "Max"}, 1),
        ({"loss_function": "MultiClass"}, 1),
        ({"labels": ("ham", "spam")}, "spam"),
        ({"labels": (-1, 1)}, 1),
    ],
    ids=str,
)
def test_an_export_is_decided_as_enumeration_decides_it(export, options, malicious):
    report = checked(export(**options)[1], malicious)
    assert_is_exact(report)
    assert not any("reverses" in note for note in report.notes)


def test_a_threshold_audits_classes_that_the_runtime_renumbers(export):
    assert_is_exact(checked(export(labels=(1, 2))[1], 2, runtime_label=1, threshold=0.5))


def test_an_export_with_a_bias_is_audited_as_the_runtime_reverses_it(export):
    model, graph = export(boost_from_average=True)
    assert np.mean(first_output(graph)(FRAME) == model.predict(FRAME)) < 0.5
    report = checked(graph)
    assert_is_exact(report)
    assert any("ONNX Runtime reverses" in note for note in report.notes)


def test_weights_that_are_not_opposites_are_not_converted(export):
    _, graph = export()
    [weights] = (a for a in graph.graph.node[0].attribute if a.name == "class_weights")
    weights.floats[0] += 1e-3
    assert "unrelated weights" in checked(graph).notes[0]
