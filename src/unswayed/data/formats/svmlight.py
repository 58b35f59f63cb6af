"""svmlight: `1 3:1 17:1 # id`. The format leaves open where columns start, and what -1 means."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from unswayed.data.formats.cells import Bits
from unswayed.data.formats.names import beside, column_names, looks_like_a_header
from unswayed.data.labels import label_word
from unswayed.data.reading import Reading
from unswayed.data.rows import Row, at_row, default_id
from unswayed.data.table import Table
from unswayed.errors import UnswayedError, warn
from unswayed.util.files import atomic_write, read_lines, write_lines
from unswayed.util.limits import MAX_FEATURES_PER_ROW, TOO_MANY_FEATURES
from unswayed.util.text import format_list, printable, quoted

_ROW = re.compile(r"\s*[+-]?[0-9.]+\s+(qid|[0-9]+):[0-9.e+-]+\s")
# scikit-learn's words.
_BASE = re.compile(r"\s*#\s*Column indices are (zero|one)-based", re.I)
_UNLABELLED = "# Label -1 is unlabelled\n"
_HEADER_LINES = 10


def looks_like_svmlight(line: str) -> bool:
    return bool(_ROW.match(line) or _BASE.match(line) or "dump_svmlight_file" in line)


def read_svmlight(path: Path, lines: Iterator[str], reading: Reading) -> Iterator[Row]:
    names = column_names(path, reading.options)
    head = list(islice(lines, _HEADER_LINES))
    stated = [int(found[1].lower() == "one") for line in head if (found := _BASE.match(line))]
    rows: Iterable[str] = chain(head, lines)
    if stated and _UNLABELLED in head:
        first, minus_one = stated[0], None
    else:
        rows = rows if path.is_file() else list(rows)  # a pipe cannot be read twice
        used, has_zero = _survey(read_lines(path) if path.is_file() else rows, len(names))
        first = _first_column(path, stated, used, names)
        minus_one = "-1" if reading.labels.is_named("-1") else None if has_zero else "0"

    name_of = {str(number): name for number, name in enumerate(names, first)}
    ignored = set(reading.options.ignore_columns)
    if unknown := ignored.difference(names):
        raise UnswayedError(f"{path}: there is no column {format_list(sorted(unknown))}.")
    reading.declare(path, (name for name in names if name not in ignored))
    bits = Bits(reading)
    for number, line in enumerate(rows, 1):
        word, pairs, comment = _parts(line)
        if word is None and not pairs:
            continue
        try:
            if len(pairs) > MAX_FEATURES_PER_ROW:
                raise UnswayedError(TOO_MANY_FEATURES)
            split = [pair.partition(":") for pair in pairs if not pair.startswith("qid:")]
            if ignored:
                split = [pair for pair in split if name_of[pair[0]] not in ignored]
            features = bits.present([name_of[p[0]] for p in split], [p[2] for p in split])
            label = reading.label_of(minus_one if word == "-1" else word)
        except KeyError as error:
            raise at_row(
                path,
                number,
                f"{quoted(error.args[0])} is no column: the names cover {first} to "
                f"{first + len(names) - 1:,}. Give the names that belong to this file.",
            ) from error
        except UnswayedError as error:
            raise at_row(path, number, error) from error
        yield Row(comment or default_id(path, number), label, features=features)


def write_svmlight(path: Path, table: Table) -> None:
    if odd := [n for n in table.names if not n or n != n.strip() or not n.isprintable()]:
        raise UnswayedError(
            f"the feature {format_list(odd)} cannot stand on a line. Write JSON Lines or Parquet."
        )
    cells, X = [f"{column}:1" for column in range(1, len(table.names) + 1)], table.X

    def lines() -> Iterator[str]:
        yield from ("# Column indices are one-based\n", _UNLABELLED)
        for row, (label, id_) in enumerate(zip(table.y.tolist(), table.ids, strict=True)):
            pairs = map(cells.__getitem__, X.indices[X.indptr[row] : X.indptr[row + 1]].tolist())
            yield " ".join([str(label), *pairs, f"# {printable(id_)}\n"])

    # Both are whole on the disk before either takes an earlier file's place.
    with atomic_write(beside(path, ".names")) as stream:
        stream.write("".join(f"{name}\n" for name in table.names).encode())
        stream.flush()
        write_lines(path, map(str.encode, lines()))


def _parts(line: str) -> tuple[str | None, list[str], str]:
    cells, _, comment = line.partition("#")
    words = cells.split()
    label = label_word(words.pop(0)) if words and ":" not in words[0] else None
    return label, words, comment.strip()


def _survey(lines: Iterable[str], width: int) -> tuple[set[int], bool]:
    """Find which of the first and last possible columns are used, and whether a label is 0."""
    marks = {column: f" {column}:" for column in (0, width - 2, width - 1, width)}
    used, has_zero = set[int](), False
    for line in lines:
        label, pairs, _ = _parts(line)
        has_zero |= label == "0"
        cells = f" {' '.join(pairs)}"
        used |= {column for column, mark in marks.items() if mark in cells}
        if has_zero and (width in used or {0, width - 1} <= used):
            break
    return used, has_zero


def _first_column(path: Path, stated: list[int], used: set[int], names: list[str]) -> int:
    """Decide whether the first name is that of column 0 or of column 1.

    A header above the names would shift them all. Only the use of the last name rules one out.
    """
    width = len(names)
    first = stated[0] if stated else 0 if 0 in used else 1 if width in used else None
    if first is not None and first + width - 1 in used:
        return first
    if looks_like_a_header(names[0]):
        raise UnswayedError(
            f"{path}: its list of names starts with {quoted(names[0])}, which looks like a header, "
            "and would shift every name by one. Remove that line. If it is a feature, add "
            "the last column with the value 0 to any row."
        )
    if first is None:
        raise UnswayedError(
            f"{path}: neither column 0 nor column {width:,} is used, so the first name could be "
            f"that of 0 or of 1. Check that {quoted(names[0])} is a feature and no header. Then "
            "start the file with the line `# Column indices are zero-based`, as for scikit-learn, "
            "or `# Column indices are one-based`, as for LIBSVM."
        )
    if first + width - 2 in used:
        warn(
            f"{path} uses one column fewer than there are names. If {quoted(names[0])} is a header "
            "and no feature, remove it from the list: it shifts every name by one."
        )
    return first
