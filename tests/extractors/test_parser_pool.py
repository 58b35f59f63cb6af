"""Tests that a parser's crash, hang or error makes only one file unreadable."""

from pathlib import Path

import pytest
from support.faulty_parser import faulty_parser

from unswayed.extractors.pool import extract_files


@pytest.mark.parametrize("fault", ["crash", "hang", "raise"])
@pytest.mark.slow
def test_a_parsers_fault_affects_only_its_own_file(fault):
    names = [*map(str, range(20)), fault, *map(str, range(20, 200))]
    rows = list(extract_files(map(Path, names), jobs=2, read=faulty_parser))
    assert [row.id for row in rows] == names
    assert [row.id for row in rows if row.unreadable] == [fault]
