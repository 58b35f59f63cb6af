"""What each column of a table is: label, id, feature, or none of them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from unswayed.data.formats.cells import bit_of
from unswayed.data.rows import LABEL_NAMES, TIME_NAMES, ReadOptions, canonical
from unswayed.errors import UnswayedError, listed, quoted, warn

# Never features. The order is the order in which they are taken for the id.
_ID_NAMES = [
    "id", "sample_id", "app_id", "row_id", "file_id", "sha256", "sha_256", "sha1", "md5", "hash",
    "file_hash",
]  # fmt: skip
_INDEX = re.compile(r"|#|index|idx|level_0|unnamed:_\d+|__index_level_\d+__")
# These are also words that a table may count, so 0/1 cells make them features.
_LOOSE_ID_NAMES = [
    "filename", "file_name", "file", "path", "name", "sample", "apk", "apk_name", "app", "package",
]  # fmt: skip
_LOOSE_NAMES = {*_LOOSE_ID_NAMES, *TIME_NAMES, "row", "no", "no."}
_SHA256 = re.compile(r"[0-9a-f]{64}", re.I)
_POSITIONAL = re.compile(r"(\D*\d+)?")


@dataclass(frozen=True)
class Columns:
    label: int | None
    id: int | None
    sha256: int | None
    time: int | None
    features: list[int]
    cells_are_names: bool
    """One name a cell under a numbered header, as in lists of API calls; otherwise 0/1 cells."""


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(canonical(name)))


def names_a_label(row: Sequence[str], options: ReadOptions) -> bool:
    names = {canonical(options.label_column)} if options.label_column else LABEL_NAMES
    return any(canonical(cell) in names for cell in row)


def find_columns(
    header: list[str], sample: Sequence[Sequence[str]], options: ReadOptions
) -> Columns:
    names = list(map(canonical, header))

    def cells(column: int) -> set[str]:
        found = {row[column].strip() for row in sample if column < len(row)}
        return found - {"", *options.absent}

    def holds_text(column: int) -> bool:
        return any(bit_of(cell) is None for cell in cells(column))

    def given(column: str) -> int:
        if column in header:
            return header.index(column)
        if canonical(column) not in names:
            raise UnswayedError(f"there is no column {quoted(column)}, only {listed(header, 8)}.")
        return names.index(canonical(column))

    ignored = set(map(given, options.ignore_columns))
    if options.label_column:
        labels = [given(options.label_column)]
    else:
        labels = [c for c, name in enumerate(names) if name in LABEL_NAMES and c not in ignored]
    if len(labels) > 1:
        raise UnswayedError(
            f"{listed([header[c] for c in labels])} could each be the label. Choose one with "
            "--label-column, and give --ignore-column for any other that is no feature."
        )

    ids = [given(options.id_column)] if options.id_column else []
    ids += [c for name in _ID_NAMES for c in _all(names, name)]
    ids += [c for name in _LOOSE_ID_NAMES for c in _all(names, name) if holds_text(c)]
    taken = {*labels, *ids, *ignored}
    taken |= {c for c, name in enumerate(names) if name in _LOOSE_NAMES and holds_text(c)}
    rest = [c for c in range(len(header)) if c not in taken]
    named = [c for c in rest if not is_index(header[c])]
    if not named:
        raise UnswayedError(f"no column is left for features among {listed(header)}.")

    cells_are_names = all(_POSITIONAL.fullmatch(names[c]) for c in named) and _are_names(
        set().union(*map(cells, named))
    )
    if cells_are_names:
        features = [c for c in rest if c >= named[0]]  # the header may run out before the rows
    else:
        features = named
        if repeated := [n for n, k in Counter(header[c] for c in named).items() if k > 1]:
            raise UnswayedError(f"the column {listed(repeated)} stands twice. Rename or drop one.")
        if unnamed := [c + 1 for c in rest if c > named[0] and not names[c] and cells(c)]:
            warn(f"Column {listed(unnamed)} has no name, so it is not read as a feature.")
    ids = [c for c in ids if c not in labels and c not in ignored]
    digests = [c for c in ids if names[c] in ("sha256", "sha_256") or _are_digests(cells(c))]
    times = [c for name in TIME_NAMES for c in _all(names, name) if c in taken - ignored]
    label, id_, sha256, time = (next(iter(own), None) for own in (labels, ids, digests, times))
    return Columns(label, id_, sha256, time, features, cells_are_names)


def _all(names: list[str], name: str) -> list[int]:
    return [column for column, found in enumerate(names) if found == name]


def _are_digests(cells: set[str]) -> bool:
    return bool(cells) and all(map(_SHA256.fullmatch, cells))


def _are_names(cells: set[str]) -> bool:
    return not any(bit_of(cell) is not None or cell.isdigit() for cell in cells) and any(
        character.isalpha() for cell in cells for character in cell
    )
