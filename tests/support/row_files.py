"""Rows as files and as tables."""

from pathlib import Path

from unswayed.data.rows import Row
from unswayed.data.table import table_of
from unswayed.report.json_output import json_lines


def write(name, rows):
    Path(name).write_bytes(json_lines(rows))
    return name


def timed(times):
    return table_of(Row(f"r{i}", i % 2, features=[], time=time) for i, time in enumerate(times))
