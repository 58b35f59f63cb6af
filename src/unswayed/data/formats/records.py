"""From a record of named fields, as JSON Lines and Parquet have them, to a row."""

from collections.abc import Sequence
from typing import Any

import msgspec

from unswayed.data.rows import LABEL_NAMES, TIME_NAMES, ReadOptions, Row, canonical
from unswayed.errors import UnswayedError, listed, quoted

EXAMPLE = 'A row looks like {"id": "a.exe", "label": 1, "features": ["kernel32.dll:Sleep"]}.'


def roles_of(keys: Sequence[str], options: ReadOptions) -> dict[str, str]:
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


def row_of(fields: dict[str, Any], label: int | None, default_id: str) -> Row:
    given = fields.get("id")
    fields["id"], fields["label"] = default_id if given is None else str(given), label
    row = msgspec.convert(fields, Row)
    if row.unreadable:
        row.features = None
    elif row.features is None:
        raise UnswayedError(f"there is no list of features. {EXAMPLE}")
    return row
