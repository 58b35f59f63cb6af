"""CSV and TSV. DuckDB finds the separator; rows then stream past one by one."""

import csv
import io
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from unswayed.data.formats.cells import guarded, unguarded
from unswayed.data.formats.database import DatabaseError, database
from unswayed.data.formats.grid import SAMPLE_ROWS, NumberedCells, grid_of, read_grid
from unswayed.data.reading import Reading
from unswayed.data.rows import Row, at_row
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.util.files import write_lines

_SNIFF = """
    select Delimiter from sniff_csv(
        ?, all_varchar = true, null_padding = true, strict_mode = false,
        quote = '"', escape = '"', comment = '', max_line_size = 16000000
    )
"""


def read_delimited(path: Path, lines: Iterable[str], reading: Reading) -> Iterator[Row]:
    return read_grid(path, _records(path, iter(lines)), reading)


def write_delimited(path: Path, table: Table, separator: str) -> None:
    write_lines(path, (csv_line(cells, separator) for cells in grid_of(table)))


def csv_line(cells: Iterable[object], separator: str = ",") -> bytes:
    line = io.StringIO()
    safe = (guarded(cell) if isinstance(cell, str) else cell for cell in cells)
    csv.writer(line, delimiter=separator, lineterminator="\n").writerow(safe)
    return line.getvalue().encode()


def _records(path: Path, lines: Iterator[str]) -> Iterator[NumberedCells]:
    """The rows that are not empty, numbered as an editor numbers them."""
    head: list[str] = []
    filled: list[str] = []
    for line in lines:
        if line.strip(",;|\t\n "):
            filled.append(line)
        else:
            line = "\n"  # a sheet may have saved a million of them
        head.append(line)
        if len(filled) == SAMPLE_ROWS:
            break
    if not filled:
        return
    separator = _separator(path, filled)
    reader = csv.reader(chain(head, lines), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if (text := "".join(cells)).strip():
                yield reader.line_num, list(map(unguarded, cells)) if "'" in text else cells
    except csv.Error as error:
        raise at_row(path, reader.line_num, f"{error}. Look for an unclosed quote.") from error


def _separator(path: Path, lines: list[str]) -> str:
    try:
        with tempfile.TemporaryDirectory() as folder, database() as connection:
            sample = Path(folder, "sample.csv")
            sample.write_text("".join(lines), "utf-8")
            return str(connection.execute(_SNIFF, [str(sample)]).fetchone()[0])
    except DatabaseError as error:
        raise UnswayedError(
            f"{path}: this is neither JSON Lines nor a table with one separator and closed quotes."
        ) from error
