"""What a table's reader saw and changed, so that a later step can tell what is missing or lost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from unswayed.util.text import format_count, format_list


class Header(NamedTuple):
    """The feature columns of one file or DataFrame."""

    source: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Provenance:
    headers: tuple[Header, ...] = ()
    """Rows that list their names, as in JSON Lines, have no header."""
    binarized: frozenset[str] = frozenset()
    """The columns in which a number other than 0 and 1 was read as 1."""
    zeroed: frozenset[str] = frozenset()
    """The columns in which one of `zeroed_cells` was read as 0."""
    zeroed_cells: frozenset[str] = frozenset()
    allow_missing_columns: bool = False

    @property
    def converted(self) -> frozenset[str]:
        """The columns whose values are no longer those that the user gave."""
        return self.binarized | self.zeroed

    def describe_conversions(self) -> Iterator[str]:
        """Yield a sentence for each kind of change, for a report."""
        if self.binarized:
            yield (
                f"Every number above 0 was read as 1 (--binarize) in {_columns(self.binarized)}. "
                "The results hold only if the model is given its rows in that form."
            )
        if self.zeroed:
            yield (
                f"The cells {format_list(sorted(self.zeroed_cells))} were read as 0 (--absent) in "
                f"{_columns(self.zeroed)}. The results hold only if the model is given 0 there too."
            )


def _columns(names: frozenset[str]) -> str:
    return f"{format_count(len(names), 'column')}: {format_list(sorted(names))}"
