"""Tests that a command never overwrites its input, and finds an unwritable output early."""

from pathlib import Path

import pytest
from support.pe_fixture import build_pe
from support.platforms import on_posix


@pytest.mark.parametrize("name", ["files/a.exe", "files/sub/plain", "files/damaged.dll", "linked"])
@pytest.mark.parametrize("command", ["scan", "calibrate", "diff", "train"])
def test_a_file_in_a_scanned_folder_is_never_overwritten(name, command, run, model_file):
    Path("files/sub").mkdir(parents=True)
    content = b"damaged" if "damaged" in name else build_pe([("k.dll", ["Sleep"])])
    Path(name).write_bytes(content)
    Path("files/link").symlink_to(Path("linked").absolute())
    call = {
        "scan": [model_file, "files", "-o"],
        "calibrate": [model_file, "files", "--fpr", 0.5, "-o"],
        "diff": [model_file, model_file, "files", "--json"],
        "train": ["--benign", "files", "--threat", "add", "-o"],
    }[command]
    result = run(command, *call, name)
    assert (result.status, "Name another file" in result.err) == (2, True)
    assert Path(name).read_bytes() == content


@pytest.mark.slow
def test_verdicts_may_be_written_into_the_scanned_folder_again(run, model_file):
    Path("a.exe").write_bytes(build_pe([("k.dll", ["Sleep"])]))
    first, second = (run("scan", model_file, ".", "-o", "out.csv") for _ in range(2))
    assert (first.status, second.status, "other than" in first.err) == (0, 0, False)


@pytest.mark.parametrize(
    ("rows", "output"),
    [("rows.svm", "rows.names"), ("rows.npz", "rows.labels"), ("d.parquet", "d.parquet/0.parquet")],
)
def test_a_file_that_is_read_beside_a_table_is_never_overwritten(
    rows, output, run, model_file, rows_file
):
    Path("d.parquet").mkdir()
    run("convert", rows_file, "-o", output if "parquet" in rows else rows)
    Path(output).touch()
    before = Path(output).read_bytes()
    result = run("audit", model_file, rows, "--json", output)
    assert (result.status, "also an input" in result.err) == (2, True)
    assert Path(output).read_bytes() == before


def test_convert_does_not_overwrite_the_names_file_of_another_table(run, rows_file):
    Path("t.libsvm").write_text("1 1:1\n")
    Path("t.names").write_text("a\n")
    result = run("convert", rows_file, "-o", "t.svm")
    assert (result.status, "names the columns of t.libsvm" in result.err) == (2, True)
    assert Path("t.names").read_text() == "a\n"
    assert run("convert", "t.libsvm", "-o", "t.svm").status == 0  # the names stay the same


@on_posix
@pytest.mark.parametrize("option", ["-o", "--html"])
def test_an_unwritable_output_is_found_before_training(option, run, rows_file, monkeypatch):
    monkeypatch.setattr(
        "unswayed.workflows.train._fit_detector", lambda *_: pytest.fail("it trained")
    )
    Path("out").symlink_to("no-such-folder/out")  # which root cannot write either
    result = run("train", rows_file, "--threat", "add", "-o", "m", option, "out")
    assert (result.status, "out: cannot be written" in result.err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["out"]
