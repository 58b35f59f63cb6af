"""Reading what a DEX file refers to, from its tables of strings, types and methods.

The layout is that of Android's "Dalvik executable format". All code in a file must name its
strings and methods through these tables, so nothing needs to be disassembled. From version 041,
one file may be a container of several, whose offsets count from the container's start.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from unswayed.extractors.base import UnreadableError

DEX_MAGIC = re.compile(rb"dex\n(\d{3})\0")
DEX_MAGIC_BYTES = 8

_VERSIONS = range(35, 42)
_FIRST_CONTAINER_VERSION = 41
_LITTLE_ENDIAN = 0x12345678
# The file's size, the byte order, and the length and offset of each of the three tables.
_HEADER = struct.Struct("<32xI4xI12xIIII16xII16x")
_CONTAINER_FIELDS = struct.Struct("<II")  # The container's size, and this header's offset.
_INDEX = struct.Struct("<I")
_METHOD = struct.Struct("<H2xI")  # The index of its class among the types, and that of its name.
_STRING = re.compile(rb"[\x80-\xff]{0,4}[\0-\x7f]([^\0]*)\0")  # Its length comes first.

_CONST_STRING = 0x1A
_CONST_STRING_JUMBO = 0x1B
_INVOKE_STATIC = re.compile(rb"\x71(?=[\x10\x20](..))", re.DOTALL)  # With one or two arguments.


@dataclass(frozen=True)
class Dex:
    """The tables of one DEX file. Strings stay in the format's variant of UTF-8."""

    strings: list[bytes]
    types: list[bytes]
    """The descriptor of each class, such as b"Ljava/net/URL;", and of each other type."""
    methods: list[tuple[bytes, bytes]]
    """The class and the name of each method, such as (b"Ljava/net/URL;", b"openStream")."""
    data: bytes
    """The file's own bytes, which hold its code."""

    def constant_arguments(self, method: tuple[bytes, bytes]) -> set[bytes]:
        """Return the strings that are loaded directly before a call of a static method.

        This looks for the bytes of the two instructions, so data could imitate them.
        """
        wanted = {index for index, each in enumerate(self.methods) if each == method}
        if not wanted:
            return set()
        indexes = set()
        for call in _INVOKE_STATIC.finditer(self.data, _HEADER.size):
            if int.from_bytes(call[1], "little") in wanted:
                before = self.data[call.start() - 6 : call.start()]
                if before[2] == _CONST_STRING:
                    indexes.add(int.from_bytes(before[4:], "little"))
                if before[0] == _CONST_STRING_JUMBO:
                    indexes.add(int.from_bytes(before[2:], "little"))
        return {self.strings[index] for index in indexes if index < len(self.strings)}


def read_dex(data: bytes) -> Iterator[Dex]:
    """Yield a DEX file, or each one in a container, or raise `UnreadableError`."""
    try:
        yield from _Reader(data).files()
    except (struct.error, IndexError) as error:
        raise UnreadableError("its DEX tables are damaged or cut off") from error


class _Reader:
    """Reads tables, and refuses to read more bytes than the file has, as overlaps would need."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._bytes_left = len(data)
        self._string_tables: dict[tuple[int, int], list[bytes]] = {}

    def files(self) -> Iterator[Dex]:
        start = 0
        while True:
            is_container = self._version(start) >= _FIRST_CONTAINER_VERSION
            dex = self._file(start)
            yield dex
            start += len(dex.data)
            if (
                not is_container
                or start >= _CONTAINER_FIELDS.unpack_from(self._data, _HEADER.size)[0]
            ):
                break
        if DEX_MAGIC.match(self._data, start):
            raise UnreadableError("a second DEX file follows it, which its header does not declare")

    def _version(self, start: int) -> int:
        magic = DEX_MAGIC.match(self._data, start)
        if magic is None:
            raise UnreadableError("it is not a DEX file")
        if int(magic[1]) not in _VERSIONS:
            raise UnreadableError(f"its DEX version ({magic[1].decode()}) is not supported")
        return int(magic[1])

    def _file(self, start: int) -> Dex:
        size, byte_order, n_strings, strings_at, n_types, types_at, n_methods, methods_at = (
            _HEADER.unpack_from(self._data, start)
        )
        if byte_order != _LITTLE_ENDIAN or not _HEADER.size <= size <= len(self._data) - start:
            raise UnreadableError("its DEX header is damaged, or it is cut off")
        strings = self._strings(n_strings, strings_at)
        types = [strings[index] for (index,) in self._table(_INDEX, n_types, types_at)]
        methods = self._table(_METHOD, n_methods, methods_at)
        return Dex(
            strings=strings,
            types=types,
            methods=[(types[owner], strings[name]) for owner, name in methods],
            data=self._data[start : start + size],
        )

    def _strings(self, count: int, offset: int) -> list[bytes]:
        """Return a table of strings, which the files of a container may share."""
        if (count, offset) not in self._string_tables:
            strings = []
            for (start,) in self._table(_INDEX, count, offset):
                match = _STRING.match(self._data, start)
                if match is None:
                    raise UnreadableError("one of its strings is damaged or cut off")
                self._spend(match.end() - start)
                strings.append(match[1])
            self._string_tables[count, offset] = strings
        return self._string_tables[count, offset]

    def _table(self, item: struct.Struct, count: int, offset: int) -> Iterator[tuple[int, ...]]:
        self._spend(count * item.size)
        (table,) = struct.unpack_from(f"{count * item.size}s", self._data, offset)
        return item.iter_unpack(table)

    def _spend(self, n_bytes: int) -> None:
        self._bytes_left -= n_bytes
        if self._bytes_left < 0:
            raise UnreadableError("its DEX tables overlap, or are larger than the file")
