"""Converting the raw records of the EMBER data sets to rows. Only the imports become features.

An import by ordinal is "" in the files of 2017, "ordinal17" in those of 2018, and
"WS2_32.dll:ordinal17" in those of 2024. The last two get the name that `unswayed extract` would
give, so that a model trained on EMBER can scan real programs.
"""

import re
from typing import Any

import msgspec

from unswayed.data.import_names import dll_name, ordinal_name

_ORDINAL = re.compile(r"ordinal([0-9]{1,5})")


def is_ember_record(record: dict[str, Any]) -> bool:
    """Return whether a JSON object has EMBER's mapping from DLLs to their functions."""
    return isinstance(record.get("imports"), dict)


def ember_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Return those fields of a `Row` that an EMBER record stores in its own way."""
    fields: dict[str, Any] = {"time": record.get("appeared", record.get("first_submission_date"))}
    if record.get("label") == -1:
        fields["label"] = None
    if not record["imports"] and _parsing_failed(record):
        fields["unreadable"] = "EMBER did not read it as a Windows program"
    else:
        fields["features"] = _import_names(msgspec.convert(record["imports"], dict[str, list[str]]))
    return fields


def _import_names(imports: dict[str, list[str]]) -> list[str]:
    names: set[str] = set()
    for raw_dll, functions in imports.items():
        dll = dll_name(raw_dll.encode())
        prefix = f"{raw_dll}:"
        for function in functions:
            # The substring test is much faster than the pattern, and rules out nearly all names.
            ordinal = "ordinal" in function and _ORDINAL.fullmatch(function.removeprefix(prefix))
            names.add(ordinal_name(dll, int(ordinal[1])) if ordinal else f"{dll}:{function}")
    return sorted(names)


def _parsing_failed(record: dict[str, Any]) -> bool:
    """Return whether EMBER could not parse the file.

    Such a record lists no imports, and must not be mistaken for a program that has none.
    """
    match record:
        case {"general": {"is_pe": 0}} | {"header": {"coff": {"machine": ""}}}:
            return True
    return False
