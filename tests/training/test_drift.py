"""Tests that `scan` and `calibrate` warn of inputs that are unlike the training rows."""

import pytest
from support.paths import RELEASED
from support.row_files import write_rows

from unswayed.data.rows import Row
from unswayed.workflows.synthetic import synthetic_rows


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda names: names, None),
        (lambda names: [f"x{name}Ex" for name in names] * 3, None),
        (lambda names: [*names[:8], *map(str, range(12))], "60% of their features are unknown"),
        (lambda names: names[:2], "100% of them have under"),
        (lambda _: [n for row in synthetic_rows(60, 0) for n in row.features], "them have over"),
    ],
    ids=["alike", "aliases", "unknown", "small", "large"],
)
@pytest.mark.slow
def test_scan_warns_of_inputs_unlike_the_training_rows(run, model_file, change, finding):
    rows = [Row(row.id, features=change(row.features)) for row in synthetic_rows(100, seed=9)]
    result = run("scan", model_file, write_rows("r.jsonl", rows))
    assert result.status == 0
    if finding:
        assert finding in result.err
    else:
        assert "warning" not in result.err
    calibration = run("calibrate", model_file, "r.jsonl", "--fpr", 0.1, "-o", "new")
    assert ("unlike" in calibration.err) == (finding is not None)
    assert "warning" not in run("scan", "new", "r.jsonl").err


def test_drift_late_in_a_long_scan_or_under_an_older_model_is_noticed(run, model_file):
    odd = [Row("", features=["@perm", "a", "b"])] * 1500
    assert (
        "unknown"
        in run("scan", model_file, write_rows("r.jsonl", synthetic_rows(1100, 1) + odd)).err
    )
    assert "67% of" in run("scan", RELEASED / "format-4.unswayed", write_rows("o.jsonl", odd)).err
