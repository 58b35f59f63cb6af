"""Converting the raw records of the EMBER data sets to rows. Only the imports become features.

An import by ordinal is "" in the files of 2017, "ordinal17" in those of 2018, and
"KERNEL32.dll:ordinal17" in those of 2024. The extractor of 2024 uses pefile, which has tables of
the ordinals of three DLLs. For those it writes the function's name, or "ord999" if the table lacks
it. Each number gets the name that `unswayed extract` would give, so that a model trained on EMBER
can scan real programs. A name is kept, since the record does not say whether it was an ordinal.
"""

import re
from typing import Any

import msgspec

from unswayed.data.import_names import DOTNET_REASON, dll_name, imports_dotnet, ordinal_name

_ORDINAL = re.compile(r"ordinal([0-9]{1,5})")
_ORDINAL_OF_PEFILE = re.compile(r"ord(?:inal)?([0-9]{1,5})")
_DLLS_KNOWN_TO_PEFILE = ("oleaut32.dll", "ws2_32.dll", "wsock32.dll")
# The data directory of a .NET assembly, as the records of 2018 and of 2024 call it.
_DOTNET_DIRECTORIES = ("CLR_RUNTIME_HEADER", "COM_DESCRIPTOR")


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
        names = _import_names(msgspec.convert(record["imports"], dict[str, list[str]]))
        fields["features"] = sorted(names)
        if imports_dotnet(names) or _has_dotnet_directory(record):
            fields["unreadable_unless_flagged"] = DOTNET_REASON
    return fields


def _import_names(imports: dict[str, list[str]]) -> set[str]:
    names: set[str] = set()
    for raw_dll, functions in imports.items():
        dll = dll_name(raw_dll.encode())
        prefix = f"{raw_dll}:"
        pattern = _ORDINAL_OF_PEFILE if dll in _DLLS_KNOWN_TO_PEFILE else _ORDINAL
        for function in functions:
            # The substring test is much faster than the pattern, and rules out nearly all names.
            ordinal = "ord" in function and pattern.fullmatch(function.removeprefix(prefix))
            names.add(ordinal_name(dll, int(ordinal[1])) if ordinal else f"{dll}:{function}")
    return names


def _has_dotnet_directory(record: dict[str, Any]) -> bool:
    directories = record.get("datadirectories")
    return isinstance(directories, list) and any(
        isinstance(directory, dict)
        and directory.get("name") in _DOTNET_DIRECTORIES
        and directory.get("virtual_address")
        for directory in directories
    )


def _parsing_failed(record: dict[str, Any]) -> bool:
    """Return whether EMBER could not parse the file.

    Such a record lists no imports, and must not be mistaken for a program that has none.
    """
    match record:
        case {"general": {"is_pe": 0}} | {"header": {"coff": {"machine": ""}}}:
            return True
    return False
