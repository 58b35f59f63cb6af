"""CSV and TSV.

DuckDB detects the separator from the first lines, whatever the file's suffix. Python's `csv` module
then reads the rows one at a time. Text that a spreadsheet would run as a formula is escaped when
it is written, since attackers choose ids and feature names, and is restored when it is read.
"""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from unswayed.data.context import ReadContext
from unswayed.data.formats.base import FORMATS, MatrixFormat, TableFile
from unswayed.data.parsing.database import DuckDBError, duckdb_connection
from unswayed.data.parsing.grid import PREVIEW_ROWS, NumberedCells, read_grid, table_to_grid
from unswayed.data.rows import Row, row_error
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.util.files import write_lines

_SEPARATOR_QUERY = """
    select Delimiter from sniff_csv(
        ?, all_varchar = true, null_padding = true, strict_mode = false,
        quote = '"', escape = '"', comment = '', max_line_size = 16000000
    )
"""
# A formula starts with =, +, - or @, or their full-width forms. It can also start after a
# semicolon, where a spreadsheet that takes those as separators begins a new cell.
_BEFORE_FORMULA = r"""(?=['"\s]*+[=+\-@\uff1d\uff0b\uff0d\uff20])"""
_UNESCAPED_FORMULA = re.compile(f"(^|;){_BEFORE_FORMULA}")
_ESCAPED_FORMULA = re.compile(f"(^|;)'{_BEFORE_FORMULA}")


class CsvFormat(MatrixFormat):
    """Text with a header, which is read with any usual separator and written with commas."""

    name = "csv"
    suffixes = (".csv",)
    priority = 40
    separator = ","

    def read(self, file: TableFile, context: ReadContext) -> Iterator[Row]:
        return read_grid(file.path, _split_into_cells(file.path, file.lines), context)

    def write_table(self, path: Path, table: Table) -> None:
        write_lines(path, (csv_line(cells, self.separator) for cells in table_to_grid(table)))


class TsvFormat(CsvFormat):
    """The same as CSV, but written with tabs."""

    name = "tsv"
    suffixes = (".tsv",)
    priority = 50
    separator = "\t"


FORMATS.register(CsvFormat())
FORMATS.register(TsvFormat())


def csv_line(cells: Iterable[object], separator: str = ",") -> bytes:
    """Encode one row as a line of CSV that is safe to open in a spreadsheet."""
    line = io.StringIO()
    escaped = (escape_formulas(cell) if isinstance(cell, str) else cell for cell in cells)
    csv.writer(line, delimiter=separator, lineterminator="\n").writerow(escaped)
    return line.getvalue().encode()


def escape_formulas(text: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would take for a formula."""
    return _UNESCAPED_FORMULA.sub(r"\1'", text)


def unescape_formulas(text: str) -> str:
    """Undo `escape_formulas`."""
    return _ESCAPED_FORMULA.sub(r"\1", text)


def _split_into_cells(path: Path, lines: Iterator[str]) -> Iterator[NumberedCells]:
    """Yield the cells of each non-empty row, with the line number that an editor shows."""
    consumed: list[str] = []
    non_empty: list[str] = []
    for line in lines:
        if line.strip(",;|\t\n "):
            non_empty.append(line)
            consumed.append(line)
        else:
            consumed.append("\n")  # A spreadsheet may save a million rows of bare separators.
        if len(non_empty) == PREVIEW_ROWS:
            break
    if not non_empty:
        return
    separator = _detect_separator(path, non_empty)
    reader = csv.reader(chain(consumed, lines), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            text = "".join(cells)
            if not text.strip():
                continue
            if "'" in text:
                cells = list(map(unescape_formulas, cells))
            yield reader.line_num, cells
    except csv.Error as error:
        raise row_error(path, reader.line_num, f"{error}. Look for an unclosed quote.") from error


def _detect_separator(path: Path, lines: list[str]) -> str:
    try:
        with tempfile.TemporaryDirectory() as folder, duckdb_connection() as connection:
            preview = Path(folder, "preview.csv")
            preview.write_text("".join(lines), "utf-8")
            return str(connection.execute(_SEPARATOR_QUERY, [str(preview)]).fetchone()[0])
    except DuckDBError as error:
        raise UnswayedError(
            f"{path}: this is neither JSON Lines nor a table with one separator and closed quotes."
        ) from error
