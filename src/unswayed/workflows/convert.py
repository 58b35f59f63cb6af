"""Rows from one format to another."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from unswayed.data.destinations import check_output
from unswayed.data.formats.delimited import write_delimited
from unswayed.data.formats.matrix import write_matrix
from unswayed.data.formats.names import beside, read_feature_names
from unswayed.data.formats.parquet import write_parquet
from unswayed.data.formats.svmlight import write_svmlight
from unswayed.data.formats.workbook import write_workbook
from unswayed.data.readers import BINARY, FORMATS, format_of, read_rows
from unswayed.data.reading import Reading
from unswayed.data.rows import ReadOptions, Row
from unswayed.data.table import Table, table_of
from unswayed.errors import UnswayedError, warn
from unswayed.report.json_output import json_lines
from unswayed.util.files import COMPRESSED, STANDARD_STREAM, deliver_lines
from unswayed.util.progress import progress
from unswayed.util.text import format_count, format_list

# These need all columns before the first row, and have no place for an unreadable file.
_WITH_COLUMNS: dict[str, Callable[[Path, Table], None]] = {
    "csv": partial(write_delimited, separator=","),
    "tsv": partial(write_delimited, separator="\t"),
    "xlsx": write_workbook,
    "svmlight": write_svmlight,
    "npz": write_matrix,
}


def convert(paths: Sequence[Path], output: Path, options: ReadOptions) -> Counter[str]:
    """How many rows were `written`, and how many were `unreadable`."""
    kind, reading, counts = _format(output), Reading(options), Counter[str]()
    if output != STANDARD_STREAM:
        check_output(output, [*paths, *options.files])
    if kind == "svmlight":
        check_output(beside(output, ".names"), options.files)

    def rows() -> Iterator[Row]:
        with progress("Converting", "rows") as advance:
            for row in (row for path in paths for row in read_rows(path, reading)):
                advance(1)
                counts["unreadable"] += bool(row.unreadable)
                if not (row.unreadable and kind in _WITH_COLUMNS):
                    counts["written"] += 1
                    yield row
        if not counts["written"]:
            raise UnswayedError("There is no row to write.")

    if kind == "parquet":
        write_parquet(output, rows())
    elif kind == "jsonl":
        deliver_lines(output, (json_lines([row]) for row in rows()))
    else:
        table = table_of(rows(), reading.declared)
        try:
            if kind == "svmlight":
                _check_names_file(output, table.names, paths)
            _WITH_COLUMNS[kind](output, table)
        except UnswayedError as error:
            raise UnswayedError(f"{output}: {str(error).removeprefix(f'{output}: ')}") from error
        if counts["unreadable"]:
            count = format_count(counts["unreadable"], "unreadable row")
            warn(f"Left out {count}: {kind} has no place for one.")
        if table.details and kind in ("svmlight", "npz"):
            warn(f"Left out the rows' times and digests: {kind} has no place for them.")
    return counts


def _format(output: Path) -> str:
    kind = "jsonl" if output == STANDARD_STREAM else format_of(output)
    if kind is None:
        raise UnswayedError(
            f"{output}: end it in the suffix of a format: {format_list(FORMATS, 12)}."
        )
    if kind in BINARY and output.suffix.lower() in COMPRESSED:
        raise UnswayedError(f"{output}: {kind} is compressed already. Leave out {output.suffix}.")
    return kind


def _check_names_file(output: Path, names: list[str], inputs: Sequence[Path]) -> None:
    """Other names would change what another table of the same stem says."""
    path = beside(output, ".names")
    if not path.is_file() or read_feature_names(path) == names:
        return
    for other in path.parent.iterdir():
        is_nameless = format_of(other) in ("svmlight", "npz") or (
            other in inputs and not format_of(other)
        )
        if is_nameless and other != output and beside(other, ".names") == path:
            raise UnswayedError(f"{path} names the columns of {other}. Choose another stem.")
