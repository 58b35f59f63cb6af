"""One input as a list of names, and the options that say how to read a table into rows."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from unswayed.errors import UnswayedError, quoted
from unswayed.files import STANDARD_STREAM, StrPath, path_text

LABEL_NAMES = frozenset([
    "label", "labels", "class", "target", "y", "malware", "malicious", "is_malware",
    "is_malicious", "is_spam",
])  # fmt: skip
CLASSES = "benign", "malicious"
TIME_NAMES = ("time", "timestamp", "date")
MALICIOUS_WORDS = frozenset(["1", "true", "yes", "malicious", "malware", "spam", "phishing"])
BENIGN_WORDS = frozenset(["0", "false", "no", "benign", "goodware", "clean", "ham", "legitimate"])

_WHOLE_NUMBER = re.compile(r"\+?(-?[0-9]+)(?:[.,]0*)?(?:e[+-]?0+)?")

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
    binarize: bool = False
    feature_names: Path | None = None
    label_file: Path | None = None
    labels: bool = True
    """False where labels are not needed, so that odd ones are no obstacle."""
    labelled: dict[Path, Path] = field(default_factory=dict, compare=False)
    """The matrix that `label_file` went with, so that it cannot label a second."""

    @classmethod
    def of(
        cls,
        label_column: str | None,
        id_column: str | None,
        positive: OneOrMore,
        absent: OneOrMore,
        ignore_columns: OneOrMore,
        binarize: bool,
        feature_names: StrPath | None,
        label_file: StrPath | None,
    ) -> "ReadOptions":
        positive, absent, ignore_columns = map(_several, (positive, absent, ignore_columns))
        names, labels = (Path(path) if path else None for path in (feature_names, label_file))
        return cls(
            label_column, id_column, positive, absent, ignore_columns, binarize, names, labels
        )

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.feature_names, self.label_file) if path]


class Reading:
    """What the files of one table share."""

    def __init__(self, options: ReadOptions) -> None:
        self.options, self.label_of = options, LabelReader(options)
        self.declared: dict[str, None] = {}
        """The names of columns, even those that no row sets."""

    def declare(self, names: Iterable[str]) -> None:
        self.declared |= dict.fromkeys(names)


def default_id(path: Path, number: int) -> str:
    return f"{_short_name(path)}:{number}"


@lru_cache(maxsize=1)
def _short_name(path: Path) -> str:
    return "stdin" if path == STANDARD_STREAM else path_text(path.name)


def at_row(path: Path, number: int, cause: object) -> UnswayedError:
    return UnswayedError(f"{path}, row {number}: {cause}")


def _several(values: OneOrMore) -> list[str]:
    return [str(values)] if isinstance(values, str | int) else list(map(str, values or ()))


def canonical(header: str) -> str:
    """A column's name without the letter case and spacing that vary between files."""
    return header.strip().casefold().replace(" ", "_").replace("-", "_")


class LabelReader:
    """Turns label cells into 1, 0 or None. It remembers the benign label across files."""

    def __init__(self, options: ReadOptions) -> None:
        self._wanted = options.labels
        self._positive = {label_word(label) for label in options.positive}
        self._negative: object = None

    def __call__(self, cell: object) -> int | None:
        word = "" if cell is None or not self._wanted else label_word(cell)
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
        if word != label_word(self._negative):
            raise UnswayedError(
                f"neither of the labels {quoted(self._negative)} and {quoted(cell)} is given as "
                "--positive, and only one can be benign. Give --positive for each malicious label."
            )
        return 0


def label_word(cell: object) -> str:
    word = str(cell).strip().casefold()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(word)) else word
