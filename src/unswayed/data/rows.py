"""One input as a list of names, and the options that say how to read a table into rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from unswayed.errors import UnswayedError, quoted

LABEL_NAMES = frozenset([
    "label", "labels", "class", "target", "y", "malware", "malicious", "is_malware",
    "is_malicious", "is_spam",
])  # fmt: skip
CLASSES = "benign", "malicious"
TIME_NAMES = ("time", "timestamp", "date")
MALICIOUS_WORDS = frozenset(["1", "true", "yes", "malicious", "malware", "spam", "phishing"])
BENIGN_WORDS = frozenset(["0", "false", "no", "benign", "goodware", "clean", "ham", "legitimate"])

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(?:[.,]0*)?(?:e[+-]?0+)?")

OneOrMore = str | int | Collection[str] | None


class Row(Struct, omit_defaults=True, gc=False):
    """`features` is None exactly where `unreadable` gives a reason."""

    id: str
    label: int | None = None
    sha256: str | None = None
    features: list[str] | None = None
    note: str | None = None
    unreadable: str | None = None
    time: Any = None


@dataclass(frozen=True)
class ReadOptions:
    label_column: str | None = None
    id_column: str | None = None
    positive: Collection[str] = ()
    absent: Collection[str] = ()
    ignore_columns: Collection[str] = ()
    labels: bool = True
    """False where labels are not needed, so that odd ones are no obstacle."""

    @classmethod
    def of(
        cls,
        label_column: str | None,
        id_column: str | None,
        positive: OneOrMore,
        absent: OneOrMore,
        ignore_columns: OneOrMore,
        labels: bool = True,
    ) -> "ReadOptions":
        positive, absent, ignore_columns = map(_several, (positive, absent, ignore_columns))
        return cls(label_column, id_column, positive, absent, ignore_columns, labels)


def _several(values: OneOrMore) -> list[str]:
    return [str(values)] if isinstance(values, str | int) else list(map(str, values or ()))


def canonical(header: str) -> str:
    """A column's name without the letter case and spacing that vary between files."""
    return header.strip().casefold().replace(" ", "_").replace("-", "_")


class LabelReader:
    """Turns label cells into 1, 0 or None. It remembers the benign label across files."""

    def __init__(self, options: ReadOptions) -> None:
        self._wanted = options.labels
        self._positive = {self._word(label) for label in options.positive}
        self._negative: object = None

    def __call__(self, cell: object) -> int | None:
        word = "" if cell is None or not self._wanted else self._word(cell)
        if not word:
            return None
        if word in self._positive:
            return 1
        if word in BENIGN_WORDS and not self._positive & BENIGN_WORDS:
            return 0
        if word in MALICIOUS_WORDS and not self._positive:
            return 1
        if not self._positive:
            raise UnswayedError(
                f"the label {quoted(cell)} does not explain itself. "
                "Name the malicious label with --positive."
            )
        if self._negative is None:
            self._negative = cell
        if word != self._word(self._negative):
            raise UnswayedError(
                f"neither of the labels {quoted(self._negative)} and {quoted(cell)} is given as "
                "--positive, and only one can be benign. Give --positive for each malicious label."
            )
        return 0

    @staticmethod
    def _word(cell: object) -> str:
        word = str(cell).strip().casefold()
        return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(word)) else word
