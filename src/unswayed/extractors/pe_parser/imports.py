"""Reading all imports of a Windows program, or none.

Adding an import must never make another one vanish, or no certificate would hold. General-purpose
parsers cannot promise that: they stop after some number of entries, or skip names that they find
invalid, without raising an error. So the tables are walked here.

The terms are those of Microsoft's "PE Format" specification. A *descriptor* names one DLL and
points to its tables. A *thunk* is an entry of such a table: an ordinal, or the address of a name.
"""

import struct
from dataclasses import dataclass

from unswayed.data.import_names import dll_name, imports_dotnet, ordinal_name
from unswayed.extractors.base import Buffer, UnreadableError
from unswayed.extractors.pe_parser.image import PeImage, WorkLimitError

# Positions in the optional header's list of data directories.
_IMPORT_DIRECTORY = 1
_DELAY_IMPORT_DIRECTORY = 13
_DOTNET_DIRECTORY = 14
_IMPORT_DESCRIPTOR = struct.Struct("<5I")
_DELAY_DESCRIPTOR = struct.Struct("<8I")
# The bit of a delay descriptor's attributes which says that its addresses are relative.
_RELATIVE_ADDRESSES = 1
_ORDINAL_MASK = 0xFFFF
_ADDRESS_MASK = 0xFFFF_FFFF  # A loader may ignore the upper half of a 64-bit thunk.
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
    reader = _TableReader(image)
    reader.read_ordinary_imports()
    reader.read_delay_imports()
    # Linkers sort each table, and keeping that order makes the sort quick.
    names = dict.fromkeys(reader.names)
    is_dotnet = bool(image.directory_address(_DOTNET_DIRECTORY)) or imports_dotnet(names)
    return Imports(names=sorted(names), is_dotnet=is_dotnet)


class _TableReader:
    """Walks the descriptors of one file, and collects the imports of their tables in `names`.

    Where loaders and other parsers disagree about a table, it reads what any of them would.
    """

    def __init__(self, image: PeImage) -> None:
        self.names: list[str] = []
        self._image = image
        self._dlls: dict[int, str] = {}
        self._table_lengths: dict[tuple[int, int, int, bool], int] = {}

    def read_ordinary_imports(self) -> None:
        """Read the import directory, up to a descriptor of zeros.

        The loader also stops at a descriptor without addresses that has, say, a time stamp, and
        other parsers do not. What follows it is read too, for as long as it makes sense.
        """
        is_past_end = False
        try:
            for descriptor in self._image.descriptors(_IMPORT_DIRECTORY, _IMPORT_DESCRIPTOR):
                lookup_table, _, _, dll_address, address_table = descriptor
                if lookup_table or dll_address or address_table:
                    self._read_descriptor(dll_address, lookup_table, address_table)
                else:
                    is_past_end = True
        except UnreadableError as error:
            if not is_past_end or isinstance(error, WorkLimitError):
                raise

    def read_delay_imports(self) -> None:
        image = self._image
        for descriptor in image.descriptors(_DELAY_IMPORT_DIRECTORY, _DELAY_DESCRIPTOR):
            attributes, dll_address, _, _, name_table, *_ = descriptor
            if not dll_address or not name_table:
                raise UnreadableError(
                    "a delay descriptor is neither complete nor the end of the table"
                )
            # Early linkers wrote absolute addresses here.
            is_absolute = not attributes & _RELATIVE_ADDRESSES and dll_address >= image.base
            base = image.base if is_absolute else 0
            self._read_table(dll_address - base, name_table - base, base)

    def _read_descriptor(self, dll_address: int, lookup_table: int, address_table: int) -> None:
        if not dll_address or not (lookup_table or address_table):
            raise UnreadableError(
                "an import descriptor is neither complete nor the end of the table"
            )
        lookup_length = self._read_table(dll_address, lookup_table) if lookup_table else 0
        if address_table:
            # Loaders differ in when they take names from the address table instead. So it is read
            # too, except for the entries that are covered by a lookup table outside the headers.
            covered = lookup_length if lookup_table >= self._image.header_size else 0
            self._read_table(dll_address, address_table + covered, is_surplus=covered > 0)

    def _read_table(
        self, dll_address: int, table_address: int, base: int = 0, is_surplus: bool = False
    ) -> int:
        """Add the imports in one table to `names`, and return the table's length in bytes.

        `is_surplus` marks the part of an address table that lies beyond the end of its lookup
        table. It need not hold thunks at all, so an entry that points past the image is skipped.
        """
        image = self._image
        key = dll_address, table_address, base, is_surplus
        if key not in self._table_lengths:  # Many descriptors may point to the same table.
            if dll_address not in self._dlls:
                self._dlls[dll_address] = dll_name(*image.read_strings([dll_address]))
            if not is_surplus:
                image.check_stored(table_address)
            thunks = image.thunks(table_address)
            self._table_lengths[key] = len(thunks) * image.thunk_size
            if is_surplus:
                thunks = [thunk for thunk in thunks if _may_be_import(image, thunk)]
            if thunks:
                self.names += _import_names(image, self._dlls[dll_address], thunks, base)
        return self._table_lengths[key]


def _may_be_import(image: PeImage, thunk: int) -> bool:
    """Return whether a thunk is an ordinal, or an address in the image for some loader."""
    return thunk >= _ordinal_flag(image) or thunk & _ADDRESS_MASK < image.end


def _ordinal_flag(image: PeImage) -> int:
    return 1 << (8 * image.thunk_size - 1)


def _import_names(image: PeImage, dll: str, thunks: list[int], base: int) -> list[str]:
    """Return the feature of each distinct thunk. `base` is subtracted from a name's address."""
    ordinal_flag = _ordinal_flag(image)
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
