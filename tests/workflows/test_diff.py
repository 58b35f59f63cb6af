"""Tests of the changes that `diff` finds between two models, and of its limits on them."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.paths import RELEASED
from support.row_files import write_rows

from unswayed.data.rows import Row
from unswayed.workflows.synthetic import synthetic_rows


@pytest.fixture
def strict(detector, table, run):
    """Save the usual detector with higher thresholds, and return the name of its file."""
    detector.calibrate(table, 0.01).save("strict")
    return "strict"


def test_diff_lists_the_differences_between_two_scans(run, model_file, strict, rows_file, table):
    def states(model):
        verdicts = run("scan", model, rows_file, "--json").lines
        return ["certified" if v["certified"] else v["verdict"] for v in verdicts]

    rows = list(zip(table.ids, table.y, states(model_file), states(strict), strict=True))
    result = run("diff", model_file, strict, rows_file, "--json", "d.json")
    found = json.loads(Path("d.json").read_text())
    assert [tuple(c.values()) for c in found["changes"]] == [r for r in rows if r[2] != r[3]]
    old, new = (np.array([r[i] == "certified" for r in rows if r[1]]) for i in (2, 3))
    counts = {"old": old.sum(), "new": new.sum(), "gained": 0, "lost": (old & ~new).sum()}
    assert found["groups"]["malicious"]["certified"] == counts
    assert found["groups"]["benign"]["flagged"]["lost"] > 0
    assert found["lost"] == sum(c["label"] for c in found["changes"]) > 10
    assert (result.status, found["new_alarms"]) == (0, 0)
    assert found["changes"][0]["id"] in result.out

    def status(first, second, *gate):
        return run("diff", first, second, rows_file, *gate).status

    assert status(model_file, strict, "--max-lost", found["lost"], "--max-new-alarms", 0) == 0
    assert status(model_file, strict, "--max-lost", found["lost"] - 1) == 1
    assert status(strict, model_file, "--max-lost", 0) == 0
    assert status(strict, model_file, "--max-new-alarms", 0) == 1


def test_diff_handles_unlabelled_and_unreadable_rows_and_gates_that_cannot_fail(
    run, model_file, strict
):
    rows = synthetic_rows(200, seed=4)
    benign = write_rows("b.jsonl", rows[::2])
    refused = run("diff", model_file, strict, benign, "--max-lost", 0)
    assert (refused.status, "cannot fail" in refused.err) == (2, True)
    for row in rows:
        row.id = f"\x1b[2J{row.id}"  # This would clear the screen if it were not escaped.
        row.label = None
    write_rows("u.jsonl", [*rows, Row("torn", unreadable="cut short")])
    result = run("diff", model_file, strict, "u.jsonl")
    assert (result.status, "\x1b" in result.out, "\\x1b" in result.out) == (3, False, True)
    assert run("diff", model_file, strict, "u.jsonl", "--max-lost", 0).status == 1
    assert run("diff", strict, model_file, "u.jsonl", "--max-new-alarms", 0).status == 1
    assert "threats differ" in run("diff", strict, RELEASED / "format-4.unswayed", benign).err
