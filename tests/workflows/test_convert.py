"""Tests that what `convert` writes, in each format, is read back the same."""

import json
import random
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_svmlight_file
from support.tables import CSV, EXPECTED, JSONL, X, Y, read_contents

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

SUFFIXES = ["jsonl", "jsonl.gz", "csv", "tsv.xz", "parquet", "svm", "svm.gz", "npz", "xlsx"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_convert_keeps_hostile_names_and_unlabelled_rows(run, suffix):
    names = ["=1+1", "'=2", "@perm", "a,b;-c", 'q"r', "#1:1 x", "é", "Foo", "foo", "name", "17"]
    draw = random.Random(0).sample
    given = [(f"=cmd|{i}", [1, -1][i % 2], sorted(draw(names, i % 9))) for i in range(30)]
    lines = ({"id": i, "label": y if y > 0 else None, "features": f} for i, y, f in given)
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert run("convert", "in.jsonl", "-o", f"out.{suffix}").status == 0
    assert read_contents(f"out.{suffix}") == given


@pytest.mark.slow
def test_every_format_gives_the_same_scan_and_the_same_model(
    run, rows_file, model_file, monkeypatch
):
    monkeypatch.setattr("unswayed.training.trees.boosting.MAX_TREES", 4)
    Path("in.jsonl").write_text("".join(rows_file.read_text().splitlines(True)[:100]))
    scans = set()
    for suffix in SUFFIXES:
        run("convert", "in.jsonl", "-o", f"t.{suffix}")
        assert run("train", f"t.{suffix}", "--threat", "windows-api", "-o", "m").status == 0
        both = run("scan", model_file, f"t.{suffix}", "--json"), run("scan", "m", "in.jsonl")
        scans.add(tuple(result.out for result in both))
    assert len(scans) == 1


def test_other_tools_read_what_convert_writes(run):
    Path("in.csv").write_text(CSV.replace("b c", "=b"))
    for suffix in "svm", "npz", "parquet", "xlsx":
        run("convert", "in.csv", "-o", f"t.{suffix}")
    matrix, labels = load_svmlight_file("t.svm")
    assert (
        matrix.toarray().tolist() == scipy.sparse.load_npz("t.npz").toarray().tolist() == X.tolist()
    )
    assert labels.tolist() == pd.read_parquet("t.parquet")["label"].tolist() == Y.tolist()
    header = openpyxl.load_workbook("t.xlsx").active[1]
    assert [(cell.value, cell.data_type) for cell in header[2:]] == [("a", "s"), ("=b", "s")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_unreadable_file_never_becomes_an_empty_row(run, suffix):
    Path("in.jsonl").write_text(JSONL + '{"id": "u", "label": 0, "unreadable": "torn"}\n')
    result = run("convert", "in.jsonl", "-o", f"t.{suffix}")
    is_kept = suffix.startswith(("jsonl", "parquet"))
    assert (result.status, "Left out 1 unreadable" in result.err) == (3, not is_kept)
    expected = [*EXPECTED, ("u", -1, [])] if is_kept else EXPECTED
    assert read_contents(f"t.{suffix}") == expected


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("Label", "csv"), ("md5", "xlsx"), (" a", "tsv"), ("a\nb", "svm"), ("a\0", "npz")],
)
def test_a_name_that_would_be_misread_is_not_written(run, name, suffix):
    Path("in.jsonl").write_text(json.dumps({"features": ["a", name]}))
    result = run("convert", "in.jsonl", "-o", f"t.{suffix}")
    assert (result.status, "Write JSON Lines or Parquet" in result.err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["in.jsonl"]


def test_an_unknown_suffix_is_refused_with_the_known_ones_in_order(run):
    Path("in.jsonl").write_text(JSONL)
    result = run("convert", "in.jsonl", "-o", "t.unknown")
    suffixes = "jsonl ndjson json svm svmlight libsvm parquet pq csv tsv xlsx npz"
    assert result.status == 2
    assert ", ".join(f"'.{suffix}'" for suffix in suffixes.split()) in result.err
