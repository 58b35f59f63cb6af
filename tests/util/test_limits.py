"""Inputs past a limit are refused, in a process of its own and under caps."""

import gzip
import json
import lzma
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import scipy.sparse
from support.processes import EACH_CALL, capped

from unswayed.data.formats.database import database
from unswayed.util import limits

MEGABYTE = 1 << 20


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


@pytest.mark.slow
def test_whatever_is_past_a_limit_is_refused_within_2_gb_and_a_minute(run, model_file):
    hollow("size.jsonl", limits.MAX_TABLE_BYTES + 1)
    hollow("line.csv", 50 << 30)
    hollow("size.toml", limits.MAX_THREAT_BYTES + 1)
    hollow("size.unswayed", limits.MAX_MODEL_BYTES + 1)
    hollow("size.exe", limits.MAX_PROGRAM_BYTES + 1)
    packed("empty.csv.gz", b"a,label\n1,1\n", b"\n", 5000)
    packed("row.jsonl.gz", b'{"features": [', b'"a",', 9)
    packed("row.csv.gz", b"", b"a,", 5)
    Path("ratio.jsonl.xz").write_bytes(
        lzma.compress(b'{"features": []}' + b" " * MEGABYTE + b"\n", preset=0) * 5000
    )
    Path("deep.jsonl").write_text('{"features": [], "a": ' + "[" * 101 + "]" * 101 + "}")
    Path("deep.toml").write_text("swap = " + "[" * 100_000)
    Path("dotted.toml").write_text("a." * 500_000 + "a = 1")
    Path("rules.toml").write_text("swap = [" + "[]," * (limits.MAX_RULES + 1) + "]")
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
