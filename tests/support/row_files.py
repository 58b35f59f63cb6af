"""Helpers that turn rows into a file or a table."""

from pathlib import Path

from unswayed.data.rows import Row
from unswayed.data.table import table_of
from unswayed.report.json_output import json_lines


def write(name, rows):
    """Save rows as JSON Lines, and return the file's name."""
    Path(name).write_bytes(json_lines(rows))
    return name


def timed(times):
    """Return a table with a sample for each time. The labels alternate, starting with benign."""
    return table_of(Row(f"r{i}", i % 2, features=[], time=time) for i, time in enumerate(times))
