"""Each format as other tools write it."""

import csv
import datetime
import gzip
import io
import json
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from support.formats import FRAME, NAMES, X, Y, rows
from support.pe_fixture import build_pe
from support.tables import CSV, EXPECTED, JSONL, contents

from unswayed import UnswayedError, UnswayedWarning, read_table
from unswayed.data.formats.cells import guarded, unguarded
from unswayed.data.times import instants

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

LISTS = FRAME[["id", "label"]].assign(features=[names for *_, names in EXPECTED])


def without_ids(found):
    return [row[1:] for row in found]


def refusal(path, **options):
    with pytest.raises(UnswayedError, match=Path(path).stem) as error:
        read_table(path, **options)
    return str(error.value)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"a": bool, "b c": "float32", "label": bool}),
        FRAME.iloc[:, ::-1].rename(columns={"id": "SHA256", "label": "Class"}),
        FRAME.set_axis([7, 3, 5]),
        FRAME.assign(label=pd.Categorical(["Malware", "benign", "MALWARE"])),
        FRAME.assign(time=pd.Timestamp("2024-03-01", tz="UTC")),
        LISTS,
        LISTS.set_axis([7, 3, 5]).rename(columns={"features": "imports", "label": "Y"}),
        LISTS.assign(size=3, tags=[["p"], [], ["q"]], about=[{"k": 1}] * 3).iloc[:, ::-1],
    ],
)
def test_parquet(frame):
    frame.to_parquet("t[1].parquet")
    FRAME[:1].to_parquet("t1.parquet")
    assert rows("t[1].parquet") == EXPECTED


def test_parquet_keeps_letter_case_and_takes_a_folder_of_parts():
    Path("t.parquet").mkdir()
    Path("t.parquet/_SUCCESS").touch()
    for part in 10, 9:
        frame = pd.DataFrame({"id": [part], "Foo": [part % 2], "foo": [1 - part % 2], "y": [1]})
        frame.to_parquet(f"t.parquet/part.{part}.parquet")
    assert rows("t.parquet") == [("9", 1, ["Foo"]), ("10", 1, ["foo"])]


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (FRAME.assign(a=[1, None, 0]), "row 2: the column 'a' holds ''"),
        (FRAME.assign(tags=[["p"]] * 3), "listed in 'tags', or be 'a', 'b c'"),
        (LISTS.assign(features=[[1], [2], []]), "must list names"),
        (LISTS.assign(features=[["a"], None, []]), "row 2: there is no list"),
        (LISTS.assign(features=[["a"], [], ["a", None]]), "row 3: its list holds a null"),
    ],
)
def test_parquet_that_is_in_doubt_is_refused(frame, words):
    frame.to_parquet("t.parquet")
    assert words in refusal("t.parquet")


def test_a_sheet_with_a_title_an_index_and_empty_rows():
    book = openpyxl.Workbook()
    sheet = book.create_sheet("rows")
    for cells in [["Apps"], [], [None, "ID", "a", "b c", "Label", "date"], []]:
        sheet.append(cells)
    for number, (id_, a, b, label) in enumerate(FRAME.itertuples(index=False)):
        sheet.append([number, id_, bool(a), float(b), label, datetime.date(2024, 3, 3 - number)])
    book.create_sheet("notes", 0).append(["Exported today"])
    book.save("t.XLSX")
    with pytest.warns(UnswayedWarning, match="read the sheet 'rows', not 'notes'"):
        table = read_table("t.XLSX")
    assert contents(table) == EXPECTED
    assert instants(table).argsort().tolist() == [2, 1, 0]


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("labels", [Y, 2 * Y - 1])
@pytest.mark.parametrize("name", ["t.svm", "t.txt"])
@pytest.mark.parametrize("comment", [None, "apps"])
def test_svmlight(zero_based, labels, name, comment):
    dump_svmlight_file(X, labels, name, zero_based=zero_based, query_id=[1, 1, 2], comment=comment)
    Path("names").write_text("\ufeffa\r\nb c\r\n\r\n")
    assert without_ids(rows(name, feature_names="names")) == without_ids(EXPECTED)


def test_svmlight_never_guesses_where_columns_start():
    Path("t.svm").write_text("+1 1:1\n-1 2:1.0 # b.exe\n")
    assert "--feature-names" in refusal("t.svm")
    Path("t.names").write_text("a\nb\nc\n")
    assert "neither column 0 nor column 3" in refusal("t.svm")
    for base, names in ("zero", "bc"), ("one", "ab"):
        Path("u.svm").write_text(f"# Column indices are {base}-based\n{Path('t.svm').read_text()}")
        expected = [("u.svm:2", 1, [names[0]]), ("b.exe", 0, [names[1]])]
        assert rows("u.svm", feature_names="t.names") == expected


def test_svmlight_faults_and_unlabelled_rows():
    Path("t.names").write_text("a\nb\n")
    Path("t.svm").write_text("-1 0:1\n1 1:3\n0\n")
    assert "row 2: the column 'b' holds '3'" in refusal("t.svm")
    assert without_ids(rows("t.svm", binarize=True)) == [(-1, ["a"]), (1, ["b"]), (0, [])]
    Path("t.svm").write_text("1 0:1\n1 2:1\n")
    assert "row 2: '2' is no column" in refusal("t.svm")


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_matrix"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_a_sparse_matrix_with_its_lists_beside_it(kind, dtype):
    scipy.sparse.save_npz("t.npz", getattr(scipy.sparse, kind)(X.astype(dtype)))
    Path("names.json").write_text(json.dumps(NAMES))
    np.save("y.npy", Y)
    expected = without_ids(EXPECTED)
    assert without_ids(rows("t.npz", feature_names="names.json", labels="y.npy")) == expected
    Path("t.names").write_text("a\nb c")
    Path("t.labels").write_text("Label\nmalware\nBenign\n\nmalware\n")
    assert without_ids(rows("t.npz")) == expected


def test_a_matrix_whose_lists_do_not_fit_is_refused():
    for name in "t.npz", "u.npz":
        scipy.sparse.save_npz(name, scipy.sparse.csr_matrix(2 * X))
    Path("names").write_text("a\nb\n")
    Path("y").write_text("1\n0\nyes\n")
    assert "--binarize" in refusal("t.npz", feature_names="names")
    assert "2 columns, and there are 3 names" in refusal("t.npz", feature_names="y")
    assert "3 rows, and there are 2 labels" in refusal(
        "t.npz", feature_names="names", labels="names"
    )
    with pytest.raises(UnswayedError, match="--labels serves one matrix"):
        read_table("t.npz", "u.npz", feature_names="names", labels="y", binarize=True)
    np.savez("u.npz", **np.load("t.npz"), names=np.array(NAMES, object))
    assert "plain arrays" in refusal("u.npz")


def test_a_table_in_another_letter_case_than_the_model_is_told_so(run, model_file):
    Path("t.csv").write_text("id,KERNEL32.DLL:WINEXEC\nx,1\n")
    assert "letter case" in run("scan", model_file, "t.csv").err


def test_counts_are_named_and_can_be_read_as_presence():
    Path("t.csv").write_text(CSV.replace("x,1", "x,17").replace("z,1,1", "z,0.25,1e3"))
    assert "looks like a count" in refusal("t.csv")
    assert rows("t.csv", binarize=True) == EXPECTED


@pytest.mark.parametrize(
    ("ordinal", "more"),
    [
        ("ordinal{1}", {"appeared": "2018-03", "avclass": None}),
        ("{0}:ordinal{1}", {"first_submission_date": 1695500000, "general": {"is_pe": 1}}),
    ],
    ids=["2018", "2024"],
)
def test_ember_gives_the_names_that_extract_gives(run, ordinal, more):
    imports = [("KERNEL32.dll", ["Sleep", 17]), ("WS2_32.dll", [23]), ("@a:b.dll", ["ordinals"])]
    Path("a.exe").write_bytes(build_pe(imports))
    run("extract", "a.exe", "-o", "a.jsonl")
    listed = {
        dll: [f if isinstance(f, str) else ordinal.format(dll, f) for f in functions]
        for dll, functions in imports
    }
    record = {"sha256": "ab", "md5": "c", "histogram": [1] * 256, "imports": listed, **more}
    Path("e.jsonl").write_text(
        "".join(json.dumps(record | {"label": y}) + "\n" for y in (1, 0, -1))
    )
    [(_, _, names)], table = rows("a.jsonl"), read_table("e.jsonl")
    assert {"ws2_32.dll:socket", "kernel32.dll:#17"} < set(names)
    assert contents(table) == [("ab", label, names) for label in (1, 0, -1)]
    assert instants(table)[0] > 1.5e9


def test_a_file_that_ember_could_not_parse_is_never_benign(run, model_file):
    faults = {"general": {"is_pe": 0}}, {"header": {"coff": {"machine": ""}}}, {}
    Path("e.jsonl").write_text("\n".join(json.dumps({"imports": {}, **more}) for more in faults))
    verdicts = [line["verdict"] for line in run("scan", model_file, "e.jsonl", "--json").lines]
    assert [verdict == "unreadable" for verdict in verdicts] == [True, True, False]


@pytest.mark.parametrize(
    "data", [JSONL.encode(), CSV.encode(), gzip.compress(CSV.encode())], ids=["jsonl", "csv", "gz"]
)
def test_rows_on_standard_input(run, monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    lines = run("convert", "-", "-o", "-").lines
    assert [(row["id"], row["label"], sorted(set(row["features"]))) for row in lines] == EXPECTED


@given(st.text("=+-@';\" \ta\uff1d", max_size=8))
def test_guarding_a_cell_can_be_undone_and_leaves_no_formula(text):
    assert unguarded(guarded(text)) == text
    assert not any(
        c.lstrip('" \t').startswith(tuple("=+-@\uff1d")) for c in guarded(text).split(";")
    )


def test_a_scan_as_csv_has_the_verdicts_and_no_formula(run, model_file, table):
    ids = ["=HYPERLINK(1)", "+1", "-2", "@SUM(A1)", "\t=1", "a;=1", " =1", "x\r\n=1"]
    features = table.features(int(table.y.argmax()))
    Path("t.jsonl").write_text("\n".join(json.dumps({"id": i, "features": features}) for i in ids))
    printed = run("scan", model_file, "t.jsonl", "--csv", "--explain").out
    assert run("scan", model_file, "t.jsonl", "--explain", "-o", "v.csv").out == ""
    assert Path("v.csv").read_text() == printed
    found = list(csv.DictReader(io.StringIO(printed)))
    assert [row["id"] for row in found] == [
        "'=HYPERLINK(1)", "'+1", "'-2", "'@SUM(A1)", "\\t=1", "a;'=1", "' =1", "x\\r\\n=1",
    ]  # fmt: skip
    for row, line in zip(found, run("scan", model_file, "t.jsonl", "--json").lines, strict=True):
        assert (row["verdict"], float(row["score"])) == (line["verdict"], line["score"])
