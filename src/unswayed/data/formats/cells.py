"""What a cell says of its feature, and how text stays text in a spreadsheet."""

import re
from collections.abc import Collection, Sequence
from itertools import compress

from unswayed.data.labels import MISSING_WORDS
from unswayed.data.reading import Reading
from unswayed.errors import UnswayedError
from unswayed.util.text import quoted

_BIT = re.compile(r"(?:0|(1))(?:[.,]0*)?(?:e[+-]?0+)?|false|no|f|n|(true|yes|t|y)", re.I)
_AMOUNT = re.compile(r"([0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:e[+-]?[0-9]+)?", re.I)
_REMEMBERED_CELLS = 1 << 16
# Where semicolons separate, a spreadsheet starts a new cell after each.
_FORMULA = r"""(?=['"\s]*+[=+\-@\uff1d\uff0b\uff0d\uff20])"""
_OPEN, _GUARDED = re.compile(f"(^|;){_FORMULA}"), re.compile(f"(^|;)'{_FORMULA}")


def bit_of(cell: str) -> bool | None:
    """0 or 1 as spreadsheets, databases and NumPy write them, and None for anything else."""
    found = _BIT.fullmatch(cell)
    return any(found.groups()) if found else None


def are_bits(cells: Collection[object]) -> bool:
    """Whether a list of supposed names is really a row of 0 and 1 that was written as text."""
    bits = sum(isinstance(cell, str) and bit_of(cell.strip()) is not None for cell in cells)
    return bits > max(1, len(cells) / 2)


def guarded(text: str) -> str:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    return _OPEN.sub(r"\1'", text)


def unguarded(text: str) -> str:
    return _GUARDED.sub(r"\1", text)


class Bits:
    """Reads cells as present or absent, and records in `reading` which ones it had to convert."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._options = reading, reading.options
        self._known: dict[str, bool] = {}
        self._binarized: set[str] = set()
        self._zeroed: set[str] = set()

    def present(self, names: Sequence[str], cells: Sequence[str]) -> list[str]:
        """The names whose cell says that they are set."""
        if len(self._known) > _REMEMBERED_CELLS:
            self._known, self._binarized = {}, set()
        if (distinct := set(cells)).difference(self._known):
            for name, cell in zip(names, cells, strict=True):
                if cell not in self._known:
                    self._known[cell] = self._read(name, cell)
        if not distinct.isdisjoint(self._binarized):
            self._reading.binarized.update(
                compress(names, map(self._binarized.__contains__, cells))
            )
        if not distinct.isdisjoint(self._zeroed):
            self._reading.zeroed.update(compress(names, map(self._zeroed.__contains__, cells)))
        return list(compress(names, map(self._known.__getitem__, cells)))

    def _read(self, name: str, cell: str) -> bool:
        bit = bit_of(text := cell.strip())
        if text in self._options.absent and bit is not False:
            self._zeroed.add(cell)
            self._reading.zeroed_cells.add(text)
            return False
        if bit is not None:
            return bit
        amount = _AMOUNT.fullmatch(text)
        if amount and self._options.binarize:
            self._binarized.add(cell)
            return bool(amount[1].strip("0.,"))
        raise UnswayedError(
            f"the column {quoted(name)} holds {quoted(text)}, which is neither 0 nor 1. "
            f"{_remedy(text, self._options.absent)} If the column is the label, give "
            "--label-column. If it is no feature, give --id-column or --ignore-column."
        )


def _remedy(text: str, absent: Collection[str]) -> str:
    """Only a cell that can stand for nothing is worth reading as 0: others may mean present."""
    if _AMOUNT.fullmatch(text):
        return (
            "It looks like a count. Give --binarize to read any number above 0 as present, but not "
            "to audit a model that was fitted on the numbers themselves."
        )
    if text.casefold() in MISSING_WORDS or text in ("-", "-1", "-1.0", "None"):
        return f"If such a cell means that the feature is absent, give --absent {quoted(text)}."
    remedy = "Save the column with 1 where the feature is present, and 0 where it is absent."
    if "0" in absent:
        return remedy
    return f"{remedy} If the cells list names and are padded with 0, give --absent 0."
