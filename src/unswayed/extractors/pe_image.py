"""A PE file's bytes by address, as the loader would lay them out. LIEF reads the headers."""

import mmap
import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import lief

_PAGE, _SECTOR = 0x1000, 0x200
_PE32, _PE32_PLUS = 0x10B, 0x20B
_THUNKS = {_PE32: struct.Struct("<I"), _PE32_PLUS: struct.Struct("<Q")}
_MAGIC_OF_MACHINE = {0x14C: _PE32, 0x8664: _PE32_PLUS, 0xAA64: _PE32_PLUS}
# Tables may share their bytes, so a small file can spell out far more than it holds.
_WORK_ALLOWANCE, _WORK_PER_BYTE, _WORK_PER_THUNK = 1 << 26, 64, 32

Buffer = bytes | mmap.mmap


class Unreadable(Exception):
    """The import tables cannot be read whole. The message says why."""


@dataclass(frozen=True)
class _Region:
    """The addresses from `start` to `end` hold the file's bytes from `offset` on."""

    start: int
    end: int
    offset: int


class Image:
    """Nothing is loaded or run. A read gives all that was asked for, or raises Unreadable."""

    def __init__(self, data: Buffer) -> None:
        binary = _parse_headers(data)
        optional = binary.optional_header
        self.base: int = optional.imagebase
        self.header_size: int = optional.sizeof_headers
        self.thunk = _thunk_layout(binary, data)
        self._data = data
        self._directories = [entry.rva for entry in binary.data_directories]
        self._regions = _regions(binary, len(data))
        self._starts = [region.start for region in self._regions]
        self._work_left = _WORK_ALLOWANCE + _WORK_PER_BYTE * len(data)

    def directory(self, index: int) -> int:
        return int(self._directories[index]) if index < len(self._directories) else 0

    def records(self, directory: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Like the loader, go on to a record of zeros, whatever size the directory claims."""
        size, start = struct.calcsize(layout), self.directory(directory)
        for address in count(start, size) if start else ():
            record = struct.unpack(layout, self.read(address, size))
            if not any(record):
                return
            yield record

    def thunks(self, address: int) -> Iterator[int]:
        size = self.thunk.size
        while True:
            block = self._piece(address, 32 * size)
            block = block[: len(block) - len(block) % size] or self.read(address, size)
            for (thunk,) in self.thunk.iter_unpack(block):
                if not thunk:
                    return
                self.charge(_WORK_PER_THUNK)
                yield thunk
            address += len(block)

    def read(self, address: int, size: int) -> bytes:
        found = self._piece(address, size)
        while len(found) < size:
            found += self._piece(address + len(found), size - len(found))
        return found

    def text(self, address: int) -> bytes:
        pieces = []
        while True:
            piece, end, _ = self._piece(address, 128).partition(b"\0")
            pieces.append(piece)
            self.charge(len(piece))
            if end:
                return b"".join(pieces)
            address += len(piece)

    def charge(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise Unreadable("its import tables overlap, and spell out too much for its size")

    def _piece(self, address: int, most: int) -> bytes:
        """At least one byte and at most `most`, all from one region."""
        region = self._regions[bisect_right(self._starts, address) - 1]
        if not region.start <= address < region.end:
            raise Unreadable(f"its import tables point outside the stored image, to {address:#x}")
        offset = region.offset + address - region.start
        found = self._data[offset : offset + min(most, region.end - address)]
        if not found:
            raise Unreadable("the file ends in the middle of its import tables")
        return found


def _parse_headers(data: Buffer) -> Any:
    if data[:2] != b"MZ":
        raise Unreadable("it is not a Windows program: it does not start with MZ")
    lief.logging.disable()
    config = lief.PE.ParserConfig()
    config.parse_imports = config.parse_exports = config.parse_reloc = False
    config.parse_rsrc = config.parse_signature = False
    # Given only the first page, LIEF skips symbols and debug data, which take most of its time.
    for size in _PAGE, len(data):
        binary = lief.PE.parse(data[:size], config)
        if binary and len(binary.sections) == binary.header.numberof_sections:
            return binary
    raise Unreadable("its PE headers are missing, cut off or damaged")


def _thunk_layout(binary: Any, data: Buffer) -> struct.Struct:
    """LIEF guesses where the header's magic number is wrong, and may then find no imports."""
    start = binary.dos_header.addressof_new_exeheader
    machine, magic = struct.unpack_from("<4xH18xH", data, start)
    if magic not in _THUNKS or magic != _MAGIC_OF_MACHINE.get(machine, magic):
        raise Unreadable("its headers do not agree on whether it is 32- or 64-bit")
    return _THUNKS[magic]


def _regions(binary: Any, file_size: int) -> list[_Region]:
    optional = binary.optional_header
    alignment = optional.section_alignment
    sections = sorted(binary.sections, key=lambda section: section.virtual_address)
    if alignment < _PAGE:  # the loader maps such a file as it lies
        if any(s.sizeof_raw_data and s.virtual_address != s.pointerto_raw_data for s in sections):
            raise Unreadable("its sections are aligned below a page but do not lie in place")
        return [_Region(0, file_size, 0)]
    regions = [_Region(0, _round_up(optional.sizeof_headers, _SECTOR), 0)]
    for section in sections:
        pointer, raw = section.pointerto_raw_data, section.sizeof_raw_data
        if pointer and raw:
            offset = pointer - pointer % _SECTOR  # the loader reads whole sectors
            stored = _round_up(pointer + raw, _SECTOR) - offset
            size = min(stored, _round_up(section.virtual_size or raw, alignment))
            regions.append(_Region(section.virtual_address, section.virtual_address + size, offset))
    if any(earlier.end > later.start for earlier, later in pairwise(regions)):
        raise Unreadable("its sections overlap, so an address has two meanings")
    return regions


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit
