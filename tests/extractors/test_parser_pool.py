"""A parser's crash, hang or error costs one file."""

from pathlib import Path

import pytest
from support.faulty_parser import faulty_parser

from unswayed.extractors.pool import read_programs


@pytest.mark.parametrize("fault", ["crash", "hang", "raise"])
def test_a_parsers_fault_costs_one_file(fault):
    names = [*map(str, range(20)), fault, *map(str, range(20, 200))]
    rows = list(read_programs(map(Path, names), jobs=2, read=faulty_parser))
    assert [row.id for row in rows] == names
    assert [row.id for row in rows if row.unreadable] == [fault]
