"""Excel's .xlsx. One sheet is read, as the values that Excel last showed."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from unswayed.data.formats.grid import SAMPLE_ROWS, NumberedCells, grid_of, read_grid
from unswayed.data.reading import Reading
from unswayed.data.rows import Row
from unswayed.data.table import Table
from unswayed.errors import UnswayedError, warn
from unswayed.util.files import atomic_write, parsing, zip_members
from unswayed.util.text import format_list, quoted

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 1 << 20, 1 << 14, (1 << 15) - 1


def read_workbook(path: Path, reading: Reading) -> Iterator[Row]:
    return read_grid(path, _fullest_sheet(path), reading)


def write_workbook(path: Path, table: Table) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # or "=1+1" would be a formula
        return cell

    grid = grid_of(table)
    header = next(grid)
    longest = max(map(len, chain(table.names, table.ids)))
    if len(table) >= _MOST_ROWS or len(header) > _MOST_COLUMNS or longest > _LONGEST_CELL:
        raise UnswayedError(
            f"a sheet holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} cells of {_LONGEST_CELL:,} "
            f"characters, too few for this {table}. Write JSON Lines or Parquet."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("rows")
    for cells in chain([header], grid):
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in cells])
    with atomic_write(path) as stream:
        book.save(stream)


def _fullest_sheet(path: Path) -> Iterator[NumberedCells]:
    from openpyxl import load_workbook

    with parsing(path, "an .xlsx workbook"), path.open("rb") as stream:
        zip_members(path)
        with warnings.catch_warnings(action="ignore"):  # of styles, which are not read
            book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            cells = {sheet: count for sheet in visible if (count := _first_cells(sheet))}
            if cells:
                chosen = max(cells, key=cells.__getitem__)  # not a cover, or a sheet of notes
                if others := [sheet.title for sheet in cells if sheet is not chosen]:
                    warn(
                        f"{path}: read the sheet {quoted(chosen.title)}, not {format_list(others)}."
                    )
                yield from _records(chosen)


def _first_cells(sheet: Any) -> int:
    return sum(sum(map(bool, cells)) for _, cells in islice(_records(sheet), SAMPLE_ROWS))


def _records(sheet: Any) -> Iterator[NumberedCells]:
    sheet.reset_dimensions()  # some programs state them wrongly
    width = 0
    for number, values in enumerate(islice(sheet.values, _MOST_ROWS), 1):
        cells = ["" if value is None else str(value) for value in values]
        if any(map(str.strip, cells)):
            width = max(width, len(cells))
            yield number, cells + [""] * (width - len(cells))
