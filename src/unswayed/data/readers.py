"""From paths to rows: JSON Lines and delimited tables, plain or compressed."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from unswayed.data.delimited import read_delimited
from unswayed.data.jsonl import read_jsonl
from unswayed.data.rows import LabelReader, OneOrMore, ReadOptions, Row
from unswayed.data.table import Table, table_of
from unswayed.errors import UnswayedError
from unswayed.files import COMPRESSED, StrPath, read_lines
from unswayed.progress import progress

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*_JSON_SUFFIXES, ".csv", ".tsv")


def read_table(
    paths: StrPath | Iterable[StrPath],
    *more_paths: StrPath,
    label_column: str | None = None,
    id_column: str | None = None,
    positive: OneOrMore = None,
    absent: OneOrMore = None,
    ignore_columns: OneOrMore = None,
) -> Table:
    """Read one or more JSON Lines, CSV or TSV files as one table.

    `positive` names the malicious label where labels do not explain themselves, and `absent`
    the cells to read as 0, such as "?". Each takes one value or several.
    """
    first = [paths] if isinstance(paths, str | os.PathLike) else paths
    options = ReadOptions.of(label_column, id_column, positive, absent, ignore_columns)
    return read_tables([*first, *more_paths], options)[0]


def read_tables(
    paths: Iterable[StrPath], options: ReadOptions, more: Iterable[Row] = ()
) -> tuple[Table, int]:
    """The table, with `more` rows at its end, and how many of all stand for unreadable files."""
    declared: list[str] = []
    label_of = LabelReader(options)
    unreadable = 0

    def rows() -> Iterator[Row]:
        nonlocal unreadable
        with progress("Reading", "rows") as advance:
            tables = (read_rows(Path(path), options, label_of, declared) for path in paths)
            for row in chain(chain.from_iterable(tables), more):
                advance(1)
                unreadable += bool(row.unreadable)
                yield row

    return table_of(rows(), declared), unreadable


def read_rows(
    path: Path, options: ReadOptions, label_of: LabelReader, declared: list[str]
) -> Iterator[Row]:
    if path.is_dir():
        raise UnswayedError(f"{path}: this is a folder. Make rows of it with `unswayed extract`.")
    if table_suffix(path) == ".npz":
        raise UnswayedError(f"{path}: images need a ball for their threat, such as linf:0.3.")
    text, head = read_lines(path), []
    for line in text:
        head.append(line)
        if not line.isspace():
            break
    else:
        raise UnswayedError(f"{path}: the file is empty.")
    lines = chain(head, text)
    if table_suffix(path) in _JSON_SUFFIXES or line.lstrip().startswith('{"'):
        yield from read_jsonl(path, lines, options, label_of)
    else:
        yield from read_delimited(path, lines, options, label_of, declared)


def table_suffix(path: Path) -> str:
    """The suffix under that of the compression, if any."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix
