"""Rows as JSON Lines, our own or EMBER's."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from unswayed.data.formats.ember import from_ember, is_ember
from unswayed.data.formats.records import EXAMPLE, announce_roles, roles_of, row_of
from unswayed.data.reading import Reading
from unswayed.data.rows import Row, at_row, canonical, default_id
from unswayed.errors import UnswayedError, warn
from unswayed.util.limits import MAX_FEATURES_PER_ROW, TOO_MANY_FEATURES, check_nesting
from unswayed.util.text import format_list

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def read_jsonl(path: Path, lines: Iterable[str], reading: Reading) -> Iterator[Row]:
    """Read a whole file, and warn of an --ignore-column that matched nothing in it."""
    matched: set[str] = set()
    yield from read_json_lines(path, lines, reading, 1, matched)
    if idle := [name for name in reading.options.ignore_columns if name not in matched]:
        warn(f"{path} has no key or feature {format_list(idle)} to ignore.")


def read_json_lines(
    path: Path, lines: Iterable[str], reading: Reading, first: int, matched: set[str] | None = None
) -> Iterator[Row]:
    """Read lines that are numbered from `first`. `matched` collects the ignored names they had."""
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    ignored, matched = set(reading.options.ignore_columns), set() if matched is None else matched
    for number, line in enumerate(lines, first):
        if line.isspace():
            continue
        try:
            check_nesting(line)
            record = _decode(line)
            keys = tuple(record)
            if keys not in layouts:
                is_first, layouts = not layouts, {keys: roles_of(keys, reading.options)}
                matched.update(n for n in ignored if canonical(n) in map(canonical, keys))
                if is_first:
                    announce_roles(path, layouts[keys])
            fields = {role: record[key] for role, key in layouts[keys].items()}
            if "features" not in fields and is_ember(record):
                fields |= from_ember(record)
            row = row_of(fields, reading.label_of(fields.get("label")), default_id(path, number))
            if len(row.features or ()) > MAX_FEATURES_PER_ROW:
                raise UnswayedError(TOO_MANY_FEATURES)
        except UnswayedError as error:
            raise at_row(path, number, error) from error
        except msgspec.MsgspecError as error:
            raise at_row(path, number, f"{str(error).replace('$.', '')}. {EXAMPLE}") from error
        if ignored and row.features:
            matched.update(ignored.intersection(row.features))
            row.features = [name for name in row.features if name not in ignored]
        yield row
