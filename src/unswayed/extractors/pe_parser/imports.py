"""Reading all imports of a Windows program, or none.

Adding an import must never make another one vanish, or no certificate would hold. LIEF's own list
of imports cannot promise that: it stops at 65,536 entries for a DLL, and skips names that it finds
invalid, without raising an error. So LIEF parses only the headers, and the tables are walked here.

The terms are those of Microsoft's "PE Format" specification. A *descriptor* names one DLL and
points to its tables. A *thunk* is an entry of such a table: an ordinal, or the address of a name.
"""

from dataclasses import dataclass
from functools import cache

from unswayed.data.import_names import dll_name, ordinal_name
from unswayed.extractors.base import Buffer, UnreadableError
from unswayed.extractors.pe_parser.image import PeImage

# Positions in the optional header's list of data directories.
_IMPORT_DIRECTORY = 1
_DELAY_IMPORT_DIRECTORY = 13
_DOTNET_DIRECTORY = 14
# The descriptors' layouts, for `struct`.
_IMPORT_DESCRIPTOR = "<5I"
_DELAY_DESCRIPTOR = "<8I"
# The bit of a delay descriptor's attributes which says that its addresses are relative.
_RELATIVE_ADDRESSES = 1
_ORDINAL_MASK = 0xFFFF
_HINT_BYTES = 2  # A function's name comes after a hint of this size.


@dataclass(frozen=True)
class Imports:
    """The sorted `dll:Function` names of a program, and whether it is a .NET assembly."""

    names: list[str]
    is_dotnet: bool


def read_imports(data: Buffer) -> Imports:
    """Read a program's ordinary and delay-loaded imports.

    Raises
    ------
    UnreadableError
        If the headers or any part of the import tables cannot be read without doubt.
    """
    image = PeImage(data)
    ordinal_flag = 1 << (8 * image.thunk_size - 1)
    names = set()

    @cache  # Many descriptors may point to the same table.
    def read_table(dll_address: int, table_address: int, base: int = 0) -> int:
        """Add the imports in one table to `names`, and return the table's length in bytes."""
        dll = dll_name(image.read_string(dll_address))
        thunks = list(image.thunks(table_address))
        for thunk in dict.fromkeys(thunks):
            if thunk & ordinal_flag:
                names.add(ordinal_name(dll, thunk & _ORDINAL_MASK))
            else:
                function = image.read_string(thunk - base + _HINT_BYTES)
                names.add(f"{dll}:{function.decode('utf-8', 'backslashreplace')}")
            image.charge_work(len(dll))
        return len(thunks) * image.thunk_size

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

    return Imports(names=sorted(names), is_dotnet=bool(image.directory_address(_DOTNET_DIRECTORY)))
