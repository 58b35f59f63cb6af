"""What a cell says of its feature, and how text stays text in a spreadsheet."""

import re
from collections.abc import Sequence
from itertools import compress

from unswayed.data.rows import ReadOptions
from unswayed.errors import UnswayedError, quoted

_BIT = re.compile(r"(?:0|(1))(?:[.,]0*)?(?:e[+-]?0+)?|false|no|(true|yes)", re.I)
_AMOUNT = re.compile(r"([0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:e[+-]?[0-9]+)?", re.I)
_REMEMBERED_CELLS = 1 << 16
# Where semicolons separate, a spreadsheet starts a new cell after each.
_FORMULA = r"""(?=['"\s]*+[=+\-@\uff1d\uff0b\uff0d\uff20])"""
_OPEN, _GUARDED = re.compile(f"(^|;){_FORMULA}"), re.compile(f"(^|;)'{_FORMULA}")


def bit_of(cell: str) -> bool | None:
    """0 or 1 as spreadsheets and NumPy write them, and None for anything else."""
    found = _BIT.fullmatch(cell)
    return any(found.groups()) if found else None


def guarded(text: str) -> str:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    return _OPEN.sub(r"\1'", text)


def unguarded(text: str) -> str:
    return _GUARDED.sub(r"\1", text)


class Bits:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._known: dict[str, bool] = {}

    def present(self, names: Sequence[str], cells: Sequence[str]) -> list[str]:
        """The names whose cell says that they are set."""
        if len(self._known) > _REMEMBERED_CELLS:
            self._known.clear()
        if set(cells).difference(self._known):
            for name, cell in zip(names, cells, strict=True):
                if cell not in self._known:
                    self._known[cell] = self._read(name, cell.strip())
        return list(compress(names, map(self._known.__getitem__, cells)))

    def _read(self, name: str, text: str) -> bool:
        if text in self._options.absent:
            return False
        if (bit := bit_of(text)) is not None:
            return bit
        amount = _AMOUNT.fullmatch(text)
        if amount and self._options.binarize:
            return bool(amount[1].strip("0.,"))
        remedy = (
            "It looks like a count, and a feature is present or absent. Give --binarize to read "
            "any number above 0 as present"
            if amount
            else f"Give --absent {quoted(text)} to read such cells as 0"
        )
        raise UnswayedError(
            f"the column {quoted(name)} holds {quoted(text)}, which is neither 0 nor 1. {remedy}, "
            "or, if the column is no feature, --label-column, --id-column or --ignore-column."
        )
