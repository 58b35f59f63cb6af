"""From paths to rows, in whichever format each file has."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

from unswayed.data.expected import ExpectedColumns
from unswayed.data.formats.delimited import read_delimited
from unswayed.data.formats.jsonl import read_jsonl
from unswayed.data.formats.matrix import read_matrix
from unswayed.data.formats.parquet import read_parquet
from unswayed.data.formats.svmlight import looks_like_svmlight, read_svmlight
from unswayed.data.formats.workbook import read_workbook
from unswayed.data.reading import Reading
from unswayed.data.rows import OneOrMore, ReadOptions, Row, at_row
from unswayed.data.table import Table, table_of
from unswayed.errors import UnswayedError
from unswayed.util.files import COMPRESSED, StrPath, plain_name, read_lines
from unswayed.util.limits import (
    MAX_FEATURES_PER_ROW,
    MAX_TABLE_BYTES,
    TOO_MANY_FEATURES,
    check_size,
)
from unswayed.util.progress import progress

FORMATS = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".svm", ".svmlight", ".libsvm"], "svmlight"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **{f".{name}": name for name in ("csv", "tsv", "xlsx", "npz")},
}
_JSON_START = re.compile(r'\s*+(\[?\s*+\{\s*+"|[\[{]$)')
Reader = Callable[[Path, Reading], Iterator[Row]]
TextReader = Callable[[Path, Iterator[str], Reading], Iterator[Row]]
BINARY: dict[str, Reader] = {"parquet": read_parquet, "xlsx": read_workbook, "npz": read_matrix}


def read_table(
    paths: StrPath | Iterable[StrPath],
    *more_paths: StrPath,
    label_column: str | None = None,
    id_column: str | None = None,
    positive: OneOrMore = None,
    absent: OneOrMore = None,
    ignore_columns: OneOrMore = None,
    binarize: bool = False,
    feature_names: StrPath | None = None,
    labels: StrPath | None = None,
    negative: OneOrMore = None,
    allow_missing_columns: bool = False,
) -> Table:
    """Read files of JSON Lines, CSV, TSV, Parquet, svmlight, .npz or .xlsx as one table.

    `positive` names the malicious label where labels do not explain themselves, and `absent`
    the cells to read as 0, such as "?". Each takes one value or several. `binarize` reads any
    number above 0 as present. `feature_names` and `labels` are files, for rows that lack them.

    `negative` names the benign label where there are more than two; rows with any other label are
    then unlabelled. With `allow_missing_columns`, a model accepts the table even if it seems to
    spell one of the model's columns in another letter case, and reads that column as 0.
    """
    first = [paths] if isinstance(paths, str | os.PathLike) else paths
    options = ReadOptions.of(
        label_column=label_column,
        id_column=id_column,
        positive=positive,
        negative=negative,
        absent=absent,
        ignore_column=ignore_columns,
        binarize=binarize,
        feature_names=feature_names,
        labels=labels,
        allow_missing_columns=allow_missing_columns,
    )
    return read_tables([*first, *more_paths], options)[0]


def read_tables(
    paths: Iterable[StrPath],
    options: ReadOptions,
    more: Callable[[Reading], Iterable[Row]] | None = None,
    expected: Sequence[ExpectedColumns] = (),
) -> tuple[Table, int]:
    """The table, with `more` rows at its end, and how many of all stand for unreadable files."""
    reading, unreadable = Reading(options, expected), 0

    def rows() -> Iterator[Row]:
        nonlocal unreadable
        with progress("Reading", "rows") as advance:
            tables = (read_rows(Path(path), reading) for path in paths)
            for row in chain(chain.from_iterable(tables), more(reading) if more else ()):
                advance(1)
                unreadable += bool(row.unreadable)
                yield row

    table = table_of(rows(), reading.declared)
    return replace(table, provenance=reading.provenance), unreadable


def read_rows(path: Path, reading: Reading, read_json: TextReader = read_jsonl) -> Iterator[Row]:
    reading.labels.start_file()
    for part in _parts(path) if path.is_dir() else [path]:
        yield from _read_file(part, reading, read_json)


def _read_file(path: Path, reading: Reading, read_json: TextReader) -> Iterator[Row]:
    kind = format_of(path)
    check_size(path, MAX_TABLE_BYTES, "a table")
    if kind in BINARY:
        if path.suffix.lower() in COMPRESSED or not path.is_file():
            cause = "unpack it first" if path.is_file() else "there is no such file"
            raise UnswayedError(f"{path}: {cause}.")
        yield from BINARY[kind](path, reading)
        return
    first, lines = _text(path)
    if kind == "jsonl" or _JSON_START.match(first):
        yield from read_json(path, lines, reading)
    elif kind == "svmlight" or (not kind and looks_like_svmlight(first)):
        yield from read_svmlight(path, lines, reading)
    else:
        yield from read_delimited(path, lines, reading)


def format_of(path: Path) -> str | None:
    """By the suffix under that of the compression, if any."""
    return FORMATS.get(plain_name(path).suffix.lower())


def _parts(folder: Path) -> list[Path]:
    """Spark and Dask write a Parquet table as a folder."""
    if format_of(folder) != "parquet":
        raise UnswayedError(f"{folder}: this is a folder. Make rows of it with `unswayed extract`.")
    parts = [part for part in folder.iterdir() if not part.name.startswith(("_", "."))]
    if not parts or not all(part.is_file() and format_of(part) == "parquet" for part in parts):
        raise UnswayedError(
            f"{folder}: a folder of Parquet must hold .parquet files alone. Name the files."
        )
    return sorted(parts, key=lambda part: (len(part.name), part.name))


def _text(path: Path) -> tuple[str, Iterator[str]]:
    """The first line that is not blank, and all lines."""
    lines = _narrow_lines(path)
    for blank, line in enumerate(lines):
        if not line.isspace():
            return line, chain(repeat("\n", blank), [line], lines)
    raise UnswayedError(f"{path}: the file is empty.")


def _narrow_lines(path: Path) -> Iterator[str]:
    """Refuses a row that is plainly too wide before a parser makes an object of each cell."""
    most = 2 * MAX_FEATURES_PER_ROW
    for number, line in enumerate(read_lines(path), 1):
        if len(line) > most and max(map(line.count, ",;|\t ")) > most:
            raise at_row(path, number, TOO_MANY_FEATURES)
        yield line
