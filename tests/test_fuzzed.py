"""What `fuzz/run.py` has found, each input cut down to its cause."""

import zipfile
from pathlib import Path

import pytest


@pytest.mark.parametrize("suffix", ["unswayed", "npz", "xlsx"])
def test_a_zip_whose_member_name_is_not_the_utf8_that_it_claims(run, suffix):
    with zipfile.ZipFile(path := Path(f"bad.{suffix}"), "w") as archive:
        archive.writestr("é.json", "{}")
    path.write_bytes(path.read_bytes().replace("é".encode(), b"\xff\xff"))
    result = run("info", path) if suffix == "unswayed" else run("convert", path, "-o", "-")
    assert (result.status, str(path) in result.err) == (2, True)
