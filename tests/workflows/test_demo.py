"""The demo and its download."""

import gzip
import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from unswayed.workflows import download


@pytest.fixture
def server(tmp_path_factory):
    """A folder, and the loopback address of the table in it."""
    folder = tmp_path_factory.mktemp("served")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield folder / "table", f"http://127.0.0.1:{httpd.server_port}/table"
        httpd.shutdown()


def test_the_demo_shows_a_row_that_flips_and_is_proved(run):
    result = run("demo", "--out", "out")
    assert (result.status, "synthetic" in result.out) == (0, True)
    name = result.out.partition("Take the malicious row ")[2].partition(",")[0]
    statuses = [
        row["status"]
        for model in ("ordinary", "certified")
        for row in json.loads(Path(f"out/{model}-audit.json").read_text())["rows"]
        if row["id"] == name
    ]
    assert statuses == ["evaded", "proved"]
    assert run(*result.out.splitlines()[-1].split()[1:]).status == 0


def test_the_demo_takes_a_table(run, rows_file):
    assert "flips to benign" in run("demo", "--data", rows_file).out


def test_a_download_is_checked_and_kept(run, server, rows_file, monkeypatch):
    served, url = server
    assert "download failed" in run("demo", "--download", "--mirror", url).err
    served.write_bytes(rows_file.read_bytes())
    refused = run("demo", "--download", "--mirror", url)
    assert (refused.status, list(Path("unswayed-demo").iterdir())) == (2, [])
    assert download.SHA256 in refused.err

    monkeypatch.setattr(download, "SHA256", hashlib.sha256(served.read_bytes()).hexdigest())
    assert run("demo", "--download", "--mirror", url).status == 0
    served.unlink()
    assert run("demo", "--download", "--mirror", url).status == 0


def test_the_pinned_hash_is_that_of_malbehavd(run, server, shared):
    served, url = server
    served.write_bytes(gzip.decompress((shared / f"raw/{download.NAME}.gz").read_bytes()))
    assert "flips to benign" in run("demo", "--download", "--mirror", url).out
