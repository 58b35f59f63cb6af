"""Reading the tables of a FlatBuffer, which is the format of CatBoost's models.

A table starts with the distance back to its vtable, which gives the position of each field, or 0 if
the field has its default. A vector or a table in a field is referred to by the distance forward.
"""

from struct import pack, pack_into, unpack_from
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

_LENGTH_BYTES = 4
_ALIGNMENT = 8


class FlatTable(NamedTuple):
    """One table in a buffer. Fields go by their number, which is their position in the schema."""

    buffer: bytes | bytearray
    position: int

    @classmethod
    def root(cls, buffer: bytes | bytearray) -> "FlatTable":
        """Return the outermost table."""
        return cls(buffer, unpack_from("<I", buffer)[0])

    def scalar(self, field: int, code: str, default: int) -> int:
        """Return a field that holds an integer, whose type `code` is as in `struct`."""
        position = self._field_position(field)
        return unpack_from("<" + code, self.buffer, position)[0] if position else default

    def table(self, field: int) -> "FlatTable":
        """Return a field that holds a table."""
        return FlatTable(self.buffer, self._follow(self._field_position(field)))

    def vector(self, field: int, dtype: DTypeLike) -> NDArray[Any]:
        """Return a field that holds a vector of numbers or of structs."""
        start, length = self._vector_extent(field)
        return np.frombuffer(self.buffer, dtype, length, start)

    def tables(self, field: int) -> list["FlatTable"]:
        """Return a field that holds a vector of tables."""
        start, length = self._vector_extent(field)
        positions = range(start, start + length * _LENGTH_BYTES, _LENGTH_BYTES)
        return [FlatTable(self.buffer, self._follow(position)) for position in positions]

    def replace_vector(self, field: int, values: NDArray[Any]) -> None:
        """Append a vector to the buffer, which must be a bytearray, and point the field at it."""
        assert isinstance(self.buffer, bytearray)
        if position := self._field_position(field):
            self.buffer.extend(bytes(-(len(self.buffer) + _LENGTH_BYTES) % _ALIGNMENT))
            pack_into("<I", self.buffer, position, len(self.buffer) - position)
            self.buffer.extend(pack("<I", len(values)) + values.tobytes())

    def _field_position(self, field: int) -> int:
        vtable = self.position - unpack_from("<i", self.buffer, self.position)[0]
        entry = 4 + 2 * field  # after the sizes of the vtable and of the table
        if entry >= unpack_from("<H", self.buffer, vtable)[0]:
            return 0
        offset: int = unpack_from("<H", self.buffer, vtable + entry)[0]
        return offset and self.position + offset

    def _follow(self, position: int) -> int:
        distance: int = unpack_from("<I", self.buffer, position)[0]
        return position + distance

    def _vector_extent(self, field: int) -> tuple[int, int]:
        if not (position := self._field_position(field)):
            return 0, 0
        start = self._follow(position)
        return start + _LENGTH_BYTES, unpack_from("<I", self.buffer, start)[0]
