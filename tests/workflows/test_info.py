"""Tests of what `unswayed info` says about a model file."""

import json
from pathlib import Path

import pytest
from support.paths import RELEASED
from support.row_files import write_rows

import unswayed
from unswayed import Threat
from unswayed.workflows.synthetic import synthetic_rows


def test_info_shows_the_threat_training_data_rates_and_limits(run):
    Path("t.toml").write_text('[add]\nbudget = 3\nexcept = ["@signer=\\u001b*"]')
    trained = run(
        "train", write_rows("r.jsonl", synthetic_rows(400, 1)), "--threat", "t.toml", "-o", "m"
    )
    text = run("info", "m").out
    info = json.loads(run("info", "m", "--json").out)
    assert all(line in text for line in trained.out.splitlines()[1:])
    assert "150 malicious and 150 benign samples from 'r.jsonl'" in text
    assert all(limit in text for limit in info["leaves_out"])
    assert all(words in text for words in ("More than 3 additions", "Removing a", "@signer"))
    assert "\x1b" not in text
    assert (info["kind"], info["core"], info["has_free_part"]) == ("relation", "leaning", False)
    assert Threat.load(info["rules"]) == Threat.load("t.toml")
    assert info["validation"]["fpr"]["count"] == unswayed.load("m").validation_.fpr.count

    calibrated = run("calibrate", "m", "r.jsonl", "--fpr", 0.02, "-o", "new")
    assert calibrated.out in run("info", "new").out
    assert "that set the threshold" not in run("info", "new").out
    assert "Run `unswayed calibrate`" in text
    assert "Run `unswayed calibrate`" not in run("info", "new").out


@pytest.mark.parametrize("version", [2, 3, 4])
def test_info_reads_older_files(run, version):
    path = RELEASED / f"format-{version}.unswayed"
    assert unswayed.load(path).threat_.describe() in run("info", path).out
    assert json.loads(run("info", path, "--json").out)["trained_on"] is None
