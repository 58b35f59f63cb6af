"""Rows from a header and cells of text, as CSV, a sheet and Parquet's 0/1 columns have them."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from pathlib import Path

from unswayed.data.formats.cells import Bits, bit_of
from unswayed.data.formats.columns import Columns, announce_columns, find_columns, names_a_label
from unswayed.data.labels import MISSING_WORDS
from unswayed.data.reading import Reading
from unswayed.data.rows import ReadOptions, Row, at_row, default_id
from unswayed.data.table import Table, rows_of
from unswayed.errors import UnswayedError, warn
from unswayed.util.limits import MAX_FEATURES_PER_ROW, TOO_MANY_FEATURES
from unswayed.util.text import format_count, format_list, printable

SAMPLE_ROWS = 50
# In a list of names these are empty cells. Spelt like a word, one is so only at the end of a row.
_MISSING_NAMES = {"NaN", *map(str.upper, MISSING_WORDS)}
_PADDING = {"none", "-", *MISSING_WORDS}
NumberedCells = tuple[int, Sequence[str]]


def read_grid(
    path: Path, records: Iterator[NumberedCells], reading: Reading, header: Sequence[str] = ()
) -> Iterator[Row]:
    """`records` are the rows that are not empty. Without a `header`, it is among them."""
    sample, header_number = list(islice(records, SAMPLE_ROWS)), 0
    try:
        if not header:
            start = _header_position([cells for _, cells in sample], reading.options)
            (header_number, header), sample = sample[start], sample[start + 1 :]
        if len(header) > MAX_FEATURES_PER_ROW:
            raise UnswayedError(TOO_MANY_FEATURES)
        header = [cell.strip() for cell in header]
        bits = [cell for cell in header if bit_of(cell) is not None]
        if len(bits) > len(set(bits)) or bits == header:
            raise UnswayedError("there is no header. Add a first row that names the columns.")
        columns = find_columns(
            header, [cells for _, cells in sample], reading.options, reading.model_features
        )
    except UnswayedError as error:
        raise UnswayedError(f"{path}: {error}") from error

    announce_columns(path, header, columns, reading)
    reader = _RowReader(header, columns, reading)
    if not columns.cells_are_names:
        reading.declare(path, reader.names)
    count = 0
    for number, cells in chain(sample, records):
        count += 1
        try:
            yield reader.read(cells, default_id(path, number))
        except UnswayedError as error:
            raise at_row(path, number, error) from error
    # Where an empty cell means absent, a row without any feature looks like an empty line.
    is_blank_absent = "" in reading.options.absent and columns.label is None and columns.id is None
    if is_blank_absent and count and (skipped := number - header_number - count) > 0:
        warn(
            f"{path}: skipped {format_count(skipped, 'empty row')}. If those are rows without any "
            "feature, give the table a column of ids."
        )


def grid_of(table: Table) -> Iterator[list[str | int]]:
    """The header, and each row with a 0 or 1 for each feature."""
    details = [row for row in table.details or () if row]
    leading = ["id", "label"]
    leading += [key for key in ("sha256", "time") if any(getattr(r, key) for r in details)]
    if odd := [name for name in table.names if not _can_head_a_column(name, leading)]:
        raise UnswayedError(
            f"the feature {format_list(odd)} would not be read back as a column of features. "
            "Write JSON Lines or Parquet."
        )
    yield [*leading, *table.names]
    for number, row in enumerate(rows_of(table)):
        values = (getattr(row, key) for key in leading)
        cells = [v if type(v) is int else printable("" if v is None else str(v)) for v in values]
        yield cells + table.X[number].toarray()[0].astype(int).tolist()


def _can_head_a_column(name: str, leading: list[str]) -> bool:
    try:
        columns = find_columns([*leading, name], [["1"] * (len(leading) + 1)], ReadOptions())
    except UnswayedError:
        return False
    return len(leading) in columns.features and name == name.strip() and name.isprintable()


def _header_position(sample: list[Sequence[str]], options: ReadOptions) -> int:
    """Rows above the header are titles: they fill too few cells to name the columns."""
    if not sample:
        raise UnswayedError("the table is empty.")
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    usual = sorted(filled)[len(filled) // 2]
    enough = min(usual, max(2, usual - 1))  # an index column may go unnamed
    return next(
        position
        for position, count in enumerate(filled)
        if count >= enough or (count > 1 and names_a_label(sample[position], options))
    )


def _cell(cells: Sequence[str], column: int | None) -> str | None:
    return None if column is None or column >= len(cells) else cells[column].strip() or None


class _RowReader:
    def __init__(self, header: list[str], columns: Columns, reading: Reading) -> None:
        self.names = [header[column] for column in columns.features]
        self._width = len(header)
        self._columns = columns
        self._label_of = reading.label_of
        self._absent = {"", *_MISSING_NAMES, *reading.options.absent}
        self._bits = Bits(reading)
        wanted = set(columns.features)
        self._is_feature = [column in wanted for column in range(len(header))]
        self._least_width = 1 + max(
            columns.label or 0, columns.id or 0, 0 if columns.cells_are_names else max(wanted)
        )

    def read(self, cells: Sequence[str], default_id: str) -> Row:
        columns = self._columns
        extra = [cell for cell in cells[self._width :] if cell.strip()]
        if len(cells) < self._least_width or (extra and not columns.cells_are_names):
            raise UnswayedError(
                f"it has {len(cells)} cells and the header has {self._width}. "
                "Look for a missing or a stray separator."
            )
        values = list(compress(cells, self._is_feature))
        if columns.cells_are_names:
            names = list(map(str.strip, values + extra))
            while names and names[-1].casefold() in _PADDING:
                names.pop()
            features = [name for name in dict.fromkeys(names) if name not in self._absent]
        else:
            features = self._bits.present(self.names, values)
        return Row(
            id=_cell(cells, columns.id) or default_id,
            label=None if columns.label is None else self._label_of(cells[columns.label]),
            sha256=_cell(cells, columns.sha256),
            features=features,
            time=_cell(cells, columns.time),
        )
