"""Tests of how `calibrate --group-by` and `Detector.calibrate(groups=)` find and report groups."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from support.paths import RELEASED
from support.pe_fixture import build_pe
from support.row_files import write_rows

import unswayed
from unswayed import UnswayedError
from unswayed.data.groups import FolderLevel, folder_of
from unswayed.data.rows import Row
from unswayed.data.table import table_from_rows
from unswayed.workflows.synthetic import synthetic_rows

OPTIONS = "--fpr", 0.2, "--confidence", 0.95, "-o", "new"
PACKAGES = [int(index**0.6) for index in range(300)]  # 31 groups of unequal size


@pytest.fixture
def rows():
    rows = synthetic_rows(600, seed=7)[::2]
    for index, (row, package) in enumerate(zip(rows, PACKAGES, strict=True)):
        row.id = f"/data/good/p{package}/{'bin/' * (index % 2)}{index}.exe"
    return rows


def calibration_of(path):
    return unswayed.load(path).calibration_


def write_records(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def test_the_summary_and_info_state_the_mean_rate_per_group(run, model_file, rows):
    result = run("calibrate", model_file, write_rows("b.jsonl", rows), *OPTIONS, "--group-by", 1)
    table = table_from_rows(rows)
    before, after = (
        pd.Series(unswayed.load(path).predict(table)).groupby(PACKAGES).mean().mean()
        for path in (model_file, "new")
    )
    assert 0 < after < 0.2
    record = json.loads(run("info", "new", "--json").out)["calibration"]
    assert record["groups"] == pytest.approx({"count": 31, "fpr_before": before, "fpr": after})
    assert "300 benign samples in 31 groups" in result.out
    assert f"{after:.2%}  (the mean per group" in result.out
    assert "the mean FPR per group is under 20%" in result.out
    assert "true FPR" not in result.out
    assert result.out in run("info", "new").out
    assert "Found 31 groups: 'p0', 'p1'" in result.err

    run("calibrate", "new", "b.jsonl", "--fpr", 0.2, "-o", "ungrouped")
    assert calibration_of("ungrouped").groups is None


@pytest.mark.parametrize(
    ("form", "column"),
    [
        ("key", "package"), ("values", "source"), ("csv", "package"), ("csv", "1"),
        ("grid.parquet", "source"), ("lists.parquet", "source"),
    ],
)  # fmt: skip
def test_a_column_gives_the_same_groups_as_python_and_is_no_feature(
    run, model_file, rows, form, column
):
    table = table_from_rows(rows)
    records = [{"features": r.features, column: p} for r, p in zip(rows, PACKAGES, strict=True)]
    frame = pd.DataFrame(table.X.toarray().astype(int), columns=table.names)
    frame.assign(**{column: PACKAGES}).to_csv("b.csv", index=False)
    if form == "values":
        records = [{"features": r["features"], "values": {column: r[column]}} for r in records]
    path = "b.csv" if form in ("csv", "grid.parquet") else write_records("b.jsonl", records)
    if form.endswith(".parquet"):
        duckdb.connect().execute(f"copy (from '{path}') to '{form}'")
        path = form
    argument = f"column:{column}" if column.isdigit() else column
    assert run("calibrate", model_file, path, *OPTIONS, "--group-by", argument).status == 0
    expected = unswayed.load(model_file).calibrate(table, 0.2, 0.95, groups=PACKAGES)
    assert calibration_of("new").groups == expected.calibration_.groups
    assert calibration_of("new").usual == expected.calibration_.usual
    assert (unswayed.load("new").floor(table) == expected.floor(table)).all()


def test_a_key_named_group_is_not_read_unless_it_is_asked_for(run):
    write_records("a.jsonl", [{"id": "a", "features": ["Sleep"], "group": "x"}])
    assert run("convert", "a.jsonl", "-o", "b.jsonl").status == 0
    assert "group" not in Path("b.jsonl").read_text()


@pytest.mark.parametrize(
    ("level", "inputs", "ids", "expected"),
    [
        (1, ["a"], "a/p/1 a/p/x/2 a/q/3 a/4 a/5", ["p", "p", "q", ".", "."]),
        (2, ["a"], "a/p/1 a/p/x/2 a/p/x/y/3", ["p", "p/x", "p/x"]),
        (0, ["a", "b"], "a/p/1 a/q/2 b/p/3", ["a", "a", "b"]),
        (1, ["a", "b"], "a/p/1 a/q/2 b/p/3", ["p", "q", "p"]),
        (1, ["a/p", "a"], "a/p/x/1 a/p/y/2 a/q/3", ["p", "p", "q"]),
        (1, ["."], "p/x/1 p/y/2 3", ["p", "p", "."]),
        (1, ["a"], "a/p/x/1 a/p/y/2", ["p", "p"]),
        (1, [], "/data/good/p/1 /data/good/p/x/2 /data/good/q/3", ["p", "p", "q"]),
        (1, [], r"C:\good\p\1 C:\good\q\2 C:/good/q/3", ["p", "q", "q"]),
        (1, [], "./p/1 p//2 q/3", ["p", "p", "q"]),
    ],
)
def test_a_level_is_counted_from_the_inputs_or_from_the_shared_folder(level, inputs, ids, expected):
    for name in inputs:
        Path(name).mkdir(parents=True, exist_ok=True)
    folders = [folder_of(Row(sample_id)) for sample_id in ids.split()]
    names = FolderLevel(level, list(map(Path, inputs))).group_names(folders)
    assert [names[folder] for folder in folders] == expected


def test_a_folder_of_programs_and_its_extracted_rows_give_the_same_groups(run, model_file):
    files = {
        "p/a.exe": "Sleep", "p/bin/b.exe": "WinExec", "p/bin/a.exe": "Sleep", "q/a.exe": "Sleep",
        "q-copy/a.exe": "Sleep", "c.exe": "ReadFile", "d.exe": "WriteFile",
    }  # fmt: skip
    for name, function in files.items():
        Path("good", name).parent.mkdir(parents=True, exist_ok=True)
        Path("good", name).write_bytes(build_pe([("kernel32.dll", [function])]))
    run("extract", Path("good").absolute(), "-o", "b.jsonl", "--jobs", 1)
    for source in "good", "b.jsonl":
        options = "--fpr", 0.4, "--group-by", 1, "-o", "new", "--jobs", 1
        result = run("calibrate", model_file, source, *options)
        assert "Found 3 groups: '.', 'p', 'q'." in result.err
        assert "1 group with the same files as another: 'q-copy'" in result.err
        assert "5 benign samples in 3 groups" in result.out
        assert "not counting 2 repeated files" in result.out


def test_the_order_of_rows_does_not_matter_when_groups_share_files(detector, rows):
    rng = np.random.default_rng(0)
    for index, row in enumerate(rows):
        row.sha256 = f"{index:064x}"
    table = table_from_rows(rows)[rng.integers(len(rows), size=600)]
    groups = rng.integers(40, size=600)
    order = rng.permutation(600)
    first = detector.calibrate(table, 0.2, 0.95, groups=groups)
    second = detector.calibrate(table[order], 0.2, 0.95, groups=groups[order])
    assert (first.floor(table) == second.floor(table)).all()
    assert first.calibration_.groups == second.calibration_.groups
    assert first.calibration_.fpr.total == len(set(zip(table.ids, groups, strict=True))) < 600


def test_letter_case_and_spacing_do_not_split_a_group(detector, rows):
    groups = ["Acme Inc", "ACME\N{NO-BREAK SPACE}Inc", " acme  inc", "Other"] * 75
    calibrated = detector.calibrate(table_from_rows(rows), 0.5, groups=groups)
    assert calibrated.calibration_.groups.count == 2


def test_rows_that_are_left_out_need_no_group_and_form_none(detector, rows):
    table = table_from_rows([Row("m", 1, features=["a"]), Row("u", unreadable="torn"), *rows])
    calibrated = detector.calibrate(table, 0.2, groups=[None, "other", *PACKAGES])
    assert calibrated.calibration_.groups.count == 31


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (PACKAGES[1:], "each of the 300 samples"),
        ("package", "each of the 300 samples"),
        *(([gap, *PACKAGES[1:]], "no name or number") for gap in (None, np.nan, pd.NA, " ")),
    ],
)
def test_bad_groups_in_python_name_their_cause(detector, rows, groups, cause):
    with pytest.raises(UnswayedError, match=cause):
        detector.calibrate(table_from_rows(rows), 0.2, groups=groups)


@pytest.mark.parametrize(
    ("source", "group_by", "cause"),
    [
        ("b.jsonl", "1", "takes 59 groups, and the samples form 31"),
        ("b.jsonl", "0", "takes 59 groups, and the samples form 1."),
        ("b.jsonl", "package", "no name or number in the column or key 'package'"),
        ("b.jsonl", "pakage", "check the spelling"),
        ("b.jsonl", "", "needs a folder level"),
        ("b.csv", "1", "give --group-by column:1"),
        ("b.csv", "vendor", "there is no column 'vendor'"),
        ("b.csv", "package", "'b' has no name or number"),
        ("m.jsonl", "1", "no benign row"),
    ],
)
def test_a_bad_call_names_its_cause_and_writes_nothing(
    run, model_file, rows, source, group_by, cause
):
    write_rows("b.jsonl", rows)
    write_rows("m.jsonl", [Row("a/b", 1, features=["Sleep"])])
    Path("b.csv").write_text("id,package,Sleep\na,x,1\nb,NA,1\n")
    options = "--fpr", 0.05, "--confidence", 0.95, "--group-by", group_by, "-o", "new"
    result = run("calibrate", model_file, source, *options)
    assert (result.status, Path("new").exists()) == (2, False)
    assert cause in result.err


def test_a_feature_of_the_model_cannot_be_the_group_column(run):
    Path("b.csv").write_text("packer,count\nUPX,3\n")
    model = RELEASED / "models" / "8-values.unswayed"
    result = run("calibrate", model, "b.csv", *OPTIONS, "--group-by", "packer")
    assert (result.status, "is a feature of the model" in result.err) == (2, True)


def test_a_confidence_on_samples_from_a_few_folders_suggests_groups(run, model_file, rows):
    def messages(*options):
        return run("calibrate", model_file, write_rows("b.jsonl", rows), *options).err

    assert "come from 31 folders" in messages(*OPTIONS)
    assert "give --group-by 1." in messages(*OPTIONS)
    assert "--group-by" not in messages(*OPTIONS, "--group-by", 1)
    assert "--group-by" not in messages("--fpr", 0.2, "-o", "new")
    for pattern in "good/{}.exe", "good/{}/a.exe":
        for index, row in enumerate(rows):
            row.id = pattern.format(index)
        assert "--group-by" not in messages(*OPTIONS)


@pytest.mark.parametrize(
    ("group_by", "warning"),
    [(1, None), (2, None), (9, "No folder is 9 levels deep"), ("id", "hold a single sample")],
)
def test_groups_that_may_split_a_source_get_a_warning(run, model_file, rows, group_by, warning):
    result = run(
        "calibrate", model_file, write_rows("b.jsonl", rows), *OPTIONS, "--group-by", group_by
    )
    assert result.status == 0
    assert ("confidence may not hold" in result.err) == bool(warning)
    assert (warning or "Found") in result.err


def test_an_archive_counts_as_one_folder():
    ids = ["in/a.whl!a/x.pyd", "in/a.whl!a.libs/y.dll", "in/b.whl!z.pyd"]
    folders = [folder_of(Row(row_id)) for row_id in ids]
    assert list(FolderLevel(1, []).group_names(folders).values()) == ["a.whl", "a.whl", "b.whl"]
