"""`extract` resumes after it was killed."""

import subprocess
import sys
from pathlib import Path

from support.pe_fixture import build_pe

from unswayed.extractors import pool as parsers
from unswayed.workflows import extract

KILLED_MIDWAY = """
import os, psutil, sys
from unswayed.cli import main
from unswayed.workflows import extract

extract._SECONDS_TO_LOSE, entry = 0, extract._entry
def fatal(row, label):
    if row.id.endswith("25.exe"):
        print(*(child.pid for child in psutil.Process().children()), flush=True)
        os.kill(os.getpid(), 9)
    return entry(row, label)
extract._entry = fatal
main(sys.argv[1:])
"""


def test_extract_resumes_after_a_kill_and_reads_again_what_has_changed(run, monkeypatch):
    Path("files").mkdir()
    for number in range(10, 40):
        Path(f"files/{number}.exe").write_bytes(build_pe([("a.dll", [f"F{number}"])]))
    call = "extract", "files", "--jobs", "1", "-o"
    # This returns once the parser, which shares the pipe, has ended too.
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_MIDWAY, *call, "rows"], capture_output=True, timeout=60
    )
    assert (killed.returncode, bool(killed.stdout.split())) == (-9, True)
    assert not Path("rows").exists()

    Path("files/11.exe").write_bytes(build_pe([("a.dll", ["G11"])]))
    Path("files/12.exe").unlink()
    run(*call, "whole")
    read = []
    monkeypatch.setattr(
        extract,
        "read_programs",
        lambda paths, _: map(parsers.read_program, (read.append(p.stem) or p for p in paths)),
    )
    assert "Resuming after 13 files" in run(*call, "rows").err
    assert read == ["11", *map(str, range(25, 40))]
    assert Path("rows").read_text() == Path("whole").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["files", "rows", "whole"]
