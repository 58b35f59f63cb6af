"""Reading a PE file by address, as the Windows loader would lay it out in memory.

The import tables point to each other by relative virtual address (RVA), not by file offset. This
module maps the one to the other, from the file's headers. It refuses a file in which that mapping
is ambiguous, since we might then read other imports than Windows would.

A section may be longer in memory than in the file, and the loader fills the rest with zeros. Those
zeros may end a table or a name. Nothing may start in them, since only the running program could
put anything there.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count
from operator import itemgetter

from unswayed.extractors.base import Buffer, UnreadableError
from unswayed.extractors.pe_parser.headers import Headers, read_headers

_PAGE_BYTES = 0x1000
_SECTOR_BYTES = 0x200

# Tables and names may overlap, so a small file can describe far more text than it holds. The work
# on one file is therefore limited. One unit is one byte of a name.
_BASE_WORK_LIMIT = 1 << 26
_WORK_LIMIT_PER_FILE_BYTE = 64
_WORK_PER_THUNK = 32
_WORK_PER_DESCRIPTOR = 64

_THUNK_BATCH_SIZE = 16
_THUNK_CODES = {4: "I", 8: "Q"}  # The `struct` code for each size of thunk.

# A start address, an end address, and the offset in the file of the bytes between them.
_Region = tuple[int, int, int]


class WorkLimitError(UnreadableError):
    """Reading a file would take more work than is allowed."""

    def __init__(self) -> None:
        super().__init__("its import tables overlap, and hold too much for its size")


class PeImage:
    """A PE file whose bytes are read by address. Nothing is loaded or run.

    Each method gives all that was asked for, or raises UnreadableError. If `work_limit` is given,
    it replaces the limit that follows from the file's size.
    """

    def __init__(self, data: Buffer, work_limit: int | None = None) -> None:
        headers = read_headers(data)
        self.base = headers.image_base
        self.header_size = headers.declared_size
        self.thunk_size = 8 if headers.is_64_bit else 4
        self._data = data
        self._directories = headers.directories
        self._regions = _map_regions(headers, len(data))
        self._region_starts = [start for start, _, _ in self._regions]
        self._headers = headers
        self._work_left = work_limit or _BASE_WORK_LIMIT + _WORK_LIMIT_PER_FILE_BYTE * len(data)

    def directory_address(self, index: int) -> int:
        """Return the address of a data directory, or 0 if the file does not have it."""
        return self._directories[index] if index < len(self._directories) else 0

    def check_stored(self, address: int) -> None:
        """Raise UnreadableError unless the loader takes the byte at an address from the file."""
        self._region_at(address)

    @cached_property
    def end(self) -> int:
        """An address above everything that the loader could map."""
        headers = self._headers
        ends = (start + max(size, raw_size) for size, start, raw_size, _ in headers.sections)
        end = max(headers.declared_size, self._regions[-1][1], *ends)
        return _round_up(end, max(headers.section_alignment, _PAGE_BYTES))

    def descriptors(self, directory: int, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
        """Yield the fields of each descriptor in a data directory.

        Like the loader, this goes on to a descriptor of zeros, whatever size the directory claims.
        """
        start = self.directory_address(directory)
        if not start:
            return
        self.check_stored(start)
        for address in count(start, layout.size):
            fields = layout.unpack(self.read(address, layout.size))
            if not any(fields):
                return
            self.charge_work(_WORK_PER_DESCRIPTOR)
            yield fields

    def thunks(self, address: int) -> list[int]:
        """Return the entries of the table at an address, up to the zero that ends it."""
        size = self.thunk_size
        thunks: list[int] = []
        while True:
            block = self._read_up_to(address, _THUNK_BATCH_SIZE * size)
            if len(block) < size:  # The next thunk spans two regions.
                block = self.read(address, size)
            batch = struct.unpack_from(f"<{len(block) // size}{_THUNK_CODES[size]}", block)
            length = batch.index(0) if 0 in batch else len(batch)
            self.charge_work(_WORK_PER_THUNK * length)
            thunks += batch[:length]
            if length < len(batch):
                return thunks
            address += length * size

    def read(self, address: int, size: int) -> bytes:
        """Return exactly `size` bytes, which may span adjacent regions."""
        block = self._read_up_to(address, size)
        while len(block) < size:
            block += self._read_up_to(address + len(block), size - len(block))
        return block

    def read_strings(self, addresses: Iterable[int]) -> list[bytes]:
        """Return the zero-terminated string at each address, however long it is."""
        data = self._data
        strings = []
        start = end = shift = 0
        for address in addresses:
            if not start <= address < end:  # Most strings are in the same region as the last.
                start, end, offset = self._region_at(address)
                shift = offset - start
            first = address + shift
            last = data.find(b"\0", first, end + shift)
            if last < 0:
                strings.append(self._read_string_across_regions(address))
            else:
                self.charge_work(last - first)
                strings.append(data[first:last])
        return strings

    def charge_work(self, work: int) -> None:
        """Count work against the file's limit, and raise WorkLimitError once that is exceeded."""
        self._work_left -= work
        if self._work_left < 0:
            raise WorkLimitError

    def _read_string_across_regions(self, address: int) -> bytes:
        blocks = []
        while True:
            block, terminator, _ = self._read_up_to(address, _SECTOR_BYTES).partition(b"\0")
            blocks.append(block)
            self.charge_work(len(block))
            if terminator:
                return b"".join(blocks)
            address += len(block)

    def _read_up_to(self, address: int, max_size: int) -> bytes:
        """Return at least one byte and at most `max_size`, all from one region."""
        start, end, offset = self._regions[bisect_right(self._region_starts, address) - 1]
        if not start <= address < end:
            return bytes(min(max_size, self._end_of_zeros_at(address) - address))
        offset += address - start
        block = self._data[offset : offset + min(max_size, end - address)]
        if not block:
            raise UnreadableError("the file ends in the middle of its import tables")
        return block

    def _region_at(self, address: int) -> _Region:
        start, end, _ = region = self._regions[bisect_right(self._region_starts, address) - 1]
        if not start <= address < end:
            raise _outside_image(address)
        return region

    def _end_of_zeros_at(self, address: int) -> int:
        index = bisect_right(self._zero_ranges, address, key=itemgetter(0))
        if not index or address >= self._zero_ranges[index - 1][1]:
            raise _outside_image(address)
        return self._zero_ranges[index - 1][1]

    @cached_property
    def _zero_ranges(self) -> list[tuple[int, int]]:
        return _map_zeros(self._headers, self._regions)


def _outside_image(address: int) -> UnreadableError:
    return UnreadableError(f"its import tables point outside the stored image, to {address:#x}")


def _map_regions(headers: Headers, file_size: int) -> list[_Region]:
    """Return the ranges of addresses that the loader fills from the file, in order."""
    alignment = headers.section_alignment
    if alignment < _PAGE_BYTES:
        # The loader maps such a file as a whole, so each address equals its file offset.
        for _, start, raw_size, raw_offset in headers.sections:
            if raw_size and start != raw_offset:
                raise UnreadableError(
                    "its sections are aligned to less than a page, but their addresses differ "
                    "from their file offsets"
                )
        return [(0, file_size, 0)]

    end = _round_up(headers.declared_size, _SECTOR_BYTES)
    regions = [(0, end, 0)]
    # The loader reads the data directories from memory, so a section there would replace them.
    end = max(end, headers.directories_end)
    for virtual_size, start, raw_size, raw_offset in sorted(headers.sections, key=itemgetter(1)):
        if not raw_offset or not raw_size:
            continue
        if start < end:
            raise UnreadableError("its sections overlap, so an address has two meanings")
        offset = raw_offset - raw_offset % _SECTOR_BYTES  # The loader reads whole sectors.
        stored_size = _round_up(raw_offset + raw_size, _SECTOR_BYTES) - offset
        end = start + min(stored_size, _round_up(virtual_size or raw_size, alignment))
        regions.append((start, end, offset))
    return regions


def _map_zeros(headers: Headers, regions: list[_Region]) -> list[tuple[int, int]]:
    """Return ranges of addresses that every loader fills with zeros, in order.

    There are none if a section starts inside another one, since the file could then supply them.
    """
    alignment = headers.section_alignment
    if alignment < _PAGE_BYTES:
        return []
    # Loaders differ in whether they round a section's data up to a sector or to `FileAlignment`.
    unit = max(headers.file_alignment, _SECTOR_BYTES)
    ranges = []
    end = _round_up(regions[0][1], alignment)
    for virtual_size, start, raw_size, raw_offset in sorted(headers.sections, key=itemgetter(1)):
        if start < end:
            return []
        end = start + _round_up(virtual_size or raw_size, alignment)
        offset = raw_offset - raw_offset % _SECTOR_BYTES
        sizes = _round_up(raw_offset + raw_size, unit) - offset, _round_up(raw_size, unit)
        zeros_start = start + max(sizes) if raw_size else start
        if zeros_start < end:
            ranges.append((zeros_start, end))
    return ranges


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit
