"""JSON Lines, with one object for each sample. This is Unswayed's own format, and also EMBER's."""

import re
from collections.abc import Iterable, Iterator
from math import inf
from pathlib import Path
from typing import Any

import msgspec

from unswayed.data.column_names import fold_name
from unswayed.data.context import ReadContext
from unswayed.data.formats.base import FORMATS, RowFormat, TableFile
from unswayed.data.parsing.ember import ember_fields, is_ember_record
from unswayed.data.parsing.records import EXAMPLE_ROW, match_keys, report_keys, row_from_fields
from unswayed.data.rows import Row, default_id, row_error
from unswayed.errors import UnswayedError, warn
from unswayed.util.files import write_lines_or_stdout
from unswayed.util.json_encoding import json_lines
from unswayed.util.limits import MAX_FEATURES_PER_ROW, TOO_MANY_FEATURES, check_nesting
from unswayed.util.text import format_list, quote

# This also matches a JSON array and indented JSON, so that they get an error about JSON, not CSV.
_JSON_START = re.compile(r'\s*+(\[?\s*+\{\s*+"|[\[{]$)')
# Python's `json` module writes these, though they are not JSON.
_NAN_OR_INFINITY = re.compile(r'":\s*+(NaN|-?Infinity)')
_NAN_ADVICE = "JSON has no NaN or Infinity. Write null for a missing value, or use Parquet or CSV."
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class JsonLinesFormat(RowFormat):
    """One JSON object on each line, whose keys are the fields of a `Row`."""

    name = "jsonl"
    suffixes = (".jsonl", ".ndjson", ".json")
    priority = 10
    overrides_suffix = True

    def sniff(self, first_line: str) -> bool:
        return bool(_JSON_START.match(first_line))

    def read(self, file: TableFile, context: ReadContext) -> Iterator[Row]:
        ignored_and_found: set[str] = set()
        yield from parse_json_lines(
            file.path, file.lines, context, ignored_and_found=ignored_and_found
        )
        not_found = [
            name for name in context.options.ignore_columns if name not in ignored_and_found
        ]
        if not_found:
            warn(f"{file.path} has no key or feature {format_list(not_found)} to ignore.")

    def write_rows(self, path: Path, rows: Iterable[Row]) -> None:
        """Write the rows to a file, or to standard output if the path is `-`."""
        write_lines_or_stdout(path, map(_encode_row, rows))


FORMATS.register(JsonLinesFormat())


def _encode_row(row: Row) -> bytes:
    for name, value in (row.values or {}).items():
        if value in (inf, -inf):
            raise UnswayedError(
                f"In the row {quote(row.id)}, {quote(name)} is infinite, which JSON cannot store. "
                "Write Parquet or CSV."
            )
    return json_lines([row])


def parse_json_lines(
    path: Path,
    lines: Iterable[str],
    context: ReadContext,
    *,
    first_row_number: int = 1,
    ignored_and_found: set[str] | None = None,
) -> Iterator[Row]:
    """Convert lines of JSON to rows. The lines may be a chunk from the middle of a file.

    The names of --ignore-column that occur as a key or a feature are added to `ignored_and_found`.
    """
    if ignored_and_found is None:
        ignored_and_found = set()
    ignored = set(context.options.ignore_columns)
    # Nearly all lines have the keys of the line before, so they are matched only on a change.
    previous_keys: tuple[str, ...] | None = None
    key_of: dict[str, str] = {}
    for row_number, line in enumerate(lines, first_row_number):
        if line.isspace():
            continue
        try:
            check_nesting(line)
            record = _decode_object(line)
            keys = tuple(record)
            if keys != previous_keys:
                key_of = match_keys(keys, context.options)
                ignored_and_found.update(
                    name for name in ignored if fold_name(name) in map(fold_name, keys)
                )
                if previous_keys is None:
                    report_keys(path, key_of)
                previous_keys = keys
            fields = {field: record[key] for field, key in key_of.items()}
            if "features" not in fields and is_ember_record(record):
                fields |= ember_fields(record)
            if ignored and isinstance(fields.get("values"), dict):
                ignored_and_found.update(ignored.intersection(fields["values"]))
            row = row_from_fields(fields, context, default_id(path, row_number))
            if len(row.features or ()) + len(row.values or ()) > MAX_FEATURES_PER_ROW:
                raise UnswayedError(TOO_MANY_FEATURES)
        except UnswayedError as error:
            raise row_error(path, row_number, error) from error
        except msgspec.MsgspecError as error:
            cause = str(error).replace("$.", "")  # msgspec writes a key as `$.features`.
            advice = _NAN_ADVICE if _NAN_OR_INFINITY.search(line) else EXAMPLE_ROW
            raise row_error(path, row_number, f"{cause}. {advice}") from error
        if ignored and row.features:
            ignored_and_found.update(ignored.intersection(row.features))
            row.features = [name for name in row.features if name not in ignored]
        if row.values:
            context.note_strings(path, row_number, row)
        yield row
