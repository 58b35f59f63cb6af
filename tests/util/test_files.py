"""Tests of writing to the standard streams, and of replacing an existing file."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support.platforms import on_posix


@on_posix
@pytest.mark.slow
def test_standard_output_is_appended_to_and_standard_input_is_not_overwritten(
    run, model_file, rows_file
):
    Path("log").write_text("earlier\n")
    row = rows_file.read_text().splitlines(True)[0]
    Path("in.jsonl").write_text(row)
    command = sys.executable, "-m", "unswayed", "scan", model_file
    with Path("log").open("a") as log:
        subprocess.run([*command, "in.jsonl", "-o", "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + run("scan", model_file, "in.jsonl").out
    with Path("in.jsonl").open() as rows:
        assert subprocess.run([*command, "-", "-o", "in.jsonl"], stdin=rows).returncode == 2
    assert Path("in.jsonl").read_text() == row


@on_posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(mode, run, rows_file):
    Path("out.jsonl").touch()
    Path("out.jsonl").chmod(mode)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown("out.jsonl", *owner)
    assert run("convert", rows_file, "-o", "out.jsonl").status == 0
    found = Path("out.jsonl").stat()
    assert (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid) == (mode, *owner)
