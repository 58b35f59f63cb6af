"""Inputs past a limit, and runs that end badly. Each runs as a process of its own, under caps."""

import errno
import gzip
import json
import lzma
import os
import resource
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import scipy.sparse
from support.pe_fixture import build_pe
from test_tables import JSONL

from unswayed import limits
from unswayed.data import parsers
from unswayed.data.formats.database import database
from unswayed.workflows import extract

COMMAND = sys.executable, "-m", "unswayed"
MEGABYTE = 1 << 20
EACH_CALL = """
import contextlib, sys
from unswayed.cli import main
for call in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main(call.split())
"""


def capped(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


def hollow(name, size):
    with Path(name).open("wb") as file:
        file.truncate(size)


def packed(name, start, repeated, megabytes):
    """Many gzip members, which cost nothing to make."""
    member = gzip.compress(repeated * (MEGABYTE // len(repeated)))
    Path(name).write_bytes(gzip.compress(start) + member * megabytes)


def zipped(name, member):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr(member, b"")
        archive.filelist[0].file_size = 900 * MEGABYTE


def test_whatever_is_past_a_limit_is_refused_within_2_gb_and_a_minute(run, model_file):
    hollow("size.jsonl", limits.LARGEST_TABLE + 1)
    hollow("line.csv", 50 << 30)
    hollow("size.toml", limits.LARGEST_THREAT + 1)
    hollow("size.unswayed", limits.LARGEST_MODEL + 1)
    hollow("size.exe", limits.LARGEST_PROGRAM + 1)
    packed("empty.csv.gz", b"a,label\n1,1\n", b"\n", 5000)
    packed("row.jsonl.gz", b'{"features": [', b'"a",', 9)
    packed("row.csv.gz", b"", b"a,", 5)
    Path("ratio.jsonl.xz").write_bytes(
        lzma.compress(b'{"features": []}' + b" " * MEGABYTE + b"\n", preset=0) * 5000
    )
    Path("deep.jsonl").write_text('{"features": [], "a": ' + "[" * 101 + "]" * 101 + "}")
    Path("deep.toml").write_text("swap = " + "[" * 100_000)
    Path("dotted.toml").write_text("a." * 500_000 + "a = 1")
    Path("rules.toml").write_text("swap = [" + "[]," * (limits.MOST_RULES + 1) + "]")
    zipped("ratio.xlsx", "xl/sharedStrings.xml")
    zipped("ratio.npz", "format.npy")
    zipped("ratio.unswayed", "model.json")
    scipy.sparse.save_npz("rows.npz", scipy.sparse.coo_matrix((10**12, 2)))
    with database() as connection:
        connection.execute("copy (select list('a') features from range(1000001)) to 'row.parquet'")
        connection.execute(
            "copy (select [repeat('a', 70000000)] features) to 'line.parquet' (compression snappy)"
        )
    causes = {
        "size": "limit", "line": "64 MiB", "empty": "empty rows", "row": "1,000,000 features",
        "ratio": "1,000 times", "rows": "1,000 times", "deep": "nested", "dotted": "nested",
        "rules": "100,000 swap lists",
    }  # fmt: skip
    calls = {
        ".toml": "rules deep.jsonl --threat {}",
        ".unswayed": "info {}",
        ".exe": "extract {} -o /dev/null",
    }
    names = sorted(Path().iterdir())
    words = [calls.get(name.suffix, f"scan {model_file} {{}}").format(name) for name in names]
    done = subprocess.run(
        [sys.executable, "-c", EACH_CALL, *words],
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=capped(resource.RLIMIT_DATA, 2 << 30),
    )
    assert "Traceback" not in done.stderr
    for name in names:
        [message] = [line for line in done.stderr.splitlines() if f": {name}" in line]
        assert causes[name.name.partition(".")[0]] in message


def test_brackets_in_names_and_comments_are_no_nesting(run):
    Path("t.jsonl").write_text(json.dumps({"features": ['\\"[{' * 200], "a": [[1]] * 200}))
    assert run("convert", "t.jsonl", "-o", "-").status == 0
    limits.check_nesting(f"# {'[' * 200}\nswap = [{'''['.[', 'a.b'],''' * 200}]", None, True)


@pytest.mark.parametrize(
    "call",
    [
        *(
            f"convert {{rows}} -o old.{suffix}"
            for suffix in ("jsonl", "csv", "parquet", "svm", "npz", "xlsx")
        ),
        "scan {model} {rows} -o old.csv",
        "export {model} --onnx -o old.onnx",
        "calibrate {model} {rows} --fpr 0.1 -o old.unswayed",
        "audit {model} {rows} --time-limit 0 --json old.json",
    ],
)
def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(run, monkeypatch, model_file, call):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("rows.jsonl").write_text(JSONL.replace('"b c"', '"kernel32.dll:Sleep"'))
    (old := Path(call.split()[-1])).write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    result = run(*call.format(model=model_file, rows="rows.jsonl").split())
    assert (result.status, "cannot be written: No space" in result.err) == (2, True)
    assert (old.read_text(), len(list(Path().iterdir()))) == ("earlier", 2)


def test_a_write_that_fails_midway_and_a_full_standard_output(run, model_file, rows_file):
    Path("old.jsonl").write_text("earlier")
    calls = (
        f"convert {rows_file} -o old.jsonl",
        f"convert {rows_file} -o x.parquet",
        f"info {model_file}",
    )
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-c", EACH_CALL, *calls],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=capped(resource.RLIMIT_FSIZE, 10_000),
        )
    assert [line.partition(":")[0] for line in done.stderr.splitlines()] == ["error"] * 3
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [
        ("old.jsonl", "earlier")
    ]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.mark.parametrize(("blow", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_run_that_is_stopped_while_it_writes_spares_the_earlier_file(
    run, rows_file, blow, status
):
    Path("old.jsonl").write_text("earlier")
    with subprocess.Popen(
        [*COMMAND, "convert", "-", "-o", "old.jsonl"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(rows_file.read_bytes())
        process.stdin.flush()
        wait_for(lambda: [path for path in Path().glob(".unswayed-*") if path.stat().st_size])
        process.send_signal(signal.Signals[blow])
        assert (process.wait(), process.stderr.read()) == (status, b"")
    assert Path("old.jsonl").read_text() == "earlier"
    assert len(list(Path().iterdir())) == 1 + (blow == "SIGKILL")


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
