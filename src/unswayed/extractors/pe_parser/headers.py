"""Reading the few fields of a PE file's headers that lead to its imports and its signature.

A file starts with the DOS header, which points to the PE signature. After that come the COFF
header, the optional header, and the table of sections. The optional header ends in a list of *data
directories*, which give the addresses of the import tables, among others.

Two fields say how long that list is, and they need not agree:

- `NumberOfRvaAndSizes` counts the entries. The Windows loader uses any entry below that count, even
  one that lies beyond `SizeOfOptionalHeader` and so overlaps the section table.
- `SizeOfOptionalHeader` only tells the loader where the section table starts. It may leave room for
  entries beyond the count. The loader ignores those, but delay imports work without the loader.

An entry is therefore read if either field includes it, so lowering one of them hides no import.
"""

import struct
from typing import NamedTuple

from unswayed.extractors.base import Buffer, UnreadableError

_DOS_HEADER = struct.Struct("<60xI")  # e_lfanew, which is the offset of the signature
# The signature, Machine, NumberOfSections and SizeOfOptionalHeader.
_COFF_HEADER = struct.Struct("<4sHH12xH2x")
_MAGIC = struct.Struct("<H")

# The optional header's magic numbers, for 32-bit and for 64-bit programs.
_PE32 = 0x10B
_PE32_PLUS = 0x20B
_MAGIC_OF_MACHINE = {0x14C: _PE32, 0x8664: _PE32_PLUS, 0xAA64: _PE32_PLUS}  # x86, x64, ARM64
# ImageBase, SectionAlignment, FileAlignment, SizeOfHeaders and NumberOfRvaAndSizes.
_OPTIONAL_HEADERS = {
    _PE32: struct.Struct("<28xIII20xI28xI"),
    _PE32_PLUS: struct.Struct("<24xQII20xI44xI"),
}

_DIRECTORY = struct.Struct("<I4x")  # The address. The size that follows it is not needed.
_MAX_DIRECTORIES = 16
_SECTION = struct.Struct("<8x4I16x")

_DAMAGED = "its PE headers are missing, cut off or damaged"


class Headers(NamedTuple):
    """What the headers say about where a file's parts lie in memory."""

    is_64_bit: bool
    image_base: int
    section_alignment: int
    file_alignment: int
    declared_size: int
    """`SizeOfHeaders`, which is how much of the file's start the loader maps."""
    directories: list[int]
    """The address of each data directory, where 0 means that it is absent."""
    optional_start: int
    """The file offset of the optional header."""
    directories_start: int
    """The file offset of the list of data directories."""
    directories_end: int
    """The file offset at which the list of data directories ends."""
    sections: list[tuple[int, int, int, int]]
    """Each section's `VirtualSize`, `VirtualAddress`, `SizeOfRawData` and `PointerToRawData`."""


def read_headers(data: Buffer) -> Headers:
    """Return a file's headers, or raise UnreadableError if they are incomplete or ambiguous."""
    if data[:2] != b"MZ":
        raise UnreadableError("it is not a Windows program: it does not start with MZ")
    (coff_start,) = _DOS_HEADER.unpack(_read(data, 0, _DOS_HEADER.size))
    signature, machine, n_sections, optional_size = _COFF_HEADER.unpack(
        _read(data, coff_start, _COFF_HEADER.size)
    )
    if signature != b"PE\0\0":
        raise UnreadableError(_DAMAGED)

    optional_start = coff_start + _COFF_HEADER.size
    (magic,) = _MAGIC.unpack(_read(data, optional_start, _MAGIC.size))
    if magic not in _OPTIONAL_HEADERS or magic != _MAGIC_OF_MACHINE.get(machine, magic):
        raise UnreadableError("its headers do not agree on whether it is 32- or 64-bit")
    layout = _OPTIONAL_HEADERS[magic]
    image_base, section_alignment, file_alignment, declared_size, n_counted = layout.unpack(
        _read(data, optional_start, layout.size)
    )

    n_with_room = (optional_size - layout.size) // _DIRECTORY.size
    n_directories = min(max(n_counted, n_with_room), _MAX_DIRECTORIES)
    directories_start = optional_start + layout.size
    directories = _read(data, directories_start, n_directories * _DIRECTORY.size)
    sections = _read(data, optional_start + optional_size, n_sections * _SECTION.size)
    return Headers(
        is_64_bit=magic == _PE32_PLUS,
        image_base=image_base,
        section_alignment=section_alignment,
        file_alignment=file_alignment,
        declared_size=declared_size,
        directories=[address for (address,) in _DIRECTORY.iter_unpack(directories)],
        optional_start=optional_start,
        directories_start=directories_start,
        directories_end=directories_start + len(directories),
        sections=list(_SECTION.iter_unpack(sections)),
    )


def _read(data: Buffer, offset: int, size: int) -> bytes:
    """Return exactly `size` bytes of the file."""
    block = data[offset : offset + size]
    if len(block) < size:
        raise UnreadableError(_DAMAGED)
    return block
