"""Reading all imports of a Windows program, or none.

Adding an import must never make another one vanish, or no certificate would hold. General-purpose
parsers cannot promise that: they stop after some number of entries, or skip names that they find
invalid, without raising an error. So the tables are walked here.

The terms are those of Microsoft's "PE Format" specification. A *descriptor* names one DLL and
points to its tables. A *thunk* is an entry of such a table: an ordinal, or the address of a name.
"""

import struct
from dataclasses import dataclass

from unswayed.data.import_names import dll_name, ordinal_name
from unswayed.extractors.base import Buffer, UnreadableError
from unswayed.extractors.pe_parser.image import PeImage

# Positions in the optional header's list of data directories.
_IMPORT_DIRECTORY = 1
_DELAY_IMPORT_DIRECTORY = 13
_DOTNET_DIRECTORY = 14
_IMPORT_DESCRIPTOR = struct.Struct("<5I")
_DELAY_DESCRIPTOR = struct.Struct("<8I")
# The bit of a delay descriptor's attributes which says that its addresses are relative.
_RELATIVE_ADDRESSES = 1
_ORDINAL_MASK = 0xFFFF
_HINT_BYTES = 2  # A function's name comes after a hint of this size.


@dataclass(frozen=True)
class Imports:
    """The sorted `dll:Function` names of a program, and whether it is a .NET assembly."""

    names: list[str]
    is_dotnet: bool


def read_imports(data: Buffer, work_limit: int | None = None) -> Imports:
    """Read a program's ordinary and delay-loaded imports.

    Raises
    ------
    UnreadableError
        If the headers or any part of the import tables cannot be read without doubt.
    WorkLimitError
        If the tables take more work than `work_limit`, which by default grows with the file's size.
    """
    image = PeImage(data, work_limit)
    names: list[str] = []
    dlls: dict[int, str] = {}
    table_lengths: dict[tuple[int, int, int], int] = {}

    def read_table(dll_address: int, table_address: int, base: int = 0) -> int:
        """Add the imports in one table to `names`, and return the table's length in bytes."""
        key = dll_address, table_address, base
        if key not in table_lengths:  # Many descriptors may point to the same table.
            if dll_address not in dlls:
                dlls[dll_address] = dll_name(*image.read_strings([dll_address]))
            thunks = image.thunks(table_address)
            if thunks:
                names.extend(_import_names(image, dlls[dll_address], thunks, base))
            table_lengths[key] = len(thunks) * image.thunk_size
        return table_lengths[key]

    for descriptor in image.descriptors(_IMPORT_DIRECTORY, _IMPORT_DESCRIPTOR):
        lookup_table, _, _, dll_address, address_table = descriptor
        if not dll_address or not address_table:
            raise UnreadableError(
                "an import descriptor is neither complete nor the end of the table"
            )
        lookup_length = read_table(dll_address, lookup_table) if lookup_table else 0
        # Loaders differ in when they take names from the address table instead. So it is read too,
        # except for the entries that are covered by a lookup table outside the headers.
        covered = lookup_length if lookup_table >= image.header_size else 0
        read_table(dll_address, address_table + covered)

    for descriptor in image.descriptors(_DELAY_IMPORT_DIRECTORY, _DELAY_DESCRIPTOR):
        attributes, dll_address, _, _, name_table, *_ = descriptor
        if not dll_address or not name_table:
            raise UnreadableError("a delay descriptor is neither complete nor the end of the table")
        # Early linkers wrote absolute addresses here.
        is_absolute = not attributes & _RELATIVE_ADDRESSES and dll_address >= image.base
        base = image.base if is_absolute else 0
        read_table(dll_address - base, name_table - base, base)

    is_dotnet = bool(image.directory_address(_DOTNET_DIRECTORY))
    # Linkers sort each table, and keeping that order makes the sort quick.
    return Imports(names=sorted(dict.fromkeys(names)), is_dotnet=is_dotnet)


def _import_names(image: PeImage, dll: str, thunks: list[int], base: int) -> list[str]:
    """Return the feature of each distinct thunk. `base` is subtracted from a name's address."""
    ordinal_flag = 1 << (8 * image.thunk_size - 1)
    distinct = dict.fromkeys(thunks)
    image.charge_work(len(dll) * len(distinct))
    functions = image.read_strings(
        [thunk - base + _HINT_BYTES for thunk in distinct if thunk < ordinal_flag]
    )
    names = [f"{dll}:{function.decode('utf-8', 'backslashreplace')}" for function in functions]
    if len(names) < len(distinct):
        ordinals = (thunk & _ORDINAL_MASK for thunk in distinct if thunk >= ordinal_flag)
        names += (ordinal_name(dll, ordinal) for ordinal in ordinals)
    return names
