"""Rows as JSON Lines, our own or EMBER's."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from unswayed.data.formats.ember import from_ember, is_ember
from unswayed.data.formats.records import EXAMPLE, roles_of, row_of
from unswayed.data.rows import Reading, Row, at_row, default_id
from unswayed.errors import UnswayedError
from unswayed.limits import MOST_FEATURES_IN_A_ROW, TOO_MANY_FEATURES, check_nesting

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def read_jsonl(path: Path, lines: Iterable[str], reading: Reading, first: int = 1) -> Iterator[Row]:
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    for number, line in enumerate(lines, first):
        if line.isspace():
            continue
        try:
            check_nesting(line)
            record = _decode(line)
            keys = tuple(record)
            if keys not in layouts:
                layouts = {keys: roles_of(keys, reading.options)}
            fields = {role: record[key] for role, key in layouts[keys].items()}
            if "features" not in fields and is_ember(record):
                fields |= from_ember(record)
            row = row_of(fields, reading.label_of(fields.get("label")), default_id(path, number))
            if len(row.features or ()) > MOST_FEATURES_IN_A_ROW:
                raise UnswayedError(TOO_MANY_FEATURES)
        except UnswayedError as error:
            raise at_row(path, number, error) from error
        except msgspec.MsgspecError as error:
            raise at_row(path, number, f"{str(error).replace('$.', '')}. {EXAMPLE}") from error
        yield row
