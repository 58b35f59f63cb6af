"""Tests of when child processes read the files, and that a fault there costs only one file."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from support.faulty_parser import faulty_parser
from support.pe_fixture import build_pe

from unswayed.extractors import files
from unswayed.extractors.base import EXTRACTORS, Extractor
from unswayed.extractors.pe import PeExtractor
from unswayed.extractors.pool import extract_files, processes

PROGRAM = build_pe([("a.dll", ["Sleep"])])


class CrashingExtractor(Extractor):
    name = "crashing"
    description = "files that crash their parser"

    def sniff(self, header):
        return header == b"crash"

    def extract(self, data):
        os._exit(1)


@pytest.fixture
def paths(tmp_path):
    """Return the paths of two programs, a damaged one, an empty file, and one that is missing."""
    contents = {"a": PROGRAM, "b": PROGRAM + b"more", "cut": PROGRAM[:100], "empty": b""}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    return [tmp_path / name for name in [*contents, "missing"]]


@pytest.fixture
def start_pool(monkeypatch):
    """Return a spy that records each pool that is started."""
    spy = mock.Mock(wraps=processes.ParserPool)
    monkeypatch.setattr(processes, "ParserPool", spy)
    return spy


@pytest.mark.parametrize("fault", ["crash", "hang", "raise"])
@pytest.mark.slow
def test_a_parsers_fault_affects_only_its_own_file(fault):
    names = [*map(str, range(20)), fault, *map(str, range(20, 200))]
    with closing(processes.ParserPool(2)) as parsers:
        rows = list(parsers.rows(map(Path, names), faulty_parser))
    assert [row.id for row in rows] == names
    assert [row.id for row in rows if row.unreadable] == [fault]


def test_only_much_work_on_several_cores_starts_a_pool(paths, start_pool):
    rows = list(extract_files(paths, jobs=8))
    assert [bool(row.unreadable) for row in rows] == [False, False, True, True, True]
    assert list(extract_files(paths * 500, jobs=1)) == rows * 500
    start_pool.assert_not_called()
    assert list(extract_files(paths * 500, jobs=2)) == rows * 500
    start_pool.assert_called_once_with(2)


def test_reading_one_program_does_not_import_the_pool(paths):
    script = """
import pathlib, sys
from unswayed.extractors.pool import extract_files
[row] = extract_files([pathlib.Path(sys.argv[1])])
print(row.features, "concurrent.futures.process" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, paths[0]], text=True)
    assert printed == "['a.dll:Sleep'] False\n"


def test_a_file_that_must_be_mapped_is_read_in_a_child(paths, start_pool):
    os.truncate(paths[1], files._MAX_COPIED_BYTES + 1)
    rows = list(extract_files(paths, jobs=1))
    start_pool.assert_called_once()
    assert rows == [files.extract_file(path, [PeExtractor()]) for path in paths]
    assert rows[1].features == ["a.dll:Sleep"]


def test_a_file_that_takes_much_work_is_read_in_full_in_a_child(paths, start_pool):
    paths[1].write_bytes(build_pe([("a.dll", [f"{'F' * 5000}{i}" for i in range(1000)])]))
    rows = list(extract_files(paths[:2], jobs=1))
    start_pool.assert_called_once()
    assert [len(row.features) for row in rows] == [1, 1000]


def test_another_extractor_runs_in_a_child_by_default(paths):
    paths[1].write_bytes(b"crash")
    EXTRACTORS.register(CrashingExtractor())
    try:
        rows = list(extract_files(paths[:2], jobs=1))
    finally:
        EXTRACTORS.unregister("crashing")
    assert [row.unreadable for row in rows] == [None, "the parser crashed or hung on it"]


def test_an_error_in_the_main_process_makes_the_file_unreadable(paths, monkeypatch):
    monkeypatch.setattr("unswayed.extractors.pe.read_imports", mock.Mock(side_effect=MemoryError))
    [row] = extract_files(paths[:1])
    assert row.unreadable == "the parser failed on it: MemoryError()"


def test_ctrl_c_stops_the_main_process(paths, monkeypatch):
    interrupt = mock.Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr("unswayed.extractors.pe.read_imports", interrupt)
    with pytest.raises(KeyboardInterrupt):
        list(extract_files(paths))


def test_a_file_that_is_truncated_while_it_is_read_is_unreadable(paths, monkeypatch):
    fstat = os.fstat

    def truncate_after_fstat(descriptor):
        status = fstat(descriptor)
        os.truncate(paths[1], len(PROGRAM))
        return status

    monkeypatch.setattr(os, "fstat", truncate_after_fstat)
    [row] = extract_files([paths[1]])
    assert row.unreadable == "it became shorter while it was read"
