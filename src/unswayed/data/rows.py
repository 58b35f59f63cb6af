"""One input as a list of names, and the options that say how to read a table into rows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.util.files import STANDARD_STREAM, StrPath, path_text

TIME_NAMES = ("time", "timestamp", "date")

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
    negative: Collection[str] = ()
    allow_missing_columns: bool = False
    labels: bool = True
    """False where labels are not needed, so that odd ones are no obstacle."""
    labelled: dict[Path, Path] = field(default_factory=dict, compare=False)
    """The matrix that `label_file` went with, so that it cannot label a second."""

    @classmethod
    def of(
        cls,
        *,
        label_column: str | None,
        id_column: str | None,
        positive: OneOrMore,
        negative: OneOrMore,
        absent: OneOrMore,
        ignore_column: OneOrMore,
        binarize: bool,
        feature_names: StrPath | None,
        labels: StrPath | None,
        allow_missing_columns: bool = False,
    ) -> "ReadOptions":
        """Take the options under the names that the command gives them."""
        return cls(
            label_column=label_column,
            id_column=id_column,
            positive=_several(positive),
            negative=_several(negative),
            absent=_several(absent),
            ignore_columns=_several(ignore_column),
            binarize=binarize,
            feature_names=Path(feature_names) if feature_names else None,
            label_file=Path(labels) if labels else None,
            allow_missing_columns=allow_missing_columns,
        )

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.feature_names, self.label_file) if path]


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
