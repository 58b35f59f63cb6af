"""Rows from CSV and TSV tables. DuckDB finds the separator; rows then stream past one by one."""

import csv
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice
from pathlib import Path

from unswayed.data.columns import Columns, bit_of, find_columns, names_a_label
from unswayed.data.rows import LabelReader, ReadOptions, Row
from unswayed.errors import UnswayedError, quoted

_SAMPLE_ROWS = 50
_SNIFF = """
    select Delimiter from sniff_csv(
        ?, all_varchar = true, null_padding = true, strict_mode = false,
        quote = '"', escape = '"', comment = '', max_line_size = 16000000
    )
"""
NumberedCells = tuple[int, list[str]]


def read_delimited(
    path: Path,
    lines: Iterable[str],
    options: ReadOptions,
    label_of: LabelReader,
    declared: list[str],
) -> Iterator[Row]:
    """The feature columns' names are added to `declared`, even those that no row sets."""
    records = _records(path, iter(lines))
    sample = list(islice(records, _SAMPLE_ROWS))
    start = _header_position([cells for _, cells in sample], options)
    header = [cell.strip() for cell in sample[start][1]]
    body = sample[start + 1 :]
    try:
        bits = [cell for cell in header if bit_of(cell) is not None]
        if len(bits) > len(set(bits)) or bits == header:
            raise UnswayedError("there is no header. Add a first row that names the columns.")
        columns = find_columns(header, [cells for _, cells in body], options)
    except UnswayedError as error:
        raise UnswayedError(f"{path}: {error}") from error

    reader = _RowReader(header, columns, options, label_of)
    if not columns.cells_are_names:
        declared += reader.names
    for number, cells in chain(body, records):
        try:
            yield reader.read(cells, f"{path.name}:{number}")
        except UnswayedError as error:
            raise UnswayedError(f"{path}, row {number}: {error}") from error


def _records(path: Path, lines: Iterator[str]) -> Iterator[NumberedCells]:
    """The rows that are not empty, numbered as an editor numbers them."""
    import duckdb

    head: list[str] = []
    filled: list[str] = []
    for line in lines:
        head.append(line)
        if line.strip(",;|\t\n "):
            filled.append(line)
            if len(filled) == _SAMPLE_ROWS:
                break
    if not filled:
        raise UnswayedError(f"{path}: the table is empty.")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("".join(filled), "utf-8")
        try:
            [(separator,)] = database.execute(_SNIFF, [str(sample)]).fetchall()
        except duckdb.Error as error:
            raise UnswayedError(
                f"{path}: this is neither JSON Lines nor a table with one separator and "
                "closed quotes."
            ) from error
    reader = csv.reader(chain(head, lines), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UnswayedError(
            f"{path}, row {reader.line_num}: {error}. Look for an unclosed quote."
        ) from error


def _header_position(sample: list[list[str]], options: ReadOptions) -> int:
    """Rows above the header are titles: they fill too few cells to name the columns."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    usual = sorted(filled)[len(filled) // 2]
    enough = min(usual, max(2, usual - 1))  # an index column may go unnamed
    return next(
        position
        for position, count in enumerate(filled)
        if count >= enough or (count > 1 and names_a_label(sample[position], options))
    )


def _cell(cells: list[str], column: int | None) -> str | None:
    return None if column is None or column >= len(cells) else cells[column].strip() or None


class _RowReader:
    def __init__(
        self, header: list[str], columns: Columns, options: ReadOptions, label_of: LabelReader
    ) -> None:
        self.names = [header[column] for column in columns.features]
        self._width = len(header)
        self._columns = columns
        self._label_of = label_of
        self._absent = {"", *options.absent}
        self._bits = dict.fromkeys(options.absent, False)
        wanted = set(columns.features)
        self._is_feature = [column in wanted for column in range(len(header))]
        self._least_width = 1 + max(
            columns.label or 0, columns.id or 0, 0 if columns.cells_are_names else max(wanted)
        )

    def read(self, cells: list[str], default_id: str) -> Row:
        columns = self._columns
        extra = [cell for cell in cells[self._width :] if cell.strip()]
        if len(cells) < self._least_width or (extra and not columns.cells_are_names):
            raise UnswayedError(
                f"it has {len(cells)} cells and the header has {self._width}. "
                "Look for a missing or a stray separator."
            )
        values = list(compress(cells, self._is_feature))
        if columns.cells_are_names:
            names = dict.fromkeys(map(str.strip, values + extra))
            features = [name for name in names if name not in self._absent]
        else:
            features = self._present(values)
        return Row(
            id=_cell(cells, columns.id) or default_id,
            label=None if columns.label is None else self._label_of(cells[columns.label]),
            sha256=_cell(cells, columns.sha256),
            features=features,
            time=_cell(cells, columns.time),
        )

    def _present(self, values: list[str]) -> list[str]:
        for value in sorted(set(values) - self._bits.keys(), key=values.index):
            text = value.strip()
            bit = self._bits.get(text, bit_of(text))
            if bit is None:
                raise UnswayedError(
                    f"the column {quoted(self.names[values.index(value)])} holds {quoted(text)}, "
                    f"which is neither 0 nor 1. Give --absent {quoted(text)} to read such cells "
                    "as 0, or, if the column is no feature, --label-column, --id-column or "
                    "--ignore-column."
                )
            self._bits[value] = bit
        return list(compress(self.names, map(self._bits.__getitem__, values)))
