"""Rows as JSON Lines."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from unswayed.data.rows import LABEL_NAMES, TIME_NAMES, LabelReader, ReadOptions, Row, canonical
from unswayed.errors import UnswayedError, listed, quoted

_EXAMPLE = 'A row looks like {"id": "a.exe", "label": 1, "features": ["kernel32.dll:Sleep"]}.'
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def read_jsonl(
    path: Path, lines: Iterable[str], options: ReadOptions, label_of: LabelReader
) -> Iterator[Row]:
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = _decode(line)
            keys = tuple(record)
            if keys not in layouts:
                layouts = {keys: _roles(keys, options)}
            fields = {role: record[key] for role, key in layouts[keys].items()}
            given = fields.get("id")
            fields["id"] = f"{path.name}:{number}" if given is None else str(given)
            fields["label"] = label_of(fields.get("label"))
            row = msgspec.convert(fields, Row)
            if row.unreadable:
                row.features = None
            elif row.features is None:
                raise UnswayedError(f"there is no list of features. {_EXAMPLE}")
        except UnswayedError as error:
            raise UnswayedError(f"{path}, row {number}: {error}") from error
        except (msgspec.MsgspecError, RecursionError) as error:
            cause = str(error).replace("$.", "")
            raise UnswayedError(f"{path}, row {number}: {cause}. {_EXAMPLE}") from error
        yield row


def _roles(keys: tuple[str, ...], options: ReadOptions) -> dict[str, str]:
    """Which key holds each field of a row."""
    by_name = {canonical(key): key for key in keys}
    roles = {role: by_name[role] for role in Row.__struct_fields__ if role in by_name}
    if "id" not in roles and "sha256" in roles:
        roles["id"] = roles["sha256"]
    if times := [by_name[name] for name in TIME_NAMES if name in by_name]:
        roles["time"] = times[0]
    if "label" not in roles and options.labels and not options.label_column:
        labels = [key for name, key in by_name.items() if name in LABEL_NAMES]
        if len(labels) > 1:
            raise UnswayedError(f"{listed(labels)} could each be the label. Give --label-column.")
        if labels:
            roles["label"] = labels[0]
    for role, column in ("label", options.label_column), ("id", options.id_column):
        if column:
            if canonical(column) not in by_name:
                raise UnswayedError(f"there is no key {quoted(column)}, only {listed(keys)}.")
            roles[role] = by_name[canonical(column)]
    return roles
