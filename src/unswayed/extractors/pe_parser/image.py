"""Reading a PE file by address, as the Windows loader would lay it out in memory.

The import tables point to each other by relative virtual address (RVA), not by file offset. This
module maps the one to the other, from the headers that LIEF parses. It refuses a file in which
that mapping is ambiguous, since we might then read other imports than Windows would.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import lief

from unswayed.extractors.base import Buffer, UnreadableError

_PAGE_BYTES = 0x1000
_SECTOR_BYTES = 0x200

# The optional header's magic numbers, for 32-bit and for 64-bit programs.
_PE32 = 0x10B
_PE32_PLUS = 0x20B
_THUNK_LAYOUTS = {_PE32: struct.Struct("<I"), _PE32_PLUS: struct.Struct("<Q")}
_MAGIC_OF_MACHINE = {0x14C: _PE32, 0x8664: _PE32_PLUS, 0xAA64: _PE32_PLUS}  # x86, x64, ARM64
_MACHINE_AND_MAGIC = struct.Struct("<4xH18xH")  # It starts at the PE signature.

# Tables and names may overlap, so a small file can describe far more text than it holds. The work
# on one file is therefore limited. One unit is one byte of a name.
_BASE_WORK_LIMIT = 1 << 26
_WORK_LIMIT_PER_FILE_BYTE = 64
_WORK_PER_THUNK = 32

_THUNK_BATCH_SIZE = 32
_STRING_BLOCK_BYTES = 128


@dataclass(frozen=True)
class _Region:
    """A range of addresses, from `start` up to `end`, that holds the file's bytes from `offset`."""

    start: int
    end: int
    offset: int


class PeImage:
    """A PE file whose bytes are read by address. Nothing is loaded or run.

    Each method gives all that was asked for, or raises UnreadableError.
    """

    def __init__(self, data: Buffer) -> None:
        headers = _parse_headers(data)
        self.base: int = headers.optional_header.imagebase
        self.header_size: int = headers.optional_header.sizeof_headers
        self._thunk_layout = _find_thunk_layout(headers, data)
        self.thunk_size = self._thunk_layout.size
        self._data = data
        self._directories = [entry.rva for entry in headers.data_directories]
        self._regions = _map_regions(headers, len(data))
        self._region_starts = [region.start for region in self._regions]
        self._work_left = _BASE_WORK_LIMIT + _WORK_LIMIT_PER_FILE_BYTE * len(data)

    def directory_address(self, index: int) -> int:
        """Return the address of a data directory, or 0 if the file does not have it."""
        return int(self._directories[index]) if index < len(self._directories) else 0

    def descriptors(self, directory: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Yield the fields of each descriptor in a data directory.

        Like the loader, this goes on to a descriptor of zeros, whatever size the directory claims.
        """
        start = self.directory_address(directory)
        if not start:
            return
        size = struct.calcsize(layout)
        for address in count(start, size):
            fields = struct.unpack(layout, self.read(address, size))
            if not any(fields):
                return
            yield fields

    def thunks(self, address: int) -> Iterator[int]:
        """Yield the entries of the table at an address, up to the zero that ends it."""
        size = self.thunk_size
        while True:
            block = self._read_up_to(address, _THUNK_BATCH_SIZE * size)
            # Keep only whole thunks. If there is none, the next one spans two regions.
            block = block[: len(block) - len(block) % size] or self.read(address, size)
            for (thunk,) in self._thunk_layout.iter_unpack(block):
                if not thunk:
                    return
                self.charge_work(_WORK_PER_THUNK)
                yield thunk
            address += len(block)

    def read(self, address: int, size: int) -> bytes:
        """Return exactly `size` bytes, which may span adjacent regions."""
        block = self._read_up_to(address, size)
        while len(block) < size:
            block += self._read_up_to(address + len(block), size - len(block))
        return block

    def read_string(self, address: int) -> bytes:
        """Return the zero-terminated string at an address, however long it is."""
        blocks = []
        while True:
            block, terminator, _ = self._read_up_to(address, _STRING_BLOCK_BYTES).partition(b"\0")
            blocks.append(block)
            self.charge_work(len(block))
            if terminator:
                return b"".join(blocks)
            address += len(block)

    def charge_work(self, work: int) -> None:
        """Count work against the file's limit, and raise UnreadableError once that is exceeded."""
        self._work_left -= work
        if self._work_left < 0:
            raise UnreadableError("its import tables overlap, and hold too much for its size")

    def _read_up_to(self, address: int, max_size: int) -> bytes:
        """Return at least one byte and at most `max_size`, all from one region."""
        region = self._regions[bisect_right(self._region_starts, address) - 1]
        if not region.start <= address < region.end:
            raise UnreadableError(
                f"its import tables point outside the stored image, to {address:#x}"
            )
        offset = region.offset + address - region.start
        block = self._data[offset : offset + min(max_size, region.end - address)]
        if not block:
            raise UnreadableError("the file ends in the middle of its import tables")
        return block


def _parse_headers(data: Buffer) -> Any:
    """Return LIEF's `Binary` for a file, with its headers and complete section table only."""
    if data[:2] != b"MZ":
        raise UnreadableError("it is not a Windows program: it does not start with MZ")
    lief.logging.disable()
    config = lief.PE.ParserConfig()
    config.parse_imports = config.parse_exports = config.parse_reloc = False
    config.parse_rsrc = config.parse_signature = False
    # Given only the first page, LIEF skips symbols and debug data, which take most of its time.
    for size in _PAGE_BYTES, len(data):
        headers = lief.PE.parse(data[:size], config)
        if headers and len(headers.sections) == headers.header.numberof_sections:
            return headers
    raise UnreadableError("its PE headers are missing, cut off or damaged")


def _find_thunk_layout(headers: Any, data: Buffer) -> struct.Struct:
    """Return the layout of a thunk, which has 32 or 64 bits.

    The header's fields are read directly. If the magic number is wrong, LIEF guesses the right one,
    and a wrong guess could hide imports.
    """
    signature_offset = headers.dos_header.addressof_new_exeheader
    machine, magic = _MACHINE_AND_MAGIC.unpack_from(data, signature_offset)
    if magic not in _THUNK_LAYOUTS or magic != _MAGIC_OF_MACHINE.get(machine, magic):
        raise UnreadableError("its headers do not agree on whether it is 32- or 64-bit")
    return _THUNK_LAYOUTS[magic]


def _map_regions(headers: Any, file_size: int) -> list[_Region]:
    """Return the ranges of addresses that the loader fills from the file, in order."""
    alignment = headers.optional_header.section_alignment
    sections = sorted(headers.sections, key=lambda section: section.virtual_address)
    if alignment < _PAGE_BYTES:
        # The loader maps such a file as a whole, so each address equals its file offset.
        for section in sections:
            if section.sizeof_raw_data and section.virtual_address != section.pointerto_raw_data:
                raise UnreadableError(
                    "its sections are aligned to less than a page, but their addresses differ "
                    "from their file offsets"
                )
        return [_Region(start=0, end=file_size, offset=0)]

    header_end = _round_up(headers.optional_header.sizeof_headers, _SECTOR_BYTES)
    regions = [_Region(start=0, end=header_end, offset=0)]
    for section in sections:
        raw_offset = section.pointerto_raw_data
        raw_size = section.sizeof_raw_data
        if not raw_offset or not raw_size:
            continue
        offset = raw_offset - raw_offset % _SECTOR_BYTES  # The loader reads whole sectors.
        stored_size = _round_up(raw_offset + raw_size, _SECTOR_BYTES) - offset
        size = min(stored_size, _round_up(section.virtual_size or raw_size, alignment))
        start = section.virtual_address
        regions.append(_Region(start=start, end=start + size, offset=offset))
    if any(earlier.end > later.start for earlier, later in pairwise(regions)):
        raise UnreadableError("its sections overlap, so an address has two meanings")
    return regions


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit
