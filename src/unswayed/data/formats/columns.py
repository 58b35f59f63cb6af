"""What each column of a table is: label, id, feature, or none of them."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from unswayed.data.formats.cells import bit_of
from unswayed.data.labels import LABEL_NAMES, MISSING_WORDS, WORD_LABEL_NAMES, could_name_a_label
from unswayed.data.reading import Reading
from unswayed.data.rows import TIME_NAMES, ReadOptions, canonical
from unswayed.errors import UnswayedError, warn
from unswayed.util.progress import note
from unswayed.util.text import format_list, quoted

# Never features. The order is the order in which they are taken for the id.
_ID_NAMES = [
    "id", "sample_id", "app_id", "row_id", "file_id", "sha256", "sha_256", "sha1", "md5", "hash",
    "file_hash",
]  # fmt: skip
_INDEX = re.compile(r"|#|index|idx|level_0|unnamed:_\d+(\.\d+)*|__index_level_\d+__")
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
    header: list[str],
    sample: Sequence[Sequence[str]],
    options: ReadOptions,
    model_features: Container[str] = (),
) -> Columns:
    """A 0/1 column among `model_features` is a feature whatever its name, unless an option says."""

    def cells(column: int) -> set[str]:
        found = {row[column].strip() for row in sample if column < len(row)}
        return found - {"", *options.absent}

    def holds_text(column: int) -> bool:
        return any(bit_of(cell) is None for cell in cells(column))

    def given(column: str) -> int:
        if column in header:
            return header.index(column)
        if canonical(column) not in names:
            raise UnswayedError(
                f"there is no column {quoted(column)}, only {format_list(header, 8)}."
            )
        return names.index(canonical(column))

    names = list(map(canonical, header))
    ignored = set(map(given, options.ignore_columns))
    ids = [given(options.id_column)] if options.id_column else []
    # The columns whose names may give them a role other than that of a feature.
    free = {
        c: name
        for c, name in enumerate(names)
        if c not in ignored and (header[c] not in model_features or holds_text(c))
    }
    if options.label_column:
        labels = [given(options.label_column)]
    else:
        labels = [c for c, name in free.items() if name in LABEL_NAMES and c not in ids]
        rivals = [c for c, name in free.items() if could_name_a_label(name) and c not in ids]
        if labels and options.labels and names[labels[0]] in WORD_LABEL_NAMES:
            labels = sorted({*labels, *(c for c in rivals if not holds_text(c))})
    if len(labels) > 1 and options.labels:
        raise UnswayedError(
            f"{format_list([header[c] for c in labels])} could each be the label. Choose one with "
            "--label-column, and give --ignore-column for any other that is no feature."
        )

    ids += [c for name in _ID_NAMES for c in _all(names, name) if c in free]
    ids += [c for name in _LOOSE_ID_NAMES for c in _all(names, name) if holds_text(c)]
    taken = {*labels, *ids, *ignored}
    taken |= {c for c, name in enumerate(names) if name in _LOOSE_NAMES and holds_text(c)}
    rest = [c for c in range(len(header)) if c not in taken]
    named = [c for c in rest if c not in free or not is_index(header[c])]
    if not named:
        raise UnswayedError(f"no column is left for features among {format_list(header)}.")

    cells_are_names = all(_POSITIONAL.fullmatch(names[c]) for c in named) and _are_names(
        [[row[c].strip() for c in named if c < len(row)] for row in sample], options
    )
    if cells_are_names:
        features = [c for c in rest if c >= named[0]]  # the header may run out before the rows
    else:
        features = named
        if repeated := [n for n, k in Counter(header[c] for c in named).items() if k > 1]:
            raise UnswayedError(
                f"the column {format_list(repeated)} stands twice. Rename or drop one."
            )
        if unnamed := [c + 1 for c in rest if c > named[0] and not names[c] and cells(c)]:
            warn(f"Column {format_list(unnamed)} has no name, so it is not read as a feature.")
    ids = [c for c in ids if c not in labels and c not in ignored]
    digests = [c for c in ids if names[c] in ("sha256", "sha_256") or _are_digests(cells(c))]
    times = [c for name in TIME_NAMES for c in _all(names, name) if c in taken - ignored]
    label, id_, sha256, time = (next(iter(own), None) for own in (labels, ids, digests, times))
    return Columns(label, id_, sha256, time, features, cells_are_names)


def _all(names: list[str], name: str) -> list[int]:
    return [column for column, found in enumerate(names) if found == name]


def _are_digests(cells: set[str]) -> bool:
    return bool(cells) and all(map(_SHA256.fullmatch, cells))


def _are_names(rows: list[list[str]], options: ReadOptions) -> bool:
    """Under a numbered header, tell lists of names from a cell for each feature, such as Y or N."""
    filled = [
        [
            cell
            for cell in row
            if cell.casefold() not in MISSING_WORDS and cell not in options.absent
        ]
        for row in rows
    ]
    distinct = set().union(*filled)
    if len(distinct) <= 2 and any(len(row) > len(set(row)) for row in filled):
        return False
    bits = {cell for cell in distinct if bit_of(cell) is not None}
    # A lone letter, such as y, is a word like any other where there are further words.
    if bits == distinct or any(len(cell) > 1 for cell in bits) or any(map(str.isdigit, distinct)):
        return False
    return any(character.isalpha() for cell in distinct for character in cell)


def announce_columns(path: Path, header: list[str], columns: Columns, reading: Reading) -> None:
    """Say which columns are not features, and warn where the label is missing or in doubt."""
    roles = {"label": columns.label, "id": columns.id, "time": columns.time}
    said = [f"the {role} is {quoted(header[c])}" for role, c in roles.items() if c is not None]
    used = {*columns.features, *roles.values()}
    if others := [name for c, name in enumerate(header) if c not in used and name]:
        said.append(f"left out: {format_list(others)}")
    if said:
        note(f"{path}: {'; '.join(said)}.")
    if reading.options.label_column or not reading.options.labels:
        return
    if columns.label is None and reading.expects_labels:
        likely = [header[c] for c in columns.features if could_name_a_label(canonical(header[c]))]
        which = f"If {format_list(likely)} is the label" if likely else "If one column is the label"
        warn(
            f"{path}: no column has a label's usual name, so the rows are unlabelled. {which}, "
            "name it with --label-column, or it is read as a feature."
        )
    elif columns.label is not None and canonical(header[columns.label]) in WORD_LABEL_NAMES:
        is_among_features = columns.features[0] < columns.label < columns.features[-1]
        if is_among_features:
            warn(
                f"{path}: {quoted(header[columns.label])} is taken for the label, though it stands "
                "among the features. If it is a word, name the real label with --label-column."
            )
