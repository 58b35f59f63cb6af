"""Rows from whatever a user names: tables, Windows programs and folders of them."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

from unswayed.data.expected import ExpectedColumns
from unswayed.data.readers import format_of, read_rows
from unswayed.data.reading import Reading
from unswayed.data.rows import ReadOptions, Row
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.pool import read_programs
from unswayed.extractors.programs import find_programs, may_be_program
from unswayed.util.files import STANDARD_STREAM


def check_inputs(inputs: Sequence[Path]) -> None:
    for path in inputs:
        if not (path.exists() or path == STANDARD_STREAM):
            raise UnswayedError(f"{path}: there is no such file or folder.")


def read_inputs(
    inputs: Sequence[Path],
    options: ReadOptions,
    jobs: int | None,
    expected: Sequence[ExpectedColumns] = (),
) -> Iterator[Row]:
    return read_more_inputs(inputs, Reading(options, expected), jobs)


def read_more_inputs(inputs: Sequence[Path], reading: Reading, jobs: int | None) -> Iterator[Row]:
    reading.expects_labels = False  # programs have none, so a table among them needs none either
    for are_tables, paths in by_kind(inputs, reading.options):
        if are_tables:
            for path in paths:
                yield from read_rows(path, reading)
        else:
            yield from read_programs(paths, jobs)


def by_kind(inputs: Sequence[Path], options: ReadOptions) -> Iterator[tuple[bool, Iterator[Path]]]:
    """Runs of tables, marked True, and of programs, with folders searched."""
    check_inputs(inputs)
    for are_tables, run in groupby(inputs, lambda path: _is_table(path, options)):
        paths = iter(list(run))
        yield are_tables, paths if are_tables else chain.from_iterable(map(find_programs, paths))


def warn_if_unreadable(row: Row) -> None:
    if row.unreadable:
        warn(f"{row.id} is unreadable: {row.unreadable}.")


def _is_table(path: Path, options: ReadOptions) -> bool:
    """A program stays a program whatever its author has named it."""
    if path in (STANDARD_STREAM, Path("/dev/stdin")):
        return True
    if path.is_dir():
        return format_of(path) == "parquet" and not any(map(may_be_program, path.iterdir()))
    return bool(format_of(path) or options.feature_names) and not may_be_program(path)
