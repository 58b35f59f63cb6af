"""Reading the text of a cell as "the feature is present" or "the feature is absent".

Only the usual spellings of 0 and 1 are accepted, unless the user gives --absent or --binarize.
Guessing what another value means could silently change what a model is trained or audited on.
"""

import re
from collections.abc import Collection, Sequence
from itertools import compress

from unswayed.data.context import ReadContext
from unswayed.data.labels import MISSING_WORDS
from unswayed.errors import UnswayedError
from unswayed.util.text import quote

# The groups capture only the spellings of 1.
_BIT = re.compile(r"(?:0|(1))(?:[.,]0*)?(?:e[+-]?0+)?|false|no|f|n|(true|yes|t|y)", re.I)
# A number without a sign. The group captures its digits without the exponent.
_COUNT = re.compile(r"([0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:e[+-]?[0-9]+)?", re.I)
_MAX_CACHED_CELLS = 1 << 16


def parse_bit(cell: str) -> bool | None:
    """Parse 0 or 1 as spreadsheets, databases and NumPy write them. Return None for other text."""
    match = _BIT.fullmatch(cell)
    return any(match.groups()) if match else None


def are_mostly_bits(cells: Collection[object]) -> bool:
    """Return whether a list of supposed names is really a row of 0 and 1, written as text."""
    n_bits = sum(isinstance(cell, str) and parse_bit(cell.strip()) is not None for cell in cells)
    return n_bits > max(1, len(cells) / 2)


class CellReader:
    """Reads the feature cells of rows, and records in the context which ones it had to convert.

    A table has many cells but few distinct ones, so each distinct text is parsed only once.
    """

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._options = context.options
        self._is_present: dict[str, bool] = {}
        self._binarized_cells: set[str] = set()
        self._zeroed_cells: set[str] = set()

    def present_features(self, names: Sequence[str], cells: Sequence[str]) -> list[str]:
        """Return the names whose cell says that the feature is present.

        Raises
        ------
        UnswayedError
            If a cell is neither 0 nor 1, and no option says how to read it.
        """
        if len(self._is_present) > _MAX_CACHED_CELLS:
            self._is_present = {}
            self._binarized_cells = set()
        distinct = set(cells)
        if distinct.difference(self._is_present):
            for name, cell in zip(names, cells, strict=True):
                if cell not in self._is_present:
                    self._is_present[cell] = self._parse(name, cell)
        if not distinct.isdisjoint(self._binarized_cells):
            is_binarized = map(self._binarized_cells.__contains__, cells)
            self._context.binarized.update(compress(names, is_binarized))
        if not distinct.isdisjoint(self._zeroed_cells):
            is_zeroed = map(self._zeroed_cells.__contains__, cells)
            self._context.zeroed.update(compress(names, is_zeroed))
        return list(compress(names, map(self._is_present.__getitem__, cells)))

    def _parse(self, column_name: str, cell: str) -> bool:
        """Return whether a cell means present, and remember it if an option decided that."""
        text = cell.strip()
        bit = parse_bit(text)
        if text in self._options.absent and bit is not False:
            self._zeroed_cells.add(cell)
            self._context.zeroed_cells.add(text)
            return False
        if bit is not None:
            return bit
        count = _COUNT.fullmatch(text)
        if count and self._options.binarize:
            self._binarized_cells.add(cell)
            return bool(count[1].strip("0.,"))  # It is above 0 if any digit is.
        raise UnswayedError(
            f"the column {quote(column_name)} holds {quote(text)}, which is neither 0 nor 1. "
            f"{_remedy(text, self._options.absent)} If the column is the label, give "
            "--label-column. If it is not a feature, give --id-column or --ignore-column."
        )


def _remedy(text: str, absent: Collection[str]) -> str:
    """Return advice for a cell that is neither 0 nor 1.

    --absent is suggested only for text that often stands for a missing value. Other text, such as
    "on", may mean present, and reading it as 0 would empty the rows.
    """
    if _COUNT.fullmatch(text):
        return (
            "It looks like a count. Give --binarize to read any number above 0 as present, unless "
            "you are auditing a model that was fitted on the counts themselves."
        )
    if text.casefold() in MISSING_WORDS or text in ("-", "-1", "-1.0", "None"):
        return f"If such a cell means that the feature is absent, give --absent {quote(text)}."
    remedy = "Save the column with 1 where the feature is present, and 0 where it is absent."
    if "0" in absent:
        return remedy
    return f"{remedy} If the cells list names and are padded with 0, give --absent 0."
