"""Converting between rows and a grid, which is a header with cells of text below it.

CSV, TSV, Excel sheets and Parquet files with a column for each feature are all grids. Their
readers only split the file into cells, and leave the rest to `read_grid`.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from pathlib import Path

from unswayed.data.context import ReadContext
from unswayed.data.labels import MISSING_WORDS
from unswayed.data.options import ReadOptions
from unswayed.data.parsing.cells import CellReader, parse_bit
from unswayed.data.parsing.columns import (
    ColumnRoles,
    find_column_roles,
    has_label_name,
    report_column_roles,
)
from unswayed.data.rows import Row, default_id, row_error
from unswayed.data.table import Table, table_rows
from unswayed.errors import UnswayedError, warn
from unswayed.util.limits import MAX_FEATURES_PER_ROW, TOO_MANY_FEATURES
from unswayed.util.text import escape_unprintable, format_count, format_list

PREVIEW_ROWS = 50
"""How many rows are looked at to find a file's separator, its header and its columns' roles."""

NumberedCells = tuple[int, Sequence[str]]
"""A row's number in its file, counted from 1, and its cells."""

# Where cells are feature names, these spellings mean an empty cell anywhere in a row.
_MISSING_MARKERS = {"NaN", *map(str.upper, MISSING_WORDS)}
# These may be real names, such as the word "null", so they are dropped only at the end of a row.
_PADDING_WORDS = {"none", "-", *MISSING_WORDS}


def read_grid(
    path: Path, records: Iterator[NumberedCells], context: ReadContext, header: Sequence[str] = ()
) -> Iterator[Row]:
    """Convert the non-empty rows of a grid to `Row` objects.

    Unless `header` is given, it is looked for among the first `records`.
    """
    preview = list(islice(records, PREVIEW_ROWS))
    header_number = 0
    try:
        if not header:
            position = _header_position([cells for _, cells in preview], context.options)
            header_number, header = preview[position]
            preview = preview[position + 1 :]
        header = _checked_header(header)
        first_rows = [cells for _, cells in preview]
        roles = find_column_roles(header, first_rows, context.options, context.model_features)
    except UnswayedError as error:
        raise UnswayedError(f"{path}: {error}") from error

    report_column_roles(path, header, roles, context)
    reader = _RowReader(header, roles, context)
    if not roles.cells_are_names:
        text_names = filter(None, [context.options.text_column])
        context.declare_columns(path, [*reader.feature_names, *text_names])
    n_rows = 0
    row_number = header_number
    for row_number, cells in chain(preview, records):
        n_rows += 1
        try:
            yield reader.read(cells, default_id(path, row_number))
        except UnswayedError as error:
            raise row_error(path, row_number, error) from error

    # If an empty cell means absent, a sample without any feature looks like an empty line.
    samples_can_be_blank = "" in context.options.absent and roles.label is None and roles.id is None
    n_skipped = row_number - header_number - n_rows
    if samples_can_be_blank and n_skipped > 0:
        warn(
            f"{path}: skipped {format_count(n_skipped, 'empty row')}. If those are samples "
            "without any feature, give the table a column of ids."
        )


def table_to_grid(table: Table) -> Iterator[list[str | int]]:
    """Yield a table's header, and then each sample with a 0 or a 1 for each feature.

    Raises
    ------
    UnswayedError
        If a feature has a name, such as `label`, whose column would not be read back as a feature.
    """
    details = [row for row in table.details or () if row]
    fields = ["id", "label"]
    if any(row.sha256 for row in details):
        fields.append("sha256")
    if any(row.time for row in details):
        fields.append("time")
    if unsafe := [name for name in table.names if not _reads_back_as_feature(name, fields)]:
        raise UnswayedError(
            f"the feature {format_list(unsafe)} would not be read back as a feature column. "
            "Write JSON Lines or Parquet."
        )
    yield [*fields, *table.names]
    for index, row in enumerate(table_rows(table)):
        cells = [_as_cell(getattr(row, field)) for field in fields]
        yield cells + table.X[index].toarray()[0].astype(int).tolist()


def _as_cell(value: object) -> str | int:
    if type(value) is int:
        return value
    return "" if value is None else escape_unprintable(str(value))


def _reads_back_as_feature(name: str, fields: list[str]) -> bool:
    """Return whether a 0/1 column with this name, after `fields`, would be read as that feature."""
    header = [*fields, name]
    try:
        roles = find_column_roles(header, [["1"] * len(header)], ReadOptions())
    except UnswayedError:
        return False
    return len(fields) in roles.features and name == name.strip() and name.isprintable()


def _header_position(first_rows: list[Sequence[str]], options: ReadOptions) -> int:
    """Find the header. The rows above it are titles, which fill too few cells to name columns."""
    if not first_rows:
        raise UnswayedError("the table is empty.")
    filled_counts = [sum(bool(cell.strip()) for cell in cells) for cells in first_rows]
    median = sorted(filled_counts)[len(filled_counts) // 2]
    min_filled = min(median, max(2, median - 1))  # An index column may have no name.
    return next(
        position
        for position, n_filled in enumerate(filled_counts)
        if n_filled >= min_filled
        or (n_filled > 1 and has_label_name(first_rows[position], options))
    )


def _checked_header(cells: Sequence[str]) -> list[str]:
    """Return the column names, or raise UnswayedError if the row is too wide or holds data."""
    if len(cells) > MAX_FEATURES_PER_ROW:
        raise UnswayedError(TOO_MANY_FEATURES)
    header = [cell.strip() for cell in cells]
    bits = [cell for cell in header if parse_bit(cell) is not None]
    # Numbered columns can be named "0" and "1", but only once each and beside other names.
    if len(bits) > len(set(bits)) or bits == header:
        raise UnswayedError("there is no header. Add a first row that names the columns.")
    return header


def _optional_cell(cells: Sequence[str], column: int | None) -> str | None:
    """Return a cell's text, or None if it is empty or there is no such cell."""
    if column is None or column >= len(cells):
        return None
    return cells[column].strip() or None


class _RowReader:
    """Converts the cells of one row to a `Row`, once the roles of the columns are known."""

    def __init__(self, header: list[str], roles: ColumnRoles, context: ReadContext) -> None:
        self.feature_names = [header[column] for column in roles.features]
        self._n_columns = len(header)
        self._roles = roles
        self._text_name = str(context.options.text_column)
        self._read_label = context.read_label
        self._empty_cells = {"", *_MISSING_MARKERS, *context.options.absent}
        self._cell_reader = CellReader(context)
        feature_columns = set(roles.features)
        self._is_feature = [column in feature_columns for column in range(len(header))]
        # A list of names may end early, but a row of 0 and 1 needs a cell for every feature.
        last_feature = 0 if roles.cells_are_names else max(feature_columns, default=0)
        self._min_cells = 1 + max(roles.label or 0, roles.id or 0, roles.text or 0, last_feature)

    def read(self, cells: Sequence[str], fallback_id: str) -> Row:
        roles = self._roles
        extra_cells = [cell for cell in cells[self._n_columns :] if cell.strip()]
        if len(cells) < self._min_cells or (extra_cells and not roles.cells_are_names):
            raise UnswayedError(
                f"it has {len(cells)} cells and the header has {self._n_columns}. "
                "Look for a missing or a stray separator."
            )
        feature_cells = list(compress(cells, self._is_feature))
        if roles.cells_are_names:
            features = self._listed_names(feature_cells + extra_cells)
        else:
            features = self._cell_reader.present_features(self.feature_names, feature_cells)
        return Row(
            id=_optional_cell(cells, roles.id) or fallback_id,
            label=None if roles.label is None else self._read_label(cells[roles.label]),
            sha256=_optional_cell(cells, roles.sha256),
            features=features,
            time=_optional_cell(cells, roles.time),
            values=None if roles.text is None else {self._text_name: cells[roles.text]},
        )

    def _listed_names(self, cells: list[str]) -> list[str]:
        """Return the distinct feature names in a row's cells, without padding and empty cells."""
        names = list(map(str.strip, cells))
        while names and names[-1].casefold() in _PADDING_WORDS:
            names.pop()
        return [name for name in dict.fromkeys(names) if name not in self._empty_cells]
