"""The check that a table has the columns that a model reads.

A column that is missing, or spelt another way, would be read as 0 in every row, and the model
would lose detections without any sign.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from unswayed.data.provenance import Header
from unswayed.data.table import Table, headers_of
from unswayed.errors import UnswayedError, warn
from unswayed.util.text import format_count, format_list, quoted

_LETTERS_AND_BETWEEN = re.compile(r"[^\W_](?:.*[^\W_])?", re.S)
_SEPARATORS = re.compile(r"[ ._-]")


@dataclass(frozen=True)
class ExpectedColumns:
    known: Sequence[str]
    """Every name that the model has met, as it was spelt then."""
    read: Collection[str] = ()
    """The normal forms that its score depends on."""
    normal_form: Callable[[str], str] = str

    def check_table(self, table: Table) -> list[str]:
        """Check each header of a table, and return the warnings that were given."""
        allow_missing = bool(table.provenance and table.provenance.allow_missing_columns)
        found = (self.check(header, allow_missing) for header in headers_of(table))
        return list(filter(None, found))

    def check(self, header: Header, allow_missing: bool) -> str | None:
        """Warn of the columns that the model reads and the header lacks, and return the warning.

        Raises UnswayedError if the header seems to have one of them under another spelling.
        """
        if not (missing := self.missing(header.columns)):
            return None
        if not allow_missing and (pairs := self._misspelt(missing, header.columns)):
            raise UnswayedError(
                f"{header.source}: {_describe(pairs)} Spell the columns as the model does. If they "
                "really are other features, give --allow-missing-columns (in Python, give it to "
                "`read_table`, or add the model's columns filled with 0)."
            )
        message = (
            f"{header.source} lacks {format_count(len(missing), 'column')} that the model reads: "
            f"{format_list(missing, 10)}. A missing column is read as 0, which is right only if "
            "no row "
            "has that feature."
        )
        warn(message)
        return message

    def check_names(self, names: Collection[str]) -> str | None:
        """Warn if rows that list their names seem to spell the model's features another way.

        This is never an error: an attacker chooses such names, and must not be able to stop a scan.
        """
        if not (pairs := self._misspelt(self.missing(names), names)):
            return None
        message = f"In the rows, {_describe(pairs)} Such names do not count as the model's."
        warn(message)
        return message

    def missing(self, names: Iterable[str]) -> list[str]:
        """Return the model's names for the features that it reads and that `names` cannot set."""
        forms = set(self.read).difference(map(self.normal_form, names))
        return [name for name in self.known if self.normal_form(name) in forms] if forms else []

    def _misspelt(self, missing: list[str], names: Iterable[str]) -> list[tuple[str, str]]:
        known = set(map(self.normal_form, self.known)) if missing else set()
        return similar_names(missing, (n for n in names if self.normal_form(n) not in known))


def similar_names(first: Iterable[str], second: Iterable[str]) -> list[tuple[str, str]]:
    """Pair names that differ only in letter case, or in punctuation around or between words."""
    by_key = {key: name for name in first if (key := _key(name))}
    return [(by_key[key], n) for n in second if (key := _key(n)) in by_key] if by_key else []


def _key(name: str) -> str:
    found = _LETTERS_AND_BETWEEN.search(name)
    return _SEPARATORS.sub("_", found[0]).casefold() if found else ""


def _describe(pairs: list[tuple[str, str]]) -> str:
    own, other = min(pairs)
    more = (
        f" The same goes for {format_list(sorted(p[0] for p in pairs)[1:])}." if pairs[1:] else ""
    )
    return (
        f"the model's feature {quoted(own)} is absent, while {quoted(other)} differs from it only "
        f"in letter case or punctuation.{more}"
    )
