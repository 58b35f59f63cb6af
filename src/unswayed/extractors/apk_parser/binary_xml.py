"""Reading the elements of a manifest, which an app stores in Android's binary XML format.

The layout is that of `ResourceTypes.h` in Android's source. The format can give an attribute two
names (a string and a resource ID) and two values (its text and a typed value), and different parts
of Android read different ones. All of them are kept here, so that a decoy cannot hide the one that
counts.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from unswayed.extractors.base import UnreadableError

_STRING_POOL = 0x0001
_START_ELEMENT = 0x0102
_END_ELEMENT = 0x0103
_RESOURCE_MAP = 0x0180
_UTF8_FLAG = 0x100
_STRING_TYPE = 0x03
_INTEGER_TYPES = range(0x10, 0x20)

_CHUNK_HEADER = struct.Struct("<HHI")  # Its type, the size of its header, and its whole size.
_POOL_HEADER = struct.Struct("<8xI4xII")  # The number of strings, flags, and the strings' offset.
_ELEMENT = struct.Struct("<4xIHHH")  # Its tag, and the offset, size and number of its attributes.
_ATTRIBUTE = struct.Struct("<4xII3xBI")  # Its name, its text, and its typed value's type and data.
# Two lengths of one or two bytes each come first, but Android reads up to the zero byte.
_UTF8_STRING = re.compile(rb"(?:[\0-\x7f]|[\x80-\xff].){2}([^\0]*)", re.DOTALL)


class Attribute(NamedTuple):
    """An attribute of an element."""

    name: str | None
    resource_id: int | None
    strings: frozenset[str]
    """Its text and, if that is a string too, its typed value."""
    integer: int | None


class Element(NamedTuple):
    """An element of a document."""

    tag: str | None
    attributes: list[Attribute]
    parent: int
    """The index of the element that holds it. The first element is its own parent."""


class _Chunk(NamedTuple):
    kind: int
    data: bytes
    """All of its bytes, with the header."""
    header_size: int


def read_elements(data: bytes) -> list[Element]:
    """Return all the elements of a document in order, or raise `UnreadableError`."""
    try:
        return _read_elements(list(_chunks(data)))
    except (struct.error, UnicodeDecodeError) as error:
        raise UnreadableError("it is not valid binary XML") from error


def _chunks(data: bytes) -> Iterator[_Chunk]:
    # Android does not check the type of the outermost chunk, so malware often changes it.
    _, offset, end = _CHUNK_HEADER.unpack_from(data)
    if not offset <= end <= len(data):
        raise UnreadableError("it is not binary XML, or is cut off")
    while offset < end:
        kind, header_size, size = _CHUNK_HEADER.unpack_from(data, offset)
        if not _CHUNK_HEADER.size <= header_size <= size <= end - offset:
            raise UnreadableError("one of its chunks has an impossible size")
        yield _Chunk(kind, data[offset : offset + size], header_size)
        offset += size


def _read_elements(chunks: list[_Chunk]) -> list[Element]:
    pools = [chunk for chunk in chunks if chunk.kind == _STRING_POOL]
    maps = [chunk for chunk in chunks if chunk.kind == _RESOURCE_MAP]
    if len(pools) != 1 or len(maps) > 1:
        raise UnreadableError("it must have one string pool, and at most one resource map")
    strings = _StringPool(pools[0])
    id_bytes = maps[0].data[maps[0].header_size :] if maps else b""
    resource_ids = dict(enumerate(struct.unpack_from(f"<{len(id_bytes) // 4}I", id_bytes)))

    elements: list[Element] = []
    current = 0
    for chunk in chunks:
        if chunk.kind == _START_ELEMENT:
            elements.append(_read_element(chunk, current, strings, resource_ids))
            current = len(elements) - 1
        elif chunk.kind == _END_ELEMENT and elements:
            current = elements[current].parent
    return elements


def _read_element(
    chunk: _Chunk, parent: int, strings: "_StringPool", resource_ids: dict[int, int]
) -> Element:
    tag, start, size, count = _ELEMENT.unpack_from(chunk.data, chunk.header_size)
    if count and size < _ATTRIBUTE.size:
        raise UnreadableError("its attributes overlap")
    attributes = []
    for number in range(count):
        offset = chunk.header_size + start + number * size
        name, text, value_type, value = _ATTRIBUTE.unpack_from(chunk.data, offset)
        texts = strings[text], strings[value] if value_type == _STRING_TYPE else None
        attribute = Attribute(
            name=strings[name],
            resource_id=resource_ids.get(name),
            strings=frozenset(filter(None, texts)),
            integer=value if value_type in _INTEGER_TYPES else None,
        )
        attributes.append(attribute)
    return Element(tag=strings[tag], attributes=attributes, parent=parent)


class _StringPool:
    """A document's strings, decoded when first used, since unused ones may hold anything."""

    def __init__(self, chunk: _Chunk) -> None:
        self._chunk = chunk
        self._count, flags, self._start = _POOL_HEADER.unpack_from(chunk.data)
        self._is_utf8 = bool(flags & _UTF8_FLAG)
        self._by_offset: dict[int, str] = {}
        self._characters_left = len(chunk.data)

    def __getitem__(self, index: int) -> str | None:
        """Return a string, or None for an index past the end, which stands for no string."""
        if index >= self._count:
            return None
        (offset,) = struct.unpack_from("<I", self._chunk.data, self._chunk.header_size + 4 * index)
        if offset not in self._by_offset:
            units = self._read_utf8(offset) if self._is_utf8 else self._read_utf16(offset)
            self._characters_left -= len(units) // 2
            if self._characters_left < 0:
                raise UnreadableError("its strings overlap")
            self._by_offset[offset] = units.decode("utf-16-le", "replace")
        return self._by_offset[offset]

    def _read_utf8(self, offset: int) -> bytes:
        """Return a string as UTF-16, which joins the surrogates that are stored one by one."""
        match = _UTF8_STRING.match(self._chunk.data, self._start + offset)
        if match is None:
            raise UnreadableError("one of its strings lies outside its string pool")
        return match[1].decode("utf-8", "surrogatepass").encode("utf-16-le", "surrogatepass")

    def _read_utf16(self, offset: int) -> bytes:
        data = self._chunk.data
        position = self._start + offset - offset % 2  # Android rounds an odd offset down.
        (length,) = struct.unpack_from("<H", data, position)
        if length & 0x8000:
            position += 2
            length = (length & 0x7FFF) << 16 | struct.unpack_from("<H", data, position)[0]
        units: bytes = struct.unpack_from(f"{2 * length}s", data, position + 2)[0]
        return units
