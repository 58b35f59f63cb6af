"""Rows from whatever a user names: tables, Windows programs and folders of them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from unswayed.data.programs import find_programs, may_be_program, read_programs
from unswayed.data.readers import TABLE_SUFFIXES, read_rows, table_suffix
from unswayed.data.rows import LabelReader, ReadOptions, Row
from unswayed.errors import UnswayedError, warn


def check_inputs(inputs: Sequence[Path]) -> None:
    for path in inputs:
        if not path.exists():
            raise UnswayedError(f"{path}: there is no such file or folder.")


def read_inputs(inputs: Sequence[Path], options: ReadOptions, jobs: int | None) -> Iterator[Row]:
    check_inputs(inputs)
    label_of = LabelReader(options)
    for are_tables, paths in groupby(inputs, _is_table):
        if are_tables:
            for path in paths:
                yield from read_rows(path, options, label_of, [])
        else:
            yield from read_programs((p for path in paths for p in find_programs(path)), jobs)


def warn_if_unreadable(row: Row) -> None:
    if row.unreadable:
        warn(f"{row.id} is unreadable: {row.unreadable}.")


def _is_table(path: Path) -> bool:
    """A program stays a program whatever its author has named it."""
    return table_suffix(path) in TABLE_SUFFIXES and not path.is_dir() and not may_be_program(path)
