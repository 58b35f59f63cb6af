"""The imports of one Windows program, read whole or not at all.

Adding an import must never make another one vanish, or every certificate is void. LIEF's
import list cannot promise that: it stops at 65,536 entries a DLL and skips names that it
dislikes, without raising. So LIEF reads the headers, and the tables are walked here.
"""

from dataclasses import dataclass
from functools import cache

from unswayed.data.imports import dll_name, ordinal_name
from unswayed.extractors.pe_image import Buffer, Image, Unreadable

_IMPORT_DIRECTORY, _DELAY_DIRECTORY, _DOTNET_DIRECTORY = 1, 13, 14


@dataclass(frozen=True)
class Imports:
    names: list[str]
    dotnet: bool


def read_imports(data: Buffer) -> Imports:
    """Ordinary and delay imports, as sorted `dll:Function` names."""
    image = Image(data)
    names = set()

    @cache
    def read_table(dll_address: int, table: int, base: int = 0) -> int:
        """Collect one DLL's names, and return the length of its table."""
        dll = dll_name(image.text(dll_address))
        thunks = list(image.thunks(table))
        for thunk in dict.fromkeys(thunks):
            if thunk >> (8 * image.thunk.size - 1):
                names.add(ordinal_name(dll, thunk & 0xFFFF))
            else:
                name = image.text(thunk - base + 2)  # after a two-byte hint
                names.add(f"{dll}:{name.decode('utf-8', 'backslashreplace')}")
            image.charge(len(dll))
        return len(thunks) * image.thunk.size

    for lookup, _, _, dll, addresses in image.records(_IMPORT_DIRECTORY, "<5I"):
        if not dll or not addresses:
            raise Unreadable("an import descriptor is neither complete nor the end of the table")
        length = read_table(dll, lookup) if lookup else 0
        # Loaders differ in when they take names from the address table instead, so it is read
        # wherever a lookup table does not plainly stand for it.
        read_table(dll, addresses + (length if lookup >= image.header_size else 0))
    for attributes, dll, _, _, table, *_ in image.records(_DELAY_DIRECTORY, "<8I"):
        if not dll or not table:
            raise Unreadable("a delay descriptor is neither complete nor the end of the table")
        # Early linkers wrote absolute addresses here.
        base = image.base if not attributes & 1 and dll >= image.base else 0
        read_table(dll - base, table - base, base)
    return Imports(sorted(names), bool(image.directory(_DOTNET_DIRECTORY)))
