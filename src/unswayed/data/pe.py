"""The imports of one Windows program, read whole or not at all.

Adding an import must never make another one vanish, or every certificate is void. LIEF's
import list cannot promise that: it stops at 65,536 entries a DLL and skips names that it
dislikes, without raising. So LIEF reads the headers, and the tables are walked here.
"""

import mmap
import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any
from urllib.parse import quote_from_bytes

import lief

from unswayed.threats.twins import ordinals

_IMPORT_DIRECTORY, _DELAY_DIRECTORY, _DOTNET_DIRECTORY = 1, 13, 14
_PAGE, _SECTOR = 0x1000, 0x200
# Tables may share their bytes, so a small file can spell out far more than it holds.
_WORK_PER_BYTE, _WORK_ALLOWANCE = 64, 1 << 26
# A DLL's name may neither hold the colon that ends it nor start like `@` evidence.
_DLL_CHARACTERS = bytes(c for c in range(0x20, 0x7F) if c not in b":@%")

Buffer = bytes | mmap.mmap


class Unreadable(Exception):
    """The import tables cannot be read whole. The message says why."""


@dataclass(frozen=True)
class Imports:
    names: list[str]
    dotnet: bool


def read_imports(data: Buffer) -> Imports:
    """Ordinary and delay imports, as sorted `dll:Function` names."""
    image = _Image(data)
    names = set()
    for dll_address, table, base in dict.fromkeys([*_descriptors(image), *_delayed(image)]):
        dll = quote_from_bytes(image.text(dll_address).lower(), _DLL_CHARACTERS)
        for thunk in image.thunks(table):
            if thunk >> (8 * image.thunk.size - 1):
                function = f"#{thunk & 0xFFFF}"
                function = ordinals().get((dll, function), function)
            else:
                name = image.text(thunk - base + 2)  # after a two-byte hint
                function = name.decode("utf-8", "backslashreplace")
            image.charge(len(dll) + 32)
            names.add(f"{dll}:{function}")
    return Imports(sorted(names), bool(image.directory(_DOTNET_DIRECTORY)))


def _descriptors(image: "_Image") -> Iterator[tuple[int, int, int]]:
    """For each DLL: where its name is, where its table is, and what its addresses count from."""
    for lookup, _, _, name, addresses in image.records(_IMPORT_DIRECTORY, "<5I"):
        if not name or not addresses:
            raise Unreadable("an import descriptor is neither complete nor the end of the table")
        yield name, lookup or addresses, 0


def _delayed(image: "_Image") -> Iterator[tuple[int, int, int]]:
    for attributes, name, _, _, table, *_ in image.records(_DELAY_DIRECTORY, "<8I"):
        if not name or not table:
            raise Unreadable("a delay descriptor is neither complete nor the end of the table")
        # Early linkers wrote absolute addresses here.
        base = image.base if not attributes & 1 and name >= image.base else 0
        yield name - base, table - base, base


@dataclass(frozen=True)
class _Region:
    """Memory from `start` to `end`: `stored` bytes of the file from `offset`, then zeros."""

    start: int
    end: int
    offset: int
    stored: int


class _Image:
    """The file as the loader would lay it out in memory. Nothing is loaded or run."""

    def __init__(self, data: Buffer) -> None:
        binary = _parse_headers(data)
        optional = binary.optional_header
        self.base: int = optional.imagebase
        self.thunk = struct.Struct("<I" if optional.magic == lief.PE.PE_TYPE.PE32 else "<Q")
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

    def thunks(self, start: int) -> Iterator[int]:
        for address in count(start, self.thunk.size):
            (thunk,) = self.thunk.unpack(self.read(address, self.thunk.size))
            if not thunk:
                return
            yield thunk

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
            raise Unreadable(f"its import tables point outside the image, to {address:#x}")
        inside, most = address - region.start, min(most, region.end - address)
        if inside >= region.stored:
            return bytes(most)
        offset = region.offset + inside
        found = self._data[offset : offset + min(most, region.stored - inside)]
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


def _regions(binary: Any, file_size: int) -> list[_Region]:
    optional = binary.optional_header
    alignment = optional.section_alignment
    sections = sorted(binary.sections, key=lambda section: section.virtual_address)
    if alignment < _PAGE:  # the loader maps such a file as it lies
        if any(s.sizeof_raw_data and s.virtual_address != s.pointerto_raw_data for s in sections):
            raise Unreadable("its sections are aligned below a page but do not lie in place")
        return [_Region(0, file_size, 0, file_size)]
    first = sections[0].virtual_address if sections else _round_up(file_size, alignment)
    regions = [_Region(0, first, 0, _round_up(optional.sizeof_headers, _SECTOR))]
    for section in sections:
        start, pointer, raw = (
            section.virtual_address,
            section.pointerto_raw_data,
            section.sizeof_raw_data,
        )
        size = _round_up(section.virtual_size or raw, alignment)
        offset = pointer - pointer % _SECTOR  # the loader reads whole sectors
        stored = _round_up(pointer + raw, _SECTOR) - offset if pointer and raw else 0
        if size:
            regions.append(_Region(start, start + size, offset, stored))
    if any(earlier.end > later.start for earlier, later in pairwise(regions)):
        raise Unreadable("its sections overlap, so an address has two meanings")
    return regions


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit
