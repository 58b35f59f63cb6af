"""Splitting the lines of a CSV or TSV file into cells.

DuckDB detects the separator from the first lines, whatever the file's suffix. Python's `csv` module
then reads the rows one at a time.
"""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from unswayed.data.column_names import fold_name
from unswayed.data.parsing.column_types import NumberedCells
from unswayed.data.parsing.database import DuckDBError, duckdb_connection
from unswayed.data.parsing.grid import PREVIEW_ROWS
from unswayed.data.rows import row_error
from unswayed.errors import UnswayedError
from unswayed.util.limits import MAX_LINE_BYTES
from unswayed.util.progress import print_status

_SEPARATOR_QUERY = """
    select Delimiter from sniff_csv(
        ?, all_varchar = true, null_padding = true, strict_mode = false,
        quote = '"', escape = '"', comment = '', max_line_size = 16000000
    )
"""
_QUOTING_SAMPLE_CHARACTERS = 4 << 20
# Cells as a program that quotes them would write them. The last may be cut off.
_QUOTED_TSV = re.compile(r'(?:(?:"(?:[^"]++|"")*+(?:"|\Z)|[^"\t\n]*+)(?:[\t\n]|\Z))*+')


class SplitFile(NamedTuple):
    """The non-empty rows of a file, each with the line number that an editor shows."""

    records: Iterator[NumberedCells]
    separator: str = ","
    is_quoted: bool = True
    """False if quotes are ordinary characters, so that no program can have escaped the cells."""


def split_into_cells(path: Path, lines: Iterator[str], text_column: str | None) -> SplitFile:
    """Find out how a file separates and quotes its cells, and split it as it is iterated."""
    consumed: list[str] = []
    non_empty: list[str] = []
    for line in lines:
        if line.strip(",;|\t\n "):
            non_empty.append(line)
        elif not text_column:
            line = "\n"  # A spreadsheet may save a million rows of bare separators.
        consumed.append(line)
        if len(non_empty) == PREVIEW_ROWS:
            break
    if not non_empty:
        return SplitFile(iter(()))
    if not text_column:
        separator = _detect_separator(path, non_empty)
        reader = csv.reader(chain(consumed, lines), delimiter=separator, skipinitialspace=True)
        return SplitFile(_numbered_records(path, reader), separator)

    # Free text is full of separators and quotes, so only the header can be trusted.
    separator = _separator_beside(path, text_column, non_empty) or _detect_separator(
        path, non_empty
    )
    is_quoted = True
    if separator == "\t":
        consumed += _take_characters(lines, _QUOTING_SAMPLE_CHARACTERS)
        is_quoted = bool(_QUOTED_TSV.fullmatch("".join(consumed)))
    if not is_quoted:
        print_status(f"{path}: its quotes do not enclose cells, so they are read as text.")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    reader = csv.reader(
        chain(consumed, lines),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        strict=True,  # Otherwise a stray quote would swallow the following rows.
    )
    return SplitFile(_numbered_records(path, reader), separator, is_quoted)


def _numbered_records(path: Path, reader: Any) -> Iterator[NumberedCells]:
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num, cells
    except csv.Error as error:
        raise row_error(path, reader.line_num, f"{error}. Look for an unclosed quote.") from error


def _take_characters(lines: Iterable[str], n_characters: int) -> Iterator[str]:
    for line in lines:
        yield line
        n_characters -= len(line)
        if n_characters <= 0:
            return


def _separator_beside(path: Path, column_name: str, lines: list[str]) -> str | None:
    """Return the separator of the first line that has a cell with this name, if there is one."""
    # If the name is alone on its line, any separator fits, and the first one is taken.
    separators = "\t,;|" if ".tsv" in path.suffixes else ",\t;|"
    for line in lines:
        for separator in separators:
            names = (fold_name(cell.strip().strip('"')) for cell in line.split(separator))
            if fold_name(column_name) in names:
                return separator
    return None


def _detect_separator(path: Path, lines: list[str]) -> str:
    """Return DuckDB's choice, unless the header lacks it and another separator fits every line.

    DuckDB prefers the separator that gives the most cells, so categories such as "a|b|c" mislead
    it.
    """
    sniffed = _sniff_separator(path, lines)
    if sniffed in lines[0]:
        return sniffed
    for separator in ",\t;|":
        with suppress(csv.Error):
            widths = set(map(len, csv.reader(lines, delimiter=separator)))
            if len(widths) == 1 and widths != {1}:
                return separator
    return sniffed


def _sniff_separator(path: Path, lines: list[str]) -> str:
    try:
        with tempfile.TemporaryDirectory() as folder, duckdb_connection() as connection:
            preview = Path(folder, "preview.csv")
            preview.write_text("".join(lines), "utf-8")
            return str(connection.execute(_SEPARATOR_QUERY, [str(preview)]).fetchone()[0])
    except DuckDBError as error:
        raise UnswayedError(
            f"{path}: this is neither JSON Lines nor a table with one separator and closed quotes."
        ) from error
