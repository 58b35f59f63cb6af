"""Training from folders and by time, `info`, `diff`, the warning of drift and the page."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from support.paths import RELEASED
from support.pe_fixture import build_pe

import unswayed
from unswayed import Detector, Threat, UnswayedError
from unswayed.data.rows import Row
from unswayed.data.table import table_of
from unswayed.data.times import instants
from unswayed.report.machine import json_lines
from unswayed.training.fit import Training
from unswayed.training.holdout import split_by_time
from unswayed.training.settings import Runtime, Settings
from unswayed.workflows import splits
from unswayed.workflows.operating import operating_curves
from unswayed.workflows.synthetic import synthetic_rows


def write(name, rows):
    Path(name).write_bytes(json_lines(rows))
    return name


def timed(times):
    return table_of(Row(f"r{i}", i % 2, features=[], time=time) for i, time in enumerate(times))


def test_folders_give_the_model_that_extract_and_train_give(run, table):
    for row in synthetic_rows(80, seed=1):
        imports = [(dll, [name]) for dll, name in (f.split(":") for f in row.features)]
        Path(str(row.label)).mkdir(exist_ok=True)
        Path(str(row.label), f"{row.id}.exe").write_bytes(build_pe(imports))
    Path("1/torn.exe").write_bytes(b"MZ")
    Path("1/twin.exe").write_bytes(Path("0/synthetic-0.exe").read_bytes())
    rest = "--threat", "windows-api", "--jobs", 1
    result = run("train", "--benign", 0, "--malicious", 1, *rest, "-o", "a")
    assert result.status == 3
    assert "torn.exe is unreadable" in result.err
    assert "benign too for 1 malicious file: '1/twin.exe'" in result.err
    run("extract", 0, "--label", 0, "-o", "b.jsonl", "--jobs", 1)
    run("extract", 1, "-o", "m.jsonl", "--jobs", 1)
    run("train", "b.jsonl", "--malicious", "m.jsonl", *rest, "-o", "b")
    first, second = (unswayed.load(name).decision_function(table) for name in "ab")
    assert (first == second).all()
    assert np.ptp(first) > 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("", "Give labelled DATA"),
        ("--benign rows.jsonl", "is labelled malicious, and was given as --benign"),
        ("rows.jsonl --benign empty", "--benign leads to no row"),
        ("rows.jsonl --malicious none", "no such file"),
        ("rows.jsonl --by-time", "'synthetic-0' has no time"),
        ("rows.jsonl --by-time --validation rows.jsonl", "exclude each other"),
        ("rows.jsonl --html m", "a file of its own"),
        ("rows.jsonl --threat linf:0.1 --html p", "--html has no meaning under a ball"),
    ],
)
def test_a_bad_call_to_train_names_its_cause(run, call, cause):
    write("rows.jsonl", synthetic_rows(10, seed=1))
    Path("empty").mkdir()
    result = run("train", "--threat", "add", "-o", "m", *call.split())
    assert (result.status, Path("m").exists()) == (2, False)
    assert cause in result.err


@pytest.mark.parametrize(
    "times",
    [
        ["2018-02", "2018/03/01", "2018-03-01 10:00", "2018-03-01T10:00:01Z"],
        ["2024-03-01T12:00+05:00", "2024-03-01T08:00Z", " 2024-03-01 08:00:00.5 "],
        [9, "10", 10.5, "1.7e9"],
    ],
)
def test_times_are_put_in_order(times):
    assert (np.diff(instants(timed(times))) > 0).all()


@pytest.mark.parametrize("odd", ["01/02/2024", "soon", "2024-13-01", 20240101, ["x"], "1e999"])
def test_an_unclear_time_is_refused_with_its_row(odd):
    with pytest.raises(UnswayedError, match=r"'r1' has the time .* year first"):
        instants(timed([1 if odd == "1e999" else "2024-01-01", odd]))


def test_periods_follow_each_other_and_keep_equal_times_together():
    times = np.random.default_rng(0).integers(20, size=400).tolist()
    parts = splits.by_time(timed(times), Threat(), 0)
    train, validation, test = map(instants, parts)
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert [len(part) for part in parts] == pytest.approx([240, 80, 80], abs=20)
    assert list(map(len, split_by_time(timed([1, 1, 2, 2, *[3] * 50]), [0.6, 0.8]))) == [2, 2, 50]
    with pytest.raises(UnswayedError, match="needs 2 different times"):
        split_by_time(timed([1] * 9), [0.75])
    with pytest.raises(UnswayedError, match="No row from '2' to '2' is malicious"):
        split_by_time(timed([1, 1, 2]), [0.75])


def test_by_time_a_new_family_is_missed_as_it_would_be_in_use(run):
    rows = synthetic_rows(400, seed=1)
    for day, row in enumerate(rows):
        row.time = str(date(2024, 1, 1) + timedelta(day))
        if row.label and day >= 300:
            row.features = ["new", f"own{day}"]
    write("r.jsonl", rows[::-1])
    names = sorted({name for row in rows for name in row.features})
    lines = [[r.time, r.label, *(int(name in r.features) for name in names)] for r in rows]
    Path("r.csv").write_text(
        "\n".join(",".join(map(str, n)) for n in [["Date", "y", *names], *lines])
    )
    for name in "r.jsonl", "r.csv":
        assert (
            "100 latest rows" in run("train", name, "--threat", "add", "--by-time", "-o", "m").out
        )
        assert unswayed.load("m").validation_.fnr.value == 1
        assert "dated 2024-10-27 to 2025-02-03" in run("info", "m").out
    run("train", "r.jsonl", "--threat", "add", "-o", "m")
    assert unswayed.load("m").validation_.fnr.value < 0.7

    rest = "--threat", "add", "--methods", "certified-trees", "--by-time", "--json", "-"
    report = json.loads(run("compare", "r.jsonl", *rest).out)
    assert (report["split"], report["splits"]) == ("time", 1)
    assert report["tables"]["equal_fpr"]["certified-trees"]["fnr"]["none"]["mean"] == 1
    assert run("compare", "r.jsonl", *rest, "--balanced").status == 2


def test_a_time_is_no_obstacle_until_it_is_needed(run, model_file):
    rows = write("r.jsonl", [Row("a", features=["Sleep"], time={"odd": [1]})])
    assert run("scan", model_file, rows).status == 0


def test_info_tells_threat_rows_rates_and_limits(run):
    Path("t.toml").write_text('[add]\nbudget = 3\nexcept = ["@signer=\\u001b*"]')
    trained = run(
        "train", write("r.jsonl", synthetic_rows(400, 1)), "--threat", "t.toml", "-o", "m"
    )
    text, info = run("info", "m").out, json.loads(run("info", "m", "--json").out)
    assert all(line in text for line in trained.out.splitlines()[1:])
    assert "150 malicious and 150 benign rows from 'r.jsonl'" in text
    assert all(case in text for case in info["leaves_out"])
    assert all(words in text for words in ("More than 3 additions", "Removing a", "@signer"))
    assert "\x1b" not in text
    assert (info["kind"], info["core"], info["has_free_part"]) == ("relation", "leaning", False)
    assert Threat.load(info["rules"]) == Threat.load("t.toml")
    assert info["validation"]["fpr"]["count"] == unswayed.load("m").validation_.fpr.count

    calibrated = run("calibrate", "m", "r.jsonl", "--fpr", 0.02, "-o", "new")
    assert calibrated.out in run("info", "new").out
    assert "that set the cut-off" not in run("info", "new").out


@pytest.mark.parametrize("version", [2, 3, 4])
def test_info_reads_older_files(run, version):
    path = RELEASED / f"format-{version}.unswayed"
    assert unswayed.load(path).threat_.describe() in run("info", path).out
    assert json.loads(run("info", path, "--json").out)["trained_on"] is None


@pytest.fixture
def strict(detector, table, run):
    detector.calibrate(table, 0.01).save("strict")
    return "strict"


def test_diff_lists_what_two_scans_differ_in(run, model_file, strict, rows_file, table):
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


def test_diff_minds_unlabelled_and_unreadable_rows_and_idle_gates(run, model_file, strict):
    rows = synthetic_rows(200, seed=4)
    benign = write("b.jsonl", rows[::2])
    idle = run("diff", model_file, strict, benign, "--max-lost", 0)
    assert (idle.status, "cannot fail" in idle.err) == (2, True)
    for row in rows:
        row.id, row.label = f"\x1b[2J{row.id}", None
    write("u.jsonl", [*rows, Row("torn", unreadable="cut short")])
    result = run("diff", model_file, strict, "u.jsonl")
    assert (result.status, "\x1b" in result.out, "\\x1b" in result.out) == (3, False, True)
    assert run("diff", model_file, strict, "u.jsonl", "--max-lost", 0).status == 1
    assert run("diff", strict, model_file, "u.jsonl", "--max-new-alarms", 0).status == 1
    assert "threats differ" in run("diff", strict, RELEASED / "format-4.unswayed", benign).err


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda names: names, None),
        (lambda names: [f"x{name}Ex" for name in names] * 3, None),
        (lambda names: [*names[:8], *map(str, range(12))], "60% of their features are unknown"),
        (lambda names: names[:2], "100% of them have under"),
        (lambda _: [n for row in synthetic_rows(60, 0) for n in row.features], "them have over"),
    ],
    ids=["alike", "respelt", "unknown", "small", "large"],
)
def test_scan_warns_of_inputs_unlike_the_training_rows(run, model_file, change, finding):
    rows = [Row(row.id, features=change(row.features)) for row in synthetic_rows(100, seed=9)]
    result = run("scan", model_file, write("r.jsonl", rows))
    assert result.status == 0
    assert finding in result.err if finding else "warning" not in result.err
    assert ("unlike" in run("calibrate", model_file, "r.jsonl", "--fpr", 0.1, "-o", "new").err) == (
        finding is not None
    )
    assert "warning" not in run("scan", "new", "r.jsonl").err


def test_drift_late_in_a_long_scan_or_under_an_older_model_is_seen(run, model_file):
    odd = [Row("", features=["@perm", "a", "b"])] * 1500
    assert "unknown" in run("scan", model_file, write("r.jsonl", synthetic_rows(1100, 1) + odd)).err
    assert "67% of" in run("scan", RELEASED / "format-4.unswayed", write("o.jsonl", odd)).err


@pytest.mark.parametrize("own", [0, 5])
def test_each_curve_is_what_training_for_its_budget_gives(table, own):
    rest, validation = table[:400], table[400:]
    threat, settings = Threat.load({"add": {"budget": own}}), Settings(free_share=0)
    training = Training(rest, validation, threat, settings)
    model = training.fit(Runtime())
    found = operating_curves(training, model)
    curves = {curve.title: curve for curve in found.curves}
    assert [curve.title for curve in found.curves if curve.is_own] == [f"{own} additions"]
    assert (found.rates[0], found.rates[-1], len(curves)) == (1 / 400, 0.5, 5 - bool(own))
    for title, budget in ("5 additions", 5), ("unlimited additions", None):
        detector = Detector({"add": {"budget": budget}}, free_share=0)
        rates = detector.fit(rest, validation=validation).validation_
        at = found.rates.index(0.05)
        assert curves[title].certified[at] == pytest.approx(1 - rates.certified_fnr.value)
        assert curves[title].clean[at] == pytest.approx(1 - rates.fnr.value)
    counts = np.sum([(band.false_alarms.count, band.false_alarms.total) for band in found.sizes], 0)
    assert tuple(counts) == (model.validation.fpr.count, 400)


@pytest.mark.parametrize(
    ("rule", "method", "rows", "shown"),
    [
        ("[add]", "certified", 200, "20 additions"),
        ("[remove]", "certified", 4, "20 removals"),
        ("[add]", "natural", 200, "certifies nothing"),
    ],
)
def test_the_page_stands_alone_and_leaves_the_model_as_it_is(run, rule, method, rows, shown):
    Path("t.toml").write_text(f'{rule}\nexcept = ["<script>"]')
    call = "train", write("r.jsonl", synthetic_rows(rows, 1)), "--threat", "t.toml"
    with_page = run(*call, "--method", method, "-o", "a", "--html", "p.html")
    assert with_page.out == run(*call, "--method", method, "-o", "b").out
    assert Path("a").read_bytes() == Path("b").read_bytes()
    page = Path("p.html").read_text()
    assert (page.count("<svg"), "<script" in page, "src=" in page) == (2, False, False)
    assert shown in page
