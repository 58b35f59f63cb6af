"""Reading the feature cells of a grid's rows, each by the type of its column."""

from collections.abc import Sequence
from itertools import compress, zip_longest
from pathlib import Path

from unswayed.data.context import ReadContext
from unswayed.data.parsing.cells import CellReader, TextAmongNumbersError, is_missing
from unswayed.data.parsing.column_types import ColumnSample, GridDialect, NumberedCells
from unswayed.errors import UnswayedError, warn
from unswayed.threats.domains import Value
from unswayed.util.progress import print_status
from unswayed.util.text import format_list, quote

_PLAIN_BITS = frozenset(["0", "1"])
_MAX_WARNINGS = 5


class FeatureCells:
    """The feature columns of one file, divided into numeric and categorical ones.

    A column's type comes from the options, the models or an earlier file if they give one. If not,
    it comes from the rows in `sample`, or from the first later cell that is not missing.
    """

    def __init__(
        self,
        path: Path,
        names: dict[int, str],
        sample: list[NumberedCells],
        context: ReadContext,
        dialect: GridDialect,
    ) -> None:
        """`names` gives the name of each feature column, by its position."""
        self._path = path
        self._names = names
        self._context = context
        self._dialect = dialect
        self._cell_reader = CellReader(context, dialect.decimal_comma)
        self._declared_categorical = context.categorical
        self._categorical: dict[int, str] = {}
        self._undecided: set[int] = set()
        self._doubts: dict[str, str] = {}
        """A warning about each column whose type is in doubt, until it is given."""

        row_numbers = [row_number for row_number, _ in sample]
        columns = list(zip_longest(*(cells for _, cells in sample), fillvalue=""))
        for column in names:
            self._decide(column, columns[column] if column < len(columns) else (), row_numbers)
        self._select_numeric_columns()
        if self._categorical:
            print_status(f"{path}: read as categories: {format_list(self._categorical.values())}.")
        self._give_warnings()

    def read(self, row_number: int, cells: Sequence[str]) -> tuple[list[str], dict[str, Value]]:
        """Return the names of a row's features that are 1, and its other values besides 0."""
        if self._undecided:
            self._decide_late_columns(row_number, cells)
        numeric_cells = list(compress(cells, self._is_numeric))
        try:
            features, values = self._cell_reader.read_numbers(self._numeric_names, numeric_cells)
        except TextAmongNumbersError as error:
            if self._context.needs_a_number(error.column_name):
                raise
            if self._context.is_read_by_no_model(error.column_name):
                self._names = {j: n for j, n in self._names.items() if n != error.column_name}
                self._select_numeric_columns()
                return self.read(row_number, cells)
            raise UnswayedError(
                f"{error} If the column holds categories, give --categorical "
                f"{quote(error.column_name)}. If it is the label, give --label-column. If it is "
                "not a feature, give --id-column or --ignore-column."
            ) from error
        for column, name in self._categorical.items():
            is_string = column in self._dialect.string_columns
            value = self._cell_reader.read_category(name, cells[column], is_string)
            if value != 0:
                values[name] = value
        return features, values

    def _decide(self, column: int, cells: Sequence[str], row_numbers: Sequence[int]) -> None:
        """Give a column its type, or leave it undecided if all these cells are missing."""
        name = self._names[column]
        is_categorical = self._context.options.is_categorical
        if name in self._declared_categorical or is_categorical.get(name):
            self._categorical[column] = name
            return
        if cells and _PLAIN_BITS.issuperset(cells):
            is_categorical[name] = False
            return
        sample = ColumnSample(
            name,
            cells,
            row_numbers,
            self._context.options,
            decimal_comma=self._dialect.decimal_comma,
            is_string=column in self._dialect.string_columns,
        )
        if name in is_categorical or self._context.needs_a_number(name):
            doubt = sample.doubt_about_numbers()
        elif sample.is_undecided:
            self._undecided.add(column)
            return
        elif sample.holds_categories():
            is_categorical[name] = True
            self._categorical[column] = name
            doubt = sample.doubt_about_categories()
        else:
            is_categorical[name] = False
            doubt = sample.doubt_about_numbers()
        if doubt:
            self._doubts[name] = doubt

    def _decide_late_columns(self, row_number: int, cells: Sequence[str]) -> None:
        filled = [column for column in self._undecided if not is_missing(cells[column].strip())]
        for column in sorted(filled):
            self._undecided.remove(column)
            self._decide(column, [cells[column]], [row_number])
            if column in self._categorical:
                self._select_numeric_columns()
                # One cell is weak evidence: it may be a typo before a thousand numbers.
                self._doubts[self._names[column]] = (
                    f"row {row_number}: the column {quote(self._names[column])} holds "
                    f"{quote(cells[column])} as its first value. So it is read as categories, "
                    "which `add` and `remove` never change. If it holds numbers, correct that cell."
                )
        self._give_warnings()

    def _select_numeric_columns(self) -> None:
        numeric = self._names.keys() - self._categorical.keys()
        self._is_numeric = [column in numeric for column in range(max(numeric, default=-1) + 1)]
        self._numeric_names = [self._names[column] for column in sorted(numeric)]

    def _give_warnings(self) -> None:
        names = list(self._doubts)
        for name in names[:_MAX_WARNINGS]:
            warn(f"{self._path}, {self._doubts[name]}")
        if others := names[_MAX_WARNINGS:]:
            warn(f"{self._path}: there are such doubts about {format_list(others)} too.")
        self._doubts.clear()
