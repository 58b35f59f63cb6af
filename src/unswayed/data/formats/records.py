"""From a record of named fields, as JSON Lines and Parquet have them, to a row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from unswayed.data.labels import LABEL_NAMES
from unswayed.data.rows import TIME_NAMES, ReadOptions, Row, canonical
from unswayed.errors import UnswayedError
from unswayed.util.progress import note
from unswayed.util.text import format_list, quoted

EXAMPLE = 'A row looks like {"id": "a.exe", "label": 1, "features": ["kernel32.dll:Sleep"]}.'
_BITS = frozenset(["0", "1", "0.0", "1.0"])


def roles_of(keys: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """Which key holds each field of a row. An ignored key holds none."""
    ignored = set(map(canonical, options.ignore_columns))
    by_name = {canonical(key): key for key in keys if canonical(key) not in ignored}
    roles = {role: by_name[role] for role in Row.__struct_fields__ if role in by_name}
    if "id" not in roles and "sha256" in roles:
        roles["id"] = roles["sha256"]
    if times := [by_name[name] for name in TIME_NAMES if name in by_name]:
        roles["time"] = times[0]
    if "label" not in roles and options.labels and not options.label_column:
        labels = [key for name, key in by_name.items() if name in LABEL_NAMES]
        if len(labels) > 1:
            raise UnswayedError(
                f"{format_list(labels)} could each be the label. Give --label-column."
            )
        if labels:
            roles["label"] = labels[0]
    for role, column in ("label", options.label_column), ("id", options.id_column):
        if column:
            if canonical(column) not in by_name:
                raise UnswayedError(f"there is no key {quoted(column)}, only {format_list(keys)}.")
            roles[role] = by_name[canonical(column)]
    return roles


def announce_roles(path: Path, roles: dict[str, str]) -> None:
    """Say which keys were taken as the label and the id, unless the label's name says so."""
    if roles.get("label", "label") != "label":
        said = (f"the {role} is {quoted(roles[role])}" for role in ("label", "id") if role in roles)
        note(f"{path}: {'; '.join(said)}.")


def row_of(fields: dict[str, Any], label: int | None, default_id: str) -> Row:
    given = fields.get("id")
    fields["id"], fields["label"] = default_id if given is None else str(given), label
    row = msgspec.convert(fields, Row)
    if row.unreadable:
        row.features = None
    elif row.features is None:
        raise UnswayedError(f"there is no list of features. {EXAMPLE}")
    elif len(row.features) > 2 and row.features[0] in _BITS and _BITS.issuperset(row.features):
        raise UnswayedError(f"its features must be names, and are 0s and 1s. {EXAMPLE}")
    return row
