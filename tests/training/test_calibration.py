"""Tests of setting a detector's thresholds on benign rows, from Python and from the command."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom
from support.paths import RELEASED
from support.pe_fixture import build_pe
from support.row_files import write_rows

import unswayed
from unswayed import UnswayedError, UnswayedWarning
from unswayed.data.rows import Row
from unswayed.data.table import table_from_rows
from unswayed.results.detection import Rate
from unswayed.training.thresholds import (
    choose_thresholds,
    false_positives_by_submodel,
    false_positives_with_confidence,
)
from unswayed.workflows.synthetic import synthetic_rows


@pytest.fixture(scope="module")
def benign():
    return synthetic_rows(2400, seed=7)[::2]


@pytest.mark.parametrize(
    ("rate", "rows", "confidence"), [(0.001, 2995, 0.95), (0.01, 1000, 0.95), (0.3, 40, 0.2)]
)
def test_as_many_false_positives_are_allowed_as_the_confidence_permits(rate, rows, confidence):
    allowed = false_positives_with_confidence(rate, rows, confidence)
    assert binom.cdf(allowed, rows, rate) <= 1 - confidence < binom.cdf(allowed + 1, rows, rate)


def test_the_error_for_too_few_rows_says_how_many_are_needed():
    with pytest.raises(UnswayedError, match=r"takes 2,995 distinct .* there are 2,994"):
        false_positives_with_confidence(0.001, 2994, 0.95)


@pytest.mark.parametrize(("share", "rows"), [(0, 59), (0, 400), (0.5, 124), (0.3, 400), (1, 200)])
def test_the_true_rate_is_rarely_above_the_one_asked_for(share, rows):
    """The submodels' scores are uniform and independent, so a threshold's true FPR is known."""
    draws = np.random.default_rng(0).random((4000, 2, rows))

    def share_above_target(confidence):
        allowed = false_positives_by_submodel(0.05, share, rows, confidence)
        thresholds = (
            choose_thresholds({"core": core, "free": free}, allowed) for core, free in draws
        )
        return np.mean([1 - np.prod(list(chosen.values())) > 0.05 for chosen in thresholds])

    assert 0.02 < share_above_target(0.95) < 0.05 + 3 * (0.05 * 0.95 / len(draws)) ** 0.5
    assert share_above_target(None) > 0.2


def test_the_whole_calibration_keeps_its_confidence(detector, benign):
    population = table_from_rows(benign)
    rng = np.random.default_rng(0)
    rates = []
    for _ in range(60):
        sample = population[rng.integers(len(benign), size=150)]
        calibrated = detector.calibrate(sample, 0.1, 0.95)
        assert calibrated._fitted().model.free
        rates.append(calibrated.predict(population).mean())
    assert np.sum(np.array(rates) > 0.1) <= binom.ppf(0.999, 60, 0.05)
    assert np.mean(rates) > 0.03


def test_only_the_thresholds_change_and_the_report_matches_a_scan(run, model_file, benign, table):
    before = model_file.read_bytes()
    result = run("calibrate", model_file, write_rows("b.jsonl", benign), "--fpr", 0.02, "-o", "new")
    assert (result.status, model_file.read_bytes()) == (0, before)
    old = unswayed.load(model_file)
    new = unswayed.load("new")
    assert np.ptp(old.floor(table) - new.floor(table)) == 0
    flagged = [int(model.predict(table_from_rows(benign)).sum()) for model in (old, new)]
    assert flagged[0] > 24 >= flagged[1] >= 22
    assert all(f"({count} of 1,200;" in result.out for count in flagged)
    assert "--confidence" in result.out
    assert (new.fpr, new.calibration_.fpr) == (0.02, Rate(flagged[1], 1200))
    in_python = old.calibrate(table_from_rows(benign), 0.02)
    assert (in_python.decision_function(table) == new.decision_function(table)).all()
    assert (old.fpr, old.calibration_) == (0.1, None)


@pytest.mark.parametrize("method", ["certified", "natural"])
def test_the_reported_fnr_is_that_of_the_validation_rows(method, table, benign):
    validation = table_from_rows(synthetic_rows(800, seed=3))
    detector = unswayed.Detector({"add": {"budget": 3}}, method=method, fpr=0.1, free_share=0.3)
    new = detector.fit(table, validation=validation).calibrate(table_from_rows(benign), 0.01)
    malware = validation[validation.y == 1]
    assert new.calibration_.fnr == Rate.from_flags(new.predict(malware) == 0)
    uncertified = Rate.from_flags(new.floor(malware) <= 0) if method == "certified" else None
    assert new.calibration_.certified_fnr == uncertified


def test_an_evenly_spaced_sample_of_many_validation_scores_is_kept(table, benign, monkeypatch):
    monkeypatch.setattr("unswayed.training.measurements.MAX_VALIDATION_SCORES", 50)
    detector = unswayed.Detector(free_share=0).fit(table, validation=table)
    new = detector.calibrate(table_from_rows(benign), 0.01)
    kept = new.calibration_.certified_fnr
    assert kept.total == 50
    assert kept.value == pytest.approx(np.mean(new.floor(table[table.y == 1]) <= 0), abs=0.011)


def test_copies_of_a_file_count_once_but_files_with_equal_features_all_count(run, model_file):
    rows = [Row(f"r{i}", sha256=f"{i % 59:064x}", features=["Sleep"]) for i in range(80)]
    rows[70].sha256 = rows[70].sha256.upper()
    Path("b.csv").write_text(
        "File;SHA256;Sleep\n" + "".join(f"{r.id};{r.sha256};1\n" for r in rows)
    )
    options = "--fpr", 0.05, "--confidence", 0.95, "-o", "new"
    for name in write_rows("b.jsonl", rows), "b.csv":
        result = run("calibrate", model_file, name, *options)
        assert "on 59 benign samples" in result.out
        assert "not counting 21 repeated files" in result.out
        assert "independent draws" in result.out
        assert "(the free part) is left out" in result.err
        in_python = unswayed.load(model_file).calibrate(unswayed.read_table(name), 0.05, 0.95)
        assert in_python.calibration_.fpr.total == 59
    Path("new").unlink()
    bare = write_rows("bare.jsonl", [Row("", features=["Sleep"])] * 58)
    short = run("calibrate", model_file, bare, f"./{bare}", *options)
    assert (short.status, "takes 59" in short.err, Path("new").exists()) == (2, True, False)


def test_rows_in_another_vocabulary_are_refused(run, model_file):
    rows = write_rows("b.jsonl", [Row("", features=["android.permission.CAMERA"])] * 80)
    result = run("calibrate", model_file, rows, "--fpr", 0.1, "-o", "new")
    assert (result.status, Path("new").exists()) == (2, False)
    assert "share no feature with the model" in result.err


@pytest.mark.slow
def test_programs_are_read_and_the_unreadable_do_not_count(run, model_file):
    Path("good").mkdir()
    for name, function in ("a.exe", "Sleep"), ("copy.exe", "Sleep"), ("b.exe", "WinExec"):
        Path("good", name).write_bytes(build_pe([("kernel32.dll", [function])]))
    Path("good/torn.exe").write_bytes(b"MZ")
    result = run("calibrate", model_file, "good", "--fpr", 0.1, "-o", "new", "--jobs", 1)
    assert result.status == 3
    assert "on 2 benign samples from 'good'" in result.out
    assert "torn.exe is unreadable" in result.err
    assert "that takes 30" in result.err


def test_malicious_and_unreadable_rows_of_a_table_are_left_out(detector, benign):
    rows = [*benign, Row("m", 1, features=["WinExec"]), Row("u", unreadable="torn")]
    with pytest.warns(UnswayedWarning) as caught:
        assert detector.calibrate(table_from_rows(rows), 0.1).calibration_.fpr.total == len(benign)
    assert [str(warning.message) for warning in caught] == [
        "u is unreadable: torn.",
        "Left out 1 row labelled malicious.",
    ]


def test_an_older_file_can_be_calibrated(run):
    old = RELEASED / "format-4.unswayed"
    rows = write_rows(
        "b.jsonl", [Row("", features=["k.dll:Send"]), Row("", features=["@perm"])] * 50
    )
    assert "keeps no scores" in run("calibrate", old, rows, "--fpr", 0.1, "-o", "new").out
    assert json.loads(run("info", "new", "--json").out)["calibration"]["fnr"] is None


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("b.jsonl --fpr 1 -o new", "fpr must lie between 0 and 1"),
        ("b.jsonl --fpr nan -o new", "fpr must lie between 0 and 1"),
        ("b.jsonl --fpr 0.1 --confidence 95 -o new", "confidence must lie between"),
        ("b.jsonl --fpr 1e-320 --confidence 0.95 -o new", "fpr must lie between"),
        ("b.jsonl --fpr 0.1 -o b.jsonl", "also an input"),
        ("m.jsonl --fpr 0.1 -o new", "no benign row"),
        ("none --fpr 0.1 -o new", "no such file"),
    ],
)
def test_a_bad_call_names_its_cause(run, model_file, call, cause):
    for label, name in enumerate(("b.jsonl", "m.jsonl")):
        write_rows(name, [Row("a", label, features=["Sleep"])])
    result = run("calibrate", model_file, *call.split())
    assert (result.status, Path("new").exists()) == (2, False)
    assert cause in result.err


def test_lowering_the_threshold_on_too_few_samples_gives_a_warning(detector, benign):
    samples = table_from_rows(benign)
    least_suspicious = samples[detector.decision_function(samples).argsort()[:20]]
    with pytest.warns(UnswayedWarning) as warnings:
        calibrated = detector.calibrate(least_suspicious, fpr=0.01)
    assert calibrated.predict(samples).sum() > detector.predict(samples).sum()
    assert any("was lowered on too few" in str(warning.message) for warning in warnings)
