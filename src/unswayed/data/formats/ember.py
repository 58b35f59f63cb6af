"""EMBER's raw features, of which only the imports are read.

An import by ordinal is "" in the files of 2017, "ordinal17" in those of 2018, and
"WS2_32.dll:ordinal17" in those of 2024. Each becomes what `extract` would give.
"""

import re
from typing import Any

import msgspec

from unswayed.data.imports import dll_name, ordinal_name

_ORDINAL = re.compile(r"ordinal([0-9]{1,5})")


def is_ember(record: dict[str, Any]) -> bool:
    return isinstance(record.get("imports"), dict)


def from_ember(record: dict[str, Any]) -> dict[str, Any]:
    """The fields of a row that EMBER has its own way to give."""
    fields: dict[str, Any] = {"time": record.get("appeared", record.get("first_submission_date"))}
    if record.get("label") == -1:
        fields["label"] = None
    if not record["imports"] and _was_not_parsed(record):
        return fields | {"unreadable": "EMBER did not read it as a Windows program"}
    names: set[str] = set()
    for written, functions in msgspec.convert(record["imports"], dict[str, list[str]]).items():
        dll, prefix = dll_name(written.encode()), f"{written}:"
        for function in functions:
            found = "ordinal" in function and _ORDINAL.fullmatch(function.removeprefix(prefix))
            names.add(ordinal_name(dll, int(found[1])) if found else f"{dll}:{function}")
    return fields | {"features": sorted(names)}


def _was_not_parsed(record: dict[str, Any]) -> bool:
    """Such a file has no imports listed, which must not pass for a program that has none."""
    match record:
        case {"general": {"is_pe": 0}} | {"header": {"coff": {"machine": ""}}}:
            return True
    return False
