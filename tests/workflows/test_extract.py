"""Tests that `extract` resumes after it was killed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.pe_fixture import build_pe

from unswayed.workflows import extract

KILLED_MIDWAY = """
import os, psutil, sys
from unswayed.cli import main
from unswayed.extractors import pool
from unswayed.workflows import extract, extract_checkpoint

pool._MIN_WORK_FOR_POOL = 0
extract_checkpoint._SECONDS_BETWEEN_COMMITS = 0
make_entry = extract._make_entry
def die_at_file_25(row, label):
    if getattr(row, "id", "").endswith("25.exe"):
        print(*(child.pid for child in psutil.Process().children()), flush=True)
        os.kill(os.getpid(), 9)
    return make_entry(row, label)
extract._make_entry = die_at_file_25
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_extract_resumes_after_a_kill_and_reads_again_what_has_changed(run, monkeypatch):
    Path("files").mkdir()
    for number in range(10, 40):
        Path(f"files/{number}.exe").write_bytes(build_pe([("a.dll", [f"F{number}"])]))
    call = "extract", "files", "--jobs", "2", "-o"
    # This returns only once the child processes, which share the pipe, have ended too.
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_MIDWAY, *call, "rows"], capture_output=True, timeout=60
    )
    assert (killed.returncode, bool(killed.stdout.split())) == (-9, True)
    assert not Path("rows").exists()

    Path("files/11.exe").write_bytes(build_pe([("a.dll", ["G11"])]))
    Path("files/12.exe").unlink()
    run(*call, "whole")
    files_read = []

    def extract_in_this_process(files, reader, jobs):
        for file in files:
            files_read.append(file.content.stem)
            yield from reader.read(file)

    monkeypatch.setattr(extract, "read_files", extract_in_this_process)
    assert "Resuming after 13 files" in run(*call, "rows").err
    assert files_read == ["11", *map(str, range(25, 40))]
    assert Path("rows").read_text() == Path("whole").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["files", "rows", "whole"]


def test_the_warning_about_few_features_names_the_field_that_gives_the_cause(run):
    Path("small.exe").write_bytes(build_pe([("a.dll", ["Sleep"])]))
    result = run("extract", "small.exe", "--jobs", "1", "-o", "rows.jsonl")
    assert "The `note` in each such row" in result.err
    assert json.loads(Path("rows.jsonl").read_text())["note"]


def test_a_damaged_sample_is_not_overwritten(run):
    Path("files").mkdir()
    Path("files/damaged.exe").write_text("not a program")
    Path("link").symlink_to("files/damaged.exe")
    result = run("extract", "files", "-o", "link")
    assert result.status == 2
    assert "this is also an input" in result.err
    assert Path("files/damaged.exe").read_text() == "not a program"
