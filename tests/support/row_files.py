"""Helpers that turn rows into a file or a table."""

from pathlib import Path

from unswayed.data.rows import Row
from unswayed.data.table import table_from_rows
from unswayed.util.json_encoding import json_lines


def write_rows(name, rows):
    """Save rows as JSON Lines, and return the file's name."""
    Path(name).write_bytes(json_lines(rows))
    return name


def table_with_times(times):
    """Return a table with a sample for each time. The labels alternate, starting with benign."""
    return table_from_rows(
        Row(f"r{i}", i % 2, features=[], time=time) for i, time in enumerate(times)
    )
